import numpy as np

from monaict.data.pair_cleaning import extract_pair_noise


def test_shading_a_z_shift_and_the_rim_are_removed_and_the_noise_is_kept():
    radius_px = np.hypot(*np.indices((256, 256)) - 127.5)
    outside, rim = radius_px > 130, (radius_px > 122) & (radius_px <= 130)
    noise = np.random.default_rng(0).normal(0, 20, radius_px.shape)
    z_gradient = 400.0 * (np.abs(radius_px - 40) < 2)
    full_dose = np.where(outside, -1024.0, 0)
    low_dose = np.where(outside, -1000, noise + 0.2 * z_gradient + 10 + 300 * rim)
    cleaned = extract_pair_noise(low_dose, full_dose, np.zeros_like(outside), z_gradient, pixel_spacing_mm=(1.9, 1.9))
    assert (cleaned - noise)[radius_px < 90].std() < 2
    assert abs(cleaned[z_gradient > 0].mean()) < 2
    assert abs(cleaned[rim].mean()) < 15
    assert np.abs(cleaned[radius_px > 160]).max() < 0.5
