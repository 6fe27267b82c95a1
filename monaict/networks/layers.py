"""The plain layers that the accelerated modules replace, and are tested against."""

import torch
from torch import nn
from torch.nn import functional


class ConvolutionBlock(nn.Module):
    """A square convolution of stride 1, then a bias, an optional shortcut and an optional ReLU.

    `weight` is laid out as in `nn.Conv2d`, or as in `nn.ConvTranspose2d` if `transposed`. It starts as in the RED-CNN
    paper, from a Gaussian of SD 0.01.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: int,
        *,
        padding: int = 0,
        transposed: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.padding, self.transposed, self.relu = padding, transposed, relu
        channels = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = nn.Parameter(torch.empty(*channels, size, size))
        if not self.weight.is_meta:  # Drawing on that device would first import torch's compiler, which takes a second.
            nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: torch.Tensor, shortcut: torch.Tensor | None = None) -> torch.Tensor:
        if self.transposed:
            x = functional.conv_transpose2d(x, self.weight, self.bias, padding=self.padding)
        else:
            x = functional.conv2d(x, self.weight, self.bias, padding=self.padding)
        if shortcut is not None:
            x = x + shortcut
        return torch.relu(x) if self.relu else x


def _compute_max(a: int, b: int) -> int:
    # An exporter would freeze the branch that `max` takes, and with it the image size.
    if not torch.jit.is_scripting() and isinstance(a, torch.SymInt):
        return torch.sym_max(a, b)
    return (a + b + abs(a - b)) // 2


def _mirror_axis(image: torch.Tensor, axis: int, border: int, min_size: int) -> torch.Tensor:
    size = image.size(axis)
    period = _compute_max(2 * size - 2, 1)
    index = (torch.arange(_compute_max(size + 2 * border, min_size), device=image.device) - border).abs()
    index = index - index // period * period
    return image.index_select(axis, torch.minimum(index, period - index))


def mirror_pad(image: torch.Tensor, border: int, min_size: int) -> torch.Tensor:
    """Mirror `border` pixels around (batch, channels, rows, columns), and more at the far ends up to `min_size`.

    Unlike PyTorch's reflection, this takes a border wider than the image.
    """
    return _mirror_axis(_mirror_axis(image, 3, border, min_size), 2, border, min_size)
