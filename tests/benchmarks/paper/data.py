"""The slices on which methods are tuned and scored."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from monaict import simulation
from monaict.data.noise_models import PaperNoise
from monaict.evaluation.qa.protocols import CONVENTIONAL
from monaict.io import find_series, match_slices

PHOTONS = {"5e5": 5e5, "1e5": 1e5, "5e4": 5e4}
# The kernel and the least SD in HU of the added noise that stands in for each Mayo kernel's while tuning.
MAYO = {"B30": (CONVENTIONAL[0].kernel, 25.0), "D45": (simulation.KERNELS["sharp"], 60.0)}
TEST_SLICES, VALIDATION_SLICES = 16, 3
_BODY_HU = -500.0


@dataclass(frozen=True)
class Slices:
    noisy: np.ndarray
    reference: np.ndarray

    @property
    def noise_sd_hu(self):
        """Each slice's true noise in the body, which the classical methods are told and the networks are not."""
        return np.std(self.noisy - self.reference, axis=(1, 2), where=self.reference > _BODY_HU).tolist()


@cache
def _read_routine_slices(data, split, count, averaged=1):
    """Slices spread evenly over each series of a split, with air for padding, and their pixel sizes."""
    series_list = find_series(data / "routine" / split).require_series(data)
    slices_per_series = count // len(series_list)
    locations = [
        (series, int((i + 0.5) * series.shape[0] / slices_per_series))
        for series in series_list
        for i in range(slices_per_series)
    ]
    stops = [next(run.stop for run in series.runs if index in run) for series, index in locations]
    starts = [min(index, stop - averaged) for (_, index), stop in zip(locations, stops, strict=True)]
    slabs = [series.read(start, start + averaged) for (series, _), start in zip(locations, starts, strict=True)]
    hu = np.stack([slab.filled.mean(axis=0) for slab in slabs])
    return hu, [series.pixel_spacing_mm for series, _ in locations]


def _simulate_paper_scan(hu, photons, seed):
    signal, noise = PaperNoise(photons=[photons])(hu, np.zeros(hu.shape, bool), (1.0, 1.0), seed)
    return Slices(signal + noise, signal)


def read_pairs(pairs):
    """Every slice of these (low dose, full dose) series."""
    noisy = [low.read().hu for low, _ in pairs]
    return Slices(np.concatenate(noisy), np.concatenate([b.read().hu[match_slices(a, b)] for a, b in pairs]))


@cache
def get_scoring_slices(data, condition):
    if condition in PHOTONS:
        return _simulate_paper_scan(_read_routine_slices(data, "test", TEST_SLICES)[0], PHOTONS[condition], seed=1)
    directories = sorted((data / "mayo" / "pairs").glob(f"*-{condition}"))
    return read_pairs(
        [[find_series(directory / dose).series[0] for dose in ("quarter", "full")] for directory in directories]
    )


@cache
def get_tuning_slices(data, condition):
    """From routine/validation alone. For Mayo, the reference has a third of the added variance, as a full dose does."""
    if condition in PHOTONS:
        return _simulate_paper_scan(
            _read_routine_slices(data, "validation", VALIDATION_SLICES)[0], PHOTONS[condition], seed=2
        )
    # These thin slices are noisier than Mayo's full dose until neighbours are averaged.
    hu, spacings = _read_routine_slices(data, "validation", VALIDATION_SLICES, averaged=4)
    kernel, min_sd_hu = MAYO[condition]
    pairs = []
    for seed, (image, spacing) in enumerate(zip(hu, spacings, strict=True)):
        geometry = simulation.FanBeam.clinical(image.shape, spacing)
        protocol = simulation.Protocol.clinical(geometry, kernel=kernel)
        fields = simulation.simulate_noise(np.stack([image, image]), protocol, seed)
        added, full_dose_field = fields / fields[:, image > _BODY_HU].std()
        native_sd_hu = simulation.measure_noise(image[None], spacing).noise_sd_hu
        full_dose_hu = max(min_sd_hu / 3**0.5, native_sd_hu)
        reference = image + full_dose_field * (full_dose_hu**2 - native_sd_hu**2) ** 0.5
        pairs.append(np.stack([reference + added * 3**0.5 * full_dose_hu, reference])[:, 128:384, 128:384])
    return Slices(*np.stack(pairs, axis=1))
