"""The denoising stages of PKAID-Net. Tensors are (batch, channels, rows, columns) in HU.

The channels of `images` are the slice, then its denoised prior if the stage uses one, and then, if the stage uses
adjacent slices, two averages along z minus the slice: over three slices, and over the whole context.
"""

from collections.abc import Sequence

import torch
from torch import nn

from monaict.networks.pkaid.bands import (
    compute_octave_bands,
    estimate_local_magnitude,
    smooth_binomial,
    upsample_blocks,
)
from monaict.networks.pkaid.unet import UNet


class ResidualDenoiser(nn.Module):
    """A U-Net on scaled HU that predicts a correction: the paper's network."""

    def __init__(self, widths: Sequence[int], *, use_prior: bool, use_context: bool) -> None:
        super().__init__()
        self.unet = UNet(1 + use_prior + 2 * use_context, 1, widths)

    def forward(self, images: torch.Tensor, raw_prior: torch.Tensor | None = None) -> torch.Tensor:
        return images[:, :1] + 1000 * self.unet(images / 1000).float()


class OctaveBandDenoiser(nn.Module):
    """A U-Net whose input is octave bands in units of the local noise, and whose output is a weight for each band.

    No CT number reaches the U-Net, so scaling or shifting the input scales or shifts the output alike. One set of
    weights then serves every noise level and energy, and cannot learn a tissue's typical CT number.

    The arguments are those of `PKAIDNet`.
    """

    gains: torch.Tensor

    def __init__(
        self,
        widths: Sequence[int],
        *,
        use_prior: bool,
        use_context: bool,
        use_prior_residual: bool,
        bands: int,
        band_limit: float,
    ) -> None:
        super().__init__()
        self.bands, self.band_limit = bands, float(band_limit or "inf")
        self.use_context, self.use_prior_residual = use_context, use_prior and use_prior_residual
        source_count = 1 + use_prior + self.use_prior_residual + 3 * use_context
        self.unet = UNet(source_count * bands, source_count * bands + 1, widths)
        # Noise falls by half or more with each octave, so coarse bands are amplified to match.
        gains = 2.0 ** (torch.arange(bands).repeat(source_count) - 1)
        self.register_buffer("gains", gains.view(1, -1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor, raw_prior: torch.Tensor | None = None) -> torch.Tensor:
        image = images[:, :1]
        level = self.estimate_noise_level(image)
        sources, levels = [image], [level]
        if raw_prior is not None:
            sources.append(images[:, 1:2])
            levels.append(self.estimate_noise_level(raw_prior))
            if self.use_prior_residual:
                sources.append(raw_prior - images[:, 1:2])
        if self.use_context:
            sources += [images[:, -2:-1], images[:, -1:], image + images[:, -1:]]
        levels += [level] * (len(sources) - len(levels))
        bands = self.compute_scaled_bands(sources, levels)
        head = self.unet(self.compute_asinh(bands)).float()
        # The slice's own bands are subtracted with weights that saturate at 1, which cancels their noise exactly.
        removed = self.sum_weighted_bands(torch.tanh(4 * head[:, 1 : self.bands + 1]), bands, 0)
        added = self.sum_weighted_bands(head[:, self.bands + 1 :], bands, self.bands) if len(sources) > 1 else None
        correction = head[:, :1] / 8 - removed
        return image + level * (correction if added is None else correction + added)

    def estimate_noise_level(self, image: torch.Tensor) -> torch.Tensor:
        """Return a smooth map in HU that is proportional to the noise: the local magnitude of the two finest bands."""
        return upsample_blocks(estimate_local_magnitude(image - self.smooth_image(self.smooth_image(image, 1), 2)))

    def smooth_image(self, image: torch.Tensor, step: int) -> torch.Tensor:
        return smooth_binomial(image, step)

    def compute_scaled_bands(self, sources: list[torch.Tensor], levels: list[torch.Tensor]) -> torch.Tensor:
        """Return the octave bands of each one-channel source, divided by its level and multiplied by `gains`."""
        bands = compute_octave_bands(torch.cat(sources, dim=1), self.bands)
        return bands / torch.cat(levels, dim=1).repeat_interleave(self.bands, dim=1) * self.gains

    def compute_asinh(self, x: torch.Tensor) -> torch.Tensor:
        """Linear for noise and logarithmic for strong edges. The formula is several times faster than `torch.asinh`."""
        return x.sign() * (x.abs() + (x.square() + 1).sqrt()).log()

    def sum_weighted_bands(self, weights: torch.Tensor, bands: torch.Tensor, start: int) -> torch.Tensor:
        """Sum `weights` times the channels of `bands` from `start`, clamped to `band_limit`, without `gains`."""
        stop = start + weights.shape[1]
        limited = bands[:, start:stop].clamp(-self.band_limit, self.band_limit) / self.gains[:, start:stop]
        return (weights * limited).sum(1, keepdim=True)
