"""Adjacent slices reach the network identically through every interface and format."""

from collections import Counter

import numpy as np
import pydicom
import pytest
import torch
from monai.data import MetaTensor
from typer.testing import CliRunner

import monaict
from monaict.cli import app
from monaict.io.dicom.series import DicomSeries
from monaict.io.volumes.series import VolumeSeries
from monaict.networks import PKAIDNet
from monaict.workflows.bundle import run_bundle
from monaict.workflows.denoise import denoise_files
from tests.builders import SliceMixingNetwork, create_noisy_block, read_all_series, write_test_series, write_vmi_study
from tests.io.builders import write_volume

NETWORK = SliceMixingNetwork()
HU = 8 * np.round(create_noisy_block(6, padded=True) / 8)  # multiples of 8 make the weighted sums integers


def mix_slices(hu):
    """Return the expected output for one run."""
    filled = np.where(hu == -3024, -1000, hu)
    previous, following = np.concatenate([filled[:1], filled[:-1]]), np.concatenate([filled[1:], filled[-1:]])
    return np.where(hu == -3024, hu, 0.125 * previous + 0.5 * filled + 0.375 * following)


def add_one(hu):
    return np.where(hu == -3024, hu, hu + 1)


def read_record(directory):
    return pydicom.dcmread(next(directory.glob("*.dcm"))).DerivationDescription


@pytest.mark.parametrize("slab_length", [1, 4, 100])
def test_every_format_and_slab_size_gives_the_same_result_and_decodes_each_slice_once(
    slab_length, tmp_path, monkeypatch
):
    write_test_series(HU, tmp_path / "in/dicom")
    write_volume(tmp_path / "in/ascending.nii", HU.T, np.diag([0.7, 0.7, 1, 1]))
    write_volume(tmp_path / "in/descending.nii", HU[::-1].T, np.diag([0.7, 0.7, -1, 1]))
    decode_counts, take_methods = Counter(), {cls: cls.take for cls in (DicomSeries, VolumeSeries)}

    def count_decodes(series, indices):
        decode_counts.update((series.name, index) for index in indices)
        return take_methods[type(series)](series, indices)

    with monkeypatch.context() as patch:
        for series_class in take_methods:
            patch.setattr(series_class, "take", count_decodes)
        settings = {"dataset_dir": tmp_path / "in", "output_dir": tmp_path / "out", "model": NETWORK}
        run_bundle("redcnn", "inference.json", **settings, **{"inferer#cpu_pixels": slab_length * HU[0].size})
    assert list(decode_counts.values()) == [1] * 18
    assert np.array_equal(read_all_series(tmp_path / "out"), [mix_slices(HU)] * 3)


def test_the_prior_has_the_same_neighbours_as_the_image(tmp_path):
    class PriorNeighbourNetwork(PKAIDNet):
        def forward(self, hu):
            return hu[:, 1:, 2]

    network, (image, prior) = PriorNeighbourNetwork(widths=[2] * 5, context_slices=1), write_vmi_study(tmp_path)
    denoise_files(tmp_path / "50", tmp_path / "out", model=network, prior=tmp_path / "70")
    assert np.array_equal(read_all_series(tmp_path / "out"), [prior[[1, 2, 2]]])
    assert np.array_equal(monaict.denoise(image, network, prior, slice_spacing_mm=1), prior[[1, 2, 2]])


def test_pkaid_net_with_context_gives_the_same_hu_for_files_and_arrays(tmp_path):
    torch.manual_seed(0)
    network, (image, prior) = PKAIDNet(widths=[2] * 5, context_slices=1).eval(), write_vmi_study(tmp_path)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    expected = monaict.denoise(image, network, prior, slice_spacing_mm=1)
    assert np.abs(expected - monaict.denoise(image, network, prior)).max() > 2
    settings = {"dataset_dir": tmp_path / "50", "prior": tmp_path / "70", "output_dir": tmp_path / "out"}
    run_bundle("pkaid_net", "inference.json", model=network, **settings, **{"inferer#cpu_pixels": 1})
    assert np.abs(read_all_series(tmp_path / "out")[0] - expected).max() <= 0.51


def test_context_does_not_cross_a_gap(tmp_path):
    hu = np.concatenate([HU[:3], HU[:2], HU[3:]])
    paths = sorted(write_test_series(hu, tmp_path / "in").iterdir())
    for path in paths[3:5]:
        path.unlink()
    denoise_files(tmp_path / "in", tmp_path / "out", model=NETWORK)
    expected = np.concatenate([mix_slices(HU[:3]), mix_slices(HU[3:])])
    assert np.array_equal(read_all_series(tmp_path / "out"), [expected])


def test_context_does_not_cross_a_time_point(tmp_path):
    write_volume(tmp_path / "in.nii", HU.reshape(2, 3, *HU.shape[1:]).T, np.diag([0.7, 0.7, 1, 1]))
    denoise_files(tmp_path / "in.nii", tmp_path / "out", model=NETWORK)
    expected = np.concatenate([mix_slices(HU[:3]), mix_slices(HU[3:])])
    assert np.array_equal(read_all_series(tmp_path / "out"), [expected])
    denoised = monaict.denoise(HU.reshape(2, 3, *HU.shape[1:]), NETWORK, slice_spacing_mm=1)
    assert np.array_equal(denoised.reshape(HU.shape), expected)


def test_single_slice_is_recorded_and_does_not_count_as_the_same_output(tmp_path):
    source = write_test_series(HU, tmp_path / "in")
    (output,) = denoise_files(source, tmp_path / "out", model=NETWORK, single_slice=True)
    assert np.array_equal(read_all_series(output), [add_one(HU)])
    assert '"single_slice": true' in read_record(output)
    with pytest.raises(monaict.MonaictError, match="overwrite"):
        denoise_files(source, tmp_path / "out", model=NETWORK)
    denoise_files(source, tmp_path / "out", model=NETWORK, overwrite=True)
    assert '"context_slices": 1' in read_record(output)


def test_thick_slices_are_denoised_independently(tmp_path):
    source = write_test_series(HU, tmp_path / "in", slice_thickness_mm=2.5)
    (output,) = denoise_files(source, tmp_path / "out", model=NETWORK)
    assert np.array_equal(read_all_series(output), [add_one(HU)])
    assert '"single_slice": true' in read_record(output)


def test_an_identity_affine_is_not_taken_for_a_slice_spacing(tmp_path):
    write_volume(tmp_path / "in.nii", HU.T, np.eye(4))
    denoise_files(tmp_path / "in.nii", tmp_path / "out", model=NETWORK)
    assert np.array_equal(read_all_series(tmp_path / "out"), [add_one(HU)])
    assert np.array_equal(monaict.denoise(MetaTensor(torch.tensor(HU)), NETWORK), add_one(HU))


def test_the_command_passes_on_its_options(tmp_path, monkeypatch):
    monkeypatch.setattr("monaict.workflows.denoise.load_network", lambda _: NETWORK)
    arguments = [write_test_series(HU, tmp_path / "in"), tmp_path / "out", "--single-slice", "--preserve-texture"]
    assert CliRunner().invoke(app, ["denoise", *map(str, arguments)], catch_exceptions=False).exit_code == 0
    record = read_record(next((tmp_path / "out").iterdir()))
    assert '"single_slice": true' in record and '"preserve_texture": true' in record


def test_an_array_has_context_only_with_a_slice_spacing():
    assert np.array_equal(monaict.denoise(HU, NETWORK, slice_spacing_mm=1), mix_slices(HU))
    for options in ({}, {"slice_spacing_mm": 2.5}, {"slice_spacing_mm": 1, "single_slice": True}):
        assert np.array_equal(monaict.denoise(HU, NETWORK, **options), add_one(HU))
    assert np.array_equal(monaict.denoise(HU[0], NETWORK, slice_spacing_mm=1), add_one(HU[0]))


def test_strength_applies_to_the_centre_slice():
    assert np.array_equal(monaict.denoise(HU, NETWORK, None, 0.5, 1.0), (HU + mix_slices(HU)) / 2)


@pytest.mark.parametrize("slice_spacing_mm", [0, -1, float("nan"), "1", (1, 1, 1)])
def test_an_invalid_slice_spacing_is_rejected(slice_spacing_mm):
    with pytest.raises(monaict.MonaictError, match="slice_spacing_mm must be a positive number"):
        monaict.denoise(HU, NETWORK, slice_spacing_mm=slice_spacing_mm)
