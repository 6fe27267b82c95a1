"""Views of a patch that show whether a faint lesion changes how a network treats the noise."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from scipy import ndimage

from monaict.simulation.lesions import paint_ellipse
from monaict.utils.sampling import sample_log_uniform

_PIXELS_PER_LESION, _BLURS_PX = 1000, (0.45, 1.3)
_MIN_CONSPICUITY, _COARSE_SIGMA_PX = 4.0, 2.0
# Below this, a GPU's float16 rounding would be taken for non-linearity.
_MIN_COARSE_SD_HU = 0.5


class RandLesionPerturbationd(Randomizable, MapTransform):
    """Gives each of `keys`, a (1, rows, columns) noisy image, a leading axis of four views for `FidelityLoss`.

    With `probability`, the views are the image, the image with faint lesions, and those two with other noise.
    Otherwise all four are the image.

    Args:
        max_conspicuity: the largest contrast times radius in pixels, over the SD of the noise's coarse part. At 4 a
            lesion is barely visible, and at 20 its d' is about 6.
        radii_px: the range of the lesions' radii. It starts above that of a small calcification, which a network can
            keep only by being non-linear.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        probability: float,
        max_conspicuity: float,
        radii_px: Sequence[float] = (3.3, 7.0),
        noise_key: str = "noise",
    ) -> None:
        MapTransform.__init__(self, keys)
        self.probability, self.max_conspicuity = probability, max_conspicuity
        self.radii_px, self.noise_key = radii_px, noise_key

    def randomize(self, data: np.ndarray) -> None:
        """Draw `self.lesions_hu` for the 2-D noise `data`. It is None if the sample is not perturbed."""
        self.lesions_hu: np.ndarray | None = None
        if self.R.random_sample() >= self.probability:
            return
        coarse_sd_hu = float(ndimage.gaussian_filter(data, _COARSE_SIGMA_PX).std())
        if coarse_sd_hu < _MIN_COARSE_SD_HU:
            return
        self.lesions_hu = np.zeros(data.shape, np.float32)
        for _ in range(max(data.size // _PIXELS_PER_LESION, 1)):
            radius_px, centre_px = sample_log_uniform(self.R, *self.radii_px), self.R.uniform(0.1, 0.9, 2) * data.shape
            region, coverage = paint_ellipse(data.shape, centre_px, radius_px, blur_px=self.R.uniform(*_BLURS_PX))
            conspicuity = (2 * self.R.randint(2) - 1) * self.R.uniform(_MIN_CONSPICUITY, self.max_conspicuity)
            self.lesions_hu[region] += conspicuity / radius_px * coarse_sd_hu * coverage

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        sample, noise = dict(data), np.asarray(data[self.noise_key])
        self.randomize(noise[0])
        for key in self.key_iterator(sample):
            image = np.asarray(sample[key])
            if self.lesions_hu is None:
                sample[key] = np.stack([image] * 4)
            else:
                # A rotation by 180 degrees keeps the noise's spectrum and the direction of its streaks.
                other = image - noise - noise[..., ::-1, ::-1]
                sample[key] = np.stack([image, image + self.lesions_hu, other, other + self.lesions_hu])
        return sample
