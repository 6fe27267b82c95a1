"""The base class of the CPU replacement modules, and conversion between tensors and channels-last arrays."""

import numpy as np
import torch
from torch import nn

from monaict.networks.accelerate.cpu.workspace import Workspace


class AcceleratedModule(nn.Module):
    workspace: Workspace

    def can_use_inference_kernels(self, x: torch.Tensor) -> bool:
        """Return whether `x` can use kernels that compute neither gradients nor batch statistics."""
        return not self.training and not torch.is_grad_enabled() and is_kernel_compatible(x)


def is_kernel_compatible(*tensors: torch.Tensor) -> bool:
    """Return whether the kernels accept `tensors`. Exporters cannot trace kernels, so they get torch operations."""
    exporting = torch.jit.is_tracing() or torch.compiler.is_compiling()
    return not exporting and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def convert_to_array(tensor: torch.Tensor) -> np.ndarray:
    """Convert (batch, channels, rows, columns) to a channels-last array, without a copy if it has that layout."""
    return tensor.detach().permute(0, 2, 3, 1).contiguous().numpy()


def convert_to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.transpose(0, 3, 1, 2))
