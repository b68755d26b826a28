"""Keys, foreign keys and labels come from declarations where the data agrees, and are inferred otherwise."""

import numpy as np
import pyarrow as pa
import pytest

from hopgraph import InputError
from pipelines.kb.relational.columns import encode_column
from pipelines.kb.relational.in_memory import load_database
from pipelines.kb.relational.joins import DANGLING, NULL, join_rows
from pipelines.kb.relational.schema_file import load_document, parse_table_schema
from tests.helpers import get_public_data, write_file
from tests.pipelines.kb.relational.helpers import (
    SHOP,
    list_references,
    load_tables,
    read_classes,
    write_sqlite,
    write_tables,
)


def test_keys_and_labels_of_a_shop_are_inferred(tmp_path):
    database = load_database(write_tables(tmp_path, SHOP))
    assert list_references(database) == {
        "employees.reportsTo": "employees.employeeID",
        "order-details.orderID": "orders.orderID",
        "order-details.productID": "products.productID",
        "orders.customerID": "customers.customerID",
        "orders.employeeID": "employees.employeeID",
        "orders.shipVia": "shippers.shipperID",
    }
    classes = read_classes(database)
    assert classes["employees"]["reportsTo"] == ["Noor Vale", None, "Noor Vale"]
    assert classes["orders"]["self"] == ["10248", "10249", "10250"]
    assert list(classes["order-details"]) == ["self", "order", "product", "quantity"]
    assert classes["order-details"]["self"][1] == "10248 / Tofu"
    link, references = database.column_links["orders", "customerID"]
    assert (database.schema.links[link].name, references) == ("customer", ("customers", "customerID"))


def test_tables_that_refer_by_name_are_linked(tmp_path):
    database = load_tables(
        tmp_path,
        staff="name,team,manager\nNoor,,\nIda,Payments,Noor\nBram,payments,Ida\n",
        teams="name,building\nPayments,North\nPlatform,Mill\n",
        ages="name,age\nNoor,50\nIda,40\nBram,30\n",
    )
    assert list_references(database) == {
        "ages.name": "staff.name",
        "staff.team": "teams.name",
        "staff.manager": "staff.name",
    }
    assert read_classes(database)["staff"]["team"] == [None, "Payments", "Payments"]
    assert read_classes(database)["ages"]["self"][0] == "Noor (ages)"


def test_repeated_name_is_resolved_among_the_rows_that_refer_back(tmp_path):
    database = load_tables(
        tmp_path,
        state="state_name,capital\nelmia,port\noakia,port\nfirland,cone\n",
        city="city_name,state_name,size\nport,oakia,1\nport,elmia,2\nbark,firland,3\n",
    )
    link = database.foreign_key_links["state", ("capital", "state_name")]
    assert [array.tolist() for array in database.get_edges(link)] == [[0, 1], [1, 0]]
    assert read_classes(database)["state"]["capital"] == ["port", "port", "cone"]


def test_undecidable_reference_stays_a_column_and_is_reported(tmp_path):
    people = "id,first name,last name\n1,Ida,Fenn\n2,Noor,Vale\n"
    database = load_tables(tmp_path, buyers=people, sellers=people, deals="id,owner_id,zone_id\n1,2,1\n2,1,2\n")
    assert list_references(database) == {}
    assert database.notes == ["deals.owner_id stays a plain column, since it may refer to buyers.id or sellers.id"]


def test_table_without_a_key_keeps_equal_rows(tmp_path):
    database = load_tables(tmp_path, readings="sensor,level\nx,1\nx,1\n")
    assert database.table_schemas["readings"].key == ()
    assert read_classes(database)["readings"]["self"] == ["readings 1", "readings 2"]


def test_declared_keys_are_checked_against_the_data(tmp_path):
    script = """
        CREATE TABLE zone (code TEXT PRIMARY KEY, name TEXT, hub REFERENCES Depot);
        CREATE TABLE depot (n INT PRIMARY KEY, name TEXT, a REFERENCES zone(CODE), b REFERENCES zone,
            c REFERENCES gone);
        CREATE TABLE bay (n INT, slot INT, name TEXT, PRIMARY KEY (n, slot));
        CREATE TABLE box (name TEXT, p INT, q INT, tag PRIMARY KEY, FOREIGN KEY (p, q) REFERENCES bay);
        INSERT INTO zone VALUES ('01', 'North', 2), (' 02 ', 'South', '1.0');
        INSERT INTO depot VALUES (1, 'Elm', 1, 7, 1), (2, 'Oak', 2, 8, 1), (3, 'Fir', 9, 1, 1);
        INSERT INTO bay VALUES (1, 1, 'Left'), (1, 2, 'Right');
        INSERT INTO box VALUES ('Nails', 1, 2, 5), ('Rope', 1, NULL, NULL);
    """
    database = load_database(write_sqlite(tmp_path / "a.sqlite", script))
    classes = read_classes(database)
    assert classes["zone"]["hub"] == ["Oak", "Elm"]
    assert (classes["depot"]["a"], classes["depot"]["a value"]) == (["North", "South", None], [1, 2, 9])
    assert classes["depot"]["b"] == [7, 8, 1]
    assert classes["box"]["p bay"] == ["Right", None]
    assert database.notes == [
        "a.sqlite, table 'box', row 2: the declared key tag is empty or repeats, and is unused",
        "the declared foreign key depot.b is unused, since most of its values are not in 'zone'",
        "the declared foreign key depot.c is unused, since there is no table 'gone'",
        "depot.a: 1 values are not in zone, first in a.sqlite, table 'depot', row 3; "
        "the column 'a value' keeps all values",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_join_equals_a_nested_loop(seed):
    rng = np.random.default_rng(seed)
    rows, targets = (rng.integers(-1, 5, (count, 1 + seed % 3)) for count in (30, 1 + seed % 7))
    matches = [np.flatnonzero((targets == row).all(axis=1)).tolist() if row.min() >= 0 else [NULL] for row in rows]
    columns = (
        [encode_column(pa.array(column, mask=column < 0), np.arange(len(column))) for column in table.T]
        for table in (rows, targets)
    )
    actual = join_rows(*columns)
    if any(indices[1:] for indices in matches):
        assert actual is None
    else:
        assert actual.tolist() == [indices[0] if indices else DANGLING for indices in matches]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("orders:\n  key: [a\n", r"s.yaml, line 3: not a valid schema file"),
        ("orders: {}\norders: {}\n", "line 2: .*'orders' is given twice"),
        ("- orders\n", "expected the name of each table"),
        ("orders: {kye: a}", "orders: kye: expected one of the settings key, label, columns, foreign_keys"),
        ("orders: {columns: {freight: float}}", "orders: columns: freight: Input should be 'text', 'number'"),
        ("orders: {columns: {frieght: text}}", "'frieght', which is no column of 'orders'; choose from freight"),
        ("orders: {label: no}", "'no', which is no used column of 'orders'"),
        ("orders: {foreign_keys: [{columns: shipVia, table: ships}]}", "there is no table 'ships'"),
        ("orders: {foreign_keys: [{columns: shipName, table: customers, references: companyName}]}", "repeats"),
    ],
)
def test_invalid_schema_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        document = load_document(write_file(tmp_path / "s.yaml", text))
        load_database(
            write_tables(tmp_path, SHOP), {name: parse_table_schema(entry) for name, entry in document.items()}
        )


def test_northwind_has_one_entity_per_row():
    database = load_database(get_public_data("northwind-repaired"))
    assert sum(map(database.get_size, database.schema.classes)) == 3308
    assert len(list_references(database)) == 11
    assert all("NULL" not in values for columns in read_classes(database).values() for values in columns.values())


def test_geography_is_linked_by_name():
    references = list_references(load_database(get_public_data("geoquery/geography.sqlite")))
    assert references["river.traverse"] == references["border_info.border"] == "state.state_name"
    assert len(references) == 8


def test_counts_and_durations_are_no_references(tmp_path):
    database = load_tables(
        tmp_path,
        employees="id,name\n1,Ida\n2,Noor\n3,Bram\n",
        teams="id,name,num_employees,employees,lead_time,team_lead,head_of_team\n1,A,2,2,1,3,3\n2,B,1,1,3,1,2\n",
    )
    references = list_references(database)
    assert references["teams.team_lead"] == "employees.id"
    assert not references.keys() & {"teams.num_employees", "teams.employees", "teams.lead_time"}


def test_zero_padded_ids_are_no_evidence_without_a_name(tmp_path):
    stores, products = ("".join(f"{row:03},{word} {row}\n" for row in range(1, 8)) for word in ("Store", "Product"))
    database = load_tables(
        tmp_path, stores=f"id,name\n{stores}", products=f"id,name\n{products}", sales="store_id,net\n001,5\n001,7\n"
    )
    assert list_references(database) == {"sales.store_id": "stores.id"}


def test_declared_keys_may_be_blobs_and_have_irregular_spaces(tmp_path):
    script = """
        CREATE TABLE zone ("zone  id" BLOB PRIMARY KEY, name);
        CREATE TABLE depot (name, " area" BLOB, FOREIGN KEY (" AREA") REFERENCES zone("zone  id"));
        INSERT INTO zone VALUES (x'0001', 'North'), (x'01', 'South');
        INSERT INTO depot VALUES ('Elm', x'01'), ('Oak', x'0001');
    """
    database = load_database(write_sqlite(tmp_path / "a.sqlite", script))
    assert read_classes(database)["depot"]["area"] == ["South", "North"]
    assert (database.table_schemas["zone"].key, database.notes) == (("zone id",), [])
