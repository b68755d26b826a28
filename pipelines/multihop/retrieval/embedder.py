"""The embedding model of a corpus: a sentence-transformers model with a BERT or RoBERTa encoder."""

import functools
import importlib.metadata
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphstore.corpus.index import remove_directory
from graphstore.errors import InputError
from graphstore.text.words import TokenizedTexts, find_keys, unescape_html
from pipelines.annotation.ner import CONTENT_REVISION_PREFIX
from pipelines.annotation.neural import describe_origin
from pipelines.multihop.options import Options

if TYPE_CHECKING:
    from pipelines.multihop.retrieval.transformer import Transformer

MAX_TOKENS = 256
_MAX_CHARACTERS = 32 * MAX_TOKENS
_MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
_POOLING, _PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"
_ADVICE = "alternatively, build with --lexical-only, which needs no model"
_WORD_VECTOR_LENGTH = 2048
"""Vectors of integers with this length have exact float32 products, whatever the order of summation."""
_WORD_PREFIXES = "\u0120\u2581"
"""The markers of a word's first piece in byte-level BPE and in SentencePiece."""


def format_paragraph(title: str, text: str, headings: Sequence[str]) -> str:
    """Return the model's input for the paragraph with `title` and `text`, below `headings`."""
    return f"{unescape_html(' / '.join(filter(None, [*remove_directory(headings), title])))}\n{text}"


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class Embedder:
    """The model `name`, a directory or a Hub repository at `revision`. It is loaded by the first use."""

    def __init__(self, name: str, revision: str | None) -> None:
        from graphstore.io import hub

        self._translate_errors = functools.partial(hub.translate_load_errors, f"the embedding model {name!r}", _ADVICE)
        with self._translate_errors():
            is_local_revision = (revision or "").startswith(CONTENT_REVISION_PREFIX)
            model = hub.resolve_model(name, None if is_local_revision else revision)
            config = json.loads((model.directory / "config.json").read_bytes())
            if (model_type := config.get("model_type")) not in _MODEL_TYPES:
                raise hub.ModelResolutionError(f"its model_type is {model_type!r}; expected {', '.join(_MODEL_TYPES)}")
            if (activation := config.get("hidden_act", "gelu")) != "gelu":
                raise hub.ModelResolutionError(f"its hidden_act is {activation!r}; expected 'gelu'")
            configs = {
                filename: json.loads((model.directory / filename).read_bytes())
                for filename in hub.resolve_optional_files(name, model, (_POOLING, _PROMPTS))
            }
            pooling = configs.get(_POOLING, {})
            modes = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
            mode = pooling.get("pooling_mode") or "+".join(modes).removeprefix("pooling_mode_") or "mean"
            if mode not in ("cls", "cls_token", "mean", "mean_tokens"):
                raise hub.ModelResolutionError(f"its pooling is {mode}; expected the first token or the mean")
            prompts = configs.get(_PROMPTS, {}).get("prompts") or {}
            self.identity = {"runtime": importlib.metadata.version("onnxruntime"), **describe_origin(name, model)}
        self._directory, self._mean_pooling = model.directory, mode.startswith("mean")
        self._question_prompt = prompts.get("query") or ""
        self._paragraph_prompt = prompts.get("document") or prompts.get("passage") or ""

    @functools.cached_property
    def transformer(self) -> Transformer:
        from pipelines.multihop.retrieval.transformer import Transformer

        with self._translate_errors():
            return Transformer(self._directory, MAX_TOKENS, self._mean_pooling)

    def embed_question(self, question: str) -> np.ndarray:
        """Return the unit vector of `question`."""
        return _normalize(self.transformer.encode(self._question_prompt + question))

    def embed_paragraph(self, text: str) -> np.ndarray:
        """Return the unit vector of `text`, a result of `format_paragraph`."""
        return _normalize(self.transformer.encode(self._paragraph_prompt + text[:_MAX_CHARACTERS]))

    @functools.cached_property
    def _vocabulary(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of the lowercase words that are one token, and their centered input embeddings."""
        words = {
            word: token_id
            for token, token_id in sorted(self.transformer.tokenizer.get_vocab().items())
            if (word := token.lstrip(_WORD_PREFIXES)).isascii() and word.isalpha() and word.islower()
        }
        keys = TokenizedTexts(list(words)).keys
        table = self.transformer.weights["embeddings.word_embeddings.weight"]
        vectors = table[np.fromiter(words.values(), int)[keys.argsort()]].astype(np.float32)
        return np.sort(keys), np.rint(
            _WORD_VECTOR_LENGTH * _normalize(vectors - vectors.sum(axis=0) / max(len(keys), 1))
        )

    def compare_words(self, keys: np.ndarray, other_keys: np.ndarray) -> np.ndarray:
        """Return the cosine of each word of `keys` with each of `other_keys`, or 0 if either is not one token."""
        vocabulary, vectors = self._vocabulary
        (rows, tokens), (columns, other_tokens) = find_keys(vocabulary, keys), find_keys(vocabulary, other_keys)
        cosines = np.zeros((len(keys), len(other_keys)), np.float32)
        cosines[rows[:, None], columns] = vectors[tokens] @ vectors[other_tokens].T / _WORD_VECTOR_LENGTH**2
        return cosines


@functools.lru_cache(4)
def _create_embedder(name: str, revision: str | None, _file_versions: tuple[object, ...]) -> Embedder:
    """`_file_versions` is only part of the cache key, so that a local model is loaded again after it changes."""
    return Embedder(name, revision)


def resolve_embedder(options: Options) -> Embedder:
    """Return this process's instance of the model that `options` select, and download its missing files."""
    directory = options.get_model_directory()
    files = [*sorted(Path(directory).glob("*")), Path(directory, _POOLING)] if directory else []
    file_versions = tuple((file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file())
    embedder = _create_embedder(options.embedding_model, expected := options.embedding_revision, file_versions)
    if expected and expected.startswith(CONTENT_REVISION_PREFIX) and expected != embedder.identity["revision"]:
        raise InputError(
            f"the files of the embedding model {options.embedding_model} differ from those that the data set was built "
            "with; restore them, or build the data set again without --like"
        )
    return embedder


def get_model_versions(options: Options) -> dict[str, str]:
    """Return the versions that determine the embeddings of a build with `options`."""
    identity = {} if options.lexical_only else resolve_embedder(options).identity
    return {f"embedding_{name}": value for name, value in identity.items()}
