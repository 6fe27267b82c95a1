import numpy as np
import pytest

from monaict.utils.jit import compile_kernel
from monaict.utils.simd import create_zero_vector, load_from_array, multiply_add, store_to_array


@compile_kernel
def scale_and_square(source, target, lanes):
    value = load_from_array(source, 1, create_zero_vector(lanes))
    store_to_array(target, 2, multiply_add(3.0, value, value * value))


@pytest.mark.parametrize("lane_count", [8, 32])
def test_instructions_take_the_width_of_their_operands(lane_count):
    source, target, expected = np.arange(40, dtype=np.float32), np.zeros(40, np.float32), np.zeros(40)
    expected[2 : 2 + lane_count] = (3 * source + source**2)[1 : 1 + lane_count]
    scale_and_square(source, target, (0,) * lane_count)
    np.testing.assert_array_equal(target, expected)
