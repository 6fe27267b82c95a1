"""DICOM in zip archives, read without extraction."""

import pickle
import shutil
import struct
import tempfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monaict.io import archive, find_series, get_output_state
from monaict.utils.errors import MonaictError
from tests.io.builders import (
    DERIVATION,
    create_scan,
    find_only_series,
    rewrite_series,
    write_dicom,
    write_enhanced,
    write_volume,
)


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as zip_file:
        for name, content in members:
            zip_file.writestr(zipfile.ZipInfo(name), content, compression)
    return path


def read_members(directory, prefix=""):
    return [(prefix + path.name, path.read_bytes()) for path in sorted(directory.iterdir())]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return write_dicom(tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("name", ["ct.ZIP", "download"])
def test_an_archive_is_equivalent_to_its_extracted_content(compression, name, export, tmp_path):
    metadata = [("__MACOSX/._000.dcm", b"x"), ("README.txt", b"text"), ("empty/", b"")]
    series = find_only_series(write_zip(tmp_path / name, read_members(export) + metadata, compression))
    extracted = find_only_series(export)
    assert (series.name, series.fingerprint) == (extracted.name, extracted.fingerprint)
    output = rewrite_series(pickle.loads(pickle.dumps(series)), tmp_path / "out", lambda hu: hu + 7)
    np.testing.assert_array_equal(output.read().hu, create_scan() + 7)
    assert get_output_state(extracted, tmp_path / "out", DERIVATION) == "done"


def test_output_beside_an_archive_is_named_after_it_without_patient_details(export, tmp_path):
    write_zip(tmp_path / "study.zip", read_members(export, "DOE_JANE\\ct\\"))
    series = find_only_series(tmp_path)
    assert series.name.startswith("study/study-") and "doe" not in series.name.lower()
    assert rewrite_series(series, tmp_path).shape[0] == 3
    with pytest.raises(MonaictError, match="does not exist"):
        find_series(tmp_path / "study.zip" / "missing")
    assert find_only_series(series.path).fingerprint == series.fingerprint
    assert find_only_series(series.files[0]).shape[0] == 1


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["..", ".", "", "C:", "a", "é 山", "x\ny", "n" * 300]), max_size=4), st.sampled_from("/\\")
)
def test_no_member_name_leads_outside_the_output_directory(export, tmp_path_factory, components, separator):
    root = tmp_path_factory.mktemp("names")
    path = write_zip(root / "a" / "b" / "ct.zip", read_members(export, separator.join([*components, ""])))
    output = rewrite_series(find_only_series(path), path.parent / "out")
    assert {file for file in root.rglob("*") if file.is_file()} == {path, *output.files}
    assert output.path.resolve().is_relative_to(path.parent / "out")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_with_equal_names_are_all_read(export, tmp_path):
    path = write_zip(tmp_path / "ct.zip", [("image.dcm", content) for _, content in read_members(export)])
    np.testing.assert_array_equal(find_only_series(path).read().hu, create_scan())


def test_a_large_member_is_decompressed_once_and_into_no_named_file(tmp_path, monkeypatch):
    write_enhanced(tmp_path / "in" / "ct.dcm", create_scan(), z=[4, 2, 0])
    path = write_zip(tmp_path / "ct.zip", read_members(tmp_path / "in"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(archive, "_MAX_IN_MEMORY_BYTES", 1000)
    archive._spool_member.cache_clear()
    output = rewrite_series(find_only_series(path), tmp_path / "out")
    np.testing.assert_array_equal(output.read().hu, create_scan()[::-1])
    assert archive._spool_member.cache_info().misses == 1 and not list((tmp_path / "tmp").iterdir())


def test_an_archive_beside_its_extracted_content_adds_no_series(export, tmp_path):
    shutil.copytree(export, tmp_path / "ct")
    write_volume(tmp_path / "ct" / "volume.nii", create_scan().T)
    write_zip(tmp_path / "ct.zip", read_members(tmp_path / "ct"))
    result = find_series(tmp_path)
    assert [series.path.exists() for series in result.series] == [True, True]
    assert len(result.skipped) == 4 and not result.failed


def test_a_volume_in_an_archive_fails_with_advice(tmp_path):
    write_volume(tmp_path / "in" / "ct.nii", create_scan().T)
    (failure,) = find_series(write_zip(tmp_path / "ct.zip", read_members(tmp_path / "in"))).failed
    assert "extract it" in failure.reason


def patch_central_directory(content, field_offset, field_format, value):
    offset = -1
    while (offset := content.find(b"PK\x01\x02", offset + 1)) >= 0:
        struct.pack_into(field_format, content, offset + field_offset, value)


@pytest.mark.parametrize(
    ("field_offset", "field_format", "value", "expected"),
    [
        (24, "<I", 4 * 10**9, "expands to 22.4 GiB, past the limit of 16 GiB"),
        (24, "<I", 500, "damaged"),  # an understated size does not bypass the limit
        (16, "<I", 1, "damaged"),  # CRC
        (8, "<H", 1, "encrypted"),
        (10, "<H", 9, "compression method is not supported"),  # Deflate64
    ],
)
def test_an_unreadable_archive_fails_with_its_cause(field_offset, field_format, value, expected, export, tmp_path):
    path = write_zip(tmp_path / "ct.zip", read_members(export, "a/") + read_members(export, "b/"))
    content = bytearray(path.read_bytes())
    patch_central_directory(content, field_offset, field_format, value)
    path.write_bytes(content)
    result = find_series(tmp_path)
    assert not result.series and expected in result.failed[0].reason


@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
def test_a_truncated_archive_fails(fraction, export, tmp_path):
    content = write_zip(tmp_path / "ct.zip", read_members(export)).read_bytes()
    (tmp_path / "ct.zip").write_bytes(content[: int(fraction * len(content))])
    assert [failure.path.name for failure in find_series(tmp_path).failed] == ["ct.zip"]


def test_an_archive_that_changes_after_the_search_is_not_read(export, tmp_path):
    series = find_only_series(write_zip(tmp_path / "ct.zip", read_members(export)))
    write_zip(tmp_path / "ct.zip", read_members(export)[:2])
    with pytest.raises(MonaictError, match="changed while it was in use"):
        series.read()
