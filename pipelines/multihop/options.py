"""The options of `build multihop`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from graphstore.errors import InputError, validate_integer
from pipelines.options import TaskOptions, define_option

DEFAULT_EMBEDDING_MODEL = "Snowflake/snowflake-arctic-embed-xs"
MAX_HOPS = 8
MAX_PARAGRAPHS = 1000


@dataclass(frozen=True)
class Options(TaskOptions):
    ABOUT = "questions over linked paragraphs"
    SOURCE = "corpus"
    SOURCE_HELP = (
        "paragraphs for all questions, in place of their own: .md, .txt, .html, .pdf and .docx files, "
        "records of title and text, WikiExtractor's output, or a directory or tar of such files"
    )
    QUESTION_OPTIONS = (*TaskOptions.QUESTION_OPTIONS, "hops", "max_paragraphs")

    hops: int = define_option(2, "with --corpus, how many links a graph follows from its starts", type=int, metavar="N")
    max_paragraphs: int = define_option(30, "with --corpus, the size of a graph", type=int, metavar="N")
    lexical_only: bool = define_option(
        False, "with --corpus, embed nothing: faster, needs no model, and misses paraphrases", action="store_true"
    )
    embedding_model: str = define_option(
        DEFAULT_EMBEDDING_MODEL, "with --corpus, a sentence-transformers directory or hub model", metavar="MODEL"
    )
    embedding_revision: str | None = define_option(
        None, "the commit, tag or branch of a hub embedding model", metavar="REVISION"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("--hops", self.hops, 0, MAX_HOPS)
        validate_integer("--max-paragraphs", self.max_paragraphs, 1, MAX_PARAGRAPHS)
        name = os.path.expanduser(self.embedding_model)
        object.__setattr__(self, "embedding_model", os.path.abspath(name) if os.path.isdir(name) else name)

    @classmethod
    def create(cls, user_options: dict[str, Any], base_options: Mapping[str, Any]) -> Self:
        """A model in `user_options` overrides the `lexical_only` of `base_options`."""
        model, revision = user_options.get("embedding_model"), user_options.get("embedding_revision")
        if not user_options.get("lexical_only"):
            user_options = user_options | ({"lexical_only": False} if model or revision else {})
        elif revision or model not in (None, DEFAULT_EMBEDDING_MODEL):  # A recipe records the default model too.
            raise InputError("--lexical-only takes no --embedding-model or --embedding-revision")
        return super().create(user_options, base_options)

    def uses_neural_model(self, has_sources: bool) -> bool:
        return has_sources and not self.lexical_only

    def get_model_directory(self) -> str | None:
        return self.embedding_model if os.path.isabs(self.embedding_model) and not self.lexical_only else None

    def replace_model_directory(self, directory: str) -> Self:
        return replace(self, embedding_model=directory)

    def to_recorded_dict(self) -> dict[str, Any]:
        options = super().to_recorded_dict()
        del options["embedding_revision"]  # The resolved revision is recorded in `versions`.
        if os.path.isabs(self.embedding_model):
            # The `./` prefix makes --like resolve a local directory, and never a Hub model of that name.
            options["embedding_model"] = f"./{os.path.basename(self.embedding_model)}"
        return options

    def pin_models(self, recipe: Mapping[str, Any]) -> Self:
        recorded_model = recipe["options"].get("embedding_model", DEFAULT_EMBEDDING_MODEL)
        if self.embedding_revision or self.to_recorded_dict()["embedding_model"] != recorded_model:
            return self
        return replace(self, embedding_revision=recipe["versions"].get("embedding_revision"))
