"""PKAID-Net's training volumes: noisy slabs, each with a signal-only slab that is refreshed after each round."""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from monaict.data.cache import CacheEntry, fill_cache, open_cached
from monaict.data.cases import Case
from monaict.data.first_estimate import estimate_signal
from monaict.data.prior import validate_prior
from monaict.data.sampler import CachedSampler
from monaict.data.training_data import CaseSlab, get_case_key, select_slabs
from monaict.inferers import SliceContext
from monaict.io import match_slices
from monaict.models import compute_model_hash
from monaict.networks import PKAIDNet
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import SpectralProtocol, simulate_vmi
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest, derive_seed

_SLAB_SLICE_COUNT = 12


class _Volume(NamedTuple):
    noisy: CacheEntry
    read_iterative: Callable[[], np.ndarray] | None
    independent_offset: int  # Slices this many indices apart share no photons.
    has_context: bool
    patient: str


def has_priors(cases: Sequence[Case]) -> bool:
    """Return whether the two-channel network can be trained. With no cases, phantoms are used, and they have priors."""
    return not cases or any(case.prior for case in cases)


class IterativeTargetSampler(CachedSampler):
    """Draws a slice uniformly, and returns the slab around it. A slab never crosses a gap or a contrast phase.

    A sample holds "label" (the signal-only slab), the drawn "slice_index", and "has_context": whether inference would
    read the slab's adjacent slices. It also holds the source of the noise: "noisy", "signal" and "noise_index", which
    are the same slab and slice unless there is a noise scan. Slabs are memory-mapped (channels, slices, rows, columns).

    Args:
        cases: if empty, `phantoms` cardiac phantoms are scanned instead.
        noise_cases: scans of a uniform object. Each supplies the noise for the `cases` that have its patient key,
            since a noise-only image of anatomy always contains some of that anatomy.
        use_prior: return the image and its prior as two channels. Cases that have no prior are then omitted.
        min_slab_slices: slabs are at least this long, where a run of slices allows it.
        max_slices: bounds the time and disk space of the cache and of each refresh.
        teacher: makes the first round's targets, in place of the iterative reconstruction or its estimate.
    """

    worker_attributes = ("_noisy_paths", "_signal_paths", "_slices", "_noise_volume_indices")

    def __init__(
        self,
        *,
        cases: Sequence[Case],
        use_prior: bool,
        cache_dir: str | Path,
        noise_cases: Sequence[Case] = (),
        min_slab_slices: int = 1,
        max_slices: int = 100,
        max_context_spacing_mm: float = 2.0,
        phantoms: int = 1,
        seed: int = 0,
        teacher: PKAIDNet | None = None,
    ) -> None:
        self.cache_dir, self._teacher = Path(cache_dir), teacher
        if cases:
            usable = [case for case in cases if case.prior or not use_prior]
            slabs = select_slabs(usable, slab_slices=max(_SLAB_SLICE_COUNT, min_slab_slices), max_slices=max_slices)
            self._volumes = [_create_scan_volume(slab, use_prior, max_context_spacing_mm) for slab in slabs]
        else:
            self._volumes = [_create_phantom_volume(seed, index) for index in range(phantoms)]
        if not self._volumes:
            raise MonaictError("One split has no scan with a prior; write a data list that puts one in each split.")
        self._target_volume_count = len(self._volumes)
        noise_slabs = select_slabs(noise_cases, slab_slices=_SLAB_SLICE_COUNT, max_slices=sys.maxsize)
        patients = {volume.patient for volume in self._volumes}
        self._volumes += [_create_scan_volume(s, use_prior, 0) for s in noise_slabs if s.case.patient in patients]
        noise_indices = {v.patient: i for i, v in enumerate(self._volumes) if i >= self._target_volume_count}
        self._noise_volume_indices = [noise_indices.get(v.patient, i) for i, v in enumerate(self._volumes)]

    def refresh(self, teacher: PKAIDNet) -> None:
        """Make `teacher`'s output the signal-only slabs. The next `prepare` computes them."""
        self._teacher = teacher
        self.invalidate_cache()

    def build_cache(self) -> np.ndarray:
        self._noisy_paths = fill_cache(self.cache_dir, [v.noisy for v in self._volumes], label="Reading scans")
        self._slices = [
            (volume_index, slice_index, self._volumes[volume_index].has_context)
            for volume_index, path in enumerate(self._noisy_paths[: self._target_volume_count])
            for slice_index in range(len(open_cached(path)))
        ]
        self._signal_paths = self._refresh_targets(self._teacher) if self._teacher else self._build_first_targets()
        return np.ones(len(self._slices))

    def read_sample(self, index: int, random: np.random.RandomState) -> dict[str, Any]:
        volume_index, slice_index, has_context = self._slices[index]
        noise_volume_index = self._noise_volume_indices[volume_index]
        noisy = open_cached(self._noisy_paths[noise_volume_index])
        return {
            "noisy": noisy.swapaxes(0, 1),
            "signal": open_cached(self._signal_paths[noise_volume_index]).swapaxes(0, 1),
            "noise_index": slice_index if noise_volume_index == volume_index else random.randint(len(noisy)),
            "label": open_cached(self._signal_paths[volume_index]).swapaxes(0, 1),
            "slice_index": slice_index,
            "has_context": has_context,
        }

    def select_drift_slices(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Yield up to `count` evenly spaced noisy slices, each with the nearest one with independent noise, if any."""
        self.prepare()
        for index in np.unique((np.arange(count) + 0.5) * len(self._slices) // count):
            volume_index, slice_index, _ = self._slices[int(index)]
            noisy, offset = open_cached(self._noisy_paths[volume_index]), self._volumes[volume_index].independent_offset
            neighbours = (noisy[i] for i in (slice_index + offset, slice_index - offset) if 0 <= i < len(noisy))
            yield noisy[slice_index], next(neighbours, None)

    def _build_first_targets(self) -> list[Path]:
        entries = [
            CacheEntry(["first signal", path.name], functools.partial(_compute_first_signal, path, v.read_iterative))
            for path, v in zip(self._noisy_paths, self._volumes, strict=True)
        ]
        # Only the estimate runs on threads, since it releases the GIL and reads no series.
        use_threads = not any(volume.read_iterative for volume in self._volumes)
        return fill_cache(self.cache_dir, entries, label="Making the first targets", threads=use_threads)

    def _refresh_targets(self, teacher: PKAIDNet) -> list[Path]:
        model_hash = compute_model_hash(teacher)
        entries = [
            CacheEntry(
                [model_hash, path.name, volume.has_context],
                functools.partial(denoise_slab, teacher, open_cached(path), use_context=volume.has_context),
            )
            for path, volume in zip(self._noisy_paths, self._volumes, strict=True)
        ]
        directory = self.cache_dir / f"targets-{compute_digest([path.name for path in self._noisy_paths])[:24]}"
        paths = fill_cache(directory, entries, label="Refreshing the targets")
        for stale_path in set(directory.glob("[!.]*")) - set(paths):
            stale_path.unlink(missing_ok=True)
        open_cached.cache_clear()
        return paths


@torch.no_grad()
def denoise_slab(network: PKAIDNet, noisy: np.ndarray, *, use_context: bool = False) -> np.ndarray:
    """Return `network.denoise_all` of (slices, channels, rows, columns), which are adjacent if `use_context`."""
    hu = torch.tensor(noisy, device=next(network.parameters()).device)
    if use_context and network.context_slices:
        context = SliceContext(network=network, max_spacing_mm=math.inf)
        (slab,) = context.split_into_slabs((len(hu), 1, 1), [range(len(hu))], len(hu))
        hu = hu[torch.as_tensor(slab.context_indices)].transpose(1, 2)
    return network.eval().denoise_all(hu).cpu().numpy()


def _compute_first_signal(path: Path, read_iterative: Callable[[], np.ndarray] | None) -> np.ndarray:
    noisy = open_cached(path)
    channels = [read_iterative()] if read_iterative else []
    for channel in range(len(channels), noisy.shape[1]):
        channels.append(np.stack([estimate_signal(image) for image in noisy[:, channel]]))
    return np.stack(channels, axis=1, dtype=np.float32)


def _create_scan_volume(slab: CaseSlab, use_prior: bool, max_context_spacing_mm: float) -> _Volume:
    case, start, stop = slab.case, slab.slices.start, slab.slices.stop

    def read_noisy() -> np.ndarray:
        slabs = [case.image.read(start, stop)]
        if use_prior and case.prior:
            slabs.append(validate_prior(case.image, case.prior).read(start, stop))
        return np.stack([slab.filled for slab in slabs], axis=1)

    def read_iterative() -> np.ndarray:
        assert case.signal is not None
        return case.signal.take(match_slices(case.image, case.signal)[start:stop]).filled

    steps_mm = np.abs(np.diff(case.image.positions_mm[start:stop]))
    spacing_mm = float(steps_mm.mean()) if len(steps_mm) else math.inf
    return _Volume(
        CacheEntry(["noisy", get_case_key(case), slab.slices, use_prior], read_noisy),
        read_iterative if case.signal else None,
        independent_offset=max(1, math.ceil(case.image.slice_thickness_mm / spacing_mm - 0.05)),
        has_context=round(spacing_mm, 2) <= max_context_spacing_mm,
        patient=case.patient,
    )


def _create_phantom_volume(seed: int, index: int) -> _Volume:
    key = ["cardiac phantom", seed, index]

    def scan_phantom() -> np.ndarray:
        phantom_seed = derive_seed(key)
        phantom = cardiac_phantom(phantom_seed, slices=7)
        protocol = SpectralProtocol(noise_sd_hu=300)
        vmis = simulate_vmi(phantom.materials, phantom.pixel_spacing_mm, (50, 70), protocol, phantom_seed, ir=False)
        return np.stack([vmi.fbp for vmi in vmis.values()], axis=1)

    return _Volume(CacheEntry(key, scan_phantom), None, independent_offset=2, has_context=True, patient=str(key))
