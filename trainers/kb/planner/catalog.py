"""What `planner` knows of a database before it sees a question."""

import functools

import numpy as np
from scipy.sparse import coo_array, csgraph

from graphstore.kb.programs.language import TEXT_KINDS
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.literals import LiteralFinder
from graphstore.text.naming import split_name_words, stem_word
from trainers.kb.planner.tokens import Lexicon

ITEM_KINDS = ("class", "relation", "text", "number", "date", "boolean")
MAX_CATEGORY_SIZE = 300
"""The values of a domain up to this size are also found by similarity, as `France` for "French"."""
MAX_CATEGORY_VALUES = 20_000
_MAX_CATEGORY_LENGTH = 40


class Catalog:
    """The items of `database`, which a program can name: first the classes, and then their links.

    Arrays have one element for each item. A class owns itself, and only a relation has another item as its target.
    """

    def __init__(self, database: Database, lexicon: Lexicon) -> None:
        self.database, self.lexicon, self.finder = database, lexicon, LiteralFinder(database)
        self.schema = schema = database.schema
        links = [index for index, link in enumerate(schema.links) if schema.is_class(link.source)]
        self.links: list[int | None] = [*(None for _ in schema.classes), *links]
        self.class_items = {domain: item for item, domain in enumerate(schema.classes)}
        self.link_items = {link: item for item, link in enumerate(self.links) if link is not None}
        self.anchors = [*schema.classes, *(schema.links[link].source for link in links)]
        """The class at which a path to the item arrives, before it follows the item's link."""
        self.domains = np.array([*schema.classes, *(schema.links[link].target for link in links)], int)
        self.owners = np.array([self.class_items[domain] for domain in self.anchors], int)
        self.targets = np.array([self.class_items.get(d, item) for item, d in enumerate(self.domains.tolist())], int)
        names = [*(schema.domains[domain].name for domain in schema.classes), *(schema.links[i].name for i in links)]
        word_lists = [split_name_words(name) or ["?"] for name in names]
        self.names = [" ".join(words) for words in word_lists]
        self.words = [word for words in word_lists for word in words]
        self.word_counts = np.array([len(words) for words in word_lists], int)
        self.word_starts = np.cumsum(self.word_counts) - self.word_counts
        self.stems = np.array([stem_word(word) for word in self.words])
        self.word_vectors = lexicon.embed_names(self.words)
        self.features = np.array([self._describe_item(item) for item in range(len(names))], np.uint8)
        self.is_term = np.array([not self._repeats_target(item) for item in range(len(names))], bool)
        """Whether a term can end in the item. A relation is left out if its target class says the same."""
        self._index_categories()

    def _describe_item(self, item: int) -> tuple[int, int]:
        """Return its index in `ITEM_KINDS`, and its role as a bit set."""
        schema, link = self.schema, self.links[item]
        domain = schema.domains[self.domains[item]]
        if link is None:
            return 0, 0
        _, source, _, is_single_valued, is_key = schema.links[link]
        role = is_key + 2 * (link in schema.domains[source].label_links) + 4 * (not is_single_valued)
        return ITEM_KINDS.index("relation" if domain.kind == "class" else domain.kind), role

    def _repeats_target(self, item: int) -> bool:
        target = self.targets[item]
        if target == item:
            return False
        stems, target_stems = (set(map(stem_word, self.names[index].split())) for index in (item, target))
        is_sole = np.count_nonzero((self.targets == target) & (self.owners == self.owners[item])) == 1
        return is_sole and stems <= target_stems

    def _index_categories(self) -> None:
        sizes = {index: domain.size for index, domain in enumerate(self.schema.domains) if domain.kind in TEXT_KINDS}
        self.categories: dict[int, tuple[list[str], slice]] = {}
        """For each small text domain, its values and their rows of `category_vectors`."""
        values: list[str] = []
        for domain in sorted(sizes, key=sizes.__getitem__):
            if sizes[domain] > MAX_CATEGORY_SIZE or len(values) > MAX_CATEGORY_VALUES:
                break
            distinct = dict.fromkeys(self.database.get_values(domain).to_pylist())
            texts = [text for text in distinct if len(text) <= _MAX_CATEGORY_LENGTH and any(map(str.isalpha, text))]
            if texts:
                self.categories[domain] = texts, slice(len(values), len(values) + len(texts))
                values += texts
        self.category_vectors = self.lexicon.embed_names(values)

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """The number of relations on a shortest path between each two class items, or infinity."""
        is_relation, size = self.features[:, 0] == ITEM_KINDS.index("relation"), len(self.class_items)
        edges = (self.owners[is_relation], self.targets[is_relation])
        graph = coo_array((np.ones(is_relation.sum()), edges), (size, size))
        return csgraph.shortest_path(graph.tocsr(), directed=False, unweighted=True)
