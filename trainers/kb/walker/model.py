"""Walker: the question gates the relations of each hop, and scores propagate from the topics along the edges."""

import itertools

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field
from torch import nn
from torch.nn.functional import logsigmoid

from graphstore.kb.walks import PathFilter
from graphstore.text.naming import split_name_words
from trainers.kb.base import UNSEEN_RELATION, KbAssets, KbModel, KbSettings
from trainers.kb.batching import Graphs, answer_mask
from trainers.kb.empty_graphs import skip_empty_in_loss, skip_empty_in_predict
from trainers.kb.walker.pair_products import compute_pair_products
from trainers.kb.walker.relation_match import RelationPhraseMatcher, RelationWordMatcher
from trainers.kb.walker.walk import IMPOSSIBLE, TopicRelationPairs, WalkLogProbabilities, Walks
from trainers.kb.words import PAD, SPECIAL_WORDS, UNKNOWN, pad_sequences, question_words
from trainers.metrics.scoring import Prediction
from trainers.model import ModelTables

_NEGATIVE_RELATION_COUNT = 32
"""Relations of other graphs that training pairs with each topic, so that their gates learn to be 0."""
_ROUNDING_MARGIN = 0.05
"""Log scores of one question differ by less than this between batches, in bf16 too."""


class WalkerSettings(KbSettings):
    learning_rate: float = Field(5e-3, gt=0, description="peak learning rate of AdamW")
    relation_dropout: float = Field(
        0.1, ge=0, le=1, description="fraction of relations represented only by their name in a training step"
    )
    stray_words: float = Field(
        0.3, ge=0, le=1, description="fraction of training questions into which an <unknown> word is inserted"
    )
    gate_cost: float = Field(1.2, ge=0, description="weight of the sparsity penalty on the relation gates")
    threshold: float = Field(0.5, gt=0, le=1, description="minimum score of an answer, as a fraction of the best score")
    min_score: float = Field(0.01, ge=0, le=1, description="minimum absolute score of an answer")


def _gather_columns(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Equivalent to `values[..., indices]`, but several times faster."""
    return values.gather(-1, indices.expand(*values.shape[:-1], -1))


class Walker(KbModel):
    """Scores each node by its best walk from a topic, so that the walk explains the answer.

        c_t      = attention over the question's words          for each topic and step: [K, hops, 2 width]
        g_t(r)   = sigmoid(c_t . R_r + name match)              for each relation, in each direction
        s_t(v)   = max over u -r-> v of s_{t-1}(u) g_t(r)       s_0 is 1 at the topic
        s_t(topic) is multiplied by sigmoid(c_t . b)            gates a return to the topic
        s(v)     = max over t of softmax(length)_t s_t(v)

    With several topics, a learned gate mixes the product of their scores ("and") with the maximum ("or").
    Shapes use K topics, T words per question, and P pairs of a topic and a relation.
    """

    settings: WalkerSettings
    settings_class = WalkerSettings
    reads_relation_names = True

    def __init__(self, settings: WalkerSettings, assets: KbAssets) -> None:
        super().__init__(settings, assets)
        width, word_width, self.hops = settings.width, assets["word_width"], assets["hops"]
        self.roles = nn.Embedding(3, word_width)
        self.rightwards = nn.LSTM(word_width, width, batch_first=True)
        self.leftwards = nn.LSTM(word_width, width, batch_first=True)
        self.queries = nn.Linear(2 * width, self.hops * 2 * width)
        self.summaries = nn.Linear(2 * width, self.hops * 2 * width)
        self.relations = nn.Embedding(len(assets["relation_ids"]), 4 * width)
        self.named_relations = nn.Linear(word_width, 4 * width)
        # Outputs: 2 name match weights and a bias for each direction, then the gate for returning to the topic.
        self.controls = nn.Linear(2 * width, 7)
        self.length = nn.Linear(2 * width, self.hops)
        self.conjunction = nn.Linear(2 * width, 1)
        nn.init.zeros_(self.relations.weight)
        # A product of untrained scores is near 0, so an unbiased gate would converge to "or" and use only one topic.
        nn.init.constant_(self.conjunction.bias, 6)

    @property
    def max_thread_count(self) -> int:
        return 1

    def bind(self, dataset: ModelTables) -> list[str]:
        notes = super().bind(dataset)
        self.phrases = RelationPhraseMatcher(self.relation_labels)
        self.relation_words = RelationWordMatcher(self.relation_labels)
        self.relation_phrases = np.array(self.phrases.relation_ids)[:, None]
        self.relation_names = self.vocabulary.encode(map(split_name_words, self.relation_labels))
        return notes

    def _encode_questions(self, words: torch.Tensor, roles: torch.Tensor) -> torch.Tensor:
        """Map the ids `words` and `roles` [K, T] to hidden states [K, T, 2 width].

        Two unidirectional LSTMs keep padding out of the result, and are faster than a packed bidirectional one.
        """
        vectors = self.embed_question(words) + self.roles(roles)
        positions = torch.arange(words.shape[1], device=words.device)
        reversal = ((words != PAD).sum(1, keepdim=True) - 1 - positions) % words.shape[1]
        backward_states = self.run_lstm(self.leftwards, vectors.take_along_dim(reversal[..., None], 1))
        forward_states = self.run_lstm(self.rightwards, vectors)
        return torch.cat([forward_states, backward_states.take_along_dim(reversal[..., None], 1)], 2)

    def _compute_gate_logits(self, context: torch.Tensor, pairs: TopicRelationPairs) -> torch.Tensor:
        """Map `context` [K, hops, 2 width] to the logits c_t . R_r [hops, 2, P].

        R_r is the relation's embedding plus a linear projection of its name's mean word vector.
        """
        trained_ids, width = self.tensor(self.trained_relations[pairs.relations]), context.shape[2]
        is_known = trained_ids != UNSEEN_RELATION
        if self.training:
            is_known &= torch.rand(len(trained_ids), device=self.device) >= self.settings.relation_dropout
        queries = context.transpose(0, 1) / width**0.5
        vectors = self.relations.weight.index_select(0, trained_ids.clamp(min=0)).chunk(2, 1)
        embedding_logits = torch.stack([compute_pair_products(queries, table, pairs) for table in vectors], 1)
        # Project the queries instead of the names, because there are fewer of them.
        name_vectors = self.average_word_vectors(self.tensor(self.relation_names[pairs.relations]))
        projected = queries[:, None] @ self.named_relations.weight.view(2, width, -1)
        name_logits = compute_pair_products(projected.flatten(0, 1), name_vectors, pairs).unflatten(0, (self.hops, 2))
        biases = self.named_relations.bias.view(2, width) @ queries.mT
        logits = embedding_logits * is_known[self.tensor(pairs.relation_indices)] + name_logits
        return logits + _gather_columns(biases, self.tensor(pairs.topic_indices))

    def _sum_name_attention(
        self, attention: torch.Tensor, question_ids: np.ndarray, name_ids: np.ndarray, pairs: TopicRelationPairs
    ) -> torch.Tensor:
        """Sum `attention` [hops, K, T] over the question words that occur in each relation's name. Return [hops, 1, P].

        `question_ids` [K, T] and `name_ids` [relations, words] are ids of one matcher, where 0 matches nothing.
        """
        distinct, inverse = np.unique(np.append(0, question_ids), return_inverse=True)
        index_by_id = np.zeros(max(distinct[-1], name_ids.max(initial=0)) + 1, np.int64)
        index_by_id[distinct] = np.arange(len(distinct))
        targets = self.tensor(inverse[1:].reshape(question_ids.shape)).expand_as(attention)
        attention_by_id = attention.new_zeros(self.hops, len(question_ids), len(distinct))
        attention_by_id = attention_by_id.scatter_add(2, targets, attention * self.tensor(question_ids > 0))
        flat_indices = index_by_id[name_ids.T].take(pairs.relation_indices, 1) + pairs.topic_indices * len(distinct)
        matches = _gather_columns(attention_by_id.flatten(1), self.tensor(flat_indices.ravel()))
        return matches.unflatten(1, flat_indices.shape).sum(1, keepdim=True)

    def forward(self, graphs: Graphs, pairs: TopicRelationPairs) -> WalkLogProbabilities:
        """Return the log-probabilities of each step for the questions of `graphs` and their topic-relation `pairs`."""
        texts = [
            question_words(question, mentions, topic)
            for question, mentions in zip(graphs.questions, graphs.mentions, strict=True)
            for topic in range(len(mentions))
        ]
        if self.training:  # Real questions contain out-of-vocabulary words that do not change their meaning.
            for text, (draw, relative_position) in zip(texts, torch.rand(len(texts), 2).tolist(), strict=True):
                if draw < self.settings.stray_words:
                    text.insert(int(relative_position * (len(text) + 1)), SPECIAL_WORDS[UNKNOWN])
        words = self.tensor(self.vocabulary.encode(texts))
        phrases, roles = map(pad_sequences, zip(*map(self.phrases.match_words, texts), strict=True))
        states, padding = self._encode_questions(words, self.tensor(roles)), (words == PAD)[..., None]
        summary = states.masked_fill(padding, -1).amax(1)
        queries = self.queries(summary).unflatten(1, (self.hops, -1))
        attention = (queries @ states.mT).masked_fill(padding.mT, IMPOSSIBLE).softmax(2)  # [K, hops, T]
        context = attention @ states + self.summaries(summary).unflatten(1, (self.hops, -1)).tanh()

        topics, controls = self.tensor(pairs.topic_indices), self.controls(context).float()
        phrase_weight, word_weight, bias = controls[..., :6].permute(1, 2, 0).chunk(3, 1)  # Each [hops, 2, K]
        gates = self._compute_gate_logits(context, pairs) + _gather_columns(bias - 1, topics)
        for question_ids, name_ids, weight in (
            (phrases, self.relation_phrases, 4 + 4 * phrase_weight),
            (self.relation_words.match_words(texts), self.relation_words.relation_ids, word_weight),
        ):
            matches = self._sum_name_attention(
                attention.transpose(0, 1).float(), question_ids, name_ids[pairs.relations], pairs
            )
            gates = gates.addcmul(matches, _gather_columns(weight, topics))
        return WalkLogProbabilities(
            steps=logsigmoid(gates),
            topic_returns=logsigmoid(controls[..., 6] + 2),
            lengths=self.length(summary).float().log_softmax(1),
            conjunction=self.conjunction(summary).float()[:, 0],
        )

    @skip_empty_in_loss
    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        graphs = Graphs.of(rows)
        pairs = TopicRelationPairs.from_graphs(graphs, len(self.relation_labels), _NEGATIVE_RELATION_COUNT)
        output = self(graphs, pairs)
        scores = Walks(graphs, pairs, output).score_nodes(soft=True)
        is_answer = self.tensor(answer_mask(rows), torch.bool) & (scores > IMPOSSIBLE / 2)
        losses = torch.where(is_answer, -scores, -torch.log(-torch.expm1(scores.clamp(max=0)) + 1e-6))
        losses = self.sum_by_graph(graphs, losses) / self.sum_by_graph(graphs, is_answer.float()).clamp(min=1)
        # The labels do not constrain a relation that the graph lacks, and its open gate would give wrong answers for
        # another type of topic. The penalty ramps up with `progress`, so that it does not close gates before the
        # correct ones are learned. It contributes a gradient, but is excluded from the reported loss.
        topics = self.tensor(pairs.topic_indices).expand(self.hops, -1)
        gate_sums = torch.zeros_like(output.lengths.T).scatter_add(1, topics, output.steps.exp().sum(1))
        penalty = self.settings.gate_cost * self.progress * gate_sums.log1p().sum(0)
        return losses.index_add(0, self.tensor(graphs.topic_graph_indices), penalty - penalty.detach())

    def score_paths(self, graphs: Graphs, best_scores: np.ndarray) -> PathFilter:
        """Score the steps from each topic over all relations of the KB, including those that `graphs` lack.

        The minimum scores are those of an answer if each graph's top node has the probability in `best_scores` [B].
        """
        relations, topic_count = np.arange(len(self.relation_labels)), len(graphs.topic_graph_indices)
        topics = np.repeat(np.arange(topic_count), len(relations))
        output = self(graphs, TopicRelationPairs(relations, topics, np.tile(relations, topic_count), relations[:0]))
        steps = output.steps.unflatten(2, (topic_count, -1)).permute(2, 0, 3, 1).flatten(2)
        min_probabilities = np.maximum(self.settings.threshold * best_scores, max(self.settings.min_score, 1e-30))
        min_scores = np.log(min_probabilities)[graphs.topic_graph_indices] - _ROUNDING_MARGIN
        return PathFilter(steps.float().cpu().numpy(), output.lengths.cpu().numpy(), min_scores)

    @skip_empty_in_predict
    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        graphs = Graphs.of(rows)
        pairs = TopicRelationPairs.from_graphs(graphs, len(self.relation_labels))
        walks = Walks(graphs, pairs, self(graphs, pairs))
        scores = walks.score_nodes().cpu().numpy()
        probabilities = np.exp(scores)
        best_probabilities = np.maximum.reduceat(probabilities, graphs.node_offsets[:-1])[graphs.owners]
        is_answer = probabilities >= self.settings.threshold * best_probabilities
        is_answer &= probabilities > self.settings.min_score
        predictions, answer_nodes = self.predictions(graphs, scores, probabilities, is_answer, explain)
        if explain:
            self._add_paths(graphs, predictions, walks.trace_paths(np.concatenate(answer_nodes)))
        return predictions

    def _add_paths(self, graphs: Graphs, predictions: list[Prediction], paths: list[list[int]]) -> None:
        """Add `paths` and `path_edges` to `predictions`. `paths` has the triple indices for each of their answers."""
        indices = np.fromiter(itertools.chain.from_iterable(paths), np.int64)
        heads, tails = (self.get_entity_names(graphs.entities[ends[indices]]) for ends in (graphs.heads, graphs.tails))
        relations = map(self.relation_labels.__getitem__, graphs.relations[indices].tolist())
        labelled_triples, remaining_paths = map(list, zip(heads, relations, tails, strict=True)), iter(paths)
        for prediction, offset in zip(predictions, graphs.triple_offsets[:-1].tolist(), strict=True):
            graph_paths = list(itertools.islice(remaining_paths, len(prediction["entities"])))
            prediction["paths"] = [list(itertools.islice(labelled_triples, len(path))) for path in graph_paths]
            prediction["path_edges"] = [[triple - offset for triple in path] for path in graph_paths]
