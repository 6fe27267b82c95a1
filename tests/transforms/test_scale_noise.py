import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monaict.transforms import RandScaleNoised


@given(st.integers(0, 1000), st.booleans())
def test_the_factor_lies_within_the_levels_and_a_pair_keeps_its_sign(seed, paired):
    sample = {"noise": np.ones(1), "levels": (10, 90), "paired": paired}
    (factor,) = RandScaleNoised("noise").set_random_state(seed)(sample)["noise"]
    assert 10 <= (factor if paired else abs(factor)) <= 90
