import pytest

from graphstore.errors import HopgraphError, InputError
from graphstore.io.filesystems import StoreError
from graphstore.worker_errors import decode_error, encode_error


@pytest.mark.parametrize("error_type", [HopgraphError, InputError, StoreError, OSError, FileNotFoundError])
def test_expected_error_keeps_type_and_message_inside_wrapper_text(error_type):
    wrapper = Exception(f"Traceback:\n{encode_error(error_type('bad <iri> in line 2'))} [while running 'Parse']")
    actual = decode_error(wrapper)
    assert (type(actual), str(actual)) == (error_type, "bad <iri> in line 2")


def test_unexpected_error_keeps_its_traceback():
    with pytest.raises(KeyError) as raised:
        {}["missing"]
    actual = decode_error(encode_error(raised.value))
    assert type(actual) is RuntimeError and __file__ in str(actual) and "KeyError: 'missing'" in str(actual)
    assert decode_error(raised.value) is None


def test_memory_error_becomes_one_line():
    assert str(decode_error(encode_error(MemoryError("8 GB")))) == "a worker ran out of memory (8 GB)"
