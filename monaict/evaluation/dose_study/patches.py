"""Denoise only the pixels that can affect the lesion sites."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from monaict.evaluation.nps import cut_squares


@dataclass(frozen=True)
class Denoiser:
    """A denoiser and its receptive field.

    Attributes:
        denoise: maps stacks (count, 2 * context_slices + 1, rows, columns) to their centre slices.
        halo_px: the receptive field's radius. With None, whole slices are denoised.
    """

    denoise: Callable[[np.ndarray], np.ndarray]
    halo_px: int | None = None
    context_slices: int = 0


def denoise_sites(denoiser: Denoiser, stacks: np.ndarray, corners: np.ndarray, size: int) -> np.ndarray:
    """Return the squares (count, sites, size, size) at `corners` of the denoised `stacks`.

    The result equals that of denoising whole slices. The input is one patch for each site, or the sites' bounding
    box if that has fewer pixels. A patch never extends beyond the slice, so the slice's border is treated as usual.
    """
    shape = np.array(stacks.shape[-2:])
    halo_px = shape.max() if denoiser.halo_px is None else denoiser.halo_px
    box_start = np.maximum(corners.min(axis=0) - halo_px, 0)
    box_stop = np.minimum(corners.max(axis=0) + size + halo_px, shape)
    patch_shape = np.minimum(size + 2 * halo_px, shape)
    if np.prod(box_stop - box_start) <= len(corners) * np.prod(patch_shape):
        box = denoiser.denoise(stacks[..., box_start[0] : box_stop[0], box_start[1] : box_stop[1]])
        return cut_squares(box, corners - box_start, size).reshape(len(stacks), -1, size, size)
    starts = np.clip(corners - halo_px, 0, shape - patch_shape)
    patches = [stacks[..., row : row + patch_shape[0], column : column + patch_shape[1]] for row, column in starts]
    denoised = np.split(denoiser.denoise(np.concatenate(patches)), len(corners))
    squares = [
        patch[:, row : row + size, column : column + size]
        for patch, (row, column) in zip(denoised, corners - starts, strict=True)
    ]
    return np.stack(squares, axis=1)
