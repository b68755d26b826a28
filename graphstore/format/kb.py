"""The format of the `kb` task: a row is the KB subgraph around a question's topic entities."""

from typing import Any, TypedDict

import pyarrow as pa

from graphstore.format.schema import (
    COMMON_FIELDS,
    GraphViewer,
    SideTableSource,
    TaskFormat,
    create_list_type,
    create_required_field,
)

ENTITIES = "kb/entities.parquet"
RELATIONS = "kb/relations.parquet"
TRIPLES = "kb/triples.parquet"
ADJACENCY = "kb/adjacency.arrow"
NAMES = "kb/names.arrow"
NAME_TRIE = "kb/name_trie.arrow"
NAME_WORDS = "kb/name_words.arrow"
# Only a KB of tables has these. `CLASSES` has a part for each table, and `LINKS` one for each column or relation.
CLASSES = "kb/classes.arrow"
LINKS = "kb/links.arrow"
TYPED_SCHEMA = "kb/typed_schema.json"
SCHEMA_FILE = "schema.yaml"

ADJACENCY_COLUMNS = ("neighbours", "steps", "group_sizes", "mirror_sizes")
NOT_FOUND = -1

_INT32_LIST = create_list_type(pa.int32())
SCHEMA = pa.schema(
    [
        *COMMON_FIELDS,
        # The span of each topic's mention in the question, in code points; both are 0 without a mention.
        create_required_field("mention_starts", _INT32_LIST),
        create_required_field("mention_ends", _INT32_LIST),
        # Row indices of the entity table, by increasing distance. The topics come first, at distance 0.
        create_required_field("nodes", _INT32_LIST),
        create_required_field("distances", create_list_type(pa.int8())),
        # One entry per triple: indices into `nodes`, and row indices of the relation table.
        create_required_field("heads", _INT32_LIST),
        create_required_field("relations", _INT32_LIST),
        create_required_field("tails", _INT32_LIST),
        # One entry per answer: its text, its entity and its index in `nodes`, or NOT_FOUND.
        # `answers` is null without labels, and empty if the gold answer set is empty.
        pa.field("answers", create_list_type(pa.string())),
        create_required_field("answer_entities", _INT32_LIST),
        create_required_field("answer_nodes", _INT32_LIST),
        # Whether `--generate` generated the question.
        pa.field("synthetic", pa.bool_()),
    ]
)

PROGRAMS = create_required_field("programs", create_list_type(pa.string()))
"""A last label column for a KB of tables or RDF: the programs that derive the answers, the likeliest first."""
CONSTANTS = "constants"
"""The key of the `StoredConstant`s in the manifest's `side`, which has it exactly if the rows have `PROGRAMS`."""


class StoredConstant(TypedDict):
    """A comparison that the words with `stems` imply, such as that of "major cities"."""

    column: str
    value: float
    comparator: str
    stems: list[str]


LIST_SEPARATORS = ("|", ";", ",")
"""An answer that contains one of these is a list if the KB has each part, and not the whole."""


def split_list(answer: str, separator: str) -> list[str]:
    """Return the parts of `answer`, or an empty list if it does not contain `separator`."""
    return [part.strip() for part in answer.split(separator) if part.strip()] if separator in answer else []


def _create_graph_viewer(dataset: SideTableSource) -> GraphViewer:
    entities = dataset.side_table(ENTITIES).combine_chunks()
    relation_labels = dataset.side_table(RELATIONS)["label"].to_pylist()

    def view_row(row: pa.RecordBatch) -> dict[str, Any]:
        def get_values(column: str) -> list[int]:
            return row[column].flatten().to_numpy().tolist()

        nodes = entities.take(row["nodes"].flatten()).append_column("distance", row["distances"].flatten())
        edges = zip(get_values("heads"), get_values("tails"), get_values("relations"), strict=True)
        return {
            "nodes": nodes.select(["label", "type", "id", "distance"]).to_pylist(),
            "edges": [{"source": head, "target": tail, "relation": relation_labels[r]} for head, tail, r in edges],
            **({"synthetic": True} if row["synthetic"][0].as_py() else {}),
        }

    return view_row


FORMAT = TaskFormat(
    schema=SCHEMA,
    label_columns=("answers", "answer_entities", "answer_nodes"),
    side_tables=(
        ENTITIES,
        RELATIONS,
        TRIPLES,
        ADJACENCY,
        NAMES,
        NAME_TRIE,
        NAME_WORDS,
        CLASSES,
        LINKS,
        TYPED_SCHEMA,
        SCHEMA_FILE,
    ),
    coverage={"any_answer": ("any_answer", "answerable"), "all_answers": ("all_answers", "answerable")},
    optional_labels=(PROGRAMS.name,),
    optional_coverage={"derivable": ("derivable", "searched")},
    graph_viewer=_create_graph_viewer,
    content="graphstore.diff.kb:KbContent",
)
