"""Visual information fidelity (VIF; Sheikh and Bovik, 2006) in the pixel domain, from TorchMetrics."""

import math

import numpy as np

from monaict.evaluation.image_metrics import Window

_MIN_SIDE_PX = 41
_GRAY_LEVELS = 255


def compute_vif(image: np.ndarray, reference: np.ndarray, window: Window, *, where: np.ndarray | None = None) -> float:
    """Return the VIF of one slice in HU, or NaN if it is smaller than 41 pixels or `reference` is constant.

    `window` is mapped to 8-bit gray levels, for which the metric's visual noise variance is defined. Pixels outside
    the mask `where` are set to black in both images.
    """
    if min(image.shape) < _MIN_SIDE_PX:
        return math.nan
    # Deferred, so that an evaluation without a reference does not load torch.
    import torch
    from torchmetrics.functional.image import visual_information_fidelity

    levels = np.clip((np.stack([image, reference]) - window.low_hu) / window.width_hu, 0, 1) * _GRAY_LEVELS
    levels *= True if where is None else where
    if levels[1].min() == levels[1].max():
        return math.nan
    # Centring limits the cancellation in float32 variances.
    prediction, target = torch.from_numpy((levels - _GRAY_LEVELS / 2).astype(np.float32))[:, None, None]
    return float(visual_information_fidelity(prediction, target))
