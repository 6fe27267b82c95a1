"""Blinded DICOM for a workstation.

Headers are built from the case's shared geometry and the trial's index alone; no source attribute is copied. Each trial
is a separate patient, so that a workstation does not offer the other methods of a case as prior studies.
"""

import datetime
import os
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from monaict.evaluation.reader_study.images import open_volume
from monaict.evaluation.reader_study.study import Study, StudyCase
from monaict.io.dicom.codes import create_dataset, format_decimal
from monaict.io.dicom.provenance import get_software_attributes
from monaict.io.dicom.saving import save_dataset
from monaict.utils.hashing import compute_digest
from monaict.utils.progress import Progress

DICOM_DIRECTORY = "dicom"
_EMPTY_TYPE_2_KEYWORDS = (
    "AccessionNumber",
    "AcquisitionNumber",
    "KVP",
    "Laterality",
    "PatientBirthDate",
    "PatientPosition",
    "PatientSex",
    "PositionReferenceIndicator",
    "ReferringPhysicianName",
)


def write_blinded_dicom(study_directory: Path, study: Study) -> None:
    """Write `dicom/reader-N/image-NNN/`, in each reader's order, and give every entry the same modification time."""
    root = study_directory / DICOM_DIRECTORY
    trial_slice_count = sum(study.cases[trial.case_index].shape[0] for order in study.orders for trial in order)
    with Progress("Writing blinded DICOM", trial_slice_count * (1 + study.has_reference)) as progress:
        for reader_index, order in enumerate(study.orders):
            for trial_index, (case_index, method_index) in enumerate(order):
                trial_directory = root / f"reader-{reader_index + 1}" / f"image-{trial_index + 1:03d}"
                sources = {"blinded": method_index, "reference": study.reference_index}
                for series_number, role in enumerate(list(sources)[: 1 + study.has_reference], 1):
                    header = _create_header(study, reader_index, trial_index, series_number, role)
                    volume = open_volume(study_directory, study, case_index, sources[role])
                    _write_series(trial_directory / role, header, study.cases[case_index], volume, progress)
    timestamp = datetime.datetime.fromisoformat(study.created).timestamp()
    for path in list(root.rglob("*")):
        os.utime(path, (timestamp, timestamp))


def _derive_fixed_length_uid(*parts: object) -> str:
    """Setting the top bit gives 39 digits, so that the files of all methods have equal sizes."""
    return f"2.25.{int(compute_digest(*parts)[:32], 16) | 1 << 127}"


def _create_header(study: Study, reader_index: int, trial_index: int, series_number: int, role: str) -> Dataset:
    case = study.cases[study.orders[reader_index][trial_index].case_index]
    trial_key = study.study_id, reader_index, trial_index
    reader_number, image_number = reader_index + 1, f"{trial_index + 1:03d}"
    created = datetime.datetime.fromisoformat(study.created)
    down, right = case.directions
    return create_dataset(
        **dict.fromkeys(_EMPTY_TYPE_2_KEYWORDS),
        **get_software_attributes(),
        SOPClassUID=uid.CTImageStorage,
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        DerivationDescription="Blinded for a reader study; possibly processed. Not for diagnosis.",
        Modality="CT",
        PatientName=f"Reader {reader_number}^Image {image_number}",
        PatientID=f"STUDY-{study.study_id[:8]}-{reader_number}-{image_number}",
        StudyInstanceUID=_derive_fixed_length_uid("study", trial_key),
        StudyID=image_number,
        StudyDescription="Reader study, not for diagnosis",
        StudyDate=created.strftime("%Y%m%d"),
        StudyTime=created.strftime("%H%M%S"),
        FrameOfReferenceUID=_derive_fixed_length_uid("frame of reference", trial_key),
        SeriesInstanceUID=_derive_fixed_length_uid("series", trial_key, role),
        SeriesNumber=series_number,
        SeriesDescription=f"Image {image_number} {role}",
        SliceThickness=format_decimal(case.slice_thickness_mm),
        PixelSpacing=[format_decimal(value) for value in case.pixel_spacing_mm],
        ImageOrientationPatient=[format_decimal(value) for value in (*right, *down)],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=case.shape[1],
        Columns=case.shape[2],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
        RescaleSlope=1,
        RescaleIntercept=0,
        RescaleType="HU",
        WindowCenter=40,
        WindowWidth=400,
    )


def _write_series(directory: Path, header: Dataset, case: StudyCase, volume: np.ndarray, progress: Progress) -> None:
    directory.mkdir(parents=True)
    for number, (image, origin_mm) in enumerate(zip(volume, case.origins_mm, strict=True), 1):
        header.SOPInstanceUID = _derive_fixed_length_uid("image", str(header.SeriesInstanceUID), number)
        header.InstanceNumber = number
        header.ImagePositionPatient = [format_decimal(value) for value in origin_mm]
        save_dataset(directory / f"{number:05d}.dcm", header, [image.tobytes()], image.nbytes)
        progress.advance()
