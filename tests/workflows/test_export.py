import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

import monaict
from monaict.cli import app
from monaict.models import (
    SHIPPED_MODELS,
    compute_model_hash,
    get_bundle_directory,
    get_model_name,
    load_exported,
    load_network,
)
from monaict.utils.errors import MonaictError
from monaict.workflows import export
from monaict.workflows.denoise import denoise_files
from monaict.workflows.export import export_model
from tests.builders import (
    create_noisy_block,
    create_random_network,
    read_all_series,
    snapshot_directory,
    write_test_bundle,
    write_test_series,
    write_vmi_study,
)

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")
BUNDLE_NAMES = ["redcnn", "pkaid_net"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each shipped bundle, and a bundle of the same architecture as training writes it."""
    directory = tmp_path_factory.mktemp("Smith")
    trained = {
        f"written {bundle_name}": write_test_bundle(create_random_network(bundle_name), directory / bundle_name)
        for bundle_name in BUNDLE_NAMES
    }
    return trained | {f"shipped {bundle_name}": get_bundle_directory(bundle_name) for bundle_name in BUNDLE_NAMES}


@pytest.fixture(params=[f"{origin} {bundle_name}" for origin in ("written", "shipped") for bundle_name in BUNDLE_NAMES])
def model(request, models):
    return models[request.param]


def test_a_bundle_passes_the_zoos_checks(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"config_file": str(model / "configs/inference.json"), "meta_file": str(model / "configs/metadata.json")}
    monai.bundle.verify_net_in_out("network_def", **files)
    monai.bundle.ckpt_export("network_def", tmp_path / "model.ts", str(model / "models/model.pt"), **files)
    network, hu = load_network(model), torch.from_numpy(create_noisy_block()[:, None])
    assert torch.allclose(torch.jit.load(tmp_path / "model.ts")(hu), network(hu), atol=0.05)
    assert compute_model_hash(load_exported(tmp_path / "model.ts")) == compute_model_hash(network)
    for workflow_type in ("train", "inference"):
        workflow = monai.bundle.create_workflow(
            config_file=str(model / f"configs/{workflow_type}.json"), workflow_type=workflow_type
        )
        assert workflow.check_properties() == []
        loaded = monai.bundle.load(model.name, bundle_dir=model.parent, workflow_type=workflow_type, device="cpu")
        assert compute_model_hash(loaded) == compute_model_hash(network)
    for name in ("LICENSE", "docs/README.md", "docs/data_license.txt"):
        assert (model / name).is_file()


def test_the_metadata_fits_the_zoos_schema(model, real_data):
    schema = real_data.parent / "reference/meta_schema_20240725.json"
    if not schema.is_file():
        pytest.skip("there is no local copy of MONAI's metadata schema")
    monai.bundle.verify_metadata(str(model / "configs/metadata.json"), schema)
    metadata = monai.bundle.ConfigParser.load_config_file(model / "configs/metadata.json")
    assert metadata["version"] in metadata["changelog"]


def test_every_interface_gives_the_same_hu(model, tmp_path):
    image, prior = write_vmi_study(tmp_path / "in")
    has_prior = model.name == "pkaid_net"
    expected = monaict.denoise(image, model, prior if has_prior else None)
    assert np.std(expected - image) > 2
    denoise_files(tmp_path / "in", tmp_path / "command", model=model, series=[1], single_slice=True)
    config = str(model / "configs/inference.json")
    monai.bundle.run(
        config_file=config,
        dataset_dir=str(tmp_path / "in"),
        output_dir=str(tmp_path / "runner"),
        series=1,
        single_slice=True,
    )
    stack = np.stack([image, prior] if has_prior else [image], axis=1)
    scripted = torch.jit.load(export_model(model, tmp_path, "torchscript"))
    outputs = {
        "command": read_all_series(tmp_path / "command")[0],
        "runner": read_all_series(tmp_path / "runner")[0],
        "torchscript": scripted(torch.from_numpy(stack)).detach()[:, 0],
    }
    for name, output in outputs.items():
        assert np.abs(np.asarray(output) - expected).max() < 0.6, name


def load_graph(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        assert session.get_outputs()[0].shape == ["batch", 1, "rows", "columns"]
        return lambda hu: session.run(["pred"], {"image": hu})[0]
    module = torch.export.load(path).module()
    return lambda hu: module(torch.from_numpy(hu)).detach().numpy()


@pytest.mark.parametrize("export_format", ["pt2", "onnx"])
@pytest.mark.parametrize(
    ("name", "channel_count"),
    [
        ("redcnn-lite", 1),
        pytest.param("redcnn", 1, marks=pytest.mark.slow),
        pytest.param("pkaid-net", 2, marks=pytest.mark.slow, id="pkaid-net-with-prior"),
        pytest.param("pkaid-net", 1, marks=pytest.mark.slow),
    ],
)
def test_a_graph_takes_any_batch_and_image_size(name, channel_count, export_format, tmp_path):
    path = export_model(name, tmp_path, export_format, one_channel=channel_count == 1)
    run_graph, rng = load_graph(path), np.random.default_rng(0)
    for batch_size, rows, columns in ((1, 2, 3), (1, 9, 30), (2, 16, 16), (4, 67, 45), (1, 128, 128), (1, 33, 201)):
        hu = rng.normal(40, 60, (batch_size, channel_count, rows, columns)).astype(np.float32)
        expected = load_network(name)(torch.from_numpy(hu)).detach().numpy()
        assert np.abs(run_graph(hu) - expected).max() < 0.05
    assert (
        np.abs(expected[:, 0] - monaict.denoise(hu[:, 0], name, hu[:, 1] if channel_count == 2 else None)).max() < 0.05
    )
    assert b"monaict/networks" not in path.read_bytes() and os.fsencode(sys.prefix) not in path.read_bytes()


def test_torchscript_runs_without_monaict_and_is_rejected_as_a_checkpoint(models, tmp_path):
    files = [
        export_model(models[f"written {bundle_name}"], tmp_path / f"{bundle_name}.ts", "torchscript")
        for bundle_name in BUNDLE_NAMES
    ]
    program = (
        "import sys, torch; sys.modules['monaict'] = None\n"
        "for file in sys.argv[1:]: print(tuple(torch.jit.load(file)(torch.zeros(1, 1, 33, 70)).shape))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, *files], text=True) == "(1, 1, 33, 70)\n" * 2
    with pytest.raises(MonaictError, match="TorchScript, which is code"):
        load_network(files[0])


@pytest.mark.parametrize("bundle_name", BUNDLE_NAMES)
def test_a_zoo_bundle_has_hashes_and_no_local_paths(bundle_name, tmp_path):
    model = write_test_bundle(create_random_network(bundle_name), tmp_path / "Smith")
    (model / "docs/README.md").write_text("My card ![curve](curve.png)")
    for name in ("docs/curve.png", "docs/Smith.png", "cache.npy", "configs/mine.json"):
        (model / name).write_text("picture" if "curve" in name else "Smith")
    result = CliRunner().invoke(app, ["export", str(model), str(tmp_path / "zoo"), "--url", "https://example.org/v1/"])
    assert result.exit_code == 0, result.exception
    zoo = tmp_path / "zoo"
    assert sorted(path.name for path in (zoo / "docs").iterdir()) == ["README.md", "curve.png", "data_license.txt"]
    entries = re.findall(r'path: "(.*)"\n +url: "(.*)"\n +hash_val: "(.*)"', (zoo / "large_files.yml").read_text())
    assert entries == [
        (
            f"models/{name}",
            f"https://example.org/v1/{name}",
            hashlib.sha256((zoo / "models" / name).read_bytes()).hexdigest(),
        )
        for name in ("model.pt", "model.ts")
    ]
    assert all(item.compress_type == zipfile.ZIP_STORED for item in zipfile.ZipFile(zoo / "models/model.ts").infolist())
    for path, content in snapshot_directory(zoo).items():
        for private_text in ("Smith", Path(monaict.__file__).parent, Path(torch.__file__).parent):
            assert os.fsencode(private_text) not in content, path
    assert compute_model_hash(load_network(zoo)) == compute_model_hash(create_random_network(bundle_name))


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_each_shipped_model_exports_with_its_own_card(name, tmp_path):
    export_model(name, tmp_path, "zoo")
    assert get_model_name(load_network(tmp_path)) == name
    assert (tmp_path / "docs/README.md").read_text() == (
        get_bundle_directory(SHIPPED_MODELS[name][0]) / "docs/README.md"
    ).read_text()


def test_existing_output_is_replaced_only_with_overwrite(models, tmp_path):
    (tmp_path / "model.ts").write_text("mine")
    for export_format in ("zoo", "torchscript"):
        with pytest.raises(MonaictError, match="already exists"):
            export_model(models["written redcnn"], tmp_path, export_format)
    assert snapshot_directory(tmp_path) == {tmp_path / "model.ts": b"mine"}
    export_model(models["written redcnn"], tmp_path, "torchscript", overwrite=True)
    assert zipfile.is_zipfile(tmp_path / "model.ts")


def test_a_zoo_bundle_installs_monaict_from_its_own_wheel(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_model(models["written redcnn"], Path(), "zoo")
    metadata = json.loads(Path("configs/metadata.json").read_text())
    assert "monaict" not in metadata["required_packages_version"]
    assert metadata["monaict_version"] == monaict.__version__
    (wheel,) = Path("install").glob("*.whl")
    assert wheel.name in Path("install/install_monaict.sh").read_text()
    assert wheel.stat().st_size < 25e6  # the zoo's limit
    with zipfile.ZipFile(wheel) as archive:
        (distribution,) = importlib.metadata.distributions(path=[str(wheel)])
        assert any(requirement.startswith("torch") for requirement in distribution.requires)
        assert {"monaict/cli/export.py", "monaict/bundles/redcnn/models/model.pt"} <= set(archive.namelist())
        assert not [name for name in archive.namelist() if "__pycache__" in name]


def test_a_format_1_bundle_is_migrated_to_configs_that_run(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    shutil.copytree(Path(__file__).parents[1] / "models/stored/bundle-1", old)
    (old / "configs/inference.json").write_text('{"plan": {"_target_": "monaict.data.DenoisingPlan"}}')
    original_files = snapshot_directory(old)
    assert CliRunner().invoke(app, ["export", str(old), str(new), "--format", "zoo"]).exit_code == 0
    assert snapshot_directory(old) == original_files
    assert compute_model_hash(load_network(new)) == compute_model_hash(load_network(old))
    write_test_series(hu := create_noisy_block(), tmp_path / "in")
    paths = {"dataset_dir": str(tmp_path / "in"), "output_dir": str(tmp_path / "out")}
    monai.bundle.run(config_file=str(new / "configs/inference.json"), **paths)
    assert np.abs(read_all_series(tmp_path / "out")[0] - monaict.denoise(hu, old)).max() < 0.6


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(("export_format", "name"), [("zoo", "zoo"), ("torchscript", "model.ts")])
def test_the_next_export_removes_the_staging_directory_of_a_killed_one(export_format, name, models, tmp_path):
    if not (process_id := os.fork()):
        try:
            torch.set_num_threads(1)
            export.serialize_torchscript = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            export_model(models["written redcnn"], tmp_path / name, export_format)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == -signal.SIGKILL
    assert [path.name for path in tmp_path.iterdir()] == [".partial"]
    export_model(models["written redcnn"], tmp_path / name, export_format)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(("name", "export_format"), [("a.onnx", "pt2"), ("a.pt", "torchscript"), ("a.pt2", "onnx")])
def test_the_suffix_of_another_format_is_rejected(name, export_format, tmp_path):
    with pytest.raises(MonaictError, match="wrong suffix"):
        export_model("redcnn-lite", tmp_path / name, export_format)
