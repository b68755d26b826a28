"""The linker: gold paragraphs joined, agreement with Wikipedia's editors, and speed beside rapidfuzz over all pairs."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator

from rapidfuzz import fuzz

from benchmarks.common import get_data_path, print_table
from benchmarks.multihop_common import DEV, TRAIN, read_questions
from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.multihop import QUESTION, Match, Paragraph
from graphstore.io.storage import StoragePath
from pipelines.multihop.corpus.sources import detect_source_format, read_articles
from pipelines.multihop.labels import is_connected, resolve_facts
from pipelines.multihop.linking.contexts import Context, link_contexts
from pipelines.multihop.options import Options
from pipelines.readers.inputs import FileSplit
from pipelines.readers.records import Record

SETS = {
    "HotpotQA train": TRAIN,
    "HotpotQA dev": DEV,
    "2Wiki train": "2wiki/train.subset.json.gz",
    "2Wiki dev": "2wiki/dev.subset.json.gz",
    "MuSiQue train": "musique/musique_ans_v1.0_train.subset.jsonl.gz",
    "MuSiQue dev": "musique/musique_ans_v1.0_dev.subset.jsonl.gz",
}
HYPERLINKED = {
    "2Wiki's paragraphs": "wikilinks/para_with_hyperlink_short.jsonl.gz",
    "WikiExtractor's articles": "wikilinks/wikiextractor_enwiki_2016_links.jsonl.gz",
}


def list_contexts(records: list[Record]) -> list[Context]:
    return [(record["question"], record["paragraphs"]) for record in records]


def find_gold_indices(record: Record) -> set[int]:
    items = list(enumerate(record["paragraphs"]))
    facts = [{"title": title, "sentence": sentence} for title, sentence in record["supporting_facts"]]
    return resolve_facts(
        record | {"supporting_facts": facts},
        record["paragraphs"],
        list(range(len(items))),
        lambda title: [entry for entry in items if entry[1].title == title],
    ).referenced_indices


def measure_bridges() -> Iterator[list[object]]:
    for name, path in SETS.items():
        records = read_questions(path)
        linked, row = link_contexts(list_contexts(records)), [name]
        for weakest_match in (Match.NAME, Match.SHORT_FORM):
            selected_links = [
                [link for link in links if link.source != QUESTION and link.match <= weakest_match] for links in linked
            ]
            is_connected_by_question = [
                is_connected(find_gold_indices(record), links)
                for record, links in zip(records, selected_links, strict=True)
                if "comparison" not in record["question_type"]
            ]
            pairs = sum(len({(link.source, link.target) for link in links}) for links in selected_links)
            row += [
                f"{sum(is_connected_by_question) / len(is_connected_by_question):.1%}",
                f"{pairs / len(records):.1f}",
            ]
        yield row


def measure_hyperlink_agreement() -> Iterator[list[object]]:
    """Link each text to its hyperlinks' targets, mixed with as many targets of other texts as negatives."""
    for name, path in HYPERLINKED.items():
        file = StoragePath.from_path(get_data_path(path))
        articles = [
            article[:2]
            for _, _, article in read_articles(
                FileSplit(file, detect_source_format(file, Options()), "corpus", 0), False, []
            )
        ]
        anchors = [[link for link in links if link[3] and "//" not in link[3]] for _, links in articles]
        pool, rng = sorted({link[3] for links in anchors for link in links}), random.Random(0)
        counts: Counter[str] = Counter()
        for (paragraph, _), items in zip(articles, anchors, strict=True):
            expected_titles = sorted({link[3] for link in items})
            negative_titles = [
                title for title in rng.sample(pool, len(expected_titles)) if title not in expected_titles
            ]
            pages = [
                paragraph,
                *(Paragraph(title[0].upper() + title[1:], "", [0]) for title in expected_titles + negative_titles),
            ]
            [links] = link_contexts([("?", pages)])
            for match_type, weakest_match in (("exact", Match.NAME), ("all", Match.SHORT_FORM)):
                selected_links = [link for link in links if link.match <= weakest_match]
                linked_offsets = {
                    (link.target, offset) for link in selected_links for offset in range(link.start, link.end)
                }
                for _, start, end, title in items:
                    counts[match_type] += any(
                        (expected_titles.index(title) + 1, offset) in linked_offsets for offset in range(start, end)
                    )
                counts[f"{match_type} others"] += len(
                    {link.target for link in selected_links if link.target > len(expected_titles)}
                )
            counts.update(anchors=len(items), others=len(negative_titles))
        fractions = [
            (counts[match_type] / counts["anchors"], counts[f"{match_type} others"] / counts["others"])
            for match_type in ("exact", "all")
        ]
        yield [name, f"{counts['anchors']:,}", *(f"{fraction:.1%}" for pair in fractions for fraction in pair)]


def align_all_pairs(contexts: list[Context]) -> None:
    """Find the best alignment of each title in each sentence, as a linker without an index must."""
    for question, paragraphs in contexts:
        sentences = [text.lower() for text in (question, *(s for p in paragraphs for s in p.sentences))]
        for name in (strip_title_qualifier(paragraph.title).lower() for paragraph in paragraphs):
            for sentence in sentences:
                fuzz.partial_ratio_alignment(name, sentence, score_cutoff=80)


def measure_throughput(link: Callable[[list[Context]], object], contexts: list[Context]) -> float:
    """Return the questions that `link` processes per second of CPU time."""
    start_time = time.process_time()
    link(contexts)
    return len(contexts) / (time.process_time() - start_time)


def main() -> None:
    print_table(["questions", "joined by exact names", "pairs", "joined by all links", "pairs"], measure_bridges())
    header = ["anchors found by exact names", "other pages linked", "anchors found by all links", "other pages linked"]
    print_table(["text", "anchors", *header], measure_hyperlink_agreement())
    contexts = list_contexts(read_questions(DEV))
    rounds = [
        (measure_throughput(link_contexts, contexts), measure_throughput(align_all_pairs, contexts)) for _ in range(5)
    ]
    throughput, baseline = (sorted(rates)[2] for rates in zip(*rounds, strict=True))
    ratio = throughput / baseline
    print(f"\nquestions/s on one core: {throughput:,.0f}; rapidfuzz over all pairs {baseline:,.0f}; {ratio:.1f} times")


if __name__ == "__main__":
    main()
