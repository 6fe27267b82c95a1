"""Volume files as series: geometry, output types and memory."""

import gzip
import os
import pickle
import tracemalloc

import itk
import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monaict.io import find_series, match_slices
from monaict.io.series import TRUNCATED_REASON
from monaict.io.volumes.payload import Payload
from monaict.utils.errors import MonaictError
from tests.io.builders import (
    create_lps_affine,
    create_scan,
    find_only_series,
    rewrite_series,
    write_dicom,
    write_volume,
)
from tests.io.volumes.builders import load_independently, read_hu

SUFFIXES = [".nii", ".nii.gz", ".mha", ".nrrd", ".NII.GZ", ".MHA", ".NRRD"]


@settings(max_examples=25)
@given(
    suffix=st.sampled_from(SUFFIXES),
    dtype=st.sampled_from(["i2", "i4", "f4", "f8"]),
    order=st.permutations([0, 1, 2]),
    flips=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    spacing_mm=st.sampled_from([(0.7, 0.7, 2.0), (0.5, 0.8, 2.0), (0.7, 0.7, 0.7), (0.7, 0.7, 0.4)]),
    slices=st.integers(1, 4),
)
def test_any_axis_order_is_the_same_scan_as_dicom(tmp_path_factory, suffix, dtype, order, flips, spacing_mm, slices):
    directory, hu = tmp_path_factory.mktemp("axes"), create_scan(slices)
    voxels, affine = hu.T.astype(dtype), create_lps_affine(spacing_mm)
    for axis in np.flatnonzero(flips):
        voxels = np.flip(voxels, axis)
        affine[:3, 3] += affine[:3, axis] * (voxels.shape[axis] - 1)
        affine[:3, axis] *= -1
    voxels, affine = voxels.transpose(order), affine[:, [*order, 3]]
    series = find_only_series(write_volume(directory / f"ct{suffix}", voxels, affine))
    np.testing.assert_array_equal(series.read().hu, hu)
    dicom = write_dicom(directory / "dicom", hu, z=np.arange(slices) * spacing_mm[2], PixelSpacing=[*spacing_mm[1::-1]])
    assert match_slices(series, find_only_series(dicom)).tolist() == list(range(slices))

    output = rewrite_series(series, directory / "out", lambda x: x + 7)
    assert output.path == directory / "out" / f"ct{suffix}" and output.denoised
    output_voxels, geometry = load_independently(output.path)
    np.testing.assert_array_equal(output_voxels, voxels + 7)
    np.testing.assert_allclose(geometry, load_independently(series.path)[1], atol=1e-6)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
@pytest.mark.parametrize(
    ("voxels", "runs"),
    [(create_scan()[0].T, [1]), (np.stack([create_scan().T, create_scan(seed=1).T], axis=-1), [3, 3])],
    ids=["2-D", "4-D"],
)
def test_2d_and_4d_files_keep_their_shape(suffix, voxels, runs, tmp_path):
    series = find_only_series(write_volume(tmp_path / f"ct{suffix}", voxels))
    assert [len(run) for run in series.runs] == runs
    np.testing.assert_array_equal(series.read(0, 1).hu[0], create_scan()[0])
    np.testing.assert_array_equal(
        load_independently(rewrite_series(series, tmp_path / "out", lambda x: x + 7).path)[0], voxels + 7
    )


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_sequence_stored_as_vectors_is_4d(dtype, tmp_path):
    frames = np.stack([create_scan(), create_scan(seed=1)], axis=-1).astype(dtype)
    header = (
        f"NRRD0004\ntype: {'short' if dtype == 'i2' else 'float'}\ndimension: 4\nspace: right-anterior-superior\n"
        "sizes: 2 32 24 3\nspace directions: none (-1,0,0) (0,-1,0) (0,0,2)\nkinds: list domain domain domain\n"
        "endian: little\nencoding: gzip\nspace origin: (0,0,0)\n\n"
    )
    (tmp_path / "ct.nrrd").write_bytes(header.encode() + gzip.compress(frames.tobytes()))
    series = find_only_series(tmp_path)
    for candidate in (series, rewrite_series(series, tmp_path / "out")):
        np.testing.assert_array_equal(candidate.read().hu, [*create_scan(), *create_scan(seed=1)])


def test_the_coarsest_axis_is_the_slice_axis(tmp_path):
    series = find_only_series(
        write_volume(tmp_path / "coronal.nii", create_scan(5).T, create_lps_affine((0.7, 3.0, 0.6)))
    )
    assert series.shape == (24, 5, 32) and series.pixel_spacing_mm == pytest.approx((0.6, 0.7))


@pytest.mark.parametrize(("slope", "intercept", "order"), [(1, -1024, "<"), (0.25, -1024, "<"), (1, -1024, ">")])
def test_scaled_nifti_gives_hu_and_loses_its_free_text(slope, intercept, order, tmp_path):
    header = nibabel.Nifti1Header(endianness=order)
    image = nibabel.Nifti1Image(((create_scan().T - intercept) / slope).astype("u2"), None, header, dtype="u2")
    image.header.set_zooms((0.7, 0.7, 2))
    image.header.set_slope_inter(slope, intercept)
    image.header["descrip"] = image.header["aux_file"] = b"Jane Doe"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"Jane Doe"))
    image.to_filename(tmp_path / "ct.nii")
    output = rewrite_series(find_only_series(tmp_path), tmp_path / "out", lambda hu: hu - 7)
    np.testing.assert_array_equal(load_independently(output.path)[0], create_scan().T - 7)
    assert b"Doe" not in output.path.read_bytes()


def test_double_precision_round_trips_exactly(tmp_path):
    voxels = create_scan().T.astype(float) + np.pi
    output = rewrite_series(find_only_series(write_volume(tmp_path / "ct.nii", voxels)), tmp_path / "out")
    np.testing.assert_array_equal(load_independently(output.path)[0], voxels)


def test_values_past_16_bits_widen_the_type_and_padding_stays(tmp_path):
    voxels = create_scan().T.astype("i2")
    voxels[:5, :5], voxels[9, 9] = -3024, 32767
    output = rewrite_series(
        find_only_series(write_volume(tmp_path / "ct.nii", voxels)), tmp_path / "out", lambda x: x + 7
    )
    np.testing.assert_array_equal(load_independently(output.path)[0], np.where(voxels == -3024, -3024, voxels + 7.0))


@pytest.mark.parametrize(("suffix", "output_suffix"), [(".mhd", ".mha"), (".nhdr", ".nrrd")])
def test_a_header_with_a_detached_data_file_gives_one_file(suffix, output_suffix, tmp_path):
    write_volume(tmp_path / "in" / f"é t{suffix}", create_scan().T)
    discovery = find_series(tmp_path / "in")
    assert not discovery.skipped and len(discovery.series[0].files) == 2
    np.testing.assert_array_equal(
        load_independently(rewrite_series(discovery.series[0], tmp_path / "out").path)[0], create_scan().T
    )
    assert os.listdir(tmp_path / "out") == [f"é t{output_suffix}"]  # noqa: PTH208
    discovery.series[0].files[1].unlink()
    assert find_series(tmp_path / "in").failed[0].path.suffix == suffix


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mha", "a.nrrd", "z.mha", "z.nrrd"])
def test_a_truncated_or_corrupt_volume_is_refused_by_name(name, tmp_path):
    path = write_volume(tmp_path / name, create_scan().T)
    if name.startswith("z"):
        itk.imwrite(itk.imread(path), path, compression=True)
    content_bytes = path.read_bytes()
    damaged = [content_bytes[:length] for length in (0, 100, len(content_bytes) // 2, len(content_bytes) - 20)]
    if "z" in name:
        damaged += [content_bytes[:offset] + bytes(30) + content_bytes[offset + 30 :] for offset in (400, 2000)]
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(MonaictError, match=f"{name} ({TRUNCATED_REASON}|lacks|has a malformed)"):
            read_hu(path)


@pytest.fixture
def decoded_paths(monkeypatch):
    """The data file of each call to `Payload.read_array`."""
    paths, read_array = [], Payload.read_array
    monkeypatch.setattr(Payload, "read_array", lambda self: paths.append(self.paths[0]) or read_array(self))
    return paths


@pytest.mark.parametrize("context", [0, 1])
def test_an_ascending_pass_does_not_decode_the_file_for_each_slab(context, decoded_paths, tmp_path):
    series = find_only_series(write_volume(tmp_path / "ct.nii.gz", create_scan(30).T))
    assert not decoded_paths
    for start in range(0, 30, 2):
        series.read(max(start - context, 0), start + 2 + context)
    assert len(decoded_paths) == 1


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
def test_a_volume_is_held_at_most_once_and_only_during_a_pass(suffix, monkeypatch, tmp_path):
    monkeypatch.setattr("monaict.io.volumes.payload._CHUNK_BYTES", 2**16)
    voxels = np.tile(create_scan(1, 192, 192), (80, 1, 1)).T
    series = find_only_series(write_volume(tmp_path / f"ct{suffix}", voxels))
    tracemalloc.start()
    try:
        series.take([10, 40, 70])
        after_sampling = tracemalloc.get_traced_memory()[0]
        series.read(0, 2)
        series.release_voxels()
        after_release = tracemalloc.get_traced_memory()[0]
        rewrite_series(series, tmp_path / "out")
        after_pass, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert max(after_sampling, after_release, after_pass) < 0.1 * voxels.nbytes
    assert peak < 1.5 * voxels.nbytes


def test_a_series_pickles_without_its_voxels(tmp_path):
    series = find_only_series(write_volume(tmp_path / "ct.nii", create_scan(40).T))
    series.read(0, 1)
    pickled = pickle.dumps(series)
    assert len(pickled) < create_scan(40).nbytes / 10
    np.testing.assert_array_equal(pickle.loads(pickled).read().hu, create_scan(40))
