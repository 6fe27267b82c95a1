"""`monaict simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.utils.errors import MonaictError


def run_simulate_command(
    source: Annotated[
        str,
        Argument(metavar="INPUT", help="A CT file, a directory tree, a data list, phantom:body or phantom:cardiac."),
    ],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The directory for the simulated series.")],
    dose: Annotated[
        float | None, Option(help="Measure the input's noise, and simulate this fraction of its dose, such as 0.25.")
    ] = None,
    photons: Annotated[
        float | None, Option(help="Add the noise of a scan with this blank-scan count, such as 1e5.")
    ] = None,
    kev: Annotated[
        list[float] | None, Option(help="Simulate a photon-counting scan's image at this energy; repeatable.")
    ] = None,
    seed: Annotated[int, Option(help="The seed of the noise, and of a phantom's anatomy.")] = 0,
    preset: Annotated[
        str | None,
        Option(help="With --photons: clinical (the default) adds noise alone; paper rescans as the RED-CNN paper did."),
    ] = None,
    kernel: Annotated[str | None, Option(help="With --photons: soft, standard, sharp, lung or ramp.")] = None,
    noise: Annotated[
        float | None, Option(metavar="HU", help="With --kev: FBP noise at 50 keV (150; phantom:cardiac 1200).")
    ] = None,
    no_ir: Annotated[bool, Option("--no-ir", help="With --kev: omit the iterative reconstructions.")] = False,
    slices: Annotated[int | None, Option(help="A phantom's number of slices.")] = None,
    size: Annotated[int | None, Option(help="A phantom's width in pixels.")] = None,
    series: Annotated[
        list[int] | None, Option(metavar="N", help="Only this series number (see `monaict inspect`); repeatable.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace output from other input or settings.")] = False,
) -> None:
    """Simulate low-dose or photon-counting scans from routine scans or phantoms."""
    is_phantom = source.startswith("phantom:")
    if (dose is not None) + (photons is not None) + bool(kev) != 1:
        raise MonaictError("Pass exactly one of --dose (such as 0.25), --photons (such as 1e5) and --kev (such as 50).")
    for option_names, is_set, is_allowed, requirement in (
        ("--preset and --kernel", preset or kernel, photons is not None, "--photons"),
        ("--noise and --no-ir", noise is not None or no_ir, kev, "--kev"),
        ("--slices and --size", slices is not None or size is not None, is_phantom, "a phantom"),
        ("--series", series, not is_phantom, "files"),
    ):
        if is_set and not is_allowed:
            raise MonaictError(f"{option_names} can be used only with {requirement}; see `monaict simulate --help`.")
    if kev:
        from monaict.workflows.simulate_spectral import simulate_spectral

        simulate_spectral(
            source,
            output,
            energies_kev=kev,
            noise_sd_hu=noise,
            seed=seed,
            slices=slices,
            size=size,
            iterative=not no_ir,
            series=series,
            overwrite=overwrite,
        )
        return
    from monaict.workflows.simulate import LowDose, simulate_low_dose, simulate_phantom

    request = LowDose(dose=dose, photons=photons, preset=preset or "clinical", kernel=kernel, seed=seed)
    if is_phantom:
        simulate_phantom(source, output, request, slices=slices, size=size, overwrite=overwrite)
    else:
        simulate_low_dose(source, output, request, series=series, overwrite=overwrite)
