import gzip

import nrrd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monaict.io import find_series
from monaict.utils.errors import MonaictError
from tests.io.builders import find_only_series, rewrite_series
from tests.io.volumes.builders import (
    AXIS_ORDERS,
    ENCODERS,
    FILE_STEMS,
    HU,
    assert_round_trip,
    format_itk_geometry,
    join_values,
    load_independently,
    read_hu,
    reorient_scan,
    write_data_files,
)

TYPES = {"short": "i2", "signed short int": "i2", "int32_t": "i4", "long long": "i8", "float": "f4", "double": "f8"}
SPACE_SIGNS = {"left-posterior-superior": (1, 1, 1), "RAS": (-1, -1, 1), "left-anterior-superior": (1, -1, 1)}


def write_nrrd(path, data=b"", data_file=None, key_values=(), **overrides):
    fields = {"type": "short", "dimension": 3, "sizes": "32 24 4", "endian": "little", "encoding": "raw", **overrides}
    lines = [f"{name.replace('_', ' ')}: {value}" for name, value in fields.items() if value is not None]
    lines = ["NRRD0005", "# Jane Doe", *lines, *key_values, f"data file: {data_file}" if data_file else "", ""]
    path.write_bytes("\n".join(lines).encode() + data)
    return path


@settings(max_examples=40)
@given(
    stem=FILE_STEMS,
    axis_order=AXIS_ORDERS,
    type_name=st.sampled_from(list(TYPES)),
    endian=st.sampled_from(["little", "big"]),
    encoding=st.sampled_from(["raw", "gzip", "bzip2", "hex", "ascii"]),
    storage=st.sampled_from(["attached", "detached", "list", "pattern"]),
    unit=st.sampled_from([(None, 1), ("mm", 1), ("microns", 1e-3), ("µm", 1e-3), ("cm", 10), ("m", 1e3)]),
    space=st.sampled_from(list(SPACE_SIGNS)),
    separator=st.sampled_from([",", ", "]),
)
def test_any_nrrd_round_trips(
    tmp_path_factory, stem, axis_order, type_name, endian, encoding, storage, unit, space, separator
):
    directory, (voxels, affine) = tmp_path_factory.mktemp("nrrd"), reorient_scan(*axis_order)
    stored = voxels.T.astype(np.dtype(TYPES[type_name]).newbyteorder(endian))
    data_file, data = write_data_files(directory, stem, stored, encoding, storage)
    vectors = [f"({join_values(column * SPACE_SIGNS[space] / unit[1], separator)})" for column in affine[:3].T]
    path = write_nrrd(
        directory / f"{stem}{'.nhdr' if data_file else '.nrrd'}",
        data,
        data_file,
        ["PatientName:=Jane Doe"],
        type=type_name,
        sizes=join_values(voxels.shape),
        endian=endian,
        encoding=encoding,
        content="Jane Doe",
        space=space,
        space_directions=" ".join(vectors[:3]),
        space_origin=vectors[3],
        space_units=unit[0] and " ".join([f'"{unit[0]}"'] * 3),
    )
    output_path = assert_round_trip(path, voxels)
    header_text = output_path.read_bytes().split(b"\n\n")[0].decode()
    assert "Doe" not in header_text and (f'space units: "{unit[0]}"' in header_text) == bool(unit[0])
    expected_geometry = format_itk_geometry(affine / unit[1])
    np.testing.assert_allclose(load_independently(output_path)[1], expected_geometry, rtol=1e-9, atol=1e-9)
    np.testing.assert_array_equal(nrrd.read(str(output_path))[0], voxels + 7)


@pytest.mark.parametrize(
    "fields",
    [
        {"spacings": "0.05 0.05 0.2", "units": '"cm" "cm" "cm"'},
        {"spacings": "500 500 2", "units": '"um" "um" "mm"'},
        {"axis_mins": "0 0 0", "axis_maxs": "16 12 8", "centers": "cell cell cell"},
        {"axismins": "0 0 0", "axismaxs": "15.5 11.5 6", "centerings": "node node node"},
    ],
)
def test_per_axis_fields_give_the_spacing(fields, tmp_path):
    series = find_only_series(write_nrrd(tmp_path / "ct.nrrd", HU.tobytes(), **fields))
    for candidate in (series, rewrite_series(series, tmp_path / "out")):
        assert (*candidate.pixel_spacing_mm, candidate.slice_thickness_mm) == pytest.approx((0.5, 0.5, 2))


@pytest.mark.parametrize("frame_axis", range(4))
@pytest.mark.parametrize("frame_axis_type", ["list", "time", "vector"])
def test_a_sequence_keeps_its_axis_order_kinds_and_index(frame_axis, frame_axis_type, tmp_path):
    voxels = np.stack([HU.T, HU.T + 5], axis=frame_axis)
    kinds, directions = ["domain"] * 3, ["(0.5,0,0)", "(0,0.5,0)", "(0,0,2)"]
    kinds.insert(frame_axis, frame_axis_type)
    directions.insert(frame_axis, "none")
    index = {f"axis {frame_axis} index type": "numeric", f"axis {frame_axis} index values": "40 70"}
    path = write_nrrd(
        tmp_path / "ct.seq.nrrd",
        voxels.tobytes("F"),
        key_values=[f"{key}:={value}" for key, value in index.items()],
        dimension=4,
        sizes=join_values(voxels.shape),
        space="LPS",
        space_directions=" ".join(directions),
        kinds=" ".join(kinds),
    )
    series = find_only_series(path)
    np.testing.assert_array_equal(series.read().hu, [*HU, *(HU + 5)])
    output_voxels, header = nrrd.read(str(rewrite_series(series, tmp_path / "out", lambda hu: hu + 7).path))
    np.testing.assert_array_equal(output_voxels, voxels + 7)
    assert header["kinds"] == kinds and index.items() <= header.items()


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (b"one\ntwo\nxyz" + HU.tobytes(), {"line_skip": 2, "byte_skip": 3}),
        (bytes(352) + HU.tobytes(), {"byteskip": -1}),
        (b"one\n" + gzip.compress(bytes(352) + HU.tobytes()), {"lineskip": 1, "byte_skip": 352, "encoding": "gz"}),
        (gzip.compress(bytes(352) + HU.tobytes()), {"byte_skip": -1, "encoding": "gzip"}),
        (b"xyz" + join_values(HU, ",\n").encode(), {"byte_skip": 3, "encoding": "TEXT", "endian": None}),
    ],
    ids=["raw", "raw-from-end", "gzip", "gzip-from-end", "text"],
)
def test_line_skip_and_byte_skip_are_applied(data, fields, tmp_path):
    (tmp_path / "ct.dat").write_bytes(data)
    path = write_nrrd(tmp_path / "ct.nhdr", data_file="./ct.dat", spacings="0.5 0.5 2", **fields)
    np.testing.assert_array_equal(read_hu(path), HU)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "hex", "ascii"])
def test_decoding_is_independent_of_chunk_boundaries(encoding, monkeypatch, tmp_path):
    monkeypatch.setattr("monaict.io.volumes.payload._CHUNK_BYTES", 37)
    path = write_nrrd(tmp_path / "ct.nrrd", ENCODERS[encoding](HU), encoding=encoding, spacings="0.5 0.5 2")
    np.testing.assert_array_equal(read_hu(path), HU)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "hex", "ascii"])
@pytest.mark.parametrize(("voxel_count", "cause"), [(3071, "has 3,071"), (3840, "more data")])
def test_a_wrong_voxel_count_is_an_error(encoding, voxel_count, cause, tmp_path):
    with pytest.raises(MonaictError, match=cause):
        read_hu(write_nrrd(tmp_path / "ct.nrrd", ENCODERS[encoding](np.resize(HU, voxel_count)), encoding=encoding))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"endian": None}, "lacks the required header field 'endian'"),
        ({"encoding": "zrl"}, "unsupported NRRD encoding"),
        ({"encoding": "gzip"}, "does not decode"),
        ({"encoding": "ascii"}, "does not decode"),
        ({"type": "block"}, "not a number type"),
        ({"space": "LPS", "space_directions": "(1,0,0) (0,1,0)"}, "malformed"),
        ({"spacings": "1 1 1", "units": '"kg" "kg" "kg"'}, "unknown length unit 'kg'"),
    ],
)
def test_an_invalid_header_is_refused_with_its_cause(fields, cause, tmp_path):
    with pytest.raises(MonaictError, match=cause):
        read_hu(write_nrrd(tmp_path / "ct.nrrd", HU.tobytes(), **fields))


def test_a_colour_image_is_skipped(tmp_path):
    write_nrrd(tmp_path / "ct.nrrd", bytes(3 * 64), type="uchar", sizes="3 8 8", kinds="RGB-color domain domain")
    (diagnostic,) = find_series(tmp_path).skipped
    assert "colours" in diagnostic.reason
