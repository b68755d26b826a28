"""The folding under which programs compare text."""

import functools

import pyarrow as pa
import pyarrow.compute as pc


def fold_texts(texts: pa.Array) -> pa.Array:
    """Return `texts` in lower case, without accents, and with single spaces between words only."""
    is_irregular = pc.or_(pc.invert(pc.ascii_is_printable(texts)), pc.match_substring(texts, "  "))
    if pc.any(is_irregular).as_py():
        decomposed = pc.utf8_normalize(texts.filter(is_irregular), "NFKD")
        unaccented = pc.replace_substring_regex(decomposed, r"[\x{300}-\x{36f}\p{Cf}]", "")
        texts = pc.replace_with_mask(texts, is_irregular, pc.replace_substring_regex(unaccented, r"\s+", " "))
    return pc.utf8_trim_whitespace(pc.utf8_lower(texts))


@functools.lru_cache(1 << 16)
def fold_text(text: str) -> str:
    return fold_texts(pa.array([text]))[0].as_py()
