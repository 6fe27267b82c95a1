"""The simulated scan protocols on which a model is tested."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from monaict.io import Series
from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import KERNELS, Kernel
from monaict.simulation.noise import NoiseSimulator
from monaict.simulation.noise_model import UnmeasurableNoiseError, measure_noise, select_fit_slices
from monaict.simulation.protocol import Protocol
from monaict.simulation.spectral import Materials, SpectralProtocol, simulate_vmi
from monaict.utils.constants import PRIOR_ENERGY_KEV
from monaict.utils.errors import MonaictError

Experiment = Literal["inserts", "calcification"]
"""`inserts` covers CT numbers, metal, resolution, lesions and materials. Every scan also has a uniform phantom."""

PIXEL_SPACING_RANGE_MM = (0.2, 1.2)
_MAX_LOW_CONTRAST_NOISE_SD_HU = 100.0
# Its noise has a mean frequency near 0.26 cycles/mm, as with Siemens' B30 or GE's STANDARD.
_ABDOMEN_KERNEL = Kernel(0.36, 2.4, 0.1)
# Its noise has a ring-shaped spectrum with a mean frequency near 0.55 cycles/mm, as with Siemens' B60.
_BONE_KERNEL = Kernel(0.71, 4.7, 2.0, 1.45)
_DETECTOR_APERTURE_MM = 0.6
_MIN_ENERGY_GAP_KEV = 5.0


@dataclass(frozen=True)
class ModelLimits:
    """The limits that differ between model families, in percent of the input's value. None means not checked."""

    calcification_peak_hu: float
    min_calcification_peak_percent: float
    min_calcification_d_prime_percent: float | None
    min_small_lesion_contrast_percent: float | None


DEFAULT_LIMITS = ModelLimits(120.0, 85.0, 90.0, 80.0)
PKAID_LIMITS = ModelLimits(230.0, 80.0, None, None)


@dataclass(frozen=True, kw_only=True)
class QaProtocol:
    """One scan. Its images have one channel, or with `energy_kev` two: that energy and the 70 keV prior.

    Attributes:
        noise_sd_hu: in the centre of the phantom, in the first channel.
        blur_mm: the SD of the scanner's Gaussian point-spread function.
    """

    name: str
    noise_sd_hu: float
    kernel: Kernel = _ABDOMEN_KERNEL
    blur_mm: float = 0.5
    pixel_spacing_mm: float = 0.7
    slice_thickness_mm: float = 3.0
    energy_kev: float | None = None
    experiments: tuple[Experiment, ...] = ("inserts",)
    limits: ModelLimits = DEFAULT_LIMITS

    @property
    def resolves_low_contrast(self) -> bool:
        """Whether differences of tens of HU are visible in the noise."""
        return self.noise_sd_hu <= _MAX_LOW_CONTRAST_NOISE_SD_HU

    def render_channels(self, materials: Materials) -> np.ndarray:
        """Return material maps as images (slices, channels, rows, columns) in HU."""
        if self.energy_kev is None:
            return materials.hu[:, None]
        return np.stack([materials.compute_hu(self.energy_kev), materials.compute_hu(PRIOR_ENERGY_KEV)], axis=1)

    def simulate_noise(self, body_hu: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Return `count` independent fan-beam noise fields (count, channels, rows, columns) for one slice."""
        stack, kernel = np.repeat(body_hu[None], count, axis=0), self.kernel
        if self.energy_kev is None:
            geometry = FanBeam.clinical(body_hu.shape, self.pixel_spacing_mm)
            fields = NoiseSimulator(stack, geometry).draw(Protocol.clinical(geometry, kernel=kernel), seed)[:, None]
        else:
            protocol = SpectralProtocol(
                noise_sd_hu=self.noise_sd_hu, noise_energy_kev=self.energy_kev, kernel=kernel, slice_overlap=1
            )
            materials, energies = Materials(stack, 0 * stack, 0 * stack), (self.energy_kev, PRIOR_ENERGY_KEV)
            vmis = simulate_vmi(materials, self.pixel_spacing_mm, energies, protocol=protocol, seed=seed, ir=False)
            fields = np.stack([vmis[kev].fbp - vmis[kev].truth for kev in energies], axis=1)
        center = slice(len(body_hu) // 4, -len(body_hu) // 4)
        return fields * np.float32(self.noise_sd_hu / fields[:, 0, center, center].std())


_SMALL_FIELD = QaProtocol(
    name="bone kernel, small field of view",
    noise_sd_hu=66,
    kernel=_BONE_KERNEL,
    blur_mm=0.3,
    pixel_spacing_mm=0.41,
    experiments=(),
)
# The first four are a routine abdomen, whose noise grows as the inverse square root of the dose.
CONVENTIONAL = (
    QaProtocol(name="full dose", noise_sd_hu=14),
    QaProtocol(name="half dose", noise_sd_hu=20, experiments=("inserts", "calcification")),
    QaProtocol(name="quarter dose", noise_sd_hu=28),
    QaProtocol(name="quarter dose, sharp kernel", noise_sd_hu=56, kernel=KERNELS["sharp"], blur_mm=0.38),
    _SMALL_FIELD,
)
PKAID_WITHOUT_PRIOR = tuple(replace(protocol, limits=PKAID_LIMITS) for protocol in CONVENTIONAL)

_CALCIFICATION = QaProtocol(
    name="20 HU, no prior", noise_sd_hu=20, pixel_spacing_mm=0.6, experiments=("calcification",)
)
SPECTRAL = tuple(
    replace(protocol, limits=PKAID_LIMITS)
    for protocol in (
        QaProtocol(name="50 keV, full dose", noise_sd_hu=25, pixel_spacing_mm=0.6, energy_kev=50),
        QaProtocol(name="50 keV, quarter dose", noise_sd_hu=50, pixel_spacing_mm=0.6, energy_kev=50),
        QaProtocol(name="100 keV, quarter dose", noise_sd_hu=30, pixel_spacing_mm=0.6, energy_kev=100),
        # The coronary scan of the PKAID-Net paper.
        QaProtocol(
            name="50 keV, ultra-high resolution",
            noise_sd_hu=1200,
            kernel=SpectralProtocol().get_kernel(0.3),
            blur_mm=0.22,
            pixel_spacing_mm=0.3,
            energy_kev=50,
        ),
        replace(_SMALL_FIELD, name=f"50 keV, {_SMALL_FIELD.name}", energy_kev=50),
        replace(_CALCIFICATION, name="50 keV, 20 HU", energy_kev=50),
        _CALCIFICATION,
    )
)


def measure_protocol(series: Series, *, limits: ModelLimits = DEFAULT_LIMITS, use_prior: bool = False) -> QaProtocol:
    """Return a protocol with the pixel spacing, slice thickness, noise level and noise texture of `series`.

    The point-spread function is estimated from the fitted kernel. With `use_prior`, a monoenergetic series away from
    70 keV gives a spectral protocol at its energy.
    """
    pixel_spacing_mm = math.sqrt(math.prod(series.pixel_spacing_mm))
    if not PIXEL_SPACING_RANGE_MM[0] <= pixel_spacing_mm <= PIXEL_SPACING_RANGE_MM[1]:
        raise MonaictError(
            f"{series.path} has a pixel spacing of {pixel_spacing_mm:.3g} mm; the QA phantom needs "
            f"{PIXEL_SPACING_RANGE_MM[0]} to {PIXEL_SPACING_RANGE_MM[1]} mm."
        )
    slab, thickness_mm = series.take(select_fit_slices(series.shape[0])), float(series.slice_thickness_mm)
    try:
        noise = measure_noise(
            slab.filled, series.pixel_spacing_mm, slice_thickness_mm=thickness_mm, padding=slab.padding
        )
    except UnmeasurableNoiseError:
        raise MonaictError(f"{series.path} has no uniform region with measurable noise; choose another scan.") from None
    frequency = np.linspace(0, 1 / _DETECTOR_APERTURE_MM, 512)
    mtf = noise.kernel.compute_response(frequency) * np.sinc(frequency * _DETECTOR_APERTURE_MM)
    blur_mm = math.sqrt(math.log(2) / 2) / (math.pi * float(frequency[np.argmax(mtf < 0.5)]))
    has_prior = use_prior and abs((series.energy_kev or PRIOR_ENERGY_KEV) - PRIOR_ENERGY_KEV) >= _MIN_ENERGY_GAP_KEV
    return QaProtocol(
        name="your protocol",
        noise_sd_hu=noise.noise_sd_hu,
        kernel=noise.kernel,
        blur_mm=max(blur_mm, pixel_spacing_mm / 2),
        pixel_spacing_mm=pixel_spacing_mm,
        slice_thickness_mm=thickness_mm,
        energy_kev=series.energy_kev if has_prior else None,
        experiments=("inserts", "calcification"),
        limits=limits,
    )
