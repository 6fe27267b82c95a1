"""Real exports with known pitfalls, verified with pydicom, DCMTK, dciodvfy and ITK."""

import subprocess

import numpy as np
import pydicom
import pytest

from monaict.io import find_series
from monaict.utils.errors import MonaictError
from tests.io.builders import find_only_series, get_dciodvfy_errors, read_hu_with_pydicom, rewrite_series, save_dicom

RUNS = {
    "plain": [6],
    "tilt": [6],
    "non-square": [6],
    "coronal-616": [1],
    "jpeg2000-no-suffix": [6],
    "shuffled-numbers": [6],
    "missing-slice": [2, 3],
    "tilt-uneven-padding": [4, 4],
    "duplicate-slice": [6],
    "same-position": [1, 1, 1, 1],
    "per-slice-rescale": [6],
    "scanner-export": [6],
    "enhanced-ct": [6],
}
GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "Rows", "Columns")


def find_syntax_file(cases, uid_suffix):
    (path,) = (cases / "transfer-syntaxes").glob(f"*_1.2.840.10008.{uid_suffix}.dcm")
    return path


@pytest.mark.parametrize("case", RUNS)
def test_each_case_gains_exactly_7_hu_in_place_and_no_dciodvfy_error(case, cases, tmp_path, program):
    series = find_only_series(cases / case)
    assert [len(run) for run in series.runs] == RUNS[case]
    assert (np.diff(series.positions_mm) >= 0).all()
    before, output = series.read(), rewrite_series(series, tmp_path, lambda hu: hu + 7)
    np.testing.assert_array_equal(output.read().hu, np.where(before.padding, before.hu, before.hu + 7))
    assert output.denoised and len(output.files) == len(series.files)
    program("dciodvfy")
    for old_path, new_path in zip(series.files, output.files, strict=True):
        old, new = (pydicom.dcmread(path, stop_before_pixels=True) for path in (old_path, new_path))
        assert [old.get(key) for key in GEOMETRY] == [new.get(key) for key in GEOMETRY]
        assert new.SOPInstanceUID != old.SOPInstanceUID and new.SeriesInstanceUID != old.SeriesInstanceUID
        assert new.ImageType == ["DERIVED", "PRIMARY" if case == "enhanced-ct" else "SECONDARY", *old.ImageType[2:]]
        assert get_dciodvfy_errors(new_path) <= get_dciodvfy_errors(old_path)


@pytest.mark.parametrize("case", ["shuffled-numbers", "duplicate-slice", "per-slice-rescale", "enhanced-ct"])
def test_other_ways_to_store_the_plain_scan_give_its_hu(case, cases):
    files = sorted((cases / "plain").iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    np.testing.assert_array_equal(
        find_only_series(cases / case).read().hu, [read_hu_with_pydicom(path) for path in files]
    )


def test_tagged_padding_is_found_and_nothing_else(cases):
    slab = find_only_series(cases / "tilt-uneven-padding").read()
    assert slab.padding.any()
    np.testing.assert_array_equal(slab.padding, slab.hu == -1500)


def test_a_second_copy_is_skipped_and_named(cases):
    (diagnostic,) = find_series(cases / "duplicate-slice").skipped
    assert "second copy of" in diagnostic.reason


def test_everything_else_in_a_scanner_export_is_skipped_with_its_reason(cases):
    reasons = {
        "/".join(diagnostic.path.parts[-2:]): diagnostic.reason
        for diagnostic in find_series(cases / "scanner-export").skipped
    }
    assert len(reasons) == 12 and find_only_series(cases / "scanner-export" / "DICOMDIR").number == 201
    assert "localizer" in reasons["S1000/I10"] and "dose page" in reasons["S4010/I50"]
    assert "index" in reasons["scanner-export/DICOMDIR"] and "index" in reasons["S2010/DIRFILE"]


def test_a_perfusion_map_is_refused_as_not_hu(cases):
    with pytest.raises(MonaictError, match=r"eCT_Supplemental\.dcm is not in HU"):
        find_series(cases / "enhanced-ct-not-hu").require_series(cases)


def test_a_scanners_enhanced_ct_stays_valid(cases, tmp_path, program):
    image = pydicom.dcmread(cases / "enhanced-ct-not-hu" / "eCT_Supplemental.dcm")
    shared = image.SharedFunctionalGroupsSequence[0]
    image.ImageType = shared.CTImageFrameTypeSequence[0].FrameType = ["DERIVED", "PRIMARY", "VOLUME", "NONE"]
    shared.PixelValueTransformationSequence[0].RescaleType = "HU"
    del shared.RealWorldValueMappingSequence
    series = find_only_series(save_dicom(image, tmp_path / "enhanced.dcm"))
    output = rewrite_series(series, tmp_path / "out")
    np.testing.assert_array_equal(pydicom.dcmread(output.files[0]).pixel_array, image.pixel_array)
    program("dciodvfy")
    assert get_dciodvfy_errors(output.files[0]) <= get_dciodvfy_errors(series.files[0])


@pytest.mark.parametrize(
    "uid_suffix", ["1.2", "1.2.1", "1.2.1.99", "1.2.2", "1.2.4.57", "1.2.4.70", "1.2.4.80", "1.2.4.90", "1.2.5"]
)
def test_every_lossless_syntax_gives_the_same_uncompressed_output(uid_suffix, cases, tmp_path, program):
    source = find_syntax_file(cases, uid_suffix)
    (path,) = rewrite_series(find_only_series(source), tmp_path).files
    np.testing.assert_array_equal(
        read_hu_with_pydicom(path), read_hu_with_pydicom(cases / "transfer-syntaxes" / "CTImage.dcm")
    )
    assert not pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    if uid_suffix != "1.2.1.99":  # dciodvfy cannot read deflated files
        program("dciodvfy")
        assert get_dciodvfy_errors(path) <= get_dciodvfy_errors(source)


@pytest.mark.parametrize("uid_suffix", ["50", "51", "53", "55", "81", "91"])
def test_a_lossy_file_keeps_its_flag_and_its_noisy_padding_is_found(uid_suffix, cases, tmp_path, program):
    source = find_syntax_file(cases, f"1.2.4.{uid_suffix}")
    series = find_only_series(source)
    (path,) = rewrite_series(series, tmp_path / "out").files
    assert pydicom.dcmread(path).LossyImageCompression == "01"
    true_padding = read_hu_with_pydicom(cases / "transfer-syntaxes" / "CTImage.dcm") == -3024
    assert np.mean(series.read().padding[0] == true_padding) > 0.99
    if uid_suffix < "60":
        subprocess.run([program("dcmdjpeg"), source, tmp_path / "plain.dcm"], check=True)
        source = tmp_path / "plain.dcm"
    np.testing.assert_allclose(read_hu_with_pydicom(path), read_hu_with_pydicom(source), atol=0.001)


@pytest.mark.parametrize(("uid_suffix", "start", "stop"), [("70", 0.5, 0.51), ("70", 0.5, 0.999), ("80", 0.5, 0.51)])
def test_zeroed_bytes_in_compressed_pixels_are_refused_by_name(uid_suffix, start, stop, cases, tmp_path):
    data = bytearray(find_syntax_file(cases, f"1.2.4.{uid_suffix}").read_bytes())
    start, stop = int(start * len(data)), int(stop * len(data))
    data[start:stop] = bytes(stop - start)
    (tmp_path / "corrupt.dcm").write_bytes(data)
    with pytest.raises(MonaictError, match=r"corrupt\.dcm is cut off or damaged"):
        find_series(tmp_path).require_series(tmp_path)[0].read()


@pytest.mark.parametrize("case", ["plain", "non-square", "jpeg2000-no-suffix", "coronal-616", "enhanced-ct"])
def test_itk_reads_the_output_with_the_inputs_geometry(case, cases, tmp_path):
    import itk

    def read_with_itk(files):
        reader = itk.ImageSeriesReader[itk.Image[itk.F, 3]].New(ImageIO=itk.GDCMImageIO.New())
        reader.SetFileNames([str(path) for path in files])
        reader.Update()
        image = reader.GetOutput()
        geometry = [*image.GetOrigin(), *image.GetSpacing(), *itk.array_from_matrix(image.GetDirection()).ravel()]
        return itk.array_from_image(image), geometry

    series = find_only_series(cases / case)
    (old, old_geometry), (new, new_geometry) = (
        read_with_itk(series.files),
        read_with_itk(rewrite_series(series, tmp_path).files),
    )
    np.testing.assert_array_equal(new, old)
    np.testing.assert_allclose(new_geometry, old_geometry)


@pytest.mark.slow
def test_every_real_series_round_trips_exactly_with_no_new_error(real_data, tmp_path, program):
    program("dciodvfy")
    for directory in ("routine", "mayo", "phantoms"):
        result = find_series(real_data / directory)
        assert result.series and not result.failed
        for series in result.series:
            output = rewrite_series(series, tmp_path / directory)
            np.testing.assert_array_equal(output.read(0, 1).hu, series.read(0, 1).hu)
            assert get_dciodvfy_errors(output.files[0]) <= get_dciodvfy_errors(series.files[0]), series
