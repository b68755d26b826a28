import json
import shutil
import socket
import time

import huggingface_hub
import pytest

from graphstore.io.hub import ModelResolutionError, resolve_files, resolve_model
from tests.helpers import write_file
from tests.mock_hub import serve_hub

NAME = "owner/model"
COMMON_FILES = {"config.json": b"{}", "tokenizer_config.json": b'{"do_lower_case": false}'}
FILES = COMMON_FILES | {"tokenizer.json": b"tokenizer", "model.safetensors": b"weights"}
INDEX = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode()
LAYOUTS = {
    "single": FILES,
    "sharded": COMMON_FILES
    | {"tokenizer.json": b"t", "model.safetensors.index.json": INDEX, "1.safetensors": b"1", "2.safetensors": b"2"},
    "vocabulary": {"config.json": b"{}", "vocab.json": b"v", "merges.txt": b"m", "model.safetensors": b"w"},
}


@pytest.fixture
def hub(tmp_path):
    with serve_hub(tmp_path / "home") as server:
        yield server


def read_files(model):
    return {path.name: path.read_bytes() for path in model.directory.iterdir()}


@pytest.mark.parametrize("sends_error_headers", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_cached_model_needs_no_request(hub, layout, sends_error_headers):
    hub.sends_error_headers = sends_error_headers
    commit = hub.publish(NAME, LAYOUTS[layout] | {"pytorch_model.bin": b"pickle", "modeling.py": b"code"})
    model = resolve_model(NAME)
    assert (model.commit, read_files(model)) == (commit, LAYOUTS[layout])
    hub.requests.clear()
    assert resolve_model(NAME) == resolve_model(NAME, commit) == model
    assert hub.requests == []


def test_model_cached_by_another_client_needs_no_request(hub):
    hub.publish(NAME, FILES)
    for filename in FILES:
        huggingface_hub.hf_hub_download(NAME, filename)
    hub.requests.clear()
    assert read_files(resolve_model(NAME)) == FILES
    assert hub.requests == []


def test_cached_listing_proves_that_a_file_is_absent(hub):
    hub.publish(NAME, files := LAYOUTS["vocabulary"])
    model = resolve_model(NAME)
    shutil.rmtree(model.directory.parents[1] / ".no_exist")
    listing = {"format_version": 1, "files": {name: {"size": 1, "blob_id": "0"} for name in files}}
    write_file(model.directory.parents[1] / "trees" / f"{model.commit}.json", json.dumps(listing))
    hub.disconnect()
    assert resolve_model(NAME) == model


@pytest.mark.parametrize(("layout", "filename"), [(layout, name) for layout in LAYOUTS for name in LAYOUTS[layout]])
def test_partly_cached_model_downloads_only_the_missing_file(hub, layout, filename):
    hub.publish(NAME, LAYOUTS[layout])
    path = resolve_model(NAME).directory / filename
    path.resolve().unlink()
    hub.error_status = 503
    with pytest.raises(ModelResolutionError, match="incomplete in the cache"):
        resolve_model(NAME)
    hub.error_status = None
    hub.requests.clear()
    assert read_files(resolve_model(NAME)) == LAYOUTS[layout]
    assert hub.list_downloads() == [filename]


def test_revision_is_requested_after_the_branch_moves(hub):
    old_commit = hub.publish(NAME, FILES)
    new_commit = hub.publish(NAME, FILES | {"model.safetensors": b"new"})
    assert resolve_model(NAME).commit == new_commit
    assert read_files(resolve_model(NAME, old_commit)) == FILES
    assert resolve_model(NAME).commit == new_commit
    with pytest.raises(ModelResolutionError, match=f"no config.json at revision {'0' * 40}"):
        resolve_model(NAME, "0" * 40)


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_http_error_is_not_retried(hub, status):
    hub.error_status = status
    with pytest.raises(ModelResolutionError, match=f"HTTP {status}"):
        resolve_model(NAME)
    assert len(hub.requests) == 1


def test_unreachable_hub_fails_without_backoff(hub):
    hub.disconnect()
    start_time = time.monotonic()
    with pytest.raises(ModelResolutionError, match=r"in the cache, and 127\.0\.0\.1 is unreachable"):
        resolve_model(NAME)
    assert time.monotonic() - start_time < 10


def test_silent_hub_fails_after_one_timeout(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    hub.disconnect()
    with socket.create_server(hub.server_address), pytest.raises(ModelResolutionError, match="ReadTimeout"):
        resolve_model(NAME)


def test_very_long_timeout_does_not_overflow(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    hub.publish(NAME, FILES)
    assert read_files(resolve_model(NAME)) == FILES


def test_offline_mode_sends_no_request(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelResolutionError, match="HF_HUB_OFFLINE"):
        resolve_model(NAME)
    assert hub.requests == []


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"model.safetensors.index.json": b'{"weight_map": {"a": "adapter_model.bin"}}'},
        {"config.json": b'{"transformers_weights": "adapter_model.bin"}', "model.safetensors": b"weights"},
    ],
)
def test_pickled_weights_are_refused_and_never_converted(hub, tmp_path, files):
    files = COMMON_FILES | {"pytorch_model.bin": b"pickle", "adapter_model.bin": b"pickle"} | files
    hub.publish(NAME, files)
    for filename, content in files.items():
        write_file(tmp_path / "local" / filename, content)
    for name in (NAME, str(tmp_path / "local")):
        with pytest.raises(ModelResolutionError, match="safetensors"):
            resolve_model(name)
    assert all("/resolve/" in path and not path.endswith(".bin") for _, path in hub.requests)


def test_named_files_are_downloaded_once(hub):
    files = {"models/a/1.pt": b"1", "models/b/2.pt": b"2"}
    commit = hub.publish(NAME, files, ref="v1")
    resolve_files(NAME, "v1", ["models/a/1.pt"])
    model = resolve_files(NAME, "v1", list(files))
    assert (model.commit, hub.list_downloads()) == (commit, list(files))
    with pytest.raises(ModelResolutionError, match=r"no models/3\.pt at revision v1"):
        resolve_files(NAME, "v1", [*files, "models/3.pt"])
    hub.requests.clear()
    assert resolve_files(NAME, "v1", list(files)) == resolve_files(NAME, commit, list(files)) == model
    assert hub.requests == []
