from itertools import combinations

import numpy as np

from monaict.evaluation.dose_study.sites import create_background, find_sites
from monaict.evaluation.nps import cut_squares


def test_sites_are_disjoint_avoid_fat_air_and_vessels_and_lose_their_noise():
    truth = np.full((120, 160), -1000, np.float32)
    truth[10:110, 10:100], truth[10:110, 100:150], truth[50:56, 10:100] = 90, -100, 220
    hu = truth + 15 * np.random.default_rng(0).standard_normal(truth.shape, np.float32)
    corners = find_sites(hu, 19, pixel_spacing_mm=1.0, noise_sd_hu=15)
    assert len(corners) >= 6
    assert (cut_squares(truth, corners, 19) == 90).all()
    assert all(np.abs(first - second).max() >= 19 for first, second in combinations(corners, 2))
    squares = cut_squares(create_background(hu, corners, 19, 1.0), corners, 19)
    assert not np.ptp(squares, axis=(1, 2)).any()
    assert np.abs(squares - 90).max() < 3
