"""Builds `multihop` rows from staged questions."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa

from graphstore.corpus.titles import MAX_PARAGRAPHS_PER_NAME
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import QUESTION, Link, Match, Paragraph, decode_struct_lists
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.build.shards import ShardStatistics
from pipelines.build.workers import localize_model
from pipelines.multihop.labels import GoldEvidence, TitleLookup, build_label_columns, is_connected, resolve_facts
from pipelines.multihop.linking.contexts import link_contexts
from pipelines.multihop.options import Options
from pipelines.multihop.retrieval.retriever import Retriever
from pipelines.readers.records import Record


class Graph(NamedTuple):
    paragraphs: list[Paragraph]
    origins: list[int]
    links: list[Link]


def _build_inline_graphs(questions: Sequence[str], contexts: pa.Array) -> list[Graph]:
    ordered = [sorted(zip(context, itertools.count())) for context in decode_struct_lists(contexts, Paragraph)]
    paragraphs = [[paragraph for paragraph, _ in pairs] for pairs in ordered]
    origins = [[origin for _, origin in pairs] for pairs in ordered]
    links = link_contexts(list(zip(questions, paragraphs, strict=True)))
    return list(map(Graph, paragraphs, origins, links, strict=True))


def _add_links(graph: Graph, links: Sequence[Link]) -> Graph:
    """Add `links`, whose ends are `origins`, in place of the mentions between the same paragraphs."""
    nodes = {origin: node for node, origin in enumerate(graph.origins)}
    links = [link._replace(source=nodes[link.source], target=nodes[link.target]) for link in links]
    pairs = {(link.source, link.target) for link in links}
    return graph._replace(
        links=sorted({*links, *(link for link in graph.links if (link.source, link.target) not in pairs)})
    )


def _list_names(paragraphs: Sequence[Paragraph], headings: Sequence[Sequence[str]]) -> list[tuple[str, int, int]]:
    """Return `(name, paragraph_index, strongest_match)` for each title, and for each heading above one."""
    titles = [(paragraph.title, index, int(Match.TITLE)) for index, paragraph in enumerate(paragraphs)]
    return titles + [(name, index, int(Match.NAME)) for index, names in enumerate(headings) for name in names]


def _retarget_links(links: Sequence[Link], names: Sequence[tuple[str, int, int]]) -> list[Link]:
    """Convert `links` to `names` into links to their paragraphs, and keep the strongest match of duplicates."""
    retargeted = (
        link._replace(target=names[link.target][1], match=max(link.match, names[link.target][2])) for link in links
    )
    return sorted({link[:-1]: link for link in sorted(retargeted, reverse=True)}.values())


def _build_corpus_graphs(questions: Sequence[str], retriever: Retriever) -> list[Graph]:
    count = retriever.options.max_paragraphs
    origins = [[hit.paragraph_id for hit in retriever.retrieve(question, count)] for question in questions]
    paragraphs = list(map(retriever.corpus.get_paragraphs, origins))
    names = list(map(_list_names, paragraphs, map(retriever.corpus.get_headings, origins), strict=True))
    # The paragraphs are already linked. Among so few titles, short forms in the question are unambiguous too.
    titles = [[Paragraph(name, "", [0]) for name, _, _ in entries] for entries in names]
    roots = map(_retarget_links, link_contexts(list(zip(questions, titles, strict=True))), names, strict=True)
    links = [root + retriever.links.get_links_between(ids) for root, ids in zip(roots, origins, strict=True)]
    return list(map(Graph, paragraphs, origins, links, strict=True))


def _create_title_lookup(graph: Graph, retriever: Retriever | None) -> TitleLookup:
    if retriever:
        corpus = retriever.corpus

        def find_in_corpus(title: str) -> list[tuple[int, Paragraph]]:
            ids = corpus.find_title(title)[: MAX_PARAGRAPHS_PER_NAME**2]
            return list(zip(ids, corpus.get_paragraphs(ids), strict=True))

        return functools.cache(find_in_corpus)
    by_title = defaultdict(list)
    for origin, paragraph in zip(graph.origins, graph.paragraphs, strict=True):
        by_title[paragraph.title].append((origin, paragraph))
    return by_title.__getitem__


def _record_counts(record: Record, graph: Graph, gold: GoldEvidence, statistics: ShardStatistics) -> None:
    pairs = {(link.source, link.target) for link in graph.links if link.source != QUESTION}
    statistics.count(nodes=len(graph.paragraphs) + 1, edges=len(graph.links), linked_pairs=len(pairs))
    if record["supporting_facts"]:
        complete = "unknown_supporting_title" not in gold.warnings and max(gold.referenced_indices) < len(
            graph.paragraphs
        )
        statistics.count(with_facts=1, all_gold=complete)
        if "comparison" not in (record["question_type"] or "").lower():
            statistics.count(
                bridge_questions=1, bridged=complete and is_connected(gold.referenced_indices, graph.links)
            )


def _list_graph_warnings(graph: Graph, gold: GoldEvidence, is_retrieved: bool) -> dict[str, str]:
    warnings = {}
    if not graph.paragraphs:
        hint = "nothing in the corpus shares a word with it" if is_retrieved else "give it some, or pass --corpus"
        warnings["empty_context"] = f"the question has no paragraphs; {hint}"
    if empty := [paragraph.title for paragraph in graph.paragraphs if not paragraph.text]:
        warnings["empty_paragraph"] = f"{empty[0]!r} has no text"
    if missed := gold.paragraphs[len(graph.paragraphs) :]:
        warnings["gold_not_retrieved"] = f"{missed[0].title!r} is not in the graph"
    return warnings


@dataclass(frozen=True)
class MultihopGraphBuilder:
    """Links each question's paragraphs by their mentions."""

    retriever: Retriever | None = None
    """Retrieves the paragraphs from a corpus. Without it, the question's inline paragraphs are used."""
    context_links: Sequence[Sequence[Link]] = ()
    """For the question at each `position`, links between its inline paragraphs, which their texts do not show."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, options: Options) -> Self:
        """Return a builder that retrieves from the corpus of `dataset` with `options`, if it has a corpus."""
        return cls(Retriever.from_dataset(dataset, options))

    def build_rows(self, questions: pa.RecordBatch, statistics: ShardStatistics) -> pa.RecordBatch:
        retriever = self.retriever
        texts = questions["question"].to_pylist()
        graphs = (
            _build_corpus_graphs(texts, retriever)
            if retriever
            else _build_inline_graphs(texts, questions["paragraphs"])
        )

        if self.context_links:
            positions = questions["position"].to_pylist()
            graphs = [
                _add_links(graph, self.context_links[index]) for graph, index in zip(graphs, positions, strict=True)
            ]
        records = questions.drop_columns(["paragraphs"]).to_pylist()
        golds = [
            resolve_facts(record, graph.paragraphs, graph.origins, _create_title_lookup(graph, retriever))
            for record, graph in zip(records, graphs, strict=True)
        ]
        gold_contexts = [
            (text, [gold.paragraphs[index] for index in gold.paragraph_indices])
            for text, gold in zip(texts, golds, strict=True)
        ]
        for row, gold_links in enumerate(link_contexts(gold_contexts)):
            record, graph, gold = records[row], graphs[row], golds[row]
            paragraph_count = len(graph.paragraphs)
            links = graph.links
            if retriever and len(gold.origins) > paragraph_count:
                links = [link for link in links if link.source == QUESTION] + retriever.links.get_links_between(
                    gold.origins
                )
            record |= graph._asdict() | build_label_columns(record, gold, links, gold_links)
            record |= {
                "missed_paragraphs": gold.paragraphs[paragraph_count:],
                "missed_origins": gold.origins[paragraph_count:],
            }
            _record_counts(record, graph, gold, statistics)
            for reason, detail in (_list_graph_warnings(graph, gold, retriever is not None) | gold.warnings).items():
                statistics.warn(questions, [row], reason, detail)
        return pa.RecordBatch.from_pylist(records, multihop.SCHEMA)


def create_graph_builder(job: Job, side_tables: SideTables, _options: Options) -> MultihopGraphBuilder:
    """Return the builder for the shards of `job`, which has written `side_tables`."""
    files = side_tables.files_by_path
    if not files:
        return MultihopGraphBuilder()
    return MultihopGraphBuilder(Retriever(job.out, files, localize_model(job).options.pin_models(job.recipe)))
