"""The CPU replacement for PKAID-Net's U-Net in evaluation."""

import numpy as np
import torch
from torch import nn

from monaict.networks.accelerate.cpu.convolution import EMPTY_ARRAY, convolve_images
from monaict.networks.accelerate.cpu.module import AcceleratedModule, convert_to_array, convert_to_tensor
from monaict.networks.accelerate.cpu.resample import apply_block_convolution, apply_max_pool
from monaict.networks.accelerate.cpu.tiles import ELU
from monaict.networks.pkaid.unet import UNet

# Below this pixel count, transforming the filters takes longer than convolving directly.
MIN_PIXEL_COUNT = 100**2


def _get_state_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


class AcceleratedUNet(AcceleratedModule, UNet):
    def _run_module(self, layers: nn.Sequential, x: np.ndarray, extra_channels: np.ndarray = EMPTY_ARRAY) -> np.ndarray:
        """Run each convolution, batch norm and ELU as one pass, with the batch norm folded into the filters."""
        for convolution, batch_norm in zip(layers[::3], layers[1::3], strict=True):
            norm = _get_state_arrays(batch_norm)
            scale = norm["weight"] / np.sqrt(norm["running_var"] + batch_norm.eps)
            filters = _get_state_arrays(convolution)["weight"].transpose(1, 2, 3, 0) * scale
            bias = norm["bias"] - scale * norm["running_mean"]
            x, extra_channels = (
                convolve_images(
                    self.workspace, x, filters, 1, extra_channels=extra_channels, bias=bias, activation=ELU
                ),
                EMPTY_ARRAY,
            )
        return x

    def _run_block_convolution(self, layer: nn.Module, x: np.ndarray) -> np.ndarray:
        arrays = _get_state_arrays(layer)
        order = (0, 2, 3, 1) if layer.transposed else (1, 2, 3, 0)
        return apply_block_convolution(self.workspace, x, arrays["weight"].transpose(order), arrays["bias"])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.can_use_inference_kernels(x) or x[:, 0].numel() < MIN_PIXEL_COUNT:
            return super().forward(x.contiguous(memory_format=torch.channels_last))
        array = self._run_module(self.first, convert_to_array(x))
        skips = []
        for down in self.down:
            skips.append(array)
            array = self._run_module(down, apply_max_pool(self.workspace, array))  # type: ignore[arg-type]
        for up in self.up:
            array = self._run_module(up.merge, skips.pop(), self._run_block_convolution(up.enlarge, array))  # type: ignore[arg-type]
        return convert_to_tensor(self._run_block_convolution(self.head, array))
