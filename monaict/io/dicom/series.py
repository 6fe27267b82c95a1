"""A DICOM series, read one image at a time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from monaict.io.archive import get_file_version, path_exists
from monaict.io.dicom.header import Image
from monaict.io.dicom.pixels import decode_frame
from monaict.io.geometry import View
from monaict.io.hounsfield import find_hu_violation
from monaict.io.padding import find_padding
from monaict.io.series import Series
from monaict.utils.errors import MonaictError

_LOSSY_PADDING_TOLERANCE_HU = 50.0


def rescale_to_hu(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if slope.is_integer() and intercept.is_integer() and stored.itemsize <= 2:  # exact in float32, and faster
        return stored.astype(np.float32) * np.float32(slope) + np.float32(intercept)
    return (stored * slope + intercept).astype(np.float32)


def get_padding_range_hu(image: Image) -> tuple[float, float] | None:
    if image.padding_range is None:
        return None
    low, high = sorted(rescale_to_hu(np.array(image.padding_range), image.slope, image.intercept).tolist())
    return low, high


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DicomSeries(Series):
    images: tuple[Image, ...]
    view: View

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(image.path for image in self.images))

    def _read_slice(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image = self.images[index]
        if image.has_ambiguous_units and self._hu_violation:
            raise MonaictError(f"{image.path} {self._hu_violation}.")
        hu = _read_hu(image)
        tolerance_hu = _LOSSY_PADDING_TOLERANCE_HU if image.is_lossy else 0.0
        padding = find_padding(hu, tagged_hu=get_padding_range_hu(image), tolerance_hu=tolerance_hu)
        return self.view.apply(hu), self.view.apply(padding)

    @cached_property
    def _hu_violation(self) -> str | None:
        """If the header does not determine the units, the values of the middle image do."""
        return find_hu_violation(_read_hu(self.images[len(self.images) // 2]))


def _read_hu(image: Image) -> np.ndarray:
    if not path_exists(image.path) or get_file_version(image.path) != image.file_version:
        raise MonaictError(f"{image.path} changed while it was in use; run again once the export has finished.")
    stored = decode_frame(image.path, image.location, image.pixel_format, image.frame_index)
    return rescale_to_hu(stored, image.slope, image.intercept)
