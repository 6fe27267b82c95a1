"""Both of PKAID-Net's U-Nets on one slice and its prior."""

from tests.benchmarks import runtimes
from tests.benchmarks.case import Table


def create_table(quick):
    return Table("PKAID-Net, one slice", runtimes.create_cases("pkaid-net", (2, 64, 64) if quick else (2, 1024, 1024)))
