"""CogQA: System 1 expands a graph of paragraphs and candidate answers from a frontier, and System 2 ranks them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import pyarrow as pa
import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from graphstore.corpus.index import Corpus
from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.dataset import Dataset
from trainers.encoders.base import TextAssets, TextModel, TextSettings
from trainers.encoders.layers import create_feed_forward
from trainers.encoders.pairs import encode_pairs
from trainers.metrics.multihop import SCORING
from trainers.metrics.scoring import Prediction
from trainers.model import ModelTables
from trainers.multihop import batching
from trainers.multihop.batching import Document
from trainers.multihop.cogqa.graph import CognitiveGraph, ComparisonPair
from trainers.multihop.cogqa.systems import Reasoner, SpanLogProbabilities
from trainers.multihop.cogqa.training_examples import TrainingExample, build_training_example

_MAX_HOPS_PER_VISIT = 3
_NEGATIVE_ANSWER_COUNT = 2
_REASONING_STEPS = 2
_SECOND_TASK_WEIGHT = 0.2


class CogqaSettings(TextSettings):
    encoder: str = "deepset/tinyroberta-squad2"
    system2: bool = Field(True, description="false disables the graph network")
    start: Literal["mentioned", "all"] = Field("mentioned", description="the paragraphs of the initial frontier")
    max_nodes: int = Field(15, ge=2, le=1000, description="maximum number of hop nodes")
    span_tokens: int = Field(12, ge=1, description="maximum token count of an extracted span")
    span_confidence: bool = Field(True, description="add System 1's margin to an answer node's score")
    distractors: int = Field(2, ge=0, description="negative paragraphs per training question")
    first_stage: float = Field(0.3, ge=0, lt=1, description="fraction of the budget that trains only span extraction")

    batch_size: int = Field(2, ge=1)
    learning_rate: float = Field(3e-4, gt=0)
    steps: int = Field(2000, ge=1)
    evaluations: int = Field(3, ge=1)
    dev_rows: int = Field(80, ge=1)


class NodeEncoding(NamedTuple):
    """System 1's output for a node. An answer node has no paragraph, and so no span distributions."""

    vector: torch.Tensor  # [width]
    hops: SpanLogProbabilities | None = None
    answers: SpanLogProbabilities | None = None


NodeEncodings = list[dict[int, NodeEncoding]]
"""For each graph, the latest encoding of each node."""


def _decode_comparison(graph: CognitiveGraph, comparison: ComparisonPair, probability: float) -> Prediction:
    kind, nodes = comparison
    choices = ["no", "yes"] if kind == "yes_no" else list(map(graph.get_mention_text, nodes))
    return {
        "answer": choices[probability > 0.5],
        "sp": graph.list_supporting_facts(),
        "score": max(probability, 1 - probability),
        "explanation": " against ".join(graph.nodes[node].name for node in nodes),
        "chain": graph.build_chain(nodes),
        "span": None,
    }


def _decode_answer(graph: CognitiveGraph, probabilities: torch.Tensor) -> Prediction:
    path = graph.find_path_to(graph.answer_nodes[int(probabilities.argmax())])
    best = graph.nodes[path[-1]]
    return {
        "answer": strip_title_qualifier(best.name),
        "sp": graph.list_supporting_facts(),
        # The softmax alone would give a single candidate probability 1, even below System 1's threshold.
        "score": float(probabilities.max() * torch.tensor(best.confidence).sigmoid()),
        "explanation": " -> ".join(graph.nodes[node].name for node in path),
        "chain": graph.build_chain(path[:-1]),
        "span": best.span,
    }


class CogQA(TextModel):
    """Iterative graph expansion with an encoder, followed by answer selection with a graph network.

    x_v, hop and answer spans = encoder(question + clues of v, text of v)      System 1; x is [nodes, width]
    logit of answer node a    = MLP(Reasoner(x)_a) + span margin of a          System 2
    """

    settings: CogqaSettings
    settings_class = CogqaSettings

    def __init__(self, settings: CogqaSettings, assets: TextAssets) -> None:
        super().__init__(settings, assets)
        width = self.encoder.width
        self.hop_pointer, self.answer_pointer = nn.Linear(width, 2), nn.Linear(width, 2)
        self.reasoner = Reasoner(width, _REASONING_STEPS) if settings.system2 else None
        kinds = ("span", "alternative", "yes_no")
        self.predictors = nn.ModuleDict(
            {kind: create_feed_forward(width, width, 1, settings.dropout) for kind in kinds}
        )
        self.corpus: Corpus | None = None

    @staticmethod
    def texts(rows: pa.RecordBatch) -> Iterator[str]:
        return batching.iterate_texts(rows)

    def get_pretrained_heads(self, name: str) -> list[list[nn.Linear]]:
        return [[self.hop_pointer], [self.answer_pointer]]

    def bind(self, dataset: ModelTables) -> list[str]:
        assert isinstance(dataset, Dataset), "only kb questions have inline tables"
        self.corpus = Corpus.from_dataset(dataset)
        return []

    def _compute_span_logits(self, vectors: torch.Tensor) -> torch.Tensor:
        """Map `vectors` [..., width] to the logits [..., 4] of hop start, hop end, answer start and answer end."""
        return torch.cat([self.hop_pointer(vectors), self.answer_pointer(vectors)], -1)

    def _encode_nodes(
        self, graphs: Sequence[CognitiveGraph], frontiers: Sequence[Sequence[int]], encodings: NodeEncodings
    ) -> None:
        """Run System 1 on the `frontiers` of all `graphs` in one batch, and update `encodings`.

        The text of an answer node is its name.
        """
        node_keys = [(row, node) for row, frontier in enumerate(frontiers) for node in frontier]
        if not node_keys:
            return
        queries = [f"{graphs[row].question.text} {graphs[row].get_clue_text(node)}".strip() for row, node in node_keys]
        texts = self.encoder.tokenize_all([graphs[row].get_node_text(node) for row, node in node_keys])
        token_ids = [tokens.ids for tokens in texts]
        pooled, intermediate, tokens = encode_pairs(
            self.encoder, batching.encode_texts(self.encoder, queries), token_ids, self._compute_span_logits
        )
        logits = zip(
            self._compute_span_logits(pooled).float().cpu(), tokens.cpu().split(list(map(len, token_ids))), strict=True
        )
        for (row, node), text, vector, (threshold, token_logits) in zip(
            node_keys, texts, intermediate, logits, strict=True
        ):
            if (paragraph := graphs[row].nodes[node].paragraph) is None:
                encodings[row][node] = NodeEncoding(vector)
            else:
                document = Document(text, graphs[row].paragraphs, [paragraph])
                encodings[row][node] = NodeEncoding(
                    vector, *SpanLogProbabilities.from_logits(document, torch.cat([threshold[None], token_logits]))
                )

    def _compute_answer_logits(
        self, graphs: dict[int, CognitiveGraph], encodings: NodeEncodings
    ) -> dict[int, torch.Tensor]:
        """Run System 2. Return the logits [answer nodes] of each of `graphs`, keyed by row, on the CPU."""
        if not graphs:
            return {}
        sizes = [len(graph.nodes) for graph in graphs.values()]
        node_vectors = (
            encodings[row][node].vector for row, size in zip(graphs, sizes, strict=True) for node in range(size)
        )
        vectors = torch.stack(list(node_vectors))
        if self.reasoner:
            vectors = self.reasoner(vectors, list(graphs.values()))
        margins = torch.tensor([node.confidence for graph in graphs.values() for node in graph.nodes])
        logits = self.predictors["span"](vectors)[:, 0].float().cpu() + self.settings.span_confidence * margins
        return {
            row: graph_logits[graphs[row].answer_nodes]
            for row, graph_logits in zip(graphs, logits.split(sizes), strict=True)
        }

    def _compute_comparison_logits(
        self, comparisons: dict[int, ComparisonPair], encodings: NodeEncodings
    ) -> dict[int, torch.Tensor]:
        """Return a logit per row, positive for the second node or for yes. Scoring both orders removes order bias."""
        logits: dict[int, torch.Tensor] = {}
        for kind, sign in (("alternative", -1), ("yes_no", 1)):
            if rows := [row for row, comparison in comparisons.items() if comparison.kind == kind]:
                pairs = torch.stack([encodings[row][node].vector for row in rows for node in comparisons[row].nodes])
                difference = pairs[::2] - pairs[1::2]
                both_orders = self.predictors[kind](torch.stack([difference, -difference]))
                forward_logits, swapped_logits = both_orders[..., 0].float().cpu()
                logits.update(zip(rows, forward_logits + sign * swapped_logits, strict=True))
        return logits

    def _add_candidates(self, example: TrainingExample, encodings: dict[int, NodeEncoding]) -> int:
        """Return the gold answer's new node, and add negatives from System 1's best spans in other sentences."""
        graph = example.graph
        distributions = {
            graph.nodes[node].paragraph: encoding.answers for node, encoding in encodings.items() if encoding.answers
        }
        gold_span = example.answers[0]
        gold_node = graph.add_answer(gold_span, distributions[gold_span.paragraph].get_margin(gold_span))
        name, gold_sentences = graph.nodes[gold_node].name, {span[:2] for span in example.answers}
        negatives = [
            candidate
            for distribution in distributions.values()
            for candidate in distribution.decode_spans(1, self.settings.span_tokens, gold_sentences)
        ]
        for span, confidence in sorted(negatives, key=lambda negative: -negative[1])[:_NEGATIVE_ANSWER_COUNT]:
            graph.add_answer(span, confidence)
        graph.nodes[gold_node].name = name
        return gold_node

    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        questions = batching.decode_questions(rows)
        examples = [
            build_training_example(*pair, self.settings.distractors)
            for pair in zip(questions, batching.decode_labels(rows, questions), strict=True)
        ]
        graphs = [example.graph for example in examples]
        encodings: NodeEncodings = [{} for _ in graphs]
        self._encode_nodes(graphs, [range(len(graph.nodes)) for graph in graphs], encodings)
        losses, zero_loss = [], 0 * self.hop_pointer.bias.sum().cpu()
        for example, graph_encodings in zip(examples, encodings, strict=True):
            terms = [
                example.weights[node] * (hops.compute_loss(example.hops) + answers.compute_loss(example.answers))
                for node, (_, hops, answers) in graph_encodings.items()
                if hops and answers
            ]
            losses.append(torch.stack(terms).mean() if terms else zero_loss)
        if self.progress < self.settings.first_stage:
            return torch.stack(losses).to(self.device)

        gold_nodes = {
            row: self._add_candidates(example, encodings[row])
            for row, example in enumerate(examples)
            if not example.comparison and example.answers
        }
        self._encode_nodes(graphs, [graph.answer_nodes for graph in graphs], encodings)
        for row, logits in self._compute_answer_logits({row: graphs[row] for row in gold_nodes}, encodings).items():
            loss = -logits.log_softmax(0)[graphs[row].answer_nodes.index(gold_nodes[row])]
            losses[row] = losses[row] + _SECOND_TASK_WEIGHT * loss
        comparisons = {row: example.comparison for row, example in enumerate(examples) if example.comparison}
        for row, logit in self._compute_comparison_logits(comparisons, encodings).items():
            loss = functional.softplus(-logit if examples[row].is_second else logit)
            losses[row] = losses[row] + _SECOND_TASK_WEIGHT**2 * loss
        return torch.stack(losses).to(self.device)

    def _add_root_nodes(self, graph: CognitiveGraph) -> list[int]:
        """Add and return the initial frontier: at most two thirds of `max_nodes`, leaving capacity for expansion."""
        question, settings = graph.question, self.settings
        by_overlap = (-question.overlap.paragraph_scores).argsort(kind="stable").tolist()
        paragraphs = dict.fromkeys([*question.mentions, *(by_overlap if settings.start == "all" else by_overlap[:2])])
        return [graph.get_or_add_hop_node(paragraph) for paragraph in list(paragraphs)[: settings.max_nodes * 2 // 3]]

    def _expand_graph(self, graph: CognitiveGraph, graph_encodings: Sequence[NodeEncoding]) -> list[int]:
        """Add the spans above System 1's threshold to `graph`. Return the hop nodes that are new or have a new clue."""
        frontier: dict[int, None] = {}
        max_length = self.settings.span_tokens
        for _, hops, answers in graph_encodings:
            assert hops and answers, "expected only hop nodes in the frontier"
            for span, margin in hops.decode_spans(_MAX_HOPS_PER_VISIT, max_length):
                for target in graph.resolve_span(span, self.corpus) if margin > 0 else ():
                    if target in graph.hop_nodes or len(graph.hop_nodes) < self.settings.max_nodes:
                        node = graph.get_or_add_hop_node(target)
                        if graph.add_edge(span.paragraph, span.sentence, node):
                            frontier[node] = None
            for span, margin in answers.decode_spans(1, max_length):
                if margin > 0:
                    graph.add_answer(span, margin)
        return list(frontier)

    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        graphs = list(map(CognitiveGraph, batching.decode_questions(rows)))
        encodings: NodeEncodings = [{} for _ in graphs]
        frontiers = list(map(self._add_root_nodes, graphs))
        while any(frontiers):
            self._encode_nodes(graphs, frontiers, encodings)
            frontiers = [
                self._expand_graph(graph, [graph_encodings[node] for node in frontier])
                for graph, graph_encodings, frontier in zip(graphs, encodings, frontiers, strict=True)
            ]
        for graph, graph_encodings in zip(graphs, encodings, strict=True):
            distributions = [
                encoding.answers for encoding in graph_encodings.values() if encoding.answers and not graph.answer_nodes
            ]
            if fallbacks := [
                fallback
                for distribution in distributions
                for fallback in distribution.decode_spans(1, self.settings.span_tokens)
            ]:
                graph.add_answer(*max(fallbacks, key=lambda fallback: fallback[1]))
        # Answer nodes have no successors, so one encoding with all clues equals re-encoding after each clue.
        self._encode_nodes(graphs, [graph.answer_nodes for graph in graphs], encodings)
        comparisons = {row: comparison for row, graph in enumerate(graphs) if (comparison := graph.detect_comparison())}
        span_graphs = {row: graph for row, graph in enumerate(graphs) if graph.answer_nodes and row not in comparisons}
        predictions = [SCORING.empty_prediction | {"explanation": "no text to read"}] * len(graphs)
        for row, logit in self._compute_comparison_logits(comparisons, encodings).items():
            predictions[row] = _decode_comparison(graphs[row], comparisons[row], float(logit.sigmoid()))
        for row, logits in self._compute_answer_logits(span_graphs, encodings).items():
            predictions[row] = _decode_answer(graphs[row], logits.softmax(0))
        return predictions
