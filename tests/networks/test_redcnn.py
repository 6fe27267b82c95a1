import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional

from monaict.networks import RedCNN
from monaict.networks.layers import mirror_pad
from monaict.networks.low_pass import LowPass
from monaict.utils.errors import MonaictError
from tests.networks.builders import create_noisy_scan, create_random_redcnn

SIZES = [(1, 1), (2, 37), (20, 21), (64, 45)]


def paper_wiring(weights, x, shortcuts):
    def conv(i, x):
        return functional.conv2d(x, weights[f"conv{i}.weight"], weights[f"conv{i}.bias"]).relu()

    def tconv(i, x):
        return functional.conv_transpose2d(x, weights[f"tconv{i}.weight"], weights[f"tconv{i}.bias"])

    second = conv(2, conv(1, x))
    fourth = conv(4, conv(3, second))
    y = (tconv(1, conv(5, fourth)) + shortcuts * fourth).relu()
    y = (tconv(3, tconv(2, y).relu()) + shortcuts * second).relu()
    return (tconv(5, tconv(4, y).relu()) + shortcuts * x).relu()


def test_has_the_papers_parameter_count():
    assert sum(parameter.numel() for parameter in RedCNN().parameters()) == 1_848_865


@pytest.mark.parametrize("shortcuts", [True, False])
def test_is_wired_as_in_the_paper(shortcuts):
    network = create_random_redcnn(channels=6, shortcuts=shortcuts, last_relu=True, scale_hu=4096)
    hu = create_noisy_scan(2, 30, 33)
    expected = paper_wiring(network.state_dict(), (hu + 1024) / 4096, shortcuts) * 4096 - 1024
    torch.testing.assert_close(network(hu), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("layers", "deconvolution"), [(10, True), (10, False), (2, True), (8, True), (20, True)])
def test_each_layer_widens_the_receptive_field_by_four(layers, deconvolution):
    network = create_random_redcnn(channels=8, layers=layers, deconvolution=deconvolution)
    hu = create_noisy_scan(1, 91, 91).requires_grad_()
    network(hu)[0, 0, 45, 45].backward()
    assert hu.grad[0, 0].any(dim=0).sum() == 4 * layers + 1


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("border", [0, 20])
def test_zero_weights_return_any_image_exactly(size, border):
    network = RedCNN(channels=2, border=border, low_pass_sigma=3).eval()
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    hu = create_noisy_scan(2, *size)
    assert torch.equal(network(hu), hu)


def test_a_border_treats_the_edge_of_a_flat_image_like_its_middle():
    denoised = create_random_redcnn(channels=4, border=20)(torch.zeros(1, 1, 50, 50))
    assert denoised.max() - denoised.min() < 1e-3


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 30), st.integers(1, 30))
def test_mirror_pad_agrees_with_numpy(rows, columns, border, min_size):
    image = create_noisy_scan(1, rows, columns)
    widths = [(border, max(border, min_size - size - border)) for size in (rows, columns)]
    np.testing.assert_array_equal(mirror_pad(image, border, min_size)[0, 0], np.pad(image[0, 0], widths, "reflect"))


def test_low_pass_agrees_with_scipy():
    image = create_noisy_scan(1, 9, 40)
    expected = ndimage.gaussian_filter(image[0, 0].numpy(), 4, mode="nearest", radius=12)
    np.testing.assert_allclose(LowPass(4)(image)[0, 0], expected, atol=1e-3)


@pytest.mark.parametrize("settings", [{"layers": 3}, {"channels": 0}, {"scale_hu": 0}, {"border": -1}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(MonaictError, match=f"{next(iter(settings))}.*, got"):
        RedCNN(**settings)


@pytest.mark.parametrize("settings", [{}, {"border": 20, "low_pass_sigma": 2}, {"deconvolution": False}])
def test_torchscript_takes_any_size(settings):
    network = create_random_redcnn(channels=3, **settings)
    scripted = torch.jit.script(network)
    for size in SIZES:
        torch.testing.assert_close(scripted(create_noisy_scan(2, *size)), network(create_noisy_scan(2, *size)))
