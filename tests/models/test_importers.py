from argparse import Namespace

import numpy as np
import pytest
import torch

import monaict
from monaict.models import load_network
from monaict.networks import RedCNN
from monaict.utils.errors import MonaictError
from tests.builders import create_noisy_block

MEAN, SD = 481.45419786099086, 502.18507379395044


def create_bias_only_weights(bias):
    weights = {name: torch.zeros_like(value) for name, value in RedCNN(channels=3).state_dict().items()}
    return weights | {"tconv5.bias": torch.tensor([bias])}


def test_an_ldct_benchmark_checkpoint_has_its_own_scale_and_does_not_clip(tmp_path):
    torch.save(
        {"args": Namespace(data_norm="meanstd"), "model_state_dict": create_bias_only_weights(-0.1)},
        tmp_path / "best.pt",
    )
    assert monaict.denoise(create_noisy_block(), tmp_path / "best.pt") == pytest.approx(
        create_noisy_block() - 50.2185, abs=1e-3
    )


def test_an_ldct_benchmark_checkpoint_with_another_scaling_is_refused(tmp_path):
    torch.save(
        {"args": Namespace(data_norm="minmax"), "model_state_dict": create_bias_only_weights(0.0)}, tmp_path / "best.pt"
    )
    with pytest.raises(MonaictError, match="meanstd"):
        monaict.denoise(create_noisy_block(), tmp_path / "best.pt")


def test_an_ldct_benchmark_checkpoint_agrees_with_that_packages_network(tmp_path):
    reference_module = pytest.importorskip("ldctbench.methods.redcnn.network")
    torch.manual_seed(0)
    network, hu = reference_module.Model(None), create_noisy_block(1, 96, 112)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.mul_(2)  # keeps the deep layers' contribution to the output significant
        expected = network(torch.from_numpy((hu[None] + 1024 - MEAN) / SD))[0].numpy() * SD + MEAN - 1024
    checkpoint = {
        "args": Namespace(data_norm="meanstd", lr=1e-4),
        "iteration": 1,
        "model_state_dict": network.state_dict(),
    }
    torch.save(checkpoint, tmp_path / "best_SSIM.pt")
    assert np.std(expected - hu) > 10
    assert np.abs(monaict.denoise(hu, tmp_path / "best_SSIM.pt") - expected).max() < 0.05


def rescale_shipped_weights(offset_hu, scale_hu):
    """Return redcnn-lite's weights, converted exactly to take (HU + offset_hu) / scale_hu."""
    network = load_network("redcnn-lite")
    weights, factor = dict(network.state_dict()), scale_hu / network.scale_hu
    weights["conv1.bias"] += weights["conv1.weight"].sum((1, 2, 3)) * (network.offset_hu - offset_hu) / network.scale_hu
    weights["conv1.weight"] *= factor
    weights["tconv5.weight"] /= factor
    weights["tconv5.bias"] /= factor
    return weights


@pytest.mark.parametrize(("prefix", "offset_hu", "scale_hu"), [("module.", 1024, 4096), ("", 1024 - MEAN, SD)])
def test_the_scaling_of_a_bare_state_dict_is_identified(prefix, offset_hu, scale_hu, tmp_path):
    weights = {prefix + name: value for name, value in rescale_shipped_weights(offset_hu, scale_hu).items()}
    torch.save(weights, tmp_path / "weights.ckpt", _use_new_zipfile_serialization=False)
    network = load_network(tmp_path / "weights.ckpt")
    assert (network.offset_hu, network.scale_hu) == (offset_hu, scale_hu)
    assert network.last_relu == (scale_hu == 4096)


@pytest.mark.parametrize(
    "create_weights", [lambda: rescale_shipped_weights(0, 1), lambda: create_bias_only_weights(-1 / 64)]
)
def test_a_bare_state_dict_that_fits_no_known_scaling_is_refused(create_weights, tmp_path):
    torch.save(create_weights(), tmp_path / "weights.ckpt")
    with pytest.raises(MonaictError, match="does not record its HU scaling"):
        load_network(tmp_path / "weights.ckpt")


@pytest.mark.parametrize("numpy_module", [b"numpy._core.multiarray", b"numpy.core.multiarray"])
def test_numpy_scalars_load_and_do_not_change_the_scaling(numpy_module, tmp_path):
    checkpoint = {
        "args": Namespace(data_norm="meanstd", lr=np.float32(1e-4), seed=np.int64(1), cuda=np.True_),
        "model_state_dict": create_bias_only_weights(-0.1),
        "metric": np.float64(0.9),
    }
    path = tmp_path / "best.pt"
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    assert b"numpy._core.multiarray" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"numpy._core.multiarray", numpy_module))
    assert load_network(path).scale_hu == SD


def test_a_numpy_object_array_is_refused(tmp_path):
    torch.save({"model_state_dict": create_bias_only_weights(0.0), "log": np.array([{}])}, tmp_path / "best.pt")
    with pytest.raises(MonaictError, match="could run code"):
        load_network(tmp_path / "best.pt")
