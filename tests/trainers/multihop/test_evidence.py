import pyarrow as pa

from graphstore.format.multihop import Paragraph, Span
from trainers.inference.multihop import decode_chain


def test_evidence_is_the_equal_paragraph_that_holds_the_span():
    paragraph = Paragraph("Leave", "It is 20 days.", [0, 14])
    row = pa.record_batch({"paragraphs": [[paragraph._asdict()] * 3]})
    prediction = {"chain": [(paragraph, [0])], "span": Span(2, 0, 6, 13)}
    assert [item.node for item in decode_chain(row, prediction)] == [2]
    assert [item.node for item in decode_chain(row, prediction | {"span": None})] == [0]
