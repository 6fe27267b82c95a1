import math

import pytest
import torch

from monaict.losses.image_losses import LogMSELoss


def test_ten_times_the_error_costs_the_same_at_every_noise_level():
    loss, zeros = LogMSELoss(floor_hu=0), torch.zeros(1, 1, 8, 8)
    for error_hu in (1, 50):
        assert loss(zeros + 10 * error_hu, zeros) - loss(zeros + error_hu, zeros) == pytest.approx(math.log(100))
