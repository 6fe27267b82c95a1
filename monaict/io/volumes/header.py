"""The interface that NIfTI, MetaImage and NRRD headers share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monaict.io.volumes.payload import Payload


@dataclass(frozen=True, kw_only=True, eq=False)
class VolumeFile(ABC):
    """A volume's header. Arrays of its voxels have `payload.shape`, in Fortran order."""

    path: Path
    payload: Payload
    spatial_axes: tuple[int, ...]  # up to three axes of `payload.shape`; all others index frames (time points)
    affine: np.ndarray  # 4x4, from (i, j, k) to LPS mm
    slope: float = 1.0
    intercept: float = 0.0
    stamp: str  # identifies the derivation, in a file that monaict wrote
    record: str = ""  # the untruncated `Derivation.record`, where the format can store it

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The sizes along i, j and k."""
        return (*(self.payload.shape[axis] for axis in self.spatial_axes), 1, 1)[:3]

    @property
    def frame_count(self) -> int:
        return math.prod(self.payload.shape) // math.prod(self.frame_shape)

    def get_frames(self, voxels: np.ndarray) -> np.ndarray:
        """Return an (i, j, k, ...) view of `voxels`, with the frame axes last."""
        spatial_count = len(self.spatial_axes)
        frames = np.moveaxis(voxels, self.spatial_axes, tuple(range(spatial_count)))
        return np.expand_dims(frames, tuple(range(spatial_count, 3)))

    def get_frame(self, voxels: np.ndarray, frame_index: int) -> np.ndarray:
        """Return an (i, j, k) view of one frame of `voxels`."""
        frames = self.get_frames(voxels)
        index: tuple = (..., *np.unravel_index(frame_index, frames.shape[3:], order="F"))
        return frames[index]

    @abstractmethod
    def write_derived(self, path: Path, hu: np.ndarray, *, stamp: str, record: str) -> None:
        """Write `hu` as one file with this header's geometry, and without its free text, which may name a patient."""
