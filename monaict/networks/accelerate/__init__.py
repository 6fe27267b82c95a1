"""Device selection, and accelerated copies of networks."""

import copy
import functools
import inspect
import logging

import torch
from torch import nn

from monaict.networks.accelerate import mixed_precision, tiling

logger = logging.getLogger(__name__)


def get_default_device() -> torch.device:
    """Return this process's CUDA device if there is one, and otherwise the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def replace_modules[Network: nn.Module](network: Network, replacements: dict[type, type]) -> Network:
    """Return a copy of `network` that shares its parameters and buffers, with the module classes in `replacements`.

    An instance of a subclass keeps its overrides, whose `super()` calls reach the replacement class.
    """
    replica = copy.deepcopy(network, {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())})
    for module in replica.modules():
        module_class: type = type(module)
        base_class = next((base for base in module_class.__mro__ if base in replacements), None)
        if base_class is not None and module_class is get_original_class(module):
            module.__class__ = _combine_classes(module_class, base_class, replacements[base_class])
    return replica


def get_original_class(module: nn.Module) -> type:
    """Return the class that `module` had before it was accelerated."""
    return next(base for base in type(module).__mro__ if not base.__module__.startswith(__name__))


@functools.cache
def _combine_classes(module_class: type, base_class: type, replacement: type) -> type:
    """Return a class whose method resolution order is `module_class`, `replacement`, `base_class`."""
    if module_class is base_class:
        return replacement
    # A replacement may inline the base class's other methods, and would then ignore an override of one.
    if bypassed_methods := [
        name
        for name, method in vars(base_class).items()
        if inspect.isfunction(method)
        and name not in ("__init__", "forward", "extra_repr")
        and getattr(module_class, name) is not method
        and getattr(replacement, name) is method
    ]:
        logger.warning("%s overrides %s, so it is not accelerated.", module_class.__name__, ", ".join(bypassed_methods))
        return module_class
    return type(module_class.__name__, (module_class, replacement), {"__module__": __name__})


def accelerate[Network: nn.Module](network: Network, device: torch.device | str | None = None) -> Network:
    """Move `network` to `device`, and return an accelerated copy for inference and training.

    The copy shares the parameters and buffers of `network`, so loading or training either changes both. It has its own
    `train()` or `eval()` mode. The modules of `network` keep their classes; export that one.

    On a GPU the copy's convolutions run in float16, so train it with a `torch.amp.GradScaler`. It needs no autocast.
    """
    device = get_default_device() if device is None else torch.device(device)
    network.to(device)
    if device.type == "cuda":
        network.to(memory_format=torch.channels_last)
        return replace_modules(network, tiling.MODULE_REPLACEMENTS | mixed_precision.MODULE_REPLACEMENTS)

    from monaict.networks.accelerate import cpu  # Deferred, because numba is slow to import and a GPU does not use it.

    accelerated_network = replace_modules(network, tiling.MODULE_REPLACEMENTS | cpu.MODULE_REPLACEMENTS)
    workspace = cpu.Workspace()
    for module in accelerated_network.modules():
        if isinstance(module, cpu.AcceleratedModule):
            module.workspace = workspace
    return accelerated_network
