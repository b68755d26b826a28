"""A measured row as JSON, and as the cells of a Markdown table."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

from benchmarks.speed.running import Row, Timing

HEADER = ("row", "input", "command", "Python", "growth", "memory", "baseline: its time over ours", "notes")
BOTTLENECK_FRACTION = 0.5


class _CallSummary(TypedDict):
    seconds: float
    added_bytes: int | None


class _CommandSummary(TypedDict):
    seconds: float
    peak_bytes: int | None


class _BaselineSummary(TypedDict):
    name: str
    kind: str
    seconds: float
    ratio: float


class _TargetSummary(TypedDict):
    target: str
    met: bool


class RowSummary(TypedDict):
    """A row of the JSON output. `python` has one entry per size, and `growth` is the ratio of the last to the first."""

    table: str
    name: str
    unit: str
    sizes: list[int]
    python: list[_CallSummary]
    command: _CommandSummary | None
    growth: float | None
    skipped: str | None
    failed: str | None
    fractions: dict[str, float]
    baselines: list[_BaselineSummary]
    bound_by: list[str]
    targets: list[_TargetSummary]
    row_seconds: NotRequired[float]


def format_duration(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.0009995 else (1e6, "µs")
    return f"{factor * seconds:,.{0 if factor * seconds >= 9.95 else 1}f} {unit}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 99.5 else 1 if ratio >= 0.995 else 2}f}x"


def _check_targets(row: Row, judged_timing: Timing, is_bound: bool) -> Iterator[tuple[str, bool]]:
    case = row.case
    if case.max_seconds:
        yield f"≤ {case.max_seconds:g} s", judged_timing.seconds <= case.max_seconds
    if peers := [timing.seconds for timing in row.timings if timing.kind == "peer"]:
        met = min(peers) >= case.min_ratio * judged_timing.seconds
        if met or not is_bound or case.judged_by == "command":
            yield f"≥ {case.min_ratio:g}x", met
    for name, maximum in case.max_fractions.items():
        yield f"{name} ≤ {maximum:.0%}", judged_timing.fractions[name] <= maximum


def summarize_row(table: str, row: Row) -> RowSummary:
    calls, commands = ([timing for timing in row.timings if timing.kind == kind] for kind in ("python", "command"))
    summary: RowSummary = {
        "table": table,
        "name": row.case.name,
        "unit": row.case.unit,
        "sizes": sorted({timing.size for timing in row.timings}),
        "python": [{"seconds": call.seconds, "added_bytes": call.peak_bytes} for call in calls],
        "command": next(({"seconds": entry.seconds, "peak_bytes": entry.peak_bytes} for entry in commands), None),
        "growth": calls[-1].seconds / calls[0].seconds if len(calls) > 1 else None,
        "skipped": row.skipped,
        "failed": row.failed,
        "shares": {},
        "baselines": [],
        "bound_by": [],
        "targets": [],
    }
    if row.skipped or row.failed:
        return summary
    judged_timing = ((commands or calls) if row.case.judged_by == "command" else (calls or commands))[-1]
    baselines = [timing for timing in row.timings if timing.kind in ("peer", "floor")]
    bounds = [
        baseline.bounds
        for baseline in baselines
        if baseline.bounds and baseline.seconds >= BOTTLENECK_FRACTION * judged_timing.seconds
    ]
    bounds += [row.case.bound_by] if row.case.bound_by else []
    return summary | {
        "shares": judged_timing.fractions,
        "baselines": [
            {
                "name": baseline.name,
                "kind": baseline.kind,
                "seconds": baseline.seconds,
                "ratio": baseline.seconds / judged_timing.seconds,
            }
            for baseline in baselines
        ],
        "bound_by": bounds,
        "targets": [{"target": target, "met": met} for target, met in _check_targets(row, judged_timing, bool(bounds))],
    }


def _format_memory(summary: RowSummary) -> str:
    if summary["command"] and summary["command"]["peak_bytes"]:
        return f"{summary['command']['peak_bytes'] / 1e9:.2f} GB"
    return f"+{max(call['added_bytes'] or 0 for call in summary['python']) / 1e9:.2f} GB" if summary["python"] else ""


def format_cells(summary: RowSummary) -> list[str]:
    notes = [
        *(f"{name} {fraction:.1%}" for name, fraction in summary["shares"].items()),
        *(f"bound by {cause}" for cause in summary["bound_by"]),
        *(f"{entry['target']}: {'met' if entry['met'] else '**MISSED**'}" for entry in summary["targets"]),
        *([f"skipped: {summary['skipped']}"] if summary["skipped"] else []),
        *([f"**FAILED**: {summary['failed'][:200].replace('|', '/')}"] if summary["failed"] else []),
    ]
    baselines = (
        f"{entry['name']} {f'**{ratio}**' if entry['kind'] == 'peer' else ratio}"
        for entry in summary["baselines"]
        for ratio in [format_ratio(entry["ratio"])]
    )
    return [
        summary["name"],
        f"{' → '.join(f'{size:,}' for size in summary['sizes'])} {summary['unit']}" if summary["sizes"] else "",
        format_duration(summary["command"]["seconds"]) if summary["command"] else "",
        " → ".join(format_duration(call["seconds"]) for call in summary["python"]),
        format_ratio(summary["growth"]) if summary["growth"] else "",
        _format_memory(summary),
        "; ".join(baselines),
        "; ".join(notes),
    ]
