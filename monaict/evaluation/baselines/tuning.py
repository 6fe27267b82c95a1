"""Tune a baseline on validation slices, so that a comparison with it is fair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from monaict.evaluation.baselines.methods import Baseline
from monaict.evaluation.image_metrics import slice_metrics

_FACTOR_STEP, _MAX_STEP_COUNT = 2**0.5, 8
_BLENDS = np.linspace(0.5, 1, 11).tolist()


@dataclass(frozen=True)
class Setting:
    """The baseline assumes `factor` times the true noise SD, and `blend` of its change is kept."""

    factor: float
    blend: float

    def apply(self, baseline: Baseline, hu: np.ndarray, noise_sd_hu: float) -> np.ndarray:
        return hu + self.blend * (baseline(hu, self.factor * noise_sd_hu) - hu)


def tune_baseline(
    baseline: Baseline, noisy: np.ndarray, reference: np.ndarray, noise_sd_hu: Sequence[float]
) -> Setting:
    """Return the setting with the highest mean PSNR on these slices, by hill climbing from the true noise SD."""

    @cache
    def find_best_blend(step: int) -> tuple[float, float]:
        change = [baseline(hu, _FACTOR_STEP**step * sd) for hu, sd in zip(noisy, noise_sd_hu, strict=True)] - noisy
        return max((slice_metrics(noisy + b * change, reference, ssim=False)["psnr_db"].mean(), b) for b in _BLENDS)

    step, direction = 0, 1 if find_best_blend(1) > find_best_blend(0) else -1
    while abs(step) < _MAX_STEP_COUNT and find_best_blend(step + direction) > find_best_blend(step):
        step += direction
    return Setting(_FACTOR_STEP**step, find_best_blend(step)[1])
