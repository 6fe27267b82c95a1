"""The shipped RED-CNNs, held to what their model card says."""

from functools import partial

import numpy as np
import pytest

import monaict
from monaict.evaluation.qa.protocols import CONVENTIONAL
from monaict.evaluation.qa.suite import run_qa
from monaict.simulation import FanBeam, Protocol, simulate_noise
from monaict.simulation.phantoms import body_phantom
from tests.networks.redcnn_scores import measure_gain_db, measure_phantom_kurtosis
from tests.networks.redcnn_sweep import measure_case

pytestmark = pytest.mark.parametrize("model", ["redcnn", "redcnn-lite"])


def test_noise_in_water_is_halved_and_its_ct_number_stays(model):
    radius = np.hypot(*np.indices((256, 256)) - 127.5)
    water = np.where(radius < 120, 0, -1000).astype(np.float32)
    noisy = water + simulate_noise(water, Protocol.clinical(FanBeam.clinical(water.shape, 0.8), 3e4), 0)
    denoised, middle = monaict.denoise(noisy, model=model), radius < 60
    assert denoised[middle].std() < 0.5 * noisy[middle].std()
    assert denoised[middle].mean() == pytest.approx(noisy[middle].mean(), abs=1)


def test_a_noise_free_phantom_is_left_alone(model):
    hu = body_phantom(12345, slices=1).hu
    assert np.sqrt(np.mean((monaict.denoise(hu, model=model) - hu) ** 2)) < 2


def test_a_bar_pattern_keeps_its_contrast(model):
    rows, columns = np.indices((256, 256)) - 127.5
    water = np.where(np.hypot(rows, columns) < 120, 0, -1000).astype(np.float32)
    bars = 50 * np.cos(2 * np.pi * (0.6 * rows + 0.8 * columns) / 5) * (np.maximum(abs(rows), abs(columns)) < 12)
    noise = simulate_noise(water, Protocol.clinical(FanBeam.clinical(water.shape, 0.8), 3e4), 0)
    noise *= 5 / noise[water == 0].std()
    with_bars, without = monaict.denoise(np.stack([water + bars + noise, water + noise]), model=model)
    assert np.vdot(with_bars - without, bars) / np.vdot(bars, bars) > 0.95


@pytest.mark.slow
def test_every_phantom_check_passes_at_half_and_quarter_dose(model):
    result = run_qa(lambda hu: monaict.denoise(hu, model=model), CONVENTIONAL[1:3])
    assert result.passed, result


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize(("kernel", "bm3d_gain_db"), [("B30", 4.1), ("D45", 4.9)])
def test_real_quarter_dose_scans_gain_more_than_with_tuned_bm3d(model, kernel, bm3d_gain_db):
    assert measure_gain_db(partial(monaict.denoise, model=model), f"Mayo {kernel}") > bm3d_gain_db


@pytest.mark.parametrize("case", [("lung", 0.4, 30), ("sharp", 0.2, 120), ("soft", 0.7, 8)], ids=str)
def test_nothing_is_invented_or_erased_across_kernels_pixel_sizes_and_noise_levels(model, case):
    result = measure_case(partial(monaict.denoise, model=model), *case, slice_count=2)
    assert result["kurtosis"] < 0.5
    assert min(result["point"], result["line"], result["disc"]) > 0.8


@pytest.mark.usefixtures("real_data")
def test_a_real_sharp_kernel_phantom_gets_no_false_clusters(model):
    (kurtosis,) = measure_phantom_kurtosis(partial(monaict.denoise, model=model), "catphan/beads-sharp-kernel")
    assert kurtosis.after.value < 0.5
