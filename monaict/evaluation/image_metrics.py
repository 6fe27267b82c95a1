"""PSNR, RMSE and SSIM for each slice, in a stated HU window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from monaict.utils.errors import MonaictError

METRICS = ("psnr_db", "rmse_hu", "ssim")
_SSIM_MARGIN = 5  # Half of the 11-pixel Gaussian window, which is incomplete nearer the border.


@dataclass(frozen=True)
class Window:
    """Both images are clipped to this range, and its width is the peak of PSNR and the data range of SSIM."""

    low_hu: float
    high_hu: float

    @property
    def width_hu(self) -> float:
        return self.high_hu - self.low_hu

    def __str__(self) -> str:
        return f"[{self.low_hu:g}, {self.high_hu:g}] HU"


WINDOWS = {
    "default": Window(-1000, 1000),
    "soft-tissue": Window(-160, 240),
    "lung": Window(-1350, 150),
    "bone": Window(-450, 1050),
    "brain": Window(0, 80),
    "full": Window(-1024, 3072),
}


def parse_window(window: Window | str | Sequence[float]) -> Window:
    """Return the window for a name in `WINDOWS`, a "LOW,HIGH" string or two numbers."""
    if isinstance(window, Window):
        return window
    if isinstance(window, str) and window in WINDOWS:
        return WINDOWS[window]
    try:
        low, high = map(float, window.strip("[]() ").split(",") if isinstance(window, str) else window)
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise MonaictError(f"`window` must be LOW,HIGH in HU or one of {', '.join(WINDOWS)}, got {window!r}.")
    return Window(low, high)


def compute_region_metrics(
    image: np.ndarray, reference: np.ndarray, window: Window, regions: Sequence[np.ndarray], *, ssim: bool = True
) -> np.ndarray:
    """Return `METRICS` of one slice in HU as (regions, metrics), over each mask in `regions`.

    An empty region scores NaN, and one that equals its reference has an infinite PSNR. SSIM is that of Wang et al.
    (2004), with a Gaussian window.
    """
    a, b = (np.clip(x.astype(np.float64), window.low_hu, window.high_hu) - window.low_hu for x in (image, reference))
    squared_error, interior = np.square(a - b), (slice(_SSIM_MARGIN, -_SSIM_MARGIN),) * 2
    ssim_map = np.full(a.shape, np.nan)
    if ssim and a[interior].size:
        from skimage.metrics import structural_similarity

        _, ssim_map = structural_similarity(
            a, b, data_range=window.width_hu, gaussian_weights=True, use_sample_covariance=False, full=True
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse = np.sqrt([squared_error.sum(where=region) / region.sum() for region in regions])
        similarity = [ssim_map[interior].sum(where=region[interior]) / region[interior].sum() for region in regions]
        return np.stack([20 * np.log10(window.width_hu / rmse), rmse, similarity], axis=1)


def slice_metrics(
    image: ArrayLike,
    reference: ArrayLike,
    window: Window | str | Sequence[float] = "default",
    *,
    where: ArrayLike | None = None,
    ssim: bool = True,
) -> dict[str, np.ndarray]:
    """`psnr_db`, `rmse_hu` and `ssim` for each slice of two arrays (..., rows, columns) in HU.

    `where` selects the pixels to score, such as an ROI or all but the padding.
    """
    image, reference, window = np.asarray(image), np.asarray(reference), parse_window(window)
    if image.shape != reference.shape:
        raise MonaictError(f"image has shape {image.shape} and reference {reference.shape}; expected equal shapes.")
    mask = np.broadcast_to(True if where is None else np.asarray(where, dtype=bool), image.shape)
    slice_indices = np.ndindex(image.shape[:-2])
    scores = np.concatenate(
        [compute_region_metrics(image[i], reference[i], window, [mask[i]], ssim=ssim) for i in slice_indices]
    )
    return dict(zip(METRICS if ssim else METRICS[:2], scores.T, strict=False))


def compute_mean_and_sd(values: ArrayLike) -> tuple[float, float]:
    """Return the mean and sample SD of per-slice scores. NaN and infinity are excluded, unless nothing is finite."""
    values = np.asarray(values, dtype=np.float64).ravel()
    finite = values[np.isfinite(values)]
    if not finite.size:
        return next((float(value) for value in values if np.isinf(value)), math.nan), math.nan
    return float(finite.mean()), float(finite.std(ddof=1)) if finite.size > 1 else math.nan
