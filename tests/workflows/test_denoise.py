import json
import shutil

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import monaict
from monaict.cli import app
from monaict.io.dicom.series import DicomSeries
from monaict.models import compute_model_hash
from monaict.utils.errors import MonaictError
from monaict.workflows.denoise import denoise_files
from tests.builders import (
    create_noisy_block,
    create_offset_network,
    create_random_network,
    read_all_series,
    snapshot_directory,
    write_test_bundle,
    write_test_series,
    write_vmi_study,
)
from tests.io.builders import create_lps_affine, write_volume

PLUS_7 = create_offset_network(7)


def get_error_message(*arguments, **options):
    with pytest.raises(MonaictError) as raised:
        denoise_files(*arguments, **{"model": PLUS_7, **options})
    return str(raised.value)


@pytest.mark.parametrize("offset_hu", [0, 7])
def test_an_offset_is_added_exactly_in_every_format_and_padding_is_kept(offset_hu, tmp_path):
    hu = create_noisy_block(padded=True)
    write_test_series(hu, tmp_path / "in/dicom")
    for name in ("a/ct.nii.gz", "b/ct.nii.gz", "ct.mha", "ct.nrrd"):
        write_volume(tmp_path / "in" / name, hu.T.astype(np.int16))
    model = write_test_bundle(create_offset_network(offset_hu), tmp_path / "model")
    result = CliRunner().invoke(app, ["denoise", str(tmp_path / "in"), str(tmp_path / "out"), "--model", str(model)])
    assert result.exit_code == 0, result.exception
    outputs = [*read_all_series(tmp_path / "out"), monaict.denoise(hu, model)]
    assert len(outputs) == 6
    for output in outputs:
        assert np.array_equal(output, np.where(hu == -3024, hu, hu + offset_hu))


def test_a_series_of_many_slabs_keeps_its_order(tmp_path):
    hu = create_noisy_block(5, 360, 360)  # two slices to a slab
    denoise_files(write_test_series(hu, tmp_path / "in"), tmp_path / "out", model=PLUS_7)
    assert np.array_equal(read_all_series(tmp_path / "out")[0], hu + 7)


def test_a_mirrored_file_gives_the_same_result_as_its_array(tmp_path):
    network, hu = create_random_network("redcnn"), create_noisy_block()
    write_volume(tmp_path / "in/ras.nii", hu.T[::-1, ::-1].copy(), np.diag([-0.7, -0.7, 2, 1]))
    assert np.array_equal(read_all_series(tmp_path / "in")[0], hu)
    denoise_files(tmp_path / "in", tmp_path / "out", model=network)
    assert np.abs(read_all_series(tmp_path / "out")[0] - monaict.denoise(hu, network)).max() < 0.01


def test_the_output_records_the_weights_and_strength(tmp_path):
    (directory,) = denoise_files(
        write_test_series(create_noisy_block(), tmp_path / "in"),
        tmp_path / "out",
        model=create_offset_network(8),
        strength=0.5,
    )
    assert np.array_equal(read_all_series(directory)[0], create_noisy_block() + 4)
    record = pydicom.dcmread(next(directory.glob("*.dcm"))).DerivationDescription
    assert compute_model_hash(create_offset_network(8)) in record
    assert "strength 0.5" in record


def test_a_second_run_writes_only_missing_output(tmp_path, capsys):
    for number in (1, 2):
        write_test_series(create_noisy_block(seed=number), tmp_path / f"in/{number}", number=number)
    (first_output,) = denoise_files(tmp_path / "in", tmp_path / "out", model=PLUS_7, series=[2])
    assert np.array_equal(read_all_series(tmp_path / "out"), [create_noisy_block(seed=2) + 7])
    before = snapshot_directory(first_output)
    assert len(denoise_files(tmp_path / "in", tmp_path / "out", model=PLUS_7)) == 2
    assert snapshot_directory(first_output) == before
    assert "1 already complete" in capsys.readouterr().err
    assert "overwrite" in get_error_message(tmp_path / "in", tmp_path / "out", model=create_offset_network(9))
    assert snapshot_directory(first_output) == before
    denoise_files(tmp_path / "in", tmp_path / "out", model=create_offset_network(9), overwrite=True)
    assert np.array_equal(read_all_series(first_output)[0], create_noisy_block(seed=2) + 9)


def test_unsupported_files_and_denoised_series_are_skipped_and_listed(tmp_path, capsys):
    denoise_files(write_test_series(create_noisy_block(), tmp_path / "first"), tmp_path / "in", model=PLUS_7)
    (tmp_path / "in/notes.txt").write_text("hello")
    assert denoise_files(tmp_path / "in", tmp_path / "out", model=PLUS_7) == []
    messages = capsys.readouterr().err
    assert "notes.txt is not DICOM" in messages
    assert "already denoised" in messages
    denoise_files(tmp_path / "in", tmp_path / "out", model=PLUS_7, redenoise=True)
    assert np.array_equal(read_all_series(tmp_path / "out")[0], create_noisy_block() + 14)


@pytest.mark.parametrize("damaged_number", [1, 2, 3])
def test_a_file_that_cannot_be_decoded_fails_only_its_series(damaged_number, tmp_path):
    for number in (1, 2, 3):
        write_test_series(create_noisy_block(3, 512, 512, seed=number), tmp_path / f"in/{number}", number=number)
    last_path = sorted((tmp_path / f"in/{damaged_number}").iterdir())[-1]
    image = pydicom.dcmread(last_path)
    image.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    image.PixelData = pydicom.encaps.encapsulate([b"\xff\xd8 not an image"])
    image["PixelData"].is_undefined_length = True
    image.save_as(last_path)
    assert str(last_path) in get_error_message(tmp_path / "in", tmp_path / "out")
    assert np.array_equal(
        read_all_series(tmp_path / "out"),
        [create_noisy_block(3, 512, 512, seed=n) + 7 for n in (1, 2, 3) if n != damaged_number],
    )
    assert len(snapshot_directory(tmp_path / "out")) == 6


def test_an_unexpected_exception_fails_only_its_series(tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    write_test_series(create_noisy_block(), tmp_path / "in/a")
    write_volume(tmp_path / "in/b.nii", create_noisy_block(seed=1).T)
    with monkeypatch.context() as patch:
        patch.setattr(DicomSeries, "read", raise_memory_error)
        assert "could not be denoised (MemoryError)" in get_error_message(tmp_path / "in", tmp_path / "out")
    assert np.array_equal(read_all_series(tmp_path / "out"), [create_noisy_block(seed=1) + 7])


def test_a_truncated_file_fails_the_run_after_the_others_finish(tmp_path):
    for number in (1, 2):
        write_test_series(create_noisy_block(seed=number), tmp_path / f"in/{number}", number=number)
    truncated_path = next((tmp_path / "in/1").iterdir())
    truncated_path.write_bytes(truncated_path.read_bytes()[:-100])
    assert str(truncated_path) in get_error_message(tmp_path / "in", tmp_path / "out")
    assert np.array_equal(read_all_series(tmp_path / "out"), [create_noisy_block(seed=2) + 7])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "does not exist"),
        ("empty", {}, "holds no CT"),
        ("in", {"model": "redcn"}, "neither an existing path nor one of redcnn"),
        ("in", {"model": "empty"}, "model.pt does not exist"),
        ("in", {"series": [9]}, "no usable series 9 (its series numbers: 1)"),
        ("in", {"strength": 50}, "strength must be from 0 to 2"),
        ("in", {"prior": "in"}, "takes no prior"),
    ],
)
def test_an_invalid_argument_is_reported_and_nothing_is_written(source, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_test_series(create_noisy_block(), tmp_path / "in")
    (tmp_path / "empty").mkdir()
    assert message in get_error_message(source, "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("output", ["in/denoised", "in"])
def test_output_inside_the_input_changes_no_input_and_is_not_denoised_twice(output, tmp_path):
    write_test_series(create_noisy_block(), tmp_path / "in/dicom")
    write_volume(tmp_path / "in/ct.nii.gz", create_noisy_block().T)
    inputs = snapshot_directory(tmp_path / "in")
    outputs = denoise_files(tmp_path / "in", tmp_path / output, model=PLUS_7, overwrite=True)
    after = snapshot_directory(tmp_path / "in")
    assert inputs.items() < after.items()
    assert np.array_equal([read_all_series(path)[0] for path in outputs], [create_noisy_block() + 7] * 2)
    denoise_files(tmp_path / "in", tmp_path / output, model=PLUS_7, overwrite=True)
    assert snapshot_directory(tmp_path / "in") == after


def test_an_interruption_leaves_no_output(tmp_path):
    network, calls = create_offset_network(7), []

    def raise_interrupt(*_):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt

    network.register_forward_hook(raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        denoise_files(
            write_test_series(create_noisy_block(4, 512, 512), tmp_path / "in"), tmp_path / "out", model=network
        )
    assert not (tmp_path / "out").exists()


class TestPriors:
    network = create_random_network("pkaid_net")

    def test_a_vmi_is_guided_by_the_70_kev_series_which_is_denoised_without_a_prior(self, tmp_path):
        image, prior = write_vmi_study(tmp_path / "in")
        guided, unguided = monaict.denoise(image, self.network, prior), monaict.denoise(image, self.network)
        assert np.abs(guided - unguided).max() > 5
        denoise_files(tmp_path / "in", tmp_path / "out", model=self.network)
        assert (
            np.abs(np.array(read_all_series(tmp_path / "out")) - [guided, monaict.denoise(prior, self.network)]).max()
            <= 0.51
        )

    def test_a_prior_is_specified_by_path_or_by_a_data_list(self, tmp_path):
        image, prior = write_vmi_study(tmp_path / "dicom")
        shifted_affine = create_lps_affine()
        shifted_affine[2, 3] += 2
        write_volume(tmp_path / "image.nii", image[1:].T, shifted_affine)
        write_volume(tmp_path / "prior.nii", prior.T)
        entry = {"patient": "a", "image": "image.nii", "prior": "prior.nii"}
        (tmp_path / "list.json").write_text(json.dumps({"test": [entry]}))
        denoise_files(tmp_path / "image.nii", tmp_path / "named", model=self.network, prior=tmp_path / "prior.nii")
        denoise_files(tmp_path / "list.json", tmp_path / "listed", model=self.network)
        for output in ("named", "listed"):
            assert (
                np.abs(
                    read_all_series(tmp_path / output)[0] - monaict.denoise(image[1:], self.network, prior[1:])
                ).max()
                < 0.1
            )

    def test_output_derived_with_another_prior_is_a_conflict(self, tmp_path):
        _, prior = write_vmi_study(tmp_path)
        denoise_files(tmp_path / "50", tmp_path / "out", model=self.network, prior=tmp_path / "70")
        shutil.rmtree(tmp_path / "70")
        write_test_series(prior + 1, tmp_path / "70", energy_kev=70, number=2)
        assert "overwrite" in get_error_message(
            tmp_path / "50", tmp_path / "out", model=self.network, prior=tmp_path / "70"
        )
