"""Split cases by patient."""

import logging
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from monaict.data.cases import Case, Splits
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.15


def hold_out_patients(cases: list[Case], fraction: float, seed: int) -> tuple[list[Case], list[Case]]:
    """Return the remaining cases, and those of `fraction` of the patients: at least one patient, and never all."""
    patients = _shuffle_patients(cases, seed)
    held_out_count = min(max(round(fraction * len(patients)), 1), len(patients) - 1)
    return _partition_cases(cases, set(patients[:held_out_count]))


def ensure_validation_split(
    splits: Splits, source: Path, *, fraction: float = VALIDATION_FRACTION, seed: int = 0
) -> Splits:
    """Return `splits`, with a validation split taken from training if it has none."""
    if splits.validation or not splits.training:
        return splits
    if len({case.patient for case in splits.training}) > 1:
        return Splits(*hold_out_patients(splits.training, fraction, seed), splits.test, splits.failed)
    training, validation = _split_into_blocks(splits.training, fraction)
    if not training:
        raise MonaictError(f"{source} has only one slice position for training and validation. Provide more slices.")
    logger.info("There is one patient to train on, so validation uses a separate block of that patient's slices.")
    return Splits(training, validation, splits.test, splits.failed)


def fold_splits(splits: Splits, fold_count: int, source: Path, *, seed: int = 0) -> list[Splits]:
    """Hold out each fold's patients in turn: as the test split, or as validation if there is a fixed test split."""
    cases = splits.training + splits.validation
    patients = _shuffle_patients(cases, seed)
    if not 2 <= fold_count <= len(patients):
        raise MonaictError(
            f"`folds` must be from 2 to the number of patients, got {fold_count} for {len(patients)} patient(s) "
            f"in {source}."
        )
    folds = []
    for fold in range(fold_count):
        remaining, held_out = _partition_cases(cases, set(patients[fold::fold_count]))
        if splits.test:
            folds.append(Splits(remaining, held_out, splits.test))
        else:
            folds.append(ensure_validation_split(Splits(remaining, [], held_out), source, seed=seed))
    return folds


def validate_disjoint_splits(splits: Splits, source: Path, *, has_slice_ranges: bool) -> None:
    """Raise MonaictError if a patient or an image is in two splits.

    If a data list gives slice ranges, a sole training patient may supply other slices to validation.
    """
    is_block_split = has_slice_ranges and len({case.patient for case in splits.training + splits.validation}) == 1
    first_cases: dict[str, tuple[str, Case]] = {}
    cases_by_file: dict[Path, list[tuple[str, Case]]] = {}
    for split, cases in splits.items():
        allows_blocks = is_block_split and split != "test"
        for case in cases:
            first_split, first_case = first_cases.setdefault(case.patient, (split, case))
            if first_split != split and not allows_blocks:
                raise MonaictError(
                    f"{source} has one patient in both {first_split} ({first_case.image.path}) and {split} "
                    f"({case.image.path}). Keep each patient in one split."
                )
            for file in {series.files[0].resolve() for series in case.series.values()}:
                for other_split, other_case in cases_by_file.setdefault(file, []):
                    if other_split != split and not (allows_blocks and _have_disjoint_positions(case, other_case)):
                        raise MonaictError(
                            f"{source} has the images of {case.image.path} in both {other_split} and {split}. "
                            "Keep each patient in one split."
                        )
                cases_by_file[file].append((split, case))


def _shuffle_patients(cases: list[Case], seed: int) -> list[str]:
    patients = list(dict.fromkeys(case.patient for case in cases))
    return [patients[index] for index in np.random.default_rng(seed).permutation(len(patients))]


def _partition_cases(cases: list[Case], held_out_patients: set[str]) -> tuple[list[Case], list[Case]]:
    remaining = [case for case in cases if case.patient not in held_out_patients]
    return remaining, [case for case in cases if case.patient in held_out_patients]


def _split_into_blocks(cases: list[Case], fraction: float) -> tuple[list[Case], list[Case]]:
    """Split all series at one position, so that no phase or energy leaks the validation block into training."""
    case_positions_mm = [(case, case.image.positions_mm.round(2)) for case in cases]
    unique_mm = np.unique(np.concatenate([positions_mm[case.slices] for case, positions_mm in case_positions_mm]))
    boundary_mm = unique_mm[-min(max(round(fraction * len(unique_mm)), 1), max(len(unique_mm) - 1, 1))]
    # Adjacent slices have correlated anatomy and noise, so a margin is unused if enough slices remain.
    margin_mm = 1.5 * max(case.image.slice_thickness_mm for case in cases)
    if np.count_nonzero(unique_mm < boundary_mm - margin_mm) < len(unique_mm) / 2:
        margin_mm = 0.0
    training: list[Case] = []
    validation: list[Case] = []
    for case, positions_mm in case_positions_mm:
        sides = (positions_mm >= boundary_mm).astype(int) - (positions_mm < boundary_mm - margin_mm)
        for side, group in groupby(case.slices, sides.__getitem__):
            indices = list(group)
            if side:
                (validation if side > 0 else training).append(replace(case, slices=range(indices[0], indices[-1] + 1)))
    return training, validation


def _have_disjoint_positions(first: Case, second: Case) -> bool:
    first_mm, second_mm = (case.image.positions_mm[case.slices].round(2) for case in (first, second))
    return set(first_mm).isdisjoint(second_mm)
