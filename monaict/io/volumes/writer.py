"""Write a derived volume in its source's format, axis order and geometry."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from monaict.io.derivation import Derivation
from monaict.io.series import InvalidSeriesError, UnsupportedFileError
from monaict.io.staging import StagedOutput, State
from monaict.io.volumes.formats import get_volume_suffix
from monaict.io.volumes.layout import find_affine_slice_axis
from monaict.io.volumes.reader import load_voxels, open_volume
from monaict.io.volumes.series import VolumeSeries
from monaict.io.volumes.stamp import format_record, format_stamp
from monaict.io.writer import SeriesWriter
from monaict.utils.errors import MonaictError


def get_file_state(path: Path, series: VolumeSeries, derivation: Derivation) -> State:
    """Return "done" if the existing file `path` is the intact output of `derivation` on `series`, else "conflict"."""
    with suppress(UnsupportedFileError, InvalidSeriesError, MonaictError):
        file = open_volume(path)
        if file.stamp == _create_stamp(series, derivation):
            load_voxels(file)
            return "done"
    return "conflict"


class VolumeWriter(SeriesWriter[VolumeSeries]):
    """Spools slices to disk until the source's voxels are released, so that one volume is in memory at a time."""

    def __init__(self, series: VolumeSeries, derivation: Derivation, stage: StagedOutput) -> None:
        super().__init__(series, derivation, stage)
        self._spool_path = stage.path / "slices"
        self._min_hu = self._max_hu = 0.0

    def abort(self) -> None:
        self.series.release_voxels()
        super().abort()

    def _write_slice(self, hu: np.ndarray, padding: np.ndarray) -> None:
        self._min_hu, self._max_hu = min(self._min_hu, float(hu.min())), max(self._max_hu, float(hu.max()))
        with self._spool_path.open("ab") as spool:
            spool.write(hu.tobytes())

    def _select_dtype(self) -> np.dtype:
        """Return int16 for an integer source whose output fits, else a float type, so that nothing is clipped."""
        file, dtype = self.series.file, self.series.file.payload.dtype
        is_integer = dtype.kind in "iu" and file.slope.is_integer() and file.intercept.is_integer()
        if is_integer and self._min_hu >= -32768 and self._max_hu <= 32767:
            return np.dtype(np.int16)
        return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize == 8 else np.float32)

    def _finish(self) -> Path:
        series, file, dtype = self.series, self.series.file, self._select_dtype()
        series.release_voxels()
        # float64 output overwrites the source array, so that unchanged voxels keep the digits that float32 drops.
        updates_source = dtype == np.float64 and (file.slope, file.intercept) == (1, 0)
        voxels = load_voxels(file) if updates_source else np.empty(file.payload.shape, dtype, order="F")
        with self._spool_path.open("rb") as spool:
            for index in range(series.shape[0]):
                target = series.get_slice(voxels, index)
                hu = np.fromfile(spool, np.float32, target.size).reshape(target.shape)
                if updates_source:
                    hu = np.where(target.astype(np.float32) == hu, target, hu)
                target[:] = np.rint(hu) if dtype.kind == "i" else hu
        self._spool_path.unlink()
        path = self._stage.path / f"volume{get_volume_suffix(series.name).lower()}"
        stamp = _create_stamp(series, self.derivation)
        file.write_derived(path, voxels, stamp=stamp, record=format_record(self.derivation.record))
        return path


def _create_stamp(series: VolumeSeries, derivation: Derivation) -> str:
    file = series.file
    header_gives_axis = find_affine_slice_axis(file.frame_shape, file.affine) is not None
    return format_stamp(
        file,
        derivation.record,
        derivation.compute_output_id(series.fingerprint),
        energy_kev=derivation.energy_kev or series.energy_kev,
        iterative=series.iterative if derivation.iterative is None else derivation.iterative,
        slice_axis=None if header_gives_axis else series.layout.slice_axis,
    )
