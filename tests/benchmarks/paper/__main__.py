import os
from pathlib import Path
from typing import Annotated

import typer

from tests.benchmarks.case import ROOT


def main(
    data: Annotated[Path, typer.Option(envvar="MONAICT_TEST_DATA", exists=True, help="Holds routine/ and mayo/.")],
    steps: Annotated[int, typer.Option(min=1, help="Training steps for each network.")] = 1000,
    channels: Annotated[int, typer.Option(min=1)] = 16,
    work: Annotated[Path, typer.Option(help="Where results are kept between runs.")] = ROOT / "build" / "paper",
    output: Path = ROOT / "docs" / "results" / "paper-results.md",
):
    """Repeat the RED-CNN paper's comparisons and ablations, and write them beside its figures."""
    # One thread, so that CPU times compare. This must be set before the libraries load.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"))
    from tests.benchmarks.paper.experiments import Experiments
    from tests.benchmarks.paper.page import format_page

    output.write_text(format_page(Experiments(data.resolve(), work.resolve(), steps, channels)), encoding="utf-8")
    print(f"Wrote {output}")


if __name__ == "__main__":
    typer.run(main)
