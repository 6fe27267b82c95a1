"""Synthetic scans in the layouts of commercial phantoms, with a Gaussian point-spread function and known inserts."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from monaict.evaluation.phantom.volume import Volume
from monaict.io import write_new_series

BLUR_MM = 0.6
TTF50_PER_MM = np.sqrt(np.log(2) / 2) / (np.pi * BLUR_MM)


class Rod(NamedTuple):
    """A known insert. Coordinates are in mm from the centre of the image."""

    y_mm: float
    x_mm: float
    diameter_mm: float
    hu: float
    slices: range


class Scan:
    """A noise-free stack of air, in which objects are painted."""

    def __init__(self, slice_count, size, pixel_mm, step_mm):
        self.hu = np.full((slice_count, size, size), -1000, np.float32)
        self.pixel_mm, self.step_mm, self.rods = pixel_mm, step_mm, []
        self.center_mm = (size - 1) / 2 * pixel_mm
        self.y, self.x = np.mgrid[:size, :size] * pixel_mm - self.center_mm

    def paint(self, depth_mm, hu, slices, fraction=1.0):
        coverage = (fraction * ndtr(depth_mm / BLUR_MM)).astype(np.float32)
        self.hu[slices.start : slices.stop] += coverage * (hu - self.hu[slices.start : slices.stop])

    def paint_disc(self, y_mm, x_mm, diameter_mm, hu, slices, fraction=1.0):
        self.paint(diameter_mm / 2 - np.hypot(self.y - y_mm, self.x - x_mm), hu, slices, fraction)

    def paint_box(self, y_mm, x_mm, height_mm, width_mm, hu, slices):
        self.paint(np.minimum(height_mm / 2 - abs(self.y - y_mm), width_mm / 2 - abs(self.x - x_mm)), hu, slices)

    def paint_ellipse(self, y_mm, x_mm, height_mm, width_mm, hu, slices):
        radius = np.hypot(2 * (self.y - y_mm) / height_mm, 2 * (self.x - x_mm) / width_mm)
        self.paint((1 - radius) * min(height_mm, width_mm) / 2, hu, slices)

    def paint_couch(self, top_mm):
        self.paint(1.5 - abs(np.hypot(self.y - top_mm + 400, self.x) - 402), 200, range(len(self.hu)))

    def add_rod(self, y_mm, x_mm, diameter_mm, hu, slices):
        self.paint_disc(y_mm, x_mm, diameter_mm, hu, slices)
        self.rods.append(Rod(y_mm, x_mm, diameter_mm, hu, slices))

    def create_volume(self, noise_sd_hu, seed=0):
        """Add noise with the ramp spectrum of filtered back projection."""
        frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(self.hu.shape[1], self.pixel_mm)] * 2))
        response = np.sqrt(frequency) * np.exp(-2 * (np.pi * BLUR_MM * frequency) ** 2)
        noise = np.fft.ifft2(np.fft.fft2(np.random.default_rng(seed).normal(size=self.hu.shape)) * response).real
        return Volume((self.hu + noise * noise_sd_hu / noise.std()).astype(np.float32), self.pixel_mm, self.step_mm)

    def find_rod(self, insert):
        """Return the rod at the position of a detected `insert`, or None."""
        y_mm, x_mm = np.subtract(insert.disc.circle[:2], self.center_mm)
        matches = (rod for rod in self.rods if np.hypot(y_mm - rod.y_mm, x_mm - rod.x_mm) < 1.5)
        return next((rod for rod in matches if insert.slices[len(insert.slices) // 2] in rod.slices), None)


def iterate_ring(radius_mm, values, start_degrees=0.0):
    for index, value in enumerate(values):
        angle = np.radians(start_degrees) + 2 * np.pi * index / len(values)
        yield -radius_mm * np.cos(angle), radius_mm * np.sin(angle), value


def create_acr_scan():
    """Four modules between slices of air, off centre on a couch: rods and ramps, low contrast, uniform, and bars."""
    scan = Scan(22, 288, 0.8, 5.0)
    scan.paint_couch(98)
    scan.paint_disc(-5, 6, 200, 0, range(1, 21))
    for y_mm, x_mm, hu in iterate_ring(63, (955, -1000, 120, -95), 45):
        scan.add_rod(y_mm - 5, x_mm + 6, 25, hu, range(1, 6))
    for index in range(1, 6):
        for y_mm in (-40, 30):
            scan.paint_box(y_mm + 3 * index, 6, 5, 12, 250, range(index, index + 1))
    scan.paint_disc(-5, 6, 200, 90, range(6, 11))
    scan.add_rod(-65, 6, 25, 96, range(6, 11))
    scan.paint_disc(20, 30, 0.8, 1500, range(13, 14))
    for y_mm, x_mm, period_mm in iterate_ring(65, (1.6, 2.0, 2.5, 3.3)):
        for offset_mm in np.arange(-7, 7, period_mm):
            scan.paint_box(y_mm, x_mm + offset_mm, 15, period_mm / 2, 1500, range(16, 21))
    return scan


def create_catphan_scan():
    """Sensitometry rods with wire ramps, and a uniform module, in a field of view that lies inside the housing."""
    scan = Scan(10, 288, 0.55, 2.5)
    scan.hu[:] = 40
    scan.paint_disc(0, 0, 150, 95, range(6))
    scan.paint_disc(0, 0, 150, 10, range(6, 10))
    for y_mm, x_mm, hu in iterate_ring(58.5, (-1000, -35, -100, -200, 990, 340, 120)):
        scan.add_rod(y_mm, x_mm, 12.2, hu, range(6))
    for y_mm, x_mm, hu in iterate_ring(35, (-1000, -1000, -1000, 990), 45):
        scan.add_rod(y_mm, x_mm, 3, hu, range(6))
    for index in range(6):
        scan.paint_box(-38, 6 * index - 15, 0.8, 6, 700, range(index, index + 1))
        scan.paint_box(6 * index - 15, 38, 6, 0.8, 700, range(index, index + 1))
    return scan


def create_multi_energy_scan():
    """An elliptical body on a couch. The last rod matches the body, and shows only by its air gap."""
    scan, slices = Scan(2, 384, 0.95, 5.0), range(2)
    scan.paint_couch(145)
    scan.paint_ellipse(8, -5, 270, 345, 0, slices)
    for y_mm, x_mm, hu in iterate_ring(85, (50, 130, 260, 390, 900, -70, 35)):
        scan.add_rod(y_mm, x_mm, 28.5, hu, slices)
    scan.paint_disc(0, 0, 28.7, -1000, slices)
    scan.add_rod(0, 0, 28.3, 0, slices)
    return scan


def create_calcium_scan():
    """A thorax with a cylindrical heart. The calcifications fill one slice, and part of the adjacent ones."""
    scan, slices = Scan(5, 320, 0.6, 3.0), range(5)
    scan.paint_ellipse(0, 0, 185, 300, 35, slices)
    scan.paint_ellipse(0, 0, 150, 260, -800, slices)
    scan.paint_box(0, 0, 160, 24, 35, slices)
    scan.paint_disc(-15, 0, 105, 35, slices)
    for diameter_mm, radius_mm in ((5, 33), (3, 22)):
        for y_mm, x_mm, hu in iterate_ring(radius_mm, (300, 550, 1100)):
            scan.add_rod(y_mm - 15, x_mm, diameter_mm, hu, range(2, 3))
            for index in (1, 3):
                scan.paint_disc(y_mm - 15, x_mm, diameter_mm, hu, range(index, index + 1), fraction=0.33)
    return scan


def create_small_scan(slice_count=3):
    scan, slices = Scan(slice_count, 192, 0.75, 3.0), range(slice_count)
    scan.paint_disc(0, 0, 135, 0, slices)
    for y_mm, x_mm, hu in iterate_ring(48, (300, -120)):
        scan.add_rod(y_mm, x_mm, 16, hu, slices)
    return scan


def write_volume(volume, directory, **header):
    header = {"pixel_spacing_mm": volume.pixel_mm, "slice_thickness_mm": volume.step_mm, **header}
    return write_new_series(volume.hu, directory, description="phantom", **header)


def write_phantom_scan(directory):
    return write_volume(create_small_scan().create_volume(8), directory)
