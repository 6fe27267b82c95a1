import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.transforms.foreground_crop import RandForegroundCropd, crop_square, warp_square
from monaict.utils.errors import MonaictError

ROWS, COLUMNS = np.indices((200, 220), dtype=np.float32)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 50), st.integers(-9, 60), st.integers(-9, 60))
def test_a_crop_has_its_size_wherever_it_is_asked_for(rows, columns, size, y, x):
    assert crop_square(np.zeros((rows, columns)), (y, x), size).shape == (size, size)


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("degrees", [0, 45])
def test_a_ramp_gets_the_slope_and_direction_of_the_warp(scale, degrees):
    down, across = np.gradient(warp_square(ROWS, (100, 100), 31, scale=scale, degrees=degrees))
    np.testing.assert_allclose(np.hypot(down, across), 1 / scale, atol=1e-3)
    np.testing.assert_allclose(np.degrees(np.arctan2(abs(across), down)), degrees, atol=0.1)


@given(st.integers(0, 1000))
def test_the_papers_patches_start_on_its_stride(seed):
    transform = RandForegroundCropd(["signal", "noise"], size=55, stride=4).set_random_state(seed)
    patch = transform({"signal": ROWS, "noise": COLUMNS, "paired": False})
    assert patch["signal"].shape == (55, 55)
    assert patch["signal"][0, 0] % 4 == patch["noise"][0, 0] % 4 == 0


@given(st.integers(0, 1000), st.booleans())
def test_a_real_pair_stays_aligned(seed, warp_noise):
    transform = RandForegroundCropd(
        ["signal", "noise"], size=20, scales=[0.5, 2], degrees=[0, 45], unwarped_keys=[] if warp_noise else ["noise"]
    ).set_random_state(seed)
    patch = transform({"signal": ROWS, "noise": ROWS, "paired": True})
    np.testing.assert_array_equal(patch["signal"], patch["noise"])


def test_simulated_noise_keeps_its_texture_while_the_signal_shrinks():
    patch = RandForegroundCropd(["signal", "noise"], size=20, scales=[0.5], unwarped_keys=["noise"])(
        {"signal": ROWS, "noise": ROWS, "paired": False}
    )
    assert (np.diff(patch["signal"], axis=0) == 2).all()
    assert (np.diff(patch["noise"], axis=0) == 1).all()


def test_an_unsupported_scale_is_refused():
    with pytest.raises(MonaictError, match="scales"):
        RandForegroundCropd(["signal", "noise"], size=20, scales=[0.7])
