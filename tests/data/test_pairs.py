import numpy as np
import pytest

from monaict.data.cases import Case
from monaict.data.noise_models import MatchedNoise, PaperNoise, RandomNoise
from monaict.data.pairs import SimulatedPairSampler
from monaict.data.training_data import select_slabs
from monaict.simulation import FanBeam, Protocol, simulate_noise
from monaict.utils.errors import MonaictError
from tests.builders import create_offset_network
from tests.io.builders import create_scan, find_only_series, write_dicom

RANDOM = RandomNoise(levels=[5, 50], fields=1)


def create_case(directory, hu=None, **header):
    image = find_only_series(write_dicom(directory, hu, **header))
    return Case(patient="a", image=image, slices=range(image.shape[0]))


def draw_sample(cases, cache_dir, noise=RANDOM, seed=0, **settings):
    source = SimulatedPairSampler(
        cases=cases, noise=noise, phantom_noise=RANDOM, cache_dir=cache_dir, seed=seed, max_slices=99, **settings
    )
    source.prepare()
    return source.draw(np.random.RandomState(0))


def test_a_real_pair_is_matched_by_position_and_its_noise_is_the_difference(tmp_path):
    full = create_scan(4) + 100 * np.arange(4)[:, None, None]
    low = create_case(tmp_path / "low", full[2:] + 7, z=[4, 6])
    pair = Case(patient="a", image=low.image, label=create_case(tmp_path / "full", full).image, slices=low.slices)
    sample = draw_sample([pair], tmp_path / "cache", clean_pairs=False)
    assert (sample["noise"] == 7).all()
    assert sample["paired"]


def test_the_cache_is_reused_only_for_the_same_data_and_settings(tmp_path):
    def count_files(cases, **settings):
        draw_sample(cases, tmp_path / "cache", **settings)
        return len(list((tmp_path / "cache").iterdir()))

    cases = [create_case(tmp_path / "a")]
    assert count_files(cases) == count_files(cases) == 1
    assert count_files(cases, seed=1) == 2
    assert count_files(cases, noise=RandomNoise(levels=[5, 50], fields=2)) == 3
    assert count_files(cases, target_denoiser=create_offset_network(1)) == 4  # only the denoised signal is new
    assert count_files(cases, target_denoiser=create_offset_network(2)) == 5
    assert count_files([create_case(tmp_path / "a", create_scan(seed=1))]) == 6


def test_the_target_denoiser_acts_on_the_signal_at_its_strength(tmp_path):
    cases = [create_case(tmp_path / "a")]
    cleaned = draw_sample(cases, tmp_path, target_denoiser=create_offset_network(10), denoiser_strength=0.8)
    np.testing.assert_allclose(cleaned["signal"] - draw_sample(cases, tmp_path)["signal"], 8, atol=1e-3)


def test_matched_noise_has_about_the_level_of_the_scans_own(tmp_path):
    inside = np.hypot(*np.indices((256, 256)) - 127.5) < 110
    water = np.where(inside, 0, -1000).astype(np.float32)[None].repeat(2, 0)
    scan_noise = simulate_noise(water, Protocol.clinical(FanBeam.clinical((256, 256), 0.7), 1e5), 0)
    sample = draw_sample(
        [create_case(tmp_path / "a", np.rint(water + scan_noise))], tmp_path, MatchedNoise(levels=[1, 1], fields=1)
    )
    assert sample["noise"][0, inside].std() == pytest.approx(scan_noise[:, inside].std(), rel=0.15)


def test_scans_with_no_noise_to_match_are_refused(tmp_path):
    with pytest.raises(MonaictError, match="No noise could be simulated"):
        draw_sample([create_case(tmp_path / "a", create_scan(noise_sd_hu=0))], tmp_path, MatchedNoise(levels=[1, 2]))


def test_mixed_photon_counts_give_a_field_at_each_level():
    hu = np.where(np.hypot(*np.indices((1, 64, 64))[1:] - 31.5) < 28, 0, -1000).astype(np.float32)
    _, low, high = PaperNoise(photons=[5e3, 2e4], size=64)(hu, hu < -2000, (1, 1), 0)
    assert low[0, 20:44, 20:44].std() == pytest.approx(2 * high[0, 20:44, 20:44].std(), rel=0.15)


def test_slabs_stop_at_gaps_and_are_spread_when_there_are_too_many(tmp_path):
    cases = [create_case(tmp_path, z=[0, 2, 4, 6, 8, 10, 50, 52, 54, 56, 58, 60])]
    slabs = [slab.slices for slab in select_slabs(cases, slab_slices=4, max_slices=99)]
    assert slabs == [range(4), range(4, 6), range(6, 10), range(10, 12)]
    assert [slab.slices.start for slab in select_slabs(cases, slab_slices=3, max_slices=6)] == [3, 9]


def test_pairs_get_their_probability_and_their_labels_also_serve_as_scans(tmp_path):
    low_dose, full_dose = (create_case(tmp_path / name, create_scan(seed=seed)) for seed, name in enumerate("ab"))
    pair = Case(patient="a", image=low_dose.image, label=full_dose.image, slices=low_dose.slices)
    sampler = SimulatedPairSampler(
        cases=[pair],
        noise=RANDOM,
        phantom_noise=RANDOM,
        cache_dir=tmp_path,
        seed=0,
        max_slices=99,
        pair_probability=0.3,
    )
    sampler.prepare()
    random = np.random.RandomState(0)
    samples = [sampler.draw(random) for _ in range(1000)]
    assert np.mean([sample["paired"] for sample in samples]) == pytest.approx(0.3, abs=0.05)
    simulated = next(sample for sample in samples if not sample["paired"])
    assert (simulated["signal"] == full_dose.image.read().filled).all(axis=(1, 2)).any()
