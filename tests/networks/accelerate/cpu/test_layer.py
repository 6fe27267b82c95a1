import copy
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from monaict.networks.accelerate import accelerate
from monaict.networks.layers import ConvolutionBlock
from tests.networks.builders import compute_relative_error

widths = st.sampled_from([1, 2, 7, 16, 17, 32, 40, 64, 96])


@settings(max_examples=60)
@given(
    inputs=widths,
    outputs=widths,
    shape=st.tuples(st.integers(1, 3), st.integers(5, 40), st.integers(5, 40)),
    size=st.sampled_from([3, 5]),
    padding=st.integers(0, 2),
    switches=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
@example(inputs=7, outputs=17, shape=(3, 100, 90), size=5, padding=0, switches=(True, True, True))
def test_output_and_gradients_agree_with_float64(inputs, outputs, shape, size, padding, switches):
    transposed, relu, with_shortcut = switches
    torch.manual_seed(0)
    layer = ConvolutionBlock(inputs, outputs, size, padding=padding, transposed=transposed, relu=relu)
    torch.nn.init.normal_(layer.bias, std=0.1)
    exact = copy.deepcopy(layer).double()
    x = torch.randn(shape[0], inputs, *shape[1:]) + 1
    arguments = [x, torch.randn_like(layer(x))][: 1 + with_shortcut]
    exact_arguments = [tensor.double().requires_grad_() for tensor in arguments]
    output, expected = (
        accelerate(layer, "cpu")(*(tensor.requires_grad_() for tensor in arguments)),
        exact(*exact_arguments),
    )
    assert (output - expected).abs().max() < 1e-5

    # Where rounding puts a value on the other side of zero, either ReLU derivative is correct.
    output_gradient = torch.randn_like(output) * ((output > 0) == (expected > 0))
    gradients = torch.autograd.grad(output, [*arguments, *layer.parameters()], output_gradient)
    exact_gradients = torch.autograd.grad(expected, [*exact_arguments, *exact.parameters()], output_gradient.double())
    assert max(map(compute_relative_error, gradients, exact_gradients)) < 1e-4


@pytest.mark.parametrize(("x", "shortcut"), [((1, 3, 9, 9), None), ((1, 2, 4, 9), None), ((1, 2, 9, 9), (1, 2, 6, 5))])
def test_incompatible_shapes_are_rejected(x, shortcut):
    with pytest.raises(ValueError, match="Incompatible shapes"):
        accelerate(ConvolutionBlock(2, 2, 5), "cpu")(torch.zeros(x), shortcut and torch.zeros(shortcut))


def test_float64_takes_the_plain_path():
    layer, x = ConvolutionBlock(2, 3, 5).double(), torch.randn(1, 2, 9, 9, dtype=torch.float64)
    assert torch.equal(accelerate(layer, "cpu")(x), layer(x))


@pytest.mark.slow
def test_kernels_are_right_with_eight_lanes(tmp_path):
    """Compiled for a processor with no extensions, they have the layout that AVX2 and Arm get."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", os.path.dirname(__file__)]  # noqa: PTH120
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
