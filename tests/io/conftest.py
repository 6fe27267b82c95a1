import shutil

import pytest


@pytest.fixture
def cases(real_data):
    return real_data / "dicom-cases"


@pytest.fixture
def program():
    """A function that returns the path of an external program, or skips the test."""
    return lambda name: shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"{name} is absent")
