import torch
from hypothesis import given
from hypothesis import strategies as st

from monaict.networks.accelerate import accelerate
from monaict.networks.low_pass import LowPass
from tests.networks.builders import create_noisy_scan


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70), st.floats(0.3, 12))
def test_agrees_with_the_plain_filter(batch, rows, columns, sigma):
    image = create_noisy_scan(batch, rows, columns)
    torch.testing.assert_close(accelerate(LowPass(sigma), "cpu")(image), LowPass(sigma)(image), atol=2e-3, rtol=0)
