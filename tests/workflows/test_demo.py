import re

from matplotlib.image import imread
from typer.testing import CliRunner

from monaict.cli import app
from monaict.io import find_series


def test_the_demo_improves_both_scans_and_draws_them(tmp_path):
    result = CliRunner().invoke(app, ["demo", str(tmp_path)])
    assert result.exit_code == 0, result.exception
    scores = re.findall(r"PSNR +([\d.]+) -> ([\d.]+) dB", result.stdout)
    assert len(scores) == 2
    assert all(float(after) > float(before) + 3 for before, after in scores)
    assert sum(series.denoised for series in find_series(tmp_path).series) == 2
    assert imread(tmp_path / "before-after.png").std() > 0.1
