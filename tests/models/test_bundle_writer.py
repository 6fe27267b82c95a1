import json
import shutil
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigParser

import monaict
from monaict.models import (
    METADATA,
    bundle_writer,
    compute_model_hash,
    get_bundle_directory,
    get_model_name,
    install_weights,
    load_network,
    paths,
    serialization,
    validate_bundle_output,
    write_bundle,
)
from monaict.utils.errors import MonaictError
from tests.builders import create_offset_network, create_random_network, snapshot_directory, write_test_bundle


@pytest.fixture
def model(tmp_path):
    return write_test_bundle(create_random_network("redcnn"), tmp_path / "model")


def assert_versions_are_current(bundle_directory):
    metadata = json.loads((bundle_directory / METADATA).read_text())
    assert metadata["required_packages_version"]["monaict"] == monaict.__version__
    assert metadata["pytorch_version"] == torch.__version__.partition("+")[0]


@pytest.mark.parametrize("bundle_name", ["redcnn", "pkaid_net"])
def test_a_bundle_has_no_recipe_overlays_and_its_configs_describe_its_network(bundle_name, tmp_path):
    network = create_random_network(bundle_name)
    write_bundle(network, tmp_path)
    config_stems = {path.stem for path in (tmp_path / "configs").iterdir()}
    assert config_stems == {"metadata", "logging", "inference", "evaluate", "train", "multi_gpu_train"}
    assert_versions_are_current(tmp_path)
    for name in ("inference.json", "train.json"):
        parser = ConfigParser(ConfigParser.load_config_file(tmp_path / "configs" / name))
        assert parser.get_parsed_content("network_def").settings == network.settings


def test_writing_again_updates_the_model_and_keeps_other_files(model):
    (model / "notes.txt").write_text("notes")
    write_bundle(create_offset_network(7), model)
    assert compute_model_hash(load_network(model)) == compute_model_hash(create_offset_network(7))
    assert (model / "notes.txt").read_text() == "notes"


def test_a_failed_write_changes_nothing(model, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    expected_files = snapshot_directory(tmp_path)
    monkeypatch.setattr(bundle_writer, "format_model_card", raise_disk_full)
    for output in (model, tmp_path / "new"):
        with pytest.raises(MonaictError, match="No space left"):
            write_bundle(create_offset_network(7), output)
    assert snapshot_directory(tmp_path) == expected_files


@pytest.mark.parametrize("settings", [{}, {"scale_hu": 2048.0}])
@pytest.mark.parametrize("rename_count", [0, 1, 5])
def test_an_interrupted_update_never_pairs_old_weights_with_new_settings(settings, rename_count, tmp_path, monkeypatch):
    model = write_test_bundle(create_offset_network(7), tmp_path / "model")
    replace, remaining_renames = Path.replace, iter(range(rename_count))

    def replace_until_interrupted(path, target):
        if ".partial" not in target.parts and next(remaining_renames, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_bundle(create_offset_network(9, **settings), model)
    if settings:
        assert not (model / "models/model.pt").exists()
    else:
        assert compute_model_hash(load_network(model)) == compute_model_hash(create_offset_network(7))


def test_other_directories_and_installed_bundles_are_not_written_to(tmp_path):
    (tmp_path / "scan.dcm").write_text("pixels")
    for output in (tmp_path, tmp_path / "scan.dcm", get_bundle_directory("redcnn")):
        with pytest.raises(MonaictError, match="choose"):
            validate_bundle_output(output)


def test_installed_weights_are_identified_by_name_and_restamp_the_versions(model, tmp_path, monkeypatch):
    shutil.copytree(get_bundle_directory("redcnn") / "configs", tmp_path / "redcnn/configs")
    metadata = json.loads((tmp_path / "redcnn" / METADATA).read_text())
    metadata |= {"pytorch_version": "1.0.0", "required_packages_version": {"monaict": "0.1.0"}}
    (tmp_path / "redcnn" / METADATA).write_text(json.dumps(metadata))
    for module in (paths, serialization, bundle_writer):
        monkeypatch.setattr(module, "get_bundle_directory", lambda name: tmp_path / name)
    assert get_model_name(load_network(model)) == "custom redcnn"
    install_weights(model, "redcnn-lite")
    assert compute_model_hash(load_network("redcnn-lite")) == compute_model_hash(load_network(model))
    assert get_model_name(load_network(model)) == "redcnn-lite"
    assert_versions_are_current(tmp_path / "redcnn")
    with pytest.raises(MonaictError, match=r"model\.pt does not exist"):
        load_network("redcnn")


@pytest.mark.parametrize("bundle_name", ["redcnn", "pkaid_net"])
def test_a_shipped_bundle_requires_this_release(bundle_name):
    metadata = json.loads((get_bundle_directory(bundle_name) / METADATA).read_text())
    assert metadata["version"] == metadata["required_packages_version"]["monaict"] == monaict.__version__
    assert metadata["version"] in metadata["changelog"]
