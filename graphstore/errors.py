"""User-facing errors, which the command prints as one line without a traceback."""

from collections.abc import Mapping

from graphstore.text.escaping import escape_line


class HopgraphError(Exception):
    """An operation failed. The command exits with status 1."""

    exit_status = 1

    def __str__(self) -> str:
        return escape_line(super().__str__())


class InputError(HopgraphError):
    """An argument or an input is invalid. The command exits with status 2."""

    exit_status = 2


def get_registry_entry[T](kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Return `registry[name]`, or raise an `InputError` that names the `kind` of entry and lists the valid names."""
    if name not in registry:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(registry)}")
    return registry[name]


def format_excerpt(text: str, max_length: int = 80) -> str:
    """Quote `text` for a one-line message, truncated to `max_length` characters."""
    return repr(text if len(text) <= max_length else text[:max_length] + "...")


def validate_integer(name: str, value: object, minimum: int, maximum: int = 2**31 - 1) -> int:
    """Return `value`, the option `name`. Raise `InputError` unless it is an integer from `minimum` to `maximum`."""
    if not isinstance(value, int) or isinstance(value, bool) or not minimum <= value <= maximum:
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}")
    return value
