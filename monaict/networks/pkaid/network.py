"""Both networks of PKAID-Net, with their padding and corrections."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from monaict.networks.pkaid.correction import LowFrequencyCorrection, TextureRetention
from monaict.networks.pkaid.denoisers import OctaveBandDenoiser, ResidualDenoiser
from monaict.networks.pkaid.mixing import AdaptiveSliceMixer
from monaict.utils.errors import MonaictError


class PKAIDNet(nn.Module):
    """Maps HU to HU. Before training, it returns its image exactly.

    The input is (batch, channels, rows, columns). Its channels are the image and, optionally, its raw 70 keV prior.
    With `context_slices` = c > 0 it may also be (batch, channels, 2c + 1, rows, columns), with the slice to denoise at
    index c and a copy of that slice for each neighbour that does not exist. The output is (batch, 1, rows, columns).

    Args:
        widths: channels of each U-Net, from the top level to the bottom.
        bands: octave bands that each image is split into (see `OctaveBandDenoiser`). With 0 the U-Nets read plain HU.
        low_pass_sigma: in evaluation, detail coarser than this Gaussian (in pixels) is restored from the input.
            0 disables `LowFrequencyCorrection`.
        anchor_hu: finer detail is restored too, while that adds less noise than this.
        use_prior: if false, there is only the one-channel network, and a prior is ignored.
        context_slices: adjacent slices read on each side. The result does not depend on their direction.
        mixing_threshold: if positive, `AdaptiveSliceMixer` averages the context before the U-Nets read it.
        use_prior_residual: also read the noise removed from the prior, which the image partly shares.
        band_limit: the largest value of a band, in units of the noise level, that enters the correction. The error at
            an edge is then bounded by the noise and does not grow with the contrast. 0 means no limit.
        edge_ratio: see `LowFrequencyCorrection`.
        texture_fraction: in evaluation, the fraction of the removed noise that is retained at low noise levels.
        texture_cutoff_hu: the noise SD at which the retained fraction is halved (see `TextureRetention`).
    """

    def __init__(
        self,
        *,
        widths: Sequence[int] = (16, 32, 48, 64, 64),
        bands: int = 5,
        low_pass_sigma: float = 10.0,
        anchor_hu: float = 10.0,
        use_prior: bool = True,
        context_slices: int = 0,
        mixing_threshold: float = 0.0,
        use_prior_residual: bool = False,
        band_limit: float = 0.0,
        edge_ratio: float = 9.0,
        texture_fraction: float = 0.0,
        texture_cutoff_hu: float = 180.0,
    ) -> None:
        super().__init__()
        if len(widths) != 5 or min(widths) < 1 or not (bands == 0 or 2 <= bands <= 7):
            raise MonaictError(f"PKAID-Net needs five widths and 0 or 2 to 7 bands, got {list(widths)} and {bands}.")
        if not (isinstance(context_slices, int) and 0 <= context_slices <= 8):
            raise MonaictError(f"context_slices must be an integer from 0 to 8, got {context_slices}.")
        if not (0 <= texture_fraction < 1 and texture_cutoff_hu > 0 and band_limit >= 0 and edge_ratio >= 0):
            raise MonaictError(
                "Expected 0 <= texture_fraction < 1, texture_cutoff_hu > 0, band_limit >= 0 and edge_ratio >= 0, "
                f"got {texture_fraction}, {texture_cutoff_hu}, {band_limit} and {edge_ratio}."
            )
        self.settings: dict[str, Any] = {
            "widths": list(widths),
            "bands": bands,
            "low_pass_sigma": low_pass_sigma,
            "anchor_hu": anchor_hu,
            "use_prior": use_prior,
        }
        extensions = {
            "context_slices": context_slices,
            "mixing_threshold": mixing_threshold,
            "use_prior_residual": use_prior_residual,
            "band_limit": band_limit,
            "edge_ratio": edge_ratio,
            "texture_fraction": texture_fraction,
            "texture_cutoff_hu": texture_cutoff_hu,
        }
        # The model hash covers the settings, so a network that uses no extension lists only those of bundle format 1.
        if any(value != (PKAIDNet.__init__.__kwdefaults__ or {})[name] for name, value in extensions.items()):
            self.settings |= extensions
        self.context_slices = context_slices

        def create_stage(*, use_prior: bool) -> nn.Module:
            inputs = {"use_prior": use_prior, "use_context": context_slices > 0}
            if not bands:
                return ResidualDenoiser(widths, **inputs)
            return OctaveBandDenoiser(
                widths, **inputs, use_prior_residual=use_prior_residual, bands=bands, band_limit=band_limit
            )

        self.mixer = AdaptiveSliceMixer(mixing_threshold) if context_slices and mixing_threshold > 0 else None
        self.single = create_stage(use_prior=False)
        self.guided = create_stage(use_prior=True) if use_prior else None
        self.anchor = (
            LowFrequencyCorrection(low_pass_sigma, anchor_hu, edge_ratio=edge_ratio) if low_pass_sigma else None
        )
        self.texture = TextureRetention(texture_fraction, texture_cutoff_hu) if texture_fraction else None

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        return self._denoise_batch(hu, False)

    def denoise_all(self, hu: torch.Tensor) -> torch.Tensor:
        """Return the denoised image and, as a second channel, the denoised prior, both without retained texture.

        A third input channel, if any, guides the image in place of the denoised prior, as in the paper's training.
        """
        return self._denoise_batch(hu, True)

    def _denoise_batch(self, hu: torch.Tensor, for_training: bool) -> torch.Tensor:
        rows, columns, c = hu.shape[-2], hu.shape[-1], self.context_slices
        if hu.dim() == 5 and hu.shape[2] != 2 * c + 1:
            raise ValueError(f"context_slices={c} requires {2 * c + 1} slices, got {hu.shape[2]}")
        right, bottom = (columns + 15) // 16 * 16 - columns, (rows + 15) // 16 * 16 - rows
        hu = functional.pad(hu, [0, right, 0, bottom, 0, 0] if hu.dim() == 5 else [0, right, 0, bottom], "replicate")
        noisy = hu[:, :, c] if hu.dim() == 5 else hu
        mixed = noisy
        if self.mixer is not None and hu.dim() == 5:
            mixed = self.mixer(hu[:, :2])
        image = self._append_context(mixed[:, :1], hu[:, 0])
        if self.guided is None or hu.shape[1] == 1:
            denoised = [self.single(image)]
        else:
            prior = self.single(self._append_context(mixed[:, 1:2], hu[:, 1]))
            guide = prior.detach() if hu.shape[1] == 2 else noisy[:, 2:]
            denoised = [self.guided(torch.cat([image[:, :1], guide, image[:, 1:]], dim=1), mixed[:, 1:2])]
            if for_training:
                denoised.append(prior)
        outputs = [self._restore_detail(noisy[:, i : i + 1], x, not for_training) for i, x in enumerate(denoised)]
        # A slice would make torch.export guard on whether the crop is contiguous, that is, on the image size.
        row_indices, column_indices = torch.arange(rows, device=hu.device), torch.arange(columns, device=hu.device)
        return torch.cat(outputs, dim=1).index_select(2, row_indices).index_select(3, column_indices)

    def _append_context(self, centre: torch.Tensor, stack: torch.Tensor) -> torch.Tensor:
        """Append the two context channels of a stage's input. `stack` is one channel, with or without a slice axis."""
        c = self.context_slices
        if c == 0:
            return centre
        if stack.dim() == 3:
            return torch.cat([centre, torch.zeros_like(centre), torch.zeros_like(centre)], dim=1)
        differences = torch.cat([stack[:, :c], stack[:, c + 1 :]], dim=1) - centre
        near = differences[:, c - 1 : c + 1].sum(1, keepdim=True) / 3
        return torch.cat([centre, near, differences.sum(1, keepdim=True) / (2 * c + 1)], dim=1)

    def _restore_detail(self, noisy: torch.Tensor, denoised: torch.Tensor, retain_texture: bool) -> torch.Tensor:
        if self.anchor is not None and not self.training:
            denoised = denoised + self.anchor(noisy - denoised, denoised)
        if self.texture is not None and retain_texture and not self.training:
            denoised = denoised + self.texture(noisy - denoised)
        return denoised
