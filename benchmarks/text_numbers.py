"""Number typing against Recognizers-Text, CoreNLP, MEANTIME and Stanza. `--faults` lists each disagreement."""

import gzip
import html
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator

from benchmarks.common import get_data_path, print_table
from benchmarks.text_entities import Labelled, format_score_cells, read_meantime, read_records
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.grammar import find_numbers
from graphstore.text.numbers.mention import (
    DATE,
    DURATION,
    ENTITY,
    MONEY,
    NUMBER,
    NUMBER_TYPES,
    ORDINAL,
    PERCENT,
    TIME,
    YARD,
)
from pipelines.annotation.annotator import annotate_texts
from pipelines.annotation.ner import get_mention_type

SPEC_TYPES = {"Number": set(NUMBER_TYPES) - {ORDINAL}, "Ordinal": {ORDINAL}, "Percent": {PERCENT}}
HEDGE = re.compile(r"(?:(?:about|around|almost|nearly|over|more than|less than|as much as) )?")
NUMBER_WORDS = lexicon.SMALL | {*lexicon.SCALES, *lexicon.ORDINALS}


def report_disagreement(*parts: object) -> None:
    if "--faults" in sys.argv:
        print(*parts, file=sys.stderr)


def check_specs(model: str) -> Iterator[bool | None]:
    """Yield whether each spec gives exactly its values, or None if it expects a word, such as `last`."""
    for spec in json.loads(get_data_path(f"numbers/recognizers_text/{model}Model.json").read_text("utf-8-sig")):
        try:
            expected = [float(result["Resolution"]["value"].removesuffix("%")) for result in spec["Results"]]
        except ValueError:
            yield None
            continue
        actual = [m.value for m in find_numbers(spec["Input"]) if m.type in SPEC_TYPES[model] and m.value is not None]
        is_right = len(actual) == len(expected) and all(map(math.isclose, actual, expected, strict=True))
        if not is_right:
            report_disagreement(model, repr(spec["Input"]), expected, [float(value) for value in actual])
        yield is_right


def compare_with_recognizers() -> Iterator[list[object]]:
    results = {model: list(check_specs(model)) for model in SPEC_TYPES}
    results["all"] = [result for model_results in results.values() for result in model_results]
    for model, model_results in results.items():
        right, wrong = model_results.count(True), model_results.count(False)
        yield [model, len(model_results), right + wrong, right, f"{right / (right + wrong):.1%}"]


def explain_difference(tag: str, actual_type: str, after: str) -> str | None:
    """Return the convention that explains why CoreNLP's type differs from ours, or None."""
    if (tag, actual_type) == (NUMBER, YARD):
        return "CoreNLP has no YARD"
    if (tag, actual_type) == (NUMBER, PERCENT) and re.match(r"[\d.\s\-\u2013to]*%", after):
        return "its tokens lost the % sign"
    if (
        tag in (DATE, DURATION, TIME)
        and actual_type == ORDINAL
        and re.match(r"[\s-]*(quarter|half)", after, re.IGNORECASE)
    ):
        return "`first quarter` is its DATE"
    return None


def compare_with_corenlp() -> Counter[str]:
    passages = read_records("drop_corenlp_tokens.jsonl.gz")
    counts: Counter[str] = Counter()
    for passage, mentions in zip(passages, annotate_texts([row["passage"] for row in passages], "rules"), strict=True):
        text = passage["passage"]
        types = {offset: m.type for m in mentions if m.type != ENTITY for offset in range(m.start, m.end)}
        for word, tag, start, end, _ in passage["tokens"]:
            has_number = any(map(str.isdecimal, word)) or word.lower() in NUMBER_WORDS
            if tag not in NUMBER_TYPES or start is None or not has_number:
                continue
            if word.startswith("&#") or text[:start].endswith("&#"):  # The digits of `&#160;` are no number.
                counts["character references, left out"] += 1
                continue
            actual_type = next((types[offset] for offset in range(start, end) if offset in types), None)
            before, after = text[max(start - 25, 0) : start], text[end : end + 25]
            outcome = (
                "missed"
                if not actual_type
                else "same type"
                if actual_type == tag
                else explain_difference(tag, actual_type, after)
            )
            counts[outcome or "another type"] += 1
            if outcome in (None, "missed"):
                report_disagreement("CoreNLP", tag, actual_type, repr(f"{before}[{word}]{after}"))
    return counts


def compare_with_stanza() -> Iterator[list[object]]:
    """Stanza's entities have no offsets, so each is searched for after the previous one."""
    entities = json.loads(gzip.decompress(get_data_path("numbers/drop_stanza_entities.json.gz").read_bytes()))
    passages = {
        row["passage_id"]: html.unescape(row["passage"])
        for row in read_records("drop_corenlp_tokens.jsonl.gz")
        if row["split"] == "train"
    }
    counts: dict[str, Counter[str]] = {}
    for key, labelled in entities.items():
        text, position = passages[key], 0
        numbers = find_numbers(text)
        for name, label in labelled:
            if not (actual := re.compile(rf"(?<!\w){re.escape(name)}(?!\w)").search(text, position, position + 600)):
                continue
            position = actual.end()
            types = [m.type for m in numbers if m.start < actual.end() and actual.start() < m.end]
            mapped = get_mention_type(label)
            outcome = mapped if mapped in types else types[0] if types else "no number"
            counts.setdefault("the other 11" if mapped == ENTITY else label, Counter())[outcome] += 1
    for label, outcomes in sorted(counts.items()):
        fractions = (
            f"{outcome} {count / outcomes.total():.0%}"
            for outcome, count in outcomes.most_common(3)
            if count >= outcomes.total() / 100
        )
        yield [label, get_mention_type(label), f"{outcomes.total():,}", ", ".join(fractions)]


def strip_hedges(labelled: list[Labelled]) -> list[Labelled]:
    """MEANTIME's spans include words such as `about`, and ours do not."""
    return [(text, sorted({(HEDGE.match(text, start).end(), end) for start, end in spans})) for text, spans in labelled]


def compare_amounts() -> Iterator[list[object]]:
    for type_ in (MONEY, PERCENT):
        labelled = read_meantime("VALUE", [type_])
        same_span, overlap = format_score_cells(labelled, type_)
        yield [type_, overlap, same_span, format_score_cells(strip_hedges(labelled), type_)[0]]


def main() -> None:
    print_table(["Recognizers-Text", "specs", "with numeric values", "right", "share"], compare_with_recognizers())
    counts = compare_with_corenlp()
    print_table(
        ["CoreNLP's numeric tokens", "count"], ([outcome, f"{count:,}"] for outcome, count in counts.most_common())
    )
    tokens = counts.total() - counts["character references, left out"]
    comparable = counts["same type"] + counts["another type"]
    recall, agreement = 1 - counts["missed"] / tokens, counts["same type"] / comparable
    print(f"\nfound {recall:.1%}; same type {agreement:.1%}, conventions aside")
    print_table(["MEANTIME: P / R / F1", "overlap", "same span", "same span, hedges aside"], compare_amounts())
    print_table(
        ["Stanza's label", "maps to", "entities located", "what the grammar finds there"], compare_with_stanza()
    )


if __name__ == "__main__":
    main()
