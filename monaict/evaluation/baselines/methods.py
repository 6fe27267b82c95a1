"""Each baseline maps one slice in HU, and the noise SD that it should assume, to one slice in HU."""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
from skimage.restoration import denoise_nl_means

from monaict.evaluation.baselines.ksvd import denoise_ksvd
from monaict.simulation.tv_pocs import tv_pocs_from_fbp

Baseline = Callable[[np.ndarray, float], np.ndarray]


def denoise_tv_pocs(hu: np.ndarray, sigma_hu: float) -> np.ndarray:
    """The data term is the image's own projections, since scanners do not export theirs."""
    return tv_pocs_from_fbp(hu, weight_hu=0.2 * sigma_hu)


def denoise_non_local_means(hu: np.ndarray, sigma_hu: float) -> np.ndarray:
    return denoise_nl_means(hu, patch_size=5, patch_distance=6, h=0.8 * sigma_hu, sigma=sigma_hu, preserve_range=True)


def denoise_bm3d(hu: np.ndarray, sigma_hu: float) -> np.ndarray:
    """The package's licence is non-commercial, so monaict never installs it."""
    import bm3d

    return bm3d.bm3d(hu, sigma_hu)


BASELINES: dict[str, Baseline] = {
    "TV-POCS": denoise_tv_pocs,
    "K-SVD": denoise_ksvd,
    "Non-local means": denoise_non_local_means,
    "BM3D": denoise_bm3d,
}


def is_installed(name: str) -> bool:
    return name != "BM3D" or find_spec("bm3d") is not None
