"""Encapsulated pixel data: completeness without a delimiter, and lossiness according to the codestream."""

import subprocess

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from monaict.io import find_series
from tests.io.builders import (
    create_ct_image,
    create_scan,
    create_stored_values,
    find_only_series,
    get_dciodvfy_errors,
    rewrite_series,
    save_dicom,
)

DELIMITER_BYTES = 8
TRAILING_PADDING = b"\xfc\xff\xfc\xffOB\0\0\x02\0\0\0\0\0"


def create_compressed_image(syntax, frame_count=1, fragments_per_frame=1, has_offset_table=True, **options):
    stored = create_stored_values(create_scan(frame_count, 32, 32))
    image = create_ct_image(stored, NumberOfFrames=frame_count if frame_count > 1 else ...)
    image.compress(syntax, generate_instance_uid=False, **options)
    frames = list(generate_frames(image.PixelData, number_of_frames=frame_count))
    image.PixelData = encapsulate(frames, fragments_per_frame, has_offset_table)
    return image


@given(
    syntax=st.sampled_from([uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless]),
    frame_count=st.integers(1, 3),
    fragments_per_frame=st.integers(1, 3),
    has_offset_table=st.booleans(),
    removed_bytes=st.sampled_from([8, 8, 6, 4, 0]),
    has_trailing_element=st.booleans(),
)
def test_complete_fragments_need_no_delimiter_but_a_missing_fragment_fails(
    tmp_path_factory, syntax, frame_count, fragments_per_frame, has_offset_table, removed_bytes, has_trailing_element
):
    fragments_per_frame = 1 if syntax == uid.RLELossless else fragments_per_frame  # as the standard requires
    image = create_compressed_image(syntax, frame_count, fragments_per_frame, has_offset_table)
    path = save_dicom(image, tmp_path_factory.mktemp("fragments") / "ct.dcm")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) - removed_bytes] + TRAILING_PADDING * has_trailing_element)
    output = rewrite_series(find_only_series(path), path.parent / "out")
    np.testing.assert_array_equal(output.read().hu, create_scan(frame_count, 32, 32))
    path.write_bytes(content[: content.rindex(b"\xfe\xff\x00\xe0")])
    assert "cut off" in find_series(path).failed[0].reason


@pytest.mark.parametrize(
    ("encoding_syntax", "options", "declared_syntax", "source_flag", "expected_flag", "expected_method"),
    [
        (uid.JPEGLSNearLossless, {"jls_error": 2}, uid.JPEGLSNearLossless, None, "01", "ISO_14495_1"),
        (uid.JPEGLSNearLossless, {"jls_error": 2}, uid.JPEGLSNearLossless, "00", "01", "ISO_14495_1"),
        (uid.JPEGLSNearLossless, {"jls_error": 2}, uid.JPEGLSLossless, None, "01", "ISO_14495_1"),
        (uid.JPEGLSLossless, {}, uid.JPEGLSNearLossless, None, None, None),
        (uid.JPEG2000Lossless, {}, uid.JPEG2000, None, None, None),
        (uid.JPEG2000Lossless, {}, uid.JPEG2000, "00", "00", None),
        (uid.JPEG2000Lossless, {}, uid.JPEG2000, "01", "01", None),  # lossy at an earlier stage
        (uid.JPEG2000, {"j2k_cr": [4]}, uid.JPEG2000, "00", "01", "ISO_15444_1"),
        (uid.JPEG2000, {"j2k_cr": [4]}, uid.JPEG2000Lossless, None, "01", "ISO_15444_1"),
    ],
)
def test_the_lossy_flag_follows_the_codestream(
    encoding_syntax, options, declared_syntax, source_flag, expected_flag, expected_method, tmp_path, program
):
    image = create_compressed_image(encoding_syntax, **options)
    image.file_meta.TransferSyntaxUID = declared_syntax
    if source_flag:
        image.LossyImageCompression = source_flag
    output = rewrite_series(find_only_series(save_dicom(image, tmp_path / "ct.dcm")), tmp_path / "out")
    assert np.array_equal(output.read().hu, create_scan(1, 32, 32)) == (expected_method is None)
    header = pydicom.dcmread(output.files[0])
    assert header.get("LossyImageCompression") == expected_flag
    assert header.get("LossyImageCompressionMethod") == expected_method
    program("dciodvfy")
    assert not get_dciodvfy_errors(output.files[0])


@pytest.mark.parametrize(
    ("options", "is_lossy"), [(["+e1"], False), (["+el", "+pt", "2"], True), (["+ee", "+un"], True)]
)
def test_multiframe_jpeg_from_dcmtk_matches_its_decoder(options, is_lossy, tmp_path, program):
    source = save_dicom(create_ct_image(create_stored_values(), bits=12, NumberOfFrames=3), tmp_path / "plain.dcm")
    subprocess.run([program("dcmcjpeg"), *options, source, tmp_path / "ct.dcm"], check=True)
    subprocess.run([program("dcmdjpeg"), tmp_path / "ct.dcm", tmp_path / "expected.dcm"], check=True)
    image = pydicom.dcmread(tmp_path / "ct.dcm")
    image.pop("LossyImageCompression", None)
    path = save_dicom(image, tmp_path / "ct.dcm")
    path.write_bytes(path.read_bytes()[:-DELIMITER_BYTES])
    (output_path,) = rewrite_series(find_only_series(path), tmp_path / "out").files
    actual, expected = (pydicom.dcmread(path) for path in (output_path, tmp_path / "expected.dcm"))
    np.testing.assert_allclose(
        *(pydicom.pixels.apply_modality_lut(image.pixel_array, image) for image in (actual, expected)), atol=1e-3
    )
    assert (actual.get("LossyImageCompression") == "01") == is_lossy
