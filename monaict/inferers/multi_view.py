"""Running a network on several views of each training patch."""

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer

# cuDNN tunes itself for every new batch size, so a GPU's batch is padded to a multiple of this.
_GPU_BATCH_MULTIPLE = 8


class MultiViewInferer(Inferer):
    """Runs a network on (batch, view, channel, row, column). A view that repeats the first is not computed again.

    A batch with no view axis goes to the network unchanged.
    """

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        if inputs.ndim == 4:
            return network(inputs)
        is_distinct = (inputs != inputs[:, :1]).flatten(2).any(2)
        is_distinct[:, 0] = True
        indices = is_distinct.flatten().cumsum(0).view_as(is_distinct) - 1
        batch = inputs[is_distinct]
        if batch.is_cuda:
            batch = torch.cat([batch, batch[: -len(batch) % _GPU_BATCH_MULTIPLE]])
        return network(batch)[torch.where(is_distinct, indices, indices[:, :1])]
