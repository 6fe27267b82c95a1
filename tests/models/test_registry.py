import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.networks.nets import BasicUNet

import monaict
from monaict.models import (
    compute_model_hash,
    create_network,
    get_network_info,
    load_network,
    register_network,
    registry,
    write_bundle,
)
from monaict.networks import PKAIDNet, RedCNN
from monaict.networks.accelerate import accelerate
from monaict.utils.errors import MonaictError
from monaict.workflows.denoise import denoise_files
from tests.builders import SliceMixingNetwork, create_noisy_block, read_all_series, write_test_series
from tests.workflows.training_builders import open_training, run_parsed_training, write_pairs

UNET_SETTINGS = {"spatial_dims": 2, "out_channels": 1, "features": [4] * 6, "norm": "batch"}


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))


def test_monais_basic_unet_can_be_registered_trained_saved_reloaded_and_run(tmp_path):
    register_network(BasicUNet, bundle="redcnn")
    network_def = {"_target_": "monaict.models.create_network", "network_name": "BasicUNet", **UNET_SETTINGS}
    parser = open_training("redcnn", write_pairs(tmp_path / "data"), tmp_path / "out", steps=4, fall_back=False)
    parser["network_def"] = network_def
    trainer = run_parsed_training(parser)

    network, hu = load_network(tmp_path / "out"), create_noisy_block()
    assert type(network) is BasicUNet and trainer.state.best_model.step == 4
    with torch.no_grad():
        expected = trainer.create_network(trainer.state.best_model).eval()(torch.from_numpy(hu[:, None]))[:, 0].numpy()
    np.testing.assert_allclose(monaict.denoise(hu, tmp_path / "out"), expected, atol=1e-3)
    denoise_files(write_test_series(hu, tmp_path / "scan"), tmp_path / "denoised", model=tmp_path / "out")
    np.testing.assert_allclose(read_all_series(tmp_path / "denoised")[0], expected, atol=0.51)
    config = ConfigParser.load_config_file(tmp_path / "out/configs/inference.json")
    assert config["network_def"] == network_def


def test_an_entry_point_registers_the_class_that_a_bundle_names(tmp_path, monkeypatch):
    register_network(BasicUNet, bundle="redcnn")
    write_bundle(create_network("BasicUNet", **UNET_SETTINGS), tmp_path / "model")
    del registry._REGISTRY["BasicUNet"]
    with pytest.raises(MonaictError, match="'BasicUNet' is not registered"):
        load_network(tmp_path / "model")
    (tmp_path / "unet_plugin.py").write_text(
        "from monai.networks.nets import BasicUNet\n"
        "from monaict.models import register_network\n"
        "register_network(BasicUNet, bundle='redcnn')\n"
    )
    (tmp_path / "unet_plugin-1.0.dist-info").mkdir()
    (tmp_path / "unet_plugin-1.0.dist-info/entry_points.txt").write_text(
        "[monaict.networks]\nBasicUNet = unet_plugin\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert type(load_network(tmp_path / "model")) is BasicUNet


def test_an_unregistered_class_is_refused_by_name(tmp_path):
    network = BasicUNet(**UNET_SETTINGS)
    with pytest.raises(MonaictError, match="'BasicUNet' is not registered"):
        monaict.denoise(create_noisy_block(), network)
    register_network(BasicUNet, bundle="redcnn")
    with pytest.raises(MonaictError, match="create_network"):
        write_bundle(network, tmp_path / "model")
    with pytest.raises(MonaictError, match="cannot store the BasicUNet setting act="):
        write_bundle(create_network("BasicUNet", **UNET_SETTINGS, act=("relu", {})), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_unregistered_subclass_runs_but_is_not_saved_as_its_base_class(tmp_path):
    network = accelerate(SliceMixingNetwork(), "cpu")
    assert (get_network_info(network).bundle, get_network_info(network).context_slices) == ("redcnn", 1)
    with pytest.raises(MonaictError, match="SliceMixingNetwork would be reloaded as its base class RedCNN"):
        write_bundle(network, tmp_path / "model")


@pytest.mark.parametrize(("use_prior", "input_channels"), [(False, 1), (True, 2)])
def test_pkaid_net_has_a_channel_for_its_prior(use_prior, input_channels):
    info = get_network_info(PKAIDNet(widths=[2] * 5, use_prior=use_prior))
    assert (info.bundle, info.input_channels, info.context_slices) == ("pkaid_net", input_channels, 0)


def test_the_declared_receptive_field_of_redcnn_is_the_support_of_its_gradient():
    network, hu = RedCNN(channels=2, layers=6), torch.zeros(1, 1, 41, 41, requires_grad=True)
    for parameter in network.parameters():
        torch.nn.init.constant_(parameter, 0.1)
    network(hu)[0, 0, 20, 20].backward()
    assert (hu.grad[0, 0].nonzero() - 20).abs().max() == get_network_info(network).receptive_field_radius == 12


def test_a_later_constructor_argument_changes_the_hash_only_if_it_is_used():
    class Shift(torch.nn.Module):
        def __init__(self, offset_hu=0.0, gain=1.0):
            super().__init__()

    register_network(Shift, bundle="redcnn", original_settings=["offset_hu"])
    hashes = [
        compute_model_hash(create_network("Shift", offset_hu=0.0, **settings))
        for settings in ({}, {"gain": 1.0}, {"gain": 2.0})
    ]
    assert hashes[0] == hashes[1] != hashes[2]
