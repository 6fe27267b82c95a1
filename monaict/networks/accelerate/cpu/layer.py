"""The CPU replacement for `ConvolutionBlock`, with its forward and backward passes."""

from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from monaict.networks.accelerate.cpu.convolution import EMPTY_ARRAY, convolve_images
from monaict.networks.accelerate.cpu.gradients import backpropagate_relu, compute_filter_gradient
from monaict.networks.accelerate.cpu.module import (
    AcceleratedModule,
    convert_to_array,
    convert_to_tensor,
    is_kernel_compatible,
)
from monaict.networks.accelerate.cpu.tiles import IDENTITY, RELU
from monaict.networks.layers import ConvolutionBlock


def _get_filters(weight: torch.Tensor, padding: int, transposed: bool) -> tuple[np.ndarray, int]:
    """Return the filters and padding with which `convolve_images` computes a convolution or its transpose."""
    array = weight.detach().numpy()
    if transposed:
        return array.transpose(0, 2, 3, 1)[:, ::-1, ::-1], array.shape[2] - 1 - padding
    return array.transpose(1, 2, 3, 0), padding


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, shortcut: torch.Tensor | None, layer: Any
    ) -> torch.Tensor:
        array = convolve_images(
            layer.workspace,
            convert_to_array(x),
            *_get_filters(weight, layer.padding, layer.transposed),
            bias=bias.detach().contiguous().numpy(),
            shortcut=EMPTY_ARRAY if shortcut is None else convert_to_array(shortcut),
            activation=RELU if layer.relu else IDENTITY,
        )
        output = convert_to_tensor(array)
        ctx.layer = layer
        ctx.save_for_backward(x, weight, output)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight, output), layer = ctx.saved_tensors, ctx.layer
        needs_x, needs_weight, _, needs_shortcut, _ = ctx.needs_input_grad
        gradient, bias_gradient = backpropagate_relu(
            layer.workspace, convert_to_array(output_gradient), convert_to_array(output) if layer.relu else EMPTY_ARRAY
        )
        x_gradient = weight_gradient = None
        if needs_weight:
            filters, padding = _get_filters(weight, layer.padding, layer.transposed)
            weight_gradient = torch.empty_like(weight)
            filter_view, _ = _get_filters(weight_gradient, layer.padding, layer.transposed)
            filter_view[:] = compute_filter_gradient(
                layer.workspace, convert_to_array(x), gradient, filters.shape[1], padding
            )
        if needs_x:
            x_gradient = convert_to_tensor(
                convolve_images(layer.workspace, gradient, *_get_filters(weight, layer.padding, not layer.transposed))
            )
        shortcut_gradient = convert_to_tensor(gradient) if layer.relu else output_gradient
        return (
            x_gradient,
            weight_gradient,
            torch.from_numpy(bias_gradient),
            shortcut_gradient if needs_shortcut else None,
            None,
        )


class AcceleratedConvolutionBlock(AcceleratedModule, ConvolutionBlock):
    def forward(self, x: torch.Tensor, shortcut: torch.Tensor | None = None) -> torch.Tensor:
        if not is_kernel_compatible(x, self.weight, x if shortcut is None else shortcut):
            return super().forward(x, shortcut)
        return _Convolution.apply(x, self.weight, self.bias, shortcut, self)
