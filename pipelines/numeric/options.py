"""The options of `build numeric`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from graphstore.errors import get_registry_entry
from pipelines.annotation.ner import BACK_ENDS, DEFAULT_BACK_END
from pipelines.options import TaskOptions, define_option


@dataclass(frozen=True)
class Options(TaskOptions):
    ABOUT = "questions that need arithmetic over a passage"

    ner: str = define_option(DEFAULT_BACK_END, "what finds the entities", metavar="|".join(BACK_ENDS))
    ner_model: str | None = define_option(
        None, "a local model directory or, for transformers, a hub model", metavar="MODEL"
    )
    ner_revision: str | None = define_option(None, "the commit, tag or branch of a hub NER model", metavar="REVISION")

    def __post_init__(self) -> None:
        super().__post_init__()
        get_registry_entry("NER back end", self.ner, BACK_ENDS)
        if self.ner_model is not None:
            name = os.path.expanduser(self.ner_model)
            object.__setattr__(self, "ner_model", os.path.abspath(name) if os.path.isdir(name) else name)

    def uses_neural_model(self, has_sources: bool) -> bool:
        return self.ner != "rules"

    def get_model_directory(self) -> str | None:
        return self.ner_model if self.ner_model and os.path.isabs(self.ner_model) else None

    def replace_model_directory(self, directory: str) -> Self:
        return replace(self, ner_model=directory)

    def to_recorded_dict(self) -> dict[str, Any]:
        options = super().to_recorded_dict()
        del options["ner_revision"]  # The resolved revision is recorded in `versions`.
        if directory := self.get_model_directory():
            # The `./` prefix makes --like resolve a local directory, and never a Hub model of that name.
            options["ner_model"] = f"./{os.path.basename(directory)}"
        return options

    def pin_models(self, recipe: Mapping[str, Any]) -> Self:
        options, versions = recipe["options"], recipe["versions"]
        model, recorded_model = self.to_recorded_dict()["ner_model"], options.get("ner_model")
        if model and not model.startswith("./"):
            # A revision belongs to the hub model that `versions` names, also if `options` left it to the default.
            recorded_model = versions.get("ner_model", recorded_model)
        recorded_ner = versions.get("ner_name", options.get("ner", DEFAULT_BACK_END))
        if self.ner_revision or (self.ner, model) != (recorded_ner, recorded_model):
            return self
        return replace(self, ner_revision=versions.get("ner_revision"))
