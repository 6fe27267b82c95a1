import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monaict.io.padding import find_padding
from tests.io.builders import create_scan


@given(st.sampled_from([-1500, -2000, -2048, -3024, -8192]), st.floats(0.8, 1.2), st.integers(0, 99))
def test_the_outside_of_a_round_field_is_padding_and_very_noisy_tissue_is_not(fill_hu, radius, seed):
    row, column = np.meshgrid(*[np.linspace(-1, 1, 64)] * 2)
    outside = np.hypot(row, column) > radius
    hu = np.where(outside, fill_hu, np.random.default_rng(seed).normal(-800, 1200, (64, 64)))
    hu[32, 32] = fill_hu
    np.testing.assert_array_equal(find_padding(hu), outside)


def test_air_is_not_padding_whether_clipped_or_not():
    assert not find_padding(np.full((8, 8), -1024.0)).any()
    assert not find_padding(np.rint(np.random.default_rng(0).normal(-1000, 25, (20, 256, 256)))).any()


def test_two_fill_values_in_one_image_are_both_found():
    hu = create_scan(1)[0]
    hu[:4], hu[-5:, -5:] = -3024, -2048
    np.testing.assert_array_equal(find_padding(hu), hu < -2000)


def test_a_tag_that_names_water_selects_only_components_that_touch_the_border():
    hu = np.full((9, 9), 40.0)
    hu[:2, :2] = hu[4, 4] = 0
    assert find_padding(hu, tagged_hu=(0, 0)).sum() == 4
