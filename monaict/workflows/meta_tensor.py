"""Apply a function of slice stacks to a MetaTensor, in the reconstruction plane and the view that files use."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from monai.data import MetaTensor
from monai.data.utils import to_affine_nd
from monai.utils import MetaKeys, SpaceKeys

from monaict.io.volumes.layout import find_slice_layout
from monaict.utils.errors import MonaictError

_AFFINE_TOLERANCE = 1e-3
_ORIGIN_TOLERANCE_MM = 0.05


def map_slice_stacks(
    function: Callable[[dict[str, np.ndarray], float | None], np.ndarray],
    arrays: dict[str, np.ndarray],
    reference: MetaTensor,
) -> MetaTensor:
    """Call `function(stacks, slice_spacing_mm)` for each channel, and return its results as one float32 MetaTensor.

    Args:
        function: maps (slice, row, column) stacks, with the keys of `arrays`, to one such stack. The spacing is
            None if it is unknown.
        arrays: the values of `reference`, and then any others on the same grid.
        reference: provides the affine, and the metadata and device of the result.
    """
    affines = reference.affine.cpu().numpy()
    affines = affines.reshape(-1, *affines.shape[-2:])
    spatial_shape = _get_spatial_shape(reference)
    volumes = {name: array.reshape(len(affines), -1, *spatial_shape) for name, array in arrays.items()}
    images = next(iter(volumes.values()))
    result = np.empty(images.shape, np.float32)
    for batch_index, affine in enumerate(affines):
        layout = find_slice_layout(
            images[batch_index, 0], to_affine_nd(3, affine), space=_get_space(reference, batch_index), name="hu"
        )
        slice_spacing_mm = None if layout.has_default_affine else layout.slice_spacing_mm
        for channel in range(images.shape[1]):
            stacks = {name: layout.apply(volume[batch_index, channel]) for name, volume in volumes.items()}
            result[batch_index, channel] = layout.undo(function(stacks, slice_spacing_mm))
    output = MetaTensor(torch.from_numpy(result.reshape(reference.shape)).to(reference.device))
    return output.copy_meta_from(reference)


def validate_equal_affines(hu: MetaTensor, prior: MetaTensor) -> None:
    """Reject a `prior` whose voxels are not at the positions of those of `hu`."""
    affine, prior_affine = hu.affine.cpu().numpy(), prior.affine.cpu().numpy()
    if not (
        affine.shape == prior_affine.shape
        and np.allclose(affine[..., :-1], prior_affine[..., :-1], rtol=0, atol=_AFFINE_TOLERANCE)
        and np.allclose(affine[..., -1], prior_affine[..., -1], rtol=0, atol=_ORIGIN_TOLERANCE_MM)
    ):
        raise MonaictError(
            "prior and hu have different affines; pass the same slices, and apply each spatial transform to both."
        )


def _get_spatial_shape(tensor: MetaTensor) -> tuple[int, ...]:
    """Return the (i, j, k) shape of one channel. A 2-D image has one slice along k."""
    is_batch = tensor.affine.ndim == 3
    shape = tuple(tensor.shape[is_batch:])
    loaded_shape = tuple(np.ravel(tensor.meta.get(MetaKeys.SPATIAL_SHAPE, ())).tolist())
    if len(shape) > 4 or (len(shape) == 4 and shape[:3] == loaded_shape != shape[1:]):
        raise MonaictError(
            f"hu must be a channel-first MetaTensor with 2 or 3 spatial axes, got shape {tuple(tensor.shape)}; "
            "apply EnsureChannelFirst."
        )
    # MONAI gives (channel, i, j) images a 4x4 affine too. Three axes are (i, j, k) if the first cannot be one channel.
    has_channel = is_batch or tensor.affine.shape[-1] == 3 or (shape[0] == 1 and shape != loaded_shape)
    if len(shape) == 2 or (len(shape) == 3 and has_channel):
        return (*shape[-2:], 1)
    return shape[-3:]


def _get_space(tensor: MetaTensor, batch_index: int) -> Literal["RAS", "LPS"]:
    space = tensor.meta.get(MetaKeys.SPACE)
    return "LPS" if (space[batch_index] if isinstance(space, list) else space) == SpaceKeys.LPS else "RAS"
