"""`monaict dose-study`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.cli.evaluate import Overwrite, ReportDirectory
from monaict.cli.startup import import_monai
from monaict.utils.errors import MonaictError


def run_dose_study_command(
    source: Annotated[Path, Argument(metavar="INPUT", help="One routine-dose series, or a uniform phantom scan.")],
    output: ReportDirectory,
    model: Annotated[str, Option(help="redcnn, redcnn-lite, pkaid-net, or a trained bundle or checkpoint.")] = "redcnn",
    strength: Annotated[float, Option(help="As for `monaict denoise`.")] = 1.0,
    dose: Annotated[
        list[float] | None,
        Option(help="A fraction of the scan's dose; repeatable. Without it: 1, 0.75, 0.5, 0.25 and 0.1."),
    ] = None,
    lesion: Annotated[
        list[str] | None,
        Option(
            metavar="MM,HU",
            help="A sphere's diameter and contrast; repeatable. Without it: 8,-20 (liver) and 1.5,300 (calcification).",
        ),
    ] = None,
    series: Annotated[int | None, Option(help="The series number to use, if INPUT holds several.")] = None,
    slice_numbers: Annotated[
        list[int] | None,
        Option("--slice", help="A slice for the lesions, from 1; repeatable. Without it, the most uniform slices."),
    ] = None,
    sites: Annotated[int, Option(help="The maximum number of lesion sites, 4 to 100.")] = 24,
    repeats: Annotated[int, Option(help="Noise realisations at each site and dose, 8 to 64.")] = 16,
    seed: Annotated[int, Option(help="The seed of the noise.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Find the dose at which denoised images match the lesion detectability of your full-dose scan."""
    lesion_values = [_parse_lesion(text) for text in lesion or ()]
    import_monai()
    from monaict.evaluation.dose_study.lesions import DEFAULT_LESIONS, Lesion
    from monaict.workflows.dose_study import DEFAULT_DOSES, run_dose_study

    run_dose_study(
        source,
        output,
        model=model,
        strength=strength,
        doses=dose or DEFAULT_DOSES,
        lesions=[Lesion(*values) for values in lesion_values] or DEFAULT_LESIONS,
        series_number=series,
        slice_numbers=slice_numbers or (),
        sites=sites,
        repeats=repeats,
        seed=seed,
        overwrite=overwrite,
    )


def _parse_lesion(text: str) -> tuple[float, float]:
    try:
        diameter_mm, contrast_hu = map(float, text.split(","))
    except ValueError:
        raise MonaictError(
            f"--lesion must be a diameter in mm and a contrast in HU, such as 8,-20, got {text!r}."
        ) from None
    return diameter_mm, contrast_hu
