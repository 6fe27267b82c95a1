import numpy as np
import pytest

from monaict.simulation import FanBeam, Protocol, simulate_noise, simulate_scan
from tests.simulation.objects import create_ellipse, create_water_ellipse

CLINICAL = FanBeam.clinical((128, 128), 1.6)


@pytest.mark.parametrize("protocol", [lambda n: Protocol.paper(128, n), lambda n: Protocol.clinical(CLINICAL, n)])
def test_water_stays_within_2_hu_and_variance_is_inverse_to_photons(protocol):
    geometry = protocol(1e5).geometry
    hu, inside = create_water_ellipse(geometry, (90, 70), 4), create_ellipse(geometry, (80, 60)) == 1
    clean, products = simulate_scan(hu[0], protocol(1e5), None), []
    for photons in (5e4, 1e5, 5e5):
        scan = simulate_scan(hu, protocol(photons), int(photons))
        assert abs(scan[:, inside].mean()) < 2
        products.append((scan - clean)[:, inside].var() * photons)
    assert max(products) / min(products) < 1.05


def test_inserted_noise_has_the_sd_of_poisson_noise():
    protocol, hu = Protocol.clinical(CLINICAL, 2e4), create_water_ellipse(CLINICAL, (95, 70), 4)
    counted = simulate_scan(hu, protocol, 0) - simulate_scan(hu, protocol, None)
    assert simulate_noise(hu, protocol, 1).std() == pytest.approx(counted.std(), rel=0.02)


def test_starved_rays_give_no_infinity_and_little_bias():
    hu, inside = create_water_ellipse(CLINICAL, (95, 70), 4), create_ellipse(CLINICAL, (80, 60)) == 1
    assert abs(simulate_scan(hu, Protocol.clinical(CLINICAL, 200), 0)[:, inside].mean()) < 5
    hu[:, 60:70, 60:70] = 30000
    assert np.isfinite(simulate_scan(hu, Protocol.clinical(CLINICAL, 200), 0)).all()


def test_a_body_that_fills_the_papers_corners_is_not_cupped():
    protocol, hu = Protocol.paper(64), np.zeros((64, 64), np.float32)
    padding = np.zeros((64, 64), bool)
    padding[:2, :2], hu[:2, :2] = True, -3024
    scan = simulate_scan(hu, protocol, None, padding=padding)
    assert abs(scan[16:48, 16:48].mean()) < 2
    outside = ~protocol.geometry.get_field_of_view()
    np.testing.assert_array_equal(scan[outside], hu[outside])
