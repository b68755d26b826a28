"""Times every feature of hopgraph, and prints Markdown tables. docs/benchmarks.md explains them."""

import argparse
import importlib
import json
import os
import platform
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.common import WORK, print_table
from graphstore.machine import limit_openmp_spin_count

TABLES = ("targets", "readers", "builds", "annotation", "models", "commands")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="WORDS", help="run the rows whose table and name have all WORDS")
    parser.add_argument("--quick", action="store_true", help="small generated inputs only, and no downloads")
    parser.add_argument("--list", action="store_true", help="only list the rows")
    parser.add_argument("--json", type=Path, default=WORK / "speed.json", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--reuse", action="store_true", help="keep the inputs, data sets and runs of the previous call")
    return parser.parse_args(arguments)


def is_selected(name: str, filters: Sequence[str]) -> bool:
    words = set(name.lower().replace("`", "").replace(",", " ").split())
    return not filters or any(
        words.issuperset(filter_text.lower().replace(",", " ").split()) for filter_text in filters
    )


def main(arguments: Sequence[str] | None = None) -> int:
    options, start_time = parse_arguments(arguments), time.monotonic()
    limit_openmp_spin_count()
    from benchmarks.speed import report, running, shapes  # These import torch, which reads the OpenMP spin count.

    modules = {name: importlib.import_module(f"benchmarks.speed.{name}") for name in TABLES}
    selected = {
        name: cases
        for name, module in modules.items()
        if (cases := [case for case in module.list_cases() if is_selected(f"{name} {case.name}", options.filters)])
        and (cases := [case for case in cases if not (options.quick and case.quick == "no")])
    }
    if not selected:
        sys.exit("no row has those words; --list prints the rows")
    if options.list:
        print(*(f"{name} {case.name}" for name, cases in selected.items() for case in cases), sep="\n")
        return 0
    if not options.reuse:
        shutil.rmtree(shapes.DIRECTORY, ignore_errors=True)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    rows: list[report.RowSummary] = []
    metadata = {"quick": options.quick, "cores": (os.process_cpu_count() or 1), "platform": platform.platform()}

    def measure_table(name: str) -> Iterator[list[str]]:
        for case in selected[name]:
            row_start_time = time.monotonic()
            row = report.summarize_row(name, running.run_case(case, options.quick))
            row["row_seconds"] = time.monotonic() - row_start_time
            rows.append(row)
            options.json.write_text(json.dumps(metadata | {"rows": rows}, indent=1))
            yield report.format_cells(row)

    for name in selected:
        for module in getattr(modules[name], "IMPORTS", ()):
            importlib.import_module(module)
        print(f"\n<!-- table: {name} -->", flush=True)
        print_table(report.HEADER, measure_table(name))
    missed = sum(not target["met"] for row in rows for target in row["targets"])
    failed, skipped = (sum(bool(row["failed"]) for row in rows), sum(bool(row["skipped"]) for row in rows))
    print(f"\n{len(rows)} rows in {time.monotonic() - start_time:.0f} s on {metadata['cores']} cores: ", end="")
    print(f"{missed} targets missed, {skipped} rows skipped, {failed} failed. The results are in {options.json}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
