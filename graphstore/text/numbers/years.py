"""Parse years and decades, and distinguish years from counts. Mention offsets are token indices."""

from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.cardinals import Amount, read_small_number, read_words
from graphstore.text.numbers.mention import DATE, NUMBER, Date, Mention
from graphstore.text.numbers.numerals import is_year
from graphstore.text.numbers.tokens import APOSTROPHES, DASHES, RANGE_CONNECTORS, Tokens
from graphstore.text.numbers.units import IRREGULAR_PLURALS, NOT_PLURALS, has_unit, is_bare_year, is_plural_or_measure

YEAR_PATTERN = r"(?:1\d|20)\d\d"
_MAX_SHORT_YEAR_IN_2000S = 39
_MIN_SHORT_YEAR_IN_1900S = 69
_ERAS = {"BC": -1, "BCE": -1, "AD": 1, "CE": 1}
_YEAR_CUES = english.create_word_set("in since until till during year early late mid circa spring summer autumn winter")
_WEAK_YEAR_CUES = english.create_word_set("of after before by from constant")
_AFTER_A_BARE_YEAR = english.PRONOUNS | english.CONJUNCTIONS | {"", ".", ",", ";", ")", "the"}
_MIN_RECENT_YEAR = 1500
"""Later years are far more frequent in text, so this threshold resolves ambiguous cases."""
_COUNT_CUES = english.create_word_set(
    "approximately nearly almost roughly least most exactly totalling totaling numbered numbering page room"
    " flight route model resolution number #"
)
_COUNTING_WORDS = english.create_word_set("per scored sold employed totalled totaled killed wounded counted")
_BEFORE_A_DECADE = english.create_word_set("the early late mid -")
_COMPARATIVES = english.create_word_set("more less fewer greater higher lower larger smaller")
_AFTER_A_COUNT = english.create_word_set("more killed wounded dead injured missing captured died strong")
_SPELLED_DECADES = {word[:-1] + "ies": 10 * tens for tens, word in enumerate(lexicon.TENS_IN_ORDER, 2)} | {
    "hundreds": 0
}
_QUANTITIES = english.create_word_set(
    "total sum population crowd force army garrison score rating capacity attendance average maximum minimum count"
)


def expand_year(digits: str) -> int | None:
    """Convert a year of two or four `digits`. Return None for `40` to `68`, whose century is ambiguous."""
    year = int(digits)
    if len(digits) > 2:
        return year
    if year <= _MAX_SHORT_YEAR_IN_2000S:
        return 2000 + year
    return 1900 + year if year >= _MIN_SHORT_YEAR_IN_1900S else None


def build_year_mention(start: int, stop: int, year: int) -> Mention:
    return Mention(start, stop, DATE, abs(year), Date(year))


def read_era(tokens: Tokens, index: int) -> tuple[int, int] | None:
    """Read an era such as `BC` or `A.D.` at `index`. Return `(sign, stop)`."""
    original_words = tokens.original_words
    if original_words[index] in _ERAS:
        return _ERAS[original_words[index]], index + 1
    for letters in (3, 2) if original_words[index + 1] == "." else ():
        if (name := "".join(original_words[index : index + 2 * letters : 2])) in _ERAS and len(name) == letters:
            return _ERAS[name], index + 2 * letters - (original_words[index + 2 * letters - 1] != ".")
    return None


def _read_spelled_year(tokens: Tokens, index: int) -> Amount | None:
    """Read a spelled year at `index`: `nineteen eighty-four`, `eighteen oh five`."""
    century = read_small_number(tokens, index)
    if not century or century.is_ordinal or not century.value or not 10 <= century.value <= 20:
        return None
    rest_index = tokens.skip_hyphen(century.stop)
    has_zero = tokens.words[rest_index] in ("oh", "o")
    rest = read_small_number(tokens, tokens.skip_hyphen(rest_index + 1) if has_zero else rest_index)
    if not rest or rest.is_ordinal or not rest.value or (rest.value < 10) != has_zero:
        return None
    is_range = rest_index > century.stop and rest.stop == rest_index + 1 and rest.value <= 20  # `ten-fifteen`
    is_fraction = tokens.words[rest.stop][:-1] in lexicon.ORDINALS and tokens.words[rest.stop].endswith("s")
    if is_range or is_fraction or has_unit(tokens, index, rest.stop) or tokens.is_hyphen(rest.stop):
        return None
    return Amount(century.value * 100 + rest.value, rest.stop)


def _read_year(tokens: Tokens, index: int, follows_connector: bool) -> tuple[int, int] | None:
    """Read the year of a date at `index`. Return `(year, stop)`."""
    if not tokens.is_integer(index, 4):
        spelled = _read_spelled_year(tokens, index) or (
            read_words(tokens, index) if tokens.words[index] in lexicon.SMALL else None
        )
        is_spelled = spelled and not spelled.is_ordinal and is_year(str(spelled.value))
        return (int(spelled.value or 0), spelled.stop) if spelled and is_spelled else None
    year = int(tokens.words[index])
    if era := read_era(tokens, index + 1):
        return era[0] * year, era[1]
    if tokens.words[index + 1] == ":" and tokens.words[index + 2].isdecimal() and tokens.is_infix(index + 1):
        return None
    following = tokens.words[index + 1]
    if is_year(tokens.words[index]):
        return None if following in lexicon.YARD_WORDS or following in lexicon.SCALES else (year, index + 1)
    # `25 December 800 in Rome`, but not `On 4 May, 300 were killed`.
    ends_phrase = following in _AFTER_A_BARE_YEAR or (not follows_connector and following in ("in", "at", "by"))
    return (year, index + 1) if year >= 100 and ends_phrase else None


def read_year_after(tokens: Tokens, index: int) -> tuple[int, int] | None:
    has_connector = tokens.words[index] in (",", "of")
    year = _read_year(tokens, index + has_connector, follows_connector=has_connector)
    if (
        year
        and has_connector
        and is_plural_or_measure(tokens, year[1])
        and (year[0] % 100 == 0 or 0 < year[0] < _MIN_RECENT_YEAR)
    ):
        return None  # `On 4 May, 1500 men left`
    return year


def read_marked_year(tokens: Tokens, index: int) -> Mention | None:
    """Read a year or decade that its form identifies: `44 BC`, `AD 79`, `1990s`, `nineteen eighty-four`."""
    words = tokens.words
    if not words[index][:1].isdecimal():
        decade = tokens.skip_hyphen(index + 1)
        if words[decade] in _SPELLED_DECADES and words[index] in lexicon.TEENS and words[index - 1] in _BEFORE_A_DECADE:
            century = read_small_number(tokens, index)
            value = century and century.value and 100 * century.value + _SPELLED_DECADES[words[decade]]
            return Mention(index, decade + 1, DATE, value, Date())
        spelled = _read_spelled_year(tokens, index)
        year = int(spelled.value or 0) if spelled else 0
        is_clock_like = year < 1300 and words[index - 1] not in _YEAR_CUES | _WEAK_YEAR_CUES  # `ten twenty`
        return build_year_mention(index, spelled.stop, year) if spelled and not is_clock_like else None
    digits = words[index].replace(",", "")
    if not digits.isdecimal() or len(digits) > 6:
        return None
    number = int(digits)
    if era := read_era(tokens, index + 1):
        return build_year_mention(index, era[1], era[0] * number)
    for start in (index - 1, index - 4):
        if start >= 0 and (era := read_era(tokens, start)) and era == (1, index):
            return build_year_mention(start, index + 1, number)
    plural = index + 1 + (words[index + 1] in APOSTROPHES)
    is_plural = words[plural] == "s" and tokens.is_attached(plural) and number % 10 == 0
    is_elided = (
        words[index - 1] in APOSTROPHES
        and tokens.is_attached(index)
        and not tokens.is_attached(index - 1)
        and len(digits) == 2
    )
    if is_plural and number in (100, 1000) and words[plural + 1] == "of":
        return Mention(index, plural + 1, NUMBER)
    if is_plural and is_year(words[index]):
        return Mention(index, plural + 1, DATE, number, Date())
    if (
        is_elided
        and words[index + is_plural + 1] not in APOSTROPHES
        and not is_plural_or_measure(tokens, index + is_plural + 1)
    ):
        return Mention(index - 1, plural + 1 if is_plural else index + 1, DATE, None, Date())
    if is_plural and len(digits) == 2:  # A decade, an age, a temperature or seconds.
        is_decade = words[index - 1] == "the"
        return Mention(index, plural + 1, DATE, None, Date()) if is_decade else Mention(index, plural + 1, NUMBER)
    return None


def _is_unusual_year(tokens: Tokens, start: int, amount: Amount) -> bool:
    """Whether a three-digit or spelled `amount` is a year: `in 476`, but not `in 476 cases` or `one in 500`."""
    words = tokens.words
    is_short = amount.stop == start + 1 and len(words[start]) == 3 and words[start].isdecimal()
    is_spelled = words[start] in lexicon.SMALL and is_year(str(amount.value))
    ends_phrase = words[amount.stop] in _AFTER_A_BARE_YEAR or words[start - 1] == "year"
    ends_phrase = ends_phrase or (
        is_spelled and words[amount.stop] in english.PREPOSITIONS and words[amount.stop] != "of"
    )
    is_odds = words[start - 2] in lexicon.SMALL or words[start - 2].isdecimal()
    return (is_short or is_spelled) and ends_phrase and not is_odds


def _is_count(tokens: Tokens, start: int, stop: int) -> bool:
    """Whether context other than a plural marks tokens `start:stop` as a count: `1200 armed men`, `1500 killed`."""
    words = tokens.words
    before, after = words[start - 1], words[stop]
    if before == "than":  # `more than 1090`, against `more in 2017 than 2010`
        return words[start - 2] in _COMPARATIVES or is_plural_or_measure(tokens, stop)
    if before in _COUNT_CUES or (before == ":" and tokens.is_infix(start - 1)):
        return True
    if before in _COUNTING_WORDS and words[start - 2] not in ("as", "was", "were", ",", "("):  # `as per 2014`
        return True
    if before in ("of", "was", "is", "reached") and words[start - 2] in _QUANTITIES:
        return True
    if before in _YEAR_CUES or before in _WEAK_YEAR_CUES or before in english.DETERMINERS:
        return False
    if (words[start - 2] == "there" and before in ("were", "are")) or (after == "of" and words[stop + 1] == "them"):
        return True
    if not (words[start].endswith("00") or (words[start].endswith("50") and words[start] < "1900")):
        return False
    if is_year(words[start - 2]) and not words[start - 2].endswith(("00", "50")):
        return False
    is_modifier = after.isalpha() and after not in NOT_PLURALS and after not in ("saw", "brought", "marked")
    return after in _AFTER_A_COUNT or (is_modifier and is_plural_or_measure(tokens, stop + 1))


def is_year_in_context(tokens: Tokens, start: int, amount: Amount) -> bool:
    """Whether `amount`, which has no sign or unit, is a year (`the 1500 census`) and not a count (`1500 soldiers`)."""
    words, stop = tokens.words, amount.stop
    before, after = words[start - 1], words[stop]
    opens_sentence = tokens.original_words[start - 1] == "By"  # `By 1900 farmers had left`
    if not is_bare_year(tokens, start, amount):
        return (before in _YEAR_CUES or opens_sentence) and _is_unusual_year(tokens, start, amount)
    if tokens.continues_word(stop) or _is_count(tokens, start, stop):
        return False
    if opens_sentence:
        return True
    if before == "x" or (tokens.is_hyphen(start - 1) and len(words[start - 2]) == 3 and words[start - 2] < "900"):
        return False  # `1920x1080`, `555-1234`
    is_round = words[start].endswith(("00", "50"))
    is_in_series = before in RANGE_CONNECTORS | {","} and is_year(words[start - 2])
    if is_in_series and not (is_round and words[start - 2].endswith(("00", "50"))):
        return True
    if (
        before in _WEAK_YEAR_CUES
        and not is_round
        and int(words[start]) > _MIN_RECENT_YEAR
        and after not in IRREGULAR_PLURALS
    ):
        return after not in lexicon.MEASURES
    if before in english.DETERMINERS and is_round and is_plural_or_measure(tokens, stop) and int(words[start]) < 1900:
        return False  # `the 1500 soldiers`, against `the 2000 riots`
    if before in _YEAR_CUES or before in english.DETERMINERS or before == "s":
        return not (tokens.is_hyphen(stop) and is_plural_or_measure(tokens, stop)) and after not in lexicon.MEASURES
    is_hedged = before in ("about", "around", "some", "over") and after.isalpha() and after not in NOT_PLURALS
    return not (is_plural_or_measure(tokens, stop) or (is_hedged and is_round))


def read_range_end_year(tokens: Tokens, index: int, range_start: Mention) -> Mention | None:
    """Read the abbreviated year at `index` that ends the range from `range_start`: 1918 in `1914-18`."""
    year = range_start.date.year if range_start.date else None
    connector = tokens.words[index - 1]
    if (
        not year
        or year < 1000
        or range_start.value is None
        or range_start.end != index - 1
        or not tokens.is_integer(index, 2)
    ):
        return None
    if (connector not in DASHES and connector != "/") or tokens.is_attached(index) != tokens.is_attached(index - 1):
        return None
    if has_unit(tokens, index, index + 1) or (
        not tokens.is_attached(index) and is_plural_or_measure(tokens, index + 1)
    ):
        return None
    if (
        len(tokens.words[index]) == 1
        and connector in DASHES
        and int(tokens.words[index]) > year % 10
        and tokens.is_attached(index)
    ):
        return build_year_mention(index, index + 1, year - year % 10 + int(tokens.words[index]))  # `1861-5`
    years_later = (int(tokens.words[index]) - year) % 100
    is_far_into_next_century = year % 100 + years_later >= 100 and years_later > 25  # `2020-03` is a month.
    return (
        build_year_mention(index, index + 1, year + years_later)
        if years_later and not is_far_into_next_century
        else None
    )
