"""The noise in a real pair, without the systematic differences that a network would otherwise learn."""

import numpy as np
from scipy import ndimage

from monaict.io.scan_field import find_scan_field_rim

_FINE_SIGMA_PX, _COARSE_SIGMA_PX, _REGRESSION_SIGMA_PX = 1.5, 12.0, 1.0
_PADDING_MARGIN_PX = 3


def extract_pair_noise(
    low_dose: np.ndarray,
    full_dose: np.ndarray,
    padding: np.ndarray,
    z_gradient: np.ndarray,
    *,
    pixel_spacing_mm: tuple[float, float],
) -> np.ndarray:
    """Return `low_dose - full_dose` for one (rows, columns) slice, less what is not noise.

    Two reconstructions differ in their padding, along the rim of the scan field, by a fraction of a slice along z,
    and in their shading.

    Args:
        z_gradient: the full dose's change from slice to slice, or zeros if it has no neighbour.
    """
    padding = ndimage.maximum_filter(padding, 2 * _PADDING_MARGIN_PX + 1)
    rim = find_scan_field_rim(low_dose, pixel_spacing_mm) | find_scan_field_rim(full_dose, pixel_spacing_mm)
    interior, difference = ~(rim | padding), np.where(padding, 0, low_dose - full_dose)
    if not interior.any():
        return np.zeros_like(difference)

    gradient, blurred = (ndimage.gaussian_filter(x, _REGRESSION_SIGMA_PX)[interior] for x in (z_gradient, difference))
    gradient -= gradient.mean()
    if (power := gradient @ gradient) > 0:
        difference -= (gradient @ blurred / power) * z_gradient * interior

    fine = _subtract_blur(difference, _FINE_SIGMA_PX)
    limit_hu = 2 * fine[interior].std()
    difference = np.where(rim, _subtract_blur(fine.clip(-limit_hu, limit_hu), _FINE_SIGMA_PX), difference)
    return np.where(padding, 0, _subtract_blur(difference, _COARSE_SIGMA_PX))


def _subtract_blur(image: np.ndarray, sigma_px: float) -> np.ndarray:
    return image - ndimage.gaussian_filter(image, sigma_px)
