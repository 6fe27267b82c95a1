"""Find round, uniform objects in one image: a Hough transform proposes them, and a least-squares fit verifies them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, special

from monaict.evaluation.phantom.pyramid import MIN_SOLID_HU, Level

MIN_DIAMETER_MM, MAX_DIAMETER_MM = 2.4, 56.0
_MIN_RADIUS_PX, _MIN_LEVEL_RADIUS_PX, _RADIUS_RATIO = 1.9, 3.5, 1.18
_SATURATION_SDS, _MIN_EDGE_FRACTION, _MAX_CANDIDATE_COUNT = 2.0, 0.7, 120
# The Hough scores that a barely significant disc reaches, by its radius in pixels. A rim scores lower than a disc.
_SCORE_RADII_PX, _MIN_SCORES, _MIN_RIM_SCORE = (3.0, 7.0), (0.76, 0.52), 0.6
# An image holds many more independent positions for a small disc, so noise imitates one more often.
_MIN_SIGNIFICANCE, _MIN_SMALL_SIGNIFICANCE, _SMALL_RADIUS_MM = 6.0, 8.0, 2.5
_INITIAL_SIGNIFICANCE_FRACTION, _MIN_AMPLITUDE_HU = 0.7, 1.5
_MAX_BLUR_MM, _MIN_RADIUS_IN_BLURS = 1.6, 1.7
_MIN_RIM_RADIUS_MM, _MIN_RIM_FRACTION = 4.0, 0.15
# The fit's residual may be this multiple of the noise, plus these fractions of the contrast and of the rim. An air gap
# is rarely concentric.
_RESIDUAL_NOISE_RATIO, _RESIDUAL_FRACTION, _RIM_RESIDUAL_FRACTION = 1.5, 0.04, 0.35
# The amplitude of the outline's second to fourth harmonics, relative to the radius. A square has 0.14.
_MAX_OUTLINE_DEVIATION, _MIN_DEVIATION_SIGNIFICANCE = 0.07, 4.5


class Circle(NamedTuple):
    """The centre is in millimetres from the centre of the first pixel."""

    row_mm: float
    column_mm: float
    radius_mm: float

    def coincides_with(self, other: "Circle") -> bool:
        """Whether both describe one object. A much smaller circle inside a larger one is a separate object."""
        smaller, larger = sorted((self.radius_mm, other.radius_mm))
        return math.dist(self[:2], other[:2]) < larger and smaller > 0.45 * larger


@dataclass(frozen=True)
class Disc:
    """A blurred disc. `rim_hu` is the height of a thin ring at its edge, from an air gap or a vial's wall, or 0."""

    circle: Circle
    blur_mm: float
    contrast_hu: float
    rim_hu: float
    significance: float

    def render(self, distance_mm: np.ndarray) -> np.ndarray:
        """Return the HU above the background at `distance_mm` from the centre."""
        edge, rim = _compute_profiles(distance_mm, self.circle.radius_mm, self.blur_mm)
        return self.contrast_hu * edge + self.rim_hu * rim


def find_candidates(levels: Sequence[Level]) -> list[Circle]:
    """Return circles along which the gradient is radial, the best first. The score is independent of contrast."""
    min_radius_mm = max(MIN_DIAMETER_MM / 2, _MIN_RADIUS_PX * levels[0].pixel_mm)
    radii_mm = np.exp(np.arange(math.log(min_radius_mm), math.log(MAX_DIAMETER_MM / 2), math.log(_RADIUS_RATIO)))
    level_indices = np.array([_select_level(levels, radius_mm) for radius_mm in radii_mm])
    peaks = [
        peak
        for index in np.unique(level_indices)
        for peak in _find_peaks(levels[index], radii_mm[level_indices == index])
    ]
    return [circle for _, circle in sorted(peaks, reverse=True)[:_MAX_CANDIDATE_COUNT]]


def _select_level(levels: Sequence[Level], radius_mm: float) -> int:
    return max(sum(radius_mm >= _MIN_LEVEL_RADIUS_PX * level.pixel_mm for level in levels) - 1, 0)


def _find_peaks(level: Level, radii_mm: np.ndarray) -> Iterator[tuple[float, Circle]]:
    radii_px = radii_mm / level.pixel_mm
    half_size = math.ceil(radii_px.max()) + 1
    offset = np.arange(-half_size, half_size + 1)
    vector = offset[:, None] + 1j * offset
    direction = level.gradient / np.hypot(np.abs(level.gradient), _SATURATION_SDS * level.gradient_sd)
    shape = [fft.next_fast_len(length + 2 * half_size) for length in direction.shape]
    spectrum, margins = fft.fft2(direction, shape), []
    for radius_px in radii_px:
        weights = np.maximum(1 - np.abs(np.abs(vector) - radius_px), 0)
        kernel = (np.exp(-1j * np.angle(vector)) * weights / weights.sum()).astype(np.complex64)
        score = fft.ifft2(spectrum * fft.fft2(kernel, shape)).real[half_size:, half_size:]
        min_score = float(np.interp(radius_px, _SCORE_RADII_PX, _MIN_SCORES))
        if radius_px * level.pixel_mm >= _MIN_RIM_RADIUS_MM:
            min_score = min(min_score, _MIN_RIM_SCORE)
        margins.append((np.abs(score[: direction.shape[0], : direction.shape[1]]) - min_score) / (1 - min_score))
    best = np.max(margins, axis=0)
    rows, columns = np.nonzero(best > 0)
    neighbors = np.lib.stride_tricks.sliding_window_view(np.pad(best, 2), (5, 5))[rows, columns]
    is_peak = best[rows, columns] == neighbors.max(axis=(1, 2))
    rows, columns = rows[is_peak], columns[is_peak]
    radius_indices = np.argmax([margin[rows, columns] for margin in margins], axis=0)
    for index in np.flatnonzero(_are_edges_closed(level, direction, rows + 1j * columns, radii_px[radius_indices])):
        row_mm, column_mm = level.convert_to_mm(np.array([rows[index], columns[index]])).tolist()
        yield best[rows[index], columns[index]], Circle(row_mm, column_mm, float(radii_mm[radius_indices[index]]))


def _are_edges_closed(level: Level, direction: np.ndarray, centers: np.ndarray, radii_px: np.ndarray) -> np.ndarray:
    """Whether each circle lies in solid material, with a radial gradient of one sign nearly all around it."""
    normals = np.exp(2j * np.pi * np.arange(24) / 24)

    def sample(image: np.ndarray, distances_px: np.ndarray) -> np.ndarray:
        points = centers[:, None] + distances_px[:, None] * normals
        indices = np.rint([points.real, points.imag]).astype(int)
        return image.flat[np.ravel_multi_index(tuple(indices), image.shape, mode="clip")]

    radial = (sample(direction, radii_px) * normals.conj()).real
    is_edge = (radial * np.sign(radial.sum(axis=1, keepdims=True)) > 0.15) & sample(level.solid, radii_px + 2)
    return is_edge.mean(axis=1) >= _MIN_EDGE_FRACTION


def _compute_profiles(distance_mm: np.ndarray, radius_mm: float, blur_mm: float) -> tuple[np.ndarray, np.ndarray]:
    depth = (radius_mm - distance_mm) / blur_mm
    return special.ndtr(depth), np.exp(-np.square(depth) / 2)


def _solve_least_squares(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.linalg.solve(design.T @ design + 1e-6 * np.eye(design.shape[1]), design.T @ values)


class _Neighborhood:
    """The pixels of a circle and of a margin around it."""

    def __init__(self, levels: Sequence[Level], circle: Circle) -> None:
        index = _select_level(levels, circle.radius_mm)
        # One level finer than the detection, or two if that is too coarse to resolve an edge.
        finer_index = max(index - 1, 0)
        self.circle, self.level = circle, levels[max(finer_index - (levels[finer_index].pixel_mm > 1), 0)]
        self.smoothing_px = levels[index].factor / self.level.factor
        # A soft kernel leaves little noise at the finest scale, so the next scale bounds the estimate from below.
        scales = levels[index : index + (2 if levels[index].pixel_mm < 1 else 1)]
        self.noise_sd_hu = max(scale.white_noise_sd_hu * scale.factor for scale in scales) / self.level.factor
        outer_mm = circle.radius_mm + max(2.0, 0.35 * circle.radius_mm, 2.5 * self.level.pixel_mm)
        rows, columns = (
            self.level.convert_to_mm(np.arange(length)) - center
            for length, center in zip(self.level.image.shape, circle[:2], strict=True)
        )
        image = self.level.image[np.ix_(np.abs(rows) < outer_mm, np.abs(columns) < outer_mm)]
        rows, columns = np.meshgrid(rows[np.abs(rows) < outer_mm], columns[np.abs(columns) < outer_mm], indexing="ij")
        self.mask = np.hypot(rows, columns) < outer_mm
        self.rows, self.columns, self.hu = rows[self.mask], columns[self.mask], image[self.mask].astype(np.float64)
        self.plane = np.linalg.qr(np.column_stack([np.ones_like(self.rows), self.rows, self.columns]))[0]
        self.detrended = self._subtract_trend(self.hu)

    def _subtract_trend(self, values: np.ndarray) -> np.ndarray:
        return values - self.plane @ (self.plane.T @ values)

    def compute_distances(self, parameters: np.ndarray) -> np.ndarray:
        return np.hypot(self.rows - parameters[0], self.columns - parameters[1])

    def solve_amplitudes(self, parameters: np.ndarray, term_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the contrast (and with 2 terms, the rim) and the residual, for (row, column, radius, blur) in mm."""
        profiles = _compute_profiles(self.compute_distances(parameters), parameters[2], parameters[3])
        design = self._subtract_trend(np.column_stack(profiles[:term_count]))
        amplitudes = _solve_least_squares(design, self.detrended)
        return amplitudes, self.detrended - design @ amplitudes

    def fit_parameters(self, initial: np.ndarray, term_count: int) -> np.ndarray:
        """Return the (row, column, radius, blur) that Gauss-Newton steps reach from `initial`, within bounds."""
        radius_mm, pixel_mm = self.circle.radius_mm, self.level.pixel_mm
        lower = np.array([-0.5 * radius_mm, -0.5 * radius_mm, 0.55 * radius_mm, 0.3 * pixel_mm])
        upper = np.array([0.5 * radius_mm, 0.5 * radius_mm, 1.45 * radius_mm, max(_MAX_BLUR_MM, pixel_mm)])
        parameters = initial
        for _ in range(12):
            distance_mm = np.maximum(self.compute_distances(parameters), 1e-6)
            edge, rim = _compute_profiles(distance_mm, parameters[2], parameters[3])
            design = self._subtract_trend(np.column_stack([edge, rim][:term_count]))
            amplitudes = _solve_least_squares(design, self.detrended)
            depth = (parameters[2] - distance_mm) / parameters[3]
            slope = rim * (amplitudes[0] / math.sqrt(2 * math.pi) - amplitudes[1:].sum() * depth) / parameters[3]
            rows, columns = (self.rows - parameters[0]) / distance_mm, (self.columns - parameters[1]) / distance_mm
            jacobian = self._subtract_trend(np.column_stack([slope * rows, slope * columns, slope, -slope * depth]))
            step = _solve_least_squares(np.hstack([jacobian, design]), self.detrended)[:4]
            step /= max(np.abs(step / parameters[3] / (1.5, 1.5, 1.5, 0.4)).max(), 1)
            previous, parameters = parameters, np.clip(parameters + step, lower, upper)
            if np.abs(parameters - previous).max() < 0.02 * pixel_mm:
                break
        return parameters

    def is_round(self, parameters: np.ndarray, residual: np.ndarray, contrast_hu: float) -> bool:
        """Whether `residual` shows no significant elliptical, triangular or square deviation of the outline."""
        _, rim = _compute_profiles(self.compute_distances(parameters), parameters[2], parameters[3])
        angles = np.arctan2(self.rows - parameters[0], self.columns - parameters[1])[:, None] * np.arange(2, 5)
        slope = contrast_hu * rim / (math.sqrt(2 * math.pi) * parameters[3])
        design = slope[:, None] * np.hstack([np.cos(angles), np.sin(angles)])
        deviation_mm = _solve_least_squares(design, residual)
        return bool(
            np.linalg.norm(deviation_mm) <= _MAX_OUTLINE_DEVIATION * parameters[2]
            or np.linalg.norm(design @ deviation_mm) < _MIN_DEVIATION_SIGNIFICANCE * self.noise_sd_hu
        )

    def is_rim_closed(self, parameters: np.ndarray, residual: np.ndarray, rim_hu: float) -> bool:
        """Whether the rim is present in most sectors, unlike a wire that is tangent to the circle."""
        _, rim = _compute_profiles(self.compute_distances(parameters), parameters[2], parameters[3])
        angles = np.arctan2(self.rows - parameters[0], self.columns - parameters[1])
        sectors = np.floor(angles / (2 * np.pi) * 12).astype(int) % 12
        return bool(np.mean(np.bincount(sectors, rim * (residual / rim_hu + 0.7 * rim)) > 0) >= 0.55)

    def compute_significance(self, residual: np.ndarray) -> float:
        return math.sqrt(max(self.detrended @ self.detrended - residual @ residual, 0)) / self.noise_sd_hu

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """Blur `values` by one pixel of the level at which the noise was estimated."""
        image = np.zeros(self.mask.shape)
        image[self.mask] = values
        return ndimage.gaussian_filter(image, self.smoothing_px, mode="constant")[self.mask]

    def has_rim(self, parameters: np.ndarray) -> bool:
        """Whether the radial profile overshoots on one side only. A sharp kernel overshoots equally on both."""
        depth_mm = parameters[2] - self.compute_distances(parameters)
        inside, outside = depth_mm > 0.4 * parameters[2], depth_mm < -2 * parameters[3]
        bins = np.unique(np.rint(depth_mm[~inside] / self.level.pixel_mm), return_inverse=True)[1]
        counts = np.bincount(bins)
        if not (inside.any() and outside.any() and counts.max() > 20):
            return False
        profile = (np.bincount(bins, self.hu[~inside]) / counts)[counts > 20]
        low, high = sorted((np.median(self.hu[inside]), np.median(self.hu[outside])))
        asymmetry = abs(max(low - profile.min(), 0) - max(profile.max() - high, 0))
        return bool(asymmetry > max(_MIN_RIM_FRACTION * (high - low), 4 * self.noise_sd_hu / np.median(counts) ** 0.5))


def _get_min_significance(radius_mm: float) -> float:
    return _MIN_SMALL_SIGNIFICANCE if radius_mm < _SMALL_RADIUS_MM else _MIN_SIGNIFICANCE


def fit_disc(levels: Sequence[Level], circle: Circle) -> Disc | None:
    """Return the disc near `circle`, or None if there is no significant, round, uniform object in solid material."""
    region = _Neighborhood(levels, circle)
    initial = np.array([0, 0, circle.radius_mm, max(0.6, region.level.pixel_mm)])
    margin_hu = region.hu[region.compute_distances(initial) > circle.radius_mm + max(region.level.pixel_mm, 1.2)]
    if not margin_hu.size or np.quantile(margin_hu, 0.15) < MIN_SOLID_HU:
        return None
    significance = region.compute_significance(region.solve_amplitudes(initial, 2)[1])
    if significance < _INITIAL_SIGNIFICANCE_FRACTION * _get_min_significance(circle.radius_mm):
        return None
    if circle.radius_mm >= _MIN_RIM_RADIUS_MM:
        # Both flanks of a rim attract the Hough transform, so the search starts from the best of several radii.
        starts = [np.array([0, 0, scale * circle.radius_mm, 1.2]) for scale in np.arange(0.76, 1.35, 0.08)]
        start = min(starts, key=lambda start: np.square(region.solve_amplitudes(start, 2)[1]).sum())
        if region.compute_significance(region.solve_amplitudes(start, 2)[1]) < _MIN_SIGNIFICANCE - 1:
            return None
        parameters = region.fit_parameters(start, 2)
        rim_region = region
        if parameters[2] > 1.15 * circle.radius_mm:  # The candidate was the inner flank, so the margin is too narrow.
            rim_region = _Neighborhood(levels, circle._replace(radius_mm=float(parameters[2])))
            parameters = rim_region.fit_parameters(parameters, 2)
        if rim_region.has_rim(parameters) and (disc := _verify_fit(rim_region, parameters, 2)):
            return disc
    return _verify_fit(region, region.fit_parameters(initial, 1), 1)


def _verify_fit(region: _Neighborhood, parameters: np.ndarray, term_count: int) -> Disc | None:
    amplitudes, residual = region.solve_amplitudes(parameters, term_count)
    row_mm, column_mm, radius_mm, blur_mm = parameters.tolist()
    circle = Circle(region.circle.row_mm + row_mm, region.circle.column_mm + column_mm, radius_mm)
    contrast_hu, rim_hu = float(amplitudes[0]), float(amplitudes[1:].sum())
    significance = region.compute_significance(residual)
    edge, rim = _compute_profiles(region.compute_distances(parameters), radius_mm, blur_mm)
    smoothed_rim_hu = abs(rim_hu) * region.smooth(rim).max()
    smoothed_noise_hu = region.noise_sd_hu / (2 * math.sqrt(math.pi) * region.smoothing_px)
    max_residual_hu = math.hypot(
        _RESIDUAL_NOISE_RATIO * smoothed_noise_hu,
        _RESIDUAL_FRACTION * contrast_hu,
        _RIM_RESIDUAL_FRACTION * smoothed_rim_hu,
    )
    field_mm = np.array(region.level.image.shape) * region.level.pixel_mm
    is_valid = (
        significance >= _get_min_significance(radius_mm)
        and max(abs(contrast_hu), smoothed_rim_hu) >= _MIN_AMPLITUDE_HU
        and (term_count == 1 or abs(rim_hu) > _MIN_RIM_FRACTION * abs(contrast_hu))
        and max(MIN_DIAMETER_MM / 2, _MIN_RADIUS_IN_BLURS * blur_mm) <= radius_mm <= MAX_DIAMETER_MM / 2
        and np.mean(edge < 0.1) > 0.1
        and min(*circle[:2], *(field_mm - circle[:2])) > radius_mm + 1
        and region.smooth(residual).std() <= max_residual_hu
        and (term_count == 1 or region.is_rim_closed(parameters, residual, rim_hu))
        and (abs(rim_hu) > abs(contrast_hu) or region.is_round(parameters, residual, contrast_hu))
    )
    return Disc(circle, blur_mm, contrast_hu, rim_hu, significance) if is_valid else None
