"""Lexical features of whether a text can answer a question. They need no encoder, so they suit every model."""

from trainers.inference.wording import extract_content_stems, extract_names
from trainers.multihop.linear import Features


def extract_coverage_features(question: str, text: str) -> Features:
    """Return the features of the `answerable` model: how much of the words and names of `question` `text` lacks."""
    text_stems, stems = extract_content_stems(text), extract_content_stems(question)
    names = extract_content_stems(" ".join(extract_names(question)))
    return {
        "bias": 1.0,
        "missing_words": len(stems - text_stems) / max(len(stems), 1),
        "missing_names": len(names - text_stems) / max(len(names), 1),
    }
