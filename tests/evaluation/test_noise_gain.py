import pytest
import torch
from ignite.engine import Engine

from monaict.evaluation import NoiseGainMetric


def test_the_gain_is_the_mean_in_db_and_a_noise_free_patch_cannot_dominate_it():
    label = torch.zeros(2, 1, 4, 4)
    errors = {"image": [1000, 0], "pred": [100, 1]}
    batch = {key: label + torch.tensor(values).view(2, 1, 1, 1) for key, values in errors.items()} | {"label": label}
    engine = Engine(lambda _, output: output)
    NoiseGainMetric().attach(engine, "gain_db")
    assert engine.run([batch]).metrics["gain_db"] == pytest.approx((20 - 3.01) / 2, abs=0.01)
