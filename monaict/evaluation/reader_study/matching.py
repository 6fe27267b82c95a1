"""Group the series of several methods into cases, by geometry and pixels and never by UID."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from monaict.data.candidates import CandidateIndex
from monaict.evaluation.comparison.pairing import Aligned, find_closest_series, get_series_identity
from monaict.io import Series, find_series
from monaict.io.matching import PairingError, format_series, verify_pair
from monaict.io.verification import SAME_ANATOMY

logger = logging.getLogger(__name__)


def match_cases(methods: Mapping[str, Path | str], reference: Path | str | None) -> list[list[Aligned]]:
    """Return, for each case, the verified series of each method and then of the reference, aligned slice by slice.

    The method with the fewest slices defines the cases and their slices. Every method must have exactly these cases;
    the reference may have more.
    """
    trees = {name: find_series(path).require_intact_series(path) for name, path in methods.items()}
    anchor_name = min(trees, key=lambda name: sum(series.shape[0] for series in trees[name]))
    anchors = trees[anchor_name]
    columns = []
    for name, tree in trees.items():
        column = _match_tree(anchors, tree, f"Method {name!r}")
        matched_series = {aligned.series for aligned in column}
        if unmatched := [series for series in tree if series not in matched_series]:
            raise PairingError(
                f"{format_series(unmatched[0])} of method {name!r} has no counterpart in method {anchor_name!r}. "
                "Give every method the same cases, with one series for each."
            )
        if omitted_count := sum(aligned.series.shape[0] - len(aligned.indices) for aligned in column):
            logger.warning("%d slices of method %r are omitted, since %r lacks them.", omitted_count, name, anchor_name)
        columns.append(column)
    if reference is not None:
        columns.append(
            _match_tree(
                anchors, find_series(reference).require_intact_series(reference), "The reference", is_reference=True
            )
        )
    return [list(sources) for sources in zip(*columns, strict=True)]


def _match_tree(
    anchors: Sequence[Series], tree: Sequence[Series], label: str, *, is_reference: bool = False
) -> list[Aligned]:
    index, series_by_identity = CandidateIndex(tree), {get_series_identity(series): series for series in tree}
    anchor_by_series: dict[Series, Series] = {}
    column = []
    for anchor in anchors:
        try:
            if series := series_by_identity.get(get_series_identity(anchor)):
                indices = np.arange(anchor.shape[0])
            else:
                series = find_closest_series(anchor, index.find_candidates(anchor), is_reference=is_reference)
                indices = verify_pair(anchor, series, SAME_ANATOMY)
        except PairingError as error:
            raise PairingError(f"{label} has no series for one case. {error}") from error
        if (other_anchor := anchor_by_series.setdefault(series, anchor)) is not anchor:
            raise PairingError(
                f"{label} has one series, {format_series(series)}, for two cases: {format_series(other_anchor)} and "
                f"{format_series(anchor)}. Give one series for each case."
            )
        column.append(Aligned(series, indices))
    return column
