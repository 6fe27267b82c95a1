"""The output path, output state and writer of a series."""

import os
from pathlib import Path

from monaict.io.derivation import Derivation
from monaict.io.dicom.series import DicomSeries
from monaict.io.dicom.writer import DicomWriter, get_directory_state
from monaict.io.discovery import find_series
from monaict.io.series import Series
from monaict.io.staging import StagedOutput, State, create_input_conflict_error
from monaict.io.volumes.formats import insert_before_suffix
from monaict.io.volumes.series import VolumeSeries
from monaict.io.volumes.writer import VolumeWriter, get_file_state
from monaict.io.writer import SeriesWriter
from monaict.utils.atomic import remove_stale_staging
from monaict.utils.errors import MonaictError


def resolve_output_directory(output: Path | str) -> Path:
    """Expand `output`, which need not exist yet, and verify that it is not a file."""
    if (directory := Path(output).expanduser()).is_file():
        raise MonaictError(f"{directory} is a file; give a directory for the output.")
    return directory


def get_output_path(series: Series, output_dir: Path | str, derivation: Derivation) -> Path:
    """A directory for DICOM, a file for a volume. `derivation.kind` is appended if the path would be the source's."""
    target = Path(output_dir).expanduser() / insert_before_suffix(series.name, derivation.suffix)
    if target.resolve() == series.path.resolve():
        return target.with_name(insert_before_suffix(target.name, f"-{derivation.kind}"))
    return target


def get_output_state(series: Series, output_dir: Path | str, derivation: Derivation) -> State:
    """ "done" for complete output of the same source and derivation, "conflict" for anything else at the output path.

    Also removes the staging directories of killed jobs.
    """
    remove_stale_staging(Path(output_dir).expanduser())
    return _get_target_state(series, get_output_path(series, output_dir, derivation), derivation)


def open_writer(
    series: Series, output_dir: Path | str, derivation: Derivation, overwrite: bool = False
) -> SeriesWriter:
    """A writer for the format of `series`. Input is never replaced, even with `overwrite`."""
    target = get_output_path(series, output_dir, derivation)
    if os.path.lexists(target) and _is_input(target, series, derivation):
        raise create_input_conflict_error(target)
    stage = StagedOutput(
        Path(output_dir).expanduser(),
        target,
        lambda: _get_target_state(series, target, derivation),
        overwrite=overwrite,
    )
    if isinstance(series, DicomSeries):
        return DicomWriter(series, derivation, stage)
    assert isinstance(series, VolumeSeries)
    return VolumeWriter(series, derivation, stage)


def _get_target_state(series: Series, target: Path, derivation: Derivation) -> State:
    if not os.path.lexists(target):
        return "missing"
    if isinstance(series, DicomSeries):
        return get_directory_state(target, derivation.compute_output_id(series.fingerprint), series.shape[0])
    assert isinstance(series, VolumeSeries)
    return get_file_state(target, series, derivation)


def _is_input(target: Path, series: Series, derivation: Derivation) -> bool:
    if series.lies_in(target):
        return True
    if not (target.exists() and target.resolve().is_relative_to(series.root.resolve())):
        return False
    return any(other.derivation_type != derivation.kind for other in find_series(target).series)
