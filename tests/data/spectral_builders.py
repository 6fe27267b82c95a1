"""Small photon-counting exams as DICOM."""

import functools

import numpy as np

from monaict.io.dicom.spectral import mark_energy, mark_iterative
from monaict.simulation.phantoms import cardiac_phantom
from tests.io.builders import find_only_series, write_dicom


@functools.cache
def create_anatomy(seed, slices, size):
    return cardiac_phantom(seed, slices=slices, size=size, pixel_spacing_mm=100 / size).materials


def create_vmi(energy_kev, *, seed=0, slices=3, size=48):
    """A heart with white noise, which is lowest at 70 keV."""
    hu = create_anatomy(seed, slices, size).compute_hu(energy_kev)
    noise = np.random.default_rng([seed, energy_kev]).normal(0, 20 + 2 * abs(energy_kev - 70), hu.shape)
    return np.rint(hu + noise).astype(np.float32)


def write_vmi(directory, energy_kev, hu=None, *, tagged=True, iterative=False, **attributes):
    def mark_image(image):
        if tagged:
            mark_energy(image, energy_kev)
        if iterative:
            mark_iterative(image, True)

    hu = create_vmi(energy_kev) if hu is None else hu
    return find_only_series(write_dicom(directory, hu, series=str(directory), edit=mark_image, **attributes))
