"""A synthetic SQLite database of a shop, which `planner` answers from with no training."""

import contextlib
import datetime
import random
import sqlite3
from pathlib import Path

from hopgraph.demo.samples import combine_names

QUESTIONS = (
    "How many customers are in Norway?",
    "What is the most expensive product?",
    "Which customer placed the most orders?",
    "How many orders were placed in 2024?",
)

_SCHEMA = """
create table customers (id integer primary key, name text, country text);
create table products (id integer primary key, name text, category text, price real);
create table orders (
    id integer primary key, customer_id references customers, product_id references products,
    order_date date, quantity integer
);
"""
_PRODUCTS = {"Tea": "Sencha Assam Oolong Rooibos", "Spices": "Saffron Cumin Nutmeg", "Sweets": "Toffee Nougat Marzipan"}


def write_sample(directory: Path) -> dict[str, Path | str | int]:
    """Write the database to `directory`, and return the keyword arguments of `build` for it."""
    rng, file = random.Random(0), directory / "shop.sqlite"
    names = combine_names("Alder Birch Cedar Hazel Rowan Willow", "Cafe Market Kitchen Deli", " ")
    customers = [(name, rng.choice(("Norway", "Germany", "Portugal", "Kenya"))) for name in names]
    products = [
        (name, category, rng.randrange(8, 160) / 4) for category, names in _PRODUCTS.items() for name in names.split()
    ]
    dates = sorted(datetime.date(2023, 1, 1) + datetime.timedelta(rng.randrange(731)) for _ in range(300))
    orders = [
        (rng.randint(1, len(customers)), rng.randint(1, len(products)), str(date), rng.randint(1, 20)) for date in dates
    ]
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(_SCHEMA)
        connection.executemany("insert into customers values (null, ?, ?)", customers)
        connection.executemany("insert into products values (null, ?, ?, ?)", products)
        connection.executemany("insert into orders values (null, ?, ?, ?, ?)", orders)
        connection.commit()
        file.write_bytes(connection.serialize())
    return {"kb": file}
