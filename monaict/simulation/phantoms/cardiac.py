"""A seeded coronary CT angiogram at the level of the aortic root, with inserts that test spectral fidelity."""

import numpy as np

from monaict.simulation.phantoms.phantom import Phantom, Site
from monaict.simulation.phantoms.shapes import (
    UNBOUNDED_MM,
    Blob,
    Tissue,
    create_calcified_tissue,
    create_enhanced_tissue,
    create_point,
    create_vessel,
)
from monaict.simulation.phantoms.torso import BLOOD_HU, Torso

_CENTRE_MM = (8.0, -26.0, 66.0)
# Landmarks lie this near the centre, so that the default field of view holds them all.
_LANDMARK_RANGE_MM = 49.0
_INSERT_DIAMETERS_MM = (9.0, 6.0, 4.0)
_CORONARY_DIAMETERS_MM = (4.0, 3.0, 2.0)
_SLEEVE_MM = 2.5
# Steel's attenuation falls with energy nearly as iodine's does.
_STEEL = Tissue(9000.0, iodine_hu=8500.0)


def cardiac_phantom(
    seed: int = 0,
    *,
    slices: int = 8,
    size: int = 256,
    pixel_spacing_mm: float = 0.4,
    aorta_hu: float = 605.0,
    insert_hu: float = 600.0,
    offset_mm: tuple[float, float] = (0.0, 0.0),
) -> Phantom:
    """Return one heart for each seed, in slices of 0.6 mm every 0.3 mm.

    `aorta_hu` and the inserts' contrast `insert_hu` hold at 70 keV. The default aorta reads about 1216 HU at 50 keV.
    `offset_mm` moves the field of view left and back from the aortic root.

    The `kind` values of `.landmarks` that run through every slice are "aorta", "coronary" (2, 3 and 4 mm, in fat), and
    "iodine" and "calcium" (a pair each of 4, 6 and 9 mm, in soft tissue, equal at 70 keV). "stent", "plaque" and
    "stenosis" lie along arteries that run in the middle slice.
    """
    torso = Torso(np.random.default_rng(seed))
    blood = create_enhanced_tissue(BLOOD_HU, aorta_hu - BLOOD_HU)
    torso.add_wall(blood)
    torso.add_lungs(create_enhanced_tissue(BLOOD_HU, 0.7 * blood.iodine_hu))
    heart = _Heart(torso, blood)
    heart.add_chambers()
    torso.add_upright_vessel(31, torso.spine_y - 10, 11, blood, (-200, 200))
    heart.add_aorta_and_coronaries()
    heart.add_rods(insert_hu)
    torso.add_skeleton()
    centre_mm = create_point(np.add(_CENTRE_MM, (*offset_mm, 0)))
    return Phantom(torso.parts, slices, size, pixel_spacing_mm, 0.3, centre_mm, 2, tuple(heart.sites))


class _Heart:
    def __init__(self, torso: Torso, blood: Tissue) -> None:
        self.torso, self.rng, self.blood = torso, torso.rng, blood
        self.muscle = create_enhanced_tissue(45, 0.12 * blood.iodine_hu)
        self.sites: list[Site] = []
        self._occupied_circles: list[tuple[float, float, float]] = []

    def add_chambers(self) -> None:
        torso, rng, blood, z = self.torso, self.rng, self.blood, _CENTRE_MM[2]
        torso.add_part(torso.draw_blob((0, 10, 90), (30, 66, 200)), torso.fat, torso.cavity)
        sac = torso.draw_blob((14, -24, z - 10), (80, 58, 85), -15, variation=0.04)
        torso.add_coated_part(sac, torso.fat, Tissue(30.0), 0.9, torso.cavity)
        mixed = create_enhanced_tissue(BLOOD_HU, rng.uniform(0.15, 0.7) * blood.iodine_hu)
        chambers = [
            (torso.draw_blob((-41, -20, z - 8), (15, 23, 40), 10, variation=0.18), mixed, 1.5),
            (torso.draw_blob((10, -62, z - 8), (25, 11, 45), -5, variation=0.18), mixed, 3.0),
            (torso.draw_blob((4, 11, z), (35, 14, 34), variation=0.18), blood, 1.8),
            (torso.draw_blob((61, -25, z - 14), (24, 16, 42), -55, variation=0.15), blood, rng.uniform(7, 10)),
        ]
        for chamber, filling, wall_mm in chambers:
            torso.add_coated_part(chamber, filling, self.muscle, wall_mm, torso.cavity)
            for _ in range(45):
                direction, width = rng.normal(size=3), rng.uniform(0.5, 1.0) * (1 + wall_mm / 3)
                position = chamber.centre + direction / np.linalg.norm(direction) * chamber.radii * rng.uniform(0.7, 1)
                ridge = torso.draw_blob(
                    create_point(position), (1.6 * width, width, 9), rng.uniform(0, 180), variation=0.3
                )
                torso.add_part(ridge, self.muscle, chamber)
        for side in (-1, 1):
            torso.parts += create_vessel(
                np.array([(side * 25, 14, z), (side * 52, 21, z + rng.uniform(-9, 9))]), np.array([6, 4]), blood
            )

    def add_aorta_and_coronaries(self) -> None:
        rng = self.rng
        x, y = (np.array([0.0, -27.0]) + rng.uniform(-2, 2, 2)).tolist()
        radius = rng.uniform(13.5, 16.5)
        self._add_rod("aorta", 2 * radius, self.blood, self.muscle, 1.5, (x, y))
        stented = rng.integers(2)
        for index, (heading_deg, bend_deg) in enumerate(((-12, -85), (-135, -30))):
            turns = np.radians(heading_deg + rng.uniform(-10, 10) + bend_deg * np.linspace(0, 1, 110) ** 1.3)
            steps = 0.5 * np.column_stack([np.cos(turns), np.sin(turns), np.clip(50 - np.arange(110), -20, 0) / 60])
            root = np.array([x, y, _CENTRE_MM[2]]) + 2 * (radius - 1) * steps[0]
            self._add_artery(root + np.cumsum(steps, axis=0), stented=index == stented)

    def add_rods(self, insert_hu: float) -> None:
        """Add the objects that run along z: insert pairs, and coronaries seen end on, healthy and diseased."""
        rng, tissue = self.rng, Tissue(BLOOD_HU)
        for diameter in _INSERT_DIAMETERS_MM:
            self._add_rod("iodine", diameter, create_enhanced_tissue(BLOOD_HU, insert_hu), tissue)
            self._add_rod("calcium", diameter, create_calcified_tissue(BLOOD_HU, insert_hu), tissue)
        for diameter in _CORONARY_DIAMETERS_MM:
            self._add_rod("coronary", diameter, self.blood, self.torso.fat)
        for stented in (True, False, False):
            x, y = self._find_free_position(5.5)
            path = np.column_stack([np.full(110, x), np.full(110, y), _CENTRE_MM[2] + 0.5 * (np.arange(110) - 55)])
            self.torso.parts += create_vessel(path[[0, -1]], 4.0, self.torso.fat)
            self.torso.parts += create_vessel(path[[0, -1]], radius := rng.uniform(1.3, 2.0), self.blood)
            if stented:
                self._add_stent(path[35:75], radius)
            else:
                for index in (55, *rng.integers(5, 105, 4)):
                    self._add_plaque(path[index], np.array([0, 0, 1.0]), radius)

    def _add_artery(self, path: np.ndarray, *, stented: bool) -> None:
        """Add an artery with a point every 0.5 mm, level for its first 25 mm. Its disease lies in that stretch."""
        rng, torso = self.rng, self.torso
        radii = np.linspace(rng.uniform(1.7, 2.2), 1.1, len(path))
        torso.parts += create_vessel(path[14::8], 4.2, torso.fat)
        self._occupied_circles += [(x, y, 4.0) for x, y, _ in path[::4].tolist()]
        if stented:
            torso.parts += create_vessel(path[::4], radii[::4], self.blood)
            self._add_stent(path[14:48], radii[30])
            self.sites.append(Site("stent", create_point(path[30]), 17.0, upright=False))
            return
        narrowing = 1 - rng.uniform(0.4, 0.75) * np.exp(-np.square((np.arange(len(path)) - 42) / 5))
        torso.parts += create_vessel(path[30:56:4], radii[30:56:4] + 0.3, Tissue(rng.uniform(20, 70)))
        torso.parts += create_vessel(path[::2], (radii * narrowing)[::2], self.blood)
        self.sites.append(Site("stenosis", create_point(path[42]), 2 * radii[42], upright=False))
        plaque = self._add_plaque(path[18], path[19] - path[18], radii[18])
        self.sites.append(Site("plaque", plaque.centre, 2 * plaque.radii[0], upright=False))
        for index in rng.integers(55, 105, 3):
            self._add_plaque(path[index], path[index + 1] - path[index], radii[index])

    def _add_plaque(self, centre: np.ndarray, heading: np.ndarray, radius: float) -> Blob:
        rng = self.rng
        level = abs(heading[2]) < 0.9 * np.linalg.norm(heading)
        turn = np.arctan2(heading[1], heading[0]) + np.pi * rng.integers(2) if level else rng.uniform(0, 2 * np.pi)
        position = centre + radius * np.array([-np.sin(turn), np.cos(turn), 0])
        radii = (rng.uniform(1.2, 3.0 if level else 1.8), rng.uniform(0.7, 1.3), rng.uniform(1.0, 2.5))
        shape = Blob(
            create_point(position), radii, float(np.degrees(turn)), 0.15 * radii[1], rng.uniform(0, 7), wavelength_mm=5
        )
        return self.torso.add_part(shape, create_calcified_tissue(0, rng.uniform(600, 1500)))

    def _add_stent(self, path: np.ndarray, radius: float) -> None:
        """Add a mesh of struts that wind in both directions around the path."""
        heading = np.gradient(path, axis=0)
        across = np.cross(heading, (0.01, 0.0, 1.0))
        across, up = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (across, np.cross(heading, across)))
        start = self.rng.uniform(0, 2 * np.pi)
        for strut in range(8):
            turns = (start + strut // 2 * np.pi / 2 + (-1) ** strut * 0.27 * np.arange(len(path)))[:, None]
            self.torso.parts += create_vessel(
                path + radius * (np.cos(turns) * across + np.sin(turns) * up), 0.13, _STEEL
            )

    def _add_rod(
        self,
        category: str,
        diameter: float,
        tissue: Tissue,
        sleeve: Tissue,
        sleeve_mm: float = _SLEEVE_MM,
        position: tuple[float, float] | None = None,
    ) -> None:
        x, y = position or self._find_free_position(diameter / 2 + sleeve_mm)
        self._occupied_circles.append((x, y, diameter / 2 + sleeve_mm))
        rod = Blob((x, y, _CENTRE_MM[2]), (diameter / 2, diameter / 2, UNBOUNDED_MM))
        self.torso.add_coated_part(rod, tissue, sleeve, sleeve_mm)
        self.sites.append(Site(category, rod.centre, diameter))

    def _find_free_position(self, radius: float) -> tuple[float, float]:
        """Return a random position that overlaps no landmark, or else the one with the most clearance."""
        positions = _CENTRE_MM[:2] + self.rng.uniform(-1, 1, (400, 2)) * (_LANDMARK_RANGE_MM - radius)
        occupied = np.array(self._occupied_circles)
        clearance = (np.linalg.norm(positions[:, None] - occupied[:, :2], axis=-1) - occupied[:, 2]).min(axis=1)
        x, y = positions[np.minimum(clearance, radius + 1).argmax()].tolist()
        self._occupied_circles.append((x, y, radius))
        return x, y
