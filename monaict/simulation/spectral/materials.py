"""Water, iodine and calcium: how they attenuate, and maps of where they are."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from monaict.simulation.noise import Seed
from monaict.utils.constants import AIR_HU
from monaict.utils.errors import MonaictError

REFERENCE_KEV = 70.0
ENERGY_RANGE_KEV = (40.0, 150.0)
# Calcium is hydroxyapatite, as in bone and plaque.
FORMULAS = {"water": "H2O", "iodine": "I", "calcium": "Ca10(PO4)6(OH)2"}


def compute_mass_attenuation(formula: str, energy_kev: np.ndarray | float) -> np.ndarray:
    """In cm^2/g, from the tables of Elam, Ravel and Sieber (2002)."""
    import xraydb

    masses = {element: count * xraydb.atomic_mass(element) for element, count in xraydb.chemparse(formula).items()}
    energy_ev = 1000 * np.asarray(energy_kev, float)
    total = sum(mass * xraydb.mu_elam(element, energy_ev) for element, mass in masses.items())
    return np.asarray(total / sum(masses.values()))


@cache
def hu_per_mg_ml(material: str, energy_kev: float = REFERENCE_KEV) -> float:
    """What 1 mg/ml of "iodine" or "calcium" adds to a CT number."""
    return float(
        compute_mass_attenuation(FORMULAS[material], energy_kev)
        / compute_mass_attenuation(FORMULAS["water"], energy_kev)
    )


def compute_contrast_gain(material: str, energy_kev: float) -> float:
    """How much the material's contrast at this energy exceeds that at 70 keV, as a fraction of the latter."""
    return hu_per_mg_ml(material, energy_kev) / hu_per_mg_ml(material) - 1


@dataclass(frozen=True)
class Materials:
    """CT numbers at 70 keV, (slices, rows, columns), and the parts of them that iodine and calcium give.

    The rest is water of whatever density it takes. 10 mg/ml of iodine in water is
    `hu = iodine_hu = 10 * hu_per_mg_ml("iodine")`.
    """

    hu: np.ndarray
    iodine_hu: np.ndarray
    calcium_hu: np.ndarray

    def __post_init__(self) -> None:
        shapes = [np.shape(values) for values in (self.hu, self.iodine_hu, self.calcium_hu)]
        if len(shapes[0]) != 3 or len(set(shapes)) != 1:
            raise MonaictError(f"Material maps must share one shape (slices, rows, columns), but have {shapes}.")

    def compute_hu(self, energy_kev: float) -> np.ndarray:
        """The CT numbers at one energy."""
        iodine, calcium = compute_contrast_gain("iodine", energy_kev), compute_contrast_gain("calcium", energy_kev)
        return self.hu + iodine * self.iodine_hu + calcium * self.calcium_hu


def assign_materials(hu: np.ndarray, seed: Seed = 0, *, first_slice: int = 0) -> Materials:
    """Take an ordinary scan as the 70 keV image, and make what is denser than soft tissue iodine or calcium at random.

    A fixed map from CT number to material would make every energy a function of the 70 keV image, and a network
    trained on that learns to copy its prior. So the material varies with position, independently of anatomy,
    and so does the fraction that is dense water. Give `first_slice` to process a series in slabs.
    """
    rng = np.random.default_rng(seed)
    hu = np.maximum(hu, AIR_HU).astype(np.float32)
    soft_tissue_hu, wavelength = rng.uniform(20, 60), rng.uniform(40, 120)
    # The softplus avoids rectifying the scan's own noise at the threshold.
    excess = 15 * np.logaddexp(0, (hu - soft_tissue_hu) / 15)
    excess *= 0.5 + 0.5 * expit(2 + 2 * _draw_smooth_field(rng, hu.shape, first_slice, 2 * wavelength))
    iodine_fraction = expit(12 * _draw_smooth_field(rng, hu.shape, first_slice, wavelength))
    return Materials(hu, excess * iodine_fraction, excess * (1 - iodine_fraction))


def _draw_smooth_field(
    rng: np.random.Generator, shape: tuple[int, ...], first_slice: int, wavelength: float
) -> np.ndarray:
    """A sum of random plane waves with unit variance, continuous across slabs."""
    waves = 24
    wavenumbers = rng.normal(0, 2 * np.pi / wavelength / np.sqrt(2), (3, waves))
    z, y, x = (
        np.exp(1j * np.outer(np.arange(count) + first, k)).astype(np.complex64)
        for count, first, k in zip(shape, (first_slice, 0, 0), wavenumbers, strict=True)
    )
    z *= np.exp(2j * np.pi * rng.random(waves)) * np.sqrt(2 / waves)
    return ((z[:, None] * y) @ x.T).real
