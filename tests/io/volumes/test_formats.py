import gzip

import nibabel
import numpy as np
import pytest

from monaict.io import find_series
from tests.io.builders import find_only_series, rewrite_series, write_dicom, write_volume
from tests.io.volumes.builders import HU, load_independently


@pytest.mark.parametrize(
    ("true_suffix", "name", "output_name"),
    [
        (".nii.gz", "ct.nii", "ct.nii"),
        (".nii", "ct.nii.gz", "ct.nii.gz"),
        (".nii.gz", "ct.Nii.gz", "ct.Nii.gz"),
        (".nii.gz", "ct.gz", "ct.gz.nii"),
        (".nii", "ct.img", "ct.img.nii"),
        (".nii", "ct.nrrd", "ct.nii"),
        (".nrrd", "ct.mha", "ct.nrrd"),
        (".mha", "ct.nii.gz", "ct.mha"),
        (".mha", "ct.MHD", "ct.mha"),
        (".nrrd", "ct", "ct.nrrd"),
    ],
)
def test_the_content_decides_the_format(true_suffix, name, output_name, tmp_path):
    path = write_volume(tmp_path / f"source{true_suffix}", HU.T).rename(tmp_path / name)
    output_path = rewrite_series(find_only_series(path), tmp_path / "out").path
    assert output_path.name == output_name
    np.testing.assert_array_equal(
        load_independently(output_path.rename(tmp_path / "out" / output_name.lower()))[0], HU.T
    )


@pytest.mark.parametrize(("header_name", "image_name"), [("ct.hdr", "ct.img"), ("CT.HDR", "CT.IMG")])
def test_a_pair_is_one_series_through_either_file(header_name, image_name, tmp_path):
    nibabel.Nifti1Pair(HU.T, np.diag([-0.5, -0.5, 2, 1])).to_filename(tmp_path / "a.hdr")
    header_path = (tmp_path / "a.hdr").rename(tmp_path / header_name)
    image_path = (tmp_path / "a.img").rename(tmp_path / image_name)
    for path in (tmp_path, header_path, image_path):
        np.testing.assert_array_equal(find_only_series(path).read().hu, HU)
        assert not find_series(path).skipped
    image_path.unlink()
    assert "is missing" in find_series(tmp_path).failed[0].reason


def test_other_formats_are_not_taken_for_volumes(tmp_path):
    (tmp_path / "scene.hdr").write_text("ENVI\nsamples = 3\n")
    (tmp_path / "notes.gz").write_bytes(gzip.compress(b"notes"))
    write_dicom(tmp_path / "dicom", HU[:1])
    (path,) = (tmp_path / "dicom").iterdir()
    path.rename(path.with_suffix(".nii"))
    assert find_only_series(tmp_path).format == "dicom"
