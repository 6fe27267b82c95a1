import shutil

import pytest

from monaict.evaluation.reader_study.matching import match_cases
from monaict.utils.errors import MonaictError
from tests.evaluation.reader_study.builders import create_case_images
from tests.io.builders import write_dicom


def test_cases_with_one_geometry_are_matched_by_their_pixels(method_paths):
    cases = match_cases(method_paths, method_paths["Fulldose"])
    assert [[source.series.path.name for source in sources] for sources in cases] == [
        ["Jane0", "9.nii", "Jane0", "Jane0"],
        ["Jane1", "8.nii", "Jane1", "Jane1"],
    ]


def test_the_shortest_method_defines_the_slices_and_the_reference_may_have_more_cases(method_paths, tmp_path):
    short = write_dicom(tmp_path, create_case_images(1)[2][1:3], z=[2, 4])
    (sources,) = match_cases({"a": method_paths["Quarterdose"] / "Jane1", "b": short}, method_paths["Fulldose"])
    assert [source.indices.tolist() for source in sources] == [[1, 2], [0, 1], [1, 2]]
    assert sources[2].series.path.name == "Jane1"


def test_a_missing_case_is_an_error(method_paths):
    with pytest.raises(MonaictError, match=r"Jane0.* of method 'a' has no counterpart in method 'b'"):
        match_cases({"a": method_paths["Quarterdose"], "b": method_paths["Smoothnet"] / "8.nii"}, None)


def test_another_patient_is_rejected(method_paths):
    with pytest.raises(MonaictError, match="Method 'b' has no series"):
        match_cases({"a": method_paths["Quarterdose"] / "Jane0", "b": method_paths["Smoothnet"] / "8.nii"}, None)


def test_one_series_cannot_serve_two_cases(method_paths, tmp_path):
    for name in ("1.nii", "2.nii"):
        shutil.copy(method_paths["Smoothnet"] / "9.nii", tmp_path / name)
    with pytest.raises(MonaictError, match="for two cases"):
        match_cases({"a": tmp_path, "b": tmp_path}, method_paths["Fulldose"])
