"""Unreadable files: which of them are lost slices, and of which series."""

import os

import pytest

from monaict.io import find_series
from tests.io.builders import write_dicom

SLICE_NAMES = [
    ["00000.dcm", "00001.dcm"],
    ["image.DCM"],
    ["IM0001", "IM0002"],
    ["I10"],
    ["1.2.840.113619.2.1", "1.2.840.113619.2.2"],
    ["CT.1.2.3.IMA"],
]


@pytest.mark.parametrize("names", SLICE_NAMES)
@pytest.mark.parametrize("damage", ["empty", "broken link", "zeros"])
def test_a_series_with_no_readable_file_fails_once_and_may_be_any_series(damage, names, tmp_path):
    write_dicom(tmp_path / "a")
    (tmp_path / "b").mkdir()
    for name in names:
        if damage == "broken link":
            (tmp_path / "b" / name).symlink_to(tmp_path / "missing")
        else:
            (tmp_path / "b" / name).write_bytes(bytes(1000 * (damage == "zeros")))
    result = find_series(tmp_path)
    (failure,) = result.failed
    assert len(result.series) == 1 and failure.path.parent.name == "b"
    assert damage in failure.reason and failure.may_belong_to(2)


def test_a_broken_link_to_a_series_directory_fails(tmp_path):
    write_dicom(tmp_path / "a")
    (tmp_path / "portal_phase").symlink_to(tmp_path / "unmounted" / "portal_phase")
    assert [failure.path.name for failure in find_series(tmp_path).failed] == ["portal_phase"]


def test_empty_marker_files_and_documents_are_skipped(tmp_path):
    write_dicom(tmp_path / "a")
    names = [
        "a/LOCKFILE",
        "a/run1",
        "a/notes.dcm",
        "b/.gitkeep",
        "b/_SUCCESS",
        "logs/1.log",
        "logs/2.log",
        "logs/3.txt",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "README.md").symlink_to(tmp_path / "missing")
    result = find_series(tmp_path)
    assert len(result.series) == 1 and not result.failed and len(result.skipped) == len(names) + 1


@pytest.mark.parametrize("damaged_count", [1, 3])
@pytest.mark.parametrize("marker", [b"\x28\0\x02\0", b"\xe0\x7f\x10\0", None])
def test_a_damaged_series_reports_its_number(marker, damaged_count, tmp_path):
    write_dicom(tmp_path / "a")
    for path in sorted(write_dicom(tmp_path / "b", series="b", SeriesNumber=7).iterdir())[:damaged_count]:
        os.truncate(path, path.read_bytes().index(marker) if marker else path.stat().st_size - 9)
    result = find_series(tmp_path)
    assert [series.number for series in result.series] == [2] and result.failed
    assert all(failure.may_belong_to(7) and not failure.may_belong_to(2) for failure in result.failed)


def test_a_broken_link_among_slices_fails_their_series(tmp_path):
    (write_dicom(tmp_path) / "003.dcm").symlink_to(tmp_path / "missing")
    result = find_series(tmp_path)
    assert not result.series and "broken link" in result.failed[0].reason and result.failed[0].series_numbers == (2,)
