"""Decide whether an amount is a cell of a plain-text table. Mention offsets are token indices."""

from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.mention import MONEY, NUMBER, PERCENT, Mention
from graphstore.text.numbers.numerals import is_numeral, is_year
from graphstore.text.numbers.tokens import DASHES, Tokens

_MAX_ROW_TOKENS = 24
"""The scan limit in each direction, which keeps the work per amount constant."""
_COLUMN_SEPARATORS = frozenset("\t|")
_CSV_SEPARATORS = frozenset(',;"')
_EMPTY_CELLS = DASHES | {"\u2014"}
_CELL_PUNCTUATION = lexicon.CURRENCY_SIGNS | {"(", ")", "%"}
_LINE_ITEMS = english.create_word_set(
    """net loss losses income profit earnings eps ebit ebitda margin deficit flow flows expense expenses depreciation
    amortization amortisation impairment adjustment adjustments allowance variance balance result change growth"""
)
_PROSE_WORDS = english.DETERMINERS | english.AUXILIARIES | english.PRONOUNS


def is_marker(tokens: Tokens, mention: Mention, max_digits: int = 1) -> bool:
    """Whether `mention` has the form of a list or footnote marker: an integer of up to `max_digits` in parentheses."""
    is_plain = mention.type == NUMBER and mention.end - mention.start == 3
    return is_plain and tokens.is_integer(mention.start + 1, max_digits)


def is_line_boundary(tokens: Tokens, index: int) -> bool:
    """Whether a line starts or ends between the tokens at `index - 1` and `index`."""
    return not 0 < index < tokens.count or "\n" in tokens.words[index - 1] + tokens.gaps[index] + tokens.words[index]


def _is_cell_boundary(tokens: Tokens, index: int, step: int) -> bool:
    """Whether a cell ends before the token at `index`. `step` is -1 for its left boundary and 1 for its right."""
    outer = index - (step < 0)
    if is_line_boundary(tokens, index) or len(tokens.gaps[index]) > 1 or tokens.words[outer] in _COLUMN_SEPARATORS:
        return True
    if tokens.words[outer] in _CSV_SEPARATORS:
        return tokens.is_attached(index) and (tokens.words[outer] == '"' or tokens.is_infix(outer))
    return tokens.words[outer] == tokens.words[outer + step] == "."  # A dot leader.


def has_trailing_minus(tokens: Tokens, start: int, stop: int) -> bool:
    """Whether tokens `start:stop` and an attached minus sign fill a tab- or bar-separated cell: `| 1,200- |`."""
    if tokens.words[stop] not in DASHES or not tokens.is_attached(stop) or is_year(tokens.words[start]):
        return False  # `2019-` is an open range.
    follows_separator = tokens.words[start - 1] in _COLUMN_SEPARATORS
    if tokens.words[stop + 1] in _COLUMN_SEPARATORS:
        return follows_separator or is_line_boundary(tokens, start)
    return follows_separator and is_line_boundary(tokens, stop + 1)


def _is_delimited_cell(tokens: Tokens, mention: Mention) -> bool:
    """Whether `mention` has a cell of its own, apart from Markdown emphasis."""
    words, start, stop = tokens.words, mention.start, mention.end
    for _ in range(2):
        if words[start - 1] == words[stop] and words[stop] in ("*", "_"):
            start, stop = start - 1, stop + 1
    if not is_marker(tokens, mention, max_digits=2):
        if words[start - 1] in _COLUMN_SEPARATORS:
            return True
    elif (
        is_line_boundary(tokens, start - (words[start - 1] == "|"))
        and words[stop + (words[stop] in _COLUMN_SEPARATORS or words[stop].isspace())].isalpha()
    ):
        return False  # The marker of a footnote, followed by its text.
    return _is_cell_boundary(tokens, start, -1) and _is_cell_boundary(tokens, stop, 1)


def _scan_row(tokens: Tokens, boundary: int, step: int) -> tuple[list[str], int]:
    """Scan numeric cells from `boundary` in direction `step`. Return their tokens and the boundary that ends them."""
    words: list[str] = []
    while len(words) < _MAX_ROW_TOKENS and not is_line_boundary(tokens, boundary):
        index = boundary - (step < 0)
        word = tokens.words[index]
        is_empty_cell = word in _EMPTY_CELLS and not tokens.is_attached(index)
        if not (is_empty_cell or word in _CELL_PUNCTUATION or (is_numeral(word) and not is_year(word))):
            break
        words.append(word)
        boundary += step
    return words, boundary


def _count_cells(words: list[str]) -> int:
    return sum(is_numeral(word) or word in _EMPTY_CELLS for word in words)


def _is_line_item(tokens: Tokens, stop: int) -> bool:
    """Whether the line up to `stop` is the label of a row in a financial statement, such as `Net loss`."""
    for start in range(stop - 1, max(stop - _MAX_ROW_TOKENS, -1), -1):
        if is_line_boundary(tokens, start):
            label = tokens.words[start:stop]
            return not _LINE_ITEMS.isdisjoint(label) and _PROSE_WORDS.isdisjoint(label)
    return False


def _is_spaced_cell(tokens: Tokens, mention: Mention) -> bool:
    """Whether `mention` is in a row whose cells are separated by single spaces: `Interest 1,200 (300) 900`."""
    left, row_start = _scan_row(tokens, mention.start, -1)
    right, row_stop = _scan_row(tokens, mention.end, 1)
    left_count, right_count = _count_cells(left), _count_cells(right)
    is_not_applicable = (
        "".join(tokens.words[row_stop : row_stop + 3]) in ("n/a", "n/m") or tokens.words[row_stop] == "nm"
    )
    ends_line = is_line_boundary(tokens, row_stop) or len(right) == _MAX_ROW_TOKENS or is_not_applicable
    precedes_label = tokens.original_words[row_stop].istitle() and left_count + right_count > 1
    if tokens.is_attached(mention.start) or not (ends_line or precedes_label):
        return False
    if is_marker(tokens, mention):  # A footnote follows the label, or a much larger first value.
        return left_count > 1 or (left_count == 1 and right_count > 0 and "," not in left[0])
    is_after_count = left_count > 0 and is_numeral(left[0]) and (left_count == 1 or left[1:3] == [")", "%"])
    if mention.type == PERCENT and is_after_count:
        return False  # A count and its percentage: `1,200 (3.2%)`.
    if left_count:
        follows_cell = left[0] == ")" or (left[0] in _EMPTY_CELLS and mention.type == NUMBER)
        return left_count + right_count > 1 or follows_cell or _is_line_item(tokens, row_start)
    if mention.type == PERCENT and right_count:
        return "%" in right  # Otherwise a rate in the label: `Tax (20%) 1,200`.
    is_label_part = mention.type == MONEY and right_count == 1 and _CELL_PUNCTUATION.isdisjoint(right)
    if right_count and not is_label_part:
        return tokens.words[mention.start - 1] not in ("note", "notes")
    return is_not_applicable or _is_line_item(tokens, row_start)


def is_table_cell(tokens: Tokens, mention: Mention) -> bool:
    """Whether `mention`, which starts and ends with a parenthesis, is a table cell."""
    return _is_delimited_cell(tokens, mention) or _is_spaced_cell(tokens, mention)
