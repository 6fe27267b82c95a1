import hashlib
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.utils.hashing import Record, compute_digest

Point = namedtuple("Point", "x y")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.builds(range, st.integers(0, 9))
VALUES = st.recursive(
    SCALARS | st.just(Path("a/b")),
    lambda items: st.lists(items) | st.lists(items).map(tuple) | st.dictionaries(st.text(), items),
    max_leaves=10,
)


@given(st.lists(VALUES, max_size=3))
def test_stored_digests_remain_the_hash_of_the_python_literal(values):
    assert compute_digest(*values) == hashlib.sha256(repr(tuple(values)).encode()).hexdigest()


def test_a_record_hashes_as_the_literal_of_a_named_tuple():
    assert compute_digest(Record("Point", x=1, y=(2.0,))) == hashlib.sha256(b"(Point(x=1, y=(2.0,)),)").hexdigest()


def test_numpy_numbers_hash_as_python_numbers():
    assert compute_digest(np.float32(0.5), np.int64(3)) == compute_digest(0.5, 3)


@pytest.mark.parametrize("value", [Point(1, 2), SimpleNamespace(), {1, 2}, np.zeros(2), [object()]])
def test_a_value_without_a_stable_encoding_is_rejected(value):
    with pytest.raises(TypeError, match="Cannot hash"):
        compute_digest(value)
