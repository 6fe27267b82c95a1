import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor

from monaict.networks.accelerate import accelerate, tiling
from tests.networks.builders import compute_relative_error, create_noisy_scan, create_random_redcnn


def compute_gradients(network, hu):
    return torch.autograd.grad((network(hu) - 20).square().mean(), list(network.parameters()))


@pytest.fixture
def set_threads():
    original_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


@given(
    channels=st.sampled_from([1, 5, 16, 32, 48, 96]),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70)),
    switches=st.fixed_dictionaries(
        {
            "shortcuts": st.booleans(),
            "deconvolution": st.booleans(),
            "border": st.sampled_from([0, 6]),
            "low_pass_sigma": st.sampled_from([0, 3]),
            "scale_hu": st.sampled_from([502.2, 1024, 4096]),
        }
    ),
)
@torch.no_grad()
def test_agrees_with_the_plain_network_within_0_05_hu(channels, shape, switches):
    network, hu = create_random_redcnn(channels=channels, **switches), create_noisy_scan(*shape)
    hu[..., -2:, -2:] = 30_000  # metal
    assert (accelerate(network, "cpu")(hu) - network(hu)).abs().max() < 0.05


def test_gradients_agree_through_the_whole_network():
    network, hu = create_random_redcnn(channels=20).train(), create_noisy_scan(2, 30, 41)
    assert (
        max(
            map(
                compute_relative_error,
                compute_gradients(accelerate(network, "cpu"), hu),
                compute_gradients(network, hu),
            )
        )
        < 1e-4
    )


def test_threads_and_batches_change_no_bit(set_threads):
    network, hu = accelerate(create_random_redcnn(channels=20), "cpu"), create_noisy_scan(5, 55, 55)
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append((network(hu), *compute_gradients(network, hu)))
    assert all(map(torch.equal, *results))
    assert torch.equal(network(hu[3:4]), results[0][0][3:4])


@torch.no_grad()
def test_follows_weights_however_they_are_changed():
    network, hu = create_random_redcnn(channels=4), create_noisy_scan(1, 30, 30)
    accelerated = accelerate(network, "cpu")
    first = accelerated(hu)
    network.conv3.weight.data.numpy()[:] *= 2
    torch.testing.assert_close(accelerated(hu), network(hu), atol=0.05, rtol=0)
    accelerated.load_state_dict(create_random_redcnn(channels=4).state_dict())
    assert torch.equal(accelerated(hu), first)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
@torch.no_grad()
def test_a_copy_is_fast_and_independent(duplicate):
    accelerated, hu = accelerate(create_random_redcnn(channels=4), "cpu"), create_noisy_scan(1, 30, 30)
    expected, other = accelerated(hu), duplicate(accelerated)
    accelerated.conv2.weight.zero_()
    assert torch.equal(other(hu), expected)


@torch.no_grad()
def test_exporting_the_accelerated_network_records_the_plain_operations():
    network = create_random_redcnn(channels=4, low_pass_sigma=2)
    exported = torch.export.export(accelerate(network, "cpu"), (create_noisy_scan(1, 30, 30),)).module()
    hu = create_noisy_scan(1, 30, 30, seed=1)
    torch.testing.assert_close(exported(hu), network(hu))


def test_takes_monai_tensors():
    accelerated, hu = (
        accelerate(create_random_redcnn(channels=4, low_pass_sigma=2), "cpu"),
        create_noisy_scan(2, 30, 30),
    )
    assert all(map(torch.equal, compute_gradients(accelerated, MetaTensor(hu)), compute_gradients(accelerated, hu)))
    with torch.inference_mode():
        assert torch.equal(accelerated(MetaTensor(hu)), accelerated(hu))


def test_trains_under_distributed_data_parallel(tmp_path):
    network, hu = create_random_redcnn(channels=4).train(), create_noisy_scan(2, 30, 30)
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "group").as_uri(), rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(accelerate(network, "cpu"))
        for _ in range(2):
            parallel.zero_grad()
            (parallel(hu) - 20).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert (
        max(map(compute_relative_error, (p.grad for p in network.parameters()), compute_gradients(network, hu))) < 1e-4
    )


@pytest.mark.parametrize("shape", [(5, 30, 30), (1, 150, 131), (2, 25, 400), (1, 400, 25)])
@pytest.mark.parametrize("deconvolution", [True, False])
@torch.no_grad()
def test_tiles_are_small_and_leave_no_seam(monkeypatch, shape, deconvolution):
    monkeypatch.setattr(tiling, "CPU_PIXELS", 64**2)
    network, hu = create_random_redcnn(channels=6, deconvolution=deconvolution), create_noisy_scan(*shape)
    accelerated, input_sizes = accelerate(network, "cpu"), []
    accelerated.conv1.register_forward_pre_hook(lambda _, inputs: input_sizes.append(inputs[0].numel()))
    assert (accelerated(hu) - network(hu)).abs().max() < 2e-3
    assert max(input_sizes) <= 64**2
