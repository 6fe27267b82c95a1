import numpy as np
import pytest

from monaict.simulation import FanBeam, NoiseSimulator, random_noise
from monaict.simulation.random_protocols import FAMILIES
from tests.simulation.objects import create_water_ellipse, measure_mean_frequency

GEOMETRY = FanBeam.clinical((128, 128), 0.8)
HU = create_water_ellipse(GEOMETRY, (45, 35), 8)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_noise_has_its_mean_frequency_and_unit_sd(family):
    fields = random_noise(NoiseSimulator(HU, GEOMETRY), 0, family=family)
    low, high = FAMILIES[family].mean_frequency_per_pixel
    for field in fields:
        assert field[HU[0] > -500].std() == pytest.approx(1, rel=0.01)
        assert 0.9 * low * FAMILIES[family].zoom[0] < measure_mean_frequency(field[None]) < 1.1 * high


def test_fields_repeat_with_their_seed_and_survive_an_empty_slice():
    simulator = NoiseSimulator(
        np.full((2, 128, 128), -3024), GEOMETRY, padding=np.arange(2 * 128**2).reshape(2, 128, 128) < 128**2
    )
    fields = random_noise(simulator, (1, 2))
    np.testing.assert_array_equal(fields, random_noise(simulator, (1, 2)))
    assert fields.std(axis=(1, 2)) == pytest.approx([0, 1], abs=0.01)
