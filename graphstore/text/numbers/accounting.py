"""Accounting negatives: amounts whose parentheses are a minus sign. Mention offsets are token indices.

A currency, scale or unit outside the parentheses (`$(275.50)`, `(3.2)%`) proves that they belong to the amount.
Parentheses that enclose the whole amount (`($40)`) are a sign only where they cannot be a parenthetical remark:
the sentence requires a value at that position, or the amount is a table cell.
"""

from graphstore.text import english
from graphstore.text.numbers import cardinals, lexicon, table_cells, units
from graphstore.text.numbers.amounts import read_amount
from graphstore.text.numbers.cardinals import Amount
from graphstore.text.numbers.mention import MONEY, NUMBER, PERCENT, Mention
from graphstore.text.numbers.numerals import is_numeral, is_year, may_be_list
from graphstore.text.numbers.ranges import ScaledMention
from graphstore.text.numbers.scale_suffixes import apply_scale_suffix
from graphstore.text.numbers.tokens import DASHES, Tokens

_EQUALITY_CUES = english.create_word_set(
    "is are was were be been being equals equaled equalled totals totaled totalled totaling totalling = versus vs"
)
_VALUE_CUES = _EQUALITY_CUES | english.create_word_set(
    """of to from at by with against between than about around near below above under over and or but : ( [ ~
    approximately roughly nearly almost only just negative minus reached reaching became hit averaged"""
)
_ARTICLES_AND_PREPOSITIONS = english.ARTICLES | english.create_word_set("for in into as")
"""Cues for money and percentages only: a plain number after them is usually a reference, as in `shown in (3.2)`."""
_TRANSITIVE_VERBS = english.create_word_set(
    """reported reports recorded records posted posts recognized recognised earned returned yielded generated showed
    shows booked contributed included includes had has have"""
)
_RATE_UNITS = english.create_word_set("bps bp basis ppt ppts pp pts x \u00d7")
_PER_SHARE_WORDS = english.create_word_set("share diluted basic common ordinary unit")


def _is_phone_prefix(tokens: Tokens, close_index: int) -> bool:
    """Whether a subscriber number (`555-0142`, `555.0142`, `555 0142`) follows the parenthesis at `close_index`."""
    start = tokens.skip_hyphen(close_index + 1)
    exchange, _, line = tokens.words[start].partition(".")
    line = line or tokens.words[start + 1 + (tokens.words[start + 1] in DASHES)]
    return exchange.isdecimal() and len(exchange) in (3, 4) and line.isdecimal() and len(line) == 4


def _is_identifier(tokens: Tokens, index: int) -> bool:
    """Whether the parenthesized numeral at `index` is a year, an area code, a tuple or has a leading zero."""
    numeral = tokens.words[index]
    if not numeral.isdecimal():
        return may_be_list(numeral)
    return is_year(numeral) or numeral[0] == "0" or _is_phone_prefix(tokens, index + 1)


def _read_outer_suffix(tokens: Tokens, index: int, inner: Amount, currency: str | None) -> tuple[str, Amount] | None:
    """Read the scale and unit after the closing parenthesis at `inner.stop`. Return None if there is neither."""
    after = inner.stop + 1
    if "\n" in tokens.gaps[after] or tokens.words[after] in DASHES:
        return None
    is_footnote = tokens.is_integer(index, 2) and table_cells.is_line_boundary(tokens, index - 1)
    starts_text = tokens.original_words[after].istitle() or (is_footnote and tokens.words[after + 1].isalpha())
    if starts_text and not tokens.is_attached(after) and currency is None:
        return None  # A list item or a footnote: `(2) Percent of sales`, `(2) % of sales`.
    amount = inner._replace(stop=after)
    if inner.scale == 1 and tokens.words[after] not in ("and", "point"):
        amount = cardinals.apply_scales(tokens, amount, in_digits=True)
    amount = apply_scale_suffix(tokens, amount, currency)
    number_type, with_unit = units.read_unit(tokens, index, amount)
    if number_type in (MONEY, PERCENT) and not amount.is_ordinal:
        return number_type, with_unit
    is_rate = tokens.words[after] in _RATE_UNITS and not is_numeral(tokens.words[after + 1])
    return (NUMBER, amount) if (amount.stop > after or is_rate) and not amount.is_ordinal else None


def _fills_value_slot(tokens: Tokens, mention: Mention, previous: Mention | None) -> bool:
    """Whether the sentence would be ungrammatical without the parenthesized `mention`."""
    words = tokens.words
    cue_index = mention.start - 1 - (words[mention.start - 2 : mention.start] == ["vs", "."])
    before, after = words[cue_index], words[mention.end]
    connector = words[previous.end : mention.start] if previous and mention.start - previous.end <= 2 else None
    follows_negative = previous is not None and (previous.value or 0) < 0 and bool(connector)
    if table_cells.is_marker(tokens, mention, max_digits=2):
        ends_clause = not after.isalnum() or after in ("in", "for", "and", "compared", "versus", "against")
        is_listed = follows_negative and before in ("and", "to", ",")
        return (before in _EQUALITY_CUES or is_listed) and ends_clause and after not in lexicon.CURRENCY_SIGNS
    if previous and connector and not follows_negative:
        if connector[-1] == "or" and mention.type == PERCENT != previous.type:
            return False  # A restatement of a positive amount: `1,515 or (25.0%)`.
        has_same_unit = words[previous.start] == words[mention.start + 1] or previous.type == mention.type != MONEY
        if connector == [","] and has_same_unit:
            return True
    if before in _VALUE_CUES or (follows_negative and connector == [before] and before in DASHES | {",", "/"}):
        return True
    if after == "per" and words[mention.end + 1] in _PER_SHARE_WORDS:
        return True
    if before in _TRANSITIVE_VERBS:  # Not a participle: `the amount reported ($40) was`.
        return after not in english.AUXILIARIES
    is_subject = before in ("", ".") and after in english.AUXILIARIES and not tokens.is_attached(mention.start)
    return mention.type != NUMBER and (before in _ARTICLES_AND_PREPOSITIONS or is_subject)


def _find_outer_currency(tokens: Tokens, open_index: int, min_index: int) -> int | None:
    """Return the start of the currency in `$(5)` or `EUR (1,200)`, but not of the one in `amounts in EUR (2019)`."""
    start = units.find_currency_before(tokens, open_index)
    if start is None or start < min_index:
        return None
    is_spaced_code = tokens.words[open_index - 1] not in lexicon.CURRENCY_SIGNS and not tokens.is_attached(open_index)
    numeral = tokens.words[open_index + 1]
    is_note = is_year(numeral) or (len(numeral) == 1 and tokens.words[open_index + 3] not in lexicon.SCALES)
    return None if (is_spaced_code and is_note) or tokens.words[start - 1] == "in" else start


def read_accounting_negative(tokens: Tokens, index: int, previous: Mention | None) -> ScaledMention | None:
    """Read the accounting negative whose numeral is at `index`. `previous` is the last mention before it."""
    words, min_index = tokens.words, previous.end if previous else 0
    if not is_numeral(words[index]):
        return None
    inner_currency = None if words[index - 1] == "(" else units.find_currency_before(tokens, index)
    open_index = (index if inner_currency is None else inner_currency) - 1
    if words[open_index] != "(" or open_index < min_index:
        return None
    outer_currency = _find_outer_currency(tokens, open_index, min_index) if inner_currency is None else None
    start = open_index if outer_currency is None else outer_currency
    has_currency = inner_currency is not None or outer_currency is not None
    currency = "".join(words[start:index]).strip("(") if has_currency else None
    amount = read_amount(tokens, index, currency)
    if not amount or amount.is_ordinal or words[index] == "000":  # `($000)` declares a scale.
        return None
    number_type, amount = units.read_unit(tokens, index, amount)
    close_index = amount.stop + (words[amount.stop] in _RATE_UNITS)
    if words[close_index] != ")" or number_type not in (NUMBER, MONEY, PERCENT):
        return None
    if previous and previous.end == start and previous.value == amount.value and words[previous.start].isalpha():
        return None  # The digits repeat a spelled number: `five (5) percent`.
    number_type = MONEY if has_currency else number_type
    is_plain = (
        close_index == index + 1 and words[close_index + 1] != "%" and words[close_index + 1] not in lexicon.SCALES
    )
    if number_type == NUMBER and is_plain and _is_identifier(tokens, index):
        return None
    amount = amount._replace(stop=close_index)
    suffix = None if number_type == PERCENT else _read_outer_suffix(tokens, index, amount, currency)
    suffix_type, amount = suffix or (NUMBER, amount._replace(stop=close_index + 1))
    number_type = suffix_type if number_type == NUMBER else number_type
    is_ambiguous = units.has_ambiguous_point(tokens, start, index, amount, number_type)
    value = None if is_ambiguous or amount.value is None else -amount.value
    mention = Mention(start, amount.stop, number_type, value)
    is_negative = (
        outer_currency is not None
        or suffix is not None
        or _fills_value_slot(tokens, mention, previous)
        or table_cells.is_table_cell(tokens, mention)
    )
    return ScaledMention(mention, amount.scale) if is_negative else None
