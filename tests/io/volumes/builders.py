"""Volume files assembled byte by byte, and independent readers (ITK, nibabel) for the output."""

import bz2
import gzip
import zlib

import itk
import nibabel
import numpy as np
from hypothesis import strategies as st

from monaict.io import find_series
from tests.io.builders import create_scan, find_only_series, rewrite_series

HU = create_scan(4).astype("<i2")  # (slice, row, column) = (4, 24, 32)
ENCODERS = {
    "raw": lambda array: array.tobytes(),
    "zlib": lambda array: zlib.compress(array.tobytes()),
    "gzip": lambda array: gzip.compress(array.tobytes()),
    "bzip2": lambda array: bz2.compress(array.tobytes()),
    "hex": lambda array: array.tobytes().hex("\n", -35).encode(),
    "ascii": lambda array: " ".join(map(str, array.ravel().tolist())).encode(),
}
FILE_STEMS = st.lists(
    st.sampled_from(["%", "%d", "%s", "75 %", " ", "é", "心", "#", "=", ".", "LIST", "(1)"]), max_size=4
).map(lambda parts: f"ct{''.join(parts)}x")
# (order, signs): voxel axis n runs along LPS axis order[n], in the direction signs[n].
AXIS_ORDERS = st.tuples(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))


def reorient_scan(order, signs):
    """Return `HU` as (i, j, k) voxels in another axis order, and their LPS affine in mm."""
    voxels, affine = HU.T.transpose(order), np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.diag([0.5, 0.5, 2.0])[:, order], (-10, -20, 30)
    for axis in np.flatnonzero(np.array(signs) < 0):
        voxels = np.flip(voxels, axis)
        affine[:3, 3] += affine[:3, axis] * (voxels.shape[axis] - 1)
        affine[:3, axis] *= -1
    return voxels, affine


def join_values(values, separator=" "):
    return separator.join(map(str, np.ravel(values).tolist()))


def write_data_files(directory, stem, array, encoding, storage, prefix=b""):
    """Write a slowest-axis-first `array`. Return the data file value, and the bytes that follow the header."""
    encode = ENCODERS[encoding]
    if storage == "attached":
        return None, prefix + encode(array)
    if storage == "detached":
        (directory / f"{stem}.raw").write_bytes(prefix + encode(array))
        return f"{stem}.raw", b""
    names = [f"{stem}{index + 1:03d}.raw" for index in range(len(array))]
    for name, image in zip(names, array, strict=True):
        (directory / name).write_bytes(prefix + encode(image))
    if storage == "list":
        return "LIST", "\n".join([*names, ""]).encode()
    return f"{stem.replace('%', '%%')}%03d.raw 1 {len(array)} 1", b""


def read_hu(path):
    return find_series(path).require_series(path)[0].read().hu


def load_independently(path):
    """Return the (i, j, k) voxels and the geometry, read by nibabel or ITK. ITK ignores length units."""
    if ".nii" in path.name.lower():
        image = nibabel.load(path)
        return image.get_fdata(), image.affine.ravel()
    image = itk.imread(path, imageio=(itk.MetaImageIO if path.suffix.lower() == ".mha" else itk.NrrdImageIO).New())
    geometry = [*image.GetOrigin(), *image.GetSpacing(), *itk.array_from_matrix(image.GetDirection()).ravel()]
    return itk.array_from_image(image).T, geometry


def format_itk_geometry(affine):
    """Return an LPS `affine` as `load_independently` gives it for MetaImage and NRRD."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    return [*affine[:3, 3], *spacing, *(affine[:3, :3] / spacing).ravel()]


def assert_round_trip(path, voxels):
    """Assert that `path` reads as `reorient_scan`'s scan, and writes back as `voxels`. Return the output path."""
    series = find_only_series(path)
    output = rewrite_series(series, path.parent / "out", lambda hu: hu + 7)
    for candidate, expected in ((series, HU), (output, HU + 7)):
        np.testing.assert_array_equal(candidate.read().hu, expected)
        np.testing.assert_allclose(candidate.pixel_spacing_mm, 0.5, rtol=1e-6)
        np.testing.assert_allclose(candidate.origins_mm, [(-10, -20, z) for z in (30, 32, 34, 36)], atol=1e-4)
    np.testing.assert_array_equal(load_independently(output.path)[0], voxels + 7)
    return output.path
