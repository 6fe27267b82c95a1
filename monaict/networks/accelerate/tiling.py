"""Running a network on one tile of its input at a time, so that memory does not grow with the batch or the image."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import torch
from torch import nn

from monaict.networks.pkaid import OctaveBandDenoiser, ResidualDenoiser
from monaict.networks.redcnn import KERNEL_SIZE, RedCNN

# The maximum pixel count of a tile, for 96 channels. On a CPU, a 512x512 slice with its border is one tile. A U-Net is
# narrower, and its tiles have four times as many pixels.
CPU_PIXELS, GPU_PIXELS = 600**2, 1200**2
# Receptive field radii of PKAID-Net's components, rounded up to the cell size of the U-Net's coarsest level.
_UNET_CELL_PX, _UNET_HALO_PX, _NOISE_LEVEL_HALO_PX = 16, 112, 48


def get_redcnn_halo(network: RedCNN) -> int:
    """Return the receptive field radius of RED-CNN's layers, in pixels."""
    return network.depth * (KERNEL_SIZE - 1)


def get_denoiser_halo(denoiser: nn.Module) -> int:
    """Return an upper bound on the receptive field radius of one of PKAID-Net's two denoisers, in pixels."""
    return _UNET_HALO_PX + max(2 ** getattr(denoiser, "bands", 0), _NOISE_LEVEL_HALO_PX)


def _split_axis(size: int, max_length: int, halo_px: int, alignment_px: int) -> list[tuple[slice, slice, slice]]:
    """Return each tile's input range, the valid range of its output, and that range in the whole output."""
    interior = size - 2 * halo_px
    tile_count = max(1, math.ceil(interior / max(max_length - 2 * halo_px, halo_px)))
    boundaries = [(halo_px + i * interior // tile_count) // alignment_px * alignment_px for i in range(1, tile_count)]
    ranges = []
    for start, stop in pairwise([0, *boundaries, size]):
        offset = max(0, start - halo_px)
        ranges.append((slice(offset, stop + halo_px), slice(start - offset, stop - offset), slice(start, stop)))
    return ranges


def run_tiled(
    function: Callable[[torch.Tensor], torch.Tensor],
    x: torch.Tensor,
    *,
    max_pixels: int,
    halo_px: int,
    alignment_px: int = 1,
) -> torch.Tensor:
    """Return `function(x)`, whose receptive field radius is `halo_px`, from tiles aligned to `alignment_px`.

    The tiles overlap by the halo, so there is no seam. Tiling saves no memory while gradients are recorded.
    """
    batch_size, _, rows, columns = x.shape
    if torch.is_grad_enabled() or torch.jit.is_tracing() or batch_size * rows * columns <= max_pixels:
        return function(x)
    chunk_size = max(1, max_pixels // (rows * columns))
    max_rows = max(math.isqrt(max_pixels), max_pixels // columns)
    row_ranges = _split_axis(rows, max_rows, halo_px, alignment_px)
    column_ranges = _split_axis(columns, max_pixels // min(rows, max_rows), halo_px, alignment_px)
    output = None
    for i, (rows_in, rows_valid, rows_out), (columns_in, columns_valid, columns_out) in product(
        range(0, batch_size, chunk_size), row_ranges, column_ranges
    ):
        tile = function(x[i : i + chunk_size, :, rows_in, columns_in])
        output = tile.new_empty(batch_size, tile.shape[1], rows, columns) if output is None else output
        output[i : i + chunk_size, :, rows_out, columns_out] = tile[:, :, rows_valid, columns_valid]
    assert output is not None
    return output


class TiledRedCNN(RedCNN):
    def encode_decode(self, x: torch.Tensor) -> torch.Tensor:
        max_pixels = (GPU_PIXELS if x.is_cuda else CPU_PIXELS) * 96 // max(self.settings["channels"], 96)
        return run_tiled(super().encode_decode, x, max_pixels=max_pixels, halo_px=get_redcnn_halo(self))


class TiledDenoiserMixin(nn.Module):
    def forward(self, images: torch.Tensor, raw_prior: torch.Tensor | None = None) -> torch.Tensor:
        forward, channel_count = super().forward, images.shape[1]
        if self.training:  # Batch normalization needs the whole batch.
            return forward(images, raw_prior)
        return run_tiled(
            lambda x: forward(x[:, :channel_count], None if raw_prior is None else x[:, channel_count:]),
            images if raw_prior is None else torch.cat([images, raw_prior], dim=1),
            max_pixels=4 * (GPU_PIXELS if images.is_cuda else CPU_PIXELS),
            halo_px=get_denoiser_halo(self),
            alignment_px=_UNET_CELL_PX,
        )


class TiledResidualDenoiser(TiledDenoiserMixin, ResidualDenoiser):
    pass


class TiledOctaveBandDenoiser(TiledDenoiserMixin, OctaveBandDenoiser):
    pass


MODULE_REPLACEMENTS: dict[type, type] = {
    RedCNN: TiledRedCNN,
    ResidualDenoiser: TiledResidualDenoiser,
    OctaveBandDenoiser: TiledOctaveBandDenoiser,
}
