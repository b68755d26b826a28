"""Formats the results of commands as text."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any, NotRequired, TypedDict

from graphstore.text.escaping import escape_document, escape_line
from hopgraph.api.annotate import Annotation
from hopgraph.api.predict import PredictionSummary
from hopgraph.api.train import TrainingSummary

_NON_METRIC_KEYS = ("split", "rows", "rejected", "labelled", "by_type", "abstention_rate", "answered")
_MAX_SHOWN_DERIVATIONS = 6
_MAX_SHOWN_COLUMNS = 20


class _Node(TypedDict):
    label: str


class _Edge(TypedDict):
    source: int
    target: int
    relation: str


class _Span(TypedDict):
    text: str


class _Row(TypedDict):
    """The keys of a row of `show` that its text has. An answer of several spans is a list."""

    id: str
    split: str
    question: str
    answers: list[str | list[str]]
    nodes: list[_Node]
    edges: list[_Edge]
    passage: NotRequired[str]
    derivations: NotRequired[dict[str, list[_Span | int | str]]]


def print_result[Result](result: Result, format_text: Callable[[Result], str], as_json: bool) -> None:
    """Print `result` as one line of JSON or with `format_text`, and escape its control characters."""
    from graphstore.io.storage import format_json

    print(escape_document(format_json(result) if as_json else format_text(result)))


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}%"


def format_key(key: str) -> str:
    return key.replace("_", " ")


def _format_metrics(scores: Mapping[str, float | None]) -> str:
    return "  ".join(
        f"{name} {format_percent(value)}" for name, value in scores.items() if name not in _NON_METRIC_KEYS
    )


def format_table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)])


def _format_schema(schema: Mapping[str, Any]) -> Iterator[str]:
    for table in schema["tables"]:
        key, label = ", ".join(table["key"]) or "row number", ", ".join(table["label"]) or "row number"
        yield from ("", f"{table['name']}: {table['rows']:,} rows, key {key}, label {label}")
        groups: dict[str, list[str]] = {}
        for name, column_type in table["columns"].items():
            if all(foreign_key["columns"] != [name] for foreign_key in table["foreign_keys"]):
                groups.setdefault(column_type, []).append(name)
        for column_type, names in groups.items():
            rest = f" and {len(names) - _MAX_SHOWN_COLUMNS:,} more" if names[_MAX_SHOWN_COLUMNS:] else ""
            yield f"  {column_type}: {', '.join(names[:_MAX_SHOWN_COLUMNS])}{rest}"
        for columns, target, references in map(itemgetter("columns", "table", "references"), table["foreign_keys"]):
            yield f"  {', '.join(columns)} -> {target} ({', '.join(references)})"
    yield from ("", *(f"note: {note}" for note in schema["notes"]))
    if omitted_count := schema["note_count"] - len(schema["notes"]):
        yield f"{omitted_count:,} more notes are in warnings.jsonl"
    yield "To correct the schema, edit a copy of the data set's schema.yaml, and pass it to --schema."


def format_info(info: Mapping[str, Any]) -> str:
    options = (
        f"{name.replace('_', '-')}={'given' if isinstance(value, dict) else value}"
        for name, value in info["options"].items()
        if value is not None
    )
    lines = [f"task         {info['task']}", f"fingerprint  {info['fingerprint']}", f"options      {' '.join(options)}"]
    if source_counts := info.get(info["task"]):
        lines.append(
            f"{info['task']:<13}"
            + ", ".join(f"{count:,} {format_key(name)}" for name, count in source_counts.items() if count)
        )
    if schema := info.get("schema"):
        lines += _format_schema(schema)
    if splits := info["splits"]:
        coverage = list(next(iter(splits.values()))["coverage"])
        rows = [["split", "rows", "rejected", "mean nodes", "mean edges", *map(format_key, coverage)]]
        for name, split in splits.items():
            sizes = [
                f"{split['rows']:,}",
                f"{split['rejected']:,}",
                f"{split['mean_nodes']:.1f}",
                f"{split['mean_edges']:.1f}",
            ]
            rows.append([name, *sizes, *(format_percent(split["coverage"][key]) for key in coverage)])
        lines += ["", *format_table(rows)]
    for name, split in splits.items():
        for report_type in ("rejects", "warnings"):
            if split[report_type]:
                reasons = ", ".join(f"{count:,} {format_key(reason)}" for reason, count in split[report_type].items())
                lines.append(f"{name} {report_type}: {reasons} (see {report_type}.jsonl)")
        if unlabelled := split["rows"] - split["labelled"]:
            lines.append(f"{name}: {unlabelled:,} of the rows have no answers")
    return "\n".join(map(escape_line, lines))


def format_build(result: Mapping[str, Any]) -> str:
    if "submitted" in result:
        return escape_line(
            "submitted job {submitted}; {out} is a data set once it has a manifest.json".format_map(result)
        )
    return format_info(result)


def _format_derivations(answer_type: str, derivations: list[_Span | int | str]) -> str:
    shown = [item["text"] if isinstance(item, dict) else str(item) for item in derivations[:_MAX_SHOWN_DERIVATIONS]]
    rest = f" | and {len(derivations) - len(shown):,} more" if len(derivations) > len(shown) else ""
    return f"by {format_key(answer_type)}: {' | '.join(shown)}{rest}"


def format_row(row: _Row) -> str:
    labels = [node["label"] for node in row["nodes"]]
    linked = {end for edge in row["edges"] for end in (edge["source"], edge["target"])}
    edges = dict.fromkeys((edge["source"], edge["target"], edge["relation"]) for edge in row["edges"])
    answers = (answer if isinstance(answer, str) else " + ".join(answer) for answer in row["answers"])
    lines = [
        f"{row['id']} ({row['split']}): {row['question']}",
        *([f"passage: {row['passage']}"] if "passage" in row else []),
        f"answers: {' | '.join(answers) or '(none given)'}",
        *(
            _format_derivations(answer_type, derivations)
            for answer_type, derivations in row.get("derivations", {}).items()
            if derivations
        ),
        f"{len(labels):,} nodes, {len(row['edges']):,} edges",
        *(f"  {label}" for position, label in enumerate(labels) if position not in linked),
        *(
            f"  {labels[source]} {'<' * is_mutual}--{relation}--> {labels[target]}"
            for source, target, relation in edges
            if not (is_mutual := source != target and (target, source, relation) in edges) or source < target
        ),
    ]
    return "\n".join(map(escape_line, lines)) + "\n"


def format_annotation(line: Annotation) -> str:
    lines = [line["text"]]
    for mention in line["mentions"]:
        parts = [f"{name} {part}" for name, part in mention.get("date", {}).items() if part is not None]
        value = ", ".join(parts) or ("" if mention["value"] is None else str(mention["value"]))
        lines.append(f"  {mention['type']:<9}{mention['text']}" + (f" = {value}" if value else ""))
    return "\n".join(map(escape_line, lines))


def format_training(summary: TrainingSummary) -> str:
    text = "trained {model} for {epoch:g} epochs ({step:,} steps, {seconds:.0f} s)".format_map(summary)
    if None in summary["dev"].values():
        return f"{text}; with too few questions to hold any out, the last checkpoint is used"
    dev = "dev" if summary["dev_from"] == "dev" else "rows held out of train"
    return f"{text}\nbest on {dev}, at step {summary['best_step']:,}: {_format_metrics(summary['dev'])}"


def format_prediction(result: PredictionSummary) -> str:
    return escape_line("wrote {rows:,} predictions to {out}".format_map(result))


def _format_abstention(result: Mapping[str, Any]) -> Iterator[str]:
    if answered := result.get("answered"):  # `score` does not report it.
        line = f"abstention rate {format_percent(result['abstention_rate'])}; {answered['rows']:,} answered"
        yield line if None in answered.values() else f"{line}: {_format_metrics(answered)}"


def format_evaluation(result: Mapping[str, Any]) -> str:
    questions = f"{result['split']}: " if "split" in result else ""
    questions += f"{result['rows']:,} questions"
    if result.get("rejected"):
        questions += f" ({result['rejected']:,} rejected by the build)"
    if not result["labelled"]:
        return "\n".join([f"{questions}, with no gold answers to score against", *_format_abstention(result)])
    if result["labelled"] < result["rows"]:
        questions += f", of which {result['labelled']:,} have gold answers"
    lines = [questions, _format_metrics(result), *_format_abstention(result)]
    if by_type := result.get("by_type"):
        metrics = [name for name in result if name not in _NON_METRIC_KEYS]
        rows = [
            [escape_line(answer_type), f"{part['rows']:,}", *(format_percent(part[name]) for name in metrics)]
            for answer_type, part in by_type.items()
        ]
        lines += ["", *format_table([["type", "questions", *metrics], *rows])]
    return "\n".join(lines)


def _format_examples(examples: list[Mapping[str, Any]]) -> Iterator[str]:
    for example in examples:
        yield from (
            f"Q: {example['question']}",
            f"A: {', '.join(example['answers'])}",
            f"   {example['explanation']}",
            "",
        )


def format_demo(result: Mapping[str, Any]) -> str:
    lines = []
    for task, task_result in result["tasks"].items():
        lines += [f"== {task} ==", format_info(task_result["info"]), "", format_training(task_result["training"])]
        lines += [format_evaluation(task_result["scores"]), ""]
        context = task_result["context"] or []
        texts = [context] if isinstance(context, str) else ["{title}: {text}".format_map(part) for part in context]
        lines += [*(textwrap.fill(text, 100) for text in texts), ""] if texts else []
        lines += _format_examples(task_result["examples"])
    lines += ["== database ==", format_info(result["database"]["info"]), ""]
    lines += _format_examples(result["database"]["examples"])
    lines.append(f"The inputs, data sets and runs are in {escape_line(result['out'])}")
    return "\n".join([*lines, f"Open {escape_line(result['report'])} to see the reasoning drawn, and the scores"])
