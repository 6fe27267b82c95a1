"""RED-CNN (Chen et al., IEEE Trans. Med. Imaging 36(12), 2017)."""

from typing import Any

import torch
from torch import nn

from monaict.networks.layers import ConvolutionBlock, mirror_pad
from monaict.networks.low_pass import LowPass
from monaict.utils.errors import MonaictError

KERNEL_SIZE = 5


class RedCNN(nn.Module):
    """A residual encoder-decoder from HU to HU, on tensors of shape (batch, 1, rows, columns) of any size.

    Args:
        channels: width of the hidden layers.
        layers: number of layers, half encoding and half decoding.
        shortcuts: add the input and every second encoder output to the matching decoder layer.
        deconvolution: when false, every layer is a size-keeping convolution. With no shortcuts too, that is CNN10.
        last_relu: the paper's final ReLU, which clips everything below `-offset_hu`.
        offset_hu, scale_hu: the layers see `(HU + offset_hu) / scale_hu`.
        border: pixels of mirrored margin added in evaluation, so that the image's edge is treated like its inside.
        low_pass_sigma: in evaluation, detail coarser than this Gaussian (in pixels) is restored from the input.
    """

    def __init__(
        self,
        *,
        channels: int = 96,
        layers: int = 10,
        shortcuts: bool = True,
        deconvolution: bool = True,
        last_relu: bool = False,
        offset_hu: float = 1024.0,
        scale_hu: float = 1024.0,
        border: int = 0,
        low_pass_sigma: float = 0.0,
    ) -> None:
        super().__init__()
        if layers < 2 or layers % 2:
            raise MonaictError(f"layers must be even and at least 2, got {layers}.")
        if channels < 1 or scale_hu <= 0 or border < 0 or low_pass_sigma < 0:
            raise MonaictError(
                "channels and scale_hu must be positive, and border and low_pass_sigma non-negative, "
                f"got {channels=}, {scale_hu=}, {border=} and {low_pass_sigma=}."
            )
        self.settings: dict[str, Any] = {
            "channels": channels,
            "layers": layers,
            "shortcuts": shortcuts,
            "deconvolution": deconvolution,
            "last_relu": last_relu,
            "offset_hu": offset_hu,
            "scale_hu": scale_hu,
            "border": border,
            "low_pass_sigma": low_pass_sigma,
        }
        self.depth = layers // 2
        self.shortcuts, self.last_relu, self.border = shortcuts, last_relu, border
        self.offset_hu, self.scale_hu = float(offset_hu), float(scale_hu)
        self.low_pass = LowPass(low_pass_sigma) if low_pass_sigma else None
        self.min_size = self.depth * (KERNEL_SIZE - 1) + 1 if deconvolution else 1
        padding = 0 if deconvolution else KERNEL_SIZE // 2
        for i in range(1, self.depth + 1):
            self.add_module(
                f"conv{i}", ConvolutionBlock(1 if i == 1 else channels, channels, KERNEL_SIZE, padding=padding)
            )
        for i in range(1, self.depth + 1):
            last = i == self.depth
            self.add_module(
                f"tconv{i}",
                ConvolutionBlock(
                    channels,
                    1 if last else channels,
                    KERNEL_SIZE,
                    padding=padding,
                    transposed=deconvolution,
                    relu=not last,
                ),
            )

    def encode_decode(self, x: torch.Tensor) -> torch.Tensor:
        """The layers and their inner shortcuts, from scaled HU to scaled HU."""
        skips: dict[int, torch.Tensor] = {}
        layer_number = 0
        # TorchScript unrolls a loop over children, but cannot look one up by a computed name.
        for layer in self.children():
            if hasattr(layer, "weight"):
                layer_number += 1
                x = layer(x, skips.pop(layer_number) if layer_number in skips else None)
                if self.shortcuts and layer_number < self.depth and layer_number % 2 == 0:
                    skips[2 * self.depth - layer_number] = x
        return x

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        border = 0 if self.training else self.border
        padded = mirror_pad(hu, border, self.min_size)
        x = self.encode_decode((padded + self.offset_hu) / self.scale_hu).to(hu.dtype) * self.scale_hu
        # The outer shortcut is added in HU, so that zero weights return the input exactly.
        x = x + padded if self.shortcuts else x - self.offset_hu
        if self.last_relu:
            x = x.clamp(min=-self.offset_hu)
        x = x[:, :, border : border + hu.size(2), border : border + hu.size(3)]
        if self.low_pass is not None and not self.training:
            x = x + self.low_pass(hu - x)
        return x
