"""These run the real App SDK, and skip where the `run_deploy` extra is not installed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("monai.deploy")

from holoscan_cli.packager.config_reader import ApplicationConfiguration
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Image, IOType, Operator, init_app_context
from monai.deploy.operators import (
    DICOMDataLoaderOperator,
    DICOMSeriesSelectorOperator,
    DICOMSeriesToVolumeOperator,
    IOMapping,
)

import monaict
from monaict.deploy.app import run_app
from monaict.deploy.operators import HounsfieldBundleOperator
from monaict.utils.errors import MonaictError
from monaict.workflows.denoise import denoise_files
from monaict.workflows.export import export_model
from tests.builders import (
    create_noisy_block,
    create_offset_network,
    create_random_network,
    read_all_series,
    write_test_bundle,
    write_test_series,
    write_vmi_study,
)

APP_DIRECTORY = Path(monaict.__file__).parent / "deploy"
BUNDLE_NAMES = ["redcnn", "pkaid_net"]


def run_deploy(directory, model, *options):
    run_app(
        list(map(str, ["-i", directory / "in", "-o", directory / "out", "-m", model, *options])),
        APP_DIRECTORY / "rules.json",
    )
    return read_all_series(directory / "out")


@pytest.mark.parametrize("model_format", ["bundle", "torchscript", "shipped"])
@pytest.mark.parametrize("bundle_name", BUNDLE_NAMES)
def test_the_app_equals_the_command(bundle_name, model_format, tmp_path):
    write_vmi_study(tmp_path / "in")
    model = (
        bundle_name.replace("_", "-")
        if model_format == "shipped"
        else write_test_bundle(create_random_network(bundle_name), tmp_path / "model")
    )
    denoise_files(tmp_path / "in", tmp_path / "command", model=model)
    outputs = run_deploy(
        tmp_path, export_model(model, tmp_path, model_format) if model_format == "torchscript" else model
    )
    assert len(outputs) == 2
    assert np.array_equal(outputs, read_all_series(tmp_path / "command"))


@pytest.mark.parametrize(
    ("model", "arguments", "options"),
    [
        ("pkaid-net", ["--single-slice"], {"single_slice": True}),
        ("redcnn-lite", ["--preserve-texture", "--strength", "0.5"], {"preserve_texture": True, "strength": 0.5}),
    ],
)
def test_options_have_the_effect_that_they_have_in_the_command(model, arguments, options, tmp_path):
    write_vmi_study(tmp_path / "in")
    denoise_files(tmp_path / "in", tmp_path / "command", model=model, **options)
    assert np.array_equal(run_deploy(tmp_path, model, *arguments), read_all_series(tmp_path / "command"))


@pytest.mark.parametrize("arguments", [["--strength", "1", "--strength", "0.5"], ["-m", "redcnn"], ["-o", "other"]])
def test_a_repeated_option_is_rejected(arguments, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_deploy(tmp_path, "redcnn-lite", *arguments)
    assert "only once" in capsys.readouterr().err


def test_a_rule_selects_the_vmi_and_its_prior_is_still_found(tmp_path):
    image, prior = write_vmi_study(tmp_path / "in")
    model, rules = write_test_bundle(create_random_network("pkaid_net"), tmp_path / "model"), tmp_path / "rules.json"
    rules.write_text(json.dumps({"selections": [{"name": "VMI", "conditions": {"SeriesNumber": 1}}]}))
    (output,) = run_deploy(tmp_path, model, "--rules", rules, "--single-slice")
    assert np.abs(output - monaict.denoise(image, model, prior)).max() < 0.6
    rules.write_text(json.dumps({"selections": [{"name": "none", "conditions": {"SeriesDescription": "brain"}}]}))
    with pytest.raises(MonaictError, match="matches the selection rules"):
        run_deploy(tmp_path, model, "--rules", rules)


def test_the_manuals_rule_selects_thin_liver_slices(tmp_path):
    for number, (description, thickness_mm) in enumerate([("Liver", 5.0), ("Liver", 1.0), ("Lung", 1.0)]):
        header = {"description": description, "slice_thickness_mm": thickness_mm, "number": number + 1}
        write_test_series(create_noisy_block(seed=number), tmp_path / f"in/{number}", **header)
    manual = (APP_DIRECTORY.parents[1] / "docs/how-to/deployment.md").read_text()
    (tmp_path / "rules.json").write_text(manual.split("```json")[1].split("```")[0])
    outputs = run_deploy(
        tmp_path, write_test_bundle(create_offset_network(7), tmp_path / "model"), "--rules", tmp_path / "rules.json"
    )
    assert np.array_equal(outputs, [create_noisy_block(seed=1) + 7])


def test_the_packager_accepts_app_yaml():
    configuration = ApplicationConfiguration()
    configuration.read(APP_DIRECTORY / "app.yaml")
    assert "monaict" in configuration.title()
    assert f"version: {monaict.__version__}\n" in (APP_DIRECTORY / "app.yaml").read_text()


@pytest.mark.parametrize("case", ["scanner-export", "same-position", "enhanced-ct", "tilt-uneven-padding"])
def test_real_exports_equal_the_output_of_the_command(case, real_data, tmp_path):
    (tmp_path / "in").symlink_to(real_data / "dicom-cases" / case)
    outputs = run_deploy(tmp_path, write_test_bundle(create_offset_network(7), tmp_path / "model"))
    denoise_files(tmp_path / "in", tmp_path / "command", model=create_offset_network(7))
    assert np.array_equal(outputs, read_all_series(tmp_path / "command"))


def test_a_container_run_finds_its_paths_and_fails_for_a_damaged_series(tmp_path):
    write_test_series(create_noisy_block(), tmp_path / "in/good")
    truncated_file = next(write_test_series(create_noisy_block(seed=1), tmp_path / "in/bad", number=2).iterdir())
    truncated_file.write_bytes(truncated_file.read_bytes()[:-100])
    export_model(
        write_test_bundle(create_offset_network(7), tmp_path / "model"), tmp_path / "packaged/model", "torchscript"
    )
    paths = {"HOLOSCAN_INPUT_PATH": "in", "HOLOSCAN_OUTPUT_PATH": "out", "HOLOSCAN_MODEL_PATH": "packaged"}
    command = [sys.executable, APP_DIRECTORY]
    process = subprocess.run(command, cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True)
    assert process.returncode == 1
    assert truncated_file.name in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
    assert np.array_equal(read_all_series(tmp_path / "out"), [create_noisy_block() + 7])


@pytest.mark.parametrize("bundle_name", BUNDLE_NAMES)
def test_torchscript_keeps_hu_under_the_sdks_bundle_operator(bundle_name, tmp_path):
    hu, results = create_noisy_block(rows=64, columns=80, padded=True), []
    write_test_series(hu, tmp_path / "in")
    model = write_test_bundle(create_random_network(bundle_name), tmp_path / "model")
    context = init_app_context(["app", "-l", "ERROR", "-m", str(export_model(model, tmp_path, "torchscript"))])

    class CollectOperator(Operator):
        def setup(self, spec):
            spec.input("pred")

        def compute(self, op_input, op_output, context):
            results.append(op_input.receive("pred").asnumpy())

    class App(Application):
        def compose(self):
            loader = DICOMDataLoaderOperator(self, CountCondition(self, 1), input_folder=tmp_path / "in", name="load")
            selector, volume = (
                DICOMSeriesSelectorOperator(self, name="select"),
                DICOMSeriesToVolumeOperator(self, name="stack"),
            )
            network = HounsfieldBundleOperator(
                self,
                app_context=context,
                input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
                output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
                name="denoise",
            )
            self.add_flow(loader, selector)
            self.add_flow(selector, volume)
            self.add_flow(volume, network, {("image", "image")})
            self.add_flow(network, CollectOperator(self, name="keep"))

    App().run()
    assert np.abs(results[0] - monaict.denoise(hu, model)).max() < 0.05
