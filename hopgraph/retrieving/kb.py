"""Retrieves the rows of a KB that hold the values in a question, and the rows that are linked to those."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from graphstore.kb.programs.comparison import compare_numbers
from graphstore.kb.programs.joins import follow_step
from graphstore.kb.programs.language import Period
from graphstore.kb.typed.literals import LiteralFinder, Mention
from graphstore.kb.typed.opening import open_database
from graphstore.kb.typed.rows import find_targets, read_rows
from graphstore.text.naming import split_name_words, split_words, stem_word
from hopgraph.asking.model_source import ModelSource
from hopgraph.retrieving.base import Result, Searcher, Via

_MATCH_WEIGHTS = {"exact": 1.0, "inflected": 0.9, "misspelled": 0.7, "partial": 0.5, "period": 0.5, "number": 0.4}
_CELL_WEIGHT, _LINK_WEIGHT = 0.9, 0.5
"""The fractions of a label's score that a match in another cell, and in a linked row, get."""
_NAMED_CLASS_FACTOR, _NAMED_CLASS_SCORE = 1.5, 0.1

type _Scores = dict[int, np.ndarray]
"""The score of each row, by class."""


class RowSearcher(Searcher):
    """A row's score is a sum over the phrases of the question, each weighted by its inverse row frequency."""

    def __init__(self, source: ModelSource) -> None:
        self._dataset = source.dataset
        with self._dataset.guard_reads():
            self._database = open_database(self._dataset).load_arrays()
        self._schema, self._finder = self._database.schema, LiteralFinder(self._database)
        self._row_count = sum(map(self._database.get_size, self._schema.classes))

    def _match_values(self, mention: Mention) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each domain that may hold `mention`, with the mask of its matching nodes."""
        if mention.domain is not None:
            yield mention.domain, np.asarray(pc.equal(self._database.get_values(mention.domain), mention.value))
            return
        kind = "date" if isinstance(mention.value, Period) else "number"
        for link in self._schema.links:
            if self._schema.is_class(link.source) and self._schema.domains[link.target].kind == kind:
                yield link.target, compare_numbers(self._database.get_numbers(link.target), "=", [mention.value])

    def _score_mention(self, mention: Mention) -> Iterator[tuple[int, np.ndarray, float, bool]]:
        """Yield `(class, mask, score, is_direct)` for the rows that hold `mention`, and for their neighbours."""
        for domain, mask in self._match_values(mention):
            weight = _MATCH_WEIGHTS[mention.match]
            if not mask.any():
                continue
            if not self._schema.is_class(domain):
                link = self._schema.get_column(domain)
                domain, mask = self._schema.links[link].source, follow_step(self._database, ~link, mask)
                weight *= _CELL_WEIGHT
            direct_count = max(int(np.count_nonzero(mask)), 1)
            yield domain, mask, weight * math.log1p(self._row_count / direct_count), True
            for step in self._schema.steps[domain]:
                if self._schema.is_class(target := self._schema.get_target(step)):
                    reached = follow_step(self._database, step, mask)
                    row_count = max(direct_count, int(np.count_nonzero(reached)))
                    yield target, reached, _LINK_WEIGHT * weight * math.log1p(self._row_count / row_count), False

    def _score_rows(self, question: str) -> tuple[_Scores, _Scores]:
        """Return the score of each row, and whether it holds a value of `question` itself."""
        mentions = [mention for mention in self._finder.find(question) if mention.match in _MATCH_WEIGHTS]
        exact_spans = [mention[:2] for mention in mentions if mention.match == "exact"]
        by_span: dict[tuple[int, int], _Scores] = defaultdict(dict)
        direct_masks: _Scores = {}
        for mention in mentions:
            if any(low <= mention.start and mention.end <= high for low, high in {*exact_spans} - {mention[:2]}):
                continue
            scores = by_span[mention[:2]]
            for domain, mask, score, is_direct in self._score_mention(mention):
                scores[domain] = np.maximum(scores.get(domain, 0), mask * np.float32(score))
                if is_direct:
                    direct_masks[domain] = direct_masks.get(domain, False) | mask
        stems, totals = set(map(stem_word, split_words(question))), {}
        for domain in self._schema.classes:
            total = sum(
                (scores[domain] for scores in by_span.values() if domain in scores),
                np.zeros(self._database.get_size(domain)),
            )
            is_named = stems.issuperset(map(stem_word, split_name_words(self._schema.domains[domain].name) or "?"))
            totals[domain] = total * _NAMED_CLASS_FACTOR + _NAMED_CLASS_SCORE if is_named else total
        return totals, direct_masks

    def _find_links(self, rows: list[tuple[int, int]]) -> dict[int, tuple[int, int]]:
        """Map the index of each of `rows` that is linked to an earlier one to that one's index and the link."""
        indices, links = {row: index for index, row in enumerate(rows)}, dict[int, tuple[int, int]]()
        for index, (domain, node) in enumerate(rows):
            for link in self._schema.steps[domain]:
                if link >= 0 and self._schema.is_class(target := self._schema.links[link].target):
                    for other_node in find_targets(self._database, link, np.array([node]))[0].tolist():
                        if (other := indices.get((target, other_node), index)) != index:
                            candidate, later = (min(index, other), link), max(index, other)
                            links[later] = min(links.get(later, candidate), candidate)
        return links

    def search(self, question: str, count: int) -> list[Result]:
        self._dataset.require_intact_mappings()
        totals, direct_masks = self._score_rows(question)
        candidates = []
        for domain, scores in totals.items():
            nodes = np.flatnonzero(scores)
            nodes = nodes[np.argsort(-scores[nodes], kind="stable")[:count]]
            candidates += [(-float(scores[node]), domain, node) for node in nodes.tolist()]
        best, results = sorted(candidates)[:count], list[Result]()
        links = self._find_links([(domain, node) for _, domain, node in best])
        for index, (negated_score, domain, node) in enumerate(best):
            (row,), via = read_rows(self._database, domain, np.array([node])), None
            if index in links and not (domain in direct_masks and direct_masks[domain][node]):
                earlier, link = links[index]
                name = self._schema.links[link].name
                via = Via(result=earlier, title=results[earlier]["title"], text=name, match="relation")
            score = round(-negated_score, 6)
            results.append(
                Result(title=row["label"], text=row["text"], score=score, file=row["file"], line=row["line"], via=via)
            )
        return results
