from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from monaict.evaluation.phantom.measure import measure_phantom
from monaict.evaluation.phantom.recognition import shows_phantom
from monaict.evaluation.phantom.verdict import check_phantom
from tests.evaluation.phantom import scans

NOISE_SD_HU = 6.0
LAYOUTS = [scans.create_acr_scan, scans.create_catphan_scan, scans.create_multi_energy_scan, scans.create_calcium_scan]


@cache
def measure_layout(create_scan):
    scan = create_scan()
    volume = scan.create_volume(NOISE_SD_HU)
    return scan, volume, measure_phantom(volume)


@pytest.mark.parametrize("create_scan", LAYOUTS)
def test_every_rod_is_found_once_within_its_slices_and_nothing_else_is(create_scan):
    scan, volume, result = measure_layout(create_scan)
    assert shows_phantom(volume.hu[1], volume.pixel_mm)
    assert [item.insert for item in result.inserts if not scan.find_rod(item.insert)] == []
    assert sorted(scan.find_rod(item.insert)[:4] for item in result.inserts) == sorted(rod[:4] for rod in scan.rods)
    for item in result.inserts:
        rod = scan.find_rod(item.insert)
        assert set(item.insert.slices) <= set(rod.slices)
        if rod.diameter_mm > 10:
            assert item.stages["before"].mean_hu == pytest.approx(rod.hu, abs=1)


@pytest.mark.parametrize("create_scan", LAYOUTS)
def test_ttf_and_noise_match_the_simulation(create_scan):
    _, _, result = measure_layout(create_scan)
    frequencies = [item.stages["before"].find_ttf_frequency(0.5) for item in result.inserts if not item.no_ttf_reason]
    assert len(frequencies) >= 3
    np.testing.assert_allclose(frequencies, scans.TTF50_PER_MM, rtol=0.08)
    noise_sds_hu = [region.stages["before"].spectrum.noise_sd_hu for region in result.regions]
    assert noise_sds_hu
    np.testing.assert_allclose(noise_sds_hu, NOISE_SD_HU, rtol=0.05)


def test_modules_of_different_materials_are_separate_regions():
    _, _, result = measure_layout(scans.create_acr_scan)
    assert [region.stages["before"].mean_hu for region in result.regions] == pytest.approx([0, 90, 0], abs=0.3)


@pytest.fixture(scope="module")
def volume():
    return scans.create_small_scan().create_volume(8)


def list_flagged_topics(volume, denoised):
    return {check.topic for check in check_phantom(measure_phantom(volume, denoised), "scan") if not check.passed}


def test_halving_the_noise_doubles_cnr_and_d_prime_and_passes(volume):
    result = measure_phantom(volume, (volume.hu + scans.create_small_scan().hu) / 2)
    assert len(result.inserts) == 2
    for item in result.inserts:
        assert item.stages["after"].cnr / item.stages["before"].cnr == pytest.approx(2, rel=0.02)
        assert item.stages["after"].d_prime / item.stages["before"].d_prime == pytest.approx(2, rel=0.03)
    assert all(check.passed for check in check_phantom(result, "scan"))


def test_a_blur_is_flagged_for_resolution(volume):
    assert list_flagged_topics(volume, ndimage.gaussian_filter(volume.hu, (0, 0.8, 0.8))) == {"Resolution"}


def test_an_offset_is_flagged_for_ct_numbers(volume):
    assert list_flagged_topics(volume, volume.hu + 2) == {"CT numbers"}


def test_amplified_noise_peaks_are_flagged_as_false_structures(volume):
    truth = scans.create_small_scan().hu
    noise = volume.hu - truth
    assert "False structures" in list_flagged_topics(volume, truth + np.where(abs(noise) > 22, noise, 0.4 * noise))
