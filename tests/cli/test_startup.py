import subprocess
import sys

import nibabel
import numpy as np

PROGRAM = """
import gc, sys
from monaict.cli import app
app(["denoise", *sys.argv[1:]], standalone_mode=False)
print([name for name in ("matplotlib", "scipy.signal", "torch._dynamo") if name in sys.modules], gc.isenabled())
import matplotlib, scipy.signal
"""


def test_denoising_imports_no_slow_extras_and_leaves_them_usable(tmp_path):
    hu = np.random.default_rng(0).normal(0, 20, (48, 48, 2)).astype(np.float32)
    hu[:8] = -1000
    nibabel.save(nibabel.Nifti1Image(hu, np.diag([1, 1, 3, 1])), tmp_path / "scan.nii")
    command = [sys.executable, "-c", PROGRAM, tmp_path / "scan.nii", tmp_path / "out"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1] == "[] True"
