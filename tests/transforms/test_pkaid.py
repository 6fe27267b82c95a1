import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monai.data import CacheDataset
from monai.transforms import Compose, EnsureTyped
from scipy import ndimage

from monaict.transforms import (
    ExtractCentreSliced,
    NoiseOnlyd,
    RandAverageSlicesd,
    RandDecoupleNoised,
    RandDropContextd,
    RandMaterialsd,
    RandWeightNoised,
    ReinsertNoised,
)
from monaict.utils.errors import MonaictError


def draw_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def extract_noise(noisy, signal, *, use_neighbour=False):
    return NoiseOnlyd(use_neighbour=use_neighbour)({"noisy": noisy, "signal": signal, "noise_index": 0})["noise"]


def create_numbered_slab(slice_count):
    """Return (1, slices, 1, 1), where slice i holds i."""
    return np.arange(slice_count, dtype=np.float32).reshape(1, -1, 1, 1)


@pytest.mark.parametrize(("slice_count", "use_neighbour"), [(5, False), (1, True)])
def test_noise_only_is_noisy_minus_signal(slice_count, use_neighbour):
    signal, noise = 100 * draw_noise(2, slice_count, 8, 8), draw_noise(2, slice_count, 8, 8, seed=1)
    np.testing.assert_allclose(
        extract_noise(signal + noise, signal, use_neighbour=use_neighbour), noise[:, 0], atol=1e-4
    )


def test_the_neighbour_removes_lost_anatomy_from_the_noise():
    vessel = np.zeros((1, 2, 64, 64), np.float32)
    vessel[..., 30:34] = 5
    slabs = vessel + draw_noise(1, 2, 64, 64), 0 * vessel
    assert extract_noise(*slabs)[..., 30:34].mean() == pytest.approx(5, abs=0.3)
    assert extract_noise(*slabs, use_neighbour=True)[..., 30:34].mean() == pytest.approx(0, abs=0.3)


def test_the_neighbour_restores_coarse_noise_but_not_a_change_of_anatomy():
    noisy = draw_noise(1, 2, 128, 128)
    signal = ndimage.gaussian_filter(noisy, 3, axes=(2, 3))
    plain, corrected = (extract_noise(noisy, signal, use_neighbour=value) for value in (False, True))
    coarse_sd = [ndimage.gaussian_filter(image[0], 6).std() for image in (noisy[0], plain, corrected)]
    assert coarse_sd[1] < 0.3 * coarse_sd[0] and coarse_sd[2] == pytest.approx(coarse_sd[0], rel=0.3)
    noisy[0, 0, :10, :10] += 500
    signal[0, 0, :10, :10] += 500
    assert extract_noise(noisy, signal, use_neighbour=True)[0, :10, :10].mean() < 1


@pytest.mark.parametrize(
    ("options", "slice_index", "expected"),
    [
        ({}, 5, [5]),
        ({}, 0, [2]),  # The mean of slices 0 to 4.
        ({"context_slices": 1}, 5, [2, 5, 8]),
        ({"context_slices": 2, "thin_probability": 1}, 1, [1, 0, 1, 2, 3]),
    ],
)
def test_five_slices_are_averaged_and_the_slab_is_mirrored_at_its_ends(options, slice_index, expected):
    sample = {"label": create_numbered_slab(12), "slice_index": slice_index}
    assert RandAverageSlicesd(**options)(sample)["label"].ravel().tolist() == expected


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 3), st.integers(0, 5))
def test_a_slab_of_any_length_gives_a_full_stack(length, slice_count, context_slices, index):
    sample = {"label": create_numbered_slab(length), "slice_index": index % length}
    stack = RandAverageSlicesd(slice_count=slice_count, context_slices=context_slices)(sample)["label"]
    assert stack.shape == (1, 2 * context_slices + 1, 1, 1) and 0 <= stack.min() <= stack.max() < length


def test_noise_shifts_by_1_to_16_pixels_with_either_sign_and_alike_in_both_channels():
    impulse = np.zeros((2, 65, 65), np.float32)
    impulse[:, 32, 32] = 3, 1
    transform, observations = RandDecoupleNoised().set_random_state(0), []
    for _ in range(600):
        result = transform({"noise": impulse, "label": impulse})
        assert result["label"][0, 16, 16] == 3
        np.testing.assert_array_equal(result["noise"][0], 3 * result["noise"][1])
        (row,), (column,) = np.nonzero(result["noise"][1, 0])
        observations.append((row - 16, column - 16, result["noise"][1, 0, row, column]))
    rows, columns, signs = map(set, zip(*observations, strict=True))
    assert rows == columns == set(range(-16, 17)) - {0} and signs == {-1, 1}


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.8])
def test_the_noise_stack_has_the_drawn_correlation_and_the_input_sd(correlation):
    transform = RandDecoupleNoised(crop_keys=(), context_slices=3, slice_correlations=[correlation])
    (stack,) = transform.set_random_state(0)({"noise": draw_noise(1, 160, 160)})["noise"]
    np.testing.assert_allclose(stack.std(axis=(1, 2)), 1, atol=0.03)
    np.testing.assert_allclose([compute_correlation(*stack[i : i + 2]) for i in range(6)], correlation, atol=0.03)


def test_the_weight_spans_its_range_and_respects_the_noise_limit():
    sample = {"noise": 100 * np.tile(np.float32([-1, 1]), (2, 4, 2))}

    def draw_weights(**options):
        transform = RandWeightNoised(**options).set_random_state(0)
        return np.array([transform(sample)["noise"].max() / 100 for _ in range(200)])

    assert (draw_weights(weights=[2, 2]) == 2).all()
    weights = draw_weights(weights=[1, 50], max_noise_hu=900)
    assert 1 <= weights.min() < 1.1 and 8 < weights.max() <= 9 and np.median(weights) == pytest.approx(3, rel=0.15)
    assert np.mean(draw_weights(weights=[2, 2], noise_free_probability=0.3) < 0.002) == pytest.approx(0.3, abs=0.1)
    with pytest.raises(MonaictError, match="noise_weights"):
        RandWeightNoised(weights=[3, 1])


def test_remixing_spans_the_correlations_of_real_scanners():
    prior = draw_noise(32, 32)
    sample = {"noise": np.stack([prior + 2 * draw_noise(32, 32, seed=1), prior])}
    transform = RandWeightNoised(weights=[1, 1], remix_probability=1).set_random_state(0)
    correlations = [compute_correlation(*transform(sample)["noise"]) for _ in range(100)]
    assert min(correlations) < 0.5 and max(correlations) > 0.95


def test_inserts_make_the_image_more_than_a_function_of_the_prior_or_of_adjacent_slices():
    sample = {"label": np.zeros((2, 3, 32, 32), np.float32), "noise": 10 * draw_noise(2, 3, 32, 32)}
    transform = RandMaterialsd(count=16).set_random_state(0)
    labels = np.array([transform(sample)["label"] for _ in range(300)])
    assert not sample["label"].any()
    image, prior = np.abs(labels).max(axis=(2, 3, 4)).T
    assert ((image != 0) & (prior == 0)).any() and ((image == 0) & (prior != 0)).any()
    ratios = image[prior != 0] / prior[prior != 0]
    assert np.quantile(ratios, 0.2) < 0.5 and np.quantile(ratios, 0.9) > 2
    occupied_slices = {tuple(label.any(axis=(0, 2, 3))) for label in labels}
    assert {(False, True, False), (True, False, False), (True, True, True)} <= occupied_slices


def test_the_input_is_label_plus_noise_and_the_papers_has_the_clean_prior_too():
    sample = {"label": np.float32([10, 20]).reshape(2, 1, 1), "noise": np.float32([1, 2]).reshape(2, 1, 1)}
    assert ReinsertNoised()(sample)["image"].ravel().tolist() == [11, 22]
    assert ReinsertNoised(clean_prior=True)(sample)["image"].ravel().tolist() == [11, 22, 20]


def test_dropped_neighbours_are_copies_of_the_centre_from_the_ends_inwards():
    transform, sample = RandDropContextd().set_random_state(0), {"image": create_numbered_slab(5)}
    stacks = {tuple(transform(sample)["image"].ravel()) for _ in range(400)}
    assert stacks == {(*before, 2, *after) for before in ((0, 1), (2, 1), (2, 2)) for after in ((3, 4), (3, 2), (2, 2))}
    assert all((transform(sample | {"has_context": False})["image"] == 2).all() for _ in range(10))


def test_the_transforms_run_in_a_plain_compose_on_cached_meta_tensors_with_other_keys():
    pipeline = Compose(
        [
            EnsureTyped(["fbp", "ir"]),
            NoiseOnlyd(("fbp", "ir"), index_key="slice_index", use_neighbour=True),
            RandWeightNoised(weights=[1, 2]),
            RandAverageSlicesd("ir", context_slices=1),
            RandDecoupleNoised(crop_keys=["ir"], max_shift=4, context_slices=1),
            RandMaterialsd("ir", count=20),
            ReinsertNoised(("ir", "noise")),
            RandDropContextd(),
            ExtractCentreSliced("ir"),
        ]
    )
    item = {"fbp": draw_noise(2, 6, 24, 24), "ir": np.zeros((2, 6, 24, 24), np.float32), "slice_index": 2}
    dataset, samples = CacheDataset([item], pipeline, progress=False, num_workers=0), []
    for seed in (0, 1, 0):
        pipeline.set_random_state(seed)
        samples.append(dataset[0])
    assert samples[0]["image"].shape == (2, 3, 16, 16) and samples[0]["ir"].shape == (2, 16, 16)
    assert np.array_equal(samples[0]["image"], samples[2]["image"])
    assert not np.array_equal(samples[0]["image"], samples[1]["image"])
