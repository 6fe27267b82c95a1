"""Cropping a training patch, with optional zoom and rotation.

MONAI's crops and zooms track metadata, which costs more than a GPU's whole step on a patch. These functions read no
more of a memory-mapped file than the patch needs.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from scipy import ndimage

from monaict.utils.errors import MonaictError

_FOREGROUND_HU = -900.0
_MIN_FOREGROUND_FRACTION = 0.6


def crop_square(image: np.ndarray, centre: Sequence[int], size: int) -> np.ndarray:
    """Crop (..., rows, columns) around `centre`, shifted to lie inside the image. A smaller image is mirrored."""
    if min(image.shape[-2:]) < size:
        margins = [(0, max(size - length, 0)) for length in image.shape[-2:]]
        image = np.pad(image, [(0, 0)] * (image.ndim - 2) + margins, mode="symmetric")
    top, left = (min(max(c - size // 2, 0), length - size) for c, length in zip(centre, image.shape[-2:], strict=True))
    return image[..., top : top + size, left : left + size]


def warp_square(image: np.ndarray, centre: Sequence[int], size: int, *, scale: float, degrees: float) -> np.ndarray:
    """Crop around `centre` after the image is zoomed by `scale` (0.5, or 1 and above) and rotated."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    zoom = max(scale, 1)
    needs_resampling = zoom != 1 or bool(degrees)
    source_size = math.ceil(size * (abs(cos) + abs(sin)) / zoom) + 2 if needs_resampling else size
    if scale < 1:
        large = crop_square(image, centre, 2 * source_size)
        row_sums = large[..., ::2, :] + large[..., 1::2, :]
        source = (row_sums[..., ::2] + row_sums[..., 1::2]) / 4
    else:
        source = crop_square(image, centre, source_size)
    if not needs_resampling:
        return source
    matrix = np.array([[cos, -sin], [sin, cos]]) / zoom
    offset = (source_size - 1) / 2 - matrix @ np.full(2, (size - 1) / 2)
    planes = [
        ndimage.affine_transform(plane, matrix, offset, (size, size), order=1, mode="nearest")
        for plane in source.reshape(-1, source_size, source_size)
    ]
    return np.reshape(planes, (*source.shape[:-2], size, size))


class RandForegroundCropd(Randomizable, MapTransform):
    """Crops all `keys`, each (..., rows, columns), at one random position where the first key is mostly not air.

    Args:
        stride: patches start on this grid.
        tries: the number of positions drawn before one that is mostly air is accepted.
        scales, degrees: lists from which one zoom factor and one rotation are drawn.
        unwarped_keys: keys that are only cropped, so that simulated noise keeps a scanner's texture. If the sample's
            `paired_key` is true, its noise belongs to its signal, and then no key is warped.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        size: int,
        stride: int = 1,
        tries: int = 1,
        scales: Sequence[float] = (1,),
        degrees: Sequence[float] = (0,),
        unwarped_keys: Sequence[str] = (),
        paired_key: str = "paired",
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        if size < 1:
            raise MonaictError(f"patch_size must be positive, got {size}.")
        if not scales or any(scale < 1 and scale != 0.5 for scale in scales):
            raise MonaictError(f"scales must each be 0.5, or 1 and above, got {scales}.")
        self.size, self.stride, self.tries, self.scales, self.degrees = size, stride, tries, scales, degrees
        self.unwarped_keys, self.paired_key = unwarped_keys, paired_key

    def randomize(self, data: np.ndarray) -> None:
        plane = data[(0,) * (data.ndim - 2)]
        for _ in range(self.tries):
            position_counts = (max(length - self.size, 0) // self.stride + 1 for length in plane.shape)
            self.centre = [self.R.randint(count) * self.stride + self.size // 2 for count in position_counts]
            foreground = crop_square(plane, self.centre, self.size)[::8, ::8] > _FOREGROUND_HU
            if np.count_nonzero(foreground) > _MIN_FOREGROUND_FRACTION * foreground.size:
                break
        self.scale, self.angle = (choices[self.R.randint(len(choices))] for choices in (self.scales, self.degrees))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        sample = dict(data)
        self.randomize(np.asarray(sample[self.keys[0]]))
        is_rigid = bool(self.unwarped_keys) and sample.get(self.paired_key, False)
        for key in self.key_iterator(sample):
            image = np.asarray(sample[key])
            if is_rigid or key in self.unwarped_keys:
                sample[key] = crop_square(image, self.centre, self.size)
            else:
                sample[key] = warp_square(image, self.centre, self.size, scale=self.scale, degrees=self.angle)
        return sample
