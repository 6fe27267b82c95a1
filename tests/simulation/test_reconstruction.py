import numpy as np
import pytest

from monaict.simulation import KERNELS, FanBeam, Kernel, fbp
from tests.simulation.objects import compute_ellipse_chords_mm, create_ellipse

CLINICAL = FanBeam.clinical((200, 255), 0.9)


@pytest.mark.parametrize("geometry", [FanBeam.paper(256), CLINICAL, CLINICAL.rebin_to_parallel()])
@pytest.mark.parametrize("kernel", KERNELS.values())
def test_analytic_projections_are_reconstructed_within_2_hu(geometry, kernel):
    bone = {"centre_mm": (40, -20)}
    chords = compute_ellipse_chords_mm(geometry, (90, 75)) + compute_ellipse_chords_mm(geometry, (20, 20), **bone)
    hu = 1000 * fbp(chords, geometry, kernel) - 1000
    for centre_mm, expected in (((0, 0), 0), ((-70, 0), 0), ((0, 55), 0), ((40, -20), 1000), ((-55, -76), -1000)):
        assert hu[create_ellipse(geometry, (4, 4), centre_mm) == 1].mean() == pytest.approx(expected, abs=2)


def test_a_gaussian_kernel_blurs_by_its_own_width():
    geometry, kernel = FanBeam.clinical((96, 96), 0.5), Kernel(0.1)
    image = fbp(compute_ellipse_chords_mm(geometry, (4, 4)), geometry, kernel) * (
        create_ellipse(geometry, (14, 14)) > 0
    )
    blur_mm2 = np.log(2) / (2 * np.pi**2 * 0.1**2)
    x = geometry.get_pixel_centres_mm()[1]
    assert np.sum(image * x**2) / image.sum() == pytest.approx(4**2 / 4 + blur_mm2, rel=0.02)
