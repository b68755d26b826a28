"""Decode HTML character references, so that `57&#160;yards` contains one number and not 160.

ANSI colour escape sequences also contain digits, and are replaced by a space.
"""

import bisect
import html
import re

_REFERENCE = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,9});|\x1b\[[0-9;]{0,20}m")


class Unescaped:
    """A text with its character references decoded, and the mapping from its offsets to those of the original."""

    def __init__(self, original: str) -> None:
        self._ends = [0]
        self._shifts = [0]
        self.text = _REFERENCE.sub(self._replace_reference, original)

    def _replace_reference(self, reference: re.Match[str]) -> str:
        character = html.unescape(reference[0]) if reference[0][0] == "&" else " "
        if len(character) != 1:
            return reference[0]
        self._shifts.append(self._shifts[-1] + len(reference[0]) - 1)
        self._ends.append(reference.end() - self._shifts[-1])
        return character

    @property
    def is_changed(self) -> bool:
        return len(self._ends) > 1

    def get_original_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect.bisect_right(self._ends, offset) - 1]
