"""RED-CNN's default loss."""

import torch
from torch import nn

from monaict.losses.image_losses import LogMSELoss
from monaict.networks.low_pass import LowPass

_MIN_NOISE_HU = 0.15
_LESION_SCALE_PX = 1.5
# Keeping faint specks takes some kurtosis. This much is half the limit of `monaict qa`.
_FREE_KURTOSIS = 0.25


class FidelityLoss(LogMSELoss):
    """`LogMSELoss`, with three terms against the faults of a network that only minimises its error.

    The prediction is (batch, view, 1, rows, columns), with the four views of `RandLesionPerturbationd`.

    Args:
        linearity: the weight of the penalty on a faint lesion's effect depending on the noise around it. Such a
            network keeps a lesion where chance makes it look real and smooths it away elsewhere, which lowers its
            detectability. The penalty is that dependence's mean square over the noise's, at the scale of lesions.
        speck_weight: the squared error counts `1 + speck_weight * speck_mask` times.
        kurtosis_weight: the weight of the kurtosis that the output has beyond the noise's, in `uniform` samples. Noise
            peaks that are kept as if they were specks raise it.
    """

    batch_keys = ("noise", "speck_mask", "uniform")
    """The entries of a batch that `forward` takes as keyword arguments."""

    def __init__(
        self,
        *,
        linearity: float,
        speck_weight: float = 0.0,
        kurtosis_weight: float = 0.0,
        floor_hu: float = 1.0,
        border: int = 0,
    ) -> None:
        super().__init__(floor_hu=floor_hu, border=border)
        self.linearity, self.speck_weight, self.kurtosis_weight = linearity, speck_weight, kurtosis_weight
        self.low_pass = LowPass(_LESION_SCALE_PX)

    def forward(  # type: ignore[override]
        self,
        prediction: torch.Tensor,
        label: torch.Tensor,
        *,
        noise: torch.Tensor,
        speck_mask: torch.Tensor,
        uniform: torch.Tensor,
    ) -> torch.Tensor:
        plain, perturbed, other, other_perturbed = prediction.unbind(1)
        self.low_pass.to(label.device)
        dependence_power, noise_power = (
            self.compute_mean_square(self.low_pass(image))
            for image in ((perturbed - plain) - (other_perturbed - other), noise)
        )
        weighted_error = (plain - label) * (1 + self.speck_weight * speck_mask).sqrt()
        excess_kurtosis = (self._compute_kurtosis(plain) - self._compute_kurtosis(noise) - _FREE_KURTOSIS).relu()
        return (
            super().forward(weighted_error, torch.zeros_like(label))
            + self.linearity * (dependence_power / (noise_power + _MIN_NOISE_HU**2)).mean()
            + self.kurtosis_weight * (uniform.view(-1, 1) * excess_kurtosis.log1p()).mean()
        )

    def _compute_kurtosis(self, images: torch.Tensor) -> torch.Tensor:
        images = nn.functional.pad(images, [-self.border] * 4)
        squares = (images - images.mean((2, 3), keepdim=True)).square()
        return (squares / (squares.mean((2, 3), keepdim=True) + _MIN_NOISE_HU**2)).square().mean((2, 3))
