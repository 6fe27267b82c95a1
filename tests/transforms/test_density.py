import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monaict.transforms import RandDensityd


@given(st.integers(0, 1000))
def test_density_moves_water_and_leaves_air(seed):
    air, water = RandDensityd("signal", spread=0.08).set_random_state(seed)({"signal": np.array([-1000.0, 0.0])})[
        "signal"
    ]
    assert air == -1000
    assert 0 < abs(water) <= 80
