"""Time and memory of building tables: `python -m benchmarks.kb_tables [ROWS...] [--layout NAME...]`.

The inputs are Northwind, and a generated shop with ROWS orders of six columns and a twentieth as many customers. The
baseline is DuckDB loading the same files into a database file, which types the columns but infers no keys and builds no
graph or name index. It reads SQLite only through an extension, so that layout has no baseline.
"""

import argparse
import contextlib
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.build_cost import COST_HEADER, measure_build
from benchmarks.common import DATA, WORK, print_table
from benchmarks.stage_costs import print_stage_costs
from graphstore.format.dataset import Dataset
from graphstore.kb.typed.stored import open_stored_database

DIRECTORY = WORK / "kb_tables"
LAYOUTS = ("csv", "parquet", "sqlite")
_ORDERS_PER_CUSTOMER = 20


def _format_names(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), " ")


def generate_tables(order_count: int) -> dict[str, pa.Table]:
    rng, ids = np.random.default_rng(0), np.arange(1, order_count // _ORDERS_PER_CUSTOMER + 2)
    customers = {"id": ids, "name": _format_names("Firm", ids), "city": _format_names("Town", ids % 500)}
    orders = {
        "order_id": np.arange(order_count) + 1_000_000,
        "customer_id": rng.choice(ids, order_count),
        "ordered": pa.array(np.datetime64("2015-01-01") + rng.integers(0, 3650, order_count)).cast(pa.string()),
        "status": pa.array(["open", "shipped", "returned"]).take(rng.integers(0, 3, order_count)),
        "quantity": rng.integers(1, 50, order_count),
        "amount": rng.integers(100, 100_000, order_count) / 100,
    }
    return {"customers": pa.table(customers), "orders": pa.table(orders)}


def write_tables(order_count: int, layout: str) -> Path:
    """Return the directory of the generated shop in `layout`. It is kept from one run to the next."""
    if (directory := DIRECTORY / f"{layout}-{order_count}").exists():
        return directory
    shutil.rmtree(partial_directory := directory.with_suffix(".partial"), ignore_errors=True)
    partial_directory.mkdir(parents=True)
    for name, table in generate_tables(order_count).items():
        if layout == "sqlite":
            with contextlib.closing(sqlite3.connect(partial_directory / "shop.sqlite")) as connection, connection:
                connection.execute(f"CREATE TABLE {name} ({', '.join(table.column_names)})")
                rows = zip(*table.to_pydict().values(), strict=True)
                connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * table.num_columns)})", rows)
        else:
            (pyarrow.csv.write_csv if layout == "csv" else pq.write_table)(
                table, partial_directory / f"{name}.{layout}"
            )
    return partial_directory.rename(directory)


def _time_duckdb(directory: Path) -> float:
    start_time = time.perf_counter()
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(f"{scratch}/shop.duckdb", config=config) as connection,
    ):
        for index, file in enumerate(sorted(directory.iterdir())):
            connection.execute(f"CREATE TABLE t{index} AS FROM read_{file.suffix[1:]}(?)", [str(file)])
    return time.perf_counter() - start_time


def _measure_row(name: str, directory: Path, worker_count: int) -> list[str]:
    cost = measure_build(DIRECTORY / "dataset", "kb", "--kb", directory, "--workers", worker_count)
    start_time = time.perf_counter()
    open_stored_database(Dataset(DIRECTORY / "dataset"))
    opening = f"{1000 * (time.perf_counter() - start_time):.0f} ms"
    baseline = "" if any(directory.glob("*.sqlite")) else f"{_time_duckdb(directory):.1f} s"
    return [name, *cost.format_cells(), opening, baseline]


def _list_rows(arguments: argparse.Namespace) -> Iterator[list[str]]:
    if (northwind := DATA / "northwind-repaired").exists():
        yield _measure_row("Northwind, 3,308 rows", northwind, 1)
    for order_count in arguments.rows:
        for layout in arguments.layout:
            yield _measure_row(
                f"{order_count:,} orders, {layout}", write_tables(order_count, layout), arguments.workers
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000])
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--stages", action="store_true", help="print the cost of each stage, on one worker")
    arguments = parser.parse_args()
    try:
        if arguments.stages:
            print_stage_costs("kb", out=DIRECTORY / "dataset", kb=write_tables(arguments.rows[0], arguments.layout[0]))
        else:
            print_table(["input", *COST_HEADER, "opening", "DuckDB"], _list_rows(arguments))
    finally:
        for name in ("dataset", "cache"):
            shutil.rmtree(DIRECTORY / name, ignore_errors=True)


if __name__ == "__main__":
    main()
