import torch

from monaict.networks import RedCNN
from monaict.networks.accelerate import accelerate, replace_modules, tiling


class OffsetRedCNN(RedCNN):
    def encode_decode(self, x):
        return super().encode_decode(x) + 0.01


@torch.no_grad()
def test_a_subclass_is_tiled_and_keeps_its_overrides(monkeypatch):
    monkeypatch.setattr(tiling, "CPU_PIXELS", 32**2)
    network, hu, pixel_counts = OffsetRedCNN(channels=2, layers=2).eval(), 100 * torch.randn(1, 1, 64, 64), []
    accelerated_network = accelerate(accelerate(network, "cpu"), "cpu")
    accelerated_network.conv1.register_forward_pre_hook(lambda _, inputs: pixel_counts.append(inputs[0].numel()))
    torch.testing.assert_close(accelerated_network(hu), network(hu), atol=0.01, rtol=0)
    assert isinstance(accelerated_network, OffsetRedCNN)
    assert len(pixel_counts) > 1 and max(pixel_counts) <= 32**2


def test_a_subclass_whose_override_a_replacement_would_bypass_is_not_replaced(capsys):
    class Scale(torch.nn.Module):
        def get_factor(self):
            return 2

        def forward(self, x):
            return x * self.get_factor()

    class InlinedScale(Scale):
        def forward(self, x):
            return x + x

    class Triple(Scale):
        def get_factor(self):
            return 3

    assert replace_modules(Triple(), {Scale: InlinedScale})(1) == 3
    assert "Triple overrides get_factor, so it is not accelerated" in capsys.readouterr().err
