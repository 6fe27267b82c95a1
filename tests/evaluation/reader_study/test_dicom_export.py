import shutil

import numpy as np
import pydicom
import pytest

from monaict.evaluation.reader_study.images import open_volume
from monaict.evaluation.reader_study.study import load_study
from monaict.workflows.reader_study import create_reader_study
from tests.evaluation.reader_study.builders import METHOD_NAMES
from tests.io.builders import create_scan, find_only_series, get_dciodvfy_errors, read_hu_with_pydicom, write_dicom


def test_each_series_holds_the_pixels_of_its_trial(original_study_directory):
    study = load_study(original_study_directory)
    for number, (case_index, method_index) in enumerate(study.orders[1], 1):
        for role, source_index in (("blinded", method_index), ("reference", 2)):
            paths = sorted((original_study_directory / f"dicom/reader-2/image-{number:03d}" / role).iterdir())
            expected = open_volume(original_study_directory, study, case_index, source_index)
            np.testing.assert_array_equal([read_hu_with_pydicom(path) for path in paths], expected)


def test_only_the_pixels_depend_on_the_method(original_study_directory):
    root = original_study_directory / "dicom"
    paths = list(root.glob("*/*/blinded/00002.dcm"))
    first, *others = headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
    assert len(paths) == 12
    assert {element.keyword for header in others for element in header if element != first.get(element.tag)} == {
        *("PatientName", "PatientID", "StudyID", "SeriesDescription"),
        *("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID"),
    }
    for keyword in ("PatientID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert len({header.get(keyword) for header in headers}) == 12
    assert len({path.stat().st_size for path in paths}) == 1
    assert len({path.stat().st_mtime_ns for path in root.rglob("*")}) == 1
    for path in root.rglob("*.dcm"):
        content = str(path.relative_to(root)).encode() + path.read_bytes()
        assert not [text for text in (*METHOD_NAMES, "Jane", "P4711", "19551105") if text.encode() in content]


@pytest.mark.parametrize("orientation", [[-1, 0, 0, 0, -1, 0], [1, 0, 0, 0, 0.96, -0.28]])
def test_flipped_and_tilted_scans_keep_their_geometry(tmp_path, orientation):
    source = write_dicom(
        tmp_path / "scan", create_scan(), z=[0, 2, 10], ImageOrientationPatient=orientation, PixelSpacing=[0.5, 0.8]
    )
    create_reader_study(tmp_path / "study", {"a": source, "b": source}, readers=["Synthetic"], dicom=True)
    actual, expected = find_only_series(tmp_path / "study/dicom/reader-1/image-002"), find_only_series(source)
    assert actual.plane.find_difference(expected.plane) is None
    np.testing.assert_allclose(actual.origins_mm, expected.origins_mm, atol=1e-5)
    np.testing.assert_array_equal(actual.read().hu, expected.read().hu)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy is not installed")
def test_the_files_are_valid_ct_images(original_study_directory):
    assert not get_dciodvfy_errors(original_study_directory / "dicom/reader-1/image-001/blinded/00001.dcm")
