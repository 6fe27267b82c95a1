"""Classify a DICOM object: CT in HU, CT in another unit, or not CT."""

import re

from pydicom import uid

from monaict.io.dicom.attributes import Attributes

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
CAPTURE_CLASSES = (uid.SecondaryCaptureImageStorage, uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage)

_UNSPECIFIED_UNITS = ("US", "UNSPECIFIED", "UNDEFINED", "UNKNOWN", "NONE")
_HU_RESCALE_TYPE = re.compile(r"^H\.?[UF]|HOUN|^CT", re.IGNORECASE)
_LOCALIZER_TYPES = re.compile(r"LOCALIZER|SCOUT|TOPOGRAM|SURVIEW|SCANOGRAM|CT_SOM\d TOP")
_RENDERED_TYPES = re.compile(r"SCREEN ?SAVE|DOSE_INFO|PATIENT_INFO|CT_SOM\d PROT|\bVRT\b|\bVOLREN\b")
_MAP_TYPES = re.compile(
    r"MAT_SPECIFIC|MAT_FRACTIONAL|EFF_ATOMIC_NUM|ELECTRON_DENSITY|GSI (MD|EFF)|\b(R?CB[FV]|MTT|TTP|TMAX|ZEFF)\b"
)
_MAP_UNITS = re.compile(r"\[(MG/ML|%EDW)\*?\]|^Z EFFECTIVE")


def find_non_ct_reason(sop_class: str, image: Attributes) -> str | None:
    """The reason why a file or frame is not a CT slice, or None if it is one."""
    modality = image.get_text("Modality").upper()
    if sop_class == uid.MediaStorageDirectoryStorage or (
        "DirectoryRecordSequence" in image and sop_class not in (*CT_CLASSES, *CAPTURE_CLASSES) and "Rows" not in image
    ):
        return "is an index of DICOM files, not an image"
    if sop_class.startswith(uid.SecondaryCaptureImageStorage):
        if sop_class not in CAPTURE_CLASSES or not _is_captured_slice(next(image.iterate_frames())):
            return "is a screen capture, such as a dose page, not a CT slice"
    elif sop_class not in CT_CLASSES and (sop_class or modality != "CT"):
        name = uid.UID(sop_class).name.removesuffix(" Storage")
        return f"is DICOM but not CT ({name})" if name != sop_class else "is DICOM but not CT"
    if modality not in ("CT", "OT", ""):
        return "is DICOM of another modality, not CT"
    if _LOCALIZER_TYPES.search(_get_image_type(image)):
        return "is a localizer (topogram), not a CT slice"
    if _is_rendered(image):
        return "is a picture or a dose page, not a CT slice"
    return None


def may_be_ct(sop_class: str, image: Attributes) -> bool:
    """Whether a header that ends before its pixel data could be that of a CT slice. `sop_class` may be truncated."""
    if sop_class in CAPTURE_CLASSES:  # the attributes that identify a slice may be in the missing part
        return "CT".startswith(image.get_text("Modality").upper()) and not _is_rendered(image)
    return "Rows" not in image and (
        not find_non_ct_reason(sop_class, image) or any(ct_class.startswith(sop_class) for ct_class in CT_CLASSES)
    )


def _get_image_type(image: Attributes) -> str:
    return (image.get_text("FrameType") or image.get_text("ImageType")).upper()


def _is_rendered(image: Attributes) -> bool:
    is_color = image.get_number("SamplesPerPixel", 1) > 1 or "PALETTE" in image.get_text("PhotometricInterpretation")
    return is_color or bool(_RENDERED_TYPES.search(_get_image_type(image)))


def _is_captured_slice(image: Attributes) -> bool:
    """Whether a Secondary Capture has the geometry and HU rescale of a CT slice. Dose pages often have the rescale."""
    declares_hu = bool(_HU_RESCALE_TYPE.search(image.get_text("RescaleType")))
    return (
        (declares_hu or (image.get_text("Modality").upper() == "CT" and _can_store_air(image)))
        and len(image.get_numbers("ImagePositionPatient")) == 3
        and len(image.get_numbers("ImageOrientationPatient")) == 6
        and bool(image.get_numbers("PixelSpacing") and image.get_numbers("RescaleIntercept"))
        and image.get_number("BitsAllocated") >= 16
        and not find_non_hu_reason(image)
    )


def _can_store_air(image: Attributes) -> bool:
    return image.get_number("RescaleIntercept") < 0 or bool(image.get_number("PixelRepresentation"))


def has_ambiguous_units(image: Attributes) -> bool:
    """Whether the header leaves it to the pixel values to show that they are HU."""
    return (
        not _can_store_air(image)
        or not image.get_text("RescaleIntercept")
        or image.get_text("RescaleType").upper() in _UNSPECIFIED_UNITS
    )


def is_hounsfield(unit_code: str) -> bool:
    """Whether the CodeValue of a measurement unit is UCUM's [hnsf'U], or a vendor's plain HU."""
    return "hnsf" in unit_code.lower() or unit_code.lower() == "hu"


def find_non_hu_reason(image: Attributes) -> str | None:
    """The reason why a CT header declares values other than HU, or None if it does not."""
    # "US" (unspecified) alone is not evidence: common toolkits write it on ordinary CT.
    rescale_type = image.get_text("RescaleType").upper()
    mapped_units = [
        unit_code
        for mapping in image.get_items("RealWorldValueMappingSequence")
        for unit in Attributes(mapping).get_items("MeasurementUnitsCodeSequence")
        if (unit_code := Attributes(unit).get_text("CodeValue"))
    ]
    if any(Attributes(item).get_text("LUTDescriptor") for item in image.get_items("ModalityLUTSequence")):
        cause = "it has a look-up table in place of a rescale slope"
    elif rescale_type not in ("", *_UNSPECIFIED_UNITS) and not _HU_RESCALE_TYPE.search(rescale_type):
        cause = "its rescale type is another unit"
    elif (
        (mapped_units and not any(map(is_hounsfield, mapped_units)) and rescale_type != "HU")
        or _MAP_TYPES.search(f"{image.get_text('ImageType')}\\{image.get_text('FrameType')}".upper())
        or _MAP_UNITS.search(image.get_text("SeriesDescription").upper())
    ):
        cause = "it is a map of perfusion, material or another quantity"
    elif rescale_type == "US" and image.get_text("SOPClassUID") == uid.EnhancedCTImageStorage:
        cause = "its rescale type is unspecified, which Enhanced CT reserves for other quantities"
    elif not image.get_text("RescaleIntercept") and not image.get_number("PixelRepresentation"):
        cause = "it has no rescale intercept, and its unsigned pixels cannot represent air"
    elif any(image.get_text(key) and not image.get_numbers(key) for key in ("RescaleSlope", "RescaleIntercept")):
        cause = "its rescale slope or intercept is not a number"
    elif image.get_number("RescaleSlope", 1) == 0:
        cause = "its rescale slope is zero"
    else:
        return None
    return f"is not in HU: {cause}; give CT images in Hounsfield units"
