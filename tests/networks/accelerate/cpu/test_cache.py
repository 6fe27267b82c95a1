import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import monaict

SCRIPT = """
import torch
from monaict.networks.accelerate import accelerate
from monaict.networks.accelerate.cpu.low_pass import _blur_rows
from monaict.networks.low_pass import LowPass
print(round(accelerate(LowPass(2), "cpu")(torch.ones(1, 1, 9, 9)).mean().item(), 4), len(_blur_rows.stats.cache_hits))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache directory is moved the Linux way")
def test_a_read_only_install_caches_in_the_home_directory_or_works_without(tmp_path):
    shutil.copytree(Path(monaict.__file__).parent, tmp_path / "monaict", ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file with the directory's name makes it unwritable even for root.
    (tmp_path / "monaict" / "networks" / "accelerate" / "cpu" / "__pycache__").touch()
    (tmp_path / "locked").touch()

    def run_script(cache):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / cache), "NUMBA_CACHE_DIR": ""}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True).strip()

    assert [run_script("home"), run_script("home"), run_script("locked")] == ["1.0 0", "1.0 1", "1.0 0"]
