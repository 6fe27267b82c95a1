import numpy as np
import pytest

from monaict.io.scan_field import RIM_WIDTH_MM, find_scan_field_rim

RADII_PX = np.hypot(*(np.indices((256, 256)) - np.reshape([127.5, 120], (2, 1, 1))))


def create_slice(radius_px, fill_hu):
    """Return noisy air that is clipped at -1024 HU, with `fill_hu` outside `radius_px`."""
    air_hu = np.maximum(np.rint(np.random.default_rng(0).normal(-1000, 30, RADII_PX.shape)), -1024)
    return np.where(radius_px < RADII_PX, fill_hu, air_hu)


@pytest.mark.parametrize("fill_hu", [-1000, -1024, -3024])
def test_the_rim_follows_the_edge_of_a_500_mm_field(fill_hu):
    mask = find_scan_field_rim(create_slice(250 / 1.7, fill_hu), (1.7, 1.7))
    depths_mm = 250 - RADII_PX * 1.7
    assert mask[depths_mm < RIM_WIDTH_MM - 2].all()
    assert not mask[depths_mm > RIM_WIDTH_MM + 2].any()


@pytest.mark.parametrize(("radius_px", "spacing_mm"), [(128, 0.7), (999, 1.7)])
def test_a_display_field_or_a_slice_without_fill_has_no_rim(radius_px, spacing_mm):
    assert not find_scan_field_rim(create_slice(radius_px, -1024), (spacing_mm, spacing_mm)).any()
