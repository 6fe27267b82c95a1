import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from monaict.evaluation.dose_study.patches import Denoiser, denoise_sites
from monaict.evaluation.nps import cut_squares


@given(
    corners=st.lists(st.tuples(st.integers(0, 35), st.integers(0, 85)), min_size=1, max_size=5),
    halo_px=st.integers(0, 25),
    is_halo_known=st.booleans(),
)
def test_patches_equal_whole_slices_wherever_the_sites_are(corners, halo_px, is_halo_known):
    def denoise(stacks):
        return ndimage.uniform_filter(stacks.mean(axis=1), 2 * halo_px + 1, axes=(1, 2))

    stacks, corners = np.random.default_rng(0).normal(size=(2, 3, 40, 90)), np.array(corners)
    actual = denoise_sites(Denoiser(denoise, halo_px if is_halo_known else None, 1), stacks, corners, 5)
    np.testing.assert_allclose(actual, cut_squares(denoise(stacks), corners, 5).reshape(2, -1, 5, 5), atol=1e-12)
