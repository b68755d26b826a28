"""Resolve a pretrained model to local files, from a directory or from the Hugging Face Hub.

A model that is complete in the Hub cache is resolved with no request. Callers pass transformers the resulting
directory and never a repository name: given a name, it revalidates each file with retries, and it calls a remote
conversion service for a model without safetensors weights.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants, errors

from graphstore.errors import HopgraphError, InputError

LOAD_OPTIONS: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
"""Keyword arguments for every `from_pretrained` call."""

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_WEIGHTS_INDEX = "model.safetensors.index.json"
_TOKENIZER = "tokenizer.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARIES = (
    (_TOKENIZER,),
    ("vocab.txt",),
    ("vocab.json", "merges.txt"),
    *((name,) for name in ("spiece.model", "spm.model", "sentencepiece.bpe.model", "tokenizer.model")),
)
"""The alternative sets of files that hold a tokenizer's vocabulary."""
_TOKENIZER_FILES = (
    *(_TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json", "bpe.codes"),
    *(filename for vocabulary in _VOCABULARIES for filename in vocabulary),
)
_MAX_REASON_LENGTH = 300
_MAX_TIMEOUT_SECONDS = 3600


class ResolvedModel(NamedTuple):
    directory: Path
    commit: str | None
    """The Hub commit, or None for a local directory."""


class ModelResolutionError(Exception):
    """A model's files are unavailable or unsafe to load. `translate_load_errors` reports it to the user."""


@contextlib.contextmanager
def translate_load_errors(description: str, advice: str = "") -> Iterator[None]:
    """Convert any failure to resolve or load the model that `description` names into a one-line InputError."""
    try:
        yield
    except HopgraphError:
        raise
    except Exception as error:  # The Hub client, torch, safetensors and tokenizers share no base class.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)[:_MAX_REASON_LENGTH].rstrip(". ")
        raise InputError("; ".join(filter(None, [f"cannot load {description}: {reason}", advice]))) from None


def _find_snapshot(repository: str, revision: str, filename: str) -> Path | None:
    """Return the cache directory of `revision`, which is named after its commit, if it contains `filename`."""
    path = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
    return Path(path).parents[filename.count("/")] if isinstance(path, str) else None


def _get_absence_marker(snapshot: Path, filename: str) -> Path:
    """Return the path by which the Hub's cache layout records that a commit has no `filename`."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / filename


def _is_known_absent(repository: str, snapshot: Path, filename: str) -> bool:
    """Return whether the cache proves that the commit has no `filename`, by a marker or by a listing of its files."""
    with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
        listing = huggingface_hub.get_cached_repo_tree(repository, revision=snapshot.name)
        return all(entry.path != filename for entry in listing)
    return _get_absence_marker(snapshot, filename).is_file()


def _exists_on_hub(repository: str, revision: str, filename: str) -> bool:
    """Send one HEAD request. Unlike `hf_hub_download`, which retries for minutes, it fails at the first error."""
    # The HTTP client raises OverflowError for a timeout above 24 days, and `hf_hub_download` prefers this constant.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    url = huggingface_hub.hf_hub_url(repository, filename, revision=revision)
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.HfHubHTTPError as error:
        if (status_code := error.response.status_code) == 404:  # Mirrors omit the header that says what is missing.
            return False
        reason = f"answered HTTP {status_code}"
        if status_code in (401, 403):
            reason += " (check the model's name, and HF_TOKEN if it is private or gated)"
    except errors.OfflineModeIsEnabled:
        reason = "is disabled by HF_HUB_OFFLINE"
    except Exception as error:  # The HTTP library's errors, which the Hub client does not wrap.
        reason = f"is unreachable ({type(error).__name__}); run the command once with a network connection"
    else:
        return True
    raise ModelResolutionError(
        f"revision {revision} is missing or incomplete in the cache, and {urlsplit(url).hostname} {reason}"
    )


def _download_snapshot(repository: str, revision: str, filename: str) -> Path:
    """Resolve `revision` on the Hub, download `filename` unless it is cached, and return the commit's directory."""
    if not _exists_on_hub(repository, revision, filename):
        raise ModelResolutionError(f"the Hub has no such model, or no {filename} at revision {revision}")
    return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision)).parents[filename.count("/")]


def _download_if_missing(repository: str, snapshot: Path, filename: str) -> bool:
    """Download `filename` into `snapshot` unless it is cached. Return False if the commit has no such file."""
    if not (snapshot / filename).is_file():
        if not _exists_on_hub(repository, snapshot.name, filename):
            return False
        huggingface_hub.hf_hub_download(repository, filename, revision=snapshot.name)
    return True


def resolve_files(repository: str, revision: str, filenames: Sequence[str]) -> ResolvedModel:
    """Return the cache directory that holds `filenames` at `revision`, and download those that it lacks."""
    snapshot = _find_snapshot(repository, revision, filenames[0])
    if snapshot is None or not _contains_files(snapshot, filenames):
        snapshot = _download_snapshot(repository, revision, filenames[0])
        for filename in filenames:
            if not _download_if_missing(repository, snapshot, filename):
                raise ModelResolutionError(f"the Hub has no {filename} at revision {revision}")
    return ResolvedModel(snapshot, snapshot.name)


def _contains_files(directory: Path, filenames: Iterable[str]) -> bool:
    return all((directory / filename).is_file() for filename in filenames)


def _list_weight_files(directory: Path) -> list[str]:
    """Return the weight files that transformers would read from `directory`. Refuse any that it would unpickle."""
    is_sharded = not (directory / _WEIGHTS).is_file() and (directory / _WEIGHTS_INDEX).is_file()
    default_filename = _WEIGHTS_INDEX if is_sharded else _WEIGHTS
    filename = json.loads((directory / _CONFIG).read_bytes()).get("transformers_weights") or default_filename
    filenames = [filename]
    if filename.endswith(".safetensors.index.json"):
        if not (directory / filename).is_file():
            return filenames
        filenames = sorted(set(json.loads((directory / filename).read_bytes())["weight_map"].values()))
    if unsafe_filenames := [name for name in filenames if not name.endswith(".safetensors")]:
        raise ModelResolutionError(f"its weights {unsafe_filenames[0]!r} are not in the safetensors format")
    return filenames


def _is_complete(repository: str, snapshot: Path) -> bool:
    """Return whether `snapshot` holds the weights and the tokenizer.

    A tokenizer loads without its configuration, but with defaults such as lowercasing. So a file that is not cached
    must be known to be absent from the commit.
    """
    return (
        _contains_files(snapshot, _list_weight_files(snapshot))
        and any(_contains_files(snapshot, vocabulary) for vocabulary in _VOCABULARIES)
        and all(
            (snapshot / filename).is_file() or _is_known_absent(repository, snapshot, filename)
            for filename in (_TOKENIZER, _TOKENIZER_CONFIG)
        )
    )


def _download_optional_files(repository: str, snapshot: Path, filenames: Iterable[str]) -> None:
    """Download those of `filenames` that the commit has, and record the absence of the others."""
    for filename in filenames:
        if not (
            _is_known_absent(repository, snapshot, filename) or _download_if_missing(repository, snapshot, filename)
        ):
            marker = _get_absence_marker(snapshot, filename)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def resolve_optional_files(name: str, model: ResolvedModel, filenames: Sequence[str]) -> list[str]:
    """Return those of `filenames` that `model`, the result of `resolve_model(name)`, has. They are downloaded."""
    if model.commit:
        _download_optional_files(name, model.directory, filenames)
    return [filename for filename in filenames if (model.directory / filename).is_file()]


def _download_model(repository: str, revision: str) -> Path:
    """Download the missing files of `revision`. The weights come last, so an interrupted download is incomplete."""
    snapshot = _download_snapshot(repository, revision, _CONFIG)
    _download_optional_files(repository, snapshot, _TOKENIZER_FILES)
    if not _download_if_missing(repository, snapshot, _WEIGHTS):
        _download_if_missing(repository, snapshot, _WEIGHTS_INDEX)
    for filename in _list_weight_files(snapshot):
        _download_if_missing(repository, snapshot, filename)
    return snapshot


def resolve_model(name: str, revision: str | None = None) -> ResolvedModel:
    """Return the directory of a transformers model with safetensors weights.

    Args:
        name: A local directory, or a repository on the Hub.
        revision: A commit, tag or branch of the repository; by default `main`. A tag or branch that is cached is not
            checked for new commits.
    """
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        model = ResolvedModel(Path(path), None)
    elif not path or path.startswith((".", os.sep)) or os.path.exists(path):
        raise ModelResolutionError("no such directory")
    else:
        revision = revision or constants.DEFAULT_REVISION
        snapshot = _find_snapshot(name, revision, _CONFIG)
        if snapshot is None or not _is_complete(name, snapshot):
            snapshot = _download_model(name, revision)
        model = ResolvedModel(snapshot, snapshot.name)
    if not (model.directory / _CONFIG).is_file():
        raise ModelResolutionError(f"it has no {_CONFIG}")
    if missing := [file for file in _list_weight_files(model.directory) if not (model.directory / file).is_file()]:
        raise ModelResolutionError(f"it has no {missing[0]}, and only safetensors weights are loaded")
    return model
