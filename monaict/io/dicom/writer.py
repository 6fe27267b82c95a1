"""Write a derived DICOM series: one new image for each source image, at the same position."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import uid

from monaict.io.derivation import Derivation
from monaict.io.dicom.derived import derive_header, derive_series_uid
from monaict.io.dicom.encoding import Scale, avoid_padding_value, fit_scale, quantize_padding_range
from monaict.io.dicom.header import Image, read_images
from monaict.io.dicom.pixels import open_dicom
from monaict.io.dicom.saving import FrameSummary, save_dataset, update_pixel_attributes
from monaict.io.dicom.series import DicomSeries, get_padding_range_hu
from monaict.io.padding import overlaps_tissue_range
from monaict.io.series import TRUNCATED_REASON, InvalidSeriesError, UnsupportedFileError
from monaict.io.staging import StagedOutput, State
from monaict.io.writer import SeriesWriter
from monaict.utils.errors import MonaictError


def get_directory_state(directory: Path, output_id: str, slice_count: int) -> State:
    """Whether `directory` contains the complete series that `output_id` identifies."""
    if not os.path.lexists(directory) or (directory.is_dir() and not any(directory.iterdir())):
        return "missing"
    try:
        images = [image for path in directory.glob("[!.]*.dcm") for image in read_images(path)]
    except (UnsupportedFileError, InvalidSeriesError):
        return "conflict"
    series_uid = derive_series_uid(output_id)
    is_valid = all(image.identity.series_uid == series_uid and not image.failure_reason for image in images)
    is_complete = len({(image.sop_uid, image.frame_index) for image in images}) == slice_count
    return "done" if is_valid and is_complete else "conflict"


def get_staged_path(stage: StagedOutput, file_index: int) -> Path:
    """Until its series is complete, a file has a suffix that a search for *.dcm does not match."""
    (stage.path / "series").mkdir(exist_ok=True)
    return stage.path / "series" / f"{file_index + 1:05d}.part"


def finalize_staged_files(stage: StagedOutput) -> Path:
    """Give the staged files their .dcm suffix, and return their directory."""
    for path in list((stage.path / "series").iterdir()):
        path.rename(path.with_suffix(".dcm"))
    return stage.path / "series"


class _SpooledFrame(NamedTuple):
    image: Image
    offset: int
    low_hu: float
    high_hu: float


class DicomWriter(SeriesWriter[DicomSeries]):
    """The frames of a multi-frame file are spooled to disk until the last arrives, so memory use stays per slab."""

    def __init__(self, series: DicomSeries, derivation: Derivation, stage: StagedOutput) -> None:
        super().__init__(series, derivation, stage)
        self._frame_counts = Counter(image.path for image in series.images)
        self._spooled_frames: dict[Path, list[_SpooledFrame]] = defaultdict(list)
        self._spool_path = stage.path / "frames"
        self._file_count = 0

    def _write_slice(self, hu: np.ndarray, padding: np.ndarray) -> None:
        image = self.series.images[self.written]
        hu, padding = self.series.view.undo(hu), self.series.view.undo(padding)
        low_hu, high_hu = float(hu.min()), float(hu.max())
        if self._frame_counts[image.path] == 1:
            stored, summary = _encode_frame(hu, padding, image, _select_scale(image, low_hu, high_hu))
            self._save_file([image], [summary], [stored.tobytes()])
            return
        with self._spool_path.open("ab") as file:
            self._spooled_frames[image.path].append(_SpooledFrame(image, file.tell(), low_hu, high_hu))
            file.write(hu.tobytes() + np.packbits(padding).tobytes())
        if len(self._spooled_frames[image.path]) < self._frame_counts[image.path]:
            return
        frames = sorted(self._spooled_frames.pop(image.path), key=lambda frame: frame.image.frame_index)
        # The header precedes the pixel data and depends on it, so the frames are encoded twice.
        summaries = [summary for _, summary in self._encode_spooled_frames(frames)]
        pixel_data = (stored.tobytes() for stored, _ in self._encode_spooled_frames(frames))
        self._save_file([frame.image for frame in frames], summaries, pixel_data)
        if not self._spooled_frames:
            self._spool_path.unlink()

    def _encode_spooled_frames(self, frames: list[_SpooledFrame]) -> Iterator[tuple[np.ndarray, FrameSummary]]:
        file_range_hu = min(frame.low_hu for frame in frames), max(frame.high_hu for frame in frames)
        rows, columns = frames[0].image.grid.shape
        pixel_count = rows * columns
        with self._spool_path.open("rb") as file:
            for image, offset, low_hu, high_hu in frames:
                file.seek(offset)
                hu = np.frombuffer(file.read(4 * pixel_count), np.float32).reshape(rows, columns)
                bits = np.unpackbits(np.frombuffer(file.read((pixel_count + 7) // 8), np.uint8), count=pixel_count)
                # Without per-frame functional groups, one rescale applies to the whole file.
                scale = _select_scale(image, *((low_hu, high_hu) if image.has_frame_groups else file_range_hu))
                yield _encode_frame(hu, bits.view(bool).reshape(rows, columns), image, scale)

    def _save_file(self, images: list[Image], summaries: list[FrameSummary], pixel_data: Iterable[bytes]) -> None:
        output_id = self.derivation.compute_output_id(self.series.fingerprint)
        rows, columns = images[0].grid.shape
        try:
            with open_dicom(images[0].path) as (_, header):
                derive_header(header, self.derivation, output_id, self._file_count, images)
                update_pixel_attributes(header, summaries)
                path = get_staged_path(self._stage, self._file_count)
                save_dataset(path, header, pixel_data, 2 * rows * columns * len(images))
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            # A value that pydicom cannot re-encode. Its exception is not chained, since the message quotes the value.
            raise MonaictError(f"{images[0].path} {TRUNCATED_REASON}.") from None
        self._file_count += 1

    def _finish(self) -> Path:
        return finalize_staged_files(self._stage)


def _select_scale(image: Image, low_hu: float, high_hu: float) -> Scale:
    signed = image.sop_class != uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage  # that IOD requires unsigned
    return fit_scale(Scale.from_source(image, signed=signed), low_hu, high_hu, image)


def _encode_frame(hu: np.ndarray, padding: np.ndarray, image: Image, scale: Scale) -> tuple[np.ndarray, FrameSummary]:
    stored = scale.quantize_image(hu)
    padding_range_hu = get_padding_range_hu(image)
    padding_range = quantize_padding_range(padding_range_hu, scale)
    if padding_range and padding_range_hu and not overlaps_tissue_range(padding_range_hu):
        avoid_padding_value(stored, padding, padding_range)
    return stored, FrameSummary(scale, int(stored.min()), int(stored.max()), padding_range)
