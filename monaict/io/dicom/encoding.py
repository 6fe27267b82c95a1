"""Quantize HU to 16-bit stored values, without clipping or overflow."""

import math
from typing import NamedTuple, Self

import numpy as np

from monaict.io.dicom.codes import format_decimal
from monaict.io.dicom.header import Image


class Scale(NamedTuple):
    """HU = stored * slope + intercept."""

    slope: float = 1.0
    intercept: float = 0.0
    signed: bool = True

    @classmethod
    def from_source(cls, source: Image, *, signed: bool = True) -> Self:
        """A scale with steps of at most 1 HU that represents every source value, with its intercept if possible."""
        scale = cls(float(format_decimal(abs(source.slope) / math.ceil(abs(source.slope)))), source.intercept, signed)
        low, high = sorted(value * source.slope + source.intercept for value in source.pixel_format.stored_range)
        if not scale.can_represent(low, high) and scale.center_on(0).can_represent(low, high):
            return scale.center_on(0)
        return scale

    @property
    def stored_range(self) -> tuple[int, int]:
        return (-32768, 32767) if self.signed else (0, 65535)

    @property
    def value_representation(self) -> str:
        """The VR of the attributes that hold stored values."""
        return "SS" if self.signed else "US"

    def quantize_value(self, hu: float) -> int:
        return round((hu - self.intercept) / self.slope)

    def quantize_image(self, hu: np.ndarray) -> np.ndarray:
        if self.slope == 1 and self.intercept.is_integer():
            stored = np.rint(hu) - self.intercept
        else:
            stored = np.rint((hu.astype(float) - self.intercept) / self.slope)
        return stored.astype("<i2" if self.signed else "<u2")

    def can_represent(self, low_hu: float, high_hu: float) -> bool:
        minimum, maximum = self.stored_range
        return self.quantize_value(low_hu) >= minimum and self.quantize_value(high_hu) <= maximum

    def center_on(self, hu: float) -> Self:
        """Shift the intercept by whole steps, so that `hu` is in the middle of the stored range."""
        step_count = math.floor((hu - self.intercept) / self.slope + 0.25) - (0 if self.signed else 32768)
        return self._replace(intercept=float(format_decimal(self.intercept + step_count * self.slope)))


def fit_scale(scale: Scale, low_hu: float, high_hu: float, source: Image | None = None) -> Scale:
    """`scale`, with its intercept shifted if it cannot represent the range.

    The slope grows only if the range exceeds 65,536 steps: first to the source's slope, then by doubling.
    """
    while not scale.can_represent(low_hu, high_hu):
        scale = scale.center_on((low_hu + high_hu + scale.slope) / 2)
        if scale.can_represent(low_hu, high_hu):
            break
        if source and abs(source.slope) > scale.slope:
            scale = scale._replace(slope=abs(source.slope), intercept=source.intercept)
        else:
            scale = scale._replace(slope=2 * scale.slope)
    return scale


def quantize_padding_range(padding_range_hu: tuple[float, float] | None, scale: Scale) -> tuple[int, int] | None:
    if padding_range_hu is None or not scale.can_represent(*padding_range_hu):
        return None
    return scale.quantize_value(padding_range_hu[0]), scale.quantize_value(padding_range_hu[1])


def avoid_padding_value(stored: np.ndarray, padding: np.ndarray, padding_range: tuple[int, int]) -> None:
    """Shift by one step any tissue pixel that equals the padding value, which viewers would blank."""
    value, limit = padding_range
    if value == limit:
        stored[(stored == value) & ~padding] = value + 1 if value < np.iinfo(stored.dtype).max else value - 1
