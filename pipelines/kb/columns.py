"""The conventional column names of triples and questions."""

from pipelines.readers.columns import ANSWER_NAMES, ID_NAMES, QUESTION_NAMES, Columns

TRIPLE_COLUMNS = Columns(
    {
        "subject": ("subject", "head", "head_entity", "subj", "s", "h", "entity1", "source", "src", "from", "entity"),
        "relation": ("predicate", "relation", "relationship", "property", "pred", "rel", "p", "r", "attribute", "type"),
        "object": ("object", "tail", "tail_entity", "obj", "o", "t", "entity2", "target", "dst", "to", "value"),
    },
    required=("subject", "relation", "object"),
)

QUESTION_COLUMNS = Columns(
    {
        "id": ID_NAMES,
        "question": QUESTION_NAMES,
        "topics": ("topics", "topic", "q_entity", "q_entities", "topic_entity", "topic_entities"),
        "answers": ("a_entity", *ANSWER_NAMES),
        "graph": ("graph",),
    },
    required=("question",),
    lists=("topics", "answers"),
    nested=("graph",),
)
