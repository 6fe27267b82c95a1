"""Load the cases of a training run, and divide them into slabs."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import ignite.distributed as idist

from monaict.data.cases import Case
from monaict.data.datalist import load_splits
from monaict.data.pairing import verify_role
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest

logger = logging.getLogger(__name__)


class CaseSlab(NamedTuple):
    """Adjacent slices of a case's image."""

    case: Case
    slices: range


class TrainingData:
    """The training and validation cases of a directory, a file or a data list. With none, both are empty.

    Pairs are verified on a sample of slices here, and on every slice that training uses by `select_slabs`.

    Args:
        data_list: a list whose relative paths start from `dataset_dir`.
    """

    def __init__(self, *, dataset_dir: str | Path | None, data_list: str | Path | None = None) -> None:
        self.training: Sequence[Case] = ()
        self.validation: Sequence[Case] = ()
        if source := data_list or dataset_dir:
            splits = load_splits(source, dataset_dir=dataset_dir if data_list else None, verify_all=False)
            if splits.failed:
                raise MonaictError(f"{str(splits.failed[0]).rstrip('.')}, or move it out of the training data.")
            if not splits.training:
                raise MonaictError(f"{source} has no scans in its training split; add some.")
            self.training, self.validation = splits.training, splits.validation
        self.summary = (
            f"{_format_counts(self.training)} for training, and {_format_counts(self.validation)} for validation"
            if source
            else "the built-in phantoms, since no dataset_dir was given"
        )
        if idist.get_rank() == 0:
            logger.info("Using %s.", self.summary)
        self.fingerprint = compute_digest(
            [[get_case_key(case) for case in cases] for cases in (self.training, self.validation)]
        )


def get_case_key(case: Case) -> list[object]:
    """Return a key that changes with the case's pixels or slices. Checkpoints store a digest of its `repr`."""
    return [case.slices, {role: series.fingerprint for role, series in case.series.items()}]


def select_slabs(cases: Sequence[Case], *, slab_slices: int, max_slices: int) -> list[CaseSlab]:
    """Return verified slabs that never cross a gap. Above `max_slices` in all, they are sampled evenly.

    Raises:
        PairingError: a paired series does not match its image in a selected slab.
    """
    slabs = [
        CaseSlab(case, run[start : start + slab_slices])
        for case in cases
        for run in case.runs
        for start in range(0, len(run), slab_slices)
    ]
    slab_count = max(1, len(slabs) * max_slices // max(sum(len(slab.slices) for slab in slabs), 1))
    if slab_count < len(slabs):
        slabs = [slabs[int((index + 0.5) * len(slabs) / slab_count)] for index in range(slab_count)]
    _verify_slabs(slabs)
    return slabs


def _verify_slabs(slabs: Sequence[CaseSlab]) -> None:
    """Adjacent slabs are merged, since longer ranges give more evidence and are tested in parallel."""
    case_ranges: dict[Case, list[range]] = defaultdict(list)
    for case, slices in slabs:
        ranges = case_ranges[case]
        is_adjacent = ranges and ranges[-1].stop == slices.start
        ranges.append(range(ranges.pop().start, slices.stop) if is_adjacent else slices)
    for case, ranges in case_ranges.items():
        for role, series in case.series.items():
            if role != "image":
                verify_role(case.image, series, role, ranges)


def _format_counts(cases: Sequence[Case]) -> str:
    slice_count, patient_count = sum(len(case.slices) for case in cases), len({case.patient for case in cases})
    return f"{slice_count} slice{'s' * (slice_count != 1)} of {patient_count} patient{'s' * (patient_count != 1)}"
