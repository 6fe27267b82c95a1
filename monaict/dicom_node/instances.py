"""Identify received instances. Names are digests, so no value from the network becomes part of a path."""

from pathlib import Path
from typing import Literal, NamedTuple

from monaict.data.pairing import has_prior_energy
from monaict.io.dicom.attributes import Attributes
from monaict.io.dicom.header import get_sop_class, get_sop_uid, read_images
from monaict.io.dicom.pixels import open_dicom
from monaict.io.dicom.spectral import get_energy_kev
from monaict.io.series import UnsupportedFileError
from monaict.utils.hashing import compute_digest

PRIOR_SUFFIX = "-prior"
_KEY_KEYWORDS = (
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "InstanceNumber",
    "AcquisitionNumber",
    "TemporalPositionIdentifier",
)


class ReceivedInstance(NamedTuple):
    series_path: Path  # study-<key>/series-<number>-<key>, with PRIOR_SUFFIX for a VMI that can be a prior
    key: str
    sop_class: str
    category: Literal["ct", "denoised", "skipped"]
    skip_reason: str  # continues a sentence that starts with the file's path


def compute_instance_key(sop_uid: str, attributes: Attributes) -> str:
    """A digest that is equal for repeats of an instance. Some anonymizers give all images one UID, so it is not enough.

    A derived image has the key of its source, given the source's `sop_uid`.
    """
    frame = next(attributes.iterate_frames())
    return compute_digest(sop_uid, [frame.get_numbers(keyword) for keyword in _KEY_KEYWORDS], get_energy_kev(frame))[
        :32
    ]


def identify_instance(path: Path) -> ReceivedInstance:
    """Read the header of a received file. Raises `InvalidSeriesError`, or any of pydicom's errors, if it is damaged."""
    try:
        identity, skip_reason = read_images(path)[0].identity, ""
    except UnsupportedFileError as error:
        identity, skip_reason = None, str(error)
    with open_dicom(path) as (_, header):
        attributes = Attributes(header)
        key = compute_instance_key(get_sop_uid(header, attributes), attributes)
        sop_class = get_sop_class(header, attributes)
    study_key = compute_digest(attributes.get_text("PatientID"), attributes.get_text("StudyInstanceUID"))[:16]
    number = int(attributes.get_number("SeriesNumber")) % 10**10
    series_key = compute_digest(study_key, attributes.get_text("SeriesInstanceUID"), identity and identity.energy_kev)
    suffix = PRIOR_SUFFIX if identity and has_prior_energy(identity) else ""  # type: ignore[arg-type]
    return ReceivedInstance(
        Path(f"study-{study_key}", f"series-{number}-{series_key[:16]}{suffix}"),
        key,
        sop_class,
        "skipped" if not identity else "denoised" if identity.derivation_type == "denoised" else "ct",
        skip_reason,
    )
