"""Find the numeric mentions of a text, each with its span, type and exact value.

One left-to-right pass with bounded work per token, so time is linear in the length of the text.
"""

from graphstore.text import english
from graphstore.text.numbers import dates, lexicon, table_cells, units, years
from graphstore.text.numbers.accounting import read_accounting_negative
from graphstore.text.numbers.amounts import read_amount
from graphstore.text.numbers.cardinals import Amount, read_added_fraction
from graphstore.text.numbers.fiscal_periods import PERIOD_PREFIXES, read_fiscal_period
from graphstore.text.numbers.mention import DATE, DURATION, MONEY, NUMBER, ORDINAL, PERCENT, TIME, YARD, Exact, Mention
from graphstore.text.numbers.numerals import is_numeral, may_be_list
from graphstore.text.numbers.ranges import ScaledMention, propagate_range_units, propagate_yard_unit
from graphstore.text.numbers.tokens import APOSTROPHES, DASHES, Tokens, is_latin_word

GRAMMAR_VERSION = 5
"""Increment when the mentions of any text change, so that builds of an older grammar are not reused."""

_START_WORDS = lexicon.SMALL | lexicon.INDEFINITE_ARTICLES | {*lexicon.ORDINALS, *lexicon.SCALES, *lexicon.MONTHS}
_START_WORDS |= {"half", "quarter", "point"}
_AFTER_AN_ARTICLE = _START_WORDS | lexicon.DURATION_WORDS
_PLURAL_SCALES = {"tens", *(f"{word}s" for word in lexicon.SCALES)}
_START_WORDS |= _PLURAL_SCALES | PERIOD_PREFIXES
_PREFIXES = english.PREPOSITIONS | english.create_word_set("mid pre post early late top sub then minus plus and")
_BEFORE_A_SIGN = frozenset("([{=<>~:;,/|\t\"'\u201c\u2018\u2248") | {"\n\n", "\n\r\n"}
_BETWEEN_DIGITS = english.create_word_set("x ft h t")
"""`3x4`, `6ft2`, `2h30`, and the T of a timestamp."""
_ATTACHED_MEASURES = frozenset("VWLCFN\u00ba") | {"in"}
_LOWER_CASE_NAMES = english.create_word_set("covid cov omega")
_BEFORE_A_DURATION = english.create_word_set(
    "for after within lasted lasts lasting took takes waited spent about nearly almost than over under only just"
)
_AFTER_A_DURATION = english.create_word_set("later earlier ago")
_LABELS_OF_ONE = english.create_word_set("number day week game round part phase chapter level remaining")
_AFTER_PRONOUN_ONE = english.MODALS | english.create_word_set(
    "never always often wonders knows thinks sees finds looks hopes expects assumes considers needs wants"
)
_BEFORE_PRONOUN_ONE = english.create_word_set("no any every some which")
_PRONOUN_ONE_MODIFIERS = english.DETERMINERS | {*lexicon.ORDINALS}
_PRONOUN_ONE_MODIFIERS |= english.create_word_set(
    "last next previous current other only same right wrong new old good bad big little best latter former loved"
)


def _normalize_value(value: Exact | None) -> Exact | None:
    return value.numerator if value is not None and value.denominator == 1 else value


def _read_sign_before(tokens: Tokens, index: int, previous: Mention | None) -> int:
    """Return 1 or -1 if a sign precedes `index`, else 0. A dash after `previous` denotes a score or a range."""
    words, sign = tokens.words, index - 1
    follows_number = previous is not None and previous.end == sign
    if words[sign] in ("minus", "negative"):
        is_other_sense = words[sign - 1] in ("tested", "test", "tests") or words[sign - 2 : sign] == ["plus", "or"]
        return 0 if is_other_sense or (follows_number and words[sign] == "minus") else -1
    if not (words[sign] in DASHES or words[sign] == "+") or words[index][0].isalpha():
        return 0
    if not tokens.is_attached(index):
        return -1 if words[sign] == "\u2212" and not follows_number and not tokens.is_attached(sign) else 0
    if words[sign - 2 : sign] == ["+", "/"]:
        return 0
    if (
        tokens.is_attached(sign)
        and words[sign - 1] not in _BEFORE_A_SIGN
        and words[sign - 1] not in lexicon.CURRENCY_SIGNS
    ):
        # After a range's dash, `--` is only a longer dash, but a different dash character is a sign.
        is_sign = words[sign] == "\u2212" or (words[sign] == "-" and words[sign - 1] == "\u2013")
        return -1 if is_sign and words[sign - 1] in DASHES else 0
    if words[sign] == "+":
        return 1
    if previous and follows_number and words[sign] != "\u2212" and "\n" not in tokens.gaps[sign]:
        is_row = (previous.value or 0) < 0 or is_numeral(words[previous.start - 1]) or is_numeral(words[index + 1])
        is_not_year_range = (
            previous.type == DATE and previous.value and not (tokens.is_integer(index, 4) and len(words[index]) > 1)
        )
        return -1 if is_row or is_not_year_range else 0
    return -1


def _is_in_name(tokens: Tokens, start: int, stop: int, type_: str, previous: Mention | None) -> bool:
    """Whether tokens `start:stop` are part of a name (`A380`, `3D`, `F-16`), unlike `180ml`, `mid-1990s` or `3x4`."""
    words = tokens.words
    follows_letters = not words[start][0].isalpha() and tokens.is_attached(start) and is_latin_word(words[start - 1])
    follows_letters = follows_letters and words[start] not in lexicon.CURRENCY_SIGNS
    if follows_letters and (not previous or previous.end < start - (words[start - 1] in _BETWEEN_DIGITS)):
        return True
    if tokens.continues_word(stop) and words[stop - 1][-1].isdecimal() and type_ not in (TIME, MONEY):
        is_measure = (words[stop] if len(words[stop]) > 1 else tokens.original_words[stop]) in lexicon.MEASURES
        is_measure = is_measure and (words[start], words[stop]) != ("0", "x")  # `0x1F`
        is_timestamp = type_ == DATE and words[stop] == "t"
        return not (is_measure or is_timestamp or tokens.original_words[stop] in _ATTACHED_MEASURES)
    if (
        type_ in (NUMBER, DATE)
        and words[start - 1] in DASHES
        and words[start].isdecimal()
        and tokens.is_infix(start - 1)
    ):
        prefix = tokens.original_words[start - 2]
        is_named = prefix.isalpha() and not prefix.islower() and words[start - 2] not in _PREFIXES
        # An en dash after a multi-letter word separates a name from a number.
        is_named = (is_named and (words[start - 1] == "-" or len(prefix) == 1)) or prefix in _LOWER_CASE_NAMES
        return is_named and not (previous and previous.end == start - 1) and (type_ == NUMBER or prefix.isupper())
    return False


def _is_non_numeric_sense(tokens: Tokens, index: int) -> bool:
    """Whether the token at `index` is the pronoun `one`, or `second` as a unit of time or a verb."""
    words = tokens.words
    before, after = words[index - 1 - tokens.is_hyphen(index - 1)], words[index + 1]
    ends_phrase = not after[:1].isalnum() and after != "-"
    if words[index] == "second":
        is_verb = before in ("i", "to") and after in ("that", "the")
        is_unit = before == "a" and (ends_phrase or after in ("later", "earlier", "or", "left", "remaining"))
        return is_verb or is_unit or before in ("per", "split")
    if words[index] != "one":
        return False
    if (before in _BEFORE_PRONOUN_ONE and after != "-") or after == "another":
        return True
    if after in APOSTROPHES and words[index + 2] == "s":
        return True
    if after in _AFTER_PRONOUN_ONE and not (before.isalpha() and before not in english.FUNCTION_WORDS):
        return True
    is_headless = ends_phrase or after in english.FUNCTION_WORDS
    if before == "only" and words[index - 2] not in english.DETERMINERS:
        return False
    if words[index - 2] in ("a", "an", "the") and (ends_phrase or after in english.AUXILIARIES):  # `the red one`
        is_noun = before in _LABELS_OF_ONE or before.endswith("s") or before in english.FUNCTION_WORDS
        if tokens.original_words[index - 1].islower() and not is_noun:
            return True
    return before in _PRONOUN_ONE_MODIFIERS and is_headless and (before, after) != ("that", "of")


def _is_list_context(tokens: Tokens, index: int) -> bool:
    """Whether the numeral at `index` may be a comma-separated list: `[1,3]`, `weeks 1,3`, `1,3-diol`."""
    before, after = tokens.words[index - 1], tokens.words[index + 1]
    is_plural = before.endswith("s") and before not in english.FUNCTION_WORDS
    return is_plural or before in ("[", "(", "{", ",") or after in ("-", "and", "or", ",") or tokens.is_attached(index)


def _read_unit_duration(tokens: Tokens, index: int) -> ScaledMention | None:
    """Read a duration whose article means 1: `lasted a decade`, `a year later`, but not `twice a year`."""
    words = tokens.words
    if words[index + 1] not in lexicon.DURATION_WORDS:
        return None
    if (part := read_added_fraction(tokens, index + 2)) and part.value:
        return ScaledMention(Mention(index, part.stop, DURATION, 1 + part.value))
    is_cued = words[index - 1] in _BEFORE_A_DURATION or words[index + 2] in _AFTER_A_DURATION
    is_head = words[index + 1] != "second" and words[index + 2] != "-" and not is_numeral(words[index + 2])
    return ScaledMention(Mention(index, index + 2, DURATION, 1)) if is_cued and is_head else None


def _read_plural_scale(tokens: Tokens, index: int) -> list[ScaledMention]:
    """Read `billions of dollars` or `tens of thousands of years` as a typed mention whose value is None."""
    words = tokens.words
    if ["how", "many"] in (
        words[index - 2 : index],
        words[index - 3 : index - 1],
    ) and index > 1:  # The question only names a unit.
        return []
    unit_index = index + (4 if words[index + 2] in _PLURAL_SCALES and words[index + 3] == "of" else 2)
    unit = units.find_unit_after(tokens, index, Amount(None, unit_index)) if words[index + 1] == "of" else None
    return (
        [ScaledMention(Mention(index, unit[1], unit[0]))]
        if unit and words[unit[1] - 1] not in lexicon.CURRENCY_SIGNS
        else []
    )


def _is_one_day_idiom(tokens: Tokens, index: int) -> bool:
    """Whether `one day` at `index` is the adverb, as in `One day she left`, and not a duration."""
    words = tokens.words
    if words[index] != "one" or words[index + 1] != "day":
        return False
    opens_clause = words[index + 2] in english.PRONOUNS or words[index + 2] in (",", "the", "a")
    return words[index - 1] in english.MODALS or (tokens.original_words[index] == "One" and opens_clause)


def _get_range_currency(tokens: Tokens, index: int, previous: Mention | None) -> str | None:
    """Return the first token of `previous` if it is money and `index` ends its range, as in `$5-10m`."""
    if not previous or previous.type != MONEY or previous.end != index - 1:
        return None
    return tokens.words[previous.start] if tokens.words[index - 1] in DASHES | {"to"} else None


def _read_quantity(tokens: Tokens, index: int, previous: Mention | None) -> ScaledMention | None:
    """Read the amount at `index`, with the sign and currency before it and the unit after it."""
    words, min_index = tokens.words, previous.end if previous else 0
    sign = _read_sign_before(tokens, index, previous) if index > min_index else 0
    start = index - abs(sign)
    if (
        words[index - 2] == "minus"
        and tokens.is_hyphen(index - 1)
        and words[index - 3] not in ("-", "/")
        and index - 2 >= min_index
    ):
        sign, start = -1, index - 2
    currency = None if words[index].isalpha() else units.find_currency_before(tokens, start)
    if currency is not None and currency < min_index:
        currency = None
    currency_text = _get_range_currency(tokens, index, previous) if currency is None else "".join(words[currency:start])
    if not (amount := read_amount(tokens, index, currency_text)):
        return _read_unit_duration(tokens, index) if words[index] in lexicon.INDEFINITE_ARTICLES else None
    if amount.is_ordinal:
        is_non_numeric = amount.stop == index + 1 and _is_non_numeric_sense(tokens, index)
        return None if is_non_numeric else ScaledMention(Mention(index, amount.stop, ORDINAL, amount.value))
    # A word after a trailing minus starts the next row, and is not a unit.
    ends_cell = table_cells.has_trailing_minus(tokens, start if currency is None else currency, amount.stop)
    type_, full_amount = (NUMBER, amount) if ends_cell else units.read_unit(tokens, index, amount)
    if currency is not None:
        start, full_amount, type_ = currency, full_amount if type_ == MONEY else amount, MONEY
        if not sign and start > min_index:
            sign = _read_sign_before(tokens, start, previous)
            start -= abs(sign)
    if type_ == DURATION and _is_one_day_idiom(tokens, index):
        return None
    value = None if units.has_ambiguous_point(tokens, start, index, full_amount, type_) else full_amount.value
    may_be_negative = not sign and type_ in (NUMBER, MONEY, PERCENT) and is_numeral(words[index])
    if may_be_negative and table_cells.has_trailing_minus(tokens, start, full_amount.stop):
        sign, full_amount = -1, full_amount._replace(stop=full_amount.stop + 1)
    if type_ == NUMBER:
        if not sign and years.is_year_in_context(tokens, index, amount):
            return ScaledMention(years.build_year_mention(index, amount.stop, int(value or 0)))
        if amount.stop == index + 1 and not sign and _is_non_numeric_sense(tokens, index):
            return None
        if amount.stop == index + 1 and may_be_list(words[index]) and _is_list_context(tokens, index):
            value = None
    return ScaledMention(Mention(start, full_amount.stop, type_, value and value * (sign or 1)), full_amount.scale)


def _read_mentions(tokens: Tokens, index: int, previous: Mention | None) -> list[ScaledMention]:
    if tokens.words[index] in _PLURAL_SCALES:
        return _read_plural_scale(tokens, index)
    if negative := read_accounting_negative(tokens, index, previous):
        return [negative]
    if (
        previous
        and (year := years.read_range_end_year(tokens, index, previous))
        and not dates.read_dates(tokens, index)
    ):
        return [ScaledMention(year)]
    follows_currency = tokens.words[index - 1] in lexicon.CURRENCY_SIGNS and not (previous and previous.end == index)
    period = (
        None
        if follows_currency or (tokens.is_attached(index) and tokens.words[index - 1].isalnum())
        else read_fiscal_period(tokens, index)
    )
    if period or tokens.words[index] in PERIOD_PREFIXES:
        return [ScaledMention(period)] if period else []
    mentions = [] if follows_currency else [ScaledMention(mention) for mention in dates.read_dates(tokens, index)]
    if mentions and previous and mentions[0].mention.start < previous.end:
        mentions = []
    if not mentions and (quantity := _read_quantity(tokens, index, previous)):
        mentions = [quantity]
    if mentions and _is_in_name(
        tokens, mentions[0].mention.start, mentions[-1].mention.end, mentions[0].mention.type, previous
    ):
        return []
    return mentions


def find_numbers(text: str) -> list[Mention]:
    """Return the numeric mentions of `text`, ordered and non-overlapping, with character offsets."""
    tokens = Tokens(text)
    words = tokens.words
    mentions: list[ScaledMention] = []
    start_indices = [index for index, word in enumerate(words) if word in _START_WORDS or word[-1:].isnumeric()]
    for index in start_indices:
        previous = mentions[-1].mention if mentions else None
        is_plain_article = words[index] in lexicon.INDEFINITE_ARTICLES and words[index + 1] not in _AFTER_AN_ARTICLE
        if is_plain_article or (previous and index < previous.end):
            continue
        if new_mentions := _read_mentions(tokens, index, previous):
            if mentions:
                mentions[-1], new_mentions[0] = propagate_range_units(tokens, mentions[-1], new_mentions[0])
            mentions += new_mentions
            if new_mentions[0].mention.type == YARD:
                propagate_yard_unit(tokens, mentions)
    return [
        Mention(*tokens.get_character_span(start, stop), type_, _normalize_value(value), date)
        for (start, stop, type_, value, date), _ in mentions
    ]
