import numpy as np
import pytest

from monaict.simulation.phantoms import cardiac_phantom


def compute_mean(hu, landmark):
    return hu[:, landmark.mask(hu.shape, 0.5)].mean()


@pytest.mark.parametrize("seed", range(5))
def test_landmarks_lie_on_what_they_name(seed):
    phantom = cardiac_phantom(seed, slices=1)
    at_50, at_70 = phantom.materials.compute_hu(50), phantom.materials.compute_hu(70)
    marks = {(mark.kind, mark.diameter_mm): mark for mark in phantom.landmarks}
    by_kind = {mark.kind: mark for mark in phantom.landmarks}
    assert set(by_kind) == {"aorta", "iodine", "calcium", "coronary", "stent", "plaque", "stenosis"}
    assert compute_mean(at_50, by_kind["aorta"]) == pytest.approx(1216, abs=5)
    assert compute_mean(at_70, marks["coronary", 4]) == pytest.approx(605, abs=2)
    assert at_70[:, by_kind["stent"].mask(at_70.shape)].max() > 1200
    assert compute_mean(phantom.materials.calcium_hu, by_kind["plaque"]) > 300
    for diameter in (4, 6, 9):
        iodine, calcium = marks["iodine", diameter], marks["calcium", diameter]
        assert (compute_mean(at_70, iodine), compute_mean(at_70, calcium)) == pytest.approx((645, 645), abs=1)
        assert compute_mean(at_50, iodine) - compute_mean(at_50, calcium) == pytest.approx(300, abs=10)


def test_an_insert_is_as_wide_as_its_landmark_says():
    phantom = cardiac_phantom(0, slices=1, size=200, pixel_spacing_mm=0.5, offset_mm=(1.0, -0.7))
    mark = next(mark for mark in phantom.landmarks if (mark.kind, mark.diameter_mm) == ("calcium", 6))
    area_mm2 = phantom.materials.calcium_hu[0][mark.mask((200, 200), 1.6)].sum() / 600 * 0.5**2
    assert area_mm2 == pytest.approx(np.pi * 3**2, rel=0.02)


def test_landmarks_outside_the_view_are_left_out():
    assert cardiac_phantom(0, size=16, offset_mm=(90, 0)).landmarks == []


def test_slices_overlap_by_half_in_every_slab():
    phantom = cardiac_phantom(0, slices=4, size=96)
    assert (phantom.slice_thickness_mm, phantom.slice_spacing_mm) == (0.6, 0.3)
    np.testing.assert_allclose(phantom.select_slab(1, 3).hu, phantom.hu[1:3], atol=0.5)
