"""The format detector reads a table correctly, or refuses it with the cause and the flag that resolves it."""

import re

import pytest

from hopgraph import InputError
from pipelines.readers.cells import SEPARATORS
from tests.helpers import ReadAsTableError, get_public_data, read_file_triples, write_file
from tests.pipelines.kb.test_questions import read_question_records

separators = pytest.mark.parametrize("separator", SEPARATORS.values(), ids=SEPARATORS)


def write_table(directory, rows, separator=",", name="table.csv"):
    """In `rows`, a slash with spaces around it ends a line and a comma stands for `separator`."""
    return write_file(
        directory / name, re.sub(" /(?= )", "\n", rows).replace("\n ", "\n").replace(",", separator) + "\n"
    )


@separators
@pytest.mark.parametrize("name", ["table.csv", "table.txt"])
@pytest.mark.parametrize(
    "rows",
    [
        "City/Town,Country,Population / Paris,France,2100000 / Lyon,France,520000",
        "city/town,country,population / paris,france,2100000 / lyon,france,520000",
        "0,1,2 / Ida,manages,Bram / Bram,manages,Cora",
        "1,2,3 / Ida,manages,Bram / Bram,manages,Cora",
        "V1,V2,V3 / Ida,manages,Bram / Bram,manages,Cora",
        "Column1,Column2,Column3 / Ida,manages,Bram / Bram,manages,Cora",
        "Employee,reports_to,Team / Ada,Bo,Sales / Bo,Cy,Sales",
        "Ship 2,Built in,Sold to / Auk,Elm,Ada / Tern,Oak,Bo",
        "Stadt,Land,Fluss / Paris,Frankreich,Seine",
        "城市,国家,人口 / 巴黎,法国,2100000 / 里昂,法国,520000",
        "Employee,Manager,Role / Ada,Bob,Engineer / Bob,Cy,Manager / Di,Bob,Employee",
        "Subjekt,prädikat,Objekt / Ada,wohnt,Oslo / Bob,wohnt,Rome",
        "sujet,predicat,objet / Ada,born_in,Oslo / Bob,born_in,Rome",
        "id,first_name,city / 1,ada,Oslo / 2,bo,Porto",
    ],
)
def test_header_is_not_read_as_triple(tmp_path, rows, separator, name):
    with pytest.raises((InputError, ReadAsTableError)) as raised:
        read_file_triples(write_table(tmp_path, rows, separator, name))
    if raised.type is ReadAsTableError:
        assert ",".join(raised.value.args[0]) == rows.partition(" / ")[0]
    else:
        raised.match(r"line 1: .*--key COLUMN.*--columns.*--kb-format table")


@separators
@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ("Runa,Tarvik,lives_in / Olin,Tarvik,lives_in / Runa,Kiln Co,works_at", "subject=1,relation=3,object=2"),
        ("Runa,Olin,Knows / Olin,Imke,Knows / Imke,Tove,Knows", "subject=1,relation=3,object=2"),
        ("runa,tarvik,lives_in / olin,lunde,lives_in / imke,osby,lives_in", "subject=1,relation=3,object=2"),
        (
            "lives_in,Runa,Tarvik / lives_in,Olin,Lunde / works_at,Runa,Bank / works_at,Tove,Kiln",
            "subject=2,relation=1,object=3",
        ),
    ],
)
def test_relation_in_another_column_is_refused_until_the_columns_are_numbered(tmp_path, rows, columns, separator):
    file = write_table(tmp_path, rows, separator, "kb.txt")
    with pytest.raises(InputError, match=f"line 1: .*give --columns {columns} if it is"):
        read_file_triples(file)
    triples, _ = read_file_triples(file, columns=columns)
    assert len(triples) == rows.count(" / ") + 1
    assert {relation for _, relation, _ in triples} <= {"lives_in", "works_at", "Knows"}


@separators
@pytest.mark.parametrize(
    "rows",
    [
        "Ada,born_in,Oslo / Ada,lives_in,Bergen",
        "Ada,City,Oslo / Bo,City,Porto",
        "ada,knows,bo / ada,likes,cy / ada,hates,di",
        "Salt Road,release_year,1997 / Dover,has_tags,harbour",
        "Ada,LIVES_IN,Oslo / Bo,WORKS_AT,Bank",
        "/m/01,/people/person/gender,/m/05 / /m/02,/people/person/gender,/m/05",
        "7,0,8 / 8,0,9 / 9,1,7",
    ],
)
def test_headerless_triples_are_read(tmp_path, rows, separator):
    expected = [tuple(row.split(",")) for row in rows.split(" / ")]
    assert read_file_triples(write_table(tmp_path, rows, separator)) == (expected, [])


def test_numbers_name_the_columns_of_a_numbered_header(tmp_path):
    file = write_table(tmp_path, "0,1,2 / Ida,manages,Bram")
    assert read_file_triples(file, columns="subject=0,relation=1,object=2")[0] == [("Ida", "manages", "Bram")]
    file = write_table(tmp_path, "1,2,3 / Ida,manages,Bram")
    assert read_file_triples(file, columns="subject=1,relation=2,object=3")[0] == [("Ida", "manages", "Bram")]


def test_column_numbers_do_not_apply_to_a_file_with_a_usual_header(tmp_path):
    file = write_table(tmp_path, "subject,relation,object / Ida,manages,Bram")
    assert read_file_triples(file, columns="subject=1,relation=3,object=2")[0] == [("Ida", "manages", "Bram")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("edges.csv", "Source,Target,Type,Id,Label,Weight\nIda,Bram,Directed,0,manages,1\n"),
        ("edges.csv", "Source;Target;Type;Weight\nIda;Bram;Undirected;1\n"),
        ("mail.csv", "from,to,subject,type\nIda,Bram,Lunch,invitation\n"),
        ("edges.jsonl", '{"source": "Ida", "target": "Bram", "type": "Directed", "label": "manages"}\n'),
    ],
)
def test_generic_type_column_is_not_taken_for_the_relation(tmp_path, name, content):
    with pytest.raises(InputError, match="--columns subject=COLUMN"):
        read_file_triples(write_file(tmp_path / name, content))


def test_edge_list_is_read_with_its_relation_column(tmp_path):
    file = write_table(tmp_path, "Source,Target,Type,Label / Ida,Bram,Directed,manages")
    assert read_file_triples(file, columns="relation=Label")[0] == [("Ida", "manages", "Bram")]
    file = write_table(tmp_path, "source,target,type,weight / Ida,Bram,manages,1")
    assert read_file_triples(file)[0] == [("Ida", "manages", "Bram")]


@separators
@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("name,city / Ada Fenn,Oslo /  / name,team / Bo Lund,Sales", 4),
        ("name,city / Ada Fenn,Oslo / NAME,team / Bo Lund,Sales", 3),
        ("name,city / Ada Fenn,Oslo / team,name / Sales,Bo Lund", 3),
        ("name,team / Ada Fenn,Sales /  / team,building / Sales,Old Mill", 4),
        ("name,city / Ada Fenn,Oslo / , / Prices, / product,maker / Kiln,Weir", 5),
        ("Name,City / Ada Fenn,Oslo /  / Product,Price / Kiln,40", 4),
        ("name,city / Ada Fenn,Oslo /  / Product,Price / Kiln,40", 4),
        ("Name,All / Year,2024 /  / Name,Head / Payments,Ida Fenn", 4),
        ("Name,All /  / Name,Head,Floor / Payments,Ida Fenn,2", 3),
        ("product,price / Kiln,40 /  / name,city / Ada Fenn,Oslo", 1),
    ],
)
def test_second_table_is_refused(tmp_path, rows, line, separator, skip_bad):
    with pytest.raises(InputError, match=f"line {line}: .* looks like a"):
        read_file_triples(write_table(tmp_path, rows, separator), skip_bad, key="name")


@separators
@pytest.mark.parametrize(
    "rows",
    [
        "Name,City,Year / Ada,Oslo,2012 /  / Bo,Porto,2014",
        "Name,City,Year /  / Ada,Oslo,2012 /  / Bo,Porto,2014 / ,,",
        "Staff,, / Region,North / Exported,2024-01-05 /  / Name,City,Year / Ada,Oslo,2012 / Bo,Porto,2014",
        "Name,City,Year / Ada,Oslo,2012 / name,city,YEAR / Bo,Porto,2014",
        "Name,City,Year / ---,---,--- / Ada,Oslo,2012 / Bo,Porto,2014",
        'Name,City,Year / "Ada" , "Oslo" , "2012" / Bo,Porto,2014',
    ],
)
def test_sheet_formatting_does_not_change_triples(tmp_path, rows, separator):
    expected = [("Ada", "City", "Oslo"), ("Ada", "Year", "2012"), ("Bo", "City", "Porto"), ("Bo", "Year", "2014")]
    assert read_file_triples(write_table(tmp_path, rows, separator), key="name") == (expected, [])


def test_rows_that_resemble_a_header_or_stray_quotes_are_data(tmp_path):
    assert len(read_file_triples(write_table(tmp_path, "Title,Year / Jaws,1975 / Title,2015"), key="title")[0]) == 2
    file = write_table(tmp_path, "Name,Team,Age / Ada,Core,31 / ,, / Cy,Ops, / Di,Ops,25")
    assert len(read_file_triples(file, key="name")[0]) == 5
    file = write_table(tmp_path, 'name,address / Ada,"1 Main St / Oslo,Norway"')
    assert read_file_triples(file, key="name")[0] == [("Ada", "address", "1 Main St\nOslo,Norway")]
    file = write_file(tmp_path / "signs.json", '[{"name": "quote", "sign": "\\""}]')
    assert read_file_triples(file, key="name")[0] == [("quote", "sign", '"')]


def test_entity_may_have_the_name_of_a_column(tmp_path):
    file = write_table(tmp_path, "City,Oslo,Porto / Oslo,0,5 /  / Porto,5,0")
    assert len(read_file_triples(file, key="city")[0]) == 4


@separators
def test_concatenated_triples_repeat_their_header(tmp_path, separator):
    file = write_table(
        tmp_path, "subject,relation,object / Ada,city,Oslo / Subject,Relation,Object / Bo,city,Porto", separator
    )
    assert read_file_triples(file) == ([("Ada", "city", "Oslo"), ("Bo", "city", "Porto")], [])
    file = write_table(
        tmp_path, "subject,relation,object / Ada,city,Oslo / head,tail,relation / Bo,Porto,city", separator
    )
    with pytest.raises(InputError, match=r"line 3: .* second header"):
        read_file_triples(file)
    file = write_table(tmp_path, "Ada,city,Oslo / subject,relation,object / Bo,city,Porto", separator)
    with pytest.raises(InputError, match=r"line 1: .* the header is on line 2"):
        read_file_triples(file)


@separators
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("name,team,city / Bo Lund,Sales,Porto / Ada Fenn,Oslo", "line 3: expected 3 fields .* found 2"),
        ('name,team,city / Ida,Payments,Oslo / Bram,",Porto / Cora,",Ghent', "line 3: .* ditto"),
        ('name,city,team / Ida,Oslo,Payments / Bram,Porto," / Cora,Ghent,"', "line 3: .* ditto"),
        ('name,team,city / Ida,Payments,Oslo / Bram,"""",Porto', "line 3: .* ditto"),
        ("name,team,city / Ida,Payments,Oslo / Bram,\u3003,Porto", "line 3: .* ditto"),
        ('name,team,city / Ida,Payments,Oslo / Bram,",Porto', "line 3: .* does not close"),
        ('name,size,city / Ida,"Big,Oslo / Bram,12",Porto', "line 2: .* stray quotes"),
        ('name,nickname / Mast,"the \\"Long\\" one"', "line 2: .* must be doubled"),
    ],
)
def test_malformed_row_is_refused(tmp_path, rows, message, separator):
    with pytest.raises(InputError, match=message):
        read_file_triples(write_table(tmp_path, rows, separator), key="name")


def test_backslash_escapes_in_triples_are_refused(tmp_path):
    file = write_table(tmp_path, 'subject,relation,object / Mast,nickname,"the \\"Long\\" one" / Hull,length,"40 ft"')
    with pytest.raises(InputError, match=r"line 2: .* must be doubled"):
        read_file_triples(file)
    triples, [skipped] = read_file_triples(file, skip_bad=True)
    assert (triples, skipped["line"]) == ([("Hull", "length", "40 ft")], 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "What is asked,Expected reply\nWho leads the team?,Ada\n", "line 1: .* fits no layout"),
        ("q.txt", "Ada Fenn\tWho leads Sales?\nBo Lund\tWho leads Legal?\n", "line 1: .* fits no layout"),
        ("q.csv", "id,question,answer\n1,Who is it?,Ada\nWho else?,Bo\n", "line 3: expected 3 fields"),
        ("q.csv", "question,answer\nWho is it?,Ada\nanswer,question\nBo,Who else?\n", "line 3: .* second header"),
    ],
)
def test_misaligned_questions_are_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_question_records(write_file(tmp_path / name, content))


def test_question_row_may_omit_other_cells(tmp_path):
    file = write_file(tmp_path / "q.csv", "question,answer\nWho is it?,Ada\nWho else?\nquestion,answer\n")
    assert [record["answers"] for record in read_question_records(file)] == [["Ada"], None]


@pytest.mark.parametrize("path", ["metaqa/kb.txt", "pathquestion/PQL2-KB.txt", "pathquestion/PQL3-KB.txt"])
def test_public_triples_need_no_flag(path):
    file = get_public_data(path)
    assert len(read_file_triples(file)[0]) == len(file.read_bytes().splitlines())
