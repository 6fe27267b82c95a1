"""The anatomy that the body and cardiac phantoms share: the body wall, the skeleton and the lungs.

The dome of the diaphragm is near z = 0, with the chest above it and the abdomen below.
"""

from dataclasses import replace

import numpy as np

from monaict.simulation.phantoms.shapes import (
    UNBOUNDED_MM,
    Blob,
    Part,
    Point,
    Tissue,
    create_calcified_tissue,
    create_enhanced_tissue,
    create_point,
    create_vessel,
    create_vessel_tree,
)

BLOOD_HU = 45.0
_VERTEBRA_PITCH_MM = 28.0


class Torso:
    """Draws one patient's dimensions, and collects the parts in rasterization order."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.parts: list[Part] = []
        self.half_width, self.half_depth = rng.uniform(122, 140), rng.uniform(86, 102)
        self.fat_mm = rng.uniform(6, 24)
        self.fat = Tissue(rng.uniform(-115, -90))
        self.muscle = create_enhanced_tissue(rng.uniform(42, 55), rng.uniform(2, 12))
        self.spine_y = self.half_depth - 36
        self._outline = Blob((0, 0, 0), (1, 1, 1), 0, 1.8, rng.uniform(0, 7), rng.uniform(2.2, 2.6), wavelength_mm=190)
        self.cavity = self.get_layer(0)

    def get_layer(self, depth_mm: float) -> Blob:
        """The outline that lies this far outside the inner face of the body wall."""
        return replace(self._outline, radii=(self.half_width + depth_mm, self.half_depth + depth_mm, UNBOUNDED_MM))

    def draw_blob(self, centre: Point, radii: Point, angle_deg: float = 0.0, *, variation: float = 0.1) -> Blob:
        """An organ near `centre` and of about these radii, with an irregular outline."""
        rng, smaller = self.rng, min(radii[:2])
        return Blob(
            create_point(np.add(centre, rng.uniform(-1, 1, 3) * variation * smaller)),
            create_point(np.multiply(radii, 1 + rng.uniform(-variation, variation, 3))),
            angle_deg + 60 * variation * rng.uniform(-1, 1),
            ripple_mm=0.6 * variation * smaller,
            phase=rng.uniform(0, 7),
            wavelength_mm=2.6 * max(radii[:2]),
        )

    def add_part(self, solid: Blob, tissue: Tissue, within: Blob | None = None) -> Blob:
        self.parts.append(Part(solid, tissue, within))
        return solid

    def add_coated_part(
        self, solid: Blob, tissue: Tissue, coat: Tissue, coat_mm: float, within: Blob | None = None
    ) -> Blob:
        """A solid inside a wall, cortex or plane of fat."""
        self.add_part(replace(solid, radii=create_point(np.add(solid.radii, coat_mm))), coat, within)
        return self.add_part(solid, tissue, within)

    def add_upright_vessel(
        self, x: float, y: float, radius_mm: float, tissue: Tissue, z_mm: tuple[float, float]
    ) -> None:
        z = np.linspace(*z_mm, 9)
        lateral_offset = 0.25 * radius_mm * np.sin(z / 60 + self.rng.uniform(0, 7, (2, 1)))
        self.parts += create_vessel(
            np.column_stack([x + lateral_offset[0], y + lateral_offset[1], z]), radius_mm, tissue
        )

    def add_wall(self, blood: Tissue) -> None:
        """Skin, fat with its small vessels, and two sheets of muscle."""
        rng, skin_mm = self.rng, 19 + self.fat_mm
        self.add_part(self.get_layer(skin_mm), Tissue(20.0))
        under_skin = self.add_part(self.get_layer(skin_mm - 1.6), self.fat)
        for angle in rng.uniform(0, 2 * np.pi, 260):
            start = self._get_layer_point(19 + rng.uniform(0.1, 0.8) * self.fat_mm, angle, rng.uniform(-300, 250))
            strand = np.array([start, start + rng.normal(0, (4, 4, 30))])
            self.parts += create_vessel(
                strand, rng.uniform(0.3, 0.9), create_enhanced_tissue(20, 0.3 * blood.iodine_hu), under_skin
            )
        self.add_part(replace(self.get_layer(15.5), ripple_mm=2.8), self.muscle)
        self.add_part(replace(self.get_layer(10.5), ripple_mm=2.2), self.fat)
        self.add_part(self.get_layer(8.8), self.muscle)
        for side in (-1, 1):
            back = self.draw_blob((side * 30, self.spine_y + 39, 0), (27, 16, UNBOUNDED_MM), -side * 8)
            self.add_coated_part(back, self.muscle, self.fat, 1.2, under_skin)
            for _ in range(7):
                centre = create_point(np.add(back.centre, rng.uniform(-1, 1, 3) * (20, 10, 0)))
                self.add_part(
                    self.draw_blob(centre, (6, 0.6, UNBOUNDED_MM), rng.uniform(0, 180), variation=0.5),
                    Tissue(-40.0),
                    back,
                )
        self.add_part(self.cavity, self.fat)

    def add_lungs(self, blood: Tissue) -> list[Blob]:
        rng, lungs = self.rng, []
        air = Tissue(rng.uniform(-890, -790))
        for side in (-1, 1):
            shape = self.draw_blob((side * 0.62 * self.half_width, 6, 75), (70, 135, 150), variation=0.04)
            lungs.append(lung := self.add_part(shape, air, self.cavity))
            inner = replace(lung, centre=(side * 0.5 * self.half_width, 0, 75), radii=(62, self.half_depth - 4, 150))
            for heading in ((1, -0.9, 0.2), (1, 0.1, 0), (0.8, 1, 0.1), (0.6, 0.5, -1), (0.6, -0.3, -1), (0.5, 0, 1)):
                root, toward = (side * 34, 14, rng.uniform(55, 100)), create_point(np.multiply(heading, (side, 1, 1)))
                tree = create_vessel_tree(rng, root, toward, length_mm=27, radius_mm=4.0, generations=8)
                self.parts += [
                    Part(tube, blood, self.cavity) for tube in tree if _contains_point(inner, tube.start, 1.25)
                ]
        return lungs

    def add_skeleton(self) -> None:
        """Vertebrae and discs, the ribs that slope down from them, and the sternum."""
        rng, y = self.rng, self.spine_y
        cortex, marrow = (
            create_calcified_tissue(-60, rng.uniform(750, 1250)),
            create_calcified_tissue(10, rng.uniform(110, 260)),
        )
        body = self.add_part(self.draw_blob((0, y - 2, 0), (19, 15.5, UNBOUNDED_MM), variation=0.06), Tissue(80.0))
        for z in (np.arange(-12, 9) * _VERTEBRA_PITCH_MM + rng.uniform(0, _VERTEBRA_PITCH_MM)).tolist():
            # A wide, flat ellipsoid cuts the column into a vertebra with end plates.
            self.add_coated_part(
                Blob((0, y, z), (400, 400, 10.5)), create_calcified_tissue(-20, 0.5 * cortex.hu), cortex, 1.0, body
            )
            core = replace(body, radii=create_point(np.subtract(body.radii, 1.6)))
            self.add_part(Blob((0, y, z), (400, 400, 10.5)), marrow, core)
            for dx, dy, dz in rng.uniform(-1, 1, (40, 3)) * (17, 14, 8):
                trabecula = Blob(
                    create_point((dx, y + dy, z + dz)), (rng.uniform(0.6, 1.8), rng.uniform(0.6, 1.8), 3.5)
                )
                self.add_part(trabecula, create_calcified_tissue(10, marrow.calcium_hu * rng.uniform(0.5, 1.6)), core)
            bones = [self.draw_blob((0, y + 40, z - 9), (2.2, 11, 12))]
            for side in (-1, 1):
                bones.append(self.draw_blob((side * 12.5, y + 18, z), (2.6, 8, 9), -side * 8))
                bones.append(self.draw_blob((side * 7, y + 29, z - 4), (8, 2.2, 14), -side * 38))
                bones.append(self.draw_blob((side * 24, y + 29, z), (12, 2.4, 7), side * 22))
            for bone in bones:
                self.add_part(replace(bone, radii=create_point(np.add(bone.radii, 1.4))), cortex)
            self.parts += [Part(bone, marrow) for bone in bones]
            if z > -90:
                self._add_ribs(z, cortex, marrow)
        self.add_part(Blob((0, y + 20.5, 0), (8.5, 7, UNBOUNDED_MM)), Tissue(12.0))
        self.add_part(Blob((0, y + 20.5, 0), (4.2, 3.4, UNBOUNDED_MM)), Tissue(38.0))
        self.add_coated_part(self.draw_blob((0, -self.half_depth - 7, 85), (14, 4, 95)), marrow, cortex, 1.2)

    def _add_ribs(self, z: float, cortex: Tissue, marrow: Tissue) -> None:
        angles = np.linspace(1.36, -1.0 if z > 20 else -0.2, 15)
        path = np.array([self._get_layer_point(4.5, angle, z - 34 * (1.36 - angle)) for angle in angles])
        for side in (-1, 1):
            self.parts += create_vessel(path * (side, 1, 1), 4.6, cortex) + create_vessel(
                path * (side, 1, 1), 3.1, marrow
            )

    def _get_layer_point(self, depth_mm: float, angle: float, z: float) -> np.ndarray:
        direction, exponent = np.array([np.cos(angle), np.sin(angle)]), self._outline.exponent
        direction /= (np.abs(direction) ** exponent).sum() ** (1 / exponent)
        return np.append(direction * self.get_layer(depth_mm).radii[:2], z)


def _contains_point(blob: Blob, position: Point, scale: float) -> bool:
    return sum(((p - c) / r) ** 2 for p, c, r in zip(position, blob.centre, blob.radii, strict=True)) < scale**2
