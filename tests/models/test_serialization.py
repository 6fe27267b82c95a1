import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import monaict
from monaict.models import METADATA, SHIPPED_MODELS, compute_model_hash, get_model_name, load_network, write_bundle
from monaict.utils.errors import MonaictError
from tests.builders import (
    create_noisy_block,
    create_offset_network,
    create_random_network,
    snapshot_directory,
    write_test_bundle,
)


class CodeExecutingPickle:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def model(tmp_path):
    return write_test_bundle(create_random_network("redcnn"), tmp_path / "model")


def edit_metadata(model, change):
    path = model / METADATA
    metadata = json.loads(path.read_text())
    change(metadata["monaict"])
    path.write_text(json.dumps(metadata))


@pytest.mark.parametrize("bundle_name", ["redcnn", "pkaid_net"])
def test_a_written_bundle_loads_as_the_same_network(bundle_name, tmp_path):
    network = create_random_network(bundle_name)
    write_bundle(network, tmp_path / "Smith", {"Steps": 400, "Note": "<b>a|b</b>\n# c"})
    hu = torch.from_numpy(create_noisy_block()[:, None])
    for path in (tmp_path / "Smith", tmp_path / "Smith/models/model.pt"):
        assert torch.equal(load_network(path)(hu), network(hu))
    card = (tmp_path / "Smith/docs/README.md").read_text()
    assert "| Steps | `400` |\n| Note | `<b>a/b</b> # c` |" in card
    assert not any(b"Smith" in content for content in snapshot_directory(tmp_path).values())
    assert os.listdir(tmp_path) == ["Smith"]  # noqa: PTH208


def test_a_bundle_of_format_1_still_opens():
    stored = Path(__file__).parent / "stored" / "bundle-1"
    assert np.array_equal(monaict.denoise(create_noisy_block(), stored), create_noisy_block() + 7)
    entry = json.loads((stored / METADATA).read_text())["monaict"]["models"]["model"]
    assert compute_model_hash(load_network(stored)) == entry["fingerprint"]


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_a_shipped_model_is_identified_by_its_hash(name):
    assert get_model_name(load_network(name)) == name


def test_a_bundle_named_like_a_shipped_model_is_ambiguous(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_test_bundle(create_offset_network(7), tmp_path / "redcnn")
    with pytest.raises(MonaictError, match=r"write \./redcnn"):
        load_network("redcnn")
    assert load_network("./redcnn").settings["channels"] == 2


def flip_weight_bit(content):
    offset = content.index(create_random_network("redcnn").conv2.weight.detach().numpy().tobytes())
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"<html>", flip_weight_bit])
def test_damaged_weights_are_refused(model, damage):
    weights = model / "models/model.pt"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(MonaictError, match="is damaged"):
        load_network(model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: create_random_network("pkaid_net").state_dict(), "not those of a RedCNN"),
        (lambda: create_offset_network(0).state_dict(), "not those of a RedCNN"),
        (lambda: create_offset_network(float("nan")).state_dict(), "not finite"),
        (lambda: {"network": create_offset_network(0).state_dict()}, "not a state dict"),
        (lambda: create_offset_network(0), "could run code"),
    ],
)
def test_wrong_weights_are_refused(model, content, message):
    torch.save(content(), model / "models/model.pt")
    with pytest.raises(MonaictError, match=message):
        load_network(model)


def test_nothing_in_a_model_is_run(model, tmp_path):
    expression = f"$__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    (model / "configs/inference.json").write_text(json.dumps({"initialize": [expression], "preprocessing": expression}))
    assert monaict.denoise(create_noisy_block(), model).shape == create_noisy_block().shape
    edit_metadata(model, lambda stored: stored["models"]["model"]["settings"].update(channels=expression))
    with pytest.raises(MonaictError, match="no valid network settings"):
        load_network(model)
    torch.save({"conv1.weight": CodeExecutingPickle(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(MonaictError, match="could run code"):
        load_network(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=2), "newer monaict"),
        (lambda stored: stored["models"]["model"].update(network="os.system"), "no valid network settings"),
        (lambda stored: stored["models"]["model"].update(network="SwinUNETR"), "not registered"),
        (lambda stored: stored["models"]["model"]["settings"].update(layers=10**9), "no valid network settings"),
        (lambda stored: stored["models"]["model"]["settings"].update(last_relu="false"), "no valid network settings"),
        (lambda stored: stored["models"]["model"]["settings"].update(channels=9999), "not those of a RedCNN"),
        (lambda stored: stored["models"]["model"]["settings"].update(channels=4.5), "not valid"),
    ],
)
def test_wrong_settings_are_refused(model, change, message):
    edit_metadata(model, change)
    with pytest.raises(MonaictError, match=message):
        load_network(model)


def test_our_weights_outside_their_bundle_are_not_imported_as_another_projects(tmp_path):
    weights = shutil.copy(
        write_test_bundle(monaict.networks.RedCNN(channels=2), tmp_path / "m") / "models/model.pt", tmp_path
    )
    with pytest.raises(MonaictError, match="taken out of its bundle"):
        load_network(weights)
