"""Find and verify the original and the reference of each denoised series, by geometry and pixels and never by UID."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monaict.data.candidates import CandidateIndex
from monaict.data.cases import Case
from monaict.data.pairing import is_same_scan, verify_role
from monaict.data.patients import assign_patient_names
from monaict.io import Series, Slab, match_slices
from monaict.io.matching import PairingError, find_spectrum_difference, format_series, read_middle_slice, verify_pair
from monaict.io.verification import SAME_ANATOMY, CtNumbers, Relation

# A denoiser's effect on CT numbers is for the report to judge. Without a derivation tag, only noise shows the order.
_UNTAGGED_DENOISED = Relation(CtNumbers.UNCONSTRAINED, max_noise_ratio=1.1)


class Aligned(NamedTuple):
    """A series, and the index in it of each slice of the original."""

    series: Series
    indices: np.ndarray

    def read(self, index: int) -> Slab:
        return self.series.read(self.indices[index], self.indices[index] + 1)


@dataclass(frozen=True)
class Pair:
    original: Series
    denoised: Aligned
    reference: Aligned | None
    patient: str
    """Opaque, and the same for all series of one patient."""


def pair_series(
    originals: Sequence[Series],
    denoised: Sequence[Series],
    references: Sequence[Series] = (),
    cases: Sequence[Case] = (),
) -> list[Pair]:
    """Return one verified pair for each denoised series. The `cases` of a data list supply patients and labels.

    Raises:
        PairingError: the arguments are swapped, or a series has no matching original or, given `references`, reference.
    """
    patients = assign_patient_names(list(originals), [])
    listed = {get_series_identity(case.image): (case.patient, case.label) for case in cases}
    original_index, reference_index = CandidateIndex(originals), CandidateIndex(references)
    pairs = []
    for series in denoised:
        original = find_closest_series(series, original_index.find_candidates(series))
        aligned = Aligned(series, _verify_denoised(original, series))
        patient, reference = listed.get(get_series_identity(original), (patients[original], None))
        if references:
            reference = find_closest_series(original, reference_index.find_candidates(original), is_reference=True)
            _reject_substitute(original, reference, original_index.find_candidates(reference))
        aligned_reference = Aligned(reference, verify_role(original, reference, "label")) if reference else None
        pairs.append(Pair(original, aligned, aligned_reference, patient))
    return pairs


def get_series_identity(series: Series) -> tuple:
    """Return a key that is equal for the same series found by different searches."""
    return series.path.resolve(), series.key


def _is_same_series(first: Series, second: Series) -> bool:
    return first.key == second.key and get_series_identity(first) == get_series_identity(second)


def _verify_denoised(original: Series, denoised: Series) -> np.ndarray:
    if original.denoised and not denoised.denoised and denoised.format == original.format:
        raise PairingError(
            f"The original, {format_series(original)}, was denoised by monaict and the denoised series, "
            f"{format_series(denoised)}, was not, so the two appear to be swapped. Give the original first."
        )
    is_tagged = denoised.denoised and not original.denoised
    return verify_pair(original, denoised, SAME_ANATOMY if is_tagged else _UNTAGGED_DENOISED)


def _score_affinity(series: Series, candidate: Series) -> tuple[bool, ...]:
    """Return a sort key that is highest if the names and headers say that the two are of one scan."""
    directory = series.name.rpartition("/")[0]
    return (
        find_spectrum_difference(series, candidate) is None and candidate.energy_kev == series.energy_kev,
        candidate.name == series.name,
        bool(directory) and candidate.name.rpartition("/")[0] == directory,
        not series.anonymous and candidate.patient_key == series.patient_key,
        candidate.kernel == series.kernel,
        is_same_scan(series, candidate),
    )


def find_closest_series(series: Series, candidates: Sequence[Series], *, is_reference: bool = False) -> Series:
    """Return the candidate most similar to `series` among those that hold all of its slices."""
    scores = {
        candidate: (
            not _is_same_series(series, candidate),
            not (is_reference and candidate.denoised),
            is_reference and candidate.derivation_type == "truth" and candidate.energy_kev == series.energy_kev,
            _score_affinity(series, candidate),
        )
        for candidate in candidates
    }
    matches: list[Aligned] = []
    errors = []
    for candidate in sorted(scores, key=lambda other: (scores[other], other.shape == series.shape), reverse=True):
        if matches and scores[candidate] != scores[matches[0].series]:
            break
        try:
            matches.append(Aligned(candidate, match_slices(series, candidate)))
        except PairingError as error:
            errors.append(error)
    if not matches:
        raise errors[0]
    if len(matches) == 1:
        return matches[0].series
    hu = read_middle_slice(series)
    return min(matches, key=lambda match: float(np.abs(read_middle_slice(*match) - hu).mean())).series


def _reject_substitute(original: Series, reference: Series, other_originals: Sequence[Series]) -> None:
    """Raise PairingError if the names or headers assign `reference` to another original.

    The pixels cannot show this if two contrast phases differ by less than the noise.
    """
    affinity = _score_affinity(original, reference)
    for other in other_originals:
        if _score_affinity(other, reference) > affinity and not _is_same_series(other, reference):
            with suppress(PairingError):
                match_slices(other, reference)
                break
    else:
        return
    raise PairingError(
        f"{format_series(original)} has no reference: the closest one, {format_series(reference)}, belongs to "
        f"{format_series(other)}. Add its reference, or name its label in a data list."
    )
