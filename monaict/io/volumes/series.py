"""A volume file as a series of slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monaict.io.limits import find_size_violation
from monaict.io.padding import find_padding
from monaict.io.series import InvalidSeriesError, Series, Slab
from monaict.io.volumes.formats import detect_volume_format, get_output_name
from monaict.io.volumes.header import VolumeFile
from monaict.io.volumes.layout import (
    SliceLayout,
    create_slice_layout,
    find_affine_slice_axis,
    find_affine_violation,
    find_voxel_slice_axis,
)
from monaict.io.volumes.reader import VoxelCache, open_volume, translate_read_errors
from monaict.io.volumes.stamp import parse_stamp
from monaict.utils.hashing import compute_digest


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VolumeSeries(Series):
    """Frames (time points) are concatenated, and each is one run."""

    file: VolumeFile
    layout: SliceLayout
    cache: VoxelCache

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys((self.path, *self.file.payload.paths)))

    @property
    def has_default_affine(self) -> bool:
        """Whether the file was saved without geometry, so that its spacings are placeholders."""
        return self.layout.has_default_affine

    def get_slice(self, voxels: np.ndarray, index: int) -> np.ndarray:
        """Return a view of slice `index` of an array with the file's shape, in the standard view."""
        frame_index, slice_index = divmod(index, len(self.runs[0]))
        return self.layout.apply(self.file.get_frame(voxels, frame_index))[slice_index]

    def take(self, indices: Sequence[int] | np.ndarray) -> Slab:
        indices = [range(self.shape[0])[index] for index in indices]
        hu = np.empty((len(indices), *self.plane.shape), np.float32)
        if indices:
            voxels, slope, intercept = self.cache.get_voxels(indices), self.file.slope, self.file.intercept
            for image, index in zip(hu, indices, strict=True):
                stored = self.get_slice(voxels, index)
                image[:] = stored if (slope, intercept) == (1, 0) else stored * np.float64(slope) + intercept
        return Slab(hu, find_padding(hu))

    def release_voxels(self) -> None:
        self.cache.release_voxels()

    def _read_slice(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        hu, padding = self.take([index])
        return hu[0], padding[0]


def read_volume_series(path: Path, root: Path) -> VolumeSeries:
    """Return the series in `path`. The voxels are read only if the header does not identify the slice axis."""
    file = open_volume(path)
    if file.payload.dtype.itemsize == 1 and (file.slope, file.intercept) == (1, 0):
        raise InvalidSeriesError("is not in HU: it has 8 bits a voxel, like a windowed image or a mask; give CT in HU")
    if reason := find_affine_violation(file.frame_shape, file.affine):
        raise InvalidSeriesError(reason)
    stamp = parse_stamp(file)
    slice_axis = find_affine_slice_axis(file.frame_shape, file.affine)
    if slice_axis is None:
        slice_axis = stamp.slice_axis
    if slice_axis is None:
        with translate_read_errors():
            slice_axis = find_voxel_slice_axis(file.get_frame(file.payload.read_array(), 0), file.affine, str(path))
    layout = create_slice_layout(file.frame_shape, file.affine, slice_axis)
    run_length = len(layout.origins_mm)
    slice_count = run_length * file.frame_count
    if reason := find_size_violation(slice_count, *layout.plane.shape):
        raise InvalidSeriesError(reason)

    volume_format = detect_volume_format(path)
    return VolumeSeries(
        name=get_output_name(path.relative_to(root).as_posix() if root.is_dir() else path.name, volume_format),
        path=path,
        root=root,
        format=volume_format,
        key=compute_digest((*file.frame_shape, file.frame_count))[:8],
        plane=layout.plane,
        origins_mm=np.tile(layout.origins_mm, (file.frame_count, 1)),
        runs=tuple(range(start, start + run_length) for start in range(0, slice_count, run_length)),
        slice_thickness_mm=layout.slice_spacing_mm,
        patient_key=compute_digest(path.resolve())[:12],
        energy_kev=stamp.energy_kev,
        iterative=stamp.iterative,
        derivation=stamp.derivation,
        file=file,
        layout=layout,
        cache=VoxelCache(file, layout),
    )
