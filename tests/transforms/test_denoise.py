import pickle

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.bundle import ConfigParser
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor, list_data_collate
from monai.transforms import Compose, EnsureChannelFirst, Flip, LoadImage, LoadImaged, Orientation

import monaict
from monaict.transforms import Denoise, Denoised
from monaict.workflows.denoise import denoise_files
from tests.builders import (
    SliceMixingNetwork,
    create_noisy_block,
    create_offset_network,
    create_random_network,
    write_test_bundle,
    write_vmi_study,
)

NETWORK = create_random_network("redcnn")
HU = create_noisy_block(5, padded=True)
RAS_AFFINE = np.diag([-0.7, -0.7, 1.5, 1])


def create_image(hu=HU, affine=RAS_AFFINE):
    """Return axial (slice, row, column) `hu` as a (1, column, row, slice) MetaTensor."""
    return MetaTensor(hu.T[None].copy(), affine=torch.tensor(affine), meta={"filename_or_obj": "scan.nii"})


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_test_bundle(NETWORK, tmp_path_factory.mktemp("denoise") / "model")


@given(st.permutations([("L", "R"), ("P", "A"), ("I", "S")]), st.lists(st.integers(0, 1), min_size=3, max_size=3))
def test_every_orientation_gives_the_result_of_the_axial_array(axes, directions):
    orient = Orientation("".join(axis[index] for axis, index in zip(axes, directions, strict=True)), labels=None)
    for network in (NETWORK, SliceMixingNetwork()):
        expected = orient(create_image(monaict.denoise(HU, network, slice_spacing_mm=1.5)))
        denoised = Denoise(network)(orient(create_image()))
        assert torch.equal(denoised.affine, expected.affine)
        np.testing.assert_allclose(denoised, expected, atol=1e-3)


def test_a_loaded_file_gives_the_hu_of_the_command(tmp_path):
    sagittal_first = nibabel.Nifti1Image(HU.T, RAS_AFFINE).as_reoriented([[2, 1], [0, -1], [1, -1]])
    sagittal_first.to_filename(tmp_path / "scan.nii")
    (output_path,) = denoise_files(tmp_path / "scan.nii", tmp_path / "out", model=NETWORK, strength=0.7)
    expected, loaded = nibabel.load(output_path).get_fdata(), LoadImage()(tmp_path / "scan.nii")
    assert np.abs(expected - loaded.numpy()).max() > 5
    np.testing.assert_allclose(monaict.denoise(loaded, NETWORK, strength=0.7), expected, atol=0.01)
    np.testing.assert_allclose(Denoise(NETWORK, 0.7)(EnsureChannelFirst()(loaded))[0], expected, atol=0.01)
    with pytest.raises(monaict.MonaictError, match="EnsureChannelFirst"):
        Denoise(NETWORK)(loaded)


def test_an_lps_affine_is_read_as_lps():
    image = create_image(affine=np.diag([0.7, 0.7, 1.5, 1]))
    image.meta["space"] = "LPS"
    np.testing.assert_allclose(Denoise(NETWORK)(image).numpy()[0].T, monaict.denoise(HU, NETWORK), atol=1e-3)


def test_metadata_is_kept_and_the_input_is_unchanged():
    image = Flip(0)(create_image()).to(torch.int16)
    original = image.clone()
    denoised = monaict.transforms.Denoise(create_offset_network(7))(image)
    assert isinstance(denoised, MetaTensor)
    assert (denoised.dtype, denoised.device, denoised.meta["filename_or_obj"]) == (
        torch.float32,
        image.device,
        "scan.nii",
    )
    assert len(denoised.applied_operations) == 1
    assert torch.equal(denoised, torch.where(image == -3024, image, image + 7))
    denoised.meta["filename_or_obj"] = "other.nii"
    denoised.applied_operations.clear()
    assert torch.equal(image, original)
    assert image.meta["filename_or_obj"] == "scan.nii" and len(image.applied_operations) == 1


def test_the_affine_decides_whether_adjacent_slices_are_used():
    network, thick_image = SliceMixingNetwork(), create_image(affine=np.diag([-0.7, -0.7, 5, 1]))
    independent = monaict.denoise(HU, network)
    np.testing.assert_array_equal(Denoise(network)(thick_image).numpy()[0].T, independent)
    np.testing.assert_array_equal(Denoise(network, single_slice=True)(create_image()).numpy()[0].T, independent)
    assert np.abs(Denoise(network)(create_image()).numpy()[0].T - independent).max() > 5


def test_channels_batches_and_2d_images_are_denoised_separately():
    network, images = SliceMixingNetwork(), [create_image(), Flip(2)(create_image(HU + (HU > -3024)))]
    expected = [Denoise(network)(image) for image in images]
    np.testing.assert_array_equal(monaict.denoise(list_data_collate(images[:1] * 2), network), [expected[0]] * 2)
    np.testing.assert_array_equal(Denoise(network)(torch.cat([images[0]] * 2)), torch.cat([expected[0]] * 2))
    images[1].applied_operations.clear()
    np.testing.assert_array_equal(monaict.denoise(list_data_collate(images), network), expected)
    slices = MetaTensor(HU[:2].swapaxes(1, 2).copy(), affine=torch.tensor(RAS_AFFINE))
    expected_slices = monaict.denoise(HU[:2], NETWORK).swapaxes(1, 2)
    np.testing.assert_allclose(Denoise(NETWORK)(slices), expected_slices, atol=1e-3)
    np.testing.assert_allclose(monaict.denoise(slices[:1], NETWORK), expected_slices[:1], atol=1e-3)


def test_a_channel_last_time_series_is_rejected(tmp_path):
    nibabel.Nifti1Image(np.stack([HU.T] * 2, axis=-1), RAS_AFFINE).to_filename(tmp_path / "scan.nii")
    with pytest.raises(monaict.MonaictError, match="EnsureChannelFirst"):
        monaict.denoise(LoadImage()(tmp_path / "scan.nii"), NETWORK)


def test_scaled_intensities_are_rejected():
    with pytest.raises(monaict.MonaictError, match="not in HU"):
        Denoise(NETWORK)(create_image((create_noisy_block(5) + 1024) / 2048))


def test_a_callers_autocast_does_not_change_the_result():
    with torch.autocast("cpu"):
        denoised = Denoise(NETWORK)(create_image())
    assert torch.equal(denoised, Denoise(NETWORK)(create_image()))


def test_the_prior_guides_the_other_keys_with_its_original_values(tmp_path):
    network, (image, prior) = create_random_network("pkaid_net"), write_vmi_study(tmp_path)
    data = {"prior": create_image(prior), "image": create_image(image)}
    result = Denoised(["prior", "image"], network, prior_key="prior")(data)
    np.testing.assert_allclose(result["image"].numpy()[0].T, monaict.denoise(image, network, prior, 1, 1.5), atol=1e-2)
    np.testing.assert_allclose(result["prior"].numpy()[0].T, monaict.denoise(prior, network, None, 1, 1.5), atol=1e-2)
    assert Denoised("image", network, prior_key="prior")(data)["prior"] is data["prior"]
    with pytest.raises(KeyError, match="prior_key"):
        Denoised("image", network, prior_key="70keV")(data)
    with pytest.raises(monaict.MonaictError, match="different affines"):
        Denoised("image", network, prior_key="prior")(data | {"prior": Flip(0)(data["prior"])})


def test_threads_of_a_cache_dataset_share_one_transform(model_path):
    scans = [create_noisy_block(3, seed=seed) for seed in range(8)]
    transform = pickle.loads(pickle.dumps(Compose([Denoised("image", model_path)])))
    dataset = CacheDataset([{"image": create_image(hu)} for hu in scans], transform, num_workers=4, progress=False)
    for item, hu in zip(dataset, scans, strict=True):
        np.testing.assert_allclose(item["image"].numpy()[0].T, monaict.denoise(hu, NETWORK), atol=1e-3)


@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_worker_processes_give_the_result_of_the_main_process(start_method, model_path):
    transform = Denoised("image", model_path)
    expected = transform({"image": create_image()})["image"]
    dataset = Dataset([{"image": create_image()}], transform)
    (batch,) = DataLoader(dataset, num_workers=1, multiprocessing_context=start_method, timeout=300)
    np.testing.assert_allclose(batch["image"][0], expected, atol=1e-3)
    assert torch.equal(batch["image"].affine[0], expected.affine)


def test_it_is_a_target_in_another_bundles_preprocessing(model_path, tmp_path):
    nibabel.Nifti1Image(HU.T, RAS_AFFINE).to_filename(tmp_path / "scan.nii")
    transforms = [
        {"_target_": LoadImaged.__name__, "keys": "image", "ensure_channel_first": True},
        {"_target_": "monaict.transforms.Denoised", "keys": "image", "model": str(model_path), "strength": 0.5},
    ]
    parser = ConfigParser({"preprocessing": {"_target_": "Compose", "transforms": transforms}})
    result = parser.get_parsed_content("preprocessing")({"image": tmp_path / "scan.nii"})
    np.testing.assert_allclose(result["image"].numpy()[0].T, monaict.denoise(HU, NETWORK, strength=0.5), atol=1e-3)


@pytest.mark.cuda
def test_the_result_is_on_the_device_of_the_input():
    assert Denoise(NETWORK)(create_image().cuda()).is_cuda
    assert not Denoise(NETWORK)(create_image()).is_cuda
