import json

import numpy as np
import pytest

from monaict.data.datalist import find_inputs
from monaict.data.prior import PriorSelector, validate_prior_array
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import SpectralProtocol, simulate_vmi
from monaict.utils.errors import MonaictError
from tests.data.spectral_builders import create_vmi, write_vmi


def select_prior(source, name="image", prior=None):
    inputs = find_inputs(source)
    image = next(series for series in inputs.series if series.path.name == name)
    return PriorSelector(inputs, find_inputs(prior).series if prior else None).select(image)


def test_the_70_kev_series_is_found_and_its_slices_are_paired_by_position(tmp_path):
    prior = create_vmi(70, slices=5)
    write_vmi(tmp_path / "image", 50, create_vmi(50, slices=5)[1:4], z=[2, 4, 6])
    write_vmi(tmp_path / "prior", 70, prior[::-1], z=[8, 6, 4, 2, 0])
    write_vmi(tmp_path / "other", 100, create_vmi(100, slices=5))
    np.testing.assert_array_equal(select_prior(tmp_path).read(1, 3).hu, prior[2:4])
    assert select_prior(tmp_path, "prior") is None
    assert select_prior(tmp_path, "prior", prior=tmp_path / "prior") is None


def test_of_two_phases_and_two_reconstructions_the_most_similar_is_selected(tmp_path):
    write_vmi(tmp_path / "image", 50, AcquisitionTime="101500")
    write_vmi(tmp_path / "late", 70, AcquisitionTime="101630")
    write_vmi(tmp_path / "ir", 70, AcquisitionTime="101500", iterative=True)
    assert select_prior(tmp_path).series.path.name == "ir"
    write_vmi(tmp_path / "fbp", 70, AcquisitionTime="101500")
    assert select_prior(tmp_path).series.path.name == "fbp"


def test_two_equally_good_priors_are_refused_as_ambiguous(tmp_path):
    for name, energy in (("image", 50), ("a", 70), ("b", 70)):
        write_vmi(tmp_path / name, energy)
    with pytest.raises(MonaictError, match="2 series could be the prior"):
        select_prior(tmp_path)
    assert select_prior(tmp_path, prior=tmp_path / "b").series.path.name == "b"


@pytest.mark.parametrize("tagged", [True, False])
def test_a_series_without_a_prior_gets_none_and_a_warning(tmp_path, capsys, tagged):
    write_vmi(tmp_path / "image", 50, tagged=tagged)
    assert select_prior(tmp_path) is None
    assert "without a prior" in capsys.readouterr().err


def test_untagged_files_take_the_prior_that_is_named_or_listed(tmp_path):
    write_vmi(tmp_path / "image", 50, tagged=False)
    write_vmi(tmp_path / "prior", 70, tagged=False)
    (tmp_path / "list.json").write_text(json.dumps({"test": [{"patient": "a", "image": "image", "prior": "prior"}]}))
    assert select_prior(tmp_path) is None
    assert select_prior(tmp_path, prior=tmp_path / "prior").series.path.name == "prior"
    assert select_prior(tmp_path / "list.json").series.path.name == "prior"
    assert select_prior(tmp_path, "prior", prior=tmp_path / "prior") is None


@pytest.mark.parametrize("tagged", [True, False])
def test_swapped_inputs_are_refused(tmp_path, tagged):
    write_vmi(tmp_path / "image", 70, create_vmi(70, size=128), tagged=tagged)
    write_vmi(tmp_path / "prior", 50, create_vmi(50, size=128), tagged=tagged)
    with pytest.raises(MonaictError, match="swapped"):
        select_prior(tmp_path / "image", prior=tmp_path / "prior")


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"PatientID": "P2"}, "another patient"),
        ({"AcquisitionTime": "103000"}, "another time"),
        ({"SliceThickness": 5}, "5 mm thick"),
        ({"PixelSpacing": [0.8, 0.8]}, "do not match"),
        ({"z": [1, 3, 5]}, "no slice at"),
    ],
)
def test_a_prior_from_another_scan_or_grid_is_refused(tmp_path, change, reason, named):
    write_vmi(tmp_path / "image", 50, AcquisitionTime="101500")
    write_vmi(tmp_path / "prior", 70, **{"AcquisitionTime": "101500", **change})
    with pytest.raises(MonaictError, match=reason):
        select_prior(tmp_path, prior=tmp_path / "prior" if named else None)


@pytest.mark.parametrize("energy_kev", [40, 50, 150])
def test_another_heart_is_refused_when_the_headers_agree(tmp_path, energy_kev):
    write_vmi(tmp_path / "image", energy_kev, create_vmi(energy_kev, size=256, slices=1))
    write_vmi(tmp_path / "matching", 70, create_vmi(70, size=256, slices=1))
    write_vmi(tmp_path / "other", 70, create_vmi(70, seed=1, size=256, slices=1))
    assert select_prior(tmp_path / "image", prior=tmp_path / "matching")
    with pytest.raises(MonaictError, match=r"other anatomy"):
        select_prior(tmp_path / "image", prior=tmp_path / "other")


@pytest.fixture(scope="module")
def noisy_exams():
    """Two simulated hearts with 1,200 HU of noise at 50 keV, as HU by energy."""
    exams = []
    for seed in (0, 1):
        phantom, protocol = cardiac_phantom(seed, slices=4, size=192), SpectralProtocol(noise_sd_hu=1200)
        vmis = simulate_vmi(phantom.materials, phantom.pixel_spacing_mm, (40, 50, 70, 150), protocol, seed, ir=False)
        exams.append({energy_kev: vmi.fbp for energy_kev, vmi in vmis.items()})
    return exams


@pytest.mark.parametrize("energy_kev", [40, 50, 150])
def test_an_array_at_1200_hu_of_noise_accepts_only_its_own_aligned_prior(noisy_exams, energy_kev):
    hu, prior = noisy_exams[0][energy_kev], noisy_exams[0][70]
    validate_prior_array(hu, prior)
    validate_prior_array(hu[0, 60:100, 60:100], prior[0, 60:100, 60:100])
    for wrong_prior in (np.roll(prior, 2, 2), np.roll(prior, 1, 0), prior[:, ::-1], noisy_exams[1][70]):
        with pytest.raises(MonaictError, match="prior does not match"):
            validate_prior_array(hu, wrong_prior)


def test_swapped_arrays_are_refused(noisy_exams):
    with pytest.raises(MonaictError, match="swapped"):
        validate_prior_array(noisy_exams[0][70], noisy_exams[0][50])
