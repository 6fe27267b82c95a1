import numpy as np
import pytest
import torch

from monaict.losses import FidelityLoss
from monaict.networks.low_pass import LowPass

NOISE, OTHER_NOISE = 20 * torch.randn(2, 1, 1, 64, 64, generator=torch.Generator().manual_seed(0))
ZEROS = torch.zeros_like(NOISE)
BLUR = LowPass(1.0)


def compute_penalty(denoise, speck_mask=ZEROS, uniform=1.0, **weights):
    lesion = ZEROS.clone()
    lesion[..., 15:35, 15:35] = 15
    views = (NOISE, NOISE + lesion, OTHER_NOISE, OTHER_NOISE + lesion)
    arguments = (torch.stack([denoise(view) for view in views], dim=1), ZEROS)
    extras = {"noise": NOISE, "speck_mask": speck_mask, "uniform": torch.tensor([uniform])}
    weighted, plain = (
        FidelityLoss(**{"linearity": 0, "floor_hu": 0, **w})(*arguments, **extras) for w in (weights, {})
    )
    return float(weighted - plain)


def keep_peaks(hu):
    return torch.nn.functional.hardshrink(BLUR(hu), 12)


def test_a_linear_filter_has_no_linearity_penalty_and_a_threshold_has():
    assert compute_penalty(BLUR, linearity=100) == pytest.approx(0, abs=1e-5)
    assert compute_penalty(keep_peaks, linearity=100) > 1


def test_kept_noise_peaks_are_penalised_in_uniform_samples_only():
    assert compute_penalty(lambda hu: hu / 4, kurtosis_weight=1) == pytest.approx(0, abs=1e-4)
    assert compute_penalty(keep_peaks, kurtosis_weight=1) > 1
    assert compute_penalty(keep_peaks, kurtosis_weight=1, uniform=0.0) == 0


def test_the_error_inside_specks_is_weighted():
    assert compute_penalty(BLUR, speck_mask=ZEROS + 1, speck_weight=6) == pytest.approx(np.log(7), abs=1e-4)
