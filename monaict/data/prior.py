"""Select and verify the prior that guides PKAID-Net."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from monaict.data.candidates import CandidateIndex
from monaict.data.datalist import Inputs
from monaict.data.pairing import UNTAGGED_PRIOR, has_prior_energy, score_pair_candidate, verify_role
from monaict.io import Series, Slab
from monaict.io.matching import PairingError
from monaict.io.padding import find_padding
from monaict.io.verification import find_mismatch, partition_slices
from monaict.utils.constants import PRIOR_ENERGY_KEV
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior series, and the index in it of each slice of the image that it guides."""

    series: Series
    indices: np.ndarray

    def read(self, start: int, stop: int) -> Slab:
        """Return the prior's slices at the image's slices `start` to `stop`."""
        return self.series.take(self.indices[start:stop])


class PriorSelector:
    """Selects each image's prior from `named_series`, or else from a data list, or else from the other `inputs`."""

    def __init__(self, inputs: Inputs, named_series: Sequence[Series] | None = None) -> None:
        self._paired_series, self._is_named = inputs.paired_series, bool(named_series)
        if named_series:
            originals = [series for series in named_series if series.derivation_type not in ("denoised", "truth")]
            candidates = originals or list(named_series)
            candidates = [series for series in candidates if has_prior_energy(series)] or candidates
        else:
            candidates = [series for series in inputs.series if has_prior_energy(series) and not series.denoised]
        self._index = CandidateIndex(candidates)

    def select(self, image: Series) -> Prior | None:
        """Return the verified prior of `image`, or None if the one-channel network is to denoise it.

        Raises:
            MonaictError: there are candidates and none matches, or several match equally well.
        """
        listed = None if self._is_named else self._paired_series.get(image.name, {}).get("prior")
        candidates = [listed] if listed else self._index.series_list
        if listed or self._is_named:
            if has_prior_energy(candidates[0]) and has_prior_energy(image):
                return None
        elif has_prior_energy(image):
            return None
        elif image.energy_kev is None or not candidates:
            logger.warning(
                "%s is denoised without a prior: %s, and `prior` is not set.",
                image.name,
                "it has no energy tag" if image.energy_kev is None else "the input has no 70 keV series",
            )
            return None
        candidates = [listed] if listed else self._index.find_candidates(image)
        if image.energy_kev is None and any(
            series.key == image.key and series.files == image.files for series in candidates
        ):
            return None
        return _select_best_prior(image, candidates)


def validate_prior(image: Series, prior: Series) -> Prior:
    """Match `prior` with `image`, or raise PairingError if it is swapped, misaligned or from another scan."""
    return Prior(prior, verify_role(image, prior, "prior"))


def validate_prior_array(hu: np.ndarray, prior_hu: np.ndarray) -> None:
    """Raise PairingError unless the (..., rows, columns) arrays, of equal shape, show the same scan pixel for pixel."""
    if hu.shape != prior_hu.shape:
        raise PairingError(f"prior has shape {prior_hu.shape}, but the image has shape {hu.shape}.")
    if not hu.size:
        return

    def get_slab(stack: np.ndarray, slices: range) -> Slab:
        slab_hu = np.asarray(stack[slices.start : slices.stop], np.float32)
        return Slab(slab_hu, find_padding(slab_hu))

    stacks = [array.reshape(-1, *hu.shape[-2:]) for array in (hu, prior_hu)]
    slab_pairs = ((get_slab(stacks[0], slab), get_slab(stacks[1], slab)) for slab in partition_slices(stacks[0].shape))
    if mismatch := find_mismatch(slab_pairs, UNTAGGED_PRIOR):
        raise PairingError(
            f"prior does not match the image: at slice index {mismatch.slice_index}, it {mismatch.reason}. "
            f"Provide the same slices of the same scan at {PRIOR_ENERGY_KEV:g} keV."
        )


def _select_best_prior(image: Series, candidates: Sequence[Series]) -> Prior:
    scores = {
        series: (series.patient_key == image.patient_key, score_pair_candidate(image, series)) for series in candidates
    }
    errors = []
    for _, tied_series in groupby(sorted(scores, key=scores.__getitem__, reverse=True), scores.__getitem__):
        priors = []
        for series in tied_series:
            try:
                priors.append(validate_prior(image, series))
            except MonaictError as error:
                errors.append(error)
        if len(priors) > 1 and len({prior.series.fingerprint for prior in priors}) > 1:
            raise MonaictError(f"{len(priors)} series could be the prior of {image.name}. Set `prior` to one.")
        if priors:
            return priors[0]
    raise errors[0]
