import numpy as np
import pytest

from monaict.simulation import KERNELS, FanBeam, fbp, project
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import Materials, SpectralProtocol, simulate_vmi
from monaict.simulation.spectral.vmi import compute_noise_free_fbp
from monaict.utils.errors import MonaictError

ENERGIES = (40, 50, 60, 70, 80, 100, 150)


def create_water(*shape):
    return Materials(*np.zeros((3, *shape), np.float32))


def get_noise(vmi):
    return vmi.fbp - vmi.truth


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.fixture(scope="module")
def exam():
    """The paper's protocol, on the middle of the cardiac phantom."""
    phantom = cardiac_phantom(0, slices=24, size=256, pixel_spacing_mm=0.2)
    aorta = next(mark for mark in phantom.landmarks if mark.kind == "aorta")
    return simulate_vmi(phantom.materials, 0.2, ENERGIES, ir=[50]), aorta.mask((256, 256), 0.8)


def test_the_default_is_the_papers_aorta(exam):
    images, aorta = exam
    noisy, iterated, truth = (image[:, aorta] for image in images[50])
    assert truth.mean() == pytest.approx(1216, abs=5) and truth.std() < 1
    assert noisy.std() == pytest.approx(1200, rel=0.05)
    assert iterated.std() / noisy.std() == pytest.approx(0.13, abs=0.015)
    assert (noisy.mean(), iterated.mean()) == pytest.approx((truth.mean(), truth.mean()), rel=0.005)


def test_noise_is_lowest_near_70_kev_and_correlated_between_energies(exam):
    noise = {energy: get_noise(vmi) for energy, vmi in exam[0].items()}
    assert min(noise, key=lambda energy: noise[energy].std()) == 70
    assert noise[50].std() > 2 * noise[70].std()
    assert 0.1 < compute_correlation(noise[50], noise[70]) < 0.7
    assert compute_correlation(noise[40], noise[150]) < -0.4
    assert exam[0][70].ir is None


def test_overlapping_slices_share_half_of_their_noise(exam):
    noise = get_noise(exam[0][50])
    assert compute_correlation(noise[1:], noise[:-1]) == pytest.approx(0.5, abs=0.02)
    assert compute_correlation(noise[2:], noise[:-2]) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("pixel_mm", "kernel", "noise_sd_hu", "energy_kev"),
    [(0.2, None, 10, 150), (0.8, None, 1200, 40), (0.7, KERNELS["standard"], 25, 70)],
)
def test_noise_has_the_requested_level_and_no_mean(pixel_mm, kernel, noise_sd_hu, energy_kev):
    protocol = SpectralProtocol(noise_sd_hu=noise_sd_hu, noise_energy_kev=energy_kev, kernel=kernel, slice_overlap=1)
    noise = get_noise(simulate_vmi(create_water(24, 56, 64), pixel_mm, [energy_kev], protocol, ir=False)[energy_kev])
    assert noise[:, 16:-16, 20:-20].std() == pytest.approx(noise_sd_hu, rel=0.05)
    assert abs(noise.mean()) < 0.003 * noise_sd_hu
    assert compute_correlation(noise[1:], noise[:-1]) == pytest.approx(0, abs=0.02)


def test_suppressing_decomposition_noise_makes_the_energies_alike():
    images = simulate_vmi(create_water(2, 48, 48), 0.5, (50, 70), SpectralProtocol(decomposition_noise=0.05), ir=False)
    assert compute_correlation(get_noise(images[50]), get_noise(images[70])) > 0.9


@pytest.mark.parametrize("fraction", [0.13, 0.5])
def test_ir_leaves_the_requested_fraction(fraction):
    protocol = SpectralProtocol(noise_sd_hu=40, ir_noise_fraction=fraction)
    vmi = simulate_vmi(create_water(4, 96, 96), 0.4, [50], protocol)[50]
    assert vmi.ir[:, 8:-8, 8:-8].std() / vmi.fbp[:, 8:-8, 8:-8].std() == pytest.approx(fraction, rel=0.1)


@pytest.mark.parametrize("kernel", ["soft", "lung"])
@pytest.mark.parametrize("cycles_per_pixel", [(0, 0.05), (0.15, 0.1), (0.3, 0.02)])
def test_the_truth_has_the_resolution_of_projection_and_fbp(kernel, cycles_per_pixel):
    rows, columns = np.ogrid[-32:32, -32:32]
    wave = np.cos(2 * np.pi * (cycles_per_pixel[0] * rows + cycles_per_pixel[1] * columns))
    image = wave * np.exp(-(rows**2 + columns**2) / 200)
    geometry = FanBeam.clinical(image.shape, 0.7)
    traced = fbp(project(image, geometry), geometry, KERNELS[kernel])
    filtered = compute_noise_free_fbp(image, geometry, KERNELS[kernel])
    assert np.vdot(filtered, image) == pytest.approx(np.vdot(traced, image), rel=0.01)


def test_slabs_give_the_same_images_as_the_whole_series():
    phantom = cardiac_phantom(1, slices=6, size=32)
    whole = simulate_vmi(phantom.materials, 0.4, seed=7)[50]
    later = simulate_vmi(phantom.select_slab(3, 6).materials, 0.4, seed=7, first_slice=3)[50]
    np.testing.assert_allclose(np.array(later), np.array(whole)[:, 3:], atol=0.5)
    assert abs(compute_correlation(get_noise(whole), get_noise(simulate_vmi(phantom.materials, 0.4, seed=8)[50]))) < 0.1


def test_no_noise_gives_the_truth():
    vmi = simulate_vmi(cardiac_phantom(0, slices=1, size=32).materials, 0.4, protocol=SpectralProtocol(noise_sd_hu=0))[
        50
    ]
    np.testing.assert_array_equal(vmi.fbp, vmi.truth)
    np.testing.assert_allclose(vmi.ir, vmi.truth, atol=0.01)


@pytest.mark.parametrize("energy_kev", [30, 200, float("nan")])
def test_an_energy_out_of_range_is_refused(energy_kev):
    with pytest.raises(MonaictError, match="40 to 150 keV"):
        simulate_vmi(create_water(1, 8, 8), 0.5, [energy_kev])
