import numpy as np
import pytest

from monaict.simulation.phantoms import body_phantom


def test_the_seed_determines_the_patient():
    first, repeated, other = (body_phantom(seed, slices=2, size=48).hu for seed in (3, 3, 4))
    assert first.dtype == np.float32 and first.shape == (2, 48, 48)
    np.testing.assert_array_equal(first, repeated)
    assert np.abs(first - other).mean() > 20


def test_a_slab_is_the_same_as_those_slices_of_the_whole():
    phantom = body_phantom(1, slices=7, size=64)
    np.testing.assert_allclose(phantom.select_slab(2, 5).hu, phantom.hu[2:5], atol=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_the_whole_body_is_in_view_with_fat_organs_and_bone(seed):
    hu = body_phantom(seed, slices=1, size=192, region="liver").hu[0]
    assert max(hu[[0, -1]].max(), hu[:, [0, -1]].max()) == pytest.approx(-1000, abs=0.1)
    assert np.mean((hu > -120) & (hu < -85)) > 0.03
    assert np.mean((hu > 70) & (hu < 140)) > 0.05
    assert hu.max() > 400


def test_the_chest_contains_lung():
    hu = body_phantom(0, slices=1, size=128, region="chest").hu
    assert np.mean((hu > -900) & (hu < -780)) > 0.08


def test_edges_leave_little_power_at_the_nyquist_frequency():
    hu = body_phantom(2, slices=1, size=256).hu[0]
    power = np.square(np.abs(np.fft.rfft(np.diff(hu, axis=1)))).mean(axis=0)
    # The gradient of unblurred edges would have a flat spectrum.
    assert power[-10:].mean() < 0.05 * power[10:20].mean()
