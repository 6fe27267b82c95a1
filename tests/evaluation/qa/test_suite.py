import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from monaict.evaluation.qa.protocols import CONVENTIONAL, PKAID_WITHOUT_PRIOR, SPECTRAL, QaProtocol
from monaict.evaluation.qa.scans import create_qa_scans
from monaict.evaluation.qa.suite import run_qa
from monaict.utils.errors import MonaictError

HALF_DOSE, QUARTER_DOSE, SMALL_FIELD = (create_qa_scans([CONVENTIONAL[i]], repeats=3, size=256) for i in (1, 2, 4))


def get_flagged_topics(result):
    return {check.topic for check in result.checks if not check.passed}


def shrink_low_contrast(hu, fraction):
    return hu - fraction * np.clip(hu - 50, -400, 400)


def test_the_identity_passes_with_the_requested_noise():
    result = run_qa(lambda hu: hu, HALF_DOSE)
    assert result.passed
    (measurements,) = result.measurements
    assert measurements.noise["after"]["noise_sd_hu"] == pytest.approx(20, rel=0.05)
    assert [lesion.contrast_ratio.value for lesion in measurements.lesions] == pytest.approx([1] * 12)
    assert measurements.resolution["high contrast"].before.find_frequency(0.5) == pytest.approx(0.1874 / 0.5, rel=0.02)
    assert measurements.kurtosis.after.value == pytest.approx(0, abs=0.1)
    example = result.examples["half dose"]["calcification"]
    assert example.truth.max() == pytest.approx(50 + 120)


def test_a_tensor_output_gives_plain_numbers_and_scans_are_simulated_once(monkeypatch):
    expected = run_qa(lambda hu: hu, SMALL_FIELD).summarize_scans()
    monkeypatch.delattr(QaProtocol, "simulate_noise")
    summary = run_qa(lambda hu: torch.tensor(hu, requires_grad=True), SMALL_FIELD).summarize_scans()
    assert json.loads(json.dumps(summary)) == expected


def test_a_gaussian_blur_lowers_ttf50_as_the_widths_add_and_adds_no_false_structures():
    result = run_qa(lambda hu: ndimage.gaussian_filter(hu, (0, 1, 1)), HALF_DOSE)
    assert {"High-contrast resolution", "Noise-free phantom", "Calcification"} <= get_flagged_topics(result)
    assert "False structures" not in get_flagged_topics(result)
    ratios = [resolution.ttf50_ratio.value for resolution in result.measurements[0].resolution.values()]
    assert ratios == pytest.approx([0.5 / np.hypot(0.5, 0.7)] * 3, rel=0.03)


def test_a_shift_of_one_and_a_half_hu_fails_soft_tissue_alone():
    checks = run_qa(lambda hu: hu + 1.5, QUARTER_DOSE).checks
    failed_inserts = [check.subject.split(",")[0] for check in checks if not check.passed]
    assert failed_inserts == ["water", "soft tissue", "enhanced liver"]


def test_clipping_at_the_12_bit_limit_fails_metal_alone():
    assert get_flagged_topics(run_qa(lambda hu: np.minimum(hu, 3071), QUARTER_DOSE)) == {"Metal"}


def test_shrinking_low_contrast_is_measured_as_the_shrinkage():
    result = run_qa(lambda hu: shrink_low_contrast(hu, 0.22), HALF_DOSE)
    failed = {check.subject for check in result.checks if not check.passed and check.topic != "CT numbers"}
    assert {"5 mm, -20 HU, half dose", "10 mm, -20 HU, half dose", "peak of 2 mm, +120 HU, half dose"} <= failed
    figures = result.summarize_scans()["half dose"]
    assert (figures["lesion_5mm_contrast_ratio"], figures["calcification_peak_ratio"]) == pytest.approx(
        (0.78, 0.78), abs=0.002
    )
    assert figures["calcification_d_prime_ratio"] == pytest.approx(1, abs=0.002)


def test_pkaid_limits_use_a_brighter_calcification_and_no_small_lesion_contrast():
    result = run_qa(lambda hu: shrink_low_contrast(hu, 0.18), PKAID_WITHOUT_PRIOR[1:2], repeats=2, size=256)
    checks = {
        check.subject: check.passed for check in result.checks if check.topic in ("Calcification", "Lesion contrast")
    }
    assert checks == {"10 mm, -20 HU, half dose": False, "peak of 2 mm, +230 HU, half dose": True}


def test_keeping_only_the_noise_peaks_is_flagged_as_false_structures():
    result = run_qa(lambda hu: np.where(abs(hu - 50) < 150, 50 + 0.3 * (hu - 50), hu), SMALL_FIELD)
    assert "False structures" in get_flagged_topics(result)


def test_adding_noise_keeps_contrast_and_fails_detectability():
    topics = get_flagged_topics(run_qa(lambda hu: hu + np.random.default_rng(0).normal(0, 50, hu.shape), HALF_DOSE))
    assert {"Detectability", "Calcification"} <= topics
    assert "Lesion contrast" not in topics


def test_a_network_that_copies_its_prior_loses_iodine_against_calcium():
    result = run_qa(lambda hu, prior: prior, SPECTRAL[1:2], repeats=2, size=256)
    assert "Iodine and calcium" in get_flagged_topics(result)
    lesions = result.measurements[0].iodine_calcium
    assert [lesion.contrast_ratio.value for lesion in lesions] == pytest.approx([0, 0], abs=1e-6)
    assert lesions[0].contrast_hu == pytest.approx(300, abs=10)


def test_the_spectral_calcification_is_checked_with_and_without_a_prior():
    result = run_qa(lambda hu, prior: hu if prior is not None else 0.7 * hu, SPECTRAL[-2:], repeats=2, size=256)
    peaks = [(check.estimate.value, check.passed) for check in result.checks if check.topic == "Calcification"]
    assert peaks == [(pytest.approx(100), True), (pytest.approx(70), False)]


def test_the_coronary_scan_is_checked_on_the_aorta_and_the_materials():
    result = run_qa(lambda hu, prior: hu, SPECTRAL[3:4], repeats=2, size=256)
    assert result.passed
    expected = {"CT numbers", "Iodine and calcium", "False structures", "Noise-free phantom"}
    assert {check.topic for check in result.checks} == expected
    assert result.measurements[0].ct_numbers["iodine"].true_hu == pytest.approx(1200, abs=20)


def test_the_calcification_has_no_limit_in_more_than_20_hu_of_noise():
    protocol = replace(CONVENTIONAL[2], experiments=("calcification",))
    result = run_qa(lambda hu: hu, [protocol], repeats=2, size=256)
    assert result.measurements[0].calcification
    assert "Calcification" not in {check.topic for check in result.checks}


@pytest.mark.parametrize(("denoiser", "message"), [(lambda hu: hu * np.nan, "not finite"), (lambda hu: hu[0], "shape")])
def test_invalid_output_is_rejected(denoiser, message):
    with pytest.raises(MonaictError, match=message):
        run_qa(denoiser, SMALL_FIELD)
