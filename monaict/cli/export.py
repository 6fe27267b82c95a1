"""`monaict export`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

logger = logging.getLogger(__name__)


class ExportFormat(StrEnum):
    ZOO = "zoo"
    TORCHSCRIPT = "torchscript"
    ONNX = "onnx"
    PT2 = "pt2"


def run_export_command(
    model: Annotated[str, Argument(metavar="MODEL", help="redcnn, redcnn-lite, pkaid-net, or a trained bundle.")],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="A directory, or a .ts, .onnx or .pt2 file.")],
    export_format: Annotated[
        ExportFormat, Option("--format", case_sensitive=False, help="The output format.")
    ] = ExportFormat.ZOO,
    url: Annotated[str, Option(help="For zoo: the URL of the directory that will host the weights.")] = "",
    one_channel: Annotated[bool, Option("--one-channel", help="For PKAID-Net as onnx or pt2: take no prior.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing .ts, .onnx or .pt2 file.")] = False,
) -> None:
    """Write a model as a Model Zoo bundle, TorchScript, ONNX or a torch.export program."""
    from monaict.workflows.export import export_model

    path = export_model(model, output, export_format.value, url=url, one_channel=one_channel, overwrite=overwrite)
    logger.info("Wrote %s", path)
    if export_format is ExportFormat.ZOO and not url:
        logger.info("Before submitting it to the zoo, host the files in models/ and put their URLs in large_files.yml.")
