import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monaict.data.slabs import SlidingSlabReader
from monaict.io import Slab


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5)), min_size=1, max_size=12))
def test_the_reader_returns_the_requested_slices_in_any_order_of_access(requests):
    hu = np.arange(14 * 4, dtype=np.float32).reshape(14, 2, 2)
    reader = SlidingSlabReader(lambda start, stop: Slab(hu[start:stop], hu[start:stop] % 3 == 0))
    for start, length in requests:
        slab = reader.read_slab(range(start, start + length))
        assert np.array_equal(slab.hu, hu[start : start + length])
        assert np.array_equal(slab.padding, slab.hu % 3 == 0)
