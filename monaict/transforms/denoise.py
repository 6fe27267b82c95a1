"""The denoiser as a MONAI transform."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor, get_track_meta
from monai.transforms import MapTransform, Transform
from monai.utils import TransformBackends, convert_to_tensor
from torch import nn

import monaict
from monaict.models import Model
from monaict.utils.errors import MonaictError


class Denoise(Transform):
    """Denoise a channel-first CT image in HU, and return the HU of `monaict denoise` as float32.

    The image's affine selects the reconstruction plane and the slice spacing, in any orientation. Its metadata and
    device are kept, and its channels are denoised separately. Apply this before any resampling or intensity scaling.
    Each process loads the weights at its first call, so the transform can be pickled for worker processes.

    Args:
        model: "redcnn", "redcnn-lite", "pkaid-net", the path of a trained bundle or checkpoint, or a network.
        strength: the result is `input + strength * (denoised - input)`.
        preserve_texture: retain enough fine-grained noise to keep the shape of the input's noise spectrum.
        single_slice: denoise every slice without its neighbours.
    """

    backend = [TransformBackends.TORCH, TransformBackends.NUMPY]  # noqa: RUF012 (declared by MONAI's Transform)

    def __init__(
        self,
        model: Model | nn.Module = "redcnn",
        strength: float = 1.0,
        *,
        preserve_texture: bool = False,
        single_slice: bool = False,
    ) -> None:
        self.model, self.strength = model, strength
        self.preserve_texture, self.single_slice = preserve_texture, single_slice

    def __call__(self, img: NdarrayOrTensor, prior: NdarrayOrTensor | None = None) -> torch.Tensor:
        """Denoise (channel, i, j, k) or (channel, i, j) `img`. `prior` is the 70 keV image, for PKAID-Net."""
        image: Any = img if isinstance(img, MetaTensor) else MetaTensor(convert_to_tensor(img, track_meta=False))
        is_2d = image.ndim == 3
        loaded_shape = tuple(int(size) for size in image.meta.get("spatial_shape", ()))
        if image.ndim not in (3, 4) or (is_2d and loaded_shape == tuple(image.shape)):
            raise MonaictError(
                f"img must be channel-first with 2 or 3 spatial axes, got shape {tuple(image.shape)}; "
                "apply EnsureChannelFirst."
            )
        if is_2d:
            image, prior = image[..., None], None if prior is None else prior[..., None]
        denoised = monaict.denoise(
            image,
            self.model,
            prior,
            self.strength,
            preserve_texture=self.preserve_texture,
            single_slice=self.single_slice,
        )
        return convert_to_tensor(denoised[..., 0] if is_2d else denoised, track_meta=get_track_meta())


class Denoised(MapTransform):
    """The dictionary version of `Denoise`, which documents the other parameters.

    Args:
        prior_key: the key of the 70 keV image, for PKAID-Net. If it is also in `keys` it is denoised without a prior,
            and the other keys still receive its original values.
    """

    backend = Denoise.backend

    def __init__(
        self,
        keys: KeysCollection,
        model: Model | nn.Module = "redcnn",
        strength: float = 1.0,
        *,
        prior_key: Hashable | None = None,
        preserve_texture: bool = False,
        single_slice: bool = False,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.prior_key = prior_key
        self.denoise = Denoise(model, strength, preserve_texture=preserve_texture, single_slice=single_slice)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        if self.prior_key is not None and self.prior_key not in data and not self.allow_missing_keys:
            raise KeyError(f"prior_key {self.prior_key!r} is missing from the data, and allow_missing_keys is False.")
        for key in self.key_iterator(data):
            item[key] = self.denoise(data[key], None if key == self.prior_key else data.get(self.prior_key))
        return item
