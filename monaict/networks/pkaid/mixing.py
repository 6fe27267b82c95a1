"""Adaptive averaging along z, ahead of the U-Nets."""

import torch
from torch import nn
from torch.nn import functional

from monaict.networks.pkaid.bands import estimate_local_magnitude, smooth_binomial, upsample_blocks


class AdaptiveSliceMixer(nn.Module):
    """Returns a weighted mean of a context stack, whose weights fall linearly with the distance from its centre.

    A neighbour's weight also falls to zero where its difference from the centre exceeds the noise, at any of three
    scales and in any channel. An object in one slice therefore does not spread to the next.

    Args:
        threshold: the local RMS difference, in units of its typical magnitude, at which a neighbour's weight is halved.
        min_noise_hu: the magnitude of the image's finest band at which all weights are halved. Far below it nothing
            is averaged, since anatomy can then fill the region from which the noise is estimated.
    """

    def __init__(self, threshold: float, min_noise_hu: float = 40.0) -> None:
        super().__init__()
        self.threshold, self.min_noise_hu = float(threshold), min_noise_hu

    def forward(self, stack: torch.Tensor) -> torch.Tensor:
        """Map (batch, channels, slices, rows, columns), with rows and columns in multiples of 16, to 4-D."""
        batch, channel_count, slice_count, rows, columns = stack.shape
        c = slice_count // 2
        centre = stack[:, :, c]
        differences = torch.cat([stack[:, :, :c], stack[:, :, c + 1 :]], dim=2) - centre[:, :, None]
        # The weights are smooth, so they are computed at half the resolution.
        fine = functional.avg_pool2d(differences.reshape(-1, 1, rows, columns), 2)
        medium = smooth_binomial(fine, 1)
        scores = [self._score_difference(x) for x in (fine, medium, smooth_binomial(medium, 2))]
        score = torch.maximum(torch.maximum(scores[0], scores[1]), scores[2])
        score = score.reshape(batch, channel_count, 2 * c, rows // 2, columns // 2).amax(1)
        weights = 1 / (1 + (smooth_binomial(smooth_binomial(score, 1), 2) / self.threshold**2).square().square())
        # A missing neighbour is a copy of the centre, and must not add to the centre's weight.
        exists = fine.abs().reshape(batch, channel_count, 2 * c, -1)[:, 0].amax(2) > 0
        taper = torch.arange(1, c + 1, device=stack.device) / c
        weights = weights * (torch.cat([taper, taper.flip(0)]) * exists)[:, :, None, None]
        image = centre[:, :1]
        noise = (estimate_local_magnitude(image - smooth_binomial(image, 1)) / self.min_noise_hu).square().square()
        weights = functional.interpolate(weights, scale_factor=2.0, mode="bilinear")
        weights = weights * upsample_blocks(noise / (1 + noise))
        return centre + (weights[:, None] * differences).sum(2) / (1 + weights.sum(1, keepdim=True))

    def _score_difference(self, difference: torch.Tensor) -> torch.Tensor:
        return (difference / upsample_blocks(estimate_local_magnitude(difference))).square()
