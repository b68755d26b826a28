"""What the name of a table or column suggests about its contents."""

import functools
import itertools
import re

from graphstore.text.naming import split_words

ID_WORDS = frozenset(("id", "key", "code", "no", "nr", "num", "number", "ref", "fk", "pk", "uuid", "guid", "sku"))
NAME_WORDS = frozenset(("name", "title", "label"))
_CODE_NAME = re.compile(
    r"\b(\w*(phone|fax|zip|zipcode|postcode|postalcode|ssn)|tel|mobile|postal|post code|plz|isbn|ean|upc)"
    r"( (code|number|no|nr|num|\d+))?$"
)
_MEASURE_WORDS = frozenset(
    split_words(
        "age amount amt average avg balance cnt cost count discount duration height length level max min percent "
        "population price qty quantity rank rate rating salary score size stock sum total unit value weight year"
    )
)
_FLAG_WORDS = frozenset(["is", "has", "can", "was", "if", "flag", "yn", "active"])
_TABLE_AFFIXES = frozenset(["tbl", "table", "dim", "fact", "ref", "list", "data", "info"])
_ID_SUFFIX = re.compile(r"(?i:[\s_.-]+(id|key|code|no|nr|num|number|ref|fk))$|(?<=[a-z])(ID|Id|Key|Code|No|Number)$")
_IRREGULAR_PLURALS = {"people": "person", "children": "child", "men": "man", "women": "woman"}


def _singularize(word: str) -> str:
    """Return a stem that the singular and the plural of the noun `word` share."""
    return _IRREGULAR_PLURALS.get(word) or re.sub(r"(?<=..)(ies|ie|y|es|e|(?<![su])s)$", "", word)


@functools.lru_cache(1 << 14)
def split_identifier(name: str) -> tuple[str, ...]:
    return tuple(word for word in split_words(name) if word.isalnum()) or (name,)


@functools.lru_cache(1 << 14)
def get_stems(name: str) -> tuple[str, ...]:
    """Return the stems of the words of the column `name`, except those that only mark it as an id or a name."""
    words = split_identifier(name)
    return tuple(_singularize(word) for word in words if word not in ID_WORDS | NAME_WORDS and not word.isdecimal())


@functools.lru_cache(1 << 14)
def get_table_stems(name: str) -> tuple[str, ...]:
    words = split_identifier(name)
    return tuple(map(_singularize, [word for word in words if word not in _TABLE_AFFIXES] or words))


@functools.lru_cache(1 << 14)
def is_named_after(column: str, table: str) -> bool:
    """Whether `column` consists of the name of `table` and an optional suffix, as `customerID` does for `customers`."""
    stem, joined = "".join(get_table_stems(table)), "".join(split_identifier(column))
    return stem in ("".join(get_stems(column)), _singularize(re.sub(r"(id|name|code|key|no)$", "", joined)))


def is_id_name(name: str) -> bool:
    words = [word for word in split_identifier(name) if not word.isdecimal()] or [""]
    return words[-1] in ID_WORDS or words[0] == "id" or bool(re.fullmatch(r"\w*(?<!pa|.l|.u|.o)id", words[-1]))


def is_code_name(name: str) -> bool:
    """Whether the column `name` holds digits that are no quantity, such as phone numbers."""
    return bool(_CODE_NAME.search(" ".join(split_identifier(name))))


def is_dotted_code_name(name: str) -> bool:
    """Whether a dot or an `E` in the column `name` is part of a code, so that `1.10` differs from `1.1`."""
    words = split_identifier(name)
    is_identifier = is_id_name(name) and words[-1] in ID_WORDS - {"num", "number"}
    return is_identifier or "version" in words[-2:]


def is_date_name(name: str) -> bool:
    """Whether plain numbers in the column `name` are dates. Those of `sales to date` are amounts."""
    words = split_identifier(name)
    is_amount = ("to", "date") in itertools.pairwise(words[1:]) and words[0] not in ("valid", "effective", "active")
    return "date" in words and not (is_id_name(name) or is_amount or words[-1] in _MEASURE_WORDS)


def is_birth_name(name: str) -> bool:
    return any(word.startswith(("birth", "born", "dob")) for word in split_identifier(name))


def is_count_name(name: str) -> bool:
    """Whether the column `name` has a prefix such as `num`, or is a plural."""
    words = split_identifier(name)
    if len(words) > 1 and words[0] in ("n", "no", "num", "number"):
        return True
    is_plural = len(words[-1]) > 3 and bool(re.search(r"[^su]s$", words[-1]))
    return is_plural and words[-1] not in ("series", "species") and not is_id_name(name)


def is_measure_name(name: str) -> bool:
    """Whether the column `name` holds a count or another quantity."""
    has_measure_word = any(word.removesuffix("s") in _MEASURE_WORDS for word in split_identifier(name))
    return is_count_name(name) or (has_measure_word and not is_id_name(name))


def is_flag_name(name: str) -> bool:
    words = split_identifier(name)
    return not _FLAG_WORDS.isdisjoint(words) or (len(words) == 1 and len(words[0]) > 5 and words[0].endswith("ed"))


def remove_id_suffix(name: str) -> str:
    return _ID_SUFFIX.sub("", name)
