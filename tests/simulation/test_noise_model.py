from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from monaict.io import find_series
from monaict.simulation import KERNELS, FanBeam, NoiseSimulator, Protocol, measure_noise, simulate_noise
from monaict.simulation.noise_model import UnmeasurableNoiseError, select_fit_slices
from monaict.simulation.phantoms import body_phantom
from tests.simulation.objects import create_water_ellipse, measure_mean_frequency, measure_streaks

GEOMETRY = FanBeam.clinical((192, 192), 0.9).rebin_to_parallel()


@pytest.mark.parametrize(("kernel", "modulation"), [("soft", 0.0), ("sharp", 0.5), ("lung", 0.2)])
def test_one_slice_of_a_body_recovers_the_inserted_noise(kernel, modulation):
    phantom = body_phantom(1, slices=1, region="liver")
    hu, geometry = (
        ndimage.gaussian_filter(phantom.hu, (0, 0.7, 0.7)),
        FanBeam.clinical((512, 512), phantom.pixel_spacing_mm),
    )
    protocol = Protocol.clinical(geometry.rebin_to_parallel(), 5e5, kernel=KERNELS[kernel], modulation=modulation)
    truth, body = simulate_noise(hu, protocol, 0), hu > -500
    added = measure_noise(hu + truth, phantom.pixel_spacing_mm, slice_thickness_mm=0.2).added_noise(hu + truth, 0.5, 1)
    assert added[body].std() == pytest.approx(truth[body].std(), rel=0.06)
    assert measure_mean_frequency(added) == pytest.approx(measure_mean_frequency(truth), rel=0.05)
    added_streaks, true_streaks = measure_streaks(added)[body], measure_streaks(truth)[body]
    assert (
        np.vdot(added_streaks, true_streaks).real / np.linalg.norm(added_streaks) / np.linalg.norm(true_streaks) > 0.8
    )


def test_each_slice_keeps_its_own_dose_and_an_empty_one_takes_the_median():
    hu, protocol = create_water_ellipse(GEOMETRY, (80, 65), 4), Protocol.clinical(GEOMETRY)
    hu[3] = -1000
    noise = NoiseSimulator(hu, GEOMETRY).draw([replace(protocol, photons=n) for n in (2e4, 8e4, 32e4, 1e12)], 0)
    model = measure_noise(hu + noise, 0.9)
    photons = np.array([slice_protocol.photons for slice_protocol in model.fit_protocols(hu + noise)])
    assert photons / photons[1] == pytest.approx([0.25, 1, 4, 1], rel=0.15)
    assert model.noise_sd_hu == pytest.approx(noise[1][hu[1] == 0].std(), rel=0.06)


def test_a_hollow_object_is_measured_in_its_air():
    hu = create_water_ellipse(GEOMETRY, (80, 65)) - create_water_ellipse(GEOMETRY, (76, 61)) - 1000
    noise = simulate_noise(hu, Protocol.clinical(GEOMETRY, 2e4), 0)
    assert measure_noise(hu + noise, 0.9).added_noise(hu + noise, 0.5, 1).std() == pytest.approx(noise.std(), rel=0.1)


@pytest.mark.parametrize(
    "hu", [create_water_ellipse(GEOMETRY, (80, 65)), np.random.default_rng(0).normal(0, 20, (16, 16))]
)
def test_a_scan_with_no_noise_or_no_flat_region_is_rejected(hu):
    with pytest.raises(UnmeasurableNoiseError, match="set `photons`"):
        measure_noise(hu, 0.9)


@pytest.mark.parametrize("count", [1, 5, 12, 13, 3000])
def test_sampled_slices_are_distinct_and_all_kept_when_sampled_again(count):
    slice_indices = select_fit_slices(count)
    assert len(set(slice_indices)) == min(count, 12)
    assert set(slice_indices) <= set(range(count))
    assert select_fit_slices(len(slice_indices)) == list(range(len(slice_indices)))


def test_a_real_water_phantom_gets_noise_that_matches_its_scan(real_data):
    series = find_series(real_data / "phantoms/ge-water/imgB.dcm").series[0]
    hu, padding = series.read()
    added = measure_noise(hu, series.pixel_spacing_mm, padding=padding).added_noise(hu, 0.5, 0)
    centre = np.s_[:, 192:320, 192:320]
    assert added[centre].std() == pytest.approx(hu[centre].std(), rel=0.1)
    assert measure_mean_frequency(added[centre]) == pytest.approx(measure_mean_frequency(hu[centre]), rel=0.1)
