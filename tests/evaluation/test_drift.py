import numpy as np
import pytest

from monaict.evaluation.drift import measure_drift
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import simulate_vmi


@pytest.fixture(scope="module")
def exam():
    """Noisy and true (slices, 2, rows, columns) at the paper's dose."""
    vmis = simulate_vmi(cardiac_phantom(3, slices=12, size=384, pixel_spacing_mm=0.25).materials, 0.25, ir=False)
    return tuple(np.stack([getattr(vmi, field) for vmi in vmis.values()], axis=1) for field in ("fbp", "truth"))


def measure_exam_drift(noisy, denoised):
    return measure_drift((noisy[i], denoised[i], noisy[i + 2]) for i in range(len(noisy) - 2))


def test_the_truth_does_not_drift_even_in_1200_hu_of_noise(exam):
    drift = measure_exam_drift(*exam)
    assert drift.failure_reason is None and drift.noise_sd_hu < 5
    assert drift.separation == pytest.approx(1, abs=0.1)


def test_an_aorta_that_has_risen_by_three_percent_is_detected(exam):
    noisy, truth = exam
    drift = measure_exam_drift(noisy, np.where(truth > 1000, 1.03 * truth, truth))
    assert "shifted by +" in drift.failure_reason
    assert drift.level_shift_hu == pytest.approx(36, abs=10)


def test_copying_the_prior_is_detected_although_blood_keeps_its_ct_number(exam):
    noisy, truth = exam
    copied = truth.copy()
    copied[:, 0] = np.where(truth[:, 1] > 150, 45 + (truth[:, 1] - 45) * (1214 - 45) / (605 - 45), truth[:, 0])
    unlimited = {"max_shift_hu": 1e4}
    drift = measure_drift(((noisy[i], copied[i], noisy[i + 2]) for i in range(10)), **unlimited)
    assert drift.separation < 0.3 and "materials" in drift.failure_reason


def test_single_slices_give_the_noise_and_no_verdict():
    image = np.random.default_rng(0).normal(0, 20, (1, 96, 96))
    drift = measure_drift([(image, image, None)])
    assert drift.noise_sd_hu == pytest.approx(20, rel=0.1)
    assert drift.level_shift_hu is drift.separation is drift.failure_reason is None
