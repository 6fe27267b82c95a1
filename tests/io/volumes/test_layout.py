import itertools

import nibabel
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

from monaict.io import find_series
from monaict.io.volumes.layout import RAS_TO_LPS, find_slice_layout
from monaict.io.volumes.slice_axis import score_noise_axes
from monaict.utils.errors import MonaictError
from tests.io.builders import create_scan, find_only_series, rewrite_series, write_volume
from tests.io.volumes.builders import AXIS_ORDERS, HU, reorient_scan

PERMUTATIONS = list(itertools.permutations(range(3)))


def create_ct_noise(shape, longitudinal_sd_px=0.0):
    """Return (slice, row, column) noise with the in-plane spectrum of filtered backprojection."""
    frequency = np.hypot(np.fft.fftfreq(shape[1])[:, None], np.fft.fftfreq(shape[2]))
    amplitude = np.sqrt(frequency) * np.cos(np.pi * np.minimum(frequency, 0.5))
    noise = np.fft.ifft2(np.fft.fft2(np.random.default_rng(0).normal(size=shape)) * amplitude).real
    noise = ndimage.gaussian_filter(noise, (longitudinal_sd_px, 0, 0))
    return np.rint(40 + 25 * noise / noise.std()).astype("i2")


@given(AXIS_ORDERS)
def test_any_axis_order_gives_the_standard_view_and_back(axis_order):
    voxels, affine = reorient_scan(*axis_order)
    for layout in (find_slice_layout(voxels, affine, space="LPS"), find_slice_layout(voxels, RAS_TO_LPS @ affine)):
        assert (layout.slice_axis, layout.slice_spacing_mm) == (axis_order[0].index(2), 2)
        np.testing.assert_array_equal(layout.apply(voxels), HU)
        np.testing.assert_array_equal(layout.undo(HU), voxels)


@pytest.mark.parametrize("shape", [(12, 96, 96), (12, 80, 96)])
def test_a_slice_first_array_with_an_identity_affine_is_read_as_stored(shape, tmp_path):
    hu = create_scan(*shape)
    nibabel.Nifti1Image(hu, np.eye(4)).to_filename(tmp_path / "ct.nii")
    series = find_only_series(tmp_path)
    assert series.has_default_affine
    np.testing.assert_array_equal(series.read().hu, hu)


@pytest.mark.parametrize(
    ("steps_mm", "shape"),
    [
        ([(0.7, 0, 0), (0, 0.72, 0), (0, 0, 0.625)], (40, 40, 40)),
        ([(0.7, 0, 0), (0, 0.72, 0), (0, 0, 0.625)], (60, 40, 36)),
        ([(0.9, 0, 0), (0, 0, -0.9), (0, 0.6, 0)], (60, 40, 36)),
        ([(0.7, 0, 0), (0, 0, -0.7), (0, 0.7, 0)], (40, 40, 40)),
    ],
    ids=["axial-cube", "axial", "coronal", "isotropic-coronal"],
)
def test_nearly_isotropic_voxels_give_the_reconstruction_plane(steps_mm, shape, tmp_path, caplog):
    hu, affine = create_ct_noise(shape, 0.6), np.eye(4)
    affine[:3, :3] = np.transpose(steps_mm)
    np.testing.assert_array_equal(find_only_series(write_volume(tmp_path / "ct.nii", hu.T, affine)).read().hu, hu)
    assert "ambiguous" not in caplog.text


@pytest.mark.parametrize("order", PERMUTATIONS)
@pytest.mark.parametrize("longitudinal_sd_px", [0, 0.8])
def test_noise_alone_identifies_the_slice_axis(order, longitudinal_sd_px):
    voxels = create_ct_noise((32, 32, 32), longitudinal_sd_px).transpose(order)
    assert find_slice_layout(voxels, np.eye(4)).slice_axis == order.index(0)


@pytest.mark.parametrize("noise_sd_hu", [0, 20])
def test_an_ambiguous_plane_is_reported_and_taken_as_axial(noise_sd_hu, caplog):
    voxels = np.random.default_rng(0).normal(40, noise_sd_hu, (32, 32, 32))
    assert find_slice_layout(voxels, np.diag([0.7, 0.7, 0.7, 1]), name="cube").slice_axis == 2
    assert "cube has an ambiguous reconstruction plane" in caplog.text


def test_a_spacing_that_contradicts_shape_and_noise_is_reported(caplog):
    assert find_slice_layout(create_ct_noise((12, 96, 96)), np.diag([0.7, 0.7, 3, 1])).slice_axis == 0
    assert "ambiguous" in caplog.text


def test_output_keeps_the_slice_axis_that_the_removed_noise_identified(tmp_path, caplog):
    nibabel.Nifti1Image(create_ct_noise((32, 32, 32)).swapaxes(0, 1), np.eye(4)).to_filename(tmp_path / "ct.nii")
    output = rewrite_series(find_only_series(tmp_path), tmp_path / "out", lambda hu: np.full_like(hu, 40))
    assert output.layout.slice_axis == 1 and "ambiguous" not in caplog.text


def test_a_singular_affine_is_refused():
    with pytest.raises(MonaictError, match="hu has a singular"):
        find_slice_layout(HU, np.zeros((4, 4)), name="hu")


@pytest.mark.parametrize(
    "relative_path",
    [
        "routine/train/rider-pilot-0117",
        "routine/validation/nsclc-rg-r01-012",
        "routine/train/ge-head",
        "phantoms/calcium",
    ],
)
def test_real_scans_without_geometry_give_the_reconstruction_plane(relative_path, real_data, caplog):
    series = find_series(real_data / relative_path).series[0]
    hu = series.take(max(series.runs, key=len)[:12]).hu[:, 150:350, 120:380]
    for order in PERMUTATIONS:
        assert find_slice_layout(hu.transpose(order), np.eye(4)).slice_axis == order.index(0)
    assert score_noise_axes(hu).argmax() == 0 and "ambiguous" not in caplog.text
