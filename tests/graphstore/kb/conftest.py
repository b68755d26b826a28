import random

import pytest

from pipelines.kb.relational.in_memory import load_database

CITIES = {"Oslo": "Norway", "Bergen": "Norway", "Graz": "Austria", "Linz": "Austria", "Porto": "Portugal"}
PRODUCTS = ["Chai", "Tofu", "Kelp", "Honey", "Cocoa", "Rye Bread", "Olive Oil", "Figs"]
CUSTOMERS = ["Ashby", "Birk", "Crane", "Fenn", "Garth", "Holt", "Marsh", "Quill", "Vale", "Venn", "Wick", "Yarrow"]


def write_shop(directory):
    """Write the CSV tables of a shop to `directory`, and return their paths."""
    generator, cities = random.Random(0), list(CITIES)
    tables = {
        "customers": ["customer_id,name,city,country,staff_count"]
        + [f"{i},{name},{cities[i % 5]},{CITIES[cities[i % 5]]},{i * 37 % 100}" for i, name in enumerate(CUSTOMERS, 1)],
        "products": ["product_id,name,price,discontinued"]
        + [f"{i},{name},{i * 7 % 11 + 0.5},{str(i % 3 == 0).lower()}" for i, name in enumerate(PRODUCTS, 1)],
        "orders": ["order_id,customer_id,product_id,quantity,order_date"]
        + [
            f"{100 + i},{generator.randint(1, 11)},{generator.randint(1, 8)},{generator.randint(1, 40)},"
            f"{generator.randint(2019, 2021)}-{generator.randint(1, 12):02}-{generator.randint(1, 28):02}"
            for i in range(80)
        ],
    }
    for name, lines in tables.items():
        (directory / f"{name}.csv").write_text("\n".join(lines) + "\n")
    return [directory / f"{name}.csv" for name in tables]


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return load_database(write_shop(tmp_path_factory.mktemp("shop")))
