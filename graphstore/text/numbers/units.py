"""Recognize the currencies and units that determine the type of an amount."""

from fractions import Fraction

from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.cardinals import Amount, read_added_fraction
from graphstore.text.numbers.lexicon import CURRENCY_NAMES, CURRENCY_SIGNS
from graphstore.text.numbers.mention import DURATION, MONEY, NUMBER, PERCENT, YARD
from graphstore.text.numbers.numerals import is_numeral, is_year, may_be_thousands
from graphstore.text.numbers.tokens import Tokens

_COUNTRY_LETTERS = english.create_word_set("us u usd c ca can cdn cad a au aus aud nz hk s sg nt r mx mex gb uk cn jp")
_WEIGHT_CUES = english.create_word_set(
    "weigh weighs weighed weighing weight weights heavy heavier lighter ounces tall feet inches lifted lifts payload"
)
_MONEY_CUES = english.create_word_set("cost costs paid pay pays fine fined worth price fee spent owed earned")
_SCREEN_HEIGHTS = english.create_word_set("480 720 1080 1440 2160")
_AFTER_ORDINAL_SECOND = english.create_word_set("half quarter place round period inning innings class division team")
_YARD_QUALIFIERS = english.create_word_set(
    """more fewer total net combined additional all purpose offensive scrimmage penalty rushing rush passing pass
    receiving return punt kick kickoff punting"""
)
_EUROS = english.create_word_set("\u20ac eur euro euros")
_MAX_YARD_QUALIFIERS = 3
_CUE_DISTANCE = 6
_US = ["u", ".", "s", "."]
_NATIONALITY_SUFFIXES = ("an", "ese", "ish", "i")
IRREGULAR_PLURALS = english.create_word_set(
    "men women people children feet cavalry infantry personnel police cattle sheep horse foot staff aircraft square"
)
NOT_PLURALS = english.FUNCTION_WORDS | english.create_word_set("census onwards afterwards series thus plus marks sees")
NOT_PLURALS |= english.create_word_set(
    "seasons elections playoffs finals campaigns prices levels figures estimates editions"
)


def _is_code(tokens: Tokens, index: int) -> bool:
    return (
        tokens.words[index] in lexicon.CURRENCY_CODES or tokens.original_words[index] in lexicon.CAPITAL_CURRENCY_CODES
    )


def find_currency_before(tokens: Tokens, index: int) -> int | None:
    """Return the start index of the currency before `index` (`$`, `US$`, `$US`, `EUR`, `Rs.`), or None."""
    words, last = tokens.words, index - 1
    if words[last] in CURRENCY_SIGNS or (words[last] == "#" and _is_scaled(tokens, index)):
        if words[last - 4 : last] == _US:
            return last - 4
        country, is_known = tokens.original_words[last - 1], words[last - 1] in _COUNTRY_LETTERS
        if tokens.is_attached(last):
            return last - (is_known or (country.isupper() and len(country) <= 3))
        return last - (is_known and len(country) > 1 and country.isupper())
    if words[last] in _COUNTRY_LETTERS and words[last - 1] in CURRENCY_SIGNS and tokens.is_attached(last):
        return last - 1
    if words[last] == "." and words[last - 1] in lexicon.CURRENCY_PREFIXES:
        return last - 1
    if words[last] in lexicon.AMBIGUOUS_CURRENCY_PREFIXES:
        is_large = _is_scaled(tokens, index) or words[index][-4:-3] == ","
        is_prefix = tokens.is_attached(index) or (len(words[last]) > 2 and not is_numeral(words[last - 1]))
        return last if is_large and is_prefix else None
    if words[last] in lexicon.SCALED_CURRENCY_CODES:
        is_column_header = is_year(words[index]) and (words[last - 1] == "in" or is_year(words[index + 1]))
        return None if is_column_header else last  # `TEUR 2019 2018`
    return last if _is_code(tokens, last) or words[last] in lexicon.CURRENCY_PREFIXES else None


def _is_scaled(tokens: Tokens, index: int) -> bool:
    """Whether a scale follows `index`. This distinguishes `#` as an ASCII pound sign from `#` as a rank."""
    return tokens.words[index + 1] in lexicon.SCALES_AFTER_A_NUMBER or tokens.words[index + 1] == "m"


def _is_weight(tokens: Tokens, start: int, index: int) -> bool:
    words = tokens.words
    context_words = {*words[max(start - _CUE_DISTANCE, 0) : start], *words[index + 1 : index + 4]}
    if words[index + 1] == "sterling" or words[index + 1] in ("note", "notes", "coin", "coins"):
        return False
    if context_words & _WEIGHT_CUES:
        return True
    return not context_words & _MONEY_CUES and (words[index + 1] in ("of", "per") or words[index - 1] == "-")


def _opens_negative(tokens: Tokens, start: int, amount: Amount, index: int) -> bool:
    """Whether the currency between `amount` and `index` belongs to an accounting negative: `in 2019 $(40)`."""
    if tokens.words[index] != "(" or not is_numeral(tokens.words[index + 1]):
        return False
    has_prefix = find_currency_before(tokens, start - (tokens.words[start - 1] == "(")) is not None
    is_dollar = tokens.words[index - 1] == "$" and tokens.words[index + 2] == ")"
    return tokens.is_attached(index) or has_prefix or is_dollar or is_bare_year(tokens, start, amount)


def _find_currency_end(tokens: Tokens, start: int, amount: Amount, index: int) -> int | None:
    words = tokens.words
    if words[index] in CURRENCY_SIGNS or _is_code(tokens, index):
        if words[index + 1] in ("franc", "francs"):
            return index + 2
        # In `in 2005 $40 was paid`, the currency opens the next amount.
        is_suffix = tokens.is_attached(index) and not tokens.is_attached(index + 1)
        is_prefix = is_numeral(words[index + 1]) or _opens_negative(tokens, start, amount, index + 1)
        return index + 1 if is_suffix or not is_prefix else None
    if tokens.original_words[index] in ("p", "c") and tokens.is_attached(amount.stop):
        return index + 1 if words[start] not in _SCREEN_HEIGHTS else None
    name_index = (
        index + 4 if words[index : index + 4] == _US else index + 2 * (words[index : index + 2] == ["united", "states"])
    )
    while words[name_index] in lexicon.CURRENCY_COUNTRIES and name_index < index + 3:
        name_index += 1
    if tokens.original_words[name_index + 1] in CURRENCY_NAMES and tokens.original_words[name_index].istitle():
        name_index += words[name_index].endswith(_NATIONALITY_SUFFIXES) and words[name_index] not in CURRENCY_NAMES
    if (
        words[name_index] in ("pound", "pounds")
        and amount.scale < 1000
        and name_index == index
        and _is_weight(tokens, start, name_index)
    ):
        return None
    if words[name_index] in CURRENCY_NAMES or (
        name_index > index and words[name_index] == "$" and not is_numeral(words[name_index + 1])
    ):
        if words[name_index + 1] in ("pig", "pigs") or (
            tokens.original_words[name_index].istitle() and is_bare_year(tokens, start, amount)
        ):
            return None
        return name_index + 1 + (words[name_index + 1] in ("sterling", "cent", "cents"))
    is_large = amount.scale >= 1000 or ((amount.value or 0) >= 1000 and not is_bare_year(tokens, start, amount))
    has_country = name_index > index and (
        words[name_index] != "won" or words[name_index - 1] == "korean"
    )  # `in 1990 British won`
    is_money = has_country or (is_large and words[name_index] not in ("mark", "real"))
    return name_index + 1 if is_money and words[name_index] in lexicon.AMBIGUOUS_CURRENCY_NAMES else None


def is_bare_year(tokens: Tokens, start: int, amount: Amount) -> bool:
    """Whether `amount`, which begins at `start`, is one token with the form of a year. Context is ignored."""
    return amount.stop == start + 1 and is_year(tokens.words[start])


def _find_qualified_yards_end(tokens: Tokens, index: int) -> int | None:
    """Return the stop index of `rushing yards`, `total net yards` or `all-purpose yards` at `index`, or None."""
    for _ in range(_MAX_YARD_QUALIFIERS):
        if tokens.words[index] not in _YARD_QUALIFIERS:
            return None
        index = tokens.skip_hyphen(index + 1)
        if tokens.words[index] in ("yards", "yds"):
            return index + 1
    return None


def find_unit_after(tokens: Tokens, start: int, amount: Amount) -> tuple[str, int] | None:
    """Return `(number_type, stop)` of the unit after `amount`, which begins at `start`, or None."""
    words = tokens.words
    index = tokens.skip_hyphen(amount.stop)
    if words[index] == "\u2013" and tokens.is_infix(index) and words[index + 1].isalpha():  # An en dash for a hyphen.
        index += 1
    word = words[index]
    if word in lexicon.PERCENT_WORDS or (tokens.original_words[index] == "pc" and tokens.is_attached(index)):
        return PERCENT, index + 1 + (word == "percentage" and words[index + 1] in ("point", "points"))
    if word == "per" and words[cent := tokens.skip_hyphen(index + 1)] == "cent":
        return PERCENT, cent + 1
    if (
        index == amount.stop
        and is_bare_year(tokens, start, amount)
        and word.isalpha()
        and not tokens.is_attached(index)
    ):
        is_singular = not word.endswith("s") and (word in lexicon.DURATION_WORDS or word in ("dollar", "pound"))
        is_price_level = words[start - 1] in ("in", "constant") and (word in CURRENCY_NAMES or word == "us")
        if is_singular or is_price_level:  # `the 2005 year`, `in 1990 dollars`
            return None
    if word in lexicon.YARD_WORDS:
        return YARD, index + 1
    if (end := _find_qualified_yards_end(tokens, index)) and not is_bare_year(tokens, start, amount):
        return YARD, end
    if word in lexicon.DURATION_WORDS:
        is_ordinal = (
            word == "second" and index == amount.stop and words[tokens.skip_hyphen(index + 1)] in _AFTER_ORDINAL_SECOND
        )
        is_label = tokens.original_words[index].istitle() and not word.endswith("s") and tokens.is_integer(index + 1, 2)
        return None if is_ordinal or is_label else (DURATION, index + 1)
    stop = _find_currency_end(tokens, start, amount, index)
    return (MONEY, stop) if stop else None


def is_plural_or_measure(tokens: Tokens, index: int) -> bool:
    """Whether the token at `index` is a plural noun or a unit of measure."""
    word = tokens.original_words[tokens.skip_hyphen(index) if tokens.is_hyphen(index) else index]
    if tokens.is_hyphen(index):
        return word in lexicon.MEASURES or word in ("strong", "man", "mile", "metre", "meter", "foot", "ton", "seat")
    if word in NOT_PLURALS or not word.islower():
        return False
    is_plural = word.endswith("s") and len(word) > 2 and not word.endswith(("ss", "us", "is"))
    return is_plural or word in IRREGULAR_PLURALS or word in lexicon.MEASURES


def has_unit(tokens: Tokens, start: int, stop: int) -> bool:
    """Whether a scale word or unit follows tokens `start:stop`, which are then an amount and not part of a date."""
    is_scaled = tokens.words[stop] in lexicon.SCALES_AFTER_A_NUMBER
    return is_scaled or tokens.continues_word(stop) or find_unit_after(tokens, start, Amount(None, stop)) is not None


def has_ambiguous_point(tokens: Tokens, start: int, index: int, amount: Amount, type_: str) -> bool:
    """Whether the point in the numeral at `index` may be a thousands separator: `2.500 euros`, `10.000 men`."""
    if not may_be_thousands(tokens.words[index]):
        return False
    if amount.scale > 1:
        return "teur" in tokens.words[start : amount.stop]
    if type_ == MONEY:
        return tokens.words[index].endswith("000") or not _EUROS.isdisjoint(tokens.words[start : amount.stop])
    return type_ == NUMBER and tokens.words[index].endswith("00") and is_plural_or_measure(tokens, amount.stop)


def read_unit(tokens: Tokens, index: int, amount: Amount) -> tuple[str, Amount]:
    """Return the number type of `amount`, whose numeral is at `index`, and `amount` extended over its unit."""
    words = tokens.words
    if amount.value is not None and 0 < amount.value < 1 and words[index].isalpha():
        article = amount.stop + (words[amount.stop] == "of")  # `half an hour`, `a tenth of a second`
        unit = find_unit_after(tokens, index, amount._replace(stop=article + 1))
        if unit and words[article] in lexicon.INDEFINITE_ARTICLES:
            return unit[0], amount._replace(stop=unit[1])
    if scale := lexicon.SCALED_CURRENCY_CODES.get(words[amount.stop]):
        precedes_amount = is_numeral(words[amount.stop + 1 + (words[amount.stop + 1] == "(")])
        if precedes_amount and (amount.scale > 1 or is_bare_year(tokens, index, amount)):
            return NUMBER, amount  # The code is the prefix of the next amount: `in 2019 TEUR 450`.
        return MONEY, Amount(amount.value and amount.value * scale, amount.stop + 1, scale)
    if not (unit := find_unit_after(tokens, index, amount)):
        return NUMBER, amount
    part = read_added_fraction(tokens, unit[1])
    is_half = part and words[part.stop - 1] == "half" and not has_unit(tokens, unit[1], part.stop)
    if is_half and part and amount.value and amount.scale == 1 and words[part.stop] != "-":  # `two years and a half`
        return unit[0], amount._replace(value=amount.value + Fraction(1, 2), stop=part.stop)
    return unit[0], amount._replace(stop=unit[1])
