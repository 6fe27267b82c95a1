import torch

from monaict.losses import LogMSELoss
from monaict.optimizers.soap import Soap


def fit(make_optimizer):
    """The error left in a 3x3 filter, learnt from images whose offset is fifty times their detail."""
    torch.manual_seed(0)
    truth, layer = torch.randn(2, 1, 3, 3) / 10, torch.nn.Conv2d(1, 2, 3)
    optimizer = make_optimizer(layer.parameters())
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / 300)
        images = torch.randn(8, 1, 8, 8) + 50 * torch.randn(8, 1, 1, 1)
        optimizer.zero_grad()
        (layer(images) - torch.nn.functional.conv2d(images, truth)).square().mean().backward()
        optimizer.step()
    return float((layer.weight.detach() - truth).norm() / truth.norm())


def test_soap_solves_a_badly_conditioned_fit_that_adam_does_not():
    assert fit(lambda parameters: Soap(parameters, lr=0.02)) < 0.02
    assert fit(torch.optim.Adam) > 0.2


def test_log_mse_counts_a_halved_error_the_same_at_any_level_and_ignores_the_border():
    loss, zero = LogMSELoss(floor_hu=0, border=1), torch.zeros(1, 1, 5, 5)
    for level in (2.0, 200.0):
        error = torch.nn.functional.pad(torch.full((1, 1, 3, 3), level), [1] * 4, value=1e4)
        torch.testing.assert_close(loss(error, zero) - loss(error / 2, zero), torch.tensor(4.0).log())
