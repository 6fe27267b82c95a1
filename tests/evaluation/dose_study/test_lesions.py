import math

import numpy as np
import pytest

from monaict.evaluation.dose_study.lesions import Lesion, render_lesion
from monaict.simulation import KERNELS, FanBeam, Protocol
from monaict.utils.errors import MonaictError


def render_stack(lesion, kernel="standard", thickness_mm=2.0):
    protocol = Protocol.clinical(FanBeam.clinical((256, 256), 0.6), kernel=KERNELS[kernel])
    offsets_mm = np.arange(-4, 5) * thickness_mm / 2
    return render_lesion(lesion, protocol, 25, slice_thickness_mm=thickness_mm, slice_offsets_mm=offsets_mm)


@pytest.mark.parametrize("diameter_mm", [1.5, 4.0])
def test_blurring_preserves_the_integral_of_the_sphere(diameter_mm):
    integral = render_stack(Lesion(diameter_mm, -50)).sum() * 0.6**2 * 1.0
    assert integral == pytest.approx(-50 * math.pi / 6 * diameter_mm**3, rel=0.02)


def test_a_calcification_is_fainter_with_a_soft_kernel_or_a_thick_slice():
    lesion = Lesion(1.5, 300)
    assert render_stack(lesion, "sharp").max() > render_stack(lesion).max() > render_stack(lesion, "soft").max()
    thick, thicker = (render_stack(lesion, thickness_mm=thickness_mm).max() for thickness_mm in (5.0, 10.0))
    assert thick / thicker == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("values", [(0.1, 20), (50, 20), (5, 0), (math.nan, 20), (5, math.inf)])
def test_a_lesion_outside_the_limits_is_rejected(values):
    with pytest.raises(MonaictError, match="A lesion needs a diameter"):
        Lesion(*values)
