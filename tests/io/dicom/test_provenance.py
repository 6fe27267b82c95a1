"""Equipment, content time and dose attributes of derived images."""

import datetime

import pydicom
import pytest

from monaict import __version__
from monaict.io import Derivation
from tests.io.builders import (
    create_item,
    create_scan,
    find_only_series,
    get_dciodvfy_errors,
    rewrite_series,
    save_dicom,
    write_dicom,
    write_enhanced,
)

SCANNER = {
    "Manufacturer": "Röntgenwerk",
    "ManufacturerModelName": "Model 64",
    "SoftwareVersions": ["VA1", "SP2"],
    "DeviceSerialNumber": "12345",
    "StationName": "CT2",
}
QUARTER_DOSE = Derivation("25% dose", {"dose": 0.25}, kind="simulated", dose_fraction=0.25)


def list_equipment(header):
    return [
        (item.PurposeOfReferenceCodeSequence[0].CodeValue, item.Manufacturer)
        for item in header.ContributingEquipmentSequence
    ]


def test_monaict_is_the_equipment_and_the_scanner_stays_the_acquisition_equipment(tmp_path, program):
    source = find_only_series(write_dicom(tmp_path / "in", **SCANNER))
    simulated = rewrite_series(source, tmp_path / "simulated", derivation=QUARTER_DOSE)
    denoised = rewrite_series(simulated, tmp_path / "denoised")
    program("dciodvfy")
    for step_count, series in enumerate((simulated, denoised), start=1):
        header = pydicom.dcmread(series.files[0])
        assert (header.Manufacturer, header.SoftwareVersions) == ("monaict", __version__)
        assert all(header.get(keyword) != value for keyword, value in SCANNER.items())
        assert list_equipment(header) == [("109101", "Röntgenwerk"), *[("109102", "monaict")] * step_count]
        assert {keyword: header.ContributingEquipmentSequence[0].get(keyword) for keyword in SCANNER} == SCANNER
        assert not get_dciodvfy_errors(series.files[0])


@pytest.mark.parametrize("syntax", [pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian])
def test_a_workstation_between_scanner_and_monaict_is_processing_equipment(syntax, tmp_path):
    purpose = create_item(CodeValue="109101", CodingSchemeDesignator="DCM", CodeMeaning="Acquisition Equipment")
    scanner = create_item(Manufacturer="Scanner", PurposeOfReferenceCodeSequence=[purpose])
    write_dicom(
        tmp_path / "in",
        Manufacturer="Büro 山",
        ContributingEquipmentSequence=[scanner],
        edit=lambda image: setattr(image.file_meta, "TransferSyntaxUID", syntax),
    )
    header = pydicom.dcmread(rewrite_series(find_only_series(tmp_path / "in"), tmp_path / "out").files[0])
    assert list_equipment(header) == [("109101", "Scanner"), ("109102", "Büro 山"), ("109102", "monaict")]


def test_the_content_time_is_now_in_the_headers_time_zone_and_the_acquisition_time_is_kept(tmp_path):
    times = {"ContentDate": "20240102", "ContentTime": "101600", "AcquisitionTime": "101530"}
    series = find_only_series(write_dicom(tmp_path / "in", TimezoneOffsetFromUTC="-0930", **times))
    start = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    header = pydicom.dcmread(rewrite_series(series, tmp_path / "out").files[0])
    content_time = datetime.datetime.strptime(f"{header.ContentDate}{header.ContentTime}-0930", "%Y%m%d%H%M%S%z")
    assert start <= content_time <= datetime.datetime.now(datetime.UTC)
    assert (header.AcquisitionTime, header.StudyDate) == ("101530", "20240102")


def test_a_simulated_dose_scales_the_dose_attributes_and_denoising_does_not(tmp_path, program):
    dose = {"CTDIvol": 10.0, "Exposure": 101, "ExposureInuAs": 101200, "XRayTubeCurrent": 203, "ExposureTime": 500}
    source = find_only_series(write_dicom(tmp_path / "in", **dose))
    simulated = rewrite_series(source, tmp_path / "simulated", derivation=QUARTER_DOSE)
    for series in (simulated, rewrite_series(simulated, tmp_path / "denoised")):
        header = pydicom.dcmread(series.files[0])
        assert [header.get(keyword) for keyword in dose] == [2.5, 25, 25300, 51, 500]
        assert (series.ctdi_vol_mgy, series.kvp) == (2.5, 120)
    program("dciodvfy")
    assert not get_dciodvfy_errors(simulated.files[0])


def test_dose_attributes_are_scaled_in_functional_groups_and_multienergy_sequences(tmp_path):
    image = pydicom.dcmread(write_enhanced(tmp_path / "enhanced.dcm", create_scan()))
    for index, groups in enumerate(image.PerFrameFunctionalGroupsSequence, start=1):
        groups.CTExposureSequence = [create_item(CTDIvol=4.0 * index, XRayTubeCurrentInmA=200.0, ExposureInmAs=80.0)]
    enhanced = find_only_series(save_dicom(image, tmp_path / "enhanced.dcm"))
    output = rewrite_series(enhanced, tmp_path / "out", derivation=QUARTER_DOSE)
    (exposure,) = pydicom.dcmread(output.files[0]).PerFrameFunctionalGroupsSequence[2].CTExposureSequence
    assert (exposure.CTDIvol, exposure.XRayTubeCurrentInmA, exposure.ExposureInmAs) == (3, 50, 20)
    acquisition = create_item(CTExposureSequence=[create_item(CTDIvol=6.0)])
    vmi = find_only_series(write_dicom(tmp_path / "vmi", MultienergyCTAcquisitionSequence=[acquisition]))
    assert rewrite_series(vmi, tmp_path / "out", derivation=QUARTER_DOSE).ctdi_vol_mgy == 1.5
