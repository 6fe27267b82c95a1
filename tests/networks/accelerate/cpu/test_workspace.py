import torch

from monaict.networks.accelerate.cpu import Workspace


def test_memory_is_reused_only_after_its_last_view_is_released():
    workspace = Workspace()
    view = torch.from_numpy(workspace.allocate_array(40, 50).T)[3:]
    start = view.untyped_storage().data_ptr()
    other = workspace.allocate_array(40, 50)
    assert other.ctypes.data != start
    del view
    assert workspace.allocate_array(40, 50).ctypes.data == start


def test_growing_requests_keep_one_free_block():
    workspace = Workspace()
    for size in range(1000, 50000, 1000):
        assert workspace.allocate_array(size).ctypes.data % 64 == 0
    assert len(workspace._free) == 1
