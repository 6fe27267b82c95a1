import gzip
import zlib

import itk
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

ELEMENT_TYPES = {"i2": "MET_SHORT", "i4": "MET_INT", "i8": "MET_LONG_LONG", "f4": "MET_FLOAT", "f8": "MET_DOUBLE"}


def write_metaimage(path, data=b"", data_file=None, newline="\n", **overrides):
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "DimSize": "32 24 4",
        "ElementSpacing": "0.5 0.5 2",
        "ElementType": "MET_SHORT",
        **overrides,
        "ElementDataFile": data_file or "LOCAL",
    }
    header = "".join(f"{key} = {value}{newline}" for key, value in fields.items() if value is not None)
    path.write_bytes(header.encode() + data)
    return path


@settings(max_examples=40)
@given(
    stem=FILE_STEMS,
    axis_order=AXIS_ORDERS,
    type_code=st.sampled_from(list(ELEMENT_TYPES)),
    byte_order=st.sampled_from("<>"),
    encoding=st.sampled_from(["raw", "zlib", "gzip", "ascii"]),
    storage=st.sampled_from(["attached", "detached", "list", "pattern"]),
    unit=st.sampled_from([(None, 1), ("mm", 1), ("um", 1e-3), ("cm", 10)]),
    newline=st.sampled_from(["\n", "\r\n"]),
    keys=st.tuples(
        st.sampled_from(["BinaryDataByteOrderMSB", "ElementByteOrderMSB"]),
        st.sampled_from(["Offset", "Position", "Origin"]),
        st.sampled_from(["TransformMatrix", "Orientation", "Rotation"]),
    ),
)
def test_any_metaimage_round_trips(
    tmp_path_factory, stem, axis_order, type_code, byte_order, encoding, storage, unit, newline, keys
):
    directory, (voxels, affine) = tmp_path_factory.mktemp("metaimage"), reorient_scan(*axis_order)
    spacing_mm = np.linalg.norm(affine[:3, :3], axis=0)
    data_file, data = write_data_files(directory, stem, voxels.T.astype(byte_order + type_code), encoding, storage)
    values = (byte_order == ">", join_values(affine[:3, 3] / unit[1]), join_values((affine[:3, :3] / spacing_mm).T))
    path = write_metaimage(
        directory / f"{stem}{'.mhd' if data_file else '.mha'}",
        data,
        data_file,
        newline,
        DimSize=join_values(voxels.shape),
        ElementSpacing=join_values(spacing_mm / unit[1]),
        ElementType=ELEMENT_TYPES[type_code],
        DistanceUnits=unit[0],
        BinaryData=encoding != "ascii",
        CompressedData=encoding in ("zlib", "gzip"),
        PatientName="Jane Doe",
        **dict(zip(keys, values, strict=True)),
    )
    output_path = assert_round_trip(path, voxels)
    assert output_path.name == f"{stem}.mha" and b"Jane Doe" not in output_path.read_bytes()
    np.testing.assert_allclose(load_independently(output_path)[1], format_itk_geometry(affine), atol=1e-9)


@pytest.mark.parametrize("name", ["Cardiac 75 %.raw", "4DCT_50%_ex.raw", "phase%d.raw", "LOCALIZER.raw", "LIST 1.raw"])
def test_a_data_file_name_is_taken_literally_if_the_file_exists(name, tmp_path):
    HU.tofile(tmp_path / name)
    np.testing.assert_array_equal(read_hu(write_metaimage(tmp_path / "ct.mhd", data_file=name)), HU)


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [("s%d 0 3 1", range(4)), ("s%d", range(1, 5)), ("s%d 7", range(7, 11)), ("s%d 8 2 -2", range(8, 0, -2))],
)
def test_a_pattern_gives_one_data_file_for_each_slice(pattern, numbers, tmp_path):
    for number, image in zip(numbers, HU, strict=True):
        image.tofile(tmp_path / f"s{number}")
    write_metaimage(tmp_path / "ct.mhd", data_file=pattern)
    np.testing.assert_array_equal(read_hu(tmp_path), HU)
    assert not find_series(tmp_path).skipped
    (tmp_path / f"s{numbers[2]}").unlink()
    with pytest.raises(MonaictError, match=f"data file s{numbers[2]}, which is missing"):
        read_hu(tmp_path)


@pytest.mark.parametrize("storage", ["detached", "list"])
@pytest.mark.parametrize("header_size", [100, -1])
def test_header_size_skips_a_foreign_header(header_size, storage, tmp_path):
    data_file, data = write_data_files(tmp_path, "ct", HU, "raw", storage, prefix=b"\7" * 100)
    np.testing.assert_array_equal(
        read_hu(write_metaimage(tmp_path / "ct.mhd", data, data_file, HeaderSize=header_size)), HU
    )


@pytest.mark.parametrize("encoding", ["raw", "zlib", "ascii"])
@pytest.mark.parametrize(
    ("voxel_count", "cause"),
    [(1536, "has 1,536"), (3071, "has 3,071"), (3073, "more data"), (6144, "more data")],
)
def test_a_wrong_voxel_count_is_an_error(encoding, voxel_count, cause, tmp_path):
    data = ENCODERS[encoding](np.resize(HU, voxel_count))
    path = write_metaimage(tmp_path / "ct.mha", data, CompressedData=encoding == "zlib", BinaryData=encoding != "ascii")
    with pytest.raises(MonaictError, match=cause):
        read_hu(path)


def test_a_trailing_newline_is_ignored(tmp_path):
    np.testing.assert_array_equal(read_hu(write_metaimage(tmp_path / "a.mha", HU.tobytes() + b"\n")), HU)
    path = write_metaimage(tmp_path / "b.mha", zlib.compress(HU.tobytes()) + b"\n", CompressedData=True)
    np.testing.assert_array_equal(read_hu(path), HU)


def test_a_data_file_that_was_gzipped_later_is_read(tmp_path):
    (tmp_path / "ct.raw.gz").write_bytes(gzip.compress(HU[:1].tobytes()) + gzip.compress(HU[1:].tobytes()))
    np.testing.assert_array_equal(read_hu(write_metaimage(tmp_path / "ct.mhd", data_file="ct.raw")), HU)


def test_element_size_and_the_intensity_function_are_applied(tmp_path):
    fields = {"ElementSpacing": None, "ElementSize": "0.3 0.3 1", "ElementToIntensityFunctionOffset": -1024}
    series = find_only_series(write_metaimage(tmp_path / "ct.mha", (HU + 1024).tobytes(), **fields))
    assert series.pixel_spacing_mm == (0.3, 0.3)
    np.testing.assert_array_equal(load_independently(rewrite_series(series, tmp_path / "out").path)[0], HU.T)


def test_channels_are_frames(tmp_path):
    frames = np.stack([HU, HU + 5], axis=-1)
    series = find_only_series(write_metaimage(tmp_path / "ct.mha", frames.tobytes(), ElementNumberOfChannels=2))
    np.testing.assert_array_equal(series.read().hu, [*HU, *(HU + 5)])
    output = itk.imread(rewrite_series(series, tmp_path / "out").path, itk.VariableLengthVector[itk.SS])
    np.testing.assert_array_equal(itk.array_from_image(output), frames)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ElementType": None}, "lacks the required header field 'ElementType'"),
        ({"ElementType": "MET_STRING"}, "not a number type"),
        ({"DimSize": "32 24"}, "2 values in DimSize"),
        ({"DimSize": "32 24 0"}, "size 0"),
        ({"DimSize": "5000 5000 5000"}, "past the limit"),
        ({"ElementSpacing": "0,5 0,5 2"}, "malformed"),
        ({"ElementSpacing": "0 0 2"}, "singular"),
        ({"DistanceUnits": "furlong"}, "unknown length unit"),
        ({"data_file": "s%d 1 999999999999 1"}, "lists 999,999,999,999 data files"),
        ({"data_file": "s%d 1 5 1"}, "lists 5 data files"),
    ],
)
def test_an_invalid_header_is_refused_with_its_cause(fields, cause, tmp_path):
    with pytest.raises(MonaictError, match=cause):
        read_hu(write_metaimage(tmp_path / "ct.mha", HU.tobytes(), **fields))
