"""Separable filters of one-channel images, with neighbouring pixels in the vector lanes."""

import numpy as np
import torch

from monaict.networks.accelerate.cpu.module import AcceleratedModule, is_kernel_compatible
from monaict.networks.accelerate.cpu.workspace import Workspace
from monaict.networks.low_pass import LowPass
from monaict.utils.jit import compile_kernel
from monaict.utils.simd import (
    LANES,
    claim_job,
    get_address,
    load_masked,
    load_vector,
    splat_scalar,
    store_masked,
    store_vector,
)

ROWS_PER_JOB = 16


@compile_kernel
def _blur_rows(
    counter: np.ndarray,
    job_count: int,
    line: np.ndarray,
    images: np.ndarray,
    taps: np.ndarray,
    dilation: int,
    output: np.ndarray,
) -> None:
    batch, rows, columns = images.shape
    radius = taps.size // 2 * dilation
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        for row in range(job * ROWS_PER_JOB, min((job + 1) * ROWS_PER_JOB, batch * rows)):
            y = row % rows
            for x in range(0, columns, LANES):
                total = splat_scalar(0)
                for i in range(taps.size):
                    source = row - y + min(max(y - radius + i * dilation, 0), rows - 1)
                    total = total + splat_scalar(taps[i]) * load_masked(
                        get_address(images) + source * columns + x, columns - x
                    )
                store_vector(get_address(line) + radius + x, total)
            for x in range(radius):
                line[x], line[radius + columns + x] = line[radius], line[radius + columns - 1]
            for x in range(0, columns, LANES):
                total = splat_scalar(0)
                for i in range(taps.size):
                    total = total + splat_scalar(taps[i]) * load_vector(get_address(line) + x + i * dilation)
                store_masked(get_address(output) + row * columns + x, columns - x, total)


def blur_images(workspace: Workspace, images: np.ndarray, taps: np.ndarray, dilation: int, output: np.ndarray) -> None:
    """Filter (batch, rows, columns) along both axes with replicated edges, and taps `dilation` pixels apart."""
    batch, rows, columns = images.shape
    workspace.run_kernel(
        _blur_rows,
        -(-batch * rows // ROWS_PER_JOB),
        columns + taps.size * dilation + LANES,
        images,
        taps,
        dilation,
        output,
    )


class AcceleratedLowPass(AcceleratedModule, LowPass):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if image.requires_grad or not is_kernel_compatible(image, self.taps):
            return super().forward(image)
        images = image.flatten(0, 1).contiguous().numpy()
        output = self.workspace.allocate_array(*images.shape)
        blur_images(self.workspace, images, self.taps.numpy(), 1, output)
        return torch.from_numpy(output.reshape(image.shape))
