import json
import shutil
import subprocess
import sys

import pytest

from hopgraph.cli.render import format_row
from tests.helpers import get_public_data, run_cli, write_file


def test_info_and_show_are_consistent(sample, capsys):
    info = json.loads(run_cli(capsys, "info", sample, "--json")[1])
    assert {"rows", "rejected", "mean_nodes", "mean_edges", "coverage"} <= info["splits"]["test"].keys()
    assert (info["task"], info["kb"]["triples"]) == ("kb", 558)
    assert info["fingerprint"] in run_cli(capsys, "info", sample)[1]
    rows = [json.loads(line) for line in run_cli(capsys, "show", sample, "--split", "test", "--json")[1].splitlines()]
    assert sum(len(row["nodes"]) for row in rows) / len(rows) == info["splits"]["test"]["mean_nodes"]
    row, edge = rows[3], rows[3]["edges"][0]
    text = run_cli(capsys, "show", sample, row["id"])[1]
    assert row["question"] in text.splitlines()[0]
    assert (
        f"{row['nodes'][edge['source']]['label']} --{edge['relation']}--> {row['nodes'][edge['target']]['label']}"
        in text
    )


def test_text_output_escapes_control_characters():
    row = {"id": "a", "split": "test", "question": "x\x1b[2J\ny", "answers": [], "nodes": [], "edges": []}
    assert format_row(row).splitlines()[0] == r"a (test): x\x1b[2J\ny"


@pytest.fixture(scope="module")
def bad_inputs(sample, walker_run, tmp_path_factory):
    """A directory that the commands below share, since none of them writes to it."""
    directory = tmp_path_factory.mktemp("bad-inputs")
    files = {
        "empty.txt": "",
        "comments.ttl": "# none\n",
        "kb.txt": "a|r|b\n",
        "q.txt": "[a]\tb\n",
        "header.txt": "question\tanswer\n",
    }
    for name, content in files.items():
        write_file(directory / name, content)
    for name, source in {"data": sample, "damaged": sample, "run": walker_run, "broken-run": walker_run}.items():
        shutil.copytree(source, directory / name)
    write_file(directory / "damaged/train/part-00000.parquet", "PAR1")
    write_file(directory / "broken-run/best.safetensors", "truncated")
    return directory


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build kb --kb empty.txt --out out", "empty.txt: the knowledge base holds no triples"),
        ("build kb --kb comments.ttl --out out", "comments.ttl: the knowledge base holds no triples"),
        ("build kb --kb kb.txt --train empty.txt --out out", "empty.txt holds no questions"),
        ("build kb --kb kb.txt --train header.txt --out out", "header.txt holds no questions"),
        ("build kb --kb absent.txt --out out", "absent.txt: no such file"),
        ("build kb --kb kb.txt --train . --out out", "a directory, not a file"),
        ("build kb --kb kb.txt --train kb.txt --out out", "kb.txt, line 1: 'a|r|b' fits no layout"),
        ("build kb --kb kb.txt --train q.txt --format drop --out out", "csv, metaqa, pathquestion"),
        ("build kb --train q.txt --out out", "needs a knowledge base"),
        ("build kb --kb kb.txt --hops 0 --out out", "--hops must be"),
        ("build kb --kb kb.txt --max-fanout many --out out", "--max-fanout"),
        ("build kb --kb kb.txt --train q.txt --split half --out out", "as in 8:1:1"),
        ("build kb --kb kb.txt --train q.txt --test q.txt --split 8:1:1 --out out", "so does --test"),
        ("build kb --kb kb.txt --out kb.txt", "is a file"),
        ("build kb --kb kb.txt --out out -- --runner=Nothing", "Beam refuses"),
        ("build kb --kb kb.txt", "--out"),
        ("info absent", "no such directory"),
        ("diff data absent", "no such directory"),
        ("diff data data --sample -1", "--sample must be"),
        ("show data nobody", "has no row 'nobody'"),
        ("show data --split valid", "it has train, dev, test"),
        ("show damaged", "train/part-00000.parquet has changed"),
        ("train damaged --out out", "train/part-00000.parquet has changed"),
        (
            "train data --model qdgat --out out --no-ray",
            "'qdgat' does not suit a kb data set; choose from walker, rdas",
        ),
        ("train data --set widht=3 --out out --no-ray", "unknown setting 'widht'; choose from"),
        ("train data --set width=wide --out out --no-ray", "setting width='wide'"),
        ("train data --set width --out out", "KEY=VALUE"),
        ("train data --workers 2 --no-ray --out out", "--no-ray"),
        ("train data --max-minutes 0 --out out", "--max-minutes"),
        ("train data --out data --no-ray", "not a hopgraph run"),
        ("evaluate data data", "not a run: it is a data set"),
        ("evaluate run q.txt", "is a file, not a data set"),
        ("build --kb kb.txt", "hopgraph build kb --kb"),
        ("evaluate run damaged --split train", "train/part-00000.parquet has changed"),
        ("evaluate broken-run", "best.safetensors is damaged"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(bad_inputs, monkeypatch, capsys, command, message):
    monkeypatch.chdir(bad_inputs)
    status, output, errors = run_cli(capsys, *command.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not (bad_inputs / "out").exists()


def test_malformed_turtle_error_reports_line_number(tmp_path, capsys):
    status, _, errors = run_cli(
        capsys, "build", "kb", "--kb", get_public_data("rdf/nobel-malformed.ttl"), "--out", tmp_path
    )
    assert (status, errors.count("\n")) == (2, 1)
    assert "nobel-malformed.ttl, line 41: " in errors


def test_worker_os_error_gives_one_line_and_status_1(tmp_path, capsys):
    file = write_file(tmp_path / "kb.txt", "a|r|b\n")
    status, _, errors = run_cli(capsys, "build", "kb", "--kb", file, "--out", file / "below")
    assert (status, errors.count("\n")) == (1, 1)
    assert "Not a directory" in errors


def run_python(code, **keywords):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **keywords)


def test_shadowed_package_raises_import_error(tmp_path):
    write_file(tmp_path / "pipelines/__init__.py", "")
    assert (
        "pipelines/__init__.py shadows hopgraph's own 'pipelines'" in run_python("import hopgraph", cwd=tmp_path).stderr
    )


def test_info_imports_no_engine(sample):
    code = f"from hopgraph.cli import main; import sys; main(['info', {str(sample)!r}]); print(*sys.modules)"
    modules = set(run_python(code).stdout.split())
    assert "graphstore.format.dataset" in modules
    assert not modules & {"apache_beam", "ray", "torch", "numba"}
