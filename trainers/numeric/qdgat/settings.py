"""The settings of `qdgat`, and its presets."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from graphstore.errors import get_registry_entry
from trainers.encoders.base import TextSettings
from trainers.model import get_default_device

_LARGE = {"encoder": "FacebookAI/roberta-large", "joint_layers": "all", "dropout": 0.1, "tune_embeddings": True}
PRESETS: dict[str, Mapping[str, object]] = {
    "cpu": {},
    "gpu": _LARGE | {"learning_rate": 3e-4},
    "paper": _LARGE
    | {
        "arithmetic": "signs",
        "hints": False,
        "comparison": False,
        "selection": False,
        "span_shapes": False,
        "recurrent_width": 0,
        "add_derivations": False,
        "graph_dropout": 0.15,
        "learning_rate": 1e-4,
        "weight_decay": 5e-5,
        "encoder_learning_rate": 1.5e-5,
        "epsilon": 1e-6,
        "steps": 24_000,
    },
}


class QdgatSettings(TextSettings):
    preset: str = Field(
        "cpu", description="cpu, gpu or paper: defaults of the other settings; chosen by device if unset"
    )
    encoder: str = Field("cross-encoder/ms-marco-MiniLM-L6-v2")
    joint_layers: Annotated[int, Field(ge=1)] | Literal["all", "half"] = Field(
        "half", description="top layers in which the passage attends to the question; lower ones are shared"
    )
    graph: bool = Field(True, description="false disables the graph layers")
    types: bool = Field(True, description="false keeps only the numbers, all joined by one relation")
    question_direction: bool = Field(True, description="false makes the graph's attention ignore the question")
    graph_steps: int = Field(4, ge=1, le=32, description="graph attention iterations")
    arithmetic: Literal["pairs", "signs"] = Field("pairs", description="the arithmetic head")
    hints: bool = Field(True, description="add token features: question overlap and number rank")
    comparison: bool = Field(True, description='enable the comparison module for "A or B" questions')
    selection: bool = Field(True, description="enable the module that counts nodes or selects one by rank")
    span_shapes: bool = Field(True, description="add span length and span type terms to the start and end scores")
    recurrent_width: int = Field(96, ge=0, description="hidden size of the LSTM after the graph; 0 disables it")
    add_derivations: bool = Field(True, description="sum over an answer's derivations; false takes the top head's best")
    graph_dropout: float = Field(0.0, ge=0, lt=1, description="dropout rate of the graph layers")

    batch_size: int = Field(16, ge=1)
    learning_rate: float = Field(5e-4, gt=0)
    steps: int = Field(6000, ge=1)
    dev_rows: int = Field(600, ge=1)

    @classmethod
    def create(cls, overrides: Mapping[str, object]) -> Self:
        preset = str(overrides.get("preset") or ("gpu" if get_default_device().type == "cuda" else "cpu"))
        return super().create({**get_registry_entry("preset", preset, PRESETS), **overrides, "preset": preset})
