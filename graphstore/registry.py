"""Lazy registries: an entry is a `module:attribute` reference, so listing the names imports no heavy library."""

import importlib
from collections.abc import Mapping
from typing import Any

from graphstore.errors import get_registry_entry


def import_reference(reference: str) -> Any:
    """Import and return the object that `reference` names as `module:attribute`."""
    module, _, attribute = reference.partition(":")
    return getattr(importlib.import_module(module), attribute)


def resolve_entry(kind: str, name: str, registry: Mapping[str, str]) -> Any:
    """Import the entry `name` of `registry`. `kind` describes the entry in the error for an unknown name."""
    return import_reference(get_registry_entry(kind, name, registry))
