"""Formats JSON keys and counts for display."""

_METRIC_LABELS = {
    "hits_at_1": "Hits@1",
    "full": "Full",
    "em": "EM",
    "f1": "F1",
    "sp_em": "Support EM",
    "sp_f1": "Support F1",
    "joint_em": "Joint EM",
    "joint_f1": "Joint F1",
}


def format_key(key: str) -> str:
    return _METRIC_LABELS.get(key, key.replace("_", " "))


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
