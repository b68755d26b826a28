"""The interface of the NER back ends, and their registry."""

import functools
import logging
from collections.abc import Sequence
from typing import Protocol

from graphstore.registry import resolve_entry
from graphstore.text.numbers.mention import DATE, ENTITY, MONEY, NUMBER, ORDINAL, PERCENT, TIME, Mention

BACK_ENDS = {
    "transformers": "pipelines.annotation.ner_transformers:TransformersTagger",
    "stanza": "pipelines.annotation.ner_stanza:StanzaTagger",
    "rules": "pipelines.annotation.ner_rules:RuleTagger",
}
DEFAULT_BACK_END = "transformers"
CONTENT_REVISION_PREFIX = "sha256:"
OUTSIDE_LABEL = "O"
LOAD_ERROR_ADVICE = "alternatively, pass a local model with --ner-model, or use --ner rules"

log = logging.getLogger("hopgraph")

_NUMERIC_LABELS = {"CARDINAL": NUMBER, "QUANTITY": NUMBER} | {
    name: name for name in (DATE, MONEY, ORDINAL, PERCENT, TIME)
}


class Tagger(Protocol):
    """A back end. Its constructor takes a model's name or directory and a Hub revision, or None for the defaults.

    The constructor only locates the model's files. The first call of `tag` loads them.
    """

    identity: dict[str, str]
    """The back end's version, and the model's name and revision, which determine the output. It contains no path."""

    def __init__(self, model: str | None, revision: str | None) -> None: ...

    @staticmethod
    def describe_processor() -> dict[str, str]:
        """Return the properties of this machine that also determine the output, such as `device` and `precision`."""

    def tag(self, texts: Sequence[str]) -> list[list[Mention]]:
        """Return the entities of each of `texts`, sorted, non-overlapping and without values.

        The result for a text does not depend on the other texts, or on earlier calls.
        """


def get_mention_type(label: str) -> str:
    """Return the mention type of a model's `label`. Seven of OntoNotes' 18 are numeric; all others are ENTITY."""
    return _NUMERIC_LABELS.get(label.upper(), ENTITY)


def get_tagger_class(name: str) -> type[Tagger]:
    return resolve_entry("NER back end", name, BACK_ENDS)


@functools.cache
def resolve_tagger(name: str, model: str | None, revision: str | None, /) -> Tagger:
    """Return this process's instance of the back end `name` for `model`, which may not be loaded yet.

    A Hub model is resolved at `revision`. A local directory has only one revision, so a mismatch is logged.
    """
    is_content_revision = revision is not None and revision.startswith(CONTENT_REVISION_PREFIX)
    tagger = get_tagger_class(name)(model, None if is_content_revision else revision)
    actual_revision = tagger.identity.get("revision", "")
    if revision and actual_revision.startswith(CONTENT_REVISION_PREFIX) and actual_revision != revision:
        log.warning(f"the local NER model has revision {actual_revision}, not {revision}; its entities may differ")
    return tagger


def load_tagger(name: str = DEFAULT_BACK_END, model: str | None = None, revision: str | None = None) -> Tagger:
    """Return the result of `resolve_tagger` with its model loaded, so that an invalid model is reported now."""
    tagger = resolve_tagger(name, model, revision)
    tagger.tag([])
    return tagger
