"""Unusual but valid containers of CT: plain multi-frame files, Secondary Capture, and empty optional sequences."""

import os

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

from monaict.io import Derivation, find_series
from tests.io.builders import (
    create_ct_image,
    create_item,
    create_scan,
    create_stored_values,
    find_only_series,
    get_dciodvfy_errors,
    rewrite_series,
    save_dicom,
    write_dicom,
    write_enhanced,
)

WORD_CAPTURE = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
CAPTURE = {
    "SOPClassUID": uid.SecondaryCaptureImageStorage,
    "ImageType": ["DERIVED", "SECONDARY"],
    "ConversionType": "WSD",
}


def write_multiframe(path, hu=None, **attributes):
    return save_dicom(create_ct_image(create_stored_values(hu), 10, NumberOfFrames=3, **attributes), path)


def read_frames_with_pydicom(path):
    image = pydicom.dcmread(path)
    return pydicom.pixels.apply_modality_lut(image.pixel_array, image)


@pytest.mark.parametrize(
    ("attributes", "positions_mm", "frame_order", "run_count"),
    [
        ({"SpacingBetweenSlices": 2.5}, [10, 12.5, 15], [0, 1, 2], 1),
        ({"SpacingBetweenSlices": -2.5}, [5, 7.5, 10], [2, 1, 0], 1),
        ({}, [10, 12, 14], [0, 1, 2], 1),
        ({"GridFrameOffsetVector": [0, 1, 2]}, [10, 11, 12], [0, 1, 2], 1),
        ({"SliceLocationVector": [10, 6, 8]}, [6, 8, 10], [1, 2, 0], 1),
        ({"ImagePositionPatient": ...}, [0, 2, 4], [0, 1, 2], 1),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.96, 0.28]}, [15.2, 17.2, 19.2], [0, 1, 2], 1),
        ({"FrameTime": 500}, [10, 10, 10], [0, 1, 2], 3),
        ({"SliceThickness": ...}, [0, 0, 0], [0, 1, 2], 3),
        ({"PerFrameFunctionalGroupsSequence": [], "SharedFunctionalGroupsSequence": []}, [10, 12, 14], [0, 1, 2], 1),
        ({"SOPClassUID": WORD_CAPTURE, "PixelPaddingValue": 0}, [10, 12, 14], [0, 1, 2], 1),
    ],
)
def test_frames_without_functional_groups_are_positioned(attributes, positions_mm, frame_order, run_count, tmp_path):
    series = find_only_series(write_multiframe(tmp_path / "ct.dcm", **attributes))
    np.testing.assert_allclose(series.positions_mm, positions_mm)
    np.testing.assert_array_equal(series.read().hu, create_scan()[frame_order])
    assert len(series.runs) == run_count
    output = rewrite_series(series, tmp_path / "out")
    np.testing.assert_array_equal(read_frames_with_pydicom(output.files[0]), create_scan())
    np.testing.assert_array_equal(output.origins_mm, series.origins_mm)


@pytest.mark.parametrize("sop_class", [uid.CTImageStorage, WORD_CAPTURE])
def test_frames_share_one_rescale_even_if_only_one_of_them_needs_a_shift(sop_class, tmp_path, program):
    hu = create_scan()
    hu[1, 12, 12] = 60000
    series = find_only_series(write_multiframe(tmp_path / "ct.dcm", hu, SOPClassUID=sop_class))
    (path,) = rewrite_series(series, tmp_path / "out", lambda hu: hu - 7).files
    np.testing.assert_array_equal(read_frames_with_pydicom(path), hu - 7)
    program("dciodvfy")
    assert get_dciodvfy_errors(path) <= get_dciodvfy_errors(series.files[0])


def test_shared_functional_groups_alone_describe_all_frames(tmp_path):
    rescale = create_item(RescaleSlope=1, RescaleIntercept=-1024, RescaleType="HU")
    shared_groups = create_item(
        PixelMeasuresSequence=[create_item(SpacingBetweenSlices=1.5)], PixelValueTransformationSequence=[rescale]
    )
    attributes = {"RescaleSlope": ..., "RescaleIntercept": ..., "SharedFunctionalGroupsSequence": [shared_groups]}
    output = rewrite_series(find_only_series(write_multiframe(tmp_path / "ct.dcm", **attributes)), tmp_path / "out")
    assert output.positions_mm.tolist() == [10, 11.5, 13]
    np.testing.assert_array_equal(output.read().hu, create_scan())


def test_a_frame_count_that_contradicts_the_functional_groups_fails(tmp_path):
    image = pydicom.dcmread(write_enhanced(tmp_path / "ct.dcm", create_scan()))
    del image.PerFrameFunctionalGroupsSequence[2]
    assert (
        "3 frames but functional groups for 2" in find_series(save_dicom(image, tmp_path / "ct.dcm")).failed[0].reason
    )


@pytest.mark.parametrize("attributes", [{}, {"RescaleType": "US"}, {"Modality": "OT", "RescaleType": "HU"}])
def test_secondary_capture_with_geometry_and_rescale_is_ct(attributes, tmp_path, program):
    series = find_only_series(write_dicom(tmp_path / "in", **CAPTURE | attributes))
    output = rewrite_series(series, tmp_path / "out", lambda hu: hu + 7)
    np.testing.assert_array_equal(output.read().hu, create_scan() + 7)
    program("dciodvfy")
    assert get_dciodvfy_errors(output.files[0]) <= get_dciodvfy_errors(series.files[0])


@pytest.mark.parametrize(
    "attributes",
    [
        {"ImagePositionPatient": ...},
        {"ImageOrientationPatient": ...},
        {"RescaleIntercept": ...},
        {"RescaleIntercept": 0, "PixelRepresentation": 0},
        {"RescaleType": "MGML"},
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"SamplesPerPixel": 3},
        {"Modality": "MR"},
        {"Modality": "OT"},
    ],
)
def test_other_secondary_captures_are_skipped(attributes, tmp_path):
    result = find_series(write_dicom(tmp_path, **CAPTURE | attributes))
    assert len(result.skipped) == 3 and not result.series and not result.failed


def test_a_truncated_secondary_capture_slice_fails_its_series(tmp_path):
    path = write_dicom(tmp_path, create_scan(2, 8, 8), **CAPTURE) / "001.dcm"
    for length in range(path.stat().st_size - 1, 0, -7):
        os.truncate(path, length)
        result = find_series(tmp_path)
        assert not result.series and result.failed[0].path == path, length


OPTIONAL_SEQUENCES = [
    "ContributingEquipmentSequence",
    "CTExposureSequence",
    "DirectoryRecordSequence",
    "ModalityLUTSequence",
    "MultienergyCTAcquisitionSequence",
    "MultienergyCTCharacteristicsSequence",
    "PerFrameFunctionalGroupsSequence",
    "RealWorldValueMappingSequence",
    "SharedFunctionalGroupsSequence",
    "SourceImageSequence",
    "VOILUTSequence",
]


@pytest.mark.parametrize("item_count", [0, 1])
@pytest.mark.parametrize("keyword", OPTIONAL_SEQUENCES)
def test_an_empty_optional_sequence_is_equivalent_to_an_absent_one(keyword, item_count, tmp_path):
    hu = create_scan(1)
    series = find_only_series(write_dicom(tmp_path / "in", hu, **{keyword: [Dataset()] * item_count}))
    derivation = Derivation("test", kind="simulated", energy_kev=50, iterative=True, dose_fraction=0.5)
    output = rewrite_series(series, tmp_path / "out", lambda hu: hu + 7, derivation)
    np.testing.assert_array_equal(read_frames_with_pydicom(output.files[0]), hu[0] + 7)
    header = pydicom.dcmread(output.files[0])
    assert header.ImageType == ["DERIVED", "SECONDARY", "AXIAL", "VMI"] and "NumberOfFrames" not in header
    assert (output.energy_kev, output.iterative) == (50, True)


def test_empty_sequences_inside_functional_groups_are_ignored(tmp_path):
    image = pydicom.dcmread(write_enhanced(tmp_path / "ct.dcm", create_scan()))
    mapping = create_item(MeasurementUnitsCodeSequence=[Dataset()])
    image.SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence = [mapping]
    for groups in image.PerFrameFunctionalGroupsSequence:
        groups.PixelMeasuresSequence, groups.CTImageFrameTypeSequence, groups.CTExposureSequence = [], [], [Dataset()]
    output = rewrite_series(find_only_series(save_dicom(image, tmp_path / "ct.dcm")), tmp_path / "out")
    assert output.pixel_spacing_mm == (0.7, 0.7)
    np.testing.assert_array_equal(output.read().hu, create_scan())


def test_a_real_modality_lut_is_still_refused(tmp_path):
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [2, 0, 16])
    assert "look-up table" in find_series(write_dicom(tmp_path, ModalityLUTSequence=[lut])).failed[0].reason
