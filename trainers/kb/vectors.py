"""Pretrained word vectors, from a GloVe-format file or from the embedding table of a hub model."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from graphstore.errors import InputError, format_excerpt
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix
from graphstore.io.text_files import read_numbered_lines


def _read_text_vectors(file: StoragePath, words: Sequence[str]) -> dict[str, np.ndarray]:
    query_words, vectors, width = set(words), {}, 0
    for line_number, line in read_numbered_lines(file):
        if not width and re.fullmatch(r"\d+\s+\d+", line.strip()):  # The header line of word2vec and fastText.
            continue
        width = width or len(line.split()) - 1
        word = line.split(maxsplit=1)[0]
        # A cased file lists the more frequent spelling first.
        if word.lower() not in query_words or (word.lower() in vectors and not word.islower()):
            continue
        name, *values = line.rsplit(maxsplit=width)
        try:
            vector = np.array(values, np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        if not width or len(vector) != width or not np.isfinite(vector).all():
            raise InputError(
                f"{file}, line {line_number}: expected a word and {width or 'its'} numbers, "
                f"found {format_excerpt(line)}"
            )
        if name.strip() == word:  # Some GloVe entries contain spaces.
            vectors[word.lower()] = vector
    return vectors


def _read_hub_vectors(name: str, words: Sequence[str]) -> dict[str, np.ndarray]:
    from trainers.encoders.pretrained import load_pretrained

    tokenizer, model = load_pretrained(name, "word vectors")
    table = model.get_input_embeddings().weight.detach().float().numpy()
    token_ids = tokenizer([" " + word for word in words], add_special_tokens=False)["input_ids"]
    return {word: table[ids].mean(0) for word, ids in zip(words, token_ids, strict=True) if ids}


def load_vectors(source: str, words: Sequence[str]) -> torch.Tensor:
    """Return embeddings [len(words), width], scaled to unit variance like a new `nn.Embedding`.

    Args:
        source: A GloVe-format file or a hub model.
        words: The vocabulary. A word that `source` lacks gets a random vector.
    """
    file = StoragePath.from_path(source)
    is_text = file.is_file() or not file.is_local or get_format_suffix(file) in (".txt", ".vec")
    vectors = _read_text_vectors(file, words) if is_text else _read_hub_vectors(source, words)
    if not vectors:
        raise InputError(f"{source} has no vector for any word of the data set; expected lines of 'word 0.1 -0.2 ...'")
    pretrained = torch.from_numpy(np.stack(list(vectors.values())))
    table = torch.randn(len(words), pretrained.shape[1])
    index_by_word = {word: index for index, word in enumerate(words)}
    table[[index_by_word[word] for word in vectors]] = pretrained / pretrained.square().mean().sqrt().clamp(min=1e-9)
    return table
