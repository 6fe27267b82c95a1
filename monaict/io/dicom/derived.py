"""Convert a source image's header to that of a derived image."""

import zlib

import numpy as np
from pydicom import Dataset, uid

from monaict.io.derivation import Derivation
from monaict.io.dicom.attributes import Attributes
from monaict.io.dicom.codes import create_code, create_dataset, derive_uid
from monaict.io.dicom.content import CAPTURE_CLASSES
from monaict.io.dicom.header import Image, get_sop_class, get_sop_uid
from monaict.io.dicom.provenance import (
    record_lossy_compression,
    scale_dose_attributes,
    set_creation_time,
    update_equipment,
)
from monaict.io.dicom.spectral import mark_energy, mark_iterative

# These describe the source's bytes or pixel values, and are invalid for the new ones.
_SOURCE_ONLY_KEYWORDS = (
    "ConcatenationFrameOffsetNumber",
    "ConcatenationUID",
    "DerivationCodeSequence",
    "DigitalSignaturesSequence",
    "DirectoryRecordSequence",
    "EncapsulatedPixelDataValueTotalLength",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "IconImageSequence",
    "InConcatenationNumber",
    "InConcatenationTotalNumber",
    "InstanceCreatorUID",
    "LargestPixelValueInSeries",
    "LengthToEnd",
    "MACParametersSequence",
    "ModalityLUTSequence",
    "SOPInstanceUIDOfConcatenationSource",
    "SmallestPixelValueInSeries",
    "SourceImageSequence",
)
# Readers interpret the presence of these, so an empty one is removed.
_OPTIONAL_SEQUENCES = (
    "MultienergyCTAcquisitionSequence",
    "MultienergyCTCharacteristicsSequence",
    "PerFrameFunctionalGroupsSequence",
    "RealWorldValueMappingSequence",
    "SharedFunctionalGroupsSequence",
    "VOILUTSequence",
)
_WORD_BYTES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}


def derive_series_uid(output_id: str) -> str:
    return derive_uid("series", output_id)


def derive_header(
    header: Dataset, derivation: Derivation, output_id: str, file_index: int, images: list[Image]
) -> None:
    """Modify `header` in place. `images` are the frames of the source file that the new file contains."""
    source = Attributes(header)
    if not header.original_encoding[1]:
        _convert_to_little_endian(header)
    source_class, source_uid = get_sop_class(header, source) or uid.CTImageStorage, get_sop_uid(header, source)
    has_functional_groups, per_frame_groups = source.has_functional_groups, source.get_per_frame_groups()
    empty_sequences = [keyword for keyword in _OPTIONAL_SEQUENCES if not source.has_content(keyword)]
    for keyword in (*_SOURCE_ONLY_KEYWORDS, *empty_sequences):
        header.pop(keyword, None)

    header.SOPClassUID = source_class
    header.SOPInstanceUID = derive_uid("image", output_id, file_index)
    header.SeriesInstanceUID = derive_series_uid(output_id)
    if not source.get_text("StudyInstanceUID"):
        header.StudyInstanceUID = derive_uid("study", output_id)
    if not source.get_text("SOPClassUID") and "Laterality" not in source and "ImageLaterality" not in source:
        header.ImageLaterality = None  # removed by an anonymizer; a CT image requires it, even if empty
    _label_series(header, source, derivation)
    set_creation_time(header)
    update_equipment(header)
    record_lossy_compression(header, images)

    reference = create_dataset(ReferencedSOPClassUID=source_class, ReferencedSOPInstanceUID=source_uid)
    if has_functional_groups:
        _derive_functional_groups(header, source, per_frame_groups, images)
    else:
        header.ImageType = ["DERIVED", "SECONDARY", *(_split_values(source.get_text("ImageType"))[2:] or ["AXIAL"])]
    if source_uid and per_frame_groups:
        _reference_source_frames(header, reference, images, derivation.kind)
    elif source_uid:
        header.SourceImageSequence = [_create_source_item(reference)]
    if derivation.dose_fraction is not None:
        scale_dose_attributes(header, derivation.dose_fraction)
    if derivation.energy_kev is not None:
        mark_energy(header, derivation.energy_kev)
    if derivation.iterative is not None:
        mark_iterative(header, derivation.iterative)


def _label_series(header: Dataset, source: Attributes, derivation: Derivation) -> None:
    """Viewers list series by number and description, so both differ from the source's and from sibling outputs'."""
    offset = 1000 * (1 + (zlib.crc32(derivation.suffix.encode()) % 999 if derivation.suffix else 0))
    header.add_new("SeriesNumber", "IS", int(source.get_number("SeriesNumber")) % 2_000_000_000 + offset)
    label = _sanitize_text(derivation.description)[:40]
    description = "" if derivation.energy_kev else str(header.get("SeriesDescription") or "")
    header.SeriesDescription = f"{description.encode()[: 61 - len(label)].decode(errors='ignore')} [{label}]".strip()
    header.DerivationDescription = _sanitize_text(derivation.record)[:1024]


def _sanitize_text(text: str) -> str:
    """Restrict `text` to characters that are valid in every character set and do not separate values."""
    return "".join(c if " " <= c < "~" and c != "\\" else "?" for c in text)


def _split_values(text: str) -> list[str]:
    return [value.strip() for value in text.split("\\")]


def _create_source_item(reference: Dataset, **attributes: object) -> Dataset:
    purpose = create_code("121322", "DCM", "Source image for image processing operation")
    item = create_dataset(PurposeOfReferenceCodeSequence=[purpose], SpatialLocationsPreserved="YES", **attributes)
    item.update(reference)
    return item


def _derive_functional_groups(
    header: Dataset, source: Attributes, per_frame_groups: list[Dataset], images: list[Image]
) -> None:
    """Keep the groups of `images` only. Enhanced CT requires PRIMARY as the second value of the image type."""
    second_value = "SECONDARY" if images[0].sop_class in (uid.CTImageStorage, *CAPTURE_CLASSES) else "PRIMARY"
    header.ImageType = [
        "DERIVED",
        second_value,
        *(_split_values(source.get_text("ImageType"))[2:] or ["VOLUME", "NONE"]),
    ]
    header.NumberOfFrames = len(images)
    header.SharedFunctionalGroupsSequence = header.get("SharedFunctionalGroupsSequence") or [Dataset()]
    if per_frame_groups:
        header.PerFrameFunctionalGroupsSequence = [per_frame_groups[image.frame_index] for image in images]
    for groups in (*header.SharedFunctionalGroupsSequence, *header.get("PerFrameFunctionalGroupsSequence", [])):
        groups.pop("DerivationImageSequence", None)
        for item in Attributes(groups).get_items("CTImageFrameTypeSequence"):
            item.FrameType = ["DERIVED", second_value, *_split_values(Attributes(item).get_text("FrameType"))[2:]]


def _reference_source_frames(header: Dataset, reference: Dataset, images: list[Image], derivation_type: str) -> None:
    for groups, image in zip(header.PerFrameFunctionalGroupsSequence, images, strict=True):
        code = create_code(derivation_type[:16], "99MONAICT", f"{derivation_type} by monaict")
        source_item = _create_source_item(reference, ReferencedFrameNumber=image.frame_index + 1)
        groups.DerivationImageSequence = [
            create_dataset(DerivationCodeSequence=[code], SourceImageSequence=[source_item])
        ]
    series = create_dataset(SeriesInstanceUID=images[0].identity.series_uid, ReferencedSOPSequence=[reference])
    header.SourceImageEvidenceSequence = [
        create_dataset(StudyInstanceUID=header.StudyInstanceUID, ReferencedSeriesSequence=[series])
    ]


def _convert_to_little_endian(header: Dataset) -> None:
    """pydicom re-encodes numbers and text, but not the words of overlays and look-up tables."""
    for element in header.iterall():
        if (word_bytes := _WORD_BYTES.get(element.VR)) and element.value:
            element.value = np.frombuffer(element.value, f"u{word_bytes}").byteswap().tobytes()
