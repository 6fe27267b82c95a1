"""Values and headers of derived DICOM, read back by pydicom alone."""

import subprocess
import sys

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monaict.io import Derivation, find_series, write_new_series
from monaict.utils.errors import MonaictError
from tests.io.builders import (
    create_ct_image,
    create_item,
    create_scan,
    find_only_series,
    get_dciodvfy_errors,
    read_hu_with_pydicom,
    rewrite_series,
    save_dicom,
    write_dicom,
    write_enhanced,
)

AXES = [tuple(sign * axis) for axis in np.eye(3, dtype=int) for sign in (1, -1)]
ORIENTATIONS = [[*map(int, a + b)] for a in AXES for b in AXES if not np.dot(a, b)] + [[1, 0, 0, 0, 0.96, -0.28]]


@settings(max_examples=120)
@given(
    bits=st.sampled_from([8, 12, 13, 15, 16]),
    signed=st.booleans(),
    slope=st.sampled_from([1, 1, 2, 10, 0.5, 0.25, -1, 1.5]),
    intercept=st.sampled_from([-1024, -1000, -8192, -10240, -32768, -1023.5]),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9)),
    orientation=st.sampled_from(ORIENTATIONS),
    padded=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_image_round_trips_exactly(
    tmp_path_factory, bits, signed, slope, intercept, shape, orientation, padded, seed
):
    directory, low = tmp_path_factory.mktemp("round_trip"), -(2 ** (bits - 1)) * signed
    stored = np.random.default_rng(seed).integers(low, low + 2**bits, shape).astype("<i2" if signed else "<u2")
    stored[:, 0, 0], stored[:, -1, -1] = low + 2**bits - 1, low
    normal = np.cross(orientation[:3], orientation[3:])
    for index, image in enumerate(stored):
        attributes = {
            "RescaleSlope": slope,
            "RescaleIntercept": intercept,
            "ImageOrientationPatient": orientation,
            "ImagePositionPatient": (normal * index).round(4).tolist(),
            "PixelSpacing": [0.5, 0.8],
            "PixelPaddingValue": low if padded else ...,
        }
        save_dicom(create_ct_image(image, index=index, bits=bits, **attributes), directory / "in" / f"{index}.dcm")
    output = rewrite_series(find_only_series(directory / "in"), directory / "out")
    assert len(output.files) == shape[0]
    for path in output.files:
        new = pydicom.dcmread(path)
        np.testing.assert_array_equal(
            read_hu_with_pydicom(path), stored[new.InstanceNumber - 1] * float(slope) + intercept
        )
        assert new.PixelSpacing == [0.5, 0.8] and new.ImageOrientationPatient == orientation
        if padded:
            assert new.pixel_array[-1, -1] == new.PixelPaddingValue


@pytest.mark.parametrize(
    ("stored", "attributes", "added", "expected"),
    [
        ([4095, 0], {"bits": 12}, 7, [3078, -1017]),  # saturated metal does not overflow
        ([4095, 0], {"bits": 12}, -7, [3064, -1031]),  # air may fall below stored zero
        ([40000, 24], {}, 7, [38983, -993]),
        ([65535, 0], {}, 7, [64518, -1017]),
        ([1024, 4095], {"bits": 12, "RescaleSlope": 10, "RescaleIntercept": -10240}, 7, [7, 30717]),
        ([8192, 7192], {"RescaleIntercept": -8192}, 7, [7, -993]),
        ([0xF400, 0x8018], {"bits": 12}, 7, [7, -993]),  # bits above the stored ones are not part of the value
    ],
)
def test_no_value_is_clipped_or_wrapped(stored, attributes, added, expected, tmp_path):
    source = save_dicom(create_ct_image(np.array([stored], "<u2"), **attributes), tmp_path / "a.dcm")
    output = rewrite_series(find_only_series(source), tmp_path / "out", lambda hu: hu + added)
    assert read_hu_with_pydicom(output.files[0]).tolist() == [expected]


def test_a_span_past_16_bits_is_made_coarser_and_not_clipped(tmp_path):
    output = rewrite_series(find_only_series(write_dicom(tmp_path / "in")), tmp_path / "out", lambda hu: hu * 100)
    np.testing.assert_allclose(output.read().hu, create_scan() * 100, atol=2)


@pytest.mark.parametrize(
    ("padding_hu", "attributes"),
    [(-3024, {"PixelPaddingValue": 63536}), (-3024, {"PixelPaddingValue": -32768}), (-8192, {}), (-1500, {})],
)
def test_padding_comes_out_unchanged_however_it_is_tagged(padding_hu, attributes, tmp_path):
    hu = create_scan()
    hu[:, :5, :5] = padding_hu
    hu[:, 12, 12] = -2500  # very noisy lung is not padding
    output = rewrite_series(
        find_only_series(write_dicom(tmp_path / "in", hu, **attributes)), tmp_path / "out", lambda x: x + 7
    )
    np.testing.assert_array_equal(
        read_hu_with_pydicom(output.files[0]), np.where(hu[0] == padding_hu, padding_hu, hu[0] + 7)
    )
    if attributes.get("PixelPaddingValue") == 63536:
        assert pydicom.dcmread(output.files[0]).PixelPaddingValue == -2000


def test_tissue_never_equals_the_padding_value(tmp_path):
    series = find_only_series(write_dicom(tmp_path / "in", PixelPaddingValue=-2000))
    output = rewrite_series(series, tmp_path / "out", lambda hu: np.full_like(hu, -3024))
    assert (output.read().hu == -3023).all()


def test_a_derived_image_is_marked_as_derived_and_stays_valid(tmp_path, program):
    write_dicom(tmp_path / "in", SeriesDescription="Thorax é" * 7, PatientName="Müller^Jürgen", IconImageSequence=[])
    derivation = Derivation("redcnn", {"strength": 0.5})
    series = find_only_series(tmp_path / "in")
    output = rewrite_series(series, tmp_path / "out", derivation=derivation)
    source_header, new = pydicom.dcmread(series.files[1]), pydicom.dcmread(output.files[1])
    assert new.ImageType == ["DERIVED", "SECONDARY", "AXIAL"] and new.PatientName == "Müller^Jürgen"
    assert (
        new.StudyInstanceUID == source_header.StudyInstanceUID
        and new.FrameOfReferenceUID == source_header.FrameOfReferenceUID
    )
    assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == source_header.SOPInstanceUID != new.SOPInstanceUID
    assert new.file_meta.MediaStorageSOPInstanceUID == new.SOPInstanceUID
    assert new.DerivationDescription == 'monaict denoised: redcnn {"strength": 0.5}'
    assert new.SeriesDescription.endswith("[redcnn]") and "IconImageSequence" not in new
    program("dciodvfy")
    assert not get_dciodvfy_errors(output.files[1])


def test_enhanced_ct_keeps_its_frames_in_their_order(tmp_path):
    series = find_only_series(write_enhanced(tmp_path / "a.dcm", create_scan(), z=[4, 0, 2]))
    np.testing.assert_array_equal(series.read().hu, create_scan()[[1, 2, 0]])
    new = pydicom.dcmread(rewrite_series(series, tmp_path / "out", lambda hu: hu + 7).files[0])
    assert new.SOPClassUID == pydicom.uid.EnhancedCTImageStorage and new.ImageType[:2] == ["DERIVED", "PRIMARY"]
    for frame, groups in enumerate(new.PerFrameFunctionalGroupsSequence):
        assert groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber == frame + 1
        intercept = groups.PixelValueTransformationSequence[0].RescaleIntercept
        np.testing.assert_array_equal(new.pixel_array[frame] + float(intercept), create_scan()[frame] + 7)


def test_a_naeotom_header_is_updated_for_the_new_pixels(tmp_path):
    mapping = create_item(RealWorldValueSlope=1, RealWorldValueIntercept=-8192, LUTLabel="HU", LUTExplanation="VMI")
    mapping.MeasurementUnitsCodeSequence = [
        create_item(CodeValue="[hnsf'U]", CodingSchemeDesignator="UCUM", CodeMeaning="HU")
    ]
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", 65535)
    image = create_ct_image(
        np.array([[7192, 60000]], "<u2"),
        RescaleIntercept=-8192,
        SmallestImagePixelValue=7192,
        LargestImagePixelValue=60000,
        RealWorldValueMappingSequence=[mapping],
        MultienergyCTCharacteristicsSequence=[create_item(MonoenergeticEnergyEquivalent=50)],
    )
    output = rewrite_series(
        find_only_series(save_dicom(image, tmp_path / "a.dcm")), tmp_path / "out", lambda hu: hu + 7
    )
    new = pydicom.dcmread(output.files[0])
    (mapping,), stored = new.RealWorldValueMappingSequence, new.pixel_array
    assert output.energy_kev == 50
    assert (new.SmallestImagePixelValue, new.LargestImagePixelValue) == (stored.min(), stored.max())
    assert (stored * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept).tolist() == [[-993, 51815]]
    assert (
        mapping.RealWorldValueFirstValueMapped <= stored.min() < stored.max() <= mapping.RealWorldValueLastValueMapped
    )


def create_private_editor(group, creator, values, block=0x10):
    def add_private_block(image):
        image.add_new((group, block), "LO", creator)
        for offset, (vr, value) in values.items():
            image.add_new((group, block << 8 | offset), vr, value)

    return add_private_block


GSI = {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "GSI MONO"]}


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    ("attributes", "edit", "energy_kev", "iterative"),
    [
        ({"ConvolutionKernel": "B30f", "SeriesDescription": "120 kV"}, None, None, False),
        ({"MultienergyCTCharacteristicsSequence": [create_item(MonoenergeticEnergyEquivalent=67)]}, None, 67, False),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI", "ME70KEV"]}, None, 70, False),
        ({"ImageComments": "ME_140keV", "ConvolutionKernel": ["Br40f", "3"]}, None, 140, True),
        ({"ImageComments": "ME_70keV", "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_REMOVED"]}, None, None, False),
        ({"SeriesDescription": "MonoE 50keV[HU] 1mm", "ImageType": ["DERIVED", "SECONDARY", "MPR"]}, None, 50, False),
        ({}, create_private_editor(0x01F7, "ELSCINT1", {0xCB: ("DS", 40), 0x9B: ("IS", 4)}), 40, True),
        ({}, create_private_editor(0x01F7, "ELSCINT1", {0x9B: ("IS", 0)}), None, False),
        ({}, create_private_editor(0x7005, "TOSHIBA_MEC_CT3", {0x0B: ("LO", "AIDR 3D STD")}), None, True),
        ({}, create_private_editor(0x7005, "TOSHIBA_MEC_CT3", {0x0B: ("OB", b"AIDR3D eMILD")}, 0x42), None, True),
        ({}, create_private_editor(0x7005, "CANON_MEC_CT3", {0x0B: ("LO", "FIRST BODY")}), None, True),
        ({}, create_private_editor(0x7005, "TOSHIBA_MEC_CT3", {0x0B: ("LO", "ORG")}), None, False),
        ({}, create_private_editor(0x7005, "TOSHIBA_MEC_CT3", {0x0B: ("LO", "AIDR 3D OFF")}), None, False),
        ({}, create_private_editor(0x7005, "ANOTHER VENDOR", {0x0B: ("LO", "AIDR 3D STD")}), None, False),
        ({}, create_private_editor(0x01F7, "ANOTHER MAKER", {0xCB: ("DS", 40), 0x9B: ("IS", 4)}), None, False),
        (
            GSI,
            create_private_editor(
                0x53, "GEHC_CT_ADVAPP_001", {0x75: ("DS", 77), 0x40: ("SH", "AR40"), 0x43: ("LO", "40")}
            ),
            77,
            True,
        ),
        (
            GSI,
            create_private_editor(
                0x53, "GEHC_CT_ADVAPP_001", {0x75: ("DS", 77), 0x40: ("SH", "AR0"), 0x43: ("LO", "0")}
            ),
            77,
            False,
        ),
    ],
)
def test_each_vendors_vmi_and_iterative_attributes_are_read_and_kept(
    attributes, edit, energy_kev, iterative, implicit, tmp_path
):
    image = create_ct_image((create_scan()[0] + 1024).astype("<i2"), **attributes)
    if edit:
        edit(image)
    if implicit:
        image.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    series = find_only_series(save_dicom(image, tmp_path / "a.dcm"))
    for actual in (series, rewrite_series(series, tmp_path / "out")):
        assert (actual.energy_kev, actual.iterative) == (energy_kev, iterative)


def test_a_simulated_vmi_has_the_standard_tags(tmp_path, program):
    derivation = Derivation("50 keV", kind="simulated", suffix="-50kev", energy_kev=50, iterative=True)
    source = find_only_series(write_dicom(tmp_path / "in", ImageComments="ME_70keV"))
    options = {"pixel_spacing_mm": (1 / 3, 0.5), "slice_thickness_mm": 0.6, "slice_spacing_mm": 0.3, "description": "x"}
    new = find_only_series(
        write_new_series(create_scan() * 9, tmp_path / "new", energy_kev=50, iterative=True, **options)
    )
    np.testing.assert_array_equal(new.read().hu, create_scan() * 9)
    np.testing.assert_allclose([*new.pixel_spacing_mm, *new.positions_mm], [1 / 3, 0.5, 0, 0.3, 0.6])
    program("dciodvfy")
    for series in (new, rewrite_series(source, tmp_path / "out", derivation=derivation)):
        header = pydicom.dcmread(series.files[0])
        assert header.MultienergyCTCharacteristicsSequence[0].MonoenergeticEnergyEquivalent == 50
        assert header.ImageType[3] == "VMI" and header.MultienergyCTAcquisition == "YES"
        assert (series.energy_kev, series.iterative, series.denoised) == (50, True, False)
        assert not get_dciodvfy_errors(series.files[0])


def test_a_new_series_replaces_another_only_on_request(tmp_path):
    options = {"pixel_spacing_mm": 0.5, "slice_thickness_mm": 1, "description": "phantom"}
    for _ in range(2):
        write_new_series(create_scan(), tmp_path / "a", **options)
    with pytest.raises(MonaictError, match="already exists"):
        write_new_series(create_scan(2), tmp_path / "a", **options)
    write_new_series(create_scan(2), tmp_path / "a", overwrite=True, **options)
    assert [series.shape[0] for series in find_series(tmp_path).series] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("enhanced", [False, True])
def test_memory_is_independent_of_the_slice_count(enhanced, tmp_path):
    code = (
        "import sys, tracemalloc; from tests.io.builders import *; tracemalloc.start();"
        "rewrite_series(find_only_series(sys.argv[1]), sys.argv[2]); print(tracemalloc.get_traced_memory()[1])"
    )
    peaks = []
    for slices in (10, 100):
        source = (write_enhanced if enhanced else write_dicom)(tmp_path / f"in{slices}", create_scan(slices, 512, 512))
        peaks.append(int(subprocess.check_output([sys.executable, "-c", code, source, tmp_path / f"out{slices}"])))
    assert peaks[1] < 1.2 * peaks[0]
