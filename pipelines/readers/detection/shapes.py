"""The shape of a cell: its character classes, whatever its language. The cells of a column mostly share a shape."""

import re

NUMBER = "number"
NAME = "Name"
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_CODE = re.compile(r"([^\W\d_]{1,3})\d+")
_JOINED_WORDS = re.compile(r"[_/:]|^[a-z]+[A-Z]")


def get_case_shape(cell: str) -> str:
    """Return `NUMBER` (also for a date), a code's prefix such as `Q#`, or the letter case of `cell`."""
    if _NUMBER.fullmatch(cell):
        return NUMBER
    if code := _CODE.fullmatch(cell):
        return f"{code[1]}#"
    if cell.isupper() and len(cell) > 1:
        return "UPPER"
    return "lower" if cell.lstrip("_/")[:1].islower() else NAME


def get_shape(cell: str) -> str:
    """Return `get_case_shape(cell)`, with `_` appended for an identifier of joined words, such as `born_in`."""
    shape = get_case_shape(cell)
    return f"{shape}_" if shape != NUMBER and " " not in cell and _JOINED_WORDS.search(cell) else shape
