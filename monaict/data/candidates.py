"""Shortlist the series that may pair with a given one, so that pairing N series takes O(N) reads and pixel tests."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from monaict.io import Series
from monaict.io.matching import read_middle_slice
from monaict.utils.errors import MonaictError

_MAX_EXHAUSTIVE_COUNT = 16
_SHORTLIST_LENGTH = 6
_THUMBNAIL_SIZE_PX = 16


class CandidateIndex:
    """An index of series by geometry, by the tokens of their names and headers, and by a thumbnail."""

    def __init__(self, series_list: Sequence[Series]) -> None:
        self.series_list = list(series_list)
        self._thumbnails = np.zeros((len(self.series_list), _THUMBNAIL_SIZE_PX**2), np.float32)
        self._has_thumbnail = np.zeros(len(self.series_list), bool)

    def find_candidates(self, series: Series) -> list[Series]:
        """Return a bounded number of series, among them those most similar to `series`. A small index returns all.

        The result is not empty unless the index is, so that a caller can report why the best candidate does not match.
        """
        if len(self.series_list) <= _MAX_EXHAUSTIVE_COUNT:
            return self.series_list
        scores = np.zeros(len(self.series_list))
        for token in _get_tokens(series):
            if (indices := self._postings.get(token)) is not None:
                scores[indices] += np.log(len(scores) / len(indices))  # inverse document frequency
        geometry = _get_geometry(series)
        covering = np.flatnonzero(
            np.isclose(self._geometries[:, :4], geometry[:4], rtol=1e-3, atol=0).all(axis=1)
            & (self._geometries[:, 4] <= geometry[4] + 1)
            & (self._geometries[:, 5] >= geometry[5] - 1)
        )
        if len(covering) > _MAX_EXHAUSTIVE_COUNT:
            coextensive = covering[np.abs(self._geometries[covering, 4:] - geometry[4:]).max(axis=1) <= 1]
            by_tokens = covering[np.argsort(-scores[covering], kind="stable")[:_SHORTLIST_LENGTH]]
            covering = np.concatenate([by_tokens, self._find_nearest(series, coextensive)])
        return [self.series_list[index] for index in sorted({int(scores.argmax()), *covering})]

    @cached_property
    def _geometries(self) -> np.ndarray:
        return np.array([_get_geometry(series) for series in self.series_list])

    @cached_property
    def _postings(self) -> dict[Hashable, np.ndarray]:
        postings = defaultdict(list)
        for index, series in enumerate(self.series_list):
            for token in _get_tokens(series):
                postings[token].append(index)
        return {token: np.array(indices) for token, indices in postings.items()}

    def _find_nearest(self, series: Series, indices: np.ndarray) -> np.ndarray:
        """Return those of `indices` whose middle slices correlate best with that of `series`."""
        if len(indices) <= _SHORTLIST_LENGTH:
            return indices
        for index in indices[~self._has_thumbnail[indices]]:
            self._thumbnails[index], self._has_thumbnail[index] = _read_thumbnail(self.series_list[index]), True
        correlations = (self._thumbnails @ _read_thumbnail(series))[indices]
        return indices[np.argsort(-correlations, kind="stable")[:_SHORTLIST_LENGTH]]


def _get_geometry(series: Series) -> np.ndarray:
    positions_mm = series.positions_mm
    return np.array([*series.plane.shape, *series.pixel_spacing_mm, positions_mm.min(), positions_mm.max()])


def _get_tokens(series: Series) -> list[Hashable]:
    path = str(series.path.relative_to(series.root)).casefold()
    return [
        *sorted({*re.findall(r"[^\W_]+", path), *re.findall(r"\d+", path)}),
        ("name", series.name),
        ("directory", series.name.rpartition("/")[0]),
        ("patient", series.patient_key),
        ("study", series.study_key),
        ("time", None if series.acquired_s is None else round(series.acquired_s.min())),
        ("energy", series.energy_kev, series.kvp),
        ("protocol", series.kernel, series.slice_thickness_mm),
    ]


def _read_thumbnail(series: Series) -> np.ndarray:
    """Return local means of the middle slice, with zero mean and unit norm."""
    try:
        hu = read_middle_slice(series)
    except MonaictError:  # reported if the series is ever used
        return np.zeros(_THUMBNAIL_SIZE_PX**2, np.float32)
    means = ndimage.uniform_filter(hu, [max(size // _THUMBNAIL_SIZE_PX, 1) for size in hu.shape])
    samples = [((np.arange(_THUMBNAIL_SIZE_PX) + 0.5) * size / _THUMBNAIL_SIZE_PX).astype(int) for size in hu.shape]
    thumbnail = means[np.ix_(*samples)].ravel() - means.mean()
    return thumbnail / (np.linalg.norm(thumbnail) + 1e-9)
