"""Update a header for new pixel data, and save both as an uncompressed file."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset, write_file_meta_info

from monaict.io.dicom.codes import create_dataset, format_decimal
from monaict.io.dicom.content import is_hounsfield
from monaict.io.dicom.encoding import Scale


class FrameSummary(NamedTuple):
    """The properties of one frame's stored values that a header records."""

    scale: Scale
    minimum: int
    maximum: int
    padding_range: tuple[int, int] | None = None


def update_pixel_attributes(header: Dataset, frames: list[FrameSummary]) -> None:
    """Update every attribute that refers to stored values. Without per-frame groups, `frames` must share a scale."""
    first_scale = frames[0].scale
    vr = first_scale.value_representation
    header.BitsAllocated, header.BitsStored, header.HighBit = 16, 16, 15
    header.PixelRepresentation = int(first_scale.signed)
    if "SmallestImagePixelValue" in header:
        header.add_new("SmallestImagePixelValue", vr, min(frame.minimum for frame in frames))
    if "LargestImagePixelValue" in header:
        header.add_new("LargestImagePixelValue", vr, max(frame.maximum for frame in frames))

    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        if keyword in header:
            del header[keyword]
    if (padding_range := frames[0].padding_range) and all(frame.padding_range == padding_range for frame in frames):
        is_inverted = header.get("PhotometricInterpretation") == "MONOCHROME1"
        value, limit = padding_range[::-1] if is_inverted else padding_range
        header.add_new("PixelPaddingValue", vr, value)
        if limit != value:
            header.add_new("PixelPaddingRangeLimit", vr, limit)

    if "SharedFunctionalGroupsSequence" not in header:
        _set_scale(header, header, first_scale)
        return
    shared_groups = header.SharedFunctionalGroupsSequence[0]
    per_frame_groups = header.get("PerFrameFunctionalGroupsSequence") or []
    containers = [header, shared_groups, *per_frame_groups]
    mappings = next(filter(None, (container.get("RealWorldValueMappingSequence") for container in containers)), None)
    for container in containers:
        for keyword in ("PixelValueTransformationSequence", "RealWorldValueMappingSequence"):
            container.pop(keyword, None)
    has_one_scale = len({frame.scale for frame in frames}) == 1
    for groups, frame in zip([shared_groups] if has_one_scale else per_frame_groups, frames, strict=False):
        groups.PixelValueTransformationSequence = [create_dataset(RescaleType="HU")]
        if mappings:
            groups.RealWorldValueMappingSequence = mappings
        _set_scale(groups.PixelValueTransformationSequence[0], groups, frame.scale)
    if "RescaleSlope" in header:
        _set_scale(header, header, first_scale)


def _set_scale(rescale_container: Dataset, mapping_container: Dataset, scale: Scale) -> None:
    rescale_container.add_new("RescaleSlope", "DS", format_decimal(scale.slope))
    rescale_container.add_new("RescaleIntercept", "DS", format_decimal(scale.intercept))
    if "RealWorldValueMappingSequence" not in mapping_container:
        return
    mappings = []
    for source_mapping in filter(len, mapping_container.RealWorldValueMappingSequence or []):
        units = source_mapping.get("MeasurementUnitsCodeSequence") or [Dataset()]
        if not is_hounsfield(str(units[0].get("CodeValue") or "HU")):
            continue  # a mapping to another unit cannot be derived for the new values
        mapping = create_dataset(RealWorldValueSlope=scale.slope, RealWorldValueIntercept=scale.intercept)
        mapping.add_new("RealWorldValueFirstValueMapped", scale.value_representation, scale.stored_range[0])
        mapping.add_new("RealWorldValueLastValueMapped", scale.value_representation, scale.stored_range[1])
        for keyword in ("LUTExplanation", "LUTLabel", "MeasurementUnitsCodeSequence", "QuantityDefinitionSequence"):
            if keyword in source_mapping:
                mapping[keyword] = source_mapping[keyword]
        mappings.append(mapping)
    del mapping_container.RealWorldValueMappingSequence
    if mappings:
        mapping_container.RealWorldValueMappingSequence = mappings


def save_dataset(path: Path, header: Dataset, frames: Iterable[bytes], byte_count: int) -> None:
    """Write a Part 10 file. An implicit-VR header stays implicit, since the VRs of its private tags are unknown."""
    is_implicit = bool(header.original_encoding[0])
    file_meta = FileMetaDataset()
    file_meta.MediaStorageSOPClassUID, file_meta.MediaStorageSOPInstanceUID = header.SOPClassUID, header.SOPInstanceUID
    file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    encoded = DicomBytesIO()
    encoded.write(bytes(128) + b"DICM")
    write_file_meta_info(encoded, file_meta)
    encoded.is_implicit_VR, encoded.is_little_endian = is_implicit, True
    write_dataset(encoded, header[0x00080000:])
    vr_field = b"" if is_implicit else b"OW\0\0"
    encoded.write(struct.pack("<HH", 0x7FE0, 0x0010) + vr_field + struct.pack("<I", byte_count))
    with path.open("wb") as file:
        file.write(encoded.getvalue())
        file.writelines(frames)
