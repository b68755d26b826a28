"""Divide the blocks of one section of a document into paragraphs of a size that suits retrieval."""

import bisect
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipelines.annotation.sentences import find_sentence_starts
from pipelines.readers.documents.blocks import Block, Link, extract_links

MAX_PARAGRAPH_CHARACTERS = 1000
"""About the 256 tokens that a small embedding model reads. A label and a repeated lead-in come on top."""
MIN_PARAGRAPH_CHARACTERS = 100
"""A shorter block is merged with a neighbour, unless both are short and whole sentences."""
_MAX_LEAD_IN_CHARACTERS = 200
_MIN_SENTENCE_WORDS = 3
# The costs of splitting before a sentence. That of the first sentence of a block is the block's list depth.
_INSIDE_BLOCK_COST, _AFTER_LEAD_IN_COST = 100, 200
_SENTENCE_END = re.compile(r"[.!?…。][\"')\]\u201d\u2019]*$")
_ITEM_NUMBER = re.compile(r"\d+\. ")
_WORD_RUN = re.compile(rf"(?s).{{1,{MAX_PARAGRAPH_CHARACTERS // 2}}}(?:\s+|\Z)|.{{{MAX_PARAGRAPH_CHARACTERS // 2}}}")


class Sentence(NamedTuple):
    text: str
    """Without leading, trailing or repeated white space."""
    line: int
    links: list[Link]
    block: Block
    split_cost: int
    lead_ins: Sequence[str] = ()
    """The sentences that introduce the enclosing lists, table or code."""


def _find_starts(text: str, kind: str) -> list[int]:
    """Return the offsets of the sentences of `text`, the text of a block of `kind`.

    A table row is one sentence, and so is a line of code. What is too long is split at line breaks, or else at spaces.
    """

    def find_line_starts(part: str) -> list[int]:
        return [match.start() for match in re.finditer(r"(?m)^", part)]

    def find_prose_starts(part: str) -> list[int]:  # A line wrap does not end a sentence, nor does an item's number.
        starts = [
            start for start in find_sentence_starts(part.replace("\n", " ")) if not start or part[start - 1].isspace()
        ]
        return [start for start in starts if start > 10 or not _ITEM_NUMBER.fullmatch(part[:start])]

    starts = {"code": find_line_starts, "row": lambda _: [0]}.get(kind, find_prose_starts)(text)
    for find in (find_prose_starts, find_line_starts, lambda part: [run.start() for run in _WORD_RUN.finditer(part)]):
        starts = [
            start + offset
            for start, end in itertools.pairwise([*starts, len(text)])
            for offset in (find(text[start:end]) if end - start > MAX_PARAGRAPH_CHARACTERS else [0])
        ]
    return starts


def _collapse_prefix(text: str, end: int) -> int:
    """Return the offset, in `text` with collapsed white space, of its character at `end`."""
    return len(" ".join(f"{text[:end]}x".split())) - 1


def _split_sentences(block: Block) -> Iterator[Sentence]:
    text, links = extract_links(block.text)
    line, cost, link_ends = block.line, block.level + (block.kind != "prose"), [end for _, end, _ in links]
    for start, end in itertools.pairwise([*_find_starts(text, block.kind), len(text)]):
        source = text[start:end]
        if sentence := " ".join(source.split()):
            spans = []
            for index in range(bisect.bisect_right(link_ends, start), len(links)):
                link_start, link_end, url = links[index]
                if link_start >= end:
                    break
                if label := " ".join(text[max(link_start, start) : min(link_end, end)].split()):
                    offset = sentence.index(label, _collapse_prefix(source, max(link_start - start, 0)))
                    spans.append((offset, offset + len(label), url))
            yield Sentence(sentence, line, spans, block, cost)
            cost = _INSIDE_BLOCK_COST
        line += source.count("\n")


def _group_units(blocks: Sequence[Block]) -> list[list[Sentence]]:
    """Return the sentences of each paragraph of prose, followed by those of the lists, tables and code below it."""
    units: list[list[Sentence]] = []
    lead_ins: list[tuple[int, str]] = []
    for block in blocks:
        if not (sentences := list(_split_sentences(block))):
            continue
        depth, previous = sentences[0].split_cost, units[-1][-1].block if units else None
        if (
            not previous
            or not depth
            or previous.page != block.page
            or (previous.label != block.label and not block.level)
        ):
            units.append([])
        elif lead_ins and lead_ins[-1][0] < depth and previous.kind == "prose":
            is_attached = (
                previous.level or lead_ins[-1][1].endswith(":") or len(previous.text) <= _MAX_LEAD_IN_CHARACTERS
            )
            sentences[0] = sentences[0]._replace(split_cost=_AFTER_LEAD_IN_COST if is_attached else 0)
        lead_ins = [(outer_depth, text) for outer_depth, text in lead_ins if outer_depth < depth]
        texts = [text for _, text in lead_ins if text][-2:]
        units[-1] += [sentence._replace(lead_ins=texts) for sentence in sentences]
        if block.kind == "prose":
            last = sentences[-1].text
            is_repeated = len(last) <= _MAX_LEAD_IN_CHARACTERS and (len(sentences) == 1 or last.endswith(":"))
            lead_ins.append((depth, last if is_repeated else ""))
    return units


def _is_short(unit: Sequence[Sentence]) -> bool:
    return sum(len(sentence.text) + 1 for sentence in unit[:MIN_PARAGRAPH_CHARACTERS]) < MIN_PARAGRAPH_CHARACTERS


def _is_fragment(unit: Sequence[Sentence]) -> bool:
    """Whether `unit` is too little to stand alone, such as a caption, a bold subheading or "That is all!"."""
    is_sentence = _SENTENCE_END.search(unit[-1].text) and (
        len(unit) > 1 or unit[0].text.count(" ") >= _MIN_SENTENCE_WORDS - 1
    )
    return _is_short(unit) and not is_sentence


def _introduces_next(sentence: Sentence) -> bool:
    """Whether `sentence` is a lead-in or a question, which belongs with what follows."""
    is_open = not _SENTENCE_END.search(sentence.text) and len(sentence.text) < MIN_PARAGRAPH_CHARACTERS
    return (
        not sentence.block.level and sentence.block.kind == "prose" and (is_open or sentence.text.endswith((":", "?")))
    )


def is_lead_in(block: Block) -> bool:
    """Whether `block` is a single sentence that belongs with what follows."""
    sentences = list(_split_sentences(block))
    return len(sentences) == 1 and _introduces_next(sentences[0])


def _should_merge(previous: Sequence[Sentence], unit: Sequence[Sentence], is_last: bool) -> bool:
    """Whether `unit`, the last of its section if `is_last`, should join `previous`, which does not introduce it."""
    if previous[-1].block.label != unit[0].block.label:
        return False
    if not is_last and len(unit) == 1 and _introduces_next(unit[0]):
        return _is_fragment(previous)
    return _is_short(previous) != _is_short(unit) or _is_fragment(previous) or _is_fragment(unit)


def _merge_units(units: Sequence[list[Sentence]]) -> list[list[Sentence]]:
    """Merge each unit with the one that it introduces, and each short one with a neighbour on its page."""
    merged = list(units[:1])
    for unit in units[1:]:
        previous, first, last = merged[-1], unit[0], merged[-1][-1]
        if last.block.page != first.block.page:
            merged.append(unit)
        elif _introduces_next(last) and not last.block.label:
            is_attached = len(previous) < 3 or last.text.endswith(":")
            previous += [first._replace(split_cost=_AFTER_LEAD_IN_COST * is_attached), *unit[1:]]
        elif _should_merge(previous, unit, unit is units[-1]):
            previous += unit
        else:
            merged.append(unit)
    return merged


def _split_unit(unit: list[Sentence]) -> Iterator[list[Sentence]]:
    """Split `unit` at the cheapest boundaries, into parts of similar length."""
    offsets, start = [0, *itertools.accumulate(len(sentence.text) + 1 for sentence in unit)], 0
    while (remaining := offsets[-1] - offsets[start]) > MAX_PARAGRAPH_CHARACTERS + 1 and start + 1 < len(unit):
        target_length = remaining / math.ceil(remaining / MAX_PARAGRAPH_CHARACTERS)
        last = max(bisect.bisect_right(offsets, offsets[start] + MAX_PARAGRAPH_CHARACTERS) - 1, start + 1)
        ranked_ends = (
            (
                min(length := offsets[end] - offsets[start], remaining - length) < 2 * MIN_PARAGRAPH_CHARACTERS,
                unit[end].split_cost,
                abs(length - target_length),
                end,
            )
            for end in range(start + 1, last + 1)
        )
        yield unit[start : (start := min(ranked_ends)[-1])]
    yield unit[start:]


def split_section(blocks: Sequence[Block]) -> Iterator[list[Sentence]]:
    """Yield the paragraphs of `blocks`, which contain no heading.

    A paragraph that continues a list repeats its lead-in, and the text of a tab or admonition starts with its label.
    """
    for unit in _merge_units(_group_units(blocks)):
        for part in _split_unit(unit):
            repeated = [part[0]._replace(text=text, links=[]) for text in part[0].lead_ins]
            sentences, previous_label = [], ""
            for sentence in [*repeated, *part]:
                if (label := sentence.block.label) != previous_label:
                    links = [(start + len(label), end + len(label), url) for start, end, url in sentence.links]
                    sentence, previous_label = sentence._replace(text=label + sentence.text, links=links), label
                sentences.append(sentence)
            yield sentences
