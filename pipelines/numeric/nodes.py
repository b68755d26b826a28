"""Convert the mentions of a text to graph nodes and arithmetic operands."""

import bisect
import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

import pyarrow as pa

from graphstore.format.numeric import NODE_FIELDS, NODE_TYPES, OPERAND_FIELDS, OPERAND_KINDS
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.mention import DATE, ENTITY, TIME, Date, Exact, Mention
from graphstore.text.numbers.numerals import NUMERAL, parse_numeral
from pipelines.annotation.sentences import find_sentence_starts

SCHEMA = pa.schema([*NODE_FIELDS, *OPERAND_FIELDS])

_PART = re.compile(rf"&#?\w{{1,9}};|(?P<numeral>{NUMERAL})|(?P<word>[^\W\d_]++)")
_UNSCALED = re.compile(r"\d+[- ]yards?|[\d.]+%|[a-zA-Z]+")
"""Fast path: most mentions match this pattern and need no tokenization."""
_SCALES = {*lexicon.SCALES_AFTER_A_NUMBER.values(), *lexicon.SCALE_LETTERS.values(), *lexicon.INDIAN_SCALES.values()}
_NO_DATE = Date()


def _extract_date_operands(date: Date, parts: list[re.Match[str]]) -> Iterator[tuple[int, str, Exact]]:
    """Yield `(offset, operand_type, value)` for each component of `date`. The year defaults to the last of `parts`."""
    numerals = [(part.start(), parse_numeral(part[0])) for part in parts if part["numeral"]]
    month = next((part.start() for part in parts if part[0].lower() in lexicon.MONTHS), None)

    def find_offset(value: int, default: re.Match[str]) -> int:
        return next((start for start, numeral in numerals if numeral == abs(value)), default.start())

    if date.day:
        yield find_offset(date.day, parts[0]), "day", date.day
    if date.month:
        yield find_offset(date.month, parts[0]) if month is None else month, "month", date.month
    if date.year:
        short_years = [part for part in parts if part[0] == f"{date.year % 100:02}"]
        yield find_offset(date.year, (short_years or parts)[-1]), "year", date.year


def extract_operands(text: str, mention: Mention) -> Iterator[tuple[int, str, Exact]]:
    """Yield `(offset, operand_type, value)` for `mention`. `2.5 million` yields both 2.5 and 2,500,000."""
    mention_text = text[mention.start : mention.end]
    is_simple = (
        int(mention_text) == mention.value
        if mention_text.isdecimal() and mention.value
        else _UNSCALED.fullmatch(mention_text)
    )
    if mention.value is not None and not mention.date and is_simple:
        yield mention.start, "value", mention.value
        return
    parts = [part for part in _PART.finditer(text, mention.start, mention.end) if part["numeral"] or part["word"]]
    if mention.date and any(mention.date) and parts:
        yield from _extract_date_operands(mention.date, parts)
        return
    numerals = [(part.start(), parse_numeral(part[0])) for part in parts if part["numeral"]]
    numeral_operands = [(start, "numeral", value) for start, value in numerals if value is not None]
    if mention.value is None:
        yield from numeral_operands if mention.type in (DATE, TIME) else ()
    elif (
        len(numeral_operands) == 1
        and numeral_operands[0][2]
        and abs(Fraction(mention.value)) / numeral_operands[0][2] in _SCALES
    ):
        start, operand_type, value = numeral_operands[0]
        yield start, operand_type, value if mention.value > 0 else -value
        yield next((part.start() for part in parts if part.start() > start), start), "value", mention.value
    else:
        yield numerals[0][0] if numerals else mention.start, "value", mention.value


def _build_columns(text: str, mentions: Sequence[Mention]) -> dict[str, Sequence[float | str]]:
    starts = find_sentence_starts(text)
    dates = [mention.date or _NO_DATE for mention in mentions]
    operands = [
        operand for mention in mentions if mention.type != ENTITY for operand in extract_operands(text, mention)
    ]
    operands.sort(key=lambda operand: operand[0])
    return {
        "node_starts": [mention.start for mention in mentions],
        "node_ends": [mention.end for mention in mentions],
        "node_types": [NODE_TYPES.index(mention.type) for mention in mentions],
        "node_sentences": [bisect.bisect_right(starts, mention.start) - 1 for mention in mentions],
        "node_values": [math.nan if mention.value is None else float(mention.value) for mention in mentions],
        "node_years": [date.year or 0 for date in dates],
        "node_months": [date.month or 0 for date in dates],
        "node_days": [date.day or 0 for date in dates],
        "operand_starts": [start for start, _, _ in operands],
        "operand_kinds": [OPERAND_KINDS.index(operand_type) for _, operand_type, _ in operands],
        "operand_values": [str(value) for _, _, value in operands],
    }


def build_node_table(texts: Sequence[str], mentions: Sequence[Sequence[Mention]]) -> pa.Table:
    """Return one row of nodes and operands for each of `texts`, from its `mentions`."""
    return pa.Table.from_pylist([_build_columns(*pair) for pair in zip(texts, mentions, strict=True)], SCHEMA)
