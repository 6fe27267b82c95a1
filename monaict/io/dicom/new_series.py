"""Write a DICOM series that has no source, such as a simulated scan of a phantom."""

import datetime
import hashlib
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydicom import uid

from monaict.io.derivation import Derivation
from monaict.io.dicom.codes import create_dataset, derive_uid, format_decimal
from monaict.io.dicom.derived import derive_series_uid
from monaict.io.dicom.encoding import Scale, fit_scale
from monaict.io.dicom.provenance import get_software_attributes, set_creation_time
from monaict.io.dicom.saving import FrameSummary, save_dataset, update_pixel_attributes
from monaict.io.dicom.spectral import mark_energy, mark_iterative
from monaict.io.dicom.writer import finalize_staged_files, get_directory_state, get_staged_path
from monaict.io.staging import StagedOutput, translate_write_errors
from monaict.utils.hashing import compute_digest

_EMPTY_TYPE_2_KEYWORDS = (
    "AccessionNumber",
    "KVP",
    "PatientBirthDate",
    "PatientSex",
    "PositionReferenceIndicator",
    "ReferringPhysicianName",
)


def write_new_series(
    hu: np.ndarray,
    directory: Path | str,
    *,
    pixel_spacing_mm: float | tuple[float, float],
    slice_thickness_mm: float,
    slice_spacing_mm: float | None = None,
    description: str,
    study: str | int = 0,
    number: int = 1,
    energy_kev: float | None = None,
    iterative: bool = False,
    kernel: str = "",
    overwrite: bool = False,
) -> Path:
    """Write (slices, rows, columns) HU as axial CT in `directory`, atomically, and return the directory.

    Series with the same `study` (such as a phantom's name and seed) share a patient, a study and a frame of reference.
    A directory that already holds this series is not modified; any other is replaced only with `overwrite`.
    """
    directory, hu = Path(directory).expanduser().absolute(), np.ascontiguousarray(hu, np.float32)
    if hu.ndim != 3 or not np.isfinite(hu).all():
        raise ValueError(f"hu must be finite and (slices, rows, columns), got shape {hu.shape}")
    settings = {"pixels": hashlib.sha256(hu.data).hexdigest()[:32]}
    with open_new_series_writer(
        directory,
        hu.shape,
        Derivation(description, settings, kind="simulated", energy_kev=energy_kev, iterative=iterative),
        pixel_spacing_mm=pixel_spacing_mm,
        slice_thickness_mm=slice_thickness_mm,
        slice_spacing_mm=slice_spacing_mm,
        study=study,
        number=number,
        kernel=kernel,
        overwrite=overwrite,
    ) as write_slices:
        write_slices(hu)
    return directory


@contextmanager
def open_new_series_writer(
    directory: Path,
    shape: tuple[int, ...],
    derivation: Derivation,
    *,
    pixel_spacing_mm: float | tuple[float, float],
    slice_thickness_mm: float,
    slice_spacing_mm: float | None = None,
    study: str | int = 0,
    number: int = 1,
    kernel: str = "",
    overwrite: bool = False,
) -> Iterator[Callable[[np.ndarray], None]]:
    """Streaming `write_new_series`: yield a function that appends slices. `derivation` must determine the pixels."""
    row_mm, column_mm = np.broadcast_to(pixel_spacing_mm, 2).tolist()
    step_mm = slice_spacing_mm or slice_thickness_mm
    output_id = derivation.compute_output_id(
        compute_digest(shape, row_mm, column_mm, slice_thickness_mm, step_mm, study, number, kernel)
    )
    now = datetime.datetime.now()
    header = create_dataset(
        **dict.fromkeys(_EMPTY_TYPE_2_KEYWORDS),
        **get_software_attributes(),
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.CTImageStorage,
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        Modality="CT",
        PatientName="Phantom^Simulated",
        PatientID=f"SIM-{compute_digest(study)[:10]}",
        PatientPosition="HFS",
        BodyPartExamined="WHOLEBODY",
        StudyInstanceUID=derive_uid("study", study),
        StudyID="1",
        StudyDate=now.strftime("%Y%m%d"),
        StudyTime=now.strftime("%H%M%S"),
        FrameOfReferenceUID=derive_uid("frame of reference", study),
        SeriesInstanceUID=derive_series_uid(output_id),
        SeriesNumber=number,
        SeriesDescription=derivation.description[:64],
        DerivationDescription=derivation.record[:1024],
        AcquisitionNumber=1,
        ConvolutionKernel=kernel[:16],
        SliceThickness=format_decimal(slice_thickness_mm),
        PixelSpacing=[format_decimal(row_mm), format_decimal(column_mm)],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=shape[1],
        Columns=shape[2],
        RescaleType="HU",
        WindowCenter=40,
        WindowWidth=400,
    )
    set_creation_time(header)
    if derivation.energy_kev is not None:
        mark_energy(header, derivation.energy_kev)
    if derivation.iterative:
        mark_iterative(header, True)

    def write_slices(hu: np.ndarray) -> None:
        with translate_write_errors(directory):
            for image in hu:
                index = next(indices)
                corner_mm = (-(shape[2] - 1) / 2 * column_mm, -(shape[1] - 1) / 2 * row_mm, index * step_mm)
                header.ImagePositionPatient = [format_decimal(round(value, 6)) for value in corner_mm]
                header.SOPInstanceUID, header.InstanceNumber = derive_uid("image", output_id, index), index + 1
                scale = fit_scale(Scale(), float(image.min()), float(image.max()))
                stored = scale.quantize_image(image)
                update_pixel_attributes(header, [FrameSummary(scale, int(stored.min()), int(stored.max()))])
                save_dataset(get_staged_path(stage, index), header, [stored.tobytes()], stored.nbytes)

    stage = StagedOutput(
        directory.parent, directory, lambda: get_directory_state(directory, output_id, shape[0]), overwrite=overwrite
    )
    indices = itertools.count()
    try:
        yield write_slices
        if (written_count := next(indices)) != shape[0]:
            raise ValueError(f"cannot commit {written_count} slices of {shape[0]}")
        with translate_write_errors(directory):
            stage.publish(finalize_staged_files(stage))
    finally:
        stage.close()
