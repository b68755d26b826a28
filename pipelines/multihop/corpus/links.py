"""The links between the paragraphs of a corpus: hyperlinks, the links of documents, and mentions of titles."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import concatenate_ranges
from graphstore.corpus.index import Corpus
from graphstore.corpus.titles import MAX_PARAGRAPHS_PER_NAME
from graphstore.format import multihop
from graphstore.format.multihop import Link, Match, Paragraph
from graphstore.text.words import combine_keys, find_key_ranges, find_keys, is_among, unescape_html
from pipelines.multihop.corpus.addresses import hash_addresses
from pipelines.multihop.corpus.articles import REFERENCE, Article
from pipelines.multihop.linking.mentions import SourceTexts, find_mentions, sort_links

_LINK_SCHEMA = pa.schema(multihop.LINK)


def _rank_title(title: str, query: str) -> int:
    """Return 2 if `title` is `query`, 1 if they differ in case, and else 0. The first letter's case is ignored."""
    title = unescape_html(title).replace("_", " ")
    return (title.casefold() == query.casefold()) * (1 + (title[1:] == query[1:]))


def _resolve_hyperlinks(corpus: Corpus, hyperlinks: pa.Array) -> np.ndarray:
    """Return the `hyperlinks`, a list for each paragraph, whose title is in `corpus`, with the columns of `Link`."""
    *spans, link_titles = hyperlinks.flatten().flatten()
    encoded = link_titles.dictionary_encode()
    query_indices, targets = corpus.index.match_names(encoded.dictionary.to_pylist())
    titles, queries = corpus.table["title"].take(targets), encoded.dictionary.take(query_indices)
    inexact = np.flatnonzero(pc.or_(pc.not_equal(titles, queries), pc.match_substring(titles, "&")))
    ranks, best_ranks = np.full(len(targets), 2), np.ones(len(encoded.dictionary), int)
    ranks[inexact] = list(
        map(_rank_title, *(column.take(inexact).to_pylist() for column in (titles, queries)), strict=True)
    )
    np.maximum.at(best_ranks, query_indices, ranks)
    best = np.flatnonzero(ranks == best_ranks[query_indices])
    best = best[np.argsort(query_indices[best])]
    link_indices, rows = find_keys(query_indices[best].astype(np.uint64), encoded.indices.to_numpy().astype(np.uint64))
    sources = np.repeat(np.arange(len(hyperlinks)), hyperlinks.value_lengths())
    columns = [column[link_indices] for column in (sources, *(span.to_numpy() for span in spans))]
    return np.column_stack([*columns, targets[best[rows]], np.full(len(rows), Match.HYPERLINK)])


def build_link_table(links: np.ndarray) -> pa.Table:
    """Convert `links`, with shape [link_count, 6], to a table with the columns of `Link`."""
    return pa.table(list(links.T), _LINK_SCHEMA.names).cast(_LINK_SCHEMA)


def link_titles(corpus: Corpus, first_id: int, paragraphs: Sequence[Paragraph], hyperlinks: pa.Array) -> pa.Table:
    """Return the sorted links from `paragraphs`, whose ids start at `first_id`, to other titles of `corpus`.

    `hyperlinks` has a list for each paragraph. A paragraph with hyperlinks gets no links from mentions.
    """
    link_arrays = [_resolve_hyperlinks(corpus, hyperlinks)] if len(hyperlinks.flatten()) else []
    if len(unlinked := np.flatnonzero(hyperlinks.value_lengths().to_numpy() == 0)):
        sources = SourceTexts([paragraphs[index] for index in unlinked.tolist()])
        link_arrays.append(links := sources.build_links(find_mentions(sources, corpus.index)))
        links[:, 0] = unlinked[links[:, 0]]
    links = sort_links(np.concatenate(link_arrays))
    links[:, 0] += first_id
    table = build_link_table(links)
    return table.filter(pc.not_equal(*(corpus.table["title"].take(table[end]) for end in ("source", "target"))))


def build_address_table(addresses: pa.Array) -> pa.Table:
    """Invert `addresses`, a list of hashes for each paragraph, into the sorted columns `key` and `paragraph`."""
    table = pa.table({"key": addresses.flatten(), "paragraph": pc.list_parent_indices(addresses)})
    return table.sort_by("key")


def resolve_references(
    references: pa.Array, first_id: int, address_tables: Iterable[tuple[pa.Table, int]]
) -> np.ndarray:
    """Link each reference to the first `MAX_PARAGRAPHS_PER_NAME` paragraphs with its best existing address.

    Args:
        references: A list of `REFERENCE` for each paragraph.
        first_id: The id of the first of those paragraphs.
        address_tables: The results of `build_address_table` for the corpus, in order, each with its first paragraph id.

    Returns:
        An array with the columns of `Link`.
    """
    *spans, addresses = references.flatten().flatten()
    keys, matches = addresses.flatten().to_numpy(), [np.zeros((2, 0), int)]
    for table, id_offset in address_tables:
        indices, starts, counts = find_key_ranges(table["key"].to_numpy(), keys)
        counts = np.minimum(counts, MAX_PARAGRAPHS_PER_NAME)
        paragraph_ids = table["paragraph"].to_numpy()[concatenate_ranges(starts, counts)] + id_offset
        matches.append(np.stack([np.repeat(indices, counts), paragraph_ids]))
    candidates, targets = np.unique(np.concatenate(matches, axis=1), axis=1)
    indices = np.repeat(np.arange(len(addresses)), addresses.value_lengths())[candidates]
    starts = indices.searchsorted(indices)
    sources = np.repeat(np.arange(len(references)) + first_id, references.value_lengths())[indices]
    is_kept = (candidates == candidates[starts]) & (np.arange(len(indices)) - starts < MAX_PARAGRAPHS_PER_NAME)
    columns = [sources, *(span.to_numpy()[indices] for span in spans), targets, np.full(len(targets), Match.HYPERLINK)]
    return np.column_stack(columns)[is_kept & (sources != targets)]


def link_articles(articles: Sequence[Article]) -> list[Link]:
    """Return the links that the documents of `articles` contain. Their ends are indices into `articles`."""
    hashed = [[(*item[:3], hash_addresses(item[3])) for item in article.references] for article in articles]
    addresses = pa.array([hash_addresses(article.addresses) for article in articles], pa.large_list(pa.uint64()))
    links = resolve_references(pa.array(hashed, pa.large_list(REFERENCE)), 0, [(build_address_table(addresses), 0)])
    return list(itertools.starmap(Link, links.tolist()))


def add_document_links(mentions: pa.Table, document_links: np.ndarray) -> pa.Table:
    """Return the sorted union of `mentions` and `document_links`, which replace the mentions between the same ends."""
    links = build_link_table(np.unique(document_links, axis=0))
    pairs = (combine_keys(table["source"].to_numpy(), table["target"].to_numpy()) for table in (mentions, links))
    links = pa.concat_tables([mentions.filter(~is_among(*pairs)), links])
    return links.sort_by([(name, "ascending") for name in links.column_names])


def group_links_by_source(links: pa.Table, paragraph_ids: range) -> pa.RecordBatch:
    """Return the rows of the link table for `paragraph_ids`, given their `links`, which are sorted by source."""
    offsets = links["source"].to_numpy().searchsorted(np.arange(paragraph_ids.start, paragraph_ids.stop + 1))
    fields = list(multihop.MENTION)
    mentions = pa.StructArray.from_arrays([links[field.name].combine_chunks() for field in fields], fields=fields)
    return pa.record_batch({"links": pa.LargeListArray.from_arrays(offsets, mentions)})
