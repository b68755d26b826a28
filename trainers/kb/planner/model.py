"""`planner`: writes a program for each question, and runs it on the whole KB."""

import random
from typing import TYPE_CHECKING, NotRequired, Self, TypedDict

import pyarrow as pa
import torch
from pydantic import Field

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.kb.programs.syntax import format_domain, format_program, parse_program
from graphstore.kb.typed.opening import open_database
from trainers.kb.planner.batching import Example, batch_traces, move_batch
from trainers.kb.planner.labels import read_labels, resolve_constants, select_programs
from trainers.kb.planner.negatives import create_answerable_example, hide_requirement
from trainers.kb.planner.network import PlannerNetwork
from trainers.kb.planner.parser import QuestionParser, Reading
from trainers.kb.planner.predictions import format_result
from trainers.kb.planner.weights import load_weights
from trainers.metrics.scoring import Prediction
from trainers.model import Model, ModelTables
from trainers.settings import Settings

if TYPE_CHECKING:
    from trainers.encoders.encoder import EncoderAssets


class PlannerSettings(Settings):
    encoder: str | None = Field(None, description="a hub model whose vectors are added to the shipped ones")
    dropout: float = Field(0.1, ge=0, lt=1, description="dropout rate")
    programs: int = Field(6, ge=1, description="most programs for each train question")
    hiding: float = Field(
        0.08, ge=0, le=1, description="fraction of questions that lose a column or value that they need"
    )

    batch_size: int = Field(16, ge=1)
    learning_rate: float = Field(6e-4, gt=0)
    steps: int = Field(400, ge=1)
    evaluations: int = Field(4, ge=1)
    dev_rows: int = Field(200, ge=1)


class PlannerAssets(TypedDict):
    programs: dict[str, list[str]]
    """The labels of each train question."""
    constants: list[tuple[str, float]]
    """The column and the value of each threshold that wording implies, such as that of a "major" city."""
    encoder: NotRequired[EncoderAssets]


class Planner(Model):
    """Training starts from the shipped weights, and leaves their text encoder unchanged."""

    settings_class = PlannerSettings
    settings: PlannerSettings
    assets: PlannerAssets
    task = "kb"
    needs_graph = False

    def __init__(self, settings: PlannerSettings, assets: PlannerAssets) -> None:
        super().__init__(settings, assets)
        self.network, self.hub_encoder = PlannerNetwork(settings.dropout), None
        if "encoder" in assets:
            from trainers.kb.planner.hub_encoder import HubEncoder

            self.hub_encoder = HubEncoder(assets["encoder"])
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.text_encoder.eval()
        return self

    @classmethod
    def create(cls, settings: Settings, dataset: Dataset, train: SplitReader) -> Self:
        assert isinstance(settings, PlannerSettings), "settings_class must derive from PlannerSettings"
        assets = PlannerAssets(programs={}, constants=[])
        if settings.encoder:
            from trainers.encoders.encoder import load_initial_encoder

            assets["encoder"], encoder_weights, _ = load_initial_encoder(settings.encoder, ())
        model = cls(settings, assets)
        model.network.load_state_dict(load_weights())
        if model.hub_encoder:
            model.hub_encoder.encoder.load_initial_weights(encoder_weights)
        if len(train):
            database = open_database(dataset)
            programs, constants = read_labels(dataset, database, train)
            programs = select_programs(
                QuestionParser(model.network.eval(), database, constants), programs, settings.programs
            )
            if not programs:
                raise InputError(f"no program over {dataset.root} gives the answer of any train question")
            schema = database.schema
            assets["programs"] = {
                text: [format_program(schema, item) for item in found] for text, found in programs.items()
            }
            assets["constants"] = [(format_domain(schema, domain), value) for domain, value in constants]
        return model.train()

    def bind(self, dataset: ModelTables) -> list[str]:
        database = open_database(dataset).load_arrays()
        constants = resolve_constants(database.schema, self.assets["constants"])
        self.parser = QuestionParser(self.network, database, constants, self.hub_encoder)
        return []

    def _create_example(self, text: str, generator: random.Random) -> Example | None:
        programs = [parse_program(self.parser.database.schema, item) for item in self.assets["programs"].get(text, ())]
        if not programs or not (question := self.parser.link_question(text)):
            return None
        hidden = generator.random() < self.settings.hiding and hide_requirement(question, programs, generator)
        return hidden or create_answerable_example(question, programs, generator)

    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        """A question that no program derives has a loss of 0."""
        generator = random.Random(int(torch.randint(2**31, ())))
        examples = {
            i: e for i, text in enumerate(rows["question"].to_pylist()) if (e := self._create_example(text, generator))
        }
        losses = self.network.heads.bias.sum().mul(0).repeat(rows.num_rows)
        if examples:
            encoding = self.parser.encode_questions([example.question for example in examples.values()])
            traces = move_batch(batch_traces(list(examples.values())), self.device)
            losses[list(examples)] = self.network.compute_loss(encoding, traces)
        return losses

    def format_reading(self, reading: Reading) -> Prediction:
        prediction = Prediction(top=None, answers=[], program=None, score=round(reading.score, 6))
        if reading.program and reading.result:
            prediction |= format_result(self.parser.database, reading.program, reading.result)
        if reading.abstention_reason:
            prediction["abstention_reason"] = reading.abstention_reason
        return prediction

    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        return [self.format_reading(self.parser.read_question(text)) for text in rows["question"].to_pylist()]
