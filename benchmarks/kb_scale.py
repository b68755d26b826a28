"""Time and memory of building a generated KB: `python -m benchmarks.kb_scale [TRIPLES...] [--shape NAME]`.

`skewed` is a power-law TSV file with a two-hop question for each 1,000 triples. `hub` has one entity that half of the
triples point at. `wikidata` is gzipped N-Triples with that site's IRIs, labels, aliases and typed values.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.build_cost import COST_HEADER, measure_build
from benchmarks.common import WORK, get_data_path, print_table
from benchmarks.generated import hub_triples, power_law_triples, write_questions, write_triples
from benchmarks.stage_costs import print_stage_costs

DIRECTORY = WORK / "kb_scale"
_TRIPLES_PER_QUESTION = 1000
_ENTITY, _PROPERTY = "<http://www.wikidata.org/entity/Q", "<http://www.wikidata.org/prop/direct/P"
_LITERAL_FORMS = (
    ("<http://www.w3.org/2000/01/rdf-schema#label>", '"Item number ', '"@en'),
    ("<http://www.w3.org/2000/01/rdf-schema#label>", '"Gegenstand Nummer ', '"@de'),
    ("<http://www.w3.org/2004/02/skos/core#altLabel>", '"Known as ', '"@en'),
    (f"{_PROPERTY}1082>", '"+', '"^^<http://www.w3.org/2001/XMLSchema#decimal>'),
)
_TRIPLES_PER_ITEM = 10


def _write_skewed(directory: Path, triple_count: int) -> None:
    triples = power_law_triples(triple_count)
    write_triples(directory / "kb.tsv", triples)
    write_questions(directory / "train.txt", triples, triple_count // _TRIPLES_PER_QUESTION)


def _write_hub(directory: Path, triple_count: int) -> None:
    write_triples(directory / "kb.tsv", hub_triples(triple_count // 2))


def _write_wikidata(directory: Path, triple_count: int) -> None:
    """Each item has one literal of each form, and six links to items, the popular ones more often."""
    rng, item_count = np.random.default_rng(0), triple_count // _TRIPLES_PER_ITEM
    with pa.CompressedOutputStream(str(directory / "kb.nt.gz"), "gzip") as output:
        for start in range(0, item_count, 100_000):
            items = np.arange(start, min(start + 100_000, item_count))
            fields: list[str | np.ndarray] = []
            for predicate, opening, closing in _LITERAL_FORMS:
                fields += [_ENTITY, items, f"> {predicate} {opening}", items, f"{closing} .\n"]
            for _ in range(_TRIPLES_PER_ITEM - len(_LITERAL_FORMS)):
                properties, tails = ((bound ** rng.random(len(items))).astype(int) - 1 for bound in (1000, item_count))
                fields += [_ENTITY, items, f"> {_PROPERTY}", properties, f"> {_ENTITY}", tails, "> .\n"]
            columns = (field if isinstance(field, str) else pa.array(field).cast(pa.string()) for field in fields)
            lines = pc.binary_join_element_wise(*columns, "")
            output.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


_WRITERS = {"skewed": _write_skewed, "hub": _write_hub, "wikidata": _write_wikidata}


def generate_inputs(shape: str, triple_count: int) -> dict[str, Path]:
    """Return the input files by role. They are kept from one run to the next."""
    directory = DIRECTORY / f"{shape}-{triple_count}"
    if not directory.exists():
        (partial_directory := directory.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        _WRITERS[shape](partial_directory, triple_count)
        partial_directory.rename(directory)
    return {file.name.partition(".")[0]: file for file in directory.iterdir()}


def _time_duckdb(kb_file: Path, output_directory: Path) -> float:
    """Return the seconds that DuckDB takes for the sorted ids and the triples in both orders, in 3 GB."""
    command = [sys.executable, get_data_path("../benchmarks/duckdb_index.py"), kb_file, output_directory]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _list_rows(arguments: argparse.Namespace) -> Iterator[list[object]]:
    output_directory = DIRECTORY / "dataset"
    for triple_count in arguments.triples:
        files = generate_inputs(arguments.shape, triple_count)
        flags = [part for role, file in files.items() for part in (f"--{role}", file)]
        for worker_count in arguments.workers:
            cost = measure_build(output_directory, "kb", *flags, "--workers", worker_count)
            yield [f"{triple_count:,}", f"hopgraph, {worker_count} workers", *cost.format_cells()]
        shutil.rmtree(output_directory)
        if arguments.duckdb:
            yield [f"{triple_count:,}", "DuckDB", f"{_time_duckdb(files['kb'], output_directory):.1f} s", "", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", nargs="*", type=int, default=[10_000_000])
    parser.add_argument("--shape", choices=_WRITERS, default="skewed")
    parser.add_argument("--workers", nargs="+", type=int, default=[2])
    parser.add_argument("--duckdb", action="store_true", help="also time DuckDB's index of a TSV file")
    parser.add_argument("--stages", action="store_true", help="print the cost of each stage, on one worker")
    arguments = parser.parse_args()
    try:
        if arguments.stages:
            for triple_count in arguments.triples:
                files = generate_inputs(arguments.shape, triple_count)
                print_stage_costs("kb", out=DIRECTORY / "dataset" / str(triple_count), **files)
        else:
            print_table(["triples", "program", *COST_HEADER], _list_rows(arguments))
    finally:
        for name in ("dataset", "cache"):
            shutil.rmtree(DIRECTORY / name, ignore_errors=True)


if __name__ == "__main__":
    main()
