"""The report section on the noise power spectrum, for patient scans and phantoms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from monaict.evaluation.report.content import Line, Plot, Section, Table

MAX_PLOTTED_SCANS = 6
_COLUMNS = ["Scan", "SD before (HU)", "SD after (HU)", "Reduction (%)"]
_COLUMNS += ["Mean frequency before (/mm)", "Mean frequency after (/mm)", "Change (%)"]


def build_noise_section(noise_by_scan: Mapping[str, Mapping[str, Any]], region_description: str) -> Section:
    """Build the section from each scan's `NoiseSpectrum.to_dict()` under the keys `before` and `after`.

    The table lists every scan, and the plots show the first `MAX_PLOTTED_SCANS`. A single scan's spectrum under
    the key `reference` is plotted too.
    """
    power_lines, shape_lines, rows = [], [], []
    for index, (name, noise) in enumerate(noise_by_scan.items()):
        sd, frequency = (
            np.array([noise["before"][key], noise["after"][key]]) for key in ("noise_sd_hu", "mean_frequency_per_mm")
        )
        rows.append(
            [
                name,
                *(f"{value:.1f}" for value in sd),
                f"{100 * (1 - sd[1] / sd[0]):z.0f}",
                *(f"{value:.3f}" for value in frequency),
                f"{100 * (frequency[1] / frequency[0] - 1):+z.0f}",
            ]
        )
        for stage in ("before", "after") if index < MAX_PLOTTED_SCANS else ():
            label = stage if len(noise_by_scan) == 1 else name if stage == "after" else ""
            x, power = noise[stage]["frequency_per_mm"], np.array(noise[stage]["power_hu2_mm2"])
            is_input = stage == "before"
            power_lines.append(Line(label, x, power, index, "dashed" if is_input else "solid"))
            shape_lines.append(Line("", x, power / (power.max() or 1), index, "dashed" if is_input else "solid"))
        if len(noise_by_scan) == 1 and "reference" in noise:
            x, power = noise["reference"]["frequency_per_mm"], np.array(noise["reference"]["power_hu2_mm2"])
            power_lines.append(Line("reference", x, power, 1))
            shape_lines.append(Line("", x, power / power.max(), 1))
    return Section(
        "Noise",
        f"The noise power spectrum (NPS) of squares in {region_description}, each detrended by a plane. Dashed lines "
        "are before denoising. A lower mean frequency means coarser, blotchier noise.",
        [
            Plot("Noise power", "Frequency (cycles/mm)", "NPS (HU² mm²)", power_lines),
            Plot("Texture: each curve scaled to its peak", "Frequency (cycles/mm)", "Relative NPS", shape_lines),
        ],
        [Table("Level and texture", _COLUMNS, rows)],
    )
