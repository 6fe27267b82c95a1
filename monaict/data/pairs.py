"""RED-CNN's training pairs, cached as a signal and its noise fields."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from monaict.data.cache import CacheEntry, fill_cache, open_cached
from monaict.data.cases import Case
from monaict.data.noise_models import NoiseModel
from monaict.data.pair_cleaning import extract_pair_noise
from monaict.data.sampler import CachedSampler
from monaict.data.training_data import CaseSlab, select_slabs
from monaict.io import match_slices
from monaict.models import compute_model_hash
from monaict.networks.accelerate import accelerate
from monaict.simulation.phantoms import body_phantom
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import derive_seed

logger = logging.getLogger(__name__)

_SLAB_SLICES = 4
_THIN_SLICE_MM = 1.5
_PHANTOM_SPACING_MM = 12.0


class _Item(NamedTuple):
    entry: CacheEntry  # (1 + fields, slices, rows, columns): the signal, then its noise fields
    category: str  # "pair", "scan" or "phantom"
    weight: float
    metadata: dict[str, Any]


class SimulatedPairSampler(CachedSampler):
    """Draws one slice's "signal" and one of its "noise" fields, each (1, rows, columns).

    A case with a label is a real pair, whose noise is the image less the label. Other cases go through `noise`. A
    sample also holds "levels" (the range by which its noise may be scaled), "paired" (whether the noise belongs to
    this signal), "clean" (whether the signal is free of noise) and, with a `target_denoiser`, the "residual" that it
    removed.

    Args:
        max_slices: limits the slices of each kind, pairs and scans, and so the time and disk that the cache takes.
        phantoms: the number of built-in phantoms, with `phantom_noise`. They give `phantom_probability` of the samples.
        pair_probability: the fraction of the other samples that are real pairs, if there are any. Their labels then
            also serve as scans. With None, pairs and scans are drawn by their number of slices.
        clean_pairs: remove the systematic differences between the two doses (see `extract_pair_noise`).
        average_thin_slices: lower the signal's own noise by mixing thin slices with their neighbours.
        target_denoiser: a trained network that removes the scan's own noise from the signal, at `denoiser_strength`.
    """

    worker_attributes = ("_paths", "_residual_paths", "_metadata")

    def __init__(
        self,
        *,
        cases: Sequence[Case],
        noise: NoiseModel,
        phantom_noise: NoiseModel,
        cache_dir: str | Path,
        seed: int,
        max_slices: int,
        phantoms: int = 0,
        phantom_probability: float = 0.0,
        pair_probability: float | None = None,
        clean_pairs: bool = True,
        average_thin_slices: bool = False,
        target_denoiser: nn.Module | None = None,
        denoiser_strength: float = 1.0,
        device: torch.device | str = "cpu",
    ) -> None:
        if not 0 <= phantom_probability < 1:
            raise MonaictError(f"phantom_share must be in [0, 1), got {phantom_probability}.")
        if pair_probability is not None and not 0 < pair_probability <= 1:
            raise MonaictError(f"pair_probability must be in (0, 1] or null, got {pair_probability}.")
        if not cases and not phantoms:
            raise MonaictError("No training data: there are no scans, and phantoms is 0.")
        self.noise, self.phantom_noise, self.cache_dir, self.seed = noise, phantom_noise, cache_dir, seed
        self.phantom_probability, self.pair_probability = phantom_probability, pair_probability
        self.clean_pairs, self.average_thin_slices = clean_pairs, average_thin_slices
        self.target_denoiser, self.denoiser_strength, self.device = target_denoiser, denoiser_strength, device

        select = functools.partial(select_slabs, slab_slices=_SLAB_SLICES, max_slices=max_slices)
        pairs, scans = [case for case in cases if case.label], [case for case in cases if not case.label]
        if pair_probability is not None and pair_probability < 1:
            scans += map(_convert_label_to_case, pairs)
        self._items = [*map(self._create_pair_item, select(pairs)), *map(self._create_scan_item, select(scans))]
        self._items += map(self._create_phantom_item, range(phantoms if phantom_probability or not cases else 0))

    def build_cache(self) -> np.ndarray:
        entries = [item.entry for item in self._items]
        paths = fill_cache(self.cache_dir, entries, label="Making pairs", threads=True)
        weights = np.array([item.weight for item in self._items]) * [open_cached(path).size > 0 for path in paths]
        is_pair, is_scan, is_phantom = (
            np.array([item.category == name for item in self._items]) for name in ("pair", "scan", "phantom")
        )
        if not is_phantom.all() and not weights[~is_phantom].any():
            raise MonaictError(
                "No noise could be simulated on the scans of one split. Give axial scans that show noisy soft tissue, "
                "or pairs, or set noise to 'random'."
            )
        if self.pair_probability is not None:
            _set_probability(weights, is_pair, is_scan, self.pair_probability)
        _set_probability(weights, is_phantom, ~is_phantom, self.phantom_probability)
        self._paths, self._metadata = paths, [item.metadata for item in self._items]
        self._residual_paths = self._build_residuals(np.flatnonzero(is_scan & (weights > 0)).tolist())
        return weights

    def read_sample(self, index: int, random: np.random.RandomState) -> dict[str, Any]:
        signal, *fields = open_cached(self._paths[index])
        slice_index = random.randint(len(signal))
        sample = {"signal": signal[slice_index, None], "noise": fields[random.randint(len(fields))][slice_index, None]}
        if index in self._residual_paths:
            sample["signal"], sample["residual"] = open_cached(self._residual_paths[index])[:, slice_index, None]
        return sample | self._metadata[index]

    def _build_residuals(self, indices: list[int]) -> dict[int, Path]:
        """Denoised signals are cached apart from the noise fields, which trainings with other denoisers can share."""
        if self.target_denoiser is None:
            return {}
        network = accelerate(self.target_denoiser, self.device).eval()

        @torch.no_grad()
        def split_signal(path: Path) -> np.ndarray:
            signal = open_cached(path)[0]
            images = torch.tensor(signal, device=self.device)[:, None, None]
            denoised = torch.cat([network(image)[0] for image in images]).cpu().numpy()
            residual = self.denoiser_strength * (signal - denoised)
            return np.stack([signal - residual, residual])

        key = ["denoised", compute_model_hash(self.target_denoiser), self.denoiser_strength]
        paths = [self._paths[index] for index in indices]
        entries = [CacheEntry([*key, path.name], functools.partial(split_signal, path)) for path in paths]
        return dict(zip(indices, fill_cache(self.cache_dir, entries, label="Denoising targets"), strict=True))

    def _create_pair_item(self, slab: CaseSlab) -> _Item:
        assert slab.case.label is not None
        key = ["pair", *_get_slab_key(slab), slab.case.label.fingerprint, self.clean_pairs]
        metadata = {"levels": (1.0, 1.0), "paired": True, "clean": False}
        return _Item(CacheEntry(key, lambda: self._read_pair(slab)), "pair", _get_slab_weight(slab), metadata)

    def _read_pair(self, slab: CaseSlab) -> np.ndarray:
        image, label, slices = slab.case.image, slab.case.label, slab.slices
        assert label is not None
        run = next(run for run in slab.case.runs if slices.start in run)
        start, stop = max(slices.start - 1, run.start), min(slices.stop + 1, run.stop)
        full_dose, low_dose = label.take(match_slices(image, label)[start:stop]), image.read(slices.start, slices.stop)
        inner, extended = slice(slices.start - start, slices.stop - start), full_dose.filled
        if not self.clean_pairs:
            return np.stack([extended[inner], low_dose.filled - extended[inner]])
        z_gradients = np.gradient(extended, axis=0) if len(extended) > 1 else np.zeros_like(extended)
        padding = low_dose.padding | full_dose.padding[inner]
        extract = functools.partial(extract_pair_noise, pixel_spacing_mm=image.pixel_spacing_mm)
        noise = list(map(extract, low_dose.filled, extended[inner], padding, z_gradients[inner]))
        return np.stack([extended[inner], noise])

    def _create_scan_item(self, slab: CaseSlab) -> _Item:
        key = ["scan", *_get_slab_key(slab), self.seed, *self.noise.cache_key, self.average_thin_slices]
        metadata = {"levels": self.noise.levels, "paired": self.noise.paired, "clean": self.target_denoiser is not None}
        entry = CacheEntry(key, lambda: self._simulate_scan_noise(slab, derive_seed(key)))
        return _Item(entry, "scan", _get_slab_weight(slab), metadata)

    def _simulate_scan_noise(self, slab: CaseSlab, seed: int) -> np.ndarray:
        series, slices = slab.case.image, slab.slices
        scan = series.read(slices.start, slices.stop)
        try:
            signal, *fields = self.noise(scan.filled, scan.padding, series.pixel_spacing_mm, seed)
        except MonaictError as error:
            logger.warning("Left out slices %d to %d of %s: %s", slices.start + 1, slices.stop, series.path, error)
            return np.empty(0, np.float32)
        if self.average_thin_slices and series.slice_thickness_mm <= _THIN_SLICE_MM:
            signal = ndimage.convolve1d(signal, [0.25, 0.5, 0.25], axis=0, mode="mirror")
        return np.stack([signal, *fields], dtype=np.float32)

    def _create_phantom_item(self, index: int) -> _Item:
        key = ["phantom", index, self.seed, *self.phantom_noise.cache_key]
        seed = derive_seed(key)

        def simulate_phantom() -> np.ndarray:
            phantom = body_phantom(seed, slices=_SLAB_SLICES, slice_spacing_mm=_PHANTOM_SPACING_MM)
            hu, spacing_mm = phantom.hu, (phantom.pixel_spacing_mm,) * 2
            return np.stack(self.phantom_noise(hu, np.zeros(hu.shape, bool), spacing_mm, seed), dtype=np.float32)

        metadata = {"levels": self.phantom_noise.levels, "paired": self.phantom_noise.paired, "clean": True}
        return _Item(CacheEntry(key, simulate_phantom), "phantom", 1.0, metadata)


def _convert_label_to_case(pair: Case) -> Case:
    assert pair.label is not None
    indices = match_slices(pair.image, pair.label)[pair.slices.start : pair.slices.stop]
    return replace(pair, image=pair.label, label=None, slices=range(int(indices.min()), int(indices.max()) + 1))


def _get_slab_key(slab: CaseSlab) -> list[object]:
    return [slab.case.image.fingerprint, slab.slices.start, slab.slices.stop]


def _get_slab_weight(slab: CaseSlab) -> float:
    """A long series' slices are much alike, so each counts for less."""
    return len(slab.slices) / len(slab.case.slices) ** 0.25


def _set_probability(weights: np.ndarray, group: np.ndarray, others: np.ndarray, probability: float) -> None:
    """Rescale `weights` in place, so that `group` has `probability` and `others` the rest, if neither is empty."""
    if weights[group].any() and weights[others].any():
        weights[group] *= probability / weights[group].sum()
        weights[others] *= (1 - probability) / weights[others].sum()
