"""What start-up, reading and writing add to the network's own time."""

from tests.benchmarks import denoising, runtimes
from tests.benchmarks.case import Case, Table

COMMAND, NETWORK = "`monaict denoise`", "The network alone"


def time_network(model, shape):
    """Timed on some of the slices, and scaled."""
    return shape[0] * runtimes.time_monaict(model, (1, *shape[1:]), budget_s=shape[0] / 75)


def create_table(quick):
    shape, cases = (3, 64, 64) if quick else (300, 512, 512), []
    for model in ("redcnn", "redcnn-lite"):
        cases.append(denoising.create_case(COMMAND, denoising.time_denoise_command, model, shape))
        cases.append(Case(cases[-1].row, NETWORK, time_network, cases[-1].arguments))
    return Table(
        "DICOM to DICOM", cases, {"Added": lambda row: f"{row[COMMAND].seconds / row[NETWORK].seconds - 1:+.0%}"}
    )
