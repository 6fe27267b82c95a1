import numpy as np
import pytest
from scipy import ndimage

from monaict.io import find_series
from tests.evaluation.scans import (
    LESION_CENTERS,
    blur_slices,
    create_liver_scan,
    erase_small_lesions,
    get_flagged_topics,
    paint_lesions,
    summarize_stacks,
)


@pytest.mark.parametrize(("noise_sd_hu", "kernel"), [(8, "soft"), (20, "standard"), (150, "lung"), (1200, "ramp")])
@pytest.mark.parametrize("noise_fraction", [1, 0.25, 0])
def test_the_truth_with_any_fraction_of_the_noise_is_flagged_only_for_strong_residual_noise(
    noise_sd_hu, kernel, noise_fraction
):
    noisy, truth = create_liver_scan(noise_sd_hu, kernel)
    expected = {"Residual noise"} if noise_sd_hu * noise_fraction >= 150 else set()
    assert get_flagged_topics(noisy, truth + noise_fraction * (noisy - truth), truth) == expected


def test_removing_noise_in_patches_only_is_not_reported_as_erased_structures():
    noisy, truth = create_liver_scan()
    patches = np.zeros(noisy.shape)
    patches[:, ::32, ::32] = 1
    assert (
        get_flagged_topics(noisy, noisy - 0.75 * ndimage.maximum_filter(patches, (1, 9, 9)) * (noisy - truth)) == set()
    )


def test_a_gaussian_blur_is_flagged_although_it_raises_psnr():
    noisy, truth = create_liver_scan()
    topics = get_flagged_topics(noisy, blur_slices(noisy), truth)
    assert "Edges" in topics
    assert "Reference" not in topics


def test_a_blur_and_a_shift_are_flagged_even_where_the_noise_hides_the_finest_edges():
    noisy, _ = create_liver_scan(400, "ramp")
    assert "Edges" in get_flagged_topics(noisy, ndimage.gaussian_filter(noisy, (0, 2, 2)))
    assert get_flagged_topics(noisy, noisy + 20) == {"CT numbers", "Residual noise"}


def test_sharpening_is_flagged():
    noisy, _ = create_liver_scan()
    assert "Edges" in get_flagged_topics(noisy, 2 * noisy - blur_slices(noisy))


@pytest.mark.parametrize("shift_hu", [20, -5])
def test_a_shift_is_flagged_and_nothing_else(shift_hu):
    noisy, truth = create_liver_scan()
    assert get_flagged_topics(noisy, truth + 0.25 * (noisy - truth) + shift_hu) == {"CT numbers"}


def test_one_shifted_slice_is_not_lost_in_the_mean():
    noisy = np.repeat(create_liver_scan()[0][:1, 64:192, 64:192], 12, axis=0)
    denoised = noisy.copy()
    denoised[5] += 20
    assert get_flagged_topics(noisy, denoised) == {"CT numbers"}


def test_clipping_bone_is_flagged():
    noisy, _ = create_liver_scan()
    assert "CT numbers" in get_flagged_topics(noisy, np.clip(noisy, -1024, 240))


def test_a_filter_that_erases_small_lesions_and_keeps_edges_is_flagged():
    noisy = create_liver_scan()[0] + paint_lesions((2, 256, 256))
    assert get_flagged_topics(noisy, erase_small_lesions(noisy)) == {"Small structures"}


@pytest.mark.parametrize("erased", [True, False])
def test_lesions_that_an_otherwise_perfect_denoiser_erases_or_invents_are_located(erased):
    noisy, truth = create_liver_scan()
    original, denoised = noisy, truth + 0.25 * (noisy - truth)
    original, denoised = (
        original + erased * paint_lesions(noisy.shape),
        denoised + (not erased) * paint_lesions(noisy.shape),
    )
    spots = summarize_stacks(original, denoised)["spots"]
    assert {(spot["slice"], spot["erased"]) for spot in spots} == {(1, erased)}
    assert all(min(np.hypot(spot["row"] - r, spot["column"] - c) for r, c in LESION_CENTERS) <= 2 for spot in spots)
    assert get_flagged_topics(original, denoised) == {"Small structures"}


def test_residual_noise_and_its_texture_are_compared_with_a_noisy_reference():
    noisy, truth = create_liver_scan()
    noise = noisy - truth
    reference, very_noisy = truth + 0.5 * noise[::-1], truth + 3 * noise
    assert get_flagged_topics(noisy, truth + 0.5 * noise, reference) == set()
    assert "Residual noise" in get_flagged_topics(very_noisy, truth + noise, reference)
    # Smoothing reaches the reference's SD, and leaves the coarse noise that hides lesions.
    smoothed = truth + ndimage.gaussian_filter(3 * noise, (0, 2, 2))
    assert get_flagged_topics(very_noisy, smoothed, reference) == {"Noise texture"}


def test_noise_peaks_that_survive_in_a_uniform_phantom_are_flagged():
    noise = np.diff(np.random.default_rng(0).normal(0, 30, (2, 192, 193)))
    assert get_flagged_topics(noise, 0.3 * noise) == set()
    assert "False structures" in get_flagged_topics(noise, np.where(abs(noise) > 120, noise, 0.3 * noise))


def test_added_noise_is_flagged_by_the_reference():
    noisy, truth = create_liver_scan()
    assert "Reference" in get_flagged_topics(noisy, noisy + 0.2 * (noisy - truth), truth)


@pytest.mark.parametrize(
    "name",
    [
        "L143-3mm-D45",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("L143-3mm-B30", "L192-3mm-B30", "L192-3mm-D45", "L286-3mm-D45")
        ),
    ],
)
def test_faulty_results_are_distinguished_from_faithful_ones_on_real_scans(real_data, name):
    low, full = (find_series(real_data / "mayo/pairs" / name / x).series[0].read().hu for x in ("quarter", "full"))
    assert get_flagged_topics(low, low) == get_flagged_topics(low, full + 0.25 * (low - full)) == set()
    assert "Edges" in get_flagged_topics(low, blur_slices(low))
    assert get_flagged_topics(low, low + 20) == {"CT numbers"}
    assert "Small structures" in get_flagged_topics(low, ndimage.median_filter(low, (1, 3, 3)))
