"""Cells get the type that they spell, and none is lost."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from hopgraph import InputError
from pipelines.kb.relational.columns import type_column
from pipelines.kb.relational.in_memory import load_database
from pipelines.kb.relational.model import TableSchema
from tests.pipelines.kb.relational.helpers import load_tables, read_classes


def convert_cells(cells, name="value", column_type=None):
    values, codes = type_column(name, pa.chunked_array([cells], pa.large_string()), column_type).column
    assert values.to_pylist() == sorted(set(values.to_pylist()))
    return [values[code].as_py() if code >= 0 else None for code in codes.tolist()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("10|9|-3|+4|1997.0", [10, 9, -3, 4, 1997]),
        ("9007199254740993|-9223372036854775808", [9007199254740993, -(2**63)]),
        ("1.5|.25|1e-3|-0.0", [1.5, 0.25, 0.001, 0.0]),
        ("$1,234.50|-$5|($7.25)|$ 0.5|$(2)", [1234.5, -5.0, -7.25, 0.5, -2.0]),
        ("1.234,50 €|0,5 €|\u22123 €", [1234.5, 0.5, -3.0]),
        ("1\u00a0234|12'345|1,23,456", [1234, 12345, 123456]),
        ("99.5-|\uff11\uff12", [-99.5, 12.0]),
        ("12%|7.5 %", [12.0, 7.5]),
        ("1|NULL|N/A|#N/A|#REF!|-||NA|None|\\N|2", [1, *[None] * 9, 2]),
        ("true|FALSE|NULL", [True, False, None]),
        ("Yes|no", [True, False]),
        ("Y|N", [True, False]),
        ("T|F", [True, False]),
        ("Oslo|NA|-|NULL|Porto", ["Oslo", None, None, None, "Porto"]),
        ("a|b|c|d|e|f|None", [*"abcdef", None]),
    ],
)
def test_cells_are_typed(cells, expected):
    actual = convert_cells(cells.split("|"))
    assert actual == expected and list(map(type, actual)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("code", "007|12|13|14|15|16"),
        ("postalCode", "12209|75012"),
        ("home_phone", "5551234|5559876"),
        ("contact", "+4930123456|+4930654321"),
        ("serial", "12345678901234567890123|1"),
        ("serial", "9223372036854775808|9223372036854775809"),
        ("price", "$5|€6"),
        ("sex", "F|F"),
        ("country", "US|NA|DE"),
        ("allergy", "None|Nuts|None|Milk|Nuts"),
        ("sign", "+|-"),
        ("release", "1.2.3|1.10.2"),
        ("country", "NO|NO"),
        ("essn", "123456789|987654321"),
        ("version", "1.1|1.10|2"),
        ("app_version", "1.0|2.0"),
        ("diagnosis_code", "250.1|250.10|401"),
        ("part_id", "12E3|15|1E5"),
        ("hash", "0x" + "ab" * 32),
    ],
)
def test_text_stays_as_written(name, cells):
    assert convert_cells(cells.split("|"), name) == cells.split("|")


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%d %b %Y", "%d-%b-%y", "%Y%m%d"),
        *("%B %d, %Y", "%A, %d %B %Y", "%Y-%m-%dT%H:%M:%S.123+02:00", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %H:%M"),
    ],
)
def test_dates_equal_those_of_strptime(pattern):
    seconds = np.random.default_rng(0).integers(0, 2 * 10**9, 300).tolist()
    cells = [(datetime(1970, 1, 1) + timedelta(seconds=second)).strftime(pattern) for second in seconds]
    assert convert_cells(cells, "order date") == [datetime.strptime(cell, pattern) for cell in cells]


def test_day_numbers_of_spreadsheets_are_dates_in_a_date_column():
    assert convert_cells(["45366", "45293.5"], "due_date") == [datetime(2024, 3, 15), datetime(2024, 1, 2, 12)]
    assert convert_cells(["45366"], "salary") == [45366]


def test_ambiguous_date_order_is_refused_until_it_is_specified(tmp_path):
    with pytest.raises(InputError, match=r"orders.csv, line 3: .*'due'.*'01/02/2024'.*--schema.*date day first"):
        load_tables(tmp_path, orders="id,due\n1,03/03/2024\n2,01/02/2024\n")
    database = load_database(tmp_path, {"orders": TableSchema(types={"due": "date day first"})}, None)
    assert read_classes(database)["orders"]["due"][1] == datetime(2024, 2, 1)


def test_other_columns_decide_the_date_order_and_decimal_mark(tmp_path):
    text = "id;due;paid;net;tax\n1;01/02/2024;25/02/2024;1.234;0,5\n"
    orders = read_classes(load_tables(tmp_path, orders=text))["orders"]
    assert (orders["due"], orders["net"]) == ([datetime(2024, 2, 1)], [1234])


def test_ambiguous_decimal_mark_is_reported_or_refused(tmp_path):
    database = load_tables(tmp_path, orders='id,net\n1,"1,234"\n')
    assert read_classes(database)["orders"]["net"] == [1234] and "thousands separator" in database.notes[0]
    with pytest.raises(InputError, match=r"line 2: .*decimal mark.*'1,234'"):
        load_tables(tmp_path, orders="id;net\n1;1,234\n")


def test_unparsable_cells_are_kept_and_reported(tmp_path):
    rows = "".join(f"{day},2024-02-{day},{'tbd' if day == 25 else day}\n" for day in range(21, 31))
    database = load_tables(tmp_path, orders=f"id,due,net\n{rows}")
    orders = read_classes(database)["orders"]
    assert (orders["net"][3:6], orders["net text"][3:6]) == ([24, None, 26], [None, "tbd", None])
    assert (orders["due"][-1], orders["due text"][-1]) == (None, "2024-02-30")
    assert "'tbd' in orders.csv, line 6" in database.notes[1]


def test_specified_type_must_fit_most_cells(tmp_path):
    load_tables(tmp_path, staff="id,city\n1,Oslo\n")
    with pytest.raises(InputError, match=r"line 2: --schema gives the column 'city' the type 'number'.*'Oslo'"):
        load_database(tmp_path, {"staff": TableSchema(types={"city": "number"})})


def test_zero_and_one_are_booleans_unless_they_count_or_identify(tmp_path):
    rows = "".join(f"{row},{row % 2},{row % 2},{row % 2},{row % 2}\n" for row in range(8))
    types = load_tables(tmp_path, items=f"id,organic,wins,quantity,shelf_id\n{rows}").table_schemas["items"].types
    assert [name for name in types if types[name] == "boolean"] == ["organic"]


@pytest.mark.parametrize(
    "name", ["version", "radius_mean", "conversion", "hotel", "sales_to_date", "year to date", "date_count"]
)
def test_name_that_only_resembles_a_code_or_a_date_holds_numbers(name):
    assert convert_cells(["45366", "20000"], name) == [45366, 20000]


def test_ids_that_pandas_wrote_as_floats_are_integers():
    assert convert_cells(["7.0", "", "10.0"], "owner_id") == [7, None, 10]


@pytest.mark.parametrize(("name", "year"), [("BirthDate", 1955), ("maturity", 2055)])
def test_century_of_a_two_digit_year_depends_on_the_column(name, year):
    assert convert_cells(["3/15/55", "3/15/04"], name) == [datetime(year, 3, 15), datetime(2004, 3, 15)]
