"""Each container gives the same tables, also as people save them, or one error that names the cause."""

import contextlib
import gzip
import json
import sqlite3
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from graphstore.io.storage import StoragePath
from graphstore.io.streams import set_encoding
from hopgraph import InputError
from pipelines.kb.options import Options
from pipelines.kb.relational.detection import RelationalFormat, list_source_files
from pipelines.kb.relational.in_memory import load_database
from pipelines.kb.sources.detection import detect_source_format, reconcile_formats
from pipelines.readers import sqlite
from tests.helpers import write_file
from tests.pipelines.kb.relational.helpers import load_tables, read_classes, write_sqlite, write_tables

HEADER = ["id", "name", "hired", "pay", "remote"]
ROWS = [
    [1, "Ida, Sr.", date(2015, 3, 1), 10.5, True],
    [2, "Noor", None, 20.0, False],
    [3, "Zoë", date(2019, 1, 2), None, False],
]
EXPECTED = {
    "self": ["Ida, Sr.", "Noor", "Zoë"],
    **dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True)),
    "hired": [datetime(2015, 3, 1), None, datetime(2019, 1, 2)],
}
TEXT = 'id,name,hired,pay,remote\n1,"Ida, Sr.",2015-03-01,10.5,yes\n2,Noor,,20,no\n3,Zoë,2019-01-02,,no\n'
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
STAFF_SQL = """
    CREATE TABLE staff (id INT PRIMARY KEY, name, hired, pay, remote) WITHOUT ROWID;
    INSERT INTO staff VALUES (1, 'Ida, Sr.', '2015-03-01', '10.5', 'Y'), (2, 'Noor', NULL, 20, 'N'),
        (3, 'Zoë', '2019-01-02', '', 'N');
"""


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("staff.csv", TEXT),
        ("staff.csv", TEXT.replace("\n1", "\n,,,EUR,\n1")),
        ("staff.csv", TEXT.replace("Noor,,20", '"Noor","", " 20" ')),
        ("staff.csv.gz", gzip.compress(TEXT.encode())),
        ("staff.csv", "Staff list\n\n" + TEXT.replace("\n2", "\n,,,,\n2") + "Total,,,30.5,\n"),
        ("staff.csv", TEXT.replace("\n2", "\nid,name,hired,pay,remote\n2")),
        (
            "staff.csv",
            "".join(f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(TEXT.splitlines())),
        ),
        ("staff.txt", TEXT.replace(",", ";").replace("; ", ", ").replace("10.5", "10,5")),
        ("staff.tsv", TEXT.replace(",", "\t").replace("\t ", ", ")),
        (
            "staff.jsonl",
            "\n".join(
                json.dumps({key: value for key, value in record.items() if value is not None}, default=str)
                for record in RECORDS
            ),
        ),
        ("staff.json", json.dumps(RECORDS, default=str)),
    ],
)
def test_text_containers_give_the_same_table(tmp_path, name, content):
    assert read_classes(load_database(write_file(tmp_path / name, content))) == {"staff": EXPECTED}


def test_parquet_parts_are_one_table_with_their_partition_columns(tmp_path):
    for site, rows in (("north", slice(2)), ("south", slice(2, 3))):
        (directory := tmp_path / "staff" / f"site={site}").mkdir(parents=True)
        table = pa.Table.from_pylist(RECORDS).append_column("photo", pa.array([b"\xff"] * 3))
        pq.write_table(table[rows], directory / "part-0.parquet")
    for source in (tmp_path, tmp_path / "staff"):
        assert read_classes(database := load_database(source)) == {
            "staff": EXPECTED | {"site": ["north", "north", "south"]}
        }
        assert database.get_sources(0, pa.array([2]).to_numpy())[0][:2] == ("staff/site=south/part-0.parquet", 1)
    assert database.notes == ["staff.photo: 3 binary cells are skipped"]


def test_sheet_is_read_as_people_save_it(tmp_path):
    rows = [[None, *row[:2], None, *row[2:]] for row in (HEADER, *ROWS)]
    total = [None, "Total", None, None, None, 30.5]
    saved = [["Staff list"], [], *rows[:2], [], *rows[2:], [], total, [None, "Source: the payroll"]]
    database = load_database(write_workbook(tmp_path / "a.xlsx", staff=saved, empty=[], heading=[["Only a title"]]))
    assert read_classes(database) == {"staff": EXPECTED}
    assert database.tables["staff"].lines.tolist() == [4, 6, 7]
    assert len(database.notes) == 3


def test_formulas_have_their_cached_values_and_merged_cells_are_repeated(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "parts.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("A1:C1", "Parts")
        sheet.write_row("A2", ["name", "shelf", "cost"])
        sheet.write_column("A3", ["Nail", "Rope"])
        sheet.merge_range("B3:B4", "Top")
        sheet.write_formula("C3", "=2*3", value=6)
        sheet.write_formula("C4", "=1/0", value="#DIV/0!")
    parts = read_classes(load_database(tmp_path / "parts.xlsx"))["parts"]
    assert (parts["shelf"], parts["cost"]) == (["Top", "Top"], [6, None])


def test_second_table_on_a_sheet_is_refused(tmp_path):
    file = write_workbook(tmp_path / "a.xlsx", staff=[HEADER, *ROWS, [], ["team", "size"], ["Sales", 4]])
    with pytest.raises(InputError, match="sheet 'staff', row 6: 'team, size' looks like a second header"):
        load_database(file)


def test_row_that_only_resembles_a_total_is_an_entity(tmp_path):
    database = load_tables(tmp_path, firms="name,sales\nElm,5\nOak,7\nTotal,9\n")
    assert read_classes(database)["firms"]["self"] == ["Elm", "Oak", "Total"]


def test_unnamed_first_column_is_kept_unless_it_numbers_the_rows(tmp_path):
    assert read_classes(load_tables(tmp_path, fruit=",colour\napple,red\npear,green\n"))["fruit"]["self"] == [
        "apple",
        "pear",
    ]


def test_table_of_500_columns_is_read(tmp_path):
    lines = [
        [f"c{column}" for column in range(500)],
        *([str(row * column + 2) for column in range(500)] for row in (1, 2)),
    ]
    wide = read_classes(load_tables(tmp_path, wide="\n".join(map(",".join, lines))))["wide"]
    assert (len(wide), wide["c499"]) == (501, [501, 1000])


def test_sqlite_identifiers_views_blobs_and_invalid_text(tmp_path):
    script = """
        CREATE TABLE "a ""b""; DROP" ("select" TEXT, "x]y" BLOB, twice AS (length("select") * 2));
        INSERT INTO "a ""b""; DROP" VALUES (CAST(x'636166e9' AS TEXT), x'00ff');
        CREATE VIEW everyone AS SELECT * FROM staff;
    """
    file = write_sqlite(tmp_path / "a?b#c%20.db", STAFF_SQL + script)
    database = load_database(file)
    assert read_classes(database) == {
        "staff": EXPECTED,
        'a "b"; DROP': {"self": ["caf\ufffd"], "select": ["caf\ufffd"], "twice": [8]},
    }
    assert [word in note for word, note in zip(("view", "--encoding", "binary"), database.notes, strict=True)] == [
        True
    ] * 3
    classes = read_classes(load_database([set_encoding(StoragePath.from_path(file), "cp1252")]))
    assert (classes["staff"], classes['a "b"; DROP']["select"]) == (EXPECTED, ["café"])


@pytest.mark.parametrize("is_open", [False, True])
def test_sqlite_with_a_write_ahead_log_is_read_and_unchanged(tmp_path, is_open):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.sqlite")) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {STAFF_SQL}")
        if not is_open:
            connection.close()
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        assert read_classes(load_database(tmp_path)) == {"staff": EXPECTED}
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        names = [file.name for file in list_source_files(StoragePath.from_path(tmp_path))]
        assert names == ["a.sqlite", "a.sqlite-wal"][: 1 + is_open]


def test_locked_sqlite_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(write_sqlite(tmp_path / "a.sqlite", STAFF_SQL))) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match=r"a\.sqlite: .*database is locked; close the program"):
            load_database(tmp_path)


@pytest.mark.parametrize("size", [10, 200, 4096])
def test_corrupt_sqlite_file_is_refused(tmp_path, size):
    content = write_sqlite(tmp_path / "a.sqlite", STAFF_SQL).read_bytes()
    with pytest.raises(InputError, match=r"a\.sqlite: cannot read it as a SQLite database"):
        load_database(write_file(tmp_path / "a.sqlite", content[:size].ljust(len(content), b"\xff")))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xlsx": b"PK\3\4"}, "a.xlsx: cannot read it as a workbook"),
        ({"a.csv": "id,city\n1,Elm, Kent\n"}, "line 2: expected 2 fields"),
        ({"a.csv": "id,city\n1,Elm\n2,''\n"}, "line 3: the 'city' cell holds only a ditto mark"),
        ({"a.csv": b"id,city\n1,Caf\xe9\n"}, "line 2: this is not UTF-8 text.*--encoding"),
        ({"a.jsonl": '{"id": 1}\n[2]\n'}, "line 2: a row must be a JSON object"),
        ({"a.csv": "id,city\n1,Elm\n", "old/a.csv": "id,town\n1,Elm\n"}, "a.csv and old/a.csv hold different tables"),
        ({"notes.md": "text"}, "holds no file with the suffix of a table"),
    ],
)
def test_malformed_input_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_database(write_tables(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "options", "is_relational"),
    [
        ({"a.csv": "name,city,year,team\nAda,Elm,1,A\n"}, {}, True),
        ({"a.csv": "ship,port,year\nAuk,Elm,1820\nTern,Elm,1821\n"}, {}, True),
        ({"a.jsonl": '{"name": "Ada", "city": "Elm"}'}, {}, True),
        ({"a.csv": "ship,port,master\nAuk,Elm,Ada\n"}, {"kb_format": "table"}, True),
        ({"a.csv": "id,city\n1,Elm\n", "b.csv": "from,type,to\n1,call,1\n", "c.csv": "tag\nred\n"}, {}, True),
        ({"a.csv": "from,type,to\nAda,calls,Bo\n"}, {}, False),
        ({"a.csv": "name,city,year,team\nAda,Elm,1,A\n"}, {"key": "name"}, False),
    ],
)
def test_all_files_of_a_build_are_tables_or_none_is(tmp_path, files, options, is_relational):
    paths, options = list_source_files(StoragePath.from_path(write_tables(tmp_path, files))), Options(**options)
    formats = reconcile_formats(paths, [detect_source_format(path, options) for path in paths], options)
    assert [isinstance(input_format, RelationalFormat) for input_format in formats] == [is_relational] * len(files)


@pytest.mark.parametrize(
    "totals",
    [
        ("East Total,,,30,", "West Total,,,5,", "North Total,,,15,", "Grand Total,,,50,"),
        ("East,Subtotal,2024,30,0.4", "West,Subtotal,2024,5,0.3", "North,Subtotal,2024,15,0.9", ",Total,,50,-"),
    ],
)
def test_subtotals_are_no_entities(tmp_path, totals):
    text = (
        "region,item,year,net,margin\nEast,Nail,2024,10,0.2\nEast,Rope,2024,20,0.5\n{}\nWest,Nail,2024,5,0.3\n{}\n"
        "North,Total Care,2024,7,0.8\nNorth,Rope,2024,8,0.95\n{}\n{}\n"
    ).format(*totals)
    database = load_database(write_tables(tmp_path, {"a/sales.csv": text, "b/sales.csv": text}))
    assert read_classes(database)["sales"]["net"] == [10, 20, 5, 7, 8] * 2
    assert database.get_sources(0, pa.array([5]).to_numpy())[0][:2] == ("b/sales.csv", 2)
    assert database.notes[0] == "a/sales.csv, line 4: a total of the rows above it is no entity, nor are 3 later ones"


def test_subtotals_of_a_workbook_are_no_entities(tmp_path):
    rows = [["item", "net"], ["Nail", 1], ["Rope", 2], ["Subtotal", 3], [], ["Saw", 4], ["Axe", 6], ["Subtotal", 10]]
    sales = read_classes(load_database(write_workbook(tmp_path / "a.xlsx", sales=rows)))["sales"]
    assert sales["item"] == ["Nail", "Rope", "Saw", "Axe"]


def test_product_that_is_named_total_is_an_entity(tmp_path):
    text = "item,units\nNail,1\nRope,2\nTotal Care,3\nNail,5\nTotal Care,1\nRope,4\nTotal Care,2\nNail,1\n"
    assert read_classes(load_tables(tmp_path, sales=text))["sales"]["units"] == [1, 2, 3, 5, 1, 4, 2, 1]


def test_export_beside_its_database_is_refused(tmp_path):
    write_sqlite(tmp_path / "a.sqlite", STAFF_SQL)
    with pytest.raises(InputError, match=r"a\.sqlite and staff\.csv each hold 3 rows of 'staff'"):
        load_tables(tmp_path, staff=TEXT)


def test_json_integer_beyond_64_bits_is_text(tmp_path):
    file = write_file(tmp_path / "parts.jsonl", json.dumps({"serial": 10**25}))
    assert read_classes(load_database(file))["parts"]["serial"] == [str(10**25)]
