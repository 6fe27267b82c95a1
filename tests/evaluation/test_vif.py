import math

import numpy as np
import pytest
from scipy import ndimage

from monaict.evaluation.image_metrics import Window
from monaict.evaluation.vif import compute_vif

WINDOW = Window(-160, 240)
REFERENCE = ndimage.gaussian_filter(np.random.default_rng(0).normal(40, 300, (64, 64)), 2)


def test_vif_is_one_for_the_reference_and_falls_with_noise():
    noise = np.random.default_rng(1).normal(0, 1, REFERENCE.shape)
    values = [compute_vif(REFERENCE + sd_hu * noise, REFERENCE, WINDOW) for sd_hu in (0, 10, 40)]
    assert values[0] == pytest.approx(1, abs=1e-3)
    assert values[0] > values[1] > values[2] > 0


def test_pixels_outside_the_mask_do_not_count():
    mask = np.arange(64) >= 16
    assert compute_vif(np.where(mask, REFERENCE, 200), REFERENCE, WINDOW, where=mask) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("reference", [REFERENCE[:40], np.zeros((64, 64))])
def test_small_or_constant_references_give_nan(reference):
    assert math.isnan(compute_vif(reference, reference, WINDOW))
