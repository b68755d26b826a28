"""The NER back end for Hugging Face token classifiers. It imports torch and transformers only to tag a text."""

import functools
import importlib.metadata
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphstore.errors import InputError
from graphstore.io.hub import resolve_model, translate_load_errors
from graphstore.machine import cpu_has_bf16
from graphstore.text.numbers.mention import Mention
from pipelines.annotation.ner import LOAD_ERROR_ADVICE, OUTSIDE_LABEL
from pipelines.annotation.neural import describe_origin, get_torch_version, select_device

if TYPE_CHECKING:
    from pipelines.annotation.token_classifier import TokenClassifier

DEFAULT_MODEL = "dslim/distilbert-NER"


class TransformersTagger:
    def __init__(self, model: str | None = None, revision: str | None = None) -> None:
        name = DEFAULT_MODEL if model is None else model
        self._description = f"the token classifier {name!r}"
        with translate_load_errors(self._description, LOAD_ERROR_ADVICE):
            resolved = resolve_model(name, revision)
            self._directory, origin = resolved.directory, describe_origin(name, resolved)
            labels = json.loads((self._directory / "config.json").read_bytes()).get("id2label") or {}
            if OUTSIDE_LABEL not in labels.values():
                raise InputError(f"{name!r} is not a trained NER model: it needs a token classifier with the label 'O'")
        self.identity = {"version": importlib.metadata.version("transformers"), "torch": get_torch_version(), **origin}

    @staticmethod
    def describe_processor() -> dict[str, str]:
        device = select_device()
        return {"device": device, "precision": "bfloat16" if device == "cpu" and cpu_has_bf16() else "float32"}

    @functools.cached_property
    def classifier(self) -> TokenClassifier:
        from pipelines.annotation.token_classifier import TokenClassifier

        with translate_load_errors(self._description, LOAD_ERROR_ADVICE):
            return TokenClassifier(self._directory, **self.describe_processor())

    def tag(self, texts: Sequence[str]) -> list[list[Mention]]:
        return self.classifier.find_entities(texts)
