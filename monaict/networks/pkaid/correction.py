"""The parts of (noisy - denoised) that PKAID-Net adds back in evaluation. Rows and columns are multiples of 8."""

import torch
from torch import nn

from monaict.networks.low_pass import LowPass
from monaict.networks.pkaid.bands import estimate_local_magnitude, smooth_binomial, upsample_blocks

# The SD of normal noise over its mean absolute value.
_SD_PER_MAGNITUDE = 1.25


class LowFrequencyCorrection(nn.Module):
    """Returns the coarse part of the removed image, down to the finest scale that adds little noise.

    Adding it back restores the measured values at those scales, whatever the network's errors. In a low-noise scan
    that covers objects a few pixels wide. In a very noisy scan it is close to a Gaussian blur of `sigma` pixels.

    Args:
        budget_hu, budget_fraction: a scale is restored fully while its noise is below both this many HU and this
            fraction of all the removed noise.
        edge_ratio: if positive, all scales are restored near strong edges: by half where the local detail is this many
            times the noise. It bounds the edge error of a network without `band_limit`, and leaves a rim of noise.
    """

    def __init__(self, sigma: float, budget_hu: float, budget_fraction: float = 0.22, edge_ratio: float = 0.0) -> None:
        super().__init__()
        self.low_pass, self.edge_ratio = LowPass(sigma), float(edge_ratio)
        self.budget_hu, self.budget_fraction = float(budget_hu), budget_fraction

    def forward(self, removed: torch.Tensor, denoised: torch.Tensor) -> torch.Tensor:
        noise = estimate_local_magnitude(removed)
        budget = (self.budget_fraction * noise).clamp(max=self.budget_hu)
        if self.edge_ratio == 0:
            return self._select_coarse_scales(removed, self._blur_interior(removed), budget)
        blurred = smooth_binomial(smooth_binomial(smooth_binomial(denoised, 1), 2), 4)
        detail = smooth_binomial(smooth_binomial((denoised - blurred).abs(), 1), 2).square()
        edge_weight = detail / (detail + upsample_blocks(self.edge_ratio * noise).square())
        at_edges = (removed - self.low_pass(removed)) * edge_weight
        rest = removed - at_edges
        return at_edges + self._select_coarse_scales(rest, self.low_pass(rest), budget)

    def _blur_interior(self, image: torch.Tensor) -> torch.Tensor:
        """Blur without the outermost pixels, whose noise `LowPass` would replicate across half of its kernel."""
        rows, columns = image.shape[2], image.shape[3]
        y, x = torch.arange(rows, device=image.device)[:, None], torch.arange(columns, device=image.device)
        mask = ((y > 0) & (y < rows - 1) & (x > 0) & (x < columns - 1)).to(image.dtype)[None, None]
        return self.low_pass(image * mask) / self.low_pass(mask)

    def _select_coarse_scales(
        self, removed: torch.Tensor, coarsest: torch.Tensor, budget: torch.Tensor
    ) -> torch.Tensor:
        result, fine = coarsest, smooth_binomial(removed, 1)
        for step in [2, 4, 8, 0]:
            coarse = smooth_binomial(fine, step) if step else coarsest
            weight = (budget / estimate_local_magnitude(fine)).clamp(max=1.0).square().square()
            result = result + upsample_blocks(weight) * (fine - coarse)
            fine = coarse
        return result


class TextureRetention(nn.Module):
    """Returns `removed * fraction / (1 + (sd / cutoff_hu) ** 4)`, where `sd` is the local SD of `removed`.

    All frequencies are weighted alike, so the retained noise has the scanner's texture and edges do not ring.
    """

    def __init__(self, fraction: float, cutoff_hu: float) -> None:
        super().__init__()
        self.fraction, self.cutoff_magnitude_hu = float(fraction), cutoff_hu / _SD_PER_MAGNITUDE

    def forward(self, removed: torch.Tensor) -> torch.Tensor:
        relative_noise = estimate_local_magnitude(removed) / self.cutoff_magnitude_hu
        return removed * upsample_blocks(self.fraction / (1 + relative_noise.square().square()))
