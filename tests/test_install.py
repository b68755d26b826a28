import os
import re
import shutil
import subprocess
import sys

from tests.helpers import REPOSITORY
from trainers.registry import MODELS


def test_demo_runs_from_wheel_outside_checkout(tmp_path):
    ignore = shutil.ignore_patterns(".*", "work", "hopgraph-demo", "*.egg-info", "__pycache__")
    source, site_directory = shutil.copytree(REPOSITORY, tmp_path / "source", ignore=ignore), tmp_path / "site"
    shutil.rmtree(source / "build", ignore_errors=True)
    offline_flags = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *offline_flags, source], cwd=tmp_path, check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline_flags, "--target", site_directory, *tmp_path.glob("*.whl")],
        check=True,
    )
    shutil.rmtree(source)
    assert sorted(path.name for path in site_directory.iterdir() if "-" not in path.name) == [
        "bin",
        "graphstore",
        "hopgraph",
        "pipelines",
        "trainers",
    ]

    run_options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(site_directory)},
        "capture_output": True,
        "text": True,
    }
    assert (
        str(site_directory)
        in subprocess.run([sys.executable, "-c", "import hopgraph; print(hopgraph.__file__)"], **run_options).stdout
    )
    demo = subprocess.run([sys.executable, site_directory / "bin/hopgraph", "demo"], timeout=600, **run_options)
    assert demo.returncode == 0, demo.stderr
    assert "test: 82 questions\nhits_at_1 " in demo.stdout
    assert demo.stdout.count("\nQ: ") == demo.stdout.count("\nA: ") == 4 * (len(MODELS) + 1)
    assert float(re.search(r"test: 60 questions\nem ([\d.]+)%", demo.stdout)[1]) > 70
    assert (tmp_path / "hopgraph-demo/kb/run/best.safetensors").is_file()
    assert "\nA: \n" not in demo.stdout and "   40 - 17 = 23" in demo.stdout
    report = (tmp_path / "hopgraph-demo/report.html").read_text()
    assert re.findall(r'<h1 class="task" id="(\w+)"', report) == [*MODELS, "database"]
    assert report.count("Training loss") == len(MODELS)
