import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.transforms import RandSpecksd


@given(st.integers(0, 1000))
def test_a_speck_has_the_requested_matched_filter_snr_and_is_masked(seed):
    noise = np.random.default_rng(seed).normal(0, 20, (1, 160, 160))
    transform = RandSpecksd("signal", probability=1, detectabilities=(6, 6)).set_random_state(seed)
    sample = transform({"signal": 0 * noise, "noise": noise})
    _, profile, contrast_hu = max(transform.specks, key=lambda speck: speck[1].sum())
    # In white noise, the matched filter's SNR is the signal's norm over the noise SD.
    assert np.linalg.norm(contrast_hu * profile) / 20 == pytest.approx(6, rel=0.35)
    assert sample["speck_mask"].max() == 1
    assert not sample["signal"][sample["speck_mask"] == 0].any()
