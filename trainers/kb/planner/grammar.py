"""The sequence of choices that spells a program, each among the options that the schema and the types allow.

What the question says comes first: the outputs, the conditions and the ranking, whose terms name only their last item.
The root and the path to each of those items follow, since the schema mostly determines them.
"""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple, cast

from graphstore.kb.programs.language import (
    AGGREGATES,
    EQUALITIES,
    INEQUALITIES,
    OPERATORS,
    SUBSTRING_TESTS,
    TEXT_KINDS,
    Aggregate,
    Comparator,
    Condition,
    Constant,
    Filter,
    Operator,
    Period,
    Program,
    Quantifier,
    Ranking,
    Term,
    Value,
    list_comparators,
)
from graphstore.kb.programs.rewriting import map_paths
from graphstore.kb.typed.schema import DATE_PARTS, Kind, Path, Step
from trainers.kb.planner.linking import LinkedQuestion

QUANTIFIERS = ("where", "with", "without")
ORDERS = ("bottom", "top", "ascending", "descending")
KEYWORD_CONSTANTS: dict[str, Constant] = {"zero": 0.0, "one": 1.0, "true": True, "false": False}
_NESTED_AGGREGATES = tuple(f"{outer} {inner}" for inner in ("count", "sum") for outer in ("mean", "min", "max"))
KEYWORDS = (
    *("start", "abstain", "select", "and", "or", "end", "plain", "exists", "subprogram", "term", "first", "stop"),
    *(*QUANTIFIERS, *ORDERS, *KEYWORD_CONSTANTS, *DATE_PARTS, *AGGREGATES, *_NESTED_AGGREGATES, *OPERATORS),
    *(*EQUALITIES, *INEQUALITIES, *SUBSTRING_TESTS),
)
KEYWORD_ACTIONS = {keyword: action for action, keyword in enumerate(KEYWORDS)}
CHOICE_KINDS = (
    "stage",
    "output",
    "subject",
    "key",
    "operand",
    "function",
    "comparator",
    "value",
    "limit",
    "root",
    "step",
)
ITEM_ROLES = ("item", "forward", "backward")
FEATURE_COUNT = 32
MAX_DEPTH, MAX_OUTPUTS, MAX_ROUTE_LENGTH = 3, 8, 6

type Options = dict[int, int]
"""Maps each allowed action to a feature below `FEATURE_COUNT`, whose meaning depends on the kind of choice."""


class Choice(NamedTuple):
    kind: str
    list_options: Callable[[], Options]
    focus: int = 0
    """An action for the item that the choice is about."""


type Growth[T] = Generator[Choice, int, T]


class Reference(NamedTuple):
    """The end of a path that is not routed yet."""

    item: int
    suffix: Path
    """The item's link, if any, and a date part."""


class Actions:
    """Numbers the actions for `question`: the keywords, then each item in each role, then the literals."""

    def __init__(self, question: LinkedQuestion) -> None:
        self.question, self.catalog, self.schema = question, question.catalog, question.catalog.schema
        self.item_actions = {
            item: len(KEYWORDS) + len(ITEM_ROLES) * index for index, item in enumerate(question.items.tolist())
        }
        self.first_literal = len(KEYWORDS) + len(ITEM_ROLES) * len(question.items)

    def get_item(self, action: int) -> int:
        return int(self.question.items[(action - len(KEYWORDS)) // len(ITEM_ROLES)])

    def get_constant(self, action: int) -> Constant:
        if action < len(KEYWORDS):
            return KEYWORD_CONSTANTS[KEYWORDS[action]]
        return self.question.literals[action - self.first_literal].value

    @functools.cached_property
    def step_actions(self) -> dict[Step, int]:
        catalog = self.catalog
        relations = {cast(int, catalog.links[i]): a for i, a in self.item_actions.items() if catalog.targets[i] != i}
        return {link: a + 1 for link, a in relations.items()} | {~link: a + 2 for link, a in relations.items()}

    def list_literals(self, kind: Kind, domain: int | None) -> list[int]:
        """Return the constants of `kind` that suit `domain`. For text, None selects free text."""
        keywords = {"number": ("zero", "one"), "boolean": ("true", "false")}.get(kind, ())
        expected_type = str if kind in TEXT_KINDS else Period if kind == "date" else int | float
        return [KEYWORD_ACTIONS[keyword] for keyword in keywords] + [
            self.first_literal + index
            for index, literal in enumerate(self.question.literals)
            if isinstance(literal.value, expected_type)
            and kind != "boolean"
            and (literal.domain == domain or (literal.domain is None and kind not in TEXT_KINDS))
        ]


def _choose_keyword(kind: str, keywords: Iterable[str], focus: int = 0) -> Growth[str]:
    return KEYWORDS[(yield Choice(kind, lambda: {KEYWORD_ACTIONS[keyword]: 0 for keyword in keywords}, focus))]


class _Block:
    """Grows one program or subprogram. Until it is routed, a path is a one-element index into `references`."""

    def __init__(self, actions: Actions, used_tokens: set[int], depth: int) -> None:
        self.actions, self.catalog, self.schema = actions, actions.catalog, actions.schema
        self.used_tokens, self.depth = used_tokens, depth
        self.references: list[Reference] = []

    def _get_domain(self, path: Path) -> int:
        item, suffix = self.references[path[0]]
        return self.schema.get_end(self.catalog.anchors[item], suffix)

    def _get_focus(self, path: Path) -> int:
        return self.actions.item_actions[self.references[path[0]].item]

    def _get_kind(self, term: Term) -> Kind:
        is_number = term.operator or term.aggregate == "count"
        return "number" if is_number else self.schema.domains[self._get_domain(term.path)].kind

    def _list_items(self, kind: Kind | None) -> Options:
        """A feature has the distance to the classes in use, and whether the item, or a value of it, is still unused."""
        catalog, items = self.catalog, self.actions.question.items
        used = [reference.item for reference in self.references]
        features = 0 * items + 3
        if used:
            features = catalog.distances[catalog.owners[used]].min(0)[catalog.owners[items]].clip(max=3).astype(int)
            features += 4 * (items[:, None] == used).any(1) + 8 * (catalog.owners[items] == catalog.owners[used[-1]])
        value_grades = self.actions.question.matches[..., 1].copy()
        value_grades[list(self.used_tokens)] = 0
        features += 16 * (value_grades.max(0) > 2)
        return {
            action: feature
            for (item, action), feature in zip(self.actions.item_actions.items(), features.tolist(), strict=True)
            if catalog.is_term[item] and kind in (None, self.schema.domains[catalog.domains[item]].kind)
        }

    def _grow_reference(self, choice_kind: str, kind: Kind | None = None) -> Growth[Path]:
        item = self.actions.get_item((yield Choice(choice_kind, lambda: self._list_items(kind))))
        link = self.catalog.links[item]
        self.references.append(Reference(item, () if link is None else (link,)))
        return (len(self.references) - 1,)

    def _grow_term(self, choice_kind: str, may_aggregate: bool = True) -> Growth[Term]:
        term = Term((yield from self._grow_reference(choice_kind)))
        kind, focus = self._get_kind(term), self._get_focus(term.path)
        modifiers = {"number": OPERATORS, "date": ("-", *DATE_PARTS)}.get(kind, ())
        while True:
            aggregates = {"number": AGGREGATES, "date": ("count", "min", "max")}.get(self._get_kind(term), ("count",))
            nested = [name for name in _NESTED_AGGREGATES if name.split()[1] in aggregates and choice_kind == "output"]
            functions = ("plain", *modifiers, *(aggregates if may_aggregate else ()), *nested)
            function = yield from _choose_keyword("function", functions, focus)
            if function not in OPERATORS:
                break
            operand = yield from self._grow_reference("operand", kind)
            term, modifiers = term._replace(operator=cast(Operator, function), operand=operand), ()
        if function in DATE_PARTS:
            item, suffix = self.references[-1]
            part = next(
                s
                for s in self.schema.steps[self._get_domain(term.path)]
                if s >= 0 and self.schema.links[s].name == function
            )
            self.references[-1] = Reference(item, (*suffix, part))
        elif function != "plain":
            *outer, aggregate = cast(list[Aggregate], function.split())
            term = term._replace(aggregate=aggregate, outer=next(iter(outer), None))
        return term

    def _grow_constant(self, choice: Choice) -> Growth[int]:
        action = yield choice
        if action >= self.actions.first_literal:
            self.used_tokens.update(range(*self.actions.question.literals[action - self.actions.first_literal][:2]))
        return action

    def _describe_literals(self, actions: Iterable[int]) -> Options:
        """The feature is whether an earlier constant came from the same tokens."""
        literals, first = self.actions.question.literals, self.actions.first_literal
        return {
            action: int(action >= first and literals[action - first].start in self.used_tokens) for action in actions
        }

    def _grow_value(self, term: Term, comparator: Comparator, quantifier: str) -> Growth[Value]:
        def list_options() -> Options:
            is_free = comparator in SUBSTRING_TESTS or term.operator or term.aggregate
            actions = self.actions.list_literals(self._get_kind(term), None if is_free else self._get_domain(term.path))
            if comparator not in (*SUBSTRING_TESTS, "between"):
                actions += [KEYWORD_ACTIONS["subprogram"]] * (self.depth < MAX_DEPTH) + [KEYWORD_ACTIONS["term"]]
            return self._describe_literals(actions)

        action = yield from self._grow_constant(Choice("value", list_options, self._get_focus(term.path)))
        if action == KEYWORD_ACTIONS["subprogram"]:
            return (yield from _Block(self.actions, self.used_tokens, self.depth + 1).grow_program("select"))
        if action == KEYWORD_ACTIONS["term"]:
            return (yield from self._grow_term("operand", quantifier == "where"))
        return self.actions.get_constant(action)

    def _grow_condition(self, quantifier: str) -> Growth[Condition]:
        term = yield from self._grow_term("subject", quantifier == "where")
        keyword = yield from _choose_keyword(
            "comparator", list_comparators(self._get_kind(term)), self._get_focus(term.path)
        )
        comparator, values = cast(Comparator, keyword), []
        for _ in range({"exists": 0, "between": 2}.get(comparator, 1)):
            values.append((yield from self._grow_value(term, comparator, quantifier)))
        return Condition(term, comparator, tuple(values))

    def _grow_ranking(self, order: str) -> Growth[Ranking]:
        def list_limits() -> Options:
            numbers = {a: cast(float, self.actions.get_constant(a)) for a in self.actions.list_literals("number", None)}
            return self._describe_literals(a for a, number in numbers.items() if number >= 1 and number == int(number))

        term, limit = (yield from self._grow_term("key")), None
        if order in ("top", "bottom"):
            limit = int(
                cast(float, self.actions.get_constant((yield from self._grow_constant(Choice("limit", list_limits)))))
            )
        return Ranking(term, order in ("top", "descending"), limit)

    def _list_roots(self, program: Program) -> Options:
        """The options are classes, and columns in use. A feature says how the program uses the class or column."""
        catalog, options = self.catalog, {KEYWORD_ACTIONS["first"]: 0}
        if any(term.aggregate for term in program.list_terms()) or program.ranking:
            options[KEYWORD_ACTIONS["first"]] = 1
        candidates = [
            *catalog.class_items.values(),
            *(item for item, _ in self.references if catalog.targets[item] == item),
        ]
        for item in [item for item in candidates if item in self.actions.item_actions]:
            feature = 0
            for term in program.list_terms():
                used_item = self.references[term.path[0]].item
                if item in (used_item, catalog.owners[used_item], catalog.targets[used_item]):
                    is_key = program.ranking is not None and term is program.ranking.term
                    feature |= 2 if term.aggregate else 4 if is_key else 8 if term in program.outputs else 16
            if item != catalog.owners[self.references[0].item]:
                options[self.actions.item_actions[item]] = feature
        return options

    def _list_steps(self, domain: int, route: Path, goal: int, routes: Sequence[Path]) -> Options:
        """A feature has the change of distance to `goal`, and whether the step is shared, returns, or is to-many."""
        catalog, actions = self.catalog, self.actions.step_actions
        distances = catalog.distances[catalog.class_items[goal]]
        options = {KEYWORD_ACTIONS["stop"]: 3 + 4 * (route in routes)} if domain == goal else {}
        for step in self.schema.steps[domain]:
            if step in actions and (
                remaining := distances[catalog.class_items[self.schema.get_target(step)]]
            ) < MAX_ROUTE_LENGTH - len(route):
                is_shared = any(other[: len(route) + 1] == (*route, step) for other in routes)
                change = int(remaining - distances[catalog.class_items[domain]]) + 1
                is_to_many = not self.schema.is_single_valued((step,))
                options[actions[step]] = change + 4 * is_shared + 8 * (route[-1:] == (~step,)) + 16 * is_to_many
        return options

    def _route_paths(self, program: Program) -> Growth[Program]:
        catalog, schema = self.catalog, self.schema
        action = yield Choice("root", lambda: self._list_roots(program))
        is_first = action == KEYWORD_ACTIONS["first"]
        item = catalog.owners[self.references[0].item] if is_first else self.actions.get_item(action)
        root_suffix = next((suffix for other, suffix in self.references if other == item), ())
        ascent = tuple(~step for step in reversed(root_suffix))
        paths, routes = [], list[Path]()
        for reference in self.references:
            if root_suffix and reference.item == item:
                is_part = reference.suffix == root_suffix
                paths.append(() if is_part else ascent[:-1] + reference.suffix[1:])
                continue
            route: Path = ()
            while True:
                domain, goal = schema.get_end(catalog.anchors[item], route), catalog.anchors[reference.item]
                list_steps = functools.partial(self._list_steps, domain, route, goal, routes)
                action = yield Choice("step", list_steps, self.actions.item_actions[reference.item])
                if action == KEYWORD_ACTIONS["stop"]:
                    break
                link = cast(int, catalog.links[self.actions.get_item(action)])
                route += (link if self.actions.step_actions[link] == action else ~link,)
            routes.append(route)
            paths.append(ascent + route + reference.suffix)
        root = schema.get_end(catalog.anchors[item], root_suffix)
        return dataclasses.replace(map_paths(program, lambda path: paths[path[0]]), root=root)

    def grow_program(self, stage: str) -> Growth[Program]:
        """Grow the program whose first keyword is `stage`."""
        outputs: list[Term] = []
        while stage == "select":
            outputs.append((yield from self._grow_term("output")))
            may_select = not self.depth and len(outputs) < MAX_OUTPUTS
            stage = yield from _choose_keyword("stage", ("select",) * may_select + (*QUANTIFIERS, *ORDERS, "end"))
        filters = []
        while stage in QUANTIFIERS:
            quantifier, clauses = stage, list[tuple[Condition, ...]]()
            while not clauses or stage in ("and", "or"):
                alternatives = clauses.pop() if stage == "or" else ()
                clauses.append((*alternatives, (yield from self._grow_condition(quantifier))))
                stage = yield from _choose_keyword("stage", ("and", "or", *QUANTIFIERS[1:], *ORDERS, "end"))
            filters.append(Filter(cast(Quantifier, quantifier), tuple(clauses)))
        ranking = (yield from self._grow_ranking(stage)) if stage in ORDERS else None
        return (yield from self._route_paths(Program(0, tuple(filters), ranking, tuple(outputs))))


def grow_program(actions: Actions) -> Growth[Program | None]:
    """Yield each choice and receive its action. Return the program, which may be ill-typed, or None to abstain."""
    stage = yield from _choose_keyword("stage", ("abstain", "select", *QUANTIFIERS))
    return None if stage == "abstain" else (yield from _Block(actions, set(), 0).grow_program(stage))


def resume_growth(actions: Actions, history: Iterable[int]) -> Choice | Program | None:
    """Return the choice that follows the actions of `history` or, if they are complete, their program."""
    growth = grow_program(actions)
    choice = next(growth)
    try:
        for action in history:
            choice = growth.send(action)
    except StopIteration as stop:
        return stop.value
    return choice
