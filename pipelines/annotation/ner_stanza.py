"""An NER back end that uses Stanza's tokenizer and OntoNotes model."""

import functools
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import stanza
from stanza.resources import default_packages, prepare_resources

from graphstore.errors import InputError
from graphstore.io.hub import resolve_files, translate_load_errors
from graphstore.text.numbers.mention import Mention
from pipelines.annotation.ner import LOAD_ERROR_ADVICE, get_mention_type
from pipelines.annotation.neural import compute_content_revision, get_torch_version, select_device

HUB_REPOSITORY = "stanfordnlp/stanza-en"
DEFAULT_PACKAGES = {
    "tokenize": default_packages.default_tokenizer.get("en", f"{default_packages.default_treebanks['en']}_nocharlm"),
    "ner": default_packages.default_ners["en"],
}
SEGMENT_CHARACTERS = 5000
"""Stanza pads a batch to its longest sentence, so a long text with no period is split into segments."""
_SEGMENT = re.compile(
    rf"\S(?:.{{0,{SEGMENT_CHARACTERS}}}\Z|.{{0,{SEGMENT_CHARACTERS}}}[.!?](?=\s)|.{{0,{SEGMENT_CHARACTERS}}}(?=\s)|.{{{SEGMENT_CHARACTERS}}})",
    re.DOTALL,
)


def _get_dependencies(processor: str, package: str) -> dict[str, str]:
    """Return the word vectors and character models with which Stanza trained `package` of `processor`."""
    return {
        dependency["model"]: dependency["package"]
        for dependency in prepare_resources.get_dependencies(processor, "en", package) or ()
    }


def resolve_hub_files(revision: str | None) -> tuple[dict[str, Path], str | None]:
    """Return the default models' files by `stanza.Pipeline` option, and their commit.

    Stanza's own downloader first reads an index from another host, so the files are requested from the Hub by name.
    """
    filenames = {
        f"{processor}_{part}_path": f"models/{processor if part == 'model' else part}/{name}.pt"
        for processor, package in DEFAULT_PACKAGES.items()
        for part, name in {"model": package, **_get_dependencies(processor, package)}.items()
    }
    model = resolve_files(HUB_REPOSITORY, revision or f"v{stanza.__resources_version__}", list(filenames.values()))
    return {option: model.directory / filename for option, filename in filenames.items()}, model.commit


def _choose_file(directory: Path, preferred: str) -> Path | None:
    files = sorted(directory.glob("*.pt"))
    if len(files) <= 1:
        return next(iter(files), None)
    if directory / f"{preferred}.pt" not in files:
        raise InputError(f"{directory} contains several models, and none is {preferred}.pt; keep only the one to use")
    return directory / f"{preferred}.pt"


def _resolve_local_files(root: Path) -> dict[str, Path]:
    directory = root / "en" if (root / "en").is_dir() else root
    files = {}
    for processor, package in DEFAULT_PACKAGES.items():
        if not (model := _choose_file(directory / processor, package)):
            raise InputError(f"{root} is not a directory of Stanza models: it has no {processor}/NAME.pt")
        files[f"{processor}_model_path"] = model
        for part, name in _get_dependencies(processor, model.stem).items():
            if file := _choose_file(directory / part, name):
                files[f"{processor}_{part}_path"] = file
    return files


class StanzaTagger:
    def __init__(self, model: str | None = None, revision: str | None = None) -> None:
        self._description = (
            f"Stanza's English model from {HUB_REPOSITORY}" if model is None else f"the Stanza model in {model!r}"
        )
        with translate_load_errors(self._description, LOAD_ERROR_ADVICE):
            self._files, commit = (
                resolve_hub_files(revision) if model is None else (_resolve_local_files(Path(model).expanduser()), None)
            )
            self.identity = {
                "version": stanza.__version__,
                "torch": get_torch_version(),
                "model": self._files["ner_model_path"].stem,
                "revision": commit or compute_content_revision(self._files.values()),
            }

    @staticmethod
    def describe_processor() -> dict[str, str]:
        return {"device": select_device()}

    @functools.cached_property
    def _pipeline(self) -> stanza.Pipeline:
        with translate_load_errors(self._description, LOAD_ERROR_ADVICE), tempfile.TemporaryDirectory() as directory:
            # All paths are explicit, so Stanza's index only has to exist. Stanza loads models with `weights_only`.
            Path(directory, "resources.json").write_text(json.dumps({"en": {}}))
            return stanza.Pipeline(
                "en",
                dir=directory,
                package=None,
                processors={},
                download_method=None,
                logging_level="CRITICAL",
                device=select_device(),
                **{option: str(file) for option, file in self._files.items()},
            )

    def tag(self, texts: Sequence[str]) -> list[list[Mention]]:
        # One call for each segment, since Stanza sorts and pads the sentences of a call into shared batches.
        pipeline = self._pipeline
        return [
            [
                Mention(segment.start() + span.start_char, segment.start() + span.end_char, get_mention_type(span.type))
                for segment in _SEGMENT.finditer(text)
                for span in pipeline(segment[0]).ents
            ]
            for text in texts
        ]
