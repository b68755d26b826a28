"""The time of a warm `ask` with `planner`, on Northwind and on a million rows: `python -m benchmarks.planner_speed`."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import hopgraph
from benchmarks.common import WORK, get_data_path, print_table
from benchmarks.planner_accuracy import build_dataset, read_questions

_COUNTRIES = ["Germany", "France", "Brazil", "Japan", "Canada", "Kenya", "India", "Norway"]
_SHOP_QUESTIONS = (
    "How many orders were placed in 2021?",
    "Which customers in Germany placed more than 15 orders?",
    "What is the total amount of the orders from Japan?",
    "Which customer placed the most orders?",
    "What is the average amount of an order for each country?",
    "In which country is Customer 77?",
    "How many orders have an amount over 900?",
    "Which customers have no orders?",
    "What is the largest order amount in March 2020?",
)


def write_shop(directory: Path, order_count: int) -> Path:
    """Write `order_count` orders, and a tenth as many customers, to `directory`."""
    rng, customer_count = np.random.default_rng(0), max(order_count // 10, 1)
    customers = {
        "customer_id": np.arange(customer_count),
        "name": [f"Customer {index}" for index in range(customer_count)],
        "country": rng.choice(_COUNTRIES, customer_count),
    }
    orders = {
        "order_id": np.arange(order_count),
        "customer_id": rng.integers(customer_count, size=order_count),
        "order_date": np.datetime64("2018-01-01") + rng.integers(2000, size=order_count),
        "amount": rng.integers(100_000, size=order_count) / 100,
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, columns in (("customers", customers), ("orders", orders)):
        pq.write_table(pa.table(columns), directory / f"{name}.parquet")
    return directory


def measure_latency(dataset: Path, questions: Sequence[str]) -> list[str]:
    """Return the time to load `dataset` and answer once, and the median, 90th percentile and maximum afterwards."""
    start_time = time.perf_counter()
    model, seconds = hopgraph.load(dataset), []
    model.ask("How many customers are there?")
    cold_seconds = time.perf_counter() - start_time
    for question in questions:
        start_time = time.perf_counter()
        model.ask(question)
        seconds.append(time.perf_counter() - start_time)
    return [f"{cold_seconds:.1f} s", *(f"{1000 * value:.0f} ms" for value in np.percentile(seconds, [50, 90, 100]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the number of generated orders")
    row_count = parser.parse_args().rows
    sales_questions = [question.text for question in read_questions("northwind", lambda query: [])]
    cases = {
        "Northwind": (get_data_path("northwind-repaired"), sales_questions),
        f"{row_count:,} orders": (write_shop(WORK / "planner/shop-tables", row_count), _SHOP_QUESTIONS),
    }
    rows = (
        [name, *measure_latency(build_dataset(f"speed-{tables.name}", kb=tables), questions)]
        for name, (tables, questions) in cases.items()
    )
    print_table(["database", "load and first answer", "median", "90th percentile", "maximum"], rows)


if __name__ == "__main__":
    main()
