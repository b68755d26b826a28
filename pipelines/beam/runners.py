"""Parses Beam's options, and validates them for the runner that they select."""

import importlib
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from pipelines.beam.stalls import read_timeout_minutes

# For these names Beam would download Prism, or run without the safety patches of `local.py`.
_LOCAL_RUNNERS = {"", "direct", "fnapi", "switchingdirect", "bundlebaseddirect"}
_INSTALLATION_OPTIONS = ("sdk_container_image", "extra_packages", "requirements_file", "setup_file")


def _parse_options(arguments: Sequence[str]) -> dict[str, object]:
    try:
        return PipelineOptions(list(arguments)).get_all_options()
    except SystemExit:
        raise InputError(f"Beam does not accept the options {' '.join(arguments)}") from None


def _get_runner_name(options: dict[str, object]) -> str:
    return str(options["runner"] or "").rpartition(".")[2].lower().removesuffix("runner")


def create_pipeline(arguments: Sequence[str], job_name: str) -> beam.Pipeline:
    options = _parse_options(arguments)
    defaults = ["--no_pipeline_type_check"]  # The stages are typed `Any`, and Beam parses its options for each check.
    if _get_runner_name(options) == "dataflow":
        # Dataflow refuses a name that is running, so a build cannot be submitted twice by mistake.
        defaults.append(f"--job_name={job_name}")
        if options["sdk_container_image"]:
            defaults.append("--sdk_location=container")
    try:
        return beam.Pipeline(options=PipelineOptions([*defaults, *arguments]))
    except ValueError as error:
        raise InputError(f"Beam refuses its options: {' '.join(str(error).split())}") from None


def _check_dataflow(options: dict[str, object], paths: Sequence[StoragePath]) -> None:
    if local_path := next((path for path in paths if path.is_local), None):
        raise InputError(f"Dataflow's workers cannot reach {local_path}; put the inputs and --out on gs://")
    if missing := [f"--{name}" for name in ("project", "region") if not options[name]]:
        raise InputError(f"Dataflow needs {' and '.join(missing)}")
    if not str(options["temp_location"] or options["staging_location"]).startswith("gs://"):
        # Beam would otherwise create a default bucket.
        raise InputError("Dataflow needs --temp_location=gs://BUCKET/PREFIX")
    if not any(options[name] for name in _INSTALLATION_OPTIONS):
        raise InputError("Dataflow's own image has no hopgraph; give --sdk_container_image, built from the Dockerfile")
    if options["template_location"]:
        raise InputError("a build is tied to its inputs' checksums, so it makes no Dataflow template")
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        raise InputError("Dataflow needs Google's libraries: pip install 'apache-beam[gcp]'") from None


def check_runner(arguments: Sequence[str], paths: Sequence[StoragePath], has_workers_flag: bool, no_wait: bool) -> bool:
    """Validate the Beam options `arguments`, and return whether they select a remote runner.

    `paths` are the inputs and the output directory. `has_workers_flag` and `no_wait` are the command's flags.
    """
    options = _parse_options(arguments)
    runner, endpoint = _get_runner_name(options), options["job_endpoint"]
    if options["streaming"]:
        raise InputError("a build is a batch job; drop --streaming")
    outlives_launcher = runner == "dataflow" or (
        endpoint not in (None, "embed") and options["environment_type"] != "LOOPBACK"
    )
    if no_wait and (runner in _LOCAL_RUNNERS or not outlives_launcher):
        raise InputError("--no-wait needs a job that outlives this command: Dataflow, or a --job_endpoint with workers")
    if runner in _LOCAL_RUNNERS:
        if endpoint or options["project"]:
            raise InputError("these options are for a remote runner, and none is named; add --runner")
        return False
    if has_workers_flag:
        raise InputError("--workers counts local processes; give the runner's own option, such as --num_workers")
    if runner == "portable" and not endpoint:
        raise InputError("PortableRunner needs --job_endpoint=HOST:PORT")
    if runner == "dataflow":
        _check_dataflow(options, paths)
    read_timeout_minutes()
    create_pipeline(arguments, "hopgraph")
    return True
