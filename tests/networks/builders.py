"""Networks and images that exercise every layer, which the paper's near-zero starting weights would not."""

import torch

from monaict.networks import PKAIDNet, RedCNN


def create_random_redcnn(seed=0, **settings):
    """A RED-CNN whose activations keep their size from layer to layer, and which changes an image by tens of HU."""
    torch.manual_seed(seed)
    network = RedCNN(**settings)
    layers = [layer for layer in network.children() if hasattr(layer, "weight")]
    for layer in layers:
        inputs = layer.weight.shape[0 if layer.transposed else 1]
        torch.nn.init.normal_(layer.weight, std=(1.5 / (25 * inputs)) ** 0.5 * (0.05 if layer is layers[-1] else 1))
        torch.nn.init.normal_(layer.bias, std=0.02)
    return network.eval()


def create_random_pkaid_net(**settings):
    """A PKAID-Net with every weight and batch statistic random."""
    torch.manual_seed(0)
    network = PKAIDNet(**settings)
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 4:
            torch.nn.init.kaiming_normal_(tensor, a=10 if "head" in name else 1)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.7, 1.4)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(std=0.1)
    return network.eval()


def create_noisy_scan(batch, rows, columns, channels=1, seed=0):
    """Air, soft tissue and bone, with 50 HU of noise."""
    hu = 50 * torch.randn(batch, channels, rows, columns, generator=torch.Generator().manual_seed(seed))
    hu[..., : rows // 4, :] -= 1000
    hu[..., rows // 2 :, columns // 2 : columns * 3 // 4] += 1200
    return hu


def compute_relative_error(got, expected):
    return ((got.double() - expected.double()).norm() / expected.double().norm().clamp(min=1e-30)).item()
