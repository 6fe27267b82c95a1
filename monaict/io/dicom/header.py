"""Extract from one file's header the fields that grouping, ordering and decoding need."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from pydicom import Dataset

from monaict.io.archive import FileVersion, get_file_version
from monaict.io.derivation import DerivationRecord, parse_derivation_record
from monaict.io.dicom.attributes import Attributes
from monaict.io.dicom.codestream import find_lossy_method
from monaict.io.dicom.content import find_non_ct_reason, find_non_hu_reason, has_ambiguous_units, may_be_ct
from monaict.io.dicom.pixels import FrameLocation, PixelFormat, get_transfer_syntax, locate_pixels, open_dicom
from monaict.io.dicom.spectral import get_energy_kev, is_iterative
from monaict.io.limits import find_size_violation
from monaict.io.series import TRUNCATED_REASON, InvalidSeriesError, UnsupportedFileError

_AXIAL_ORIENTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_MISSING_LOCATION = FrameLocation(0, (), False)


class SeriesIdentity(NamedTuple):
    """The values that the images of one series share. `Series.key` hashes them in this order."""

    patient_id: str
    study_uid: str
    series_uid: str
    number: int | None
    energy_kev: float | None
    derivation_type: str


class Grid(NamedTuple):
    shape: tuple[int, int]
    spacing_mm: tuple[float, ...]
    orientation: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Image:
    """One single-frame file, or one frame of a multi-frame file."""

    path: Path
    file_version: FileVersion  # detects a change between the header scan and the read
    sop_class: str
    sop_uid: str
    identity: SeriesIdentity
    grid: Grid
    origin_mm: tuple[float, ...] | None
    thickness_mm: float
    phase: tuple[float, ...]  # temporal position, cardiac phase and acquisition number
    acquired_s: float | None
    instance_number: float
    kernel: str
    iterative: bool
    kvp: float  # 0 if not recorded
    ctdi_vol_mgy: float  # 0 if not recorded
    derivation: DerivationRecord | None
    pixel_format: PixelFormat
    location: FrameLocation
    frame_index: int
    has_frame_groups: bool  # the file has per-frame functional groups, so each frame can have its own rescale
    slope: float
    intercept: float
    padding_range: tuple[int, int] | None  # stored values
    lossy_method: str  # of this file's codestream; empty if that is lossless
    is_lossy: bool  # the codestream is lossy, or the header records an earlier lossy compression
    has_ambiguous_units: bool
    failure_reason: str | None


def has_dicom_signature(prefix: bytes) -> bool:
    """Test a file's first 132 bytes. Without a preamble, a file starts with a low tag of group 2 or 8."""
    starts_little_endian = prefix[:2] in (b"\x02\0", b"\x08\0") and prefix[3:4] == b"\0"
    return prefix[128:132] == b"DICM" or starts_little_endian or prefix[:3] == b"\0\x08\0"


def get_sop_class(header: Dataset, attributes: Attributes) -> str:
    return attributes.get_text("SOPClassUID") or Attributes(header.file_meta).get_text("MediaStorageSOPClassUID")


def get_sop_uid(header: Dataset, attributes: Attributes) -> str:
    return attributes.get_text("SOPInstanceUID") or Attributes(header.file_meta).get_text("MediaStorageSOPInstanceUID")


def read_images(path: Path) -> list[Image]:
    """The CT images of a file. An unusable image has a `failure_reason`, so that its series can be failed.

    Raises:
        UnsupportedFileError: the file is DICOM but not CT.
        InvalidSeriesError: too little of the header is readable to identify the file's series.
    """
    try:
        file_version = get_file_version(path)
        with open_dicom(path) as (stream, header):
            return _parse_images(path, file_version, stream, header)
    except (UnsupportedFileError, InvalidSeriesError):
        raise
    except Exception as error:  # pydicom raises many types. They are not chained, since their messages quote values.
        if isinstance(error, OSError) and error.strerror:
            raise InvalidSeriesError(f"cannot be read ({error.strerror}); check the file") from None
        raise InvalidSeriesError(TRUNCATED_REASON) from None


def _parse_images(path: Path, file_version: FileVersion, stream: BinaryIO, header: Dataset) -> list[Image]:
    top_level = Attributes(header)
    sop_class = get_sop_class(header, top_level)
    pixel_data_offset = stream.tell()
    ends_in_header = len(stream.read(8)) < 8
    stream.seek(pixel_data_offset)
    non_ct_reason = find_non_ct_reason(sop_class, top_level)
    if ends_in_header and may_be_ct(sop_class, top_level):
        raise InvalidSeriesError(TRUNCATED_REASON)
    if non_ct_reason:
        raise UnsupportedFileError(non_ct_reason)
    pixel_format = _intern(_get_pixel_format(header, top_level))
    described_count = len(top_level.get_per_frame_groups())
    failure_reason = TRUNCATED_REASON if ends_in_header else _find_format_violation(pixel_format, described_count)
    locations = None if failure_reason else locate_pixels(stream, pixel_format)
    failure_reason = failure_reason or (None if locations else TRUNCATED_REASON)
    derivation = _intern(parse_derivation_record(top_level.get_text("DerivationDescription")))

    images: list[Image] = []
    frame_origins_mm = None
    for frame_index, frame in enumerate(top_level.iterate_frames()):
        if frame is not top_level and (non_ct_reason := find_non_ct_reason(sop_class, frame)):
            continue
        origin_mm = frame.get_numbers("ImagePositionPatient")
        is_secondary = "SECONDARY" in top_level.get_text("ImageType")
        if not failure_reason and not origin_mm and "RescaleIntercept" not in frame and is_secondary:
            raise UnsupportedFileError("is a picture with no position and no CT numbers, not a CT slice")
        grid = _intern(Grid((pixel_format.rows, pixel_format.columns), *_get_spacing_and_orientation(frame)))
        if pixel_format.frame_count > 1 and not described_count and not failure_reason:
            frame_origins_mm = frame_origins_mm or _compute_frame_origins(frame, grid, pixel_format.frame_count)
            origin_mm = frame_origins_mm[frame_index]
        location = locations[frame_index] if locations else _MISSING_LOCATION
        lossy_method = find_lossy_method(stream, location.fragments, pixel_format.syntax) if location.fragments else ""
        images.append(
            Image(
                path=path,
                file_version=file_version,
                sop_class=_intern(sop_class),
                sop_uid=get_sop_uid(header, top_level),
                identity=_intern(_get_series_identity(top_level, frame, derivation)),
                grid=grid,
                origin_mm=origin_mm if len(origin_mm) == 3 else None,
                thickness_mm=frame.get_number("SliceThickness"),
                phase=_intern(_get_phase(frame)),
                acquired_s=_get_acquisition_time_s(frame),
                instance_number=top_level.get_number("InstanceNumber"),
                kernel=_intern(frame.get_text("ConvolutionKernel").split("\\")[0].strip()),
                iterative=is_iterative(frame),
                kvp=frame.get_number("KVP"),
                ctdi_vol_mgy=_get_ctdi_vol_mgy(frame),
                derivation=derivation,
                pixel_format=pixel_format,
                location=location,
                frame_index=frame_index,
                has_frame_groups=described_count > 0,
                slope=frame.get_number("RescaleSlope", 1.0),
                intercept=frame.get_number("RescaleIntercept"),
                padding_range=_intern(_get_padding_range(frame, pixel_format)),
                lossy_method=lossy_method,
                is_lossy=bool(lossy_method) or top_level.get_number("LossyImageCompression") == 1,
                has_ambiguous_units=has_ambiguous_units(frame),
                failure_reason=failure_reason or find_non_hu_reason(frame),
            )
        )
        if failure_reason:
            break
    if not images:
        raise UnsupportedFileError(non_ct_reason)
    return images


def _get_pixel_format(header: Dataset, attributes: Attributes) -> PixelFormat:
    return PixelFormat(
        syntax=get_transfer_syntax(header),
        frame_count=int(attributes.get_number("NumberOfFrames")) or 1,
        rows=int(attributes.get_number("Rows")),
        columns=int(attributes.get_number("Columns")),
        bits_allocated=int(attributes.get_number("BitsAllocated")),
        bits_stored=int(attributes.get_number("BitsStored") or attributes.get_number("BitsAllocated")),
        signed=bool(attributes.get_number("PixelRepresentation")),
    )


def _find_format_violation(pixel_format: PixelFormat, described_count: int) -> str | None:
    frame_count = pixel_format.frame_count
    if reason := find_size_violation(frame_count, pixel_format.rows, pixel_format.columns):
        return reason
    if described_count not in (0, frame_count):
        return f"has {frame_count} frames but functional groups for {described_count}; export it again"
    return pixel_format.find_unsupported_reason()


def _compute_frame_origins(frame: Attributes, grid: Grid, frame_count: int) -> list[tuple[float, ...]]:
    """Frame positions in a file without per-frame functional groups, as cone-beam scanners write. Empty if unknown."""
    first_origin_mm = frame.get_numbers("ImagePositionPatient")
    vectors = [frame.get_numbers(keyword) for keyword in ("GridFrameOffsetVector", "SliceLocationVector")]
    is_time_series = bool(frame.get_numbers("FrameTime") or frame.get_numbers("FrameTimeVector"))
    if vector := next((vector for vector in vectors if len(vector) == frame_count), None):
        offsets_mm = np.array(vector) - vector[0]
    elif spacing_mm := frame.get_number("SpacingBetweenSlices") or (
        0 if is_time_series else frame.get_number("SliceThickness")
    ):
        offsets_mm = np.arange(frame_count) * spacing_mm
    else:
        return [first_origin_mm if is_time_series else ()] * frame_count
    normal = np.cross(grid.orientation[:3], grid.orientation[3:])
    displacements_mm = np.outer(offsets_mm, normal / np.linalg.norm(normal))
    origins_mm = displacements_mm + (first_origin_mm if len(first_origin_mm) == 3 else 0.0)
    return [tuple(origin_mm) for origin_mm in origins_mm.tolist()]


@lru_cache(maxsize=256, typed=True)
def _intern[T](value: T) -> T:
    """Return one object for all equal values, to reduce the memory of a long series."""
    return value


def _get_series_identity(
    top_level: Attributes, frame: Attributes, derivation: DerivationRecord | None
) -> SeriesIdentity:
    numbers = top_level.get_numbers("SeriesNumber")
    return SeriesIdentity(
        patient_id=top_level.get_text("PatientID"),
        study_uid=top_level.get_text("StudyInstanceUID"),
        series_uid=top_level.get_text("SeriesInstanceUID"),
        number=int(numbers[0]) if numbers else None,
        energy_kev=get_energy_kev(frame),
        derivation_type=derivation.derivation_type if derivation else "",
    )


def _get_spacing_and_orientation(frame: Attributes) -> tuple[tuple[float, ...], tuple[float, ...]]:
    spacing_mm = (frame.get_numbers("PixelSpacing") * 2)[:2]
    orientation = frame.get_numbers("ImageOrientationPatient")
    return (
        spacing_mm if spacing_mm and min(spacing_mm) > 0 else (1.0, 1.0),
        orientation if _is_valid_orientation(orientation) else _AXIAL_ORIENTATION,
    )


@lru_cache(maxsize=256)
def _is_valid_orientation(cosines: tuple[float, ...]) -> bool:
    return len(cosines) == 6 and bool(np.linalg.norm(np.cross(cosines[:3], cosines[3:])) > 0.5)


def _get_phase(frame: Attributes) -> tuple[float, ...]:
    return (
        frame.get_number("TemporalPositionIndex") or frame.get_number("TemporalPositionIdentifier"),
        frame.get_number("NominalPercentageOfCardiacPhase"),
        frame.get_number("FrameAcquisitionNumber") or frame.get_number("AcquisitionNumber"),
    )


def _get_acquisition_time_s(frame: Attributes) -> float | None:
    time = frame.get_text("FrameAcquisitionDateTime")[8:] or frame.get_text("AcquisitionTime")
    match = re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)", time or frame.get_text("AcquisitionDateTime")[8:])
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3]) if match else None


def _get_ctdi_vol_mgy(frame: Attributes) -> float:
    """A multi-energy image nests the value in its acquisition sequence."""
    acquisitions = frame.get_items("MultienergyCTAcquisitionSequence")
    exposures = [
        item for acquisition in acquisitions for item in Attributes(acquisition).get_items("CTExposureSequence")
    ]
    return frame.get_number("CTDIvol") or Attributes(*exposures[:1]).get_number("CTDIvol")


def _get_padding_range(frame: Attributes, pixel_format: PixelFormat) -> tuple[int, int] | None:
    """The declared padding range. Scanners write it as US or SS regardless of PixelRepresentation."""
    if not (values := frame.get_numbers("PixelPaddingValue")[:1]):
        return None
    words = [int(value) & 0xFFFF for value in values + frame.get_numbers("PixelPaddingRangeLimit")[:1]]
    stored = [word - 0x10000 if pixel_format.signed and word >= 0x8000 else word for word in words]
    return min(stored), max(stored)
