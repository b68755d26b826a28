"""Base class of the KB models: the vocabulary, relation matching by name, and decoding of node scores."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import ClassVar, Self, TypedDict

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field

from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.text.english import FUNCTION_WORDS
from graphstore.text.naming import split_name_words
from trainers.kb.batching import Graphs
from trainers.kb.vectors import load_vectors
from trainers.kb.words import PAD, SPECIAL_WORDS, UNKNOWN, Vocabulary, question_words
from trainers.metrics.scoring import Prediction
from trainers.model import Model, ModelTables
from trainers.settings import Settings

UNSEEN_RELATION = -1


class KbSettings(Settings):
    ENCODER_SETTING = "word_vectors"

    width: int = Field(64, ge=2, le=4096, description="hidden size")
    dropout: float = Field(0.1, ge=0, lt=1, description="dropout of word vectors")
    word_dropout: float = Field(
        0.05, ge=0, lt=1, description="fraction of question words replaced by <unknown> in training"
    )
    max_words: int = Field(20_000, ge=1, description="vocabulary size, excluding the words of relation names")
    word_vectors: str | None = Field(None, description="initial embeddings: a GloVe-format file or a hub model")


class KbAssets(TypedDict):
    hops: int
    relation_ids: list[str]
    relation_labels: list[str]
    word_width: int
    words: list[str]


class KbModel(Model):
    """A model with word embeddings. Shapes use B graphs, N nodes and T words per question."""

    settings: KbSettings
    assets: KbAssets
    task = "kb"
    reads_relation_names: ClassVar[bool] = False
    """Whether the model supports a KB with only unseen relations, if some words of their names are known."""

    def __init__(self, settings: KbSettings, assets: KbAssets) -> None:
        super().__init__(settings, assets)
        self.vocabulary = Vocabulary(assets["words"])
        self.words = torch.nn.Embedding(len(self.vocabulary), assets["word_width"], padding_idx=PAD)

    @classmethod
    def list_entity_words(cls, settings: KbSettings, dataset: Dataset) -> Iterable[str]:
        """Return the words of entity names in `dataset` that the vocabulary needs, most frequent first."""
        return ()

    @classmethod
    def create(cls, settings: Settings, dataset: Dataset, train: SplitReader) -> Self:
        assert isinstance(settings, KbSettings), "settings_class must derive from KbSettings"
        word_counts: Counter[str] = Counter()
        for rows in train.read_row_groups(["question", "mention_starts", "mention_ends"]):
            for question, starts, ends in zip(*rows.to_pydict().values(), strict=True):
                word_counts.update(question_words(question, list(zip(starts, ends, strict=True))))
        relations = dataset.side_table(kb.RELATIONS)
        frequent_words = [*(word for word, _ in word_counts.most_common()), *cls.list_entity_words(settings, dataset)]
        relation_words = [word for label in relations["label"].to_pylist() for word in split_name_words(label)]
        words = list(dict.fromkeys([*SPECIAL_WORDS, *relation_words, *frequent_words[: settings.max_words]]))
        vectors = load_vectors(settings.word_vectors, words[len(SPECIAL_WORDS) :]) if settings.word_vectors else None
        assets: KbAssets = {
            "hops": dataset.manifest["options"]["hops"],
            "relation_ids": relations["id"].to_pylist(),
            "relation_labels": relations["label"].to_pylist(),
            "word_width": settings.width if vectors is None else vectors.shape[1],
            "words": words,
        }
        model = cls(settings, assets)
        if vectors is not None:
            model.words.weight.data[len(SPECIAL_WORDS) :] = vectors
        return model

    def bind(self, dataset: ModelTables) -> list[str]:
        self.entities = dataset.side_table(kb.ENTITIES).combine_chunks()
        self.has_iris = not self.entities["id"].equals(self.entities["label"])
        relations = dataset.side_table(kb.RELATIONS)
        self.relation_labels: list[str] = relations["label"].to_pylist()
        ids = relations["id"].to_pylist()
        trained_index_by_id = {name: index for index, name in enumerate(self.assets["relation_ids"])}
        self.trained_relations = np.array([trained_index_by_id.get(name, UNSEEN_RELATION) for name in ids])
        unseen = [name for name in ids if name not in trained_index_by_id]
        words = (
            word for label in self.relation_labels for word in split_name_words(label) if word not in FUNCTION_WORDS
        )
        if len(unseen) == len(ids) and not (self.reads_relation_names and any(map(self.vocabulary.has_word, words))):
            raise InputError(
                f"the run does not suit {dataset.root}: they share no relation "
                f"(the run has {self.assets['relation_ids'][0]!r}, the data set {ids[0]!r})"
            )
        return [f"{len(unseen)} of the relations are new to the run, such as {unseen[0]!r}"] if unseen else []

    def tensor(self, array: np.ndarray, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        """Convert `array` to a tensor of `dtype` on the model's device."""
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.device, dtype)

    def embed_question(self, words: torch.Tensor) -> torch.Tensor:
        """Map the word ids `words` [B, T] to [B, T, word_width], with dropout in training."""
        if self.training:
            is_dropped = torch.rand(words.shape, device=words.device) < self.settings.word_dropout
            words = words.masked_fill(is_dropped & (words >= len(SPECIAL_WORDS)), UNKNOWN)
        return torch.nn.functional.dropout(self.words(words), self.settings.dropout, self.training)

    def run_lstm(self, lstm: torch.nn.LSTM, vectors: torch.Tensor) -> torch.Tensor:
        """Run the batch-first `lstm` on `vectors` [B, T, input_size] in float32. Return [B, T, hidden_size]."""
        # The LSTM is a small fraction of the compute, and many CPUs have no bf16 kernel for it.
        with torch.autocast(self.device.type, enabled=False):
            return lstm(vectors.float())[0]

    def average_word_vectors(self, word_ids: torch.Tensor) -> torch.Tensor:
        """Map `word_ids` [names, words] to mean embeddings [names, word_width], ignoring padding."""
        return torch.nn.functional.embedding_bag(word_ids, self.words.weight, mode="mean", padding_idx=PAD)

    def sum_by_graph(self, graphs: Graphs, values: torch.Tensor) -> torch.Tensor:
        """Sum `values` [N] over the nodes of each of `graphs`. Return [B]."""
        return values.new_zeros(len(graphs)).index_add(0, self.tensor(graphs.owners), values)

    def get_entity_names(self, entities: np.ndarray, column: str = "label") -> list[str]:
        """Return the `column` values, `label` or `id`, of the entity indices `entities`."""
        return self.entities[column].take(pa.array(entities)).to_pylist()

    def predictions(
        self, graphs: Graphs, scores: np.ndarray, probabilities: np.ndarray, chosen: np.ndarray, explain: bool
    ) -> tuple[list[Prediction], list[np.ndarray]]:
        """Return each graph's prediction, and the indices of its answer nodes, best first.

        Args:
            graphs: The batch.
            scores: [N], which rank the nodes.
            probabilities: [N], of which the top node's is reported as `score`.
            chosen: [N], true for the predicted answers.
            explain: Whether to add the entities' names and the score.
        """
        ranges = itertools.pairwise(graphs.node_offsets.tolist())
        top_nodes = np.array([start + scores[start:end].argmax() for start, end in ranges], np.int64)
        nodes = np.flatnonzero(chosen)
        nodes = nodes[np.lexsort((-scores[nodes], graphs.owners[nodes]))]
        offsets = graphs.owners[nodes].searchsorted(np.arange(len(graphs) + 1))
        answer_ranges = list(itertools.starmap(slice, itertools.pairwise(offsets.tolist())))
        # Names are looked up once per batch. The top nodes follow the answers.
        entities = graphs.entities[np.append(nodes, top_nodes)]
        labels = self.get_entity_names(entities) if explain else []
        ids = self.get_entity_names(entities, "id") if explain and self.has_iris else []
        predictions = []
        for top, (node, answers) in enumerate(zip(top_nodes, answer_ranges, strict=True), len(nodes)):
            prediction: Prediction = {"top_entity": entities.item(top), "entities": entities[answers].tolist()}
            if labels:
                prediction |= {
                    "top": labels[top],
                    "answers": labels[answers],
                    "score": round(float(probabilities[node]), 6),
                }
            if ids:
                prediction |= {"top_id": ids[top], "answer_ids": ids[answers]}
            predictions.append(prediction)
        return predictions, [nodes[answers] for answers in answer_ranges]
