import pytest
import torch
from monai.engines import SupervisedEvaluator

from monaict.evaluation.ignite_metrics import ImageMetric


@pytest.mark.parametrize("decollate", [True, False])
def test_an_evaluator_averages_over_slices_and_skips_padding(decollate):
    image = torch.zeros(3, 2, 16, 16)
    image[:, 0] = torch.tensor([20.0, 40.0, 120.0]).view(3, 1, 1)
    padding = torch.zeros(3, 1, 16, 16, dtype=torch.bool)
    padding[..., :4] = True
    image[..., :4] = 900
    batches = [
        {"image": image[indices], "label": torch.zeros(3, 1, 16, 16)[indices], "padding": padding[indices]}
        for indices in (slice(0, 2), slice(2, 3))
    ]
    halving_network = torch.nn.Conv2d(2, 1, 1, bias=False)
    torch.nn.init.constant_(halving_network.weight, 0.5)
    evaluator = SupervisedEvaluator(
        "cpu",
        batches,
        halving_network,
        key_val_metric={"gain": ImageMetric("gain_db")},
        additional_metrics={"rmse": ImageMetric("rmse_hu", "soft-tissue")},
        decollate=decollate,
    )
    evaluator.run()
    assert evaluator.state.metrics == pytest.approx({"gain": 6.0206, "rmse": 30}, abs=1e-4)
