"""Run a network over a slab of slices."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.utils import convert_to_tensor


class SliceBatchInferer(Inferer):
    """Runs (..., channel, row, column) slices in batches of a bounded pixel count, and of at least one slice.

    A CPU is fastest on a batch that fits its cache, and a GPU on one that occupies all its cores.
    """

    def __init__(self, *, cpu_pixels: int, gpu_pixels: int) -> None:
        self.cpu_pixels, self.gpu_pixels = cpu_pixels, gpu_pixels

    def get_batch_pixels(self, device: torch.device | str) -> int:
        """Return the pixel count of one batch on `device`."""
        return self.cpu_pixels if torch.device(device).type == "cpu" else self.gpu_pixels

    def __call__(
        self,
        inputs: torch.Tensor,
        network: Callable,
        *args: Any,
        context_indices: np.ndarray | None = None,
        **kwargs: Any,
    ) -> torch.Tensor:
        """Return (..., 1, row, column), or with `context_indices` (len(context_indices), 1, row, column).

        Each row of `context_indices` lists the slices of `inputs` that form one (channel, slice, row, column) sample.
        """
        batch_size = max(1, self.get_batch_pixels(inputs.device) // (inputs.shape[-2] * inputs.shape[-1]))
        slices = convert_to_tensor(inputs, track_meta=False).flatten(end_dim=-4)
        if context_indices is None:
            return torch.cat([network(batch) for batch in slices.split(batch_size)]).unflatten(0, inputs.shape[:-3])
        index_batches = torch.as_tensor(context_indices, device=slices.device).split(batch_size)
        return torch.cat([network(slices[indices].transpose(1, 2).contiguous()) for indices in index_batches])
