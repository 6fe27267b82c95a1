"""PKAID-Net's validation metric."""

import torch
from ignite.metrics import Average

from monaict.losses.noise_relative import compute_patch_errors


class NoiseGainMetric(Average):
    """The mean over patches and channels of the input's MSE over the prediction's, in dB.

    `floor_hu` squared is added to both, so that a patch without noise cannot dominate the mean.
    """

    def __init__(self, *, floor_hu: float = 1.0) -> None:
        def compute_gains(output: dict[str, torch.Tensor]) -> torch.Tensor:
            after, before = compute_patch_errors(output["pred"], output["label"], output["image"])
            return 10 * ((before + floor_hu**2) / (after + floor_hu**2)).log10().reshape(-1, 1)

        super().__init__(output_transform=compute_gains)

    def compute(self) -> float:
        return float(super().compute())
