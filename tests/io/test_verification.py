"""The pixel tests: every kind of mismatch is found, and neither noise nor a lack of structure is taken for one."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from monaict.io import Slab
from monaict.io.verification import LESS_NOISE, SAME_ANATOMY, CtNumbers, Relation, find_mismatch, partition_slices

ANY_ENERGY = Relation(CtNumbers.UNKNOWN_ENERGY)


@cache
def create_anatomy(seed=0, slice_count=4, size=96):
    """Return (HU without iodine, HU of iodine) of a body whose organs change from slice to slice."""
    fields = np.random.default_rng(seed).normal(size=(2, slice_count, size, size))
    fields = ndimage.gaussian_filter(fields, (0, 1, 7, 7))
    fields /= fields.std()
    rows, columns = np.indices((size, size)) / size - 0.5
    body = np.hypot(rows * 1.1, columns) < 0.45
    tissue_hu = np.where(body, np.where(fields[0] > 0.5, -100.0, 40.0), -1000.0)
    iodine_hu = 200.0 * (body & (fields[0] < 0.2) & (fields[1] > 0.5))
    return tuple(ndimage.gaussian_filter(hu, (0, 0.7, 0.7)) for hu in (tissue_hu, iodine_hu))


def create_noise(shape, sd_hu, seed):
    return np.random.default_rng(seed).normal(0, sd_hu, shape)


def create_dose_pair(**options):
    truth = sum(create_anatomy(**options))
    full = truth + create_noise(truth.shape, 12, 1)
    return full + create_noise(truth.shape, 21, 2), full


def compare_stacks(image, paired, relation=LESS_NOISE):
    slab_pairs = (
        tuple(Slab(hu[slab].astype(np.float32), np.zeros(hu[slab].shape, bool)) for hu in (image, paired))
        for slab in partition_slices(image.shape)
    )
    return find_mismatch(slab_pairs, relation)


@pytest.mark.parametrize("relation", [LESS_NOISE, ANY_ENERGY, SAME_ANATOMY])
@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda hu: np.roll(hu, 1, 1), "shifted by 1 rows and 0 columns"),
        (lambda hu: np.roll(hu, -2, 2), "shifted by 0 rows and -2 columns"),
        (lambda hu: np.roll(hu, (9, 20), (1, 2)), "shifted by 9 rows and 20 columns"),
        (lambda hu: np.roll(hu, 1, 0), "slice axis"),
        (lambda hu: hu[::-1], "slice axis"),
        (lambda hu: hu[:, :, ::-1], "left to right"),
        (lambda hu: hu[:, ::-1], "top to bottom"),
        (lambda hu: hu[:, ::-1, ::-1], "180 degrees"),
        (lambda hu: hu.mT, "transposed"),
    ],
)
def test_a_misaligned_stack_is_refused_with_the_cause(transform, reason, relation):
    low, full = create_dose_pair()
    assert compare_stacks(low, full, relation) is None
    assert reason in compare_stacks(low, transform(full), relation).reason


@pytest.mark.parametrize("index", [0, 7, 8, 10])
def test_one_wrong_slice_is_found_and_named_in_any_slab(index):
    low, full = create_dose_pair(slice_count=11, size=208)  # large enough for the shared-noise screen
    full[index] = np.roll(full[index], 2, 1)
    assert compare_stacks(low, full) == (index, "is shifted by 0 rows and 2 columns")


def test_slices_exchanged_across_a_slab_boundary_are_refused():
    low, full = create_dose_pair(slice_count=10)
    full[[7, 8]] = full[[8, 7]]
    assert compare_stacks(low, full, SAME_ANATOMY) is not None


@pytest.mark.parametrize("relation", [LESS_NOISE, ANY_ENERGY])
def test_other_anatomy_inside_the_same_outline_is_refused(relation):
    assert compare_stacks(create_dose_pair()[0][:1], create_dose_pair(seed=1)[1][:1], relation) is not None


@pytest.mark.parametrize(("iodine_gain", "offset_hu"), [(0.5, 0), (1.5, 0), (1.8, 0), (1, 50)])
def test_a_label_with_other_ct_numbers_is_refused(iodine_gain, offset_hu):
    low, full = create_dose_pair()
    low += (iodine_gain - 1) * create_anatomy()[1] + offset_hu
    assert "other CT numbers" in compare_stacks(low, full).reason
    assert compare_stacks(low, full, SAME_ANATOMY) is None


def test_a_known_energy_order_refuses_a_prior_with_more_iodine_than_the_lower_energy():
    tissue_hu, iodine_hu = create_anatomy()
    image, prior = tissue_hu + iodine_hu, tissue_hu + 2 * iodine_hu
    assert "energy cannot explain" in compare_stacks(image, prior, Relation(CtNumbers.HIGHER_ENERGY)).reason
    assert compare_stacks(image, prior, Relation(CtNumbers.LOWER_ENERGY)) is None


def test_a_label_that_is_the_noisier_is_refused():
    assert "swapped" in compare_stacks(*create_dose_pair()[::-1]).reason


@given(
    iodine_gain=st.floats(0, 3.5),
    noise_sd_hu=st.sampled_from([0, 30, 300, 1200]),
    noise_correlation=st.floats(-0.6, 0.9),
    size=st.sampled_from([1, 8, 16, 33, 64, 96]),
    is_uniform=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_true_prior_passes_at_any_contrast_noise_and_size(
    iodine_gain, noise_sd_hu, noise_correlation, size, is_uniform, seed
):
    crop = slice(48 - size // 2, 48 - size // 2 + size)
    tissue_hu, iodine_hu = (hu[:, crop, crop] * (not is_uniform) for hu in create_anatomy())
    prior_noise, independent_noise = create_noise((2, *tissue_hu.shape), noise_sd_hu, seed)
    noise = noise_correlation * prior_noise + np.sqrt(1 - noise_correlation**2) * independent_noise
    image, prior = tissue_hu + iodine_gain * iodine_hu + noise, tissue_hu + iodine_hu + prior_noise / 3
    assert compare_stacks(image, prior, ANY_ENERGY) is None


@given(st.integers(0, 99), st.sampled_from([0, 1, 2]), st.sampled_from([24, 64]), st.booleans())
def test_repeat_scans_of_a_uniform_phantom_pass(seed, correlation_length_px, size, has_air):
    noise = create_noise((2, 3, size, size), 1, seed)
    noise = ndimage.gaussian_filter(noise, correlation_length_px, axes=(2, 3))
    scans = noise * np.reshape([60, 30], (2, 1, 1, 1)) / noise.std()
    if has_air:  # noise-free, as where a scanner clips it
        scans = np.where(np.hypot(*(np.indices((size, size)) - size / 2)) < 0.3 * size, scans, -1024)
    assert compare_stacks(*scans) is None
