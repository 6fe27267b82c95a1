"""The weight of the noise, which sets how strongly the network learns to denoise."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.transforms import MapTransform, Randomizable

from monaict.utils.errors import MonaictError
from monaict.utils.sampling import sample_log_uniform

_NOISE_FREE_SD_HU = 0.1


class RandWeightNoised(Randomizable, MapTransform):
    """Multiplies the noise by a weight drawn log-uniformly from `weights`, a minimum and a maximum.

    Args:
        max_noise_hu: the maximum weight is lowered to keep the image's noise below this SD. The minimum always applies.
        remix_probability: the probability that two channels are remixed to resemble another scanner's. Either the part
            that the image does not share with its prior is scaled down, or the prior's noise is rescaled.
        noise_free_probability: the probability that the noise is scaled to 0.1 HU instead. The network then learns not
            to mistake anatomy for noise where there is none.
    """

    def __init__(
        self,
        keys: str | tuple[str, ...] = "noise",
        *,
        weights: Sequence[float],
        max_noise_hu: float = math.inf,
        remix_probability: float = 0.0,
        noise_free_probability: float = 0.0,
    ) -> None:
        MapTransform.__init__(self, keys)
        if len(weights) != 2 or not 0 < weights[0] <= weights[1]:
            raise MonaictError(f"noise_weights must be a positive minimum and a maximum, as in [1, 3], got {weights}.")
        self.weights, self.max_noise_hu, self.remix_probability = weights, max_noise_hu, remix_probability
        self.noise_free_probability = noise_free_probability

    def randomize(self, data: np.ndarray) -> None:
        mixing = np.eye(len(data), dtype=np.float32)
        if len(data) == 2 and self.R.random_sample() < self.remix_probability:
            if self.R.randint(2):
                independent_fraction = sample_log_uniform(self.R, 0.1, 1)
                mixing[0] = independent_fraction, 1 - independent_fraction
            else:
                mixing[1, 1] = sample_log_uniform(self.R, 0.3, 1.5)
        noise_sd_hu = float(np.tensordot(mixing[0], data[..., ::3, ::3], 1).std())
        low, high = self.weights
        high = max(low, min(high, self.max_noise_hu / (noise_sd_hu + 1e-3)))
        if self.R.random_sample() < self.noise_free_probability:
            low = high = _NOISE_FREE_SD_HU / (noise_sd_hu + 1e-3)
        self.mixing = sample_log_uniform(self.R, low, high) * mixing

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize(np.asarray(data[self.keys[0]]))
        return {**data, **{key: np.tensordot(self.mixing, data[key], 1) for key in self.key_iterator(data)}}
