from dataclasses import replace

import numpy as np
import pytest

from monaict.simulation import KERNELS, Bowtie, FanBeam, Kernel, NoiseSimulator, Protocol, simulate_noise
from monaict.utils.errors import MonaictError
from tests.simulation.objects import create_ellipse, create_water_ellipse, measure_mean_frequency, measure_streaks

GEOMETRY = FanBeam.clinical((128, 128), 2.5)
PROTOCOL = Protocol.clinical(GEOMETRY, 1e6)
CENTRE = np.s_[..., 48:80, 48:80]


def test_noise_in_air_is_what_the_ramp_filter_predicts():
    geometry, cutoff = FanBeam.clinical((128, 128), 1.0).rebin_to_parallel(), 0.1
    protocol = Protocol(geometry=geometry, photons=1e4, readout_sd=0, kernel=Kernel(cutoff))
    # variance = pi^2 * spacing / (views * photons) * the integral of (f * window)^2, which is Gaussian here.
    integral = np.sqrt(np.pi) / 2 * (cutoff**2 / np.log(4)) ** 1.5
    expected_hu = 1000 / 0.0192 * np.pi * np.sqrt(geometry.ray_spacing_mm * integral / (geometry.views * 1e4))
    assert simulate_noise(np.full((8, 128, 128), -1000), protocol, 0).std() == pytest.approx(expected_hu, rel=0.04)


def test_noise_does_not_depend_on_the_slabs():
    hu = create_water_ellipse(GEOMETRY, (140, 100), 6) + 20 * np.arange(6)[:, None, None]
    parts = [simulate_noise(hu[a:b], PROTOCOL, 3, first_slice=a) for a, b in ((0, 1), (1, 6))]
    np.testing.assert_array_equal(np.concatenate(parts), simulate_noise(hu, PROTOCOL, 3))


def test_slices_and_seeds_get_independent_noise_with_no_mean():
    simulator = NoiseSimulator(create_water_ellipse(GEOMETRY, (140, 100), 2), GEOMETRY)
    fields = np.concatenate([simulator.draw(PROTOCOL, seed) for seed in (0, 1, (0, 1))]).reshape(6, -1)
    assert np.abs(np.corrcoef(fields) - np.eye(6)).max() < 0.06
    assert abs(fields.mean()) < 0.01 * fields.std()


def test_streaks_run_along_the_thickest_direction():
    noise = simulate_noise(create_water_ellipse(GEOMETRY, (150, 70), 4), PROTOCOL, 0)
    assert measure_streaks(noise)[CENTRE].mean().real < -0.3
    assert (
        measure_streaks(simulate_noise(create_water_ellipse(GEOMETRY, (70, 150), 4), PROTOCOL, 0))[CENTRE].mean().real
        > 0.3
    )


def test_a_bowtie_evens_out_the_noise():
    simulator = NoiseSimulator(create_water_ellipse(GEOMETRY, (150, 150), 4), GEOMETRY)
    rim = (create_ellipse(GEOMETRY, (145, 145)) - create_ellipse(GEOMETRY, (120, 120))) == 1
    bare, filtered = (simulator.draw(replace(PROTOCOL, bowtie=bowtie), 0) for bowtie in (None, Bowtie()))
    assert bare[:, rim].std() / bare[CENTRE].std() < 0.8 < filtered[:, rim].std() / filtered[CENTRE].std() < 1.05


def test_photons_mean_the_same_dose_on_any_grid():
    levels = []
    for geometry in (FanBeam.clinical((128, 128), 1.0), FanBeam.clinical((256, 256), 0.5, views=320)):
        protocol = Protocol.clinical(geometry, kernel=Kernel(0.15))
        levels.append(simulate_noise(create_water_ellipse(geometry, (55, 45), 4), protocol, 0).std())
    assert levels[0] == pytest.approx(levels[1], rel=0.05)


def test_named_kernels_run_from_coarse_and_weak_to_fine_and_strong():
    geometry = FanBeam.clinical((96, 96), 0.7)
    protocols = [Protocol.clinical(geometry, kernel=KERNELS[name]) for name in ("soft", "standard", "sharp", "lung")]
    fields = NoiseSimulator(create_water_ellipse(geometry, (30, 30), 4), geometry).draw(protocols, 0)
    assert (np.diff(fields.std(axis=(1, 2))) > 0).all()
    assert (np.diff([measure_mean_frequency(field[None]) for field in fields]) > 0).all()


def test_a_zoomed_field_is_about_as_noisy_as_the_whole_body():
    zoomed, hu = FanBeam.clinical((64, 64), 2.5), create_water_ellipse(GEOMETRY, (155, 135), 4)
    whole = simulate_noise(hu, PROTOCOL, 0)[:, 32:96, 32:96].std()
    square = hu[:, 32:96, 32:96]
    disc = np.where(create_ellipse(zoomed, (80, 80)) > 0, square, -3024)
    for image in (square, disc):
        assert simulate_noise(image, Protocol.clinical(zoomed, 1e6), 0).std() == pytest.approx(whole, rel=0.25)


def test_padding_is_air_and_gets_no_noise():
    hu, padding = create_water_ellipse(GEOMETRY, (140, 100))[0], create_ellipse(GEOMETRY, (160, 160)) == 0
    noise = simulate_noise(np.where(padding, 3000, hu), PROTOCOL, 0, padding=padding)
    np.testing.assert_array_equal(noise, np.where(padding, 0, simulate_noise(hu, PROTOCOL, 0)))


@pytest.mark.parametrize(("readout_sd", "expected"), [(0, 3), (30, (4 + 16) / 2 - 1)])
def test_a_quarter_dose_has_4_times_the_quantum_and_16_times_the_readout_variance(readout_sd, expected):
    simulator = NoiseSimulator(np.full((128, 128), -1000), GEOMETRY)
    protocol = Protocol(geometry=GEOMETRY, photons=900, readout_sd=readout_sd)
    added, full_dose_noise = simulator.draw(protocol, 0, down_to_dose=0.25), simulator.draw(protocol, 0)
    assert added.var() / full_dose_noise.var() == pytest.approx(expected, rel=0.01)


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(MonaictError, match="not finite"):
        simulate_noise(np.full((128, 128), np.nan), PROTOCOL, 0)
