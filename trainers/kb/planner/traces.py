"""Converts programs to the action sequences that the network is trained on."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphstore.kb.programs.language import SUBSTRING_TESTS, Constant, Program, Term, get_term_kind
from graphstore.kb.programs.rewriting import collect_prefixes, list_paths, move_root, simplify_program
from graphstore.kb.typed.schema import Kind, Path
from graphstore.kb.typed.text import fold_text
from trainers.kb.planner.grammar import CHOICE_KINDS, KEYWORD_ACTIONS, ORDERS, Actions, grow_program

MAX_ACTIONS = 96


class Trace(NamedTuple):
    steps: np.ndarray
    """[step_count, 3]: each choice's kind, focus and action."""
    options: np.ndarray
    """[option_count, 3]: each option's step, action and feature."""


class _Speller:
    """Spells programs. Methods raise `LookupError` for a program that `actions` cannot spell.

    An entity can be named by its class or, with `prefers_relations`, by the relation that leads to it.
    """

    def __init__(self, actions: Actions, prefers_relations: bool) -> None:
        self.actions, self.catalog, self.schema = actions, actions.catalog, actions.schema
        self.prefers_relations = prefers_relations
        self.used_literals: set[int] = set()

    def _get_column_path(self, domain: int) -> Path:
        """Return the steps from a class to `domain`."""
        if self.schema.is_class(domain):
            return ()
        link = self.schema.get_column(domain)
        return (*self._get_column_path(self.schema.links[link].source), link)

    def _split_path(self, root: int, path: Path) -> tuple[int, Path | None, str | None]:
        """Return the last item of `path`, the route to its class unless the item is the root, and any date part."""
        catalog, schema = self.catalog, self.schema
        end, root_suffix = schema.get_end(root, path), self._get_column_path(root)
        suffix = self._get_column_path(end)
        if not suffix and path and self._names_relation(path[-1]):
            suffix = path[-1:]
        item = catalog.link_items[suffix[0]] if suffix else catalog.class_items[end]
        route = path[len(root_suffix) : len(path) - len(suffix)]
        is_root = bool(root_suffix) and root_suffix[:1] == suffix[:1]
        if is_root and len(path) > 2:
            raise KeyError(path)
        return item, None if is_root else route, schema.links[suffix[1]].name if suffix[1:] else None

    def _names_relation(self, step: int) -> bool:
        return self.prefers_relations and step >= 0 and bool(self.catalog.is_term[self.catalog.link_items[step]])

    def _move_root_to_first_term(self, program: Program) -> Program:
        path = [*program.list_terms(), Term()][0].path
        while path and not self.schema.is_class(self.schema.get_end(program.root, path)):
            path = path[:-1]
        if not self.schema.is_class(program.root) or not (moved := move_root(self.schema, program, path)):
            return program
        if not [*moved.list_terms(), Term()][0].path:
            for prefix in sorted(collect_prefixes(list_paths(moved))):
                if len(prefix) == 1 and self._names_relation(~prefix[0]):
                    return move_root(self.schema, moved, prefix) or moved
        return moved

    def _spell_constant(self, value: Constant, kind: Kind, domain: int | None) -> int:
        def is_equal(other: Constant) -> bool:
            return other == value or (isinstance(other, str) and fold_text(other) == fold_text(str(value)))

        options = [a for a in self.actions.list_literals(kind, domain) if is_equal(self.actions.get_constant(a))]
        # A mention precedes a keyword, and an unused mention precedes a used one.
        action = sorted(options, key=lambda a: (a < self.actions.first_literal, a in self.used_literals))[0]
        self.used_literals.add(action)
        return action

    def spell_program(self, program: Program, is_nested: bool = False) -> Iterator[int | str]:
        """Yield the actions of `program`, with keywords as strings."""
        program = self._move_root_to_first_term(simplify_program(self.schema, program))
        root, references = program.root, list[tuple[int, Path | None]]()

        def spell_term(term: Term) -> Iterator[int | str]:
            for index, path in enumerate(term.paths):
                item, route, part = self._split_path(root, path)
                references.append((item, route))
                yield from [term.operator] * index if term.operator else ()
                yield self.actions.item_actions[item]
            yield " ".join(filter(None, (term.outer, term.aggregate, part))) or "plain"

        for index, term in enumerate(program.outputs):
            yield from ["select"] * (index > 0 or not is_nested)
            yield from spell_term(term)
        for quantifier, clauses in program.filters:
            for clause_index, clause in enumerate(clauses):
                for index, (term, comparator, values) in enumerate(clause):
                    yield "or" if index else "and" if clause_index else quantifier
                    yield from (*spell_term(term), comparator)
                    is_free = comparator in SUBSTRING_TESTS or term.operator or term.aggregate
                    domain = None if is_free else self.schema.get_end(root, term.path)
                    for value in values:
                        if isinstance(value, Program):
                            yield from ("subprogram", *self.spell_program(value, is_nested=True))
                        elif isinstance(value, Term):
                            yield from ("term", *spell_term(value))
                        else:
                            yield self._spell_constant(value, get_term_kind(self.schema, root, term), domain)
        if program.ranking:
            term, is_descending, limit = program.ranking
            yield from (ORDERS[2 * (limit is None) + is_descending], *spell_term(term))
            yield from [self._spell_constant(float(limit), "number", None)] if limit else ()
        else:
            yield "end"
        root_item = self._split_path(root, ())[0]
        yield "first" if root_item == self.catalog.owners[references[0][0]] else self.actions.item_actions[root_item]
        for _, route in references:
            if route is not None:
                yield from (self.actions.step_actions[step] for step in route)
                yield "stop"


def record_trace(actions: Actions, history: Iterable[int]) -> Trace | None:
    """Return the trace of the actions of `history`, or None unless the grammar allows them and then ends."""
    growth, steps, options = grow_program(actions), list[tuple[int, int, int]](), list[tuple[int, int, int]]()
    choice = next(growth)
    for action in history:
        allowed = choice.list_options()
        if action not in allowed or len(steps) == MAX_ACTIONS:
            break
        options += [(len(steps), *option) for option in allowed.items()]
        steps.append((CHOICE_KINDS.index(choice.kind), choice.focus, action))
        try:
            choice = growth.send(action)
        except StopIteration:
            return Trace(np.array(steps, np.int16), np.array(options, np.int16))
    return None


def spell_program(actions: Actions, program: Program | None) -> list[tuple[int, ...]]:
    """Return the action sequences, at most two, of the preferred forms of `program`. None is an abstention."""
    if program is None:
        return [(KEYWORD_ACTIONS["abstain"],)]
    histories = []
    for prefers_relations in (False, True):
        with contextlib.suppress(LookupError):
            words = _Speller(actions, prefers_relations).spell_program(program)
            histories.append(tuple(KEYWORD_ACTIONS[word] if isinstance(word, str) else word for word in words))
    return list(dict.fromkeys(histories))


def trace_programs(actions: Actions, programs: Iterable[Program | None]) -> list[Trace]:
    """Return the distinct traces of those of `programs` that the grammar can spell."""
    histories = dict.fromkeys(history for program in programs for history in spell_program(actions, program))
    return [trace for history in histories if (trace := record_trace(actions, history))]
