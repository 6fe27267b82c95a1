"""Create, serve and analyze a blinded reader study."""

import datetime
import logging
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monaict.evaluation.comparison.pairing import Aligned, get_series_identity
from monaict.evaluation.reader_study.analysis import analyze_scores, unblind_scores
from monaict.evaluation.reader_study.dicom_export import DICOM_DIRECTORY, write_blinded_dicom
from monaict.evaluation.reader_study.images import write_case_images
from monaict.evaluation.reader_study.matching import match_cases
from monaict.evaluation.reader_study.report import create_report, list_result_rows
from monaict.evaluation.reader_study.scores import ScoreStore
from monaict.evaluation.reader_study.server import StudyServer
from monaict.evaluation.reader_study.study import (
    DEFAULT_GRADES,
    DEFAULT_READERS,
    DEFAULT_SCALES,
    MAX_GRADE_COUNT,
    Study,
    StudyCase,
    load_study,
    save_study,
    shuffle_trials,
    validate_labels,
)
from monaict.evaluation.report.writer import prepare_output_directory, write_report
from monaict.io.staging import translate_write_errors
from monaict.utils.atomic import is_empty_directory, write_directory_atomically
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest
from monaict.utils.progress import Progress

logger = logging.getLogger(__name__)


def create_reader_study(
    study_directory: Path | str,
    methods: Mapping[str, Path | str],
    *,
    reference: Path | str | None = None,
    readers: Sequence[str] = DEFAULT_READERS,
    scales: Sequence[str] = DEFAULT_SCALES,
    grades: Sequence[str] = DEFAULT_GRADES,
    seed: int | None = None,
    dicom: bool = False,
) -> Study:
    """Write a self-contained study, atomically. An existing study is never replaced.

    Args:
        methods: each method's name, and a file or directory tree with its version of every case.
        reference: shown, labelled, beside every image. To score it too, also list it in `methods`.
        grades: the labels of the scores 1, 2, ...; a label may be empty.
        seed: determines the readers' orders. By default it is random, so that a reader cannot compute the order.
        dicom: also write blinded series for a workstation.
    """
    study_directory = Path(study_directory).expanduser()
    validate_labels("methods", list(methods), min_count=2)
    validate_labels("readers", readers)
    validate_labels("scales", scales)
    validate_labels("grades", grades, min_count=2, allow_blank=True)
    if len(grades) > MAX_GRADE_COUNT:
        raise MonaictError(f"Expected at most {MAX_GRADE_COUNT} grades, got {len(grades)}.")
    seed = secrets.randbits(48) if seed is None else seed
    if seed < 0:
        raise MonaictError(f"`seed` must not be negative, got {seed}.")
    with translate_write_errors(study_directory):
        if study_directory.exists() and not is_empty_directory(study_directory):
            raise MonaictError(f"{study_directory} already exists and is never replaced; choose a new directory.")

    case_sources = match_cases(methods, reference)
    study = Study(
        study_id=secrets.token_hex(16),
        created=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        seed=seed,
        methods=list(methods),
        readers=list(readers),
        scales=list(scales),
        grades=list(grades),
        has_reference=reference is not None,
        baseline_index=0 if reference is None else _find_reference_method(case_sources[0]),
        cases=_describe_cases(case_sources),
        orders=[shuffle_trials(len(case_sources), len(methods), seed, index) for index in range(len(readers))],
    )
    slice_count = sum(len(source.indices) for sources in case_sources for source in sources)
    with translate_write_errors(study_directory), write_directory_atomically(study_directory) as staging_directory:
        with Progress("Copying images", slice_count) as progress:
            for case_index, sources in enumerate(case_sources):
                write_case_images(staging_directory, case_index, sources, progress)
        if dicom:
            write_blinded_dicom(staging_directory, study)
        ScoreStore(staging_directory, study).create_database()
        save_study(study, staging_directory)
    logger.info(
        "Created %s. Cases: %d. Images for each reader: %d. Keep the directory from the readers: it holds the key.",
        study_directory,
        len(study.cases),
        study.trial_count,
    )
    for number, reader in enumerate(readers if dicom else (), 1):
        logger.info("Blinded DICOM for %s: %s", reader, study_directory / DICOM_DIRECTORY / f"reader-{number}")
    return study


def serve_reader_study(study_directory: Path | str, *, port: int) -> None:
    """Serve the scoring page on loopback until interrupted."""
    with StudyServer(Path(study_directory).expanduser(), port) as server:
        logger.info("Open %s in a browser. Every score is stored at once; Ctrl+C stops the server.", server.url)
        server.serve_forever()


def analyze_reader_study(
    study_directory: Path | str,
    output_directory: Path | str,
    *,
    baseline: str | None = None,
    per_case: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the report on the scores entered so far, and return the content of `metrics.json`.

    Args:
        baseline: the method that the others are compared with. The default is the one that is also the reference, or
            else the first.
        per_case: treat the cases of one patient as independent observations.
        overwrite: replace a report on another study or with other settings.
    """
    study_directory, output_directory = Path(study_directory).expanduser(), Path(output_directory).expanduser()
    study = load_study(study_directory)
    if baseline is not None and baseline not in study.methods:
        raise MonaictError(f"`baseline` must be one of {study.methods}, got {baseline!r}.")
    if output_directory.resolve().is_relative_to((study_directory / DICOM_DIRECTORY).resolve()):
        raise MonaictError(f"{output_directory} is among the readers' files; choose another directory for the report.")
    baseline_index = study.baseline_index if baseline is None else study.methods.index(baseline)
    records = ScoreStore(study_directory, study).read_scores()
    fingerprint = compute_digest("reader study", study.study_id, baseline_index, per_case)
    prepare_output_directory(output_directory, fingerprint, overwrite=overwrite)
    scores = unblind_scores(study, records)
    analysis = analyze_scores(study, scores, baseline_index, per_case=per_case)
    return write_report(
        output_directory,
        create_report(study, analysis),
        metrics={"complete": analysis.is_complete, "methods": study.methods, **vars(analysis)},
        result_rows=list_result_rows(study, records, scores),
        fingerprint=fingerprint,
    )


def _find_reference_method(sources: Sequence[Aligned]) -> int:
    """Return the index of the method whose series is also the reference (the last source), or else 0."""
    *identities, reference_identity = (get_series_identity(source.series) for source in sources)
    return identities.index(reference_identity) if reference_identity in identities else 0


def _describe_cases(case_sources: Sequence[Sequence[Aligned]]) -> list[StudyCase]:
    """Take the geometry from the first source, and the patient from the first source that has a PatientID."""
    patient_indices: dict[str | int, int] = {}
    cases = []
    for case_index, sources in enumerate(case_sources):
        series, indices = sources[0]
        patient_keys = [source.series.patient_key for source in sources if not source.series.anonymous]
        patient_key = patient_keys[0] if patient_keys else case_index
        cases.append(
            StudyCase(
                shape=[len(indices), *map(int, series.plane.shape)],
                pixel_spacing_mm=[float(value) for value in series.pixel_spacing_mm],
                slice_thickness_mm=float(series.slice_thickness_mm),
                directions=series.plane.directions.round(8).tolist(),
                origins_mm=series.origins_mm[indices].round(6).tolist(),
                patient_index=patient_indices.setdefault(patient_key, len(patient_indices)),
                source_paths=[str(source.series.path) for source in sources],
            )
        )
    return cases
