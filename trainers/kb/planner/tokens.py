"""The WordPiece tokenizer of the shipped encoder, and its static token vectors."""

import functools
from collections.abc import Sequence

import numpy as np
from tokenizers import Encoding, Tokenizer, models, normalizers, pre_tokenizers

MAX_NAME_TOKENS = 10


def unpack_vectors(codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the float32 vectors of 4-bit `codes`, which are packed in pairs, with one of `scales` for each vector."""
    return (np.concatenate([codes & 15, codes >> 4], -1).astype(np.float32) - 7.5) * scales[..., None]


class Lexicon:
    """`vocabulary` is the UTF-8 text of the tokens, one on each line; `codes` and `scales` are their vectors."""

    def __init__(self, vocabulary: np.ndarray, codes: np.ndarray, scales: np.ndarray) -> None:
        token_ids = {token: index for index, token in enumerate(vocabulary.tobytes().decode().split("\n"))}
        self._tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token="[UNK]"))
        self._tokenizer.normalizer = normalizers.BertNormalizer()
        self._tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self.start_id, self.end_id, self.mask_id = (token_ids[name] for name in ("[CLS]", "[SEP]", "[MASK]"))
        self._codes, self._scales = codes, scales
        self._mean = unpack_vectors(codes[::16], scales[::16]).mean(0)
        self.tokenize_name = functools.lru_cache(1 << 16)(self._tokenize_name)

    def tokenize(self, text: str) -> Encoding:
        return self._tokenizer.encode(text)

    def _tokenize_name(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenize(text[:200]).ids[:MAX_NAME_TOKENS]) or (self.mask_id,)

    def embed_names(self, names: Sequence[str]) -> np.ndarray:
        """Return the unit-length mean of the token vectors of each of `names`, with shape [len(names), width]."""
        if not names:
            return np.zeros((0, len(self._mean)), np.float32)
        token_lists = [self.tokenize_name(name) for name in names]
        tokens = np.concatenate(token_lists)
        starts = np.cumsum([0, *map(len, token_lists[:-1])])
        sums = np.add.reduceat(unpack_vectors(self._codes[tokens], self._scales[tokens]) - self._mean, starts)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
