"""Training on several ranks."""

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from monaict.utils.errors import MonaictError


def wrap_data_parallel(network: nn.Module, device: torch.device | str) -> nn.Module:
    """`network` under DistributedDataParallel, which averages gradients over the ranks that `torchrun` started."""
    if not distributed.is_initialized():
        raise MonaictError("multi_gpu_train.json needs several processes; start it with torchrun.")
    return DistributedDataParallel(network, device_ids=[device] if torch.device(device).type == "cuda" else None)
