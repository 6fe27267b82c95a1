import pytest

from tests.dicom_node.peers import Archive
from tests.io.conftest import cases, program

__all__ = ["cases", "program"]


@pytest.fixture
def archive():
    with Archive().start() as running_archive:
        yield running_archive
