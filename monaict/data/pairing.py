"""Find the series of a directory that belong together: low and full dose, a VMI and its prior, FBP and IR."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np

from monaict.data.candidates import CandidateIndex
from monaict.data.cases import Case
from monaict.data.patients import assign_patient_names, count_common_words, get_dose_role, get_patient_path_tokens
from monaict.io import Series, match_slices
from monaict.io.contrast import compute_block_means, estimate_noise_level, exceeds_noise_ratio
from monaict.io.matching import PairingError, find_spectrum_difference, format_series, read_middle_slice, verify_pair
from monaict.io.verification import LESS_NOISE, CtNumbers, Relation
from monaict.utils.constants import PRIOR_ENERGY_KEV
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

_PRIOR_RANGE_KEV = 5.0
_SAME_SCAN_TOLERANCE_S = 2.0
_MIN_DOSE_NOISE_RATIO = 1.2
_SAMPLE_SLAB_COUNT, _SAMPLE_SLAB_SLICE_COUNT = 3, 8
# A scanner's 70 keV image can be slightly noisier than its high energies, but not by this factor.
UNTAGGED_PRIOR = Relation(CtNumbers.UNKNOWN_ENERGY, max_noise_ratio=1.3)


def pair_series(series_list: list[Series], *, verify_all: bool = True) -> list[Case]:
    """Return one case for each series that is not the label or the signal of another.

    Without `verify_all`, only `select_sample_slabs` are verified, unless they leave a choice between candidates.
    """
    patients = assign_patient_names(series_list, [])
    groups: dict[tuple[str, object], list[Series]] = defaultdict(list)
    for series in series_list:
        dose_role = get_dose_role(series)
        if dose_role != "image":
            groups["label", patients[series]].append(series)
        if dose_role == "label":  # an anonymizer can give the halves of a pair different IDs
            groups["label", get_patient_path_tokens(series)].append(series)
        if has_prior_energy(series):
            groups["prior", patients[series]].append(series)
        if series.iterative:
            groups["signal", patients[series]].append(series)
    indexes = {key: CandidateIndex(group) for key, group in groups.items()}
    get_noise_level = cache(lambda series: estimate_noise_level(read_middle_slice(series)))

    def select_series(image: Series, role: str, is_candidate: Callable[[Series, Series], bool]) -> Series | None:
        keys = [(role, patients[image]), *[(role, get_patient_path_tokens(image))] * (get_dose_role(image) == "image")]
        candidates = [series for key in keys if key in indexes for series in indexes[key].find_candidates(image)]
        return _select_best(image, role, dict.fromkeys(candidates), is_candidate, verify_all=verify_all)

    cases = [
        Case(
            patient="",
            image=image,
            slices=range(image.shape[0]),
            label=select_series(image, "label", lambda low, full: _is_label(low, full, get_noise_level)),
            prior=select_series(image, "prior", _is_prior),
            signal=select_series(image, "signal", _is_signal),
        )
        for image in series_list
    ]
    consumed = {series for case in cases for series in (case.label, case.signal)}
    cases = [case for case in cases if case.image not in consumed]
    if any(get_dose_role(series) == "label" for series in series_list):
        for case in cases:
            if get_dose_role(case.image) == "image" and not case.label:
                logger.warning("%s is named as a low dose, but no full-dose series matches it.", case.image.path)
    pairs = [(case.image, series) for case in cases for series in case.series.values()]
    patients = assign_patient_names(series_list, pairs)
    return [replace(case, patient=patients[case.image]) for case in cases]


def select_sample_slabs(image: Series) -> list[range] | None:
    """Return three evenly spaced slabs of `image`, or None, which means all slices, if it has few more than those."""
    slice_count, length = image.shape[0], _SAMPLE_SLAB_SLICE_COUNT
    if slice_count <= (_SAMPLE_SLAB_COUNT + 1) * length:
        return None
    centers = (int((index + 0.5) * slice_count / _SAMPLE_SLAB_COUNT) for index in range(_SAMPLE_SLAB_COUNT))
    return [range(center - length // 2, center + length // 2) for center in centers]


def verify_role(image: Series, paired: Series, role: str, slabs: Sequence[range] | None = None) -> np.ndarray:
    """Return the slices of `paired` that match those of `image`, if it can be its "label", "prior" or "signal".

    `slabs` limits the pixel tests to those slices of `image`.

    Raises:
        PairingError: the headers or the pixels show that it cannot.
    """
    if role != "prior":
        return verify_pair(image, paired, LESS_NOISE, slabs)
    if reason := _find_prior_header_error(image, paired):
        raise PairingError(
            f"{format_series(paired)} cannot be the prior of {format_series(image)}: {reason}. "
            f"Provide the {PRIOR_ENERGY_KEV:g} keV series of the same scan as the prior."
        )
    if paired.energy_kev is None:
        return verify_pair(image, paired, UNTAGGED_PRIOR, slabs)
    if image.energy_kev is None:
        return verify_pair(image, paired, Relation(CtNumbers.UNKNOWN_ENERGY), slabs)
    is_higher = paired.energy_kev > image.energy_kev
    return verify_pair(image, paired, Relation(CtNumbers.HIGHER_ENERGY if is_higher else CtNumbers.LOWER_ENERGY), slabs)


def has_prior_energy(series: Series) -> bool:
    return series.energy_kev is not None and abs(series.energy_kev - PRIOR_ENERGY_KEV) <= _PRIOR_RANGE_KEV


def is_same_scan(first: Series, second: Series) -> bool:
    """Return whether the acquisition times overlap or are unknown. Contrast phases can agree in all other headers."""
    if first.acquired_s is None or second.acquired_s is None:
        return True
    gap_s = max(first.acquired_s.min() - second.acquired_s.max(), second.acquired_s.min() - first.acquired_s.max())
    return bool(gap_s <= _SAME_SCAN_TOLERANCE_S)


def score_pair_candidate(image: Series, candidate: Series) -> tuple:
    """Return a sort key that is highest for the best candidate."""
    return (
        -abs((candidate.energy_kev or 0) - PRIOR_ENERGY_KEV),
        candidate.study_key == image.study_key,
        candidate.kernel == image.kernel,
        candidate.iterative == image.iterative,
        get_patient_path_tokens(candidate) == get_patient_path_tokens(image),
        count_common_words(candidate.path, image.path),
    )


def _select_best(
    image: Series,
    role: str,
    candidates: Iterable[Series],
    is_candidate: Callable[[Series, Series], bool],
    *,
    verify_all: bool,
) -> Series | None:
    """Return the verified candidate with the highest score, or None if there is none or a tie."""
    scores = {series: score_pair_candidate(image, series) for series in candidates if series is not image}
    slabs = None if verify_all else select_sample_slabs(image)
    errors = []
    for _, tied_series in groupby(sorted(scores, key=scores.__getitem__, reverse=True), scores.__getitem__):
        verified = []
        for series in tied_series:
            with suppress(MonaictError):  # another grid, or an unreadable file, which its own case reports
                if is_candidate(image, series):
                    match_slices(image, series)
                    try:
                        verify_role(image, series, role, slabs)
                        verified.append(series)
                    except PairingError as error:
                        errors.append(error)
        if len(verified) > 1 and slabs:
            return _select_best(image, role, scores, is_candidate, verify_all=True)
        if len(verified) > 1 and role != "signal":  # any IR strength is a valid first signal
            logger.warning(
                "%d series could be the %s of %s, so none is used. Name one in a data list.",
                len(verified),
                role,
                image.name,
            )
            return None
        if verified:
            return verified[0]
    if errors:
        logger.warning("%s has no %s: %s", image.name, role, errors[0])
    return None


def _is_label(image: Series, candidate: Series, get_noise_level: Callable[[Series], float]) -> bool:
    if get_dose_role(image) == "label" or not _have_same_protocol(image, candidate):
        return False
    # One name alone proves nothing: a protocol called "routine" can be stored beside another contrast phase.
    if get_dose_role(candidate) == "label" and (get_dose_role(image) == "image" or candidate.derivation_type):
        return True
    if image.iterative != candidate.iterative or image.shape != candidate.shape:
        return False
    pixel_count = image.shape[1] * image.shape[2]
    if not exceeds_noise_ratio(get_noise_level(image), get_noise_level(candidate), _MIN_DOSE_NOISE_RATIO, pixel_count):
        return False
    # Without names as evidence, no local difference may stand out from the noise.
    candidate_hu = read_middle_slice(candidate, match_slices(image, candidate))
    difference_hu, body = read_middle_slice(image) - candidate_hu, candidate_hu > -500
    blocks_hu = compute_block_means(difference_hu, 8)
    return bool(body.any() and blocks_hu.size and np.abs(blocks_hu).max() < 2.5 * difference_hu[body].std())


def _is_prior(image: Series, candidate: Series) -> bool:
    if image.energy_kev is None or has_prior_energy(image):
        return False
    return _have_same_dose_role(image, candidate) and is_same_scan(image, candidate)


def _is_signal(image: Series, candidate: Series) -> bool:
    if image.iterative or not _have_same_dose_role(image, candidate):
        return False
    return _have_same_protocol(image, candidate) and is_same_scan(image, candidate)


def _have_same_dose_role(first: Series, second: Series) -> bool:
    return (get_dose_role(first) == "label") == (get_dose_role(second) == "label")


def _have_same_protocol(first: Series, second: Series) -> bool:
    kernels = [first.kernel, second.kernel]
    if first.iterative != second.iterative:  # Siemens changes the letter and keeps the number: B30f, I30f
        kernels = [re.sub(r"\D", "", kernel) or kernel for kernel in kernels]
    return (
        (kernels[0] == kernels[1] or not all(kernels))
        and first.energy_kev == second.energy_kev
        and find_spectrum_difference(first, second) is None
        and abs(first.slice_thickness_mm / second.slice_thickness_mm - 1) < 0.05
    )


def _find_prior_header_error(image: Series, prior: Series) -> str | None:
    if prior.energy_kev is not None and not has_prior_energy(prior):
        if image.energy_kev == prior.energy_kev:
            return f"both are {prior.energy_kev:g} keV"
        if image.energy_kev is None:
            return f"it is {prior.energy_kev:g} keV"
        if abs(prior.energy_kev - PRIOR_ENERGY_KEV) >= abs(image.energy_kev - PRIOR_ENERGY_KEV):
            return (
                f"it is {prior.energy_kev:g} keV and the image {image.energy_kev:g} keV, so they appear to be swapped"
            )
    if prior.denoised:
        return "it is already denoised, and the network denoises the prior itself"
    if not (image.anonymous or prior.anonymous) and image.patient_key != prior.patient_key:
        return "it is of another patient"
    if not is_same_scan(image, prior):
        return "it is from another scan, acquired at another time"
    thicknesses_mm = prior.slice_thickness_mm, image.slice_thickness_mm
    if image.format == prior.format == "dicom" and max(thicknesses_mm) > 1.05 * min(thicknesses_mm):
        return "its slices are {:g} mm thick, not {:g} mm".format(*thicknesses_mm)
    return None
