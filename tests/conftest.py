import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from monaict.utils.logging import configure_console_logging

configure_console_logging()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real CT that MONAICT_TEST_DATA names."""
    if not os.environ.get("MONAICT_TEST_DATA"):
        pytest.skip("MONAICT_TEST_DATA is not set")
    return Path(os.environ["MONAICT_TEST_DATA"]).resolve()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
