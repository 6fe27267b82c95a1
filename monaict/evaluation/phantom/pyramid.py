"""An image at successively halved resolutions, with the gradient and the noise level of each."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

MIN_SOLID_HU = -500.0
MIN_PIXEL_MM, _MAX_PIXEL_MM = 0.4, 6.0
_MIN_SIZE_PX = 12
# For white noise of unit SD, the SD of one component of the gradient after a Gaussian blur of one pixel.
_GRADIENT_GAIN = 1 / math.sqrt(8 * math.pi)
# A low quantile of the Rayleigh distribution is insensitive to edges that cover much of the phantom.
_NOISE_QUANTILE = 0.3
_MIN_GRADIENT_SD_HU = 0.04


@dataclass(frozen=True)
class Level:
    """An image binned by `factor`.

    Attributes:
        gradient: in HU per binned pixel after a blur of one binned pixel, as row + 1j * column.
        solid: the mask of material, as opposed to air or lung.
        gradient_sd: the SD of the noise in each component of `gradient`.
    """

    image: np.ndarray
    factor: int
    pixel_mm: float
    gradient: np.ndarray
    solid: np.ndarray
    gradient_sd: float

    @property
    def white_noise_sd_hu(self) -> float:
        """The pixel SD of the white noise that has the same power as the image's noise at this scale."""
        return self.gradient_sd / _GRADIENT_GAIN

    def convert_to_mm(self, index: np.ndarray) -> np.ndarray:
        """Convert binned pixel indices to millimetres from the centre of the first unbinned pixel."""
        return (index + 0.5 - 0.5 / self.factor) * self.pixel_mm


def build_pyramid(image: np.ndarray, pixel_mm: float) -> list[Level]:
    """Return the levels of `image`, finest first. The finest is binned if `pixel_mm` is below `MIN_PIXEL_MM`."""
    factor = math.ceil(MIN_PIXEL_MM / pixel_mm)
    image, levels = bin_image(np.asarray(image, np.float32), factor), list[Level]()
    while not levels or (factor * pixel_mm <= _MAX_PIXEL_MM and min(image.shape) >= _MIN_SIZE_PX):
        rows, columns = (ndimage.gaussian_filter(image, 1, order, truncate=3) for order in ((1, 0), (0, 1)))
        gradient, solid = rows + 1j * columns, ndimage.uniform_filter(image, 3) > MIN_SOLID_HU
        magnitude = np.quantile(np.abs(gradient[solid]), _NOISE_QUANTILE) if solid.any() else 0
        gradient_sd = max(float(magnitude) / math.sqrt(-2 * math.log(1 - _NOISE_QUANTILE)), _MIN_GRADIENT_SD_HU)
        levels.append(Level(image, factor, factor * pixel_mm, gradient, solid, gradient_sd))
        image, factor = bin_image(image, 2), 2 * factor
    return levels


def bin_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the means of `factor` x `factor` blocks. Incomplete blocks are dropped."""
    row_count, column_count = (length // factor for length in image.shape)
    rows = image[: row_count * factor, : column_count * factor].reshape(row_count, factor, -1).mean(axis=1)
    return np.mean([rows[:, offset::factor] for offset in range(factor)], axis=0)
