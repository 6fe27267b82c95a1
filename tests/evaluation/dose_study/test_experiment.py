import numpy as np
import pytest
from scipy import ndimage

from monaict.evaluation.dose_study.experiment import OBSERVERS, run_experiment
from monaict.evaluation.dose_study.lesions import Lesion
from monaict.evaluation.dose_study.patches import Denoiser
from monaict.evaluation.dose_study.report import Study, build_dose_report
from monaict.evaluation.dose_study.scene import Scene, SceneSlice
from monaict.simulation.lesions import paint_sphere

SIZE, NOISE_SD_HU, DOSES = 13, 10.0, (0.5, 0.25, 0.1)
SIGNAL = 20 * paint_sphere(SIZE, 4.0, pixel_spacing_mm=0.8, blur_mm=0.6)
IDENTITY = Denoiser(lambda stacks: stacks[:, 0], 0)
SLICE_MEAN = Denoiser(lambda stacks: stacks.mean(axis=1), 0, context_slices=1)


def create_scene(correlation=(1.0, 0.0, 0.0)):
    """Return 36 sites in white noise, on a background with strong texture. The lesion is a cylinder along z."""
    background = np.random.default_rng(0).normal(50, 40, (6 * SIZE, 6 * SIZE)).astype(np.float32)

    def draw_noise(dose, count):
        fields = np.random.default_rng(1).standard_normal((count, *background.shape), np.float32)
        return fields * (NOISE_SD_HU / dose**0.5)

    corners = SIZE * np.argwhere(np.ones((6, 6)))
    return Scene(
        slices=[
            SceneSlice(index=0, original=background, background=background, corners=corners, draw_noise=draw_noise)
        ],
        signals=np.tile(SIGNAL, (1, 3, 1, 1)),
        pixel_spacing_mm=0.8,
        slice_spacing_mm=1.0,
        slice_correlation=np.array(correlation),
    )


def summarize_result(result):
    study = Study(create_scene(), [Lesion(4, 20)], result, 10.0, 1.0)
    return study.supported_dose, build_dose_report(study, "", (), ()).summary


@pytest.fixture(scope="module")
def identity_result():
    return run_experiment(create_scene(), IDENTITY, DOSES, repeats=32)


@pytest.mark.parametrize("observer", OBSERVERS)
def test_the_identity_gives_no_dose_reduction(identity_result, observer):
    dose = identity_result.match_d_prime("denoised", 0, observer)
    assert (dose.value, dose.low, dose.high) == pytest.approx((1, 1, 1), abs=1e-4)
    assert identity_result.gaussian_sigmas_mm == [0, 0, 0, 0]
    assert "supports no dose reduction" in summarize_result(identity_result)[1]


def test_the_near_ideal_observer_reaches_the_matched_filter_in_white_noise(identity_result):
    expected = np.linalg.norm(SIGNAL) / NOISE_SD_HU
    assert identity_result.get_d_prime("unprocessed", 0, "cho")[0, 0] == pytest.approx(expected, rel=0.06)
    assert identity_result.get_d_prime("unprocessed", 0, "npwe")[0, 0] < 0.9 * expected


@pytest.mark.parametrize("observer", OBSERVERS)
def test_averaging_three_independent_slices_matches_at_a_third_of_the_dose(identity_result, observer):
    dose = identity_result.match_d_prime("slice_average", 0, observer)
    assert dose.low < 1 / 3 < dose.high < 1.25 * dose.low


def test_averaging_correlated_slices_gives_the_analytic_gain_and_is_not_credited_to_the_model():
    result = run_experiment(create_scene((1.0, 0.5, 0.1)), SLICE_MEAN, DOSES, repeats=32)
    expected = (3 + 4 * 0.5 + 2 * 0.1) / 9
    dose = result.match_d_prime("denoised", 0, "cho")
    assert dose.low < expected < dose.high
    assert result.match_noise_sd("denoised").value == pytest.approx(expected, rel=0.02)
    supported_dose, summary = summarize_result(result)
    assert dose.high <= supported_dose < 0.7
    assert f"CTDIvol {10 * supported_dose:.1f} mGy" in summary
    assert "Plain smoothing (Mean of 3 slices) achieves that too" in summary


def test_a_gaussian_filter_lowers_the_noise_sd_but_supports_no_dose_reduction():
    denoiser = Denoiser(lambda stacks: ndimage.gaussian_filter(stacks[:, 0], (0, 0.7, 0.7)), 3)
    result = run_experiment(create_scene(), denoiser, DOSES, repeats=16)
    assert result.gaussian_sigmas_mm == pytest.approx([0.7 * 0.8] * 4, rel=0.02)
    assert result.get_noise_sd_hu("gaussian")[:, 0] == pytest.approx(result.get_noise_sd_hu("denoised")[:, 0], rel=0.01)
    assert result.match_noise_sd("denoised").value == pytest.approx(1 / (4 * np.pi * 0.7**2), rel=0.08)
    supported_dose, summary = summarize_result(result)
    assert supported_dose == pytest.approx(1, abs=0.005)
    assert "Noise SD alone would suggest a dose reduction of 8" in summary


def test_a_denoiser_that_erases_everything_is_reported_as_a_loss():
    result = run_experiment(create_scene(), Denoiser(lambda stacks: 0 * stacks[:, 0], 0), [0.5], repeats=8)
    supported_dose, summary = summarize_result(result)
    assert supported_dose == 1
    assert "denoising lowers d' for the lesion (4 mm, +20 HU)" in summary
