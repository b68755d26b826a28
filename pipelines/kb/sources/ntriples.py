"""Converting a block of N-Triples or N-Quads to columns of ids, with no Python object for each term.

pyoxigraph parses the block and writes it back in canonical form, which has single spaces, no comments, lowercase
language tags, no `xsd:string` and few escapes. Only that form is split into terms here.
"""

import re

import numba
import numpy as np
import pyarrow as pa
import pyoxigraph as oxigraph

from graphstore.compiled import compile_kernel
from pipelines.readers.rows import copy_string_columns

_ESCAPED_IRI_END = re.compile(rb"\\(?:u|U0000)003[Ee]")
"""The canonical form writes `>` unescaped, so the end of an IRI that contains one is ambiguous."""
_SPACE, _QUOTE, _BACKSLASH, _LINE_FEED, _HYPHEN, _IRI_START, _IRI_END = b' "\\\n-<>'
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'tbnrf"\\')] = list(b'\t\b\n\r\f"\\')


@numba.njit
def _copy_until(
    text: np.ndarray, index: int, stop: int, other_stop: int, out: np.ndarray, size: int
) -> tuple[int, int]:
    """Append `text` from `index` up to either stop byte to `out[:size]`. Return the new `index` and `size`."""
    while True:
        code = text[np.uint64(index)]  # An unsigned index avoids numba's negative-index check.
        if code in (stop, other_stop):
            return index, size
        out[np.uint64(size)] = code
        index, size = index + 1, size + 1


@compile_kernel
def _split_terms(text: np.ndarray, blank_prefix: np.ndarray, data: np.ndarray, offsets: np.ndarray) -> bool:
    """Write the ids of the statements in `text` to `data` of shape [3, capacity] and `offsets` of shape [3, count + 1].

    Return False if there are not `count` statements, or if one has a triple term or an escaped control character.
    """
    index = 0
    for row in range(offsets.shape[1] - 1):
        if index == len(text):
            return False
        for column in range(3):
            out, size = data[column], offsets[column, row]
            if text[index] == _QUOTE:
                out[size] = _QUOTE
                index, size = _copy_until(text, index + 1, _QUOTE, _BACKSLASH, out, size + 1)
                while text[index] == _BACKSLASH:
                    out[size] = _UNESCAPED[text[index + 1]]
                    if not out[size]:
                        return False
                    index, size = _copy_until(text, index + 2, _QUOTE, _BACKSLASH, out, size + 1)
                quote_index = index
                index, size = _copy_until(text, index, _SPACE, _IRI_START, out, size)  # Up to a datatype's IRI.
                if index - 5 > quote_index and text[index - 5] == text[index - 4] == _HYPHEN:
                    size -= 5  # An id omits the base direction, `--ltr` or `--rtl`.
            elif text[index] != _IRI_START:
                for code in blank_prefix:
                    out[size], size = code, size + 1
                index, size = _copy_until(text, index + len("_:"), _SPACE, _SPACE, out, size)
            if text[index] == _IRI_START:
                if text[index + 1] == _IRI_START:
                    return False
                index, size = _copy_until(text, index + 1, _IRI_END, _IRI_END, out, size)
                index += 1
            offsets[column, row + 1], index = size, index + 1
        graph_end = _IRI_END if text[index] == _IRI_START else _LINE_FEED
        while text[index] != graph_end:
            index += 1
        index += len("> .\n") if graph_end == _IRI_END else 1
    return index == len(text)


def parse_block(
    block: bytes, rdf_format: oxigraph.RdfFormat, statement_count: int, blank_prefix: str
) -> list[pa.Array] | None:
    """Return the head, relation and tail ids of `block`, or None if it has to be parsed line by line.

    Args:
        block: Whole lines in `rdf_format`.
        rdf_format: N-Triples or N-Quads.
        statement_count: The number of lines that are neither blank nor comments.
        blank_prefix: What replaces `_:` in the id of a blank node.
    """
    if _ESCAPED_IRI_END.search(block):
        return None
    try:
        text = oxigraph.serialize(oxigraph.parse(block, rdf_format, lenient=True), format=oxigraph.RdfFormat.N_QUADS)
    except SyntaxError:
        return None
    data = np.empty((3, len(text or b"") + statement_count * len(blank_prefix)), np.uint8)
    offsets = np.zeros((3, statement_count + 1), np.int64)
    codes, prefix = np.frombuffer(text or b"", np.uint8), np.frombuffer(blank_prefix.encode(), np.uint8)
    return copy_string_columns(data, offsets) if _split_terms(codes, prefix, data, offsets) else None
