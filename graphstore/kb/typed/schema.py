"""The schema of a typed KB: domains, which are sets of nodes, and the links between them.

A class is a domain whose nodes are entities, such as the rows of a table. A column has a domain of its own, whose nodes
are its distinct values, and a link from its class to that domain. A relation is a link between two classes.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

type Kind = Literal["class", "text", "number", "date", "boolean"]
type Step = int
"""A link's index to follow it forward, or the complement `~index` to follow it backward."""
type Path = tuple[Step, ...]

DATE_PARTS = ("year", "month")


class Domain(NamedTuple):
    name: str
    """A class name, which is unique in the schema, or the name of the column."""
    kind: Kind
    size: int
    """The number of entities, or of distinct values."""
    label_links: tuple[int, ...] = ()
    """For a class, the columns whose values make up an entity's label, if it has such columns."""


class Link(NamedTuple):
    name: str
    """Unique among the links of `source`."""
    source: int
    target: int
    is_single_valued: bool = True
    """Whether each node of `source` has at most one target."""
    is_key: bool = False
    """Whether this column is, or is part of, the key of `source`."""


@dataclass(frozen=True)
class Schema:
    """Use `create_schema`, which adds the date parts."""

    domains: tuple[Domain, ...]
    links: tuple[Link, ...]

    @functools.cached_property
    def steps(self) -> list[list[Step]]:
        """For each domain, the steps that start from it."""
        steps: list[list[Step]] = [[] for _ in self.domains]
        for index, link in enumerate(self.links):
            steps[link.source].append(index)
            steps[link.target].append(~index)
        return steps

    @functools.cached_property
    def classes(self) -> list[int]:
        return [index for index, domain in enumerate(self.domains) if domain.kind == "class"]

    def is_class(self, domain: int) -> bool:
        return self.domains[domain].kind == "class"

    def get_target(self, step: Step) -> int:
        return self.links[step].target if step >= 0 else self.links[~step].source

    def get_end(self, root: int, path: Path) -> int:
        """Return the domain that `path` reaches from the domain `root`."""
        return self.get_target(path[-1]) if path else root

    def get_column(self, domain: int) -> int:
        """Return the only link that leads to the value domain `domain`."""
        return next(~step for step in self.steps[domain] if step < 0)

    def is_single_valued(self, path: Path) -> bool:
        """Whether `path` leads from any node to at most one node."""
        return all(step >= 0 and self.links[step].is_single_valued for step in path)

    def get_branch(self, path: Path) -> Path:
        """Return `path` up to its first step that may lead to several nodes, or () if it has none."""
        return next((path[: index + 1] for index, step in enumerate(path) if not self.is_single_valued((step,))), ())


def create_schema(domains: Iterable[Domain], links: Iterable[Link]) -> Schema:
    """Return the schema of `domains` and `links`, followed by a year and a month for each date column."""
    domains, links = list(domains), list(links)
    for index in [index for index, domain in enumerate(domains) if domain.kind == "date"]:
        for part in DATE_PARTS:
            links.append(Link(part, index, len(domains)))
            domains.append(Domain(part, "number", 0))
    return Schema(tuple(domains), tuple(links))
