"""`monaict denoise`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.cli.startup import import_monai


def run_denoise_command(
    source: Annotated[Path, Argument(metavar="INPUT", help="A CT file, a directory tree or a data list.")],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The directory for the denoised series.")],
    model: Annotated[
        str,
        Option(help="redcnn, redcnn-lite (faster), pkaid-net (photon-counting), or a trained bundle or checkpoint."),
    ] = "redcnn",
    prior: Annotated[
        Path | None, Option(help="For pkaid-net: the 70 keV series, if the headers do not identify it.")
    ] = None,
    strength: Annotated[float, Option(help="0 returns the input and 1 is the full effect; at most 2.")] = 1.0,
    preserve_texture: Annotated[
        bool, Option("--preserve-texture", help="Remove less noise, and keep the shape of its spectrum.")
    ] = False,
    single_slice: Annotated[
        bool, Option("--single-slice", help="For pkaid-net: denoise each slice without its neighbours.")
    ] = False,
    series: Annotated[
        list[int] | None, Option(metavar="N", help="Only this series number (see `monaict inspect`); repeatable.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace output from other input or settings.")] = False,
    redenoise: Annotated[bool, Option("--redenoise", help="Include series that monaict has denoised.")] = False,
) -> None:
    """Denoise every CT series in INPUT. Series whose output is complete are skipped."""
    import_monai()
    from monaict.workflows.denoise import denoise_files

    denoise_files(
        source,
        output,
        model=model,
        prior=prior,
        strength=strength,
        preserve_texture=preserve_texture,
        single_slice=single_slice,
        series=series,
        overwrite=overwrite,
        redenoise=redenoise,
    )
