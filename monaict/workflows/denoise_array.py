"""Denoise arrays and MetaTensors in memory, with the transforms and the inferer of a bundle's `inference.json`."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from torch import nn
from torch.utils.data import get_worker_info

from monaict.data.prior import validate_prior_array
from monaict.inferers import SliceBatchInferer, SliceContext
from monaict.io.hounsfield import find_hu_violation
from monaict.io.limits import MAX_SIDE_PIXELS
from monaict.models import METADATA, Model, get_bundle_name, load_network, resolve_weights_path, validate_prior_support
from monaict.networks.accelerate import accelerate, get_default_device
from monaict.transforms.slab import get_denoised_slab
from monaict.utils.errors import MonaictError
from monaict.workflows.bundle import open_bundle, unwrap_errors
from monaict.workflows.meta_tensor import map_slice_stacks, validate_equal_affines


@dataclass(frozen=True)
class _Pipeline:
    """The components of `inference.json` that access no file. They have no state, so threads can share them."""

    preprocessing: Compose
    inferer: SliceBatchInferer
    postprocessing: Compose
    max_context_spacing_mm: float


def denoise_array(
    hu: Any,
    model: Model | nn.Module,
    prior: Any = None,
    strength: float = 1.0,
    slice_spacing_mm: float | None = None,
    *,
    preserve_texture: bool = False,
    single_slice: bool = False,
    centre_only: bool = False,
) -> np.ndarray | MetaTensor:
    """Implement `monaict.denoise`, which documents the other parameters.

    With `centre_only`, only the centre slice along axis -3 of an array is denoised and returned.
    """
    volumes = {"hu": _convert_to_array(hu, "hu")}
    if prior is not None:
        volumes["prior"] = _convert_to_array(prior, "prior")
        if volumes["prior"].shape != volumes["hu"].shape:
            raise MonaictError(
                f"prior has shape {volumes['prior'].shape} and hu {volumes['hu'].shape}; pass the same slices."
            )
    if slice_spacing_mm is not None and not (isinstance(slice_spacing_mm, Real) and 0 < slice_spacing_mm < math.inf):
        raise MonaictError(f"slice_spacing_mm must be a positive number or None, got {slice_spacing_mm!r}.")
    # A forked DataLoader worker cannot use CUDA, and a spawned one would create its own context on the GPU.
    device = torch.device("cpu") if get_worker_info() else get_default_device()
    if isinstance(model, nn.Module):
        network = accelerate(model, device).eval()
    else:
        network = _load_cached_network(*_get_file_key(model), device)
    validate_prior_support(network, prior)

    @unwrap_errors()
    def denoise_stacks(stacks: dict[str, np.ndarray], affine_spacing_mm: float | None = None) -> np.ndarray:
        _validate_stacks(stacks)
        pipeline = _load_pipeline(get_bundle_name(network), float(strength), bool(preserve_texture))
        spacing_mm = None if single_slice else slice_spacing_mm or affine_spacing_mm
        return _run_pipeline(stacks, network, device, pipeline, spacing_mm, centre_only)

    if not isinstance(hu, MetaTensor):
        return denoise_stacks(volumes)
    if isinstance(prior, MetaTensor):
        validate_equal_affines(hu, prior)
    return map_slice_stacks(denoise_stacks, volumes, hu)


def _run_pipeline(
    volumes: dict[str, np.ndarray],
    network: nn.Module,
    device: torch.device,
    pipeline: _Pipeline,
    slice_spacing_mm: float | None,
    centre_only: bool,
) -> np.ndarray:
    """Denoise (..., slice, row, column) `volumes`. Each index of the leading axes is a separate run of slices."""
    shape = volumes["hu"].shape
    stacks = {"image" if name == "hu" else name: volume.reshape(-1, *shape[-2:]) for name, volume in volumes.items()}
    denoised = np.zeros(stacks["image"].shape, np.float32)
    context, context_runs = SliceContext(network=network, max_spacing_mm=pipeline.max_context_spacing_mm), []
    if slice_spacing_mm and len(shape) > 2:
        runs = [range(start, start + shape[-3]) for start in range(0, len(denoised), shape[-3])]
        context_runs = context.select_runs(runs, np.arange(len(denoised)) * slice_spacing_mm)
    slab_pixels = 1 if centre_only else pipeline.inferer.get_batch_pixels(device)
    # A caller's autocast region would round the HU to 16-bit floating point.
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        for slab in context.split_into_slabs(denoised.shape, context_runs, slab_pixels):
            if centre_only and slab.outputs.start % shape[-3] != shape[-3] // 2:
                continue
            item: Any = {key: stack[slab.inputs.start : slab.inputs.stop].T for key, stack in stacks.items()}
            item = pipeline.preprocessing(item | {"context_indices": slab.context_indices})
            item["pred"] = pipeline.inferer(item["image"].to(device), network, context_indices=slab.context_indices)
            denoised[slab.outputs.start : slab.outputs.stop] = get_denoised_slab(pipeline.postprocessing(item))
    if not np.isfinite(denoised).all():
        raise MonaictError("The network returned NaN or infinite values; check the model's weights.")
    return denoised.reshape(shape)[..., shape[-3] // 2, :, :] if centre_only else denoised.reshape(shape)


def _convert_to_array(values: Any, parameter_name: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values  # NumPy has no bfloat16
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise MonaictError(f"{parameter_name} must be an array of real numbers in HU, got dtype {array.dtype}.")
    if array.ndim < 2 or not array.size:
        raise MonaictError(f"{parameter_name} must have shape (..., rows, columns) and a pixel, got {array.shape}.")
    return array


def _validate_stacks(stacks: dict[str, np.ndarray]) -> None:
    """Reject (..., row, column) arrays that are too large or not in HU, and a prior of another scan."""
    for parameter_name, stack in stacks.items():
        if max(stack.shape[-2:]) > MAX_SIDE_PIXELS:
            raise MonaictError(
                f"{parameter_name} must have at most {MAX_SIDE_PIXELS} rows and columns, got {stack.shape[-2:]}."
            )
        if not _is_dense_crop(stack) and (reason := find_hu_violation(stack)):
            raise MonaictError(f"{parameter_name} {reason}.")
    if "prior" in stacks:
        validate_prior_array(stacks["hu"], stacks["prior"])


def _is_dense_crop(stack: np.ndarray) -> bool:
    """Return whether `stack` may show one dense material, such as iodine in an aorta, which no file holds alone.

    A scan with a large positive offset differs in its range: it spans air and tissue, or lies above any tissue.
    """
    if not (stack.min() > 100 and np.isfinite(stack.max())):
        return False
    lower_hu, upper_hu = np.quantile(stack, (0.02, 0.98))
    return bool(upper_hu - lower_hu < 800 and lower_hu < 3071)


def _get_file_key(model: Model) -> tuple[Path, tuple]:
    """Return the weights path, and a cache key that changes whenever the weights or their metadata do."""
    path = resolve_weights_path(model).absolute()
    stats = (file.stat() for file in (path, path.parent.parent / METADATA) if file.exists())
    return path, tuple((stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats)


@lru_cache(maxsize=4)
def _load_cached_network(path: Path, _cache_key: tuple, device: torch.device) -> nn.Module:
    return accelerate(load_network(path), device)


@lru_cache(maxsize=16)
def _load_pipeline(bundle_name: str, strength: float, preserve_texture: bool) -> _Pipeline:
    parser = open_bundle(bundle_name, "inference.json", strength=strength, preserve_texture=preserve_texture)
    keys = ("preprocessing", "inferer", "postprocessing", "max_context_spacing_mm")
    return _Pipeline(*map(parser.get_parsed_content, keys))
