"""A seeded chest and abdomen, with contrast, small vessels and faint lesions."""

from dataclasses import replace
from typing import Literal

import numpy as np

from monaict.simulation.phantoms.phantom import Phantom
from monaict.simulation.phantoms.shapes import (
    AIR,
    Blob,
    Part,
    Tissue,
    create_calcified_tissue,
    create_enhanced_tissue,
    create_point,
    create_vessel,
    create_vessel_tree,
)
from monaict.simulation.phantoms.torso import BLOOD_HU, Torso

_REGIONS_MM = {"liver": (-85.0, -55.0), "abdomen": (-165.0, -45.0), "chest": (15.0, 115.0), None: (-165.0, 95.0)}


def body_phantom(
    seed: int = 0,
    *,
    slices: int = 8,
    size: int = 512,
    region: Literal["liver", "abdomen", "chest"] | None = None,
    pixel_spacing_mm: float | None = None,
    slice_spacing_mm: float = 2.0,
) -> Phantom:
    """One patient for each seed, at a random level of `region` (default: anywhere from the kidneys to the lungs).

    The field of view holds the whole body, unless `pixel_spacing_mm` is given: then it shows the middle.
    """
    rng = np.random.default_rng(seed)
    torso = Torso(rng)
    artery, vein = (
        create_enhanced_tissue(BLOOD_HU, rng.uniform(90, 300)),
        create_enhanced_tissue(BLOOD_HU, rng.uniform(70, 150)),
    )
    torso.add_wall(vein)
    for lung in torso.add_lungs(vein):
        _add_lesions(torso, lung, Tissue(-330.0), count=10, contrast_hu=(200, 380), radius_mm=(1.5, 4), spread=0.45)
    torso.add_part(torso.draw_blob((0, 8, -175), (175, 135, 178), variation=0.02), torso.fat, torso.cavity)
    _add_bowel(torso, vein)
    _add_organs(torso, vein)
    _add_heart(torso, artery, vein)
    torso.add_upright_vessel(-22, torso.spine_y - 36, rng.uniform(9, 12), vein, (-330, 10))
    torso.add_upright_vessel(14, torso.spine_y - 30, rng.uniform(9.5, 12), artery, (-330, 135))
    torso.add_skeleton()
    field_mm = 2 * (torso.half_width + torso.fat_mm) + 60
    centre_mm = (0.0, 0.0, rng.uniform(*_REGIONS_MM[region]))
    return Phantom(torso.parts, slices, size, pixel_spacing_mm or field_mm / size, slice_spacing_mm, centre_mm)


def _add_bowel(torso: Torso, vein: Tissue) -> None:
    rng, inside = torso.rng, torso.get_layer(-2)
    for heading in ((1, -0.4, -0.4), (0.2, -1, -0.5), (-0.6, -0.6, -1), (1, 0, 0.6), (0.5, -0.5, -1)) * 2:
        tree = create_vessel_tree(
            rng, (8, -12, rng.uniform(-190, -70)), heading, length_mm=28, radius_mm=2.6, generations=6
        )
        torso.parts += [Part(tube, vein, inside) for tube in tree if tube.end[2] < -35]
    wall = create_enhanced_tissue(35, 0.55 * vein.iodine_hu)
    for x, y, z in rng.uniform((-95, -75, -320), (112, 0, -80), (95, 3)).tolist():
        radius = rng.uniform(6, 11)
        loop = torso.draw_blob((x, y, z), (radius * rng.uniform(1, 2), radius, 22), rng.uniform(0, 180), variation=0.25)
        torso.add_part(replace(loop, radii=create_point(np.add(loop.radii, 4))), torso.fat, inside)
        torso.add_coated_part(loop, Tissue(rng.uniform(5, 40)), wall, 2.2, inside)
        if rng.random() < 0.35:
            torso.add_part(torso.draw_blob((x, y - radius, z), (1.5 * radius, 0.8 * radius, 25)), AIR, loop)


def _add_organs(torso: Torso, vein: Tissue) -> None:
    rng, inside, fat = torso.rng, torso.get_layer(-1), torso.fat
    width, spine_y, uptake = torso.half_width, torso.spine_y, vein.iodine_hu

    stomach = torso.draw_blob((0.42 * width, -32, -58), (40, 27, 46), -25, variation=0.15)
    torso.add_coated_part(stomach, Tissue(rng.uniform(5, 30)), create_enhanced_tissue(35, 0.5 * uptake), 4, inside)
    torso.add_part(Blob((0.42 * width, -32 - 400 - rng.uniform(6, 18), -58), (4000, 400, 4000)), AIR, stomach)
    torso.add_part(
        torso.draw_blob((32, 4, -105), (44, 10, 17), 18, variation=0.3), create_enhanced_tissue(40, 0.55 * uptake)
    )
    spleen = torso.draw_blob((0.72 * width, 0.46 * torso.half_depth, -62), (48, 23, 52), -48, variation=0.16)
    torso.add_coated_part(spleen, spleen_tissue := create_enhanced_tissue(45, 0.7 * uptake), fat, 2, inside)
    _add_lesions(torso, spleen, spleen_tissue, count=5)

    liver_tissue = create_enhanced_tissue(rng.uniform(45, 62), 0.45 * uptake)
    right = torso.draw_blob((-0.66 * width, 0, -62), (62, 92, 84), 12)
    left = torso.draw_blob((-0.24 * width, -0.56 * torso.half_depth, -52), (68, 33, 48), -14)
    for lobe in (left, right):
        torso.add_part(lobe, liver_tissue, inside)
    for heading in ((-1, -0.6, 0.3), (-1, 0.8, 0.2), (-1, 0.1, -0.5), (-0.6, 0, 1), (-1, 0.2, 0.1), (0.4, -1, 0.3)):
        root = (-38, -8, rng.uniform(-85, -50))
        tree = create_vessel_tree(rng, root, heading, length_mm=22, radius_mm=4.2, generations=6)
        lobe = left if heading[0] > 0 else right
        torso.parts += [Part(tube, vein, lobe) for tube in tree if abs(tube.end[0]) < 0.85 * width]
    _add_lesions(torso, right, liver_tissue, count=26)
    _add_lesions(torso, left, liver_tissue, count=6)
    torso.add_coated_part(torso.draw_blob((-52, -42, -112), (12, 20, 20), -25), Tissue(12.0), liver_tissue, 1.5)

    for side in (-1, 1):
        x, y, z = side * 62, spine_y - 8, -140 + 8 * side
        kidney = torso.draw_blob((x, y, z), (27, 22, 52), side * 40)
        torso.add_coated_part(kidney, cortex := create_enhanced_tissue(35, 1.25 * uptake), fat, 4, inside)
        for angle, height in rng.uniform((0, -38), (2 * np.pi, 38), (26, 2)).tolist():
            pyramid = torso.draw_blob(
                (x + 13 * np.cos(angle), y + 12 * np.sin(angle), z + height), (6, 4, 8), np.degrees(angle)
            )
            torso.add_part(pyramid, create_enhanced_tissue(30, 0.6 * uptake), kidney)
        torso.add_part(torso.draw_blob((x - side * 10, y - 8, z), (17, 6, 24), side * 40, variation=0.3), fat, kidney)
        torso.parts += create_vessel(
            np.array([(x - side * 4, y - 4, z), (side * 36, y - 26, z + 4), (0, y - 30, z)]), 3, vein
        )
        torso.add_part(
            torso.draw_blob((x, y, z + rng.uniform(-30, 30)), (2, 1.5, 2), variation=0.5),
            create_calcified_tissue(0, 700),
        )
        _add_lesions(torso, kidney, cortex, count=2, contrast_hu=(40, 110))
        torso.add_part(torso.draw_blob((side * 33, spine_y + 2, -250), (14, 17, 125)), torso.muscle)


def _add_heart(torso: Torso, artery: Tissue, vein: Tissue) -> None:
    front = -0.36 * torso.half_depth
    muscle = create_enhanced_tissue(45, 0.25 * artery.iodine_hu)
    torso.add_part(torso.draw_blob((2, 5, 110), (30, 62, 140)), torso.fat, torso.cavity)
    torso.add_coated_part(
        torso.draw_blob((18, front, 38), (62, 45, 50), -28, variation=0.06), muscle, torso.fat, 4, torso.cavity
    )
    torso.add_part(torso.draw_blob((43, front - 1, 34), (29, 18, 30), -42, variation=0.15), artery)
    torso.add_part(torso.draw_blob((8, front - 20, 36), (30, 14, 32), -25, variation=0.2), vein)
    torso.add_coated_part(torso.draw_blob((-27, front + 12, 42), (17, 22, 30), variation=0.15), vein, muscle, 2)
    torso.add_coated_part(torso.draw_blob((10, front + 34, 58), (29, 15, 22), variation=0.15), artery, muscle, 2)
    torso.add_upright_vessel(-7, front + 2, 15, artery, (70, 140))
    torso.add_upright_vessel(24, front - 4, 13, vein, (75, 110))
    torso.add_upright_vessel(-30, front + 18, 8.5, vein, (60, 220))
    torso.add_coated_part(torso.draw_blob((-2, torso.spine_y - 42, 190), (9, 8, 105)), AIR, muscle, 2)


def _add_lesions(
    torso: Torso,
    organ: Blob,
    tissue: Tissue,
    *,
    count: int,
    contrast_hu: tuple[float, float] = (10, 45),
    radius_mm: tuple[float, float] = (2, 9),
    spread: float = 0.55,
) -> None:
    """Round lesions, most of them darker than the organ."""
    rng = torso.rng
    for _ in range(count):
        centre = create_point(organ.centre + rng.uniform(-spread, spread, 3) * organ.radii)
        radius, contrast = rng.uniform(*radius_mm), rng.uniform(*contrast_hu) * (1 if rng.random() < 0.25 else -1)
        lesion = tissue._replace(hu=tissue.hu + contrast)
        torso.add_part(torso.draw_blob(centre, (radius, radius, radius), variation=0.12), lesion, organ)
