"""The same scans through every interface."""

from tests.benchmarks import denoising
from tests.benchmarks.case import Table

INTERFACES = {
    "`monaict denoise`": denoising.time_denoise_command,
    "Bundle runner": denoising.time_bundle_runner,
    "Python API": denoising.time_python_api,
}
SCANS = [
    ("redcnn", (1, 512, 512)),
    ("redcnn", (1, 1024, 1024)),
    ("redcnn", (1, 333, 401)),
    ("redcnn-lite", (30, 512, 512)),
    ("redcnn-lite", (300, 512, 512)),
]


def create_table(quick):
    scans = [("redcnn-lite", (3, 64, 64))] if quick else SCANS
    cases = [denoising.create_case(*interface, *scan) for scan in scans for interface in INTERFACES.items()]
    if denoising.DEPLOY_PYTHON.exists():
        cases.append(denoising.create_case("MONAI Deploy", denoising.time_deploy_app, *scans[0 if quick else 3]))
    shape = (1, 128, 128) if quick else (4, 1024, 1024)
    cases.append(denoising.create_case("`monaict denoise`", denoising.time_denoise_command, "pkaid-net", shape))
    return Table("Model, slices", cases, {})
