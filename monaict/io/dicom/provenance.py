"""The attributes that record how an image was produced: equipment, creation time, dose and lossy compression."""

import datetime
import re

from pydicom import Dataset

from monaict import __version__
from monaict.io.dicom.attributes import Attributes
from monaict.io.dicom.codes import create_code, create_dataset, format_decimal
from monaict.io.dicom.header import Image

MANUFACTURER = "monaict"
_ACQUISITION_EQUIPMENT = ("109101", "DCM", "Acquisition Equipment")
_PROCESSING_EQUIPMENT = ("109102", "DCM", "Processing Equipment")
_DEVICE_KEYWORDS = (
    "Manufacturer",
    "ManufacturerModelName",
    "SoftwareVersions",
    "StationName",
    "DeviceSerialNumber",
    "DeviceUID",
    "UDISequence",
    "DateOfLastCalibration",
    "TimeOfLastCalibration",
    "DateOfManufacture",
    "DateOfInstallation",
)
_INSTITUTION_KEYWORDS = ("InstitutionName", "InstitutionAddress", "InstitutionalDepartmentName")
_DOSE_VRS = {
    "CTDIvol": "FD",
    "Exposure": "IS",
    "ExposureInmAs": "FD",
    "ExposureInuAs": "IS",
    "ImageAndFluoroscopyAreaDoseProduct": "DS",
    "XRayTubeCurrent": "IS",
    "XRayTubeCurrentInmA": "FD",
    "XRayTubeCurrentInuA": "DS",
}
_DOSE_CONTAINERS = (
    "CTAdditionalXRaySourceSequence",
    "CTExposureSequence",
    "MultienergyCTAcquisitionSequence",
    "PerFrameFunctionalGroupsSequence",
    "SharedFunctionalGroupsSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)
_MAX_INTEGER_STRING = 2**31 - 1


def get_software_attributes() -> dict[str, str]:
    """monaict as the equipment that produced an instance."""
    return {"Manufacturer": MANUFACTURER, "ManufacturerModelName": MANUFACTURER, "SoftwareVersions": __version__}


def update_equipment(header: Dataset) -> None:
    """Make monaict the producing equipment, and move the source's to ContributingEquipmentSequence.

    PS3.3 C.7.5.1 defines the General Equipment module as the equipment that produced the instance, and C.12.1.1.5
    keeps the acquisition equipment of a derived image in the sequence.
    """
    source = Attributes(header)
    items = [item for item in source.get_items("ContributingEquipmentSequence") if len(item)]
    purposes = {
        Attributes(purpose).get_text("CodeValue")
        for item in items
        for purpose in Attributes(item).get_items("PurposeOfReferenceCodeSequence")
    }
    is_already_listed = source.get_text("Manufacturer") == MANUFACTURER and bool(items)
    if not is_already_listed and any(source.get_text(keyword) for keyword in _DEVICE_KEYWORDS):
        purpose = _PROCESSING_EQUIPMENT if _ACQUISITION_EQUIPMENT[0] in purposes else _ACQUISITION_EQUIPMENT
        item = create_dataset(Manufacturer="Unknown", PurposeOfReferenceCodeSequence=[create_code(*purpose)])
        for keyword in (*_DEVICE_KEYWORDS, *_INSTITUTION_KEYWORDS):
            if source.get_text(keyword):
                item.add(header[keyword])
        items.append(item)
    for keyword in (*_DEVICE_KEYWORDS, "GantryID", "ManufacturerDeviceClassUID"):
        header.pop(keyword, None)
    header.update(get_software_attributes())  # type: ignore[arg-type]
    if "DeviceSerialNumber" in source:
        header.DeviceSerialNumber = "0"  # Type 1 in the Enhanced General Equipment module
    purpose_codes = [create_code(*_PROCESSING_EQUIPMENT)]
    header.ContributingEquipmentSequence = [
        *items,
        create_dataset(**get_software_attributes(), PurposeOfReferenceCodeSequence=purpose_codes),
    ]


def set_creation_time(header: Dataset) -> None:
    """Set the content and instance creation times to now (PS3.3 C.7.6.1), in the header's time zone if it has one."""
    timezone = None
    offset = Attributes(header).get_text("TimezoneOffsetFromUTC")
    if re.fullmatch(r"[-+][01]\d[0-5]\d", offset):
        timezone = datetime.datetime.strptime(offset, "%z").tzinfo
    now = datetime.datetime.now(timezone)
    for prefix in ("Content", "InstanceCreation"):
        header.add_new(f"{prefix}Date", "DA", now.strftime("%Y%m%d"))
        header.add_new(f"{prefix}Time", "TM", now.strftime("%H%M%S"))


def scale_dose_attributes(dataset: Dataset, dose_fraction: float) -> None:
    """Multiply CTDIvol, exposure and tube current by `dose_fraction`, at the top level and in nested sequences."""
    attributes = Attributes(dataset)
    for keyword, vr in _DOSE_VRS.items():
        if (value := attributes.get_number(keyword) * dose_fraction) <= 0:
            continue
        if vr == "IS":
            dataset.add_new(keyword, vr, min(round(value), _MAX_INTEGER_STRING))
        else:
            dataset.add_new(keyword, vr, format_decimal(value) if vr == "DS" else value)
    for keyword in _DOSE_CONTAINERS:
        for item in attributes.get_items(keyword):
            scale_dose_attributes(item, dose_fraction)


def record_lossy_compression(header: Dataset, images: list[Image]) -> None:
    """Set LossyImageCompression if a source codestream is lossy. PS3.3 C.7.6.1.1.5 forbids resetting it."""
    if not (method := next((image.lossy_method for image in images if image.lossy_method), None)):
        return
    source = Attributes(header)
    header.add_new("LossyImageCompression", "CS", "01")
    if source.get_text("LossyImageCompression") != "01" or not source.get_text("LossyImageCompressionRatio"):
        compressed_bytes = sum(fragment.length for image in images for fragment in image.location.fragments)
        ratio = len(images) * images[0].pixel_format.frame_bytes / compressed_bytes
        header.add_new("LossyImageCompressionRatio", "DS", format_decimal(round(ratio, 2)))
    if source.get_text("LossyImageCompression") != "01" or not source.get_text("LossyImageCompressionMethod"):
        header.add_new("LossyImageCompressionMethod", "CS", method)
