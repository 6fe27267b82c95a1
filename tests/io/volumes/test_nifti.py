import gzip

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monaict.utils.errors import MonaictError
from tests.io.builders import find_only_series, rewrite_series
from tests.io.volumes.builders import AXIS_ORDERS, FILE_STEMS, HU, assert_round_trip, read_hu, reorient_scan

IMAGE_CLASSES = {1: (nibabel.Nifti1Image, nibabel.Nifti1Pair), 2: (nibabel.Nifti2Image, nibabel.Nifti2Pair)}
AFFINE = np.diag([-0.5, -0.5, 2, 1])


@settings(max_examples=30)
@given(
    stem=FILE_STEMS,
    axis_order=AXIS_ORDERS,
    version=st.sampled_from([1, 2]),
    suffix=st.sampled_from([".nii", ".nii.gz", ".nii.bz2", ".hdr", ".hdr.gz"]),
    type_code=st.sampled_from(["i2", "i4", "f4", "f8"]),
    byte_order=st.sampled_from("<>"),
    unit=st.sampled_from([("unknown", 1), ("mm", 1), ("micron", 1e-3), ("meter", 1e3)]),
    form=st.sampled_from(["sform", "qform"]),
)
def test_any_nifti_round_trips(tmp_path_factory, stem, axis_order, version, suffix, type_code, byte_order, unit, form):
    path, (voxels, affine) = tmp_path_factory.mktemp("nifti") / f"{stem}{suffix}", reorient_scan(*axis_order)
    affine = np.diag([-1 / unit[1], -1 / unit[1], 1 / unit[1], 1]) @ affine
    image_class = IMAGE_CLASSES[version][".hdr" in suffix]
    header = image_class.header_class(endianness=byte_order)
    getattr(header, f"set_{form}")(affine, "scanner")
    header.set_xyzt_units(unit[0], "sec")
    image_class(voxels.astype(type_code), None, header, dtype=type_code).to_filename(path)
    output = nibabel.load(assert_round_trip(path, voxels))
    assert type(output) is IMAGE_CLASSES[version][0] and output.header.get_xyzt_units() == (unit[0], "sec")
    np.testing.assert_allclose(output.affine * unit[1], affine * unit[1], rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("byte_order", "<>")
def test_analyze_becomes_nifti_with_the_same_geometry(byte_order, tmp_path):
    header = nibabel.AnalyzeHeader(endianness=byte_order)
    header["patient_id"] = b"Jane Doe"
    nibabel.AnalyzeImage(HU.T, AFFINE, header, dtype="i2").to_filename(tmp_path / "ct.hdr")
    output = nibabel.load(rewrite_series(find_only_series(tmp_path), tmp_path / "out").path)
    np.testing.assert_array_equal(output.get_fdata(), HU.T)
    np.testing.assert_allclose(output.affine, nibabel.load(tmp_path / "ct.hdr").affine)
    assert b"Doe" not in (tmp_path / "out" / "ct.nii").read_bytes()


def test_a_zero_vox_offset_means_that_the_voxels_follow_the_header(tmp_path):
    content = bytearray(nibabel.Nifti1Image(HU.T, AFFINE).to_bytes())
    content[108:112] = bytes(4)
    (tmp_path / "ct.nii").write_bytes(content)
    np.testing.assert_array_equal(read_hu(tmp_path), HU)


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize(("slice_count", "cause"), [(3, "more data"), (5, "declares 3,840 voxels")])
def test_a_wrong_voxel_count_is_an_error(encode, slice_count, cause, tmp_path):
    content = bytearray(nibabel.Nifti1Image(HU.T, AFFINE).to_bytes())
    content[46] = slice_count
    (tmp_path / "ct.nii").write_bytes(encode(content))
    with pytest.raises(MonaictError, match=cause):
        read_hu(tmp_path)
