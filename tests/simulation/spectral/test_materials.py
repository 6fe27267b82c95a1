import numpy as np
import pytest

from monaict.simulation.spectral import Materials, assign_materials, hu_per_mg_ml
from monaict.simulation.spectral.materials import compute_mass_attenuation
from monaict.utils.errors import MonaictError

# Hubbell and Seltzer's tables (NIST), in cm^2/g: water, iodine, calcium.
NIST = {50: (0.2269, 12.32, 1.019), 100: (0.1707, 1.942, 0.2571), 150: (0.1505, 0.6978, 0.1674)}


@pytest.mark.parametrize("energy_kev", NIST)
def test_attenuation_matches_the_nist_tables(energy_kev):
    water, iodine, _ = NIST[energy_kev]
    actual = [float(compute_mass_attenuation(formula, energy_kev)) for formula in ("H2O", "I", "Ca")]
    assert actual == pytest.approx(NIST[energy_kev], rel=0.005)
    assert hu_per_mg_ml("iodine", energy_kev) == pytest.approx(iodine / water, rel=0.005)


def test_water_is_the_same_at_every_energy_and_iodine_follows_its_concentration():
    iodine_hu = np.array([[[0, 10 * hu_per_mg_ml("iodine")]]])
    materials = Materials(iodine_hu + 30, iodine_hu, np.zeros((1, 1, 2)))
    assert materials.compute_hu(50).ravel() == pytest.approx([30, 30 + 10 * 12.32 / 0.2269], rel=0.005)


def test_maps_of_different_shapes_are_refused():
    with pytest.raises(MonaictError, match="one shape"):
        Materials(np.zeros((1, 4, 4)), np.zeros((4, 4)), np.zeros((1, 4, 4)))


def test_one_ct_number_becomes_iodine_in_some_regions_and_calcium_in_others():
    hu = np.full((2, 256, 256), 500.0)
    materials = assign_materials(hu, seed=1)
    np.testing.assert_array_equal(materials.compute_hu(70), hu)
    assert np.mean(materials.iodine_hu > 10 * materials.calcium_hu) > 0.25
    assert np.mean(materials.calcium_hu > 10 * materials.iodine_hu) > 0.25
    assert np.abs(materials.compute_hu(50) - assign_materials(hu, seed=2).compute_hu(50)).mean() > 50


def test_air_fat_and_padding_get_no_contrast():
    materials = assign_materials(np.array([[[-3024.0, -1000, -100]]]))
    assert materials.compute_hu(40).ravel() == pytest.approx([-1000, -1000, -100], abs=0.1)


def test_materials_are_continuous_across_slabs():
    hu = np.full((6, 32, 32), 400.0)
    later = assign_materials(hu[4:], seed=5, first_slice=4)
    np.testing.assert_allclose(later.iodine_hu, assign_materials(hu, seed=5).iodine_hu[4:], atol=0.05)
