"""The topics that a question marks with brackets, as in `who directed [Salt Road]`."""

import re

_BRACKET = re.compile(r"[][]")


def find_bracketed_names(question: str) -> dict[str, tuple[int, int]]:
    """Map each name in outermost brackets to the span of its first mention in `question`, brackets included."""
    spans, depth, start = [], 0, 0
    for bracket in _BRACKET.finditer(question):
        if bracket[0] == "[":
            start = start if depth else bracket.start()
            depth += 1
        else:
            depth -= 1
            if depth < 0:
                break
            if depth == 0:
                spans.append((start, bracket.end()))
    if depth:  # The name contains an unbalanced bracket.
        start, end = question.find("["), question.rfind("]") + 1
        spans = [(start, end)] if 0 <= start < end else []
    mentions: dict[str, tuple[int, int]] = {}
    for start, end in spans:
        mentions.setdefault(question[start + 1 : end - 1].strip(), (start, end))
    return mentions
