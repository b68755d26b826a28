import pytest

from graphstore.io.storage import StoragePath
from hopgraph import InputError
from pipelines.build.questions import read_records
from pipelines.kb.options import Options
from pipelines.kb.questions import find_mentions
from pipelines.kb.split_keys import get_split_group
from pipelines.kb.task import TASK
from pipelines.readers.inputs import FileSplit
from tests.helpers import get_public_data, write_file


def read_question_records(path, skip_bad=False):
    file = StoragePath.from_path(path)
    return list(read_records(TASK, FileSplit(file, TASK.question_layout(file, None), "train", 0), skip_bad))


@pytest.mark.parametrize(
    ("content", "topics", "answers"),
    [
        ("who made [Salt Road]\tA|B|A\n", ["Salt Road"], ["A", "B"]),
        (
            "\ufeffMy quiz\n\nQuestion\tAnswers\r\n\t\r\n who made [Salt Road] \t A | B \t\r\n",
            ["Salt Road"],
            ["A", "B"],
        ),
        ("when was [Dover, Again (Reel [2])] released\t1997", ["Dover, Again (Reel [2])"], ["1997"]),
        ("what came out in [1997]\tDover, Again (Reel [2])", ["1997"], ["Dover, Again (Reel [2])"]),
        ('"who made [Salt Road]"\t"A|B"', ["Salt Road"], ["A", "B"]),
        ('who made [Salt Road]\t"A, Jr.|B"', ["Salt Road"], ["A, Jr.", "B"]),
        ("what by [A] sold 1,000 copies", ["A"], None),
        ("who made [Reel ]2]\tA", ["Reel ]2"], ["A"]),
        ("what has [A] and [B] in it\tC", ["A", "B"], ["C"]),
        ("who made [Salt Road], the film?\n", ["Salt Road"], None),
        (" what is the Mill 's r ?\tA_(b)(A_(b)/C/)\tMill#r#A_(b)\n", ["Mill"], ["A_(b)", "C"]),
        (" what is the Mill 's r ?\t\tMill\n", ["Mill"], None),
        ('{"id": 7, "question": "who", "topics": ["A", "B"], "answers": [1.50, "007"]}', ["A", "B"], ["1.50", "007"]),
        ("who made Salt Road\tA|B\n", [], ["A", "B"]),
        ("who made Salt Road?\n", [], None),
        ("question,answer\nwho made [A],B\n", ["A"], ["B"]),
        ('[{"question": "who", "topics": ["A"]}]', ["A"], None),
        ('{"Question": "who made [A]", "ANSWER": "B"}', ["A"], ["B"]),
        ('{"question": "who", "topics": "A", "answers": []}', ["A"], None),
    ],
)
def test_question_formats_are_parsed(tmp_path, content, topics, answers):
    [record] = read_question_records(write_file(tmp_path / "questions.txt", content))
    assert (record["topics"], record["answers"]) == (topics, answers)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no questions"),
        ("\n \n", "holds no questions"),
        ("Salt Road|has_genre|Drama\n", "line 1: .* fits no layout"),
        ("Salt Road\thas_genre\tDrama\n", "line 1: .* fits no layout"),
        ("My quiz\nwho made A\tB\n", "line 1: 'My quiz' fits no layout; a table needs a header"),
        ("who made [A];B\n", "line 1: a tab must separate"),
        ("who made A    B\nWho made C? D|E\n", "line 1: a tab must separate .* not spaces"),
        ("who made [A]\tB\tC\n", "line 1: .* 3 columns"),
        ('{"question": "who", "graph": [["A", "r"]]}', "line 1: each entry of 'graph' must be three texts"),
        ('{"topics": ["A"]}', "line 1: 'question' is missing"),
        ('{"question": "who", "topics": ["A"]}\n{"question": ', "line 2: not one JSON object"),
        ('{"question": "who", "topics": [{"name": "A"}]}', "'topics' must be text"),
        ('{"question": "\\ud800", "topics": ["A"]}', "surrogate"),
        ('{"question": ' + "[" * 100_000, "nested too deeply"),
        ("[A] " + "x" * 10_000 + "\tB", "10,000 characters"),
        (" ".join(f"[{i}]" for i in range(65)) + "\tB", "up to 64 topics"),
    ],
    ids=range(16),
)
def test_malformed_question_file_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=f"questions.txt.*{message}"):
        read_question_records(write_file(tmp_path / "questions.txt", content))


@pytest.mark.parametrize(
    ("question", "name", "mention"),
    [
        ("is Salt Road long", "Salt Road", (3, 12)),
        ("İs salt road long", "Salt_Road", (3, 12)),
        ("the song of Song", "Song", (12, 16)),
        ("Reddish Red_Sea Red", "Red", (16, 19)),
        ("who made it", "Salt Road", (0, 0)),
    ],
)
def test_find_mentions_returns_span(question, name, mention):
    assert find_mentions(question, [name]) == {name: mention}


def test_mention_does_not_match_inside_another_topic():
    assert find_mentions("New York to York", ["York", "New York"]) == {"York": (12, 16), "New York": (0, 8)}


@pytest.mark.parametrize(("name", "count", "paths"), [("PQL-2H.txt", 1594, 584), ("PQL-3H.txt", 1031, 954)])
def test_pathquestion_has_expected_question_and_path_counts(name, count, paths):
    records = read_question_records(get_public_data(f"pathquestion/{name}"))
    assert (len(records), len({get_split_group(record, Options()) for record in records})) == (count, paths)
    assert all(record["mention_ends"][0] for record in records)
