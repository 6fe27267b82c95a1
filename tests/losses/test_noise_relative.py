import math

import pytest
import torch

from monaict.losses import NoiseRelativeLoss


@pytest.mark.parametrize("noise_sd_hu", [100, 1200])
def test_an_error_counts_by_its_fraction_of_the_centre_slices_noise(noise_sd_hu):
    image = noise_sd_hu * torch.randn(2, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    loss = NoiseRelativeLoss(knee=0.2)(0.2 * image[:, :, 1], torch.zeros(2, 2, 8, 8), image)
    assert loss.item() == pytest.approx(math.log(2), abs=1e-3)


def test_without_noise_an_error_counts_against_the_floor():
    label = torch.zeros(1, 1, 4, 4)
    assert NoiseRelativeLoss(floor_hu=2)(label + 2, label, label).item() == pytest.approx(math.log(2))
