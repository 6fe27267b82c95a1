"""CT denoising with MONAI Bundles."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from monaict.utils.errors import MonaictError

if TYPE_CHECKING:
    from os import PathLike
    from types import ModuleType

    from numpy.typing import ArrayLike
    from torch import nn

__version__ = "0.3.0"
__all__ = ["MonaictError", "denoise"]


def denoise(
    hu: ArrayLike,
    model: str | PathLike[str] | nn.Module = "redcnn",
    prior: ArrayLike | None = None,
    strength: float = 1.0,
    slice_spacing_mm: float | None = None,
    *,
    preserve_texture: bool = False,
    single_slice: bool = False,
) -> Any:
    """Denoise CT slices, and return float32 HU of the same shape. Padding is returned unchanged.

    A MONAI `MetaTensor` gives a `MetaTensor` with the same metadata and device, and anything else a NumPy array.

    Args:
        hu: (..., rows, columns) in HU. An array has no geometry, so orient it as scanners display it, anterior up.
            A `MetaTensor` may have any orientation: its affine selects the plane and the slice spacing.
        model: "redcnn", "redcnn-lite", "pkaid-net", the path of a trained bundle or checkpoint, or a network.
        prior: for PKAID-Net, the same slices at 70 keV, unprocessed. Without it the one-channel network runs.
        strength: the result is `hu + strength * (denoised - hu)`.
        slice_spacing_mm: the distance between the slices along axis -3, ordered from feet to head. With it, a
            network that accepts adjacent slices receives them. Without it every slice is denoised independently.
        preserve_texture: retain enough fine-grained noise to keep the shape of the input's noise spectrum.
        single_slice: denoise every slice independently, whatever the spacing.

    Raises:
        MonaictError: if an array is not CT in HU, `prior` is from another scan, or the model cannot be loaded.
    """
    from monaict.workflows.denoise_array import denoise_array

    return denoise_array(
        hu, model, prior, strength, slice_spacing_mm, preserve_texture=preserve_texture, single_slice=single_slice
    )


def __getattr__(name: str) -> ModuleType:
    """Import `monaict.transforms` on first access, since `import monaict` must not import MONAI."""
    if name == "transforms":
        return importlib.import_module("monaict.transforms")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
