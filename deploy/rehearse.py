"""Run the Dockerfile's own steps without Docker, in a new virtual environment and an empty directory.

    python deploy/rehearse.py [--reuse] [--pin]

The base images, and the steps that need root (apt-get, useradd), are skipped.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CONSTRAINTS_FILE = REPOSITORY / "deploy" / "constraints.txt"
_PRIVILEGED_COMMANDS = ("apt-get", "useradd")
_UNPINNED_PACKAGES = re.compile(r"hopgraph|pip|triton|(cuda|nvidia)-.*")
"""Each build of torch selects its own CUDA packages, so a pin would exclude the other values of TORCH_INDEX."""
_SERVICE_MODULES = (
    "apache_beam.runners.worker.sdk_worker_main",
    "apache_beam.runners.dataflow.internal.apiclient",
    "ray.dashboard.modules.job.job_head",
    "trainers.ray.launch",
    "trainers.training.launch",
)


def read_instructions() -> Iterator[tuple[str, str]]:
    """Yield the keyword and the argument text of each Dockerfile instruction."""
    text = re.sub(r"^#.*\n", "", (REPOSITORY / "Dockerfile").read_text(), flags=re.MULTILINE).replace("\\\n", "")
    for line in filter(None, text.splitlines()):
        yield tuple(line.split(" ", 1))


def copy_sources(sources: list[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for source in (REPOSITORY / name for name in sources):
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)


def run_instructions(root: Path, reuse: bool) -> list[str]:
    """Execute the Dockerfile below `root`, and return the installed packages as `name==version`.

    With `reuse`, the packages of the running interpreter count as installed.
    """
    venv.create(root / "python", with_pip=not reuse, symlinks=True)
    bin_directory, working_directory, entry_point = root / "python" / "bin", root, []
    if reuse:
        (site,) = root.glob("python/lib/*/site-packages")
        (site / "reused.pth").write_text(sysconfig.get_path("purelib"))
        (bin_directory / "pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
        (bin_directory / "pip").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment |= {"PATH": f"{bin_directory}{os.pathsep}{os.defpath}", "PIP_QUIET": "1", "PIP_COMPILE": "0"}

    def run_command(*command: str) -> str:
        return subprocess.run(
            command, cwd=working_directory, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    for name, argument_text in read_instructions():
        arguments = [re.sub(r"(^|=)/(?=opt|home)", rf"\1{root}/", argument) for argument in shlex.split(argument_text)]
        if name in ("ARG", "ENV"):
            environment |= dict(argument.split("=", 1) for argument in arguments)
        elif name == "WORKDIR":
            working_directory = Path(arguments[0])
            working_directory.mkdir(parents=True)
        elif name == "COPY" and not argument_text.startswith("--from"):
            copy_sources(arguments[:-1], working_directory / arguments[-1])
        elif name == "RUN" and arguments[0] not in _PRIVILEGED_COMMANDS:
            print("RUN", " ".join(argument_text.split()), flush=True)
            run_command("sh", "-ec", argument_text)
        elif name == "ENTRYPOINT":
            entry_point = re.findall(r'"(.*?)"', argument_text.replace('"/opt', f'"{root}/opt'))
    print(run_command(*entry_point, "--version"), end="")
    import_check = f"import {', '.join(_SERVICE_MODULES)}; assert trainers.__file__.startswith({str(root)!r})"
    run_command(*entry_point, "python", "-c", import_check)
    environment.pop("PIP_QUIET")
    return run_command("pip", "list", "--format=freeze").split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reuse", action="store_true", help="count this Python's packages as installed")
    parser.add_argument(
        "--pin", action="store_true", help=f"write {CONSTRAINTS_FILE.name} again, with the newest versions"
    )
    options = parser.parse_args()
    header = "# The image's packages that ../constraints.txt lacks. Written by `python deploy/rehearse.py --pin`.\n"
    if options.pin:
        CONSTRAINTS_FILE.write_text(header)
    with tempfile.TemporaryDirectory(prefix="hopgraph-") as root:
        installed = run_instructions(Path(root), options.reuse)

    def parse_package_name(line: str) -> str:
        return re.sub(r"[-_.]", "-", line.partition("==")[0].lower())

    pinned = {
        parse_package_name(line)
        for file in (REPOSITORY / CONSTRAINTS_FILE.name, CONSTRAINTS_FILE)
        for line in file.read_text().splitlines()
    }
    unpinned = [
        line
        for line in installed
        if parse_package_name(line) not in pinned and not _UNPINNED_PACKAGES.fullmatch(parse_package_name(line))
    ]
    if options.pin:
        CONSTRAINTS_FILE.write_text(header + "".join(line + "\n" for line in unpinned))
    elif unpinned and not options.reuse:
        sys.exit(f"no constraints file pins {', '.join(unpinned)}; run deploy/rehearse.py with --pin")


if __name__ == "__main__":
    main()
