"""`hopgraph.open` and its Arrow, PyTorch and PyG views."""

import gc
import pickle
import shutil
import tempfile

import pytest
import torch
from torch_geometric.loader import DataLoader

import hopgraph
from hopgraph import InputError


@pytest.mark.parametrize("task", ["kb", "numeric", "multihop"])
def test_views_match_show(tiny_datasets, task):
    dataset, expected_rows = hopgraph.open(tiny_datasets[task]), list(hopgraph.show(tiny_datasets[task], split="train"))
    table, rows, graphs = dataset.table("train"), dataset.torch("train"), dataset.pyg("train")
    assert table.schema == dataset.schema
    assert table["id"].to_pylist() == [row["id"] for row in expected_rows] == [row["id"] for row in rows]
    assert rows.collate(list(rows))["question"] == [row["question"] for row in expected_rows]
    for graph, row in zip(graphs, expected_rows, strict=True):
        assert graph.validate() and graph.num_nodes == len(row["nodes"])
        assert graph.edge_index.T.tolist() == [[edge["source"], edge["target"]] for edge in row["edges"]]
        assert len(graph.edge_type) == graph.num_edges > 0
    batch = next(iter(DataLoader(graphs, batch_size=3)))
    assert batch.validate() and batch.id == table["id"].to_pylist()
    if task == "multihop":
        titles = {title for title, gold in zip(graphs[0].title, graphs[0].y, strict=True) if gold}
        assert titles == {fact["title"] for fact in rows[0]["supporting_facts"]}
    for name in dataset.side_tables:
        assert dataset.side_table(name).num_rows


def test_data_loader_workers_yield_each_row_once(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset = hopgraph.open(sample)
    rows, expected = dataset.torch("train", ["nodes", "id"]), dataset.table("train").to_pydict()
    loader = torch.utils.data.DataLoader(rows, 50, shuffle=True, num_workers=2, collate_fn=rows.collate)
    actual = [
        (name, nodes[:length].tolist())
        for batch in loader
        for name, nodes, length in zip(batch["id"], batch["nodes"], batch["nodes_lengths"], strict=True)
    ]
    assert sorted(actual) == sorted(zip(expected["id"], expected["nodes"], strict=True))
    assert pickle.loads(pickle.dumps(rows))[-1]["id"] == expected["id"][-1]  # As in spawned workers.
    assert list(tmp_path.glob("*.arrow"))
    del rows, loader
    gc.collect()
    assert not list(tmp_path.glob("*.arrow"))


def test_unknown_names_and_corrupt_shards_raise_input_error(tiny_datasets, tmp_path):
    dataset = hopgraph.open(shutil.copytree(tiny_datasets["kb"], tmp_path / "data"))
    (tmp_path / "data/dev/part-00000.parquet").write_bytes(b"")
    for call, message in [
        (lambda: dataset.table("test"), "has no 'test' split"),
        (lambda: dataset.torch("train", ["node"]), "unknown column 'node'"),
        (lambda: dataset.side_table("entity"), "choose from entities"),
        (lambda: dataset.pyg("dev"), "is damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
