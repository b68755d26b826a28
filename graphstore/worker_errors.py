"""Transport of an exception from a Beam worker, a Ray worker or a child process to its caller.

Beam runners preserve only the text of an exception, and Ray wraps it in its own types. `WorkerError` therefore
encodes the type and the message in its text, and `decode_error` finds them in the text of any wrapper.
"""

import re
import traceback

from graphstore.errors import HopgraphError, InputError
from graphstore.io.filesystems import StoreError

EXPECTED_ERRORS = (HopgraphError, OSError, MemoryError)
"""The errors that the command prints as one line. Any other error is a bug, and keeps its traceback."""

_ERROR_TYPES: dict[str, type[Exception]] = {
    error_type.__name__: error_type
    for error_type in (InputError, StoreError, HopgraphError, FileNotFoundError, PermissionError, OSError, RuntimeError)
}
"""Subclasses precede their base classes."""
_ENCODED_ERROR = re.compile(rf"<hopgraph ({'|'.join(_ERROR_TYPES)})>(.*?)</hopgraph \1>", re.DOTALL)


class WorkerError(RuntimeError):
    """An encoded error of the work itself, which a retry would raise again."""


def encode_error(error: Exception) -> WorkerError:
    """Encode `error` for `decode_error`. An unexpected error becomes a `RuntimeError` that contains its traceback."""
    if isinstance(error, MemoryError):
        error = HopgraphError(f"a worker ran out of memory ({error})")
    elif not isinstance(error, EXPECTED_ERRORS):
        error = RuntimeError("".join(traceback.format_exception(error)))
    type_name = next(name for name, error_type in _ERROR_TYPES.items() if isinstance(error, error_type))
    return WorkerError(f"<hopgraph {type_name}>{error}</hopgraph {type_name}>")


def decode_error(wrapper: BaseException) -> Exception | None:
    """Return the first error that is encoded in the text of `wrapper`, or None if there is none."""
    match = _ENCODED_ERROR.search(str(wrapper))
    return _ERROR_TYPES[match[1]](match[2]) if match else None
