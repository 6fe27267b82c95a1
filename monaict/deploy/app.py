"""The application: find the series, select them by rule, and run the bundle on them."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, init_app_context
from monai.deploy.operators import DICOMSeriesSelectorOperator
from torch import nn

from monaict.deploy.operators import DenoiseOperator, HeaderLoaderOperator
from monaict.io import find_series
from monaict.io.dicom.messages import suppress_pydicom_messages
from monaict.models import METADATA, SHIPPED_MODELS, load_exported, load_network
from monaict.utils.errors import MonaictError
from monaict.workflows.denoise import denoise_files


class DenoisingApp(Application):
    """Denoises the series of `source` that `rules` select. PKAID-Net finds each one's prior among all of them."""

    def __init__(self, source: Path, output: Path, network: nn.Module, *, rules: str, **denoise_options: Any) -> None:
        """`denoise_options` are keyword arguments of `denoise_files`."""
        super().__init__()
        self.source, self.output, self.network = source, output, network
        self.rules, self.denoise_options = rules, denoise_options
        self.discovery = find_series(source, output_dir=output)
        self.discovery.require_series(source)

    def compose(self) -> None:
        input_directory = self.source if self.source.is_dir() else self.source.parent
        loader = HeaderLoaderOperator(
            self, CountCondition(self, 1), discovery=self.discovery, input_folder=input_directory, name="loader"
        )
        selector = DICOMSeriesSelectorOperator(self, rules=self.rules, all_matched=True, name="selector")
        self.denoiser = DenoiseOperator(self, denoise=self._denoise_series, name="denoiser")
        self.add_flow(loader, selector, {("dicom_study_list", "dicom_study_list")})
        self.add_flow(selector, self.denoiser, {("study_selected_series_list", "study_selected_series_list")})

    def run(self) -> None:
        with suppress_pydicom_messages():  # The selector parses header values, which pydicom's warnings would quote.
            super().run()
        if error := self.denoiser.error:
            raise error

    def _denoise_series(self, names: list[str]) -> None:
        if not names:
            raise MonaictError(f"No DICOM series in {self.source} matches the selection rules; check the rules.")
        denoise_files(self.source, self.output, model=self.network, series=names, **self.denoise_options)
        if self.discovery.failed:
            raise MonaictError(str(self.discovery.failed[0]))


class _StoreOnce(argparse.Action):
    """Rejects a repeated option, of which argparse would use the last value."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) is not self.default:
            raise argparse.ArgumentError(self, "may be given only once")
        setattr(namespace, self.dest, values)


def run_app(arguments: Sequence[str], default_rules: Path) -> None:
    """Run with a command line. Missing paths are taken from the SDK's HOLOSCAN_* variables, as in a container."""
    parser = argparse.ArgumentParser(
        "python -m monaict.deploy",
        description="Denoise a DICOM study. The App SDK's -l LOG_LEVEL applies too.",
        allow_abbrev=False,
    )
    parser.register("action", None, _StoreOnce)
    parser.add_argument("-i", "--input", help="a DICOM study")
    parser.add_argument("-o", "--output", help="the output directory")
    parser.add_argument("-m", "--model", help="redcnn (default), redcnn-lite, pkaid-net, a bundle or a model.ts")
    parser.add_argument("--rules", type=Path, default=default_rules, help="selection rules")
    parser.add_argument("--strength", type=float, default=1.0)
    parser.add_argument("--prior", type=Path, help="for pkaid-net, if the headers do not show the 70 keV series")
    parser.add_argument("--preserve-texture", action="store_true", help="as for `monaict denoise`")
    parser.add_argument("--single-slice", action="store_true", help="as for `monaict denoise`")
    options, sdk_arguments = parser.parse_known_args(arguments)
    context = init_app_context([parser.prog, "--log-level", "WARN", *sdk_arguments])
    default_model = context.model_path if context.model_path != "models" or Path("models").exists() else "redcnn"
    DenoisingApp(
        Path(options.input or context.input_path),
        Path(options.output or context.output_path),
        _load_model(options.model or str(default_model)),
        rules=_read_rules(options.rules),
        strength=options.strength,
        prior=options.prior,
        preserve_texture=options.preserve_texture,
        single_slice=options.single_slice,
    ).run()


def _load_model(model: str) -> nn.Module:
    path = Path(model)
    if model not in SHIPPED_MODELS and path.is_dir() and not (path / METADATA).is_file():
        # The packager puts the model one or two directory levels down.
        model_paths = [file.parents[1] for file in path.rglob(str(METADATA))] or list(path.rglob("*.ts"))
        if len(model_paths) != 1:
            raise MonaictError(f"{path} contains {len(model_paths)} models; name one bundle or model.ts with -m.")
        return _load_model(str(model_paths[0]))
    return load_exported(path) if path.suffix == ".ts" and path.is_file() else load_network(model)


def _read_rules(path: Path) -> str:
    try:
        rules = json.loads(path.read_bytes())
        if not rules["selections"] or not all(isinstance(rule["conditions"], dict) for rule in rules["selections"]):
            raise ValueError
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise MonaictError(
            f'{path} cannot be read as JSON "selections" with "conditions"; see docs/how-to/deployment.md.'
        ) from error
    return json.dumps(rules)
