"""Series discovery in the directory trees that scanners and archives export."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.filewriter import dcmwrite

from monaict.io import find_series
from monaict.utils.errors import MonaictError
from tests.io.builders import (
    create_ct_image,
    create_scan,
    find_only_series,
    read_hu_with_pydicom,
    rewrite_series,
    save_dicom,
    write_dicom,
    write_enhanced,
    write_volume,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # from pydicom, while tests write invalid files
STORED = (create_scan()[0] + 1024).astype("<i2")


def get_run_lengths(series):
    return [len(run) for run in series.runs]


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_with_no_preamble_and_no_meta_group_is_an_ordinary_slice(implicit, tmp_path):
    image = create_ct_image(STORED)
    del image.file_meta
    dcmwrite(tmp_path / "IMG.001", image, implicit_vr=implicit, little_endian=True)
    output = rewrite_series(find_only_series(tmp_path), tmp_path / "out")
    np.testing.assert_array_equal(read_hu_with_pydicom(output.files[0]), create_scan()[0])
    assert output.files[0].read_bytes()[128:132] == b"DICM"


def test_a_file_that_is_implicit_though_it_says_explicit_is_read_and_written(tmp_path):
    image = create_ct_image(STORED)
    path = save_dicom(image, tmp_path / "a.dcm")
    meta = path.read_bytes()[: 144 + pydicom.dcmread(path).file_meta.FileMetaInformationGroupLength]
    del image.file_meta
    dcmwrite(path, image, implicit_vr=True, little_endian=True)
    path.write_bytes(meta + path.read_bytes())
    np.testing.assert_array_equal(
        rewrite_series(find_only_series(path), tmp_path / "out").read().hu[0], create_scan()[0]
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"ISO_IR 192", b"ISO IR 999"),
        (b"0.7\\0.7 ", b"0,7\\0,7 "),
        (b"\\AXIAL", b"\\axi\xe9l"),
        (b"IS\x02\x002 ", b"IS\x02\x00? "),
        (b"Thorax", b"Th\xf6r\\x"),
        (b"1.2.826.0.1", b"anon-00-xyz"),
    ],
)
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_a_header_with_a_harmless_violation_still_gives_output(old, new, syntax, tmp_path):
    image = create_ct_image(STORED.astype("<i2" if syntax.is_little_endian else ">i2"), SeriesDescription="Thorax")
    image.file_meta.TransferSyntaxUID = syntax
    path = save_dicom(image, tmp_path / "a.dcm")
    assert old in path.read_bytes() or not syntax.is_little_endian
    path.write_bytes(path.read_bytes().replace(old, new))
    output = rewrite_series(find_only_series(path), tmp_path / "out")
    assert output.pixel_spacing_mm == (0.7, 0.7)
    np.testing.assert_array_equal(output.read().hu[0], create_scan()[0])


def test_a_big_endian_file_keeps_its_pixels_and_its_overlay(tmp_path):
    image = create_ct_image(STORED.astype(">i2"))
    image.add_new(0x60003000, "OW", b"\x01\x02")
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    (path,) = rewrite_series(find_only_series(save_dicom(image, tmp_path / "a.dcm")), tmp_path / "out").files
    np.testing.assert_array_equal(read_hu_with_pydicom(path), create_scan()[0])
    assert pydicom.dcmread(path)[0x60003000].value == b"\x02\x01"


def test_a_flat_directory_gives_its_three_series_and_skips_the_rest(tmp_path):
    write_dicom(tmp_path, prefix="a", series="a", SeriesNumber=2)
    write_dicom(tmp_path, prefix="b", series="b", SeriesNumber=3)
    extended = np.array([[0, 1024], [1124, 4095]], "<u2")
    save_dicom(
        create_ct_image(extended, series="c", bits=12, SeriesNumber=4, RescaleSlope=10, RescaleIntercept=-10240),
        tmp_path / "c",
    )
    non_ct_attributes = {
        "localizer": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        "MR Image": {"SOPClassUID": uid.MRImageStorage, "Modality": "MR"},
        "Positron": {"SOPClassUID": uid.PositronEmissionTomographyImageStorage, "Modality": "PT"},
        "Dose SR": {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "PixelData": ..., "Rows": ...},
        "dose page": {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
    }
    for reason_keyword, attributes in non_ct_attributes.items():
        save_dicom(create_ct_image(STORED, series=reason_keyword, **attributes), tmp_path / reason_keyword)
    for name, content in {"notes.dcm": b"hi", "LOCKFILE": b"", "._a000.dcm": b"x", "x.bin": b"\x08\0\0\0" * 99}.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = find_series(tmp_path)
    assert [series.number for series in result.series] == [2, 3, 4] and not result.failed
    assert result.series[2].read().hu.tolist() == [[[-10240, 0], [1000, 30710]]]
    reasons = {diagnostic.path.name: diagnostic.reason for diagnostic in result.skipped}
    assert len(reasons) == 11 and all(reason_keyword in reasons[reason_keyword] for reason_keyword in non_ct_attributes)


def test_two_phases_under_one_uid_are_one_series_whose_runs_stay_apart(tmp_path):
    write_dicom(tmp_path, create_scan(5) + 100, z=[8, 6, 4, 2, 0], AcquisitionNumber=2)
    write_dicom(tmp_path, create_scan(3), z=[2, 4, 6], AcquisitionNumber=1, first_index=5)
    series = find_only_series(tmp_path)
    assert series.positions_mm.tolist() == [2, 4, 6, 0, 2, 4, 6, 8] and get_run_lengths(series) == [3, 5]
    np.testing.assert_array_equal(series.read().hu, [*create_scan(3), *create_scan(5)[::-1] + 100])
    np.testing.assert_array_equal(rewrite_series(series, tmp_path / "out").read().hu, series.read().hu)


@pytest.mark.parametrize(
    ("z", "acquisitions", "times", "expected"),
    [
        ([0, 2, 4, 6], [3, 1, 4, 2], None, [4]),  # step and shoot
        ([0, 2, 4, 6], [1, 1, 2, 2], ["100000", "100000", "100002", "100002"], [4]),
        ([0, 2, 4, 6], [1, 1, 2, 2], ["100000", "100000", "100045", "100045"], [2, 2]),  # chest, then portal abdomen
        ([0, 2, 4, 1, 3, 5], [1, 1, 1, 2, 2, 2], None, [3, 3]),  # two phases that interleave
        ([0, 2, 0, 2], [1, 1, 1, 1], None, [2, 2]),  # repeats that no attribute distinguishes
        ([0, 2, 3, 4], [1, 1, 1, 1], None, [1, 3]),
        ([0, 0.6, 1.3, 1.9, 2.5], [1] * 5, None, [5]),  # 0.625 mm, rounded
        ([0, 20, 40], [1, 1, 1], None, [1, 1, 1]),  # even, but not neighbours
    ],
)
def test_runs_hold_only_neighbours_of_one_phase(z, acquisitions, times, expected, tmp_path):
    for index, position in enumerate(z):
        attributes = {"AcquisitionNumber": acquisitions[index], "AcquisitionTime": times[index] if times else ""}
        save_dicom(
            create_ct_image(STORED, position, index=index, XRayTubeCurrent=100 + index, **attributes),
            tmp_path / f"{index}.dcm",
        )
    assert get_run_lengths(find_only_series(tmp_path)) == expected


def test_a_series_spread_over_directories_is_one_and_a_stray_copy_is_skipped(tmp_path):
    write_dicom(tmp_path / "0", z=[0, 2, 4])
    write_dicom(tmp_path / "1", z=[6, 8], first_index=3)
    (tmp_path / "2").mkdir()
    shutil.copy(tmp_path / "0" / "001.dcm", tmp_path / "2")
    assert get_run_lengths(find_only_series(tmp_path)) == [5]
    assert "second copy" in find_series(tmp_path).skipped[0].reason


def test_two_versions_with_the_same_uids_stay_apart(tmp_path):
    write_dicom(tmp_path / "full", create_scan(seed=1))
    write_dicom(tmp_path / "low", create_scan(seed=2))
    full, low = find_series(tmp_path).series
    assert full.name != low.name and full.fingerprint != low.fingerprint
    np.testing.assert_array_equal(low.read().hu, create_scan(seed=2))


def test_images_that_an_anonymiser_gave_one_uid_are_all_kept(tmp_path):
    assert find_only_series(write_dicom(tmp_path, SOPInstanceUID="1.2.3")).shape[0] == 3


def test_two_sizes_under_one_uid_give_two_outputs(tmp_path):
    write_dicom(tmp_path / "in", create_scan(2, 24, 32))
    write_dicom(tmp_path / "in", create_scan(3, 16, 16), first_index=2)
    outputs = [rewrite_series(series, tmp_path / "out") for series in find_series(tmp_path / "in").series]
    assert sorted(output.shape for output in outputs) == [(2, 24, 32), (3, 16, 16)]
    assert len({pydicom.dcmread(output.files[0]).SeriesInstanceUID for output in outputs}) == 2


def test_slices_with_no_geometry_are_sorted_by_instance_number_and_not_adjacent(tmp_path):
    write_dicom(tmp_path, ImagePositionPatient=..., ImageOrientationPatient=..., PixelSpacing=...)
    series = find_only_series(tmp_path)
    assert get_run_lengths(series) == [1, 1, 1]
    np.testing.assert_array_equal(series.read().hu, create_scan())


def test_a_file_truncated_at_any_length_fails_its_own_series_by_name(tmp_path):
    write_dicom(tmp_path, create_scan(2, 8, 8), series="a", prefix="a")
    write_dicom(tmp_path, create_scan(1, 8, 8), series="b", prefix="b", SeriesNumber=3)
    path = tmp_path / "a001.dcm"
    content = path.read_bytes()
    for length in [*range(0, len(content), 3), len(content) - 1]:
        path.write_bytes(content[:length])
        result = find_series(tmp_path)
        assert [series.number for series in result.series] == [3], length
        assert [diagnostic.path for diagnostic in result.failed] == [path] and "cut off" in result.failed[0].reason, (
            length
        )


def test_a_truncated_header_is_assigned_to_its_series_among_similar_file_names(tmp_path):
    write_dicom(tmp_path, series="a")
    write_dicom(tmp_path, series="b", SeriesNumber=3, first_index=3)
    content = (tmp_path / "003.dcm").read_bytes()
    (tmp_path / "003.dcm").write_bytes(content[: content.index(b"\x28\0\x02\0")])
    assert [series.number for series in find_series(tmp_path).series] == [2]


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian])
def test_a_truncated_compressed_file_is_detected_without_decoding(syntax, tmp_path):
    def compress_image(image):
        if syntax.is_encapsulated:
            image.compress(syntax, generate_instance_uid=False)
        image.file_meta.TransferSyntaxUID = syntax

    np.testing.assert_array_equal(find_only_series(write_dicom(tmp_path, edit=compress_image)).read().hu, create_scan())
    os.truncate(tmp_path / "001.dcm", (tmp_path / "001.dcm").stat().st_size - 40)
    result = find_series(tmp_path)
    assert not result.series and result.failed[0].path.name == "001.dcm"


def test_a_decoder_that_aborts_fails_one_call_only():
    from monaict.io.dicom.isolated import run_isolated

    with pytest.raises(EOFError):
        run_isolated(os.abort)
    assert run_isolated(abs, -3) == 3


def test_a_file_that_changes_after_the_search_is_not_read(tmp_path):
    series = find_only_series(write_dicom(tmp_path))
    os.truncate(tmp_path / "001.dcm", 900)
    with pytest.raises(MonaictError, match=r"001\.dcm changed"):
        series.read()


@pytest.mark.parametrize(
    "attributes",
    [
        {"RescaleType": "MGML"},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MAT_SPECIFIC"]},
        {"SeriesDescription": "Iodine no Water [mg/ml*]"},
        {"RescaleSlope": 0},
        {"RescaleSlope": ..., "RescaleIntercept": ..., "PixelRepresentation": 0},
        {"RescaleSlope": ..., "RescaleIntercept": ...},
        {"RescaleIntercept": 0, "PixelRepresentation": 0},
    ],
)
def test_values_that_are_not_hu_are_refused(attributes, tmp_path):
    with pytest.raises(MonaictError, match="is not in HU"):
        find_series(write_dicom(tmp_path, **attributes)).require_series(tmp_path)[0].read()


def test_absent_rescale_tags_mean_stored_hu(tmp_path):
    write_dicom(tmp_path / "in", create_scan() - 1024, RescaleSlope=..., RescaleIntercept=...)
    np.testing.assert_array_equal(
        rewrite_series(find_only_series(tmp_path / "in"), tmp_path / "out").read().hu, create_scan()
    )


@pytest.mark.parametrize("units", ["US", "HU", "Houndsfield Unit"])
def test_each_spelling_of_hu_is_accepted(units, tmp_path):
    np.testing.assert_array_equal(find_only_series(write_dicom(tmp_path, RescaleType=units)).read().hu, create_scan())


def test_names_hold_no_patient_detail_and_do_not_collide(tmp_path):
    patient_details = ["MÜLLER_Jürgen", "x-p4711-y", "ACC90210", "1955-11-05", "山田さん"]
    for index, directory in enumerate([*patient_details, "étude 1"]):
        write_dicom(tmp_path / directory / "ct", series=str(index), PatientName="Müller^Jürgen=山田^太郎")
    for name in ("a/ct.nii.gz", "b/ct.nii.gz", "b/CT.nii.gz"):
        write_volume(tmp_path / "new.nii.gz", create_scan().T)
        os.renames(tmp_path / "new.nii.gz", tmp_path / name)
    series_list = find_series(tmp_path).series
    assert len({series.name.casefold() for series in series_list}) == 9
    prefixes = sorted(series.name.split("/")[0][:6] for series in series_list)
    assert prefixes == ["a", "b", "b", *["study-"] * 5, "étude "]


def test_a_series_survives_pickling_and_its_fingerprint_a_copy(tmp_path):
    series = pickle.loads(pickle.dumps(find_only_series(write_dicom(tmp_path / "a"))))
    np.testing.assert_array_equal(series.read(1, 3).hu, create_scan()[1:])
    assert find_only_series(shutil.copytree(tmp_path / "a", tmp_path / "b")).fingerprint == series.fingerprint


def test_oversized_input_is_refused_from_headers_under_a_memory_cap(tmp_path):
    import nibabel

    save_dicom(create_ct_image(STORED, Rows=60000, Columns=60000), tmp_path / "wide.dcm")
    frames = pydicom.dcmread(write_enhanced(tmp_path / "long.dcm", create_scan()))
    frames.NumberOfFrames, frames.SeriesInstanceUID = 2_000_000_000, "1.2.3"
    save_dicom(frames, tmp_path / "long.dcm")
    shapes = {"wide.nii.gz": (4097, 4097, 9), "long.nii": (512, 512, 20_001), "vast.nii": (4096, 4096, 4096)}
    for name, shape in shapes.items():
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape)
        with nibabel.openers.ImageOpener(tmp_path / name, "wb") as file:
            file.write(header.binaryblock + bytes(4))
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29));"
        "from monaict.io import find_series; print(*find_series(sys.argv[1]).failed, sep='\\n')"
    )
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, env=environment)
    assert run.stdout.count("past the limit") == 5, run.stdout + run.stderr


def test_a_series_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("monaict.io.dicom.grouping.MAX_SLICES", 2)
    assert "3 slices, past the limit" in find_series(write_dicom(tmp_path)).failed[0].reason


def test_keys_and_fingerprints_have_the_values_that_data_lists_and_checkpoints_store(tmp_path):
    series = find_only_series(write_dicom(tmp_path))
    assert (series.key, find_only_series(tmp_path / "000.dcm").key) == ("dc375127", "3f0c8928")  # from release 0.2.0
    file_digests = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in sorted(tmp_path.iterdir()))
    assert series.fingerprint == hashlib.sha256(series.key.encode() + file_digests).hexdigest()


def test_kvp_and_mean_ctdi_vol_are_read(tmp_path):
    def set_dose(image):
        image.CTDIvol = 2.0 * image.InstanceNumber

    series = find_only_series(write_dicom(tmp_path / "recorded", KVP=80, edit=set_dose))
    assert (series.kvp, series.ctdi_vol_mgy, series.derivation) == (80, 4, None)
    series = find_only_series(write_dicom(tmp_path / "absent", KVP=None))
    assert series.kvp is series.ctdi_vol_mgy is None
