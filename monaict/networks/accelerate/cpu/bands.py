"""CPU kernels for the array operations of PKAID-Net's `OctaveBandDenoiser`, in evaluation.

Bands are stored channels-last, as the accelerated U-Net reads them. A line is one row of one image of the batch.
"""

import numpy as np
import torch

from monaict.networks.accelerate.cpu.functions import compute_asinh
from monaict.networks.accelerate.cpu.low_pass import blur_images
from monaict.networks.accelerate.cpu.module import AcceleratedModule, convert_to_array, convert_to_tensor
from monaict.networks.accelerate.tiling import TiledDenoiserMixin
from monaict.networks.pkaid import OctaveBandDenoiser
from monaict.utils.jit import compile_kernel
from monaict.utils.simd import LANES, claim_job, get_address, load_masked, store_masked

_BINOMIAL_TAPS = np.array([0.25, 0.5, 0.25], np.float32)


@compile_kernel
def _write_scaled_bands(
    counter: np.ndarray,
    line_count: int,
    scratch: np.ndarray,
    pyramids: np.ndarray,
    levels: np.ndarray,
    gains: np.ndarray,
    output: np.ndarray,
) -> None:
    """`pyramids` is (sources, bands + 1, lines, columns): successive blurs, whose differences are the bands."""
    source_count, depth, _, columns = pyramids.shape
    while True:
        line = claim_job(get_address(counter))
        if line >= line_count:
            return
        for source in range(source_count):
            for x in range(columns):
                scratch[x] = np.float32(1) / levels[source, line, x]
            for band in range(depth - 1):
                channel = np.uintp(source * (depth - 1) + band)
                fine, coarse, gain = pyramids[source, band, line], pyramids[source, band + 1, line], gains[channel]
                for x in range(columns):
                    output[line, x, channel] = (fine[x] - coarse[x]) * scratch[x] * gain


@compile_kernel
def _write_asinh(counter: np.ndarray, line_count: int, scratch: np.ndarray, x: np.ndarray, output: np.ndarray) -> None:
    length = x.size // line_count
    while True:
        line = claim_job(get_address(counter))
        if line >= line_count:
            return
        stop = (line + 1) * length
        for i in range(line * length, stop, LANES):
            store_masked(get_address(output) + i, stop - i, compute_asinh(load_masked(get_address(x) + i, stop - i)))


@compile_kernel
def _write_weighted_sum(
    counter: np.ndarray,
    line_count: int,
    scratch: np.ndarray,
    weights: np.ndarray,
    bands: np.ndarray,
    inverse_gains: np.ndarray,
    limit: np.float32,
    output: np.ndarray,
) -> None:
    """`weights` and `bands` are (lines, columns, channels), with any strides."""
    while True:
        line = claim_job(get_address(counter))
        if line >= line_count:
            return
        total = output[line]
        total[:] = 0
        for channel in range(weights.shape[2]):
            for x in range(weights.shape[1]):
                band = min(max(bands[line, x, channel], -limit), limit)
                total[x] += weights[line, x, channel] * inverse_gains[channel] * band


def _view_lines(tensor: torch.Tensor) -> np.ndarray:
    return tensor.permute(0, 2, 3, 1).flatten(0, 1).numpy()


class _KernelBandDenoiser(AcceleratedModule, OctaveBandDenoiser):
    def smooth_image(self, image: torch.Tensor, step: int) -> torch.Tensor:
        if not self.can_use_inference_kernels(image):
            return super().smooth_image(image, step)
        output = self.workspace.allocate_array(*image.shape)
        blur_images(self.workspace, image[:, 0].contiguous().numpy(), _BINOMIAL_TAPS, step, output[:, 0])
        return torch.from_numpy(output)

    def compute_scaled_bands(self, sources: list[torch.Tensor], levels: list[torch.Tensor]) -> torch.Tensor:
        if not self.can_use_inference_kernels(sources[0]) or len(sources) * self.bands != self.gains.numel():
            return super().compute_scaled_bands(sources, levels)
        batch, _, rows, columns = sources[0].shape
        line_count = batch * rows
        pyramids = self.workspace.allocate_array(len(sources), self.bands + 1, batch, rows, columns)
        level_maps = self.workspace.allocate_array(len(sources), batch, rows, columns)
        for index, blurs in enumerate(pyramids):
            blurs[0], level_maps[index] = sources[index][:, 0].numpy(), levels[index][:, 0].numpy()
            for band in range(self.bands):
                blur_images(self.workspace, blurs[band], _BINOMIAL_TAPS, 2**band, blurs[band + 1])
        output = self.workspace.allocate_array(batch, rows, columns, self.gains.numel())
        self.workspace.run_kernel(
            _write_scaled_bands,
            line_count,
            columns,
            pyramids.reshape(len(sources), -1, line_count, columns),
            level_maps.reshape(-1, line_count, columns),
            self.gains.numpy().ravel(),
            output.reshape(line_count, columns, -1),
        )
        return convert_to_tensor(output)

    def compute_asinh(self, x: torch.Tensor) -> torch.Tensor:
        if not self.can_use_inference_kernels(x):
            return super().compute_asinh(x)
        array = convert_to_array(x)
        output = self.workspace.allocate_array(*array.shape)
        self.workspace.run_kernel(_write_asinh, array.shape[0] * array.shape[1], 1, array, output)
        return convert_to_tensor(output)

    def sum_weighted_bands(self, weights: torch.Tensor, bands: torch.Tensor, start: int) -> torch.Tensor:
        if not self.can_use_inference_kernels(weights):
            return super().sum_weighted_bands(weights, bands, start)
        batch, _, rows, columns = weights.shape
        output = self.workspace.allocate_array(batch, 1, rows, columns)
        self.workspace.run_kernel(
            _write_weighted_sum,
            batch * rows,
            1,
            _view_lines(weights),
            _view_lines(bands[:, start:]),
            1 / self.gains.numpy().ravel()[start:],
            np.float32(self.band_limit),
            output.reshape(-1, columns),
        )
        return torch.from_numpy(output)


class AcceleratedBandDenoiser(TiledDenoiserMixin, _KernelBandDenoiser):
    pass
