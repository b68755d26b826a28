"""The embedding model, the embedding table and its search."""

import json
import runpy
import shutil
import sys

import numpy as np
import pytest

import hopgraph
from graphstore.corpus import vectors
from graphstore.corpus.vectors import VectorIndex, encode_vectors
from graphstore.errors import InputError
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.parts import list_parts
from pipelines.build import partitioning
from pipelines.multihop.corpus import embedding
from pipelines.multihop.options import DEFAULT_EMBEDDING_MODEL, Options
from pipelines.multihop.retrieval import embedder
from pipelines.multihop.retrieval.embedder import Embedder
from tests.embedding_model import save_embedding_model
from tests.helpers import format_json_lines, read_directory, run_command, write_file
from tests.mock_hub import serve_hub
from tests.pipelines.multihop.helpers import build, read_rows

NOTES = {
    "garage.md": "# Garage\n\nWe repair each car on Mondays.\n",
    "clinic.md": "# Clinic\n\nThe doctor sees staff weekly.\n\n## Hours\n\nFrom nine, in the garden.\n",
    "office.md": "# Office\n\nThe salary arrives monthly.\n\n## Lunch\n\nThere is bread.\n",
}
QUESTION = "Who can fix an automobile?"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("embedded")
    for name, content in NOTES.items():
        write_file(directory / "notes" / name, content)
    pages = [{"title": f"Page {index}", "text": f"A boat{' boat' * (index % 5)}."} for index in range(140)]
    write_file(directory / "notes/pages.jsonl", format_json_lines(pages))
    test = write_file(directory / "q.jsonl", format_json_lines([{"id": "q", "question": QUESTION}]))
    model = save_embedding_model(directory / "model")
    return {"corpus": directory / "notes", "test": test, "embedding_model": str(model), "lexical_only": False}


@pytest.fixture(scope="module")
def data(inputs):
    build(out := inputs["corpus"].parent / "data", workers=1, **inputs)
    return out


@pytest.fixture
def embedded_texts(monkeypatch):
    texts, embed_paragraph = [], Embedder.embed_paragraph
    monkeypatch.setattr(
        Embedder, "embed_paragraph", lambda self, text: texts.append(text) or embed_paragraph(self, text)
    )
    return texts


@pytest.mark.parametrize(("model_type", "pooling"), [("bert", "cls_token"), ("roberta", "mean_tokens")])
def test_quantized_encoder_matches_transformers(tmp_path, model_type, pooling):
    import torch
    import transformers

    model = Embedder(str(save_embedding_model(tmp_path, model_type, pooling, layer_scale=0.3)), None)
    reference = transformers.AutoModel.from_pretrained(tmp_path).eval()
    for text in ("", "repair the car", "doctor boat bread " * 30):
        states = reference(torch.tensor([model.transformer.tokenizer.encode(text).ids])).last_hidden_state[0].detach()
        expected = states[0] if pooling == "cls_token" else states.mean(dim=0)
        np.testing.assert_allclose(model.embed_paragraph(text), expected / expected.norm(), atol=0.03)


def test_paraphrase_is_retrieved_and_graph_comes_from_same_retriever(data, inputs, monkeypatch):
    monkeypatch.chdir(data.parent)
    results = hopgraph.retrieve(data, QUESTION, k=30)["results"]
    assert results[0]["file"] == "garage.md"
    assert [item["text"] for item in read_rows(data, "test")["q"]["paragraphs"]] == [item["text"] for item in results]


def test_output_is_identical_across_worker_counts(data, inputs, tmp_path):
    flags = ["--corpus", inputs["corpus"], "--test", inputs["test"], "--embedding-model", inputs["embedding_model"]]
    result = run_command("build", "multihop", *flags, "--out", tmp_path / "two", "--workers", 2)
    assert result.returncode == 0, result.stderr
    assert read_directory(tmp_path / "two") == read_directory(data)


def test_parts_align_with_paragraphs(data, inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 20_000)
    monkeypatch.setattr(embedding, "MIN_CHUNK_SIZE", 25)
    build(tmp_path / "parts", workers=1, **inputs)
    dataset = Dataset(tmp_path / "parts")
    sizes = [
        [part["rows"] for part in list_parts(dataset.files, path)]
        for path in (multihop.PARAGRAPHS, multihop.EMBEDDINGS)
    ]
    assert sizes[0] == sizes[1] and len(sizes[0]) > 1
    assert dataset.side_table(multihop.EMBEDDINGS) == Dataset(data).side_table(multihop.EMBEDDINGS)


def test_reuse_embeds_only_changed_paragraphs(data, inputs, tmp_path, embedded_texts, caplog):
    shutil.copytree(inputs["corpus"], tmp_path / "notes")
    write_file(tmp_path / "notes/clinic.md", NOTES["clinic.md"].replace("nine", "ten"))
    edited = inputs | {"corpus": tmp_path / "notes", "workers": 1}
    build(tmp_path / "reused", reuse=data, **edited)
    assert embedded_texts == ["Clinic / Hours\nFrom ten, in the garden."]
    assert "reused 144 embeddings" in caplog.text
    build(tmp_path / "fresh", **edited)
    assert read_directory(tmp_path / "reused") == read_directory(tmp_path / "fresh")


@pytest.mark.parametrize("change", ["model", "damage"])
def test_reuse_ignores_embeddings_of_other_model_or_damaged_file(data, inputs, tmp_path, embedded_texts, change):
    shutil.copytree(data, tmp_path / "old")
    if change == "model":
        inputs = inputs | {"embedding_model": str(save_embedding_model(tmp_path / "model", seed=1))}
    else:
        write_file(tmp_path / "old" / multihop.EMBEDDINGS, b"damaged")
    build(tmp_path / "new", reuse=tmp_path / "old", workers=1, **inputs)
    assert len(embedded_texts) == 145


def test_changed_local_model_is_refused(data, tmp_path, monkeypatch):
    monkeypatch.chdir(save_embedding_model(tmp_path / "model", seed=1).parent)
    with pytest.raises(InputError, match="differ from those that the data set was built with"):
        hopgraph.retrieve(data, QUESTION)


def test_revision_of_local_model_follows_its_weights_and_pooling(tmp_path):
    revisions = set()
    for changes in ({}, {"pooling": "cls_token"}, {"seed": 1}):
        options = Options(embedding_model=str(save_embedding_model(tmp_path, **changes)))
        revisions.add(embedder.get_model_versions(options)["embedding_revision"])
    assert len(revisions) == 3


def test_telemetry_is_disabled_before_onnx_runtime_is_imported(tmp_path, monkeypatch):
    write_file(tmp_path / "onnxruntime.py", "import os\nSETTING = os.environ.get('ORT_DISABLE_TELEMETRY')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # Restores the present state afterwards.
    del sys.modules["onnxruntime"]
    assert runpy.run_path(embedder.__file__.replace("embedder.py", "transformer.py"))["onnxruntime"].SETTING == "1"


def test_hub_revision_is_pinned_and_missing_model_names_the_flag(inputs, tmp_path):
    keywords = {"corpus": inputs["corpus"], "lexical_only": False, "workers": 1}
    embedder._create_embedder.cache_clear()
    with serve_hub(tmp_path / "home") as hub:
        with pytest.raises(InputError, match=r"cannot load the embedding model .* --lexical-only"):
            build(tmp_path / "data", **keywords)
        commit = hub.publish(DEFAULT_EMBEDDING_MODEL, read_directory(save_embedding_model(tmp_path / "model")))
        assert build(tmp_path / "data", **keywords)["versions"]["embedding_revision"] == commit
        hub.publish(DEFAULT_EMBEDDING_MODEL, read_directory(save_embedding_model(tmp_path / "other", seed=1)))
        (next((tmp_path / "home").glob("hub/models--*")) / "refs/main").unlink()
        embedder._create_embedder.cache_clear()
        hub.requests.clear()
        assert hopgraph.retrieve(tmp_path / "data", QUESTION)["results"][0]["file"] == "garage.md"
        assert not hub.requests
    embedder._create_embedder.cache_clear()


@pytest.mark.parametrize(
    ("path", "config", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "its pooling is max_tokens"),
        ("config.json", {"model_type": "mpnet"}, "its model_type is 'mpnet'"),
    ],
)
def test_unsupported_model_is_refused_before_any_output(inputs, tmp_path, path, config, message):
    write_file(save_embedding_model(tmp_path / "model") / path, json.dumps(config))
    with pytest.raises(InputError, match=message):
        build(tmp_path / "data", **inputs | {"embedding_model": str(tmp_path / "model")})
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("max_exact_rows", [5000, 10])
def test_search_matches_exhaustive_ranking(monkeypatch, max_exact_rows):
    monkeypatch.setattr(vectors, "MAX_EXACT_ROWS", max_exact_rows)
    monkeypatch.setattr(vectors, "RESCORED_ROWS", 600)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3000, 100)) + rng.normal(size=100)
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    index = VectorIndex(encode_vectors(points))
    overlaps = [len({*index.search(query, 10)} & {*np.argsort(-points @ query)[:10]}) for query in points[:20]]
    assert np.mean(overlaps) > (9.7 if max_exact_rows > len(points) else 8)
    assert len(VectorIndex(encode_vectors(points[:3])).search(points[0], 10)) == 3
