"""The network classes that monaict can train, store and run."""

import inspect
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from torch import nn

from monaict.networks import PKAIDNet, RedCNN
from monaict.networks.accelerate import get_original_class, tiling
from monaict.utils.errors import MonaictError

BUNDLE_NAMES = ("redcnn", "pkaid_net")
ENTRY_POINT_GROUP = "monaict.networks"

type NetworkProperty = int | Callable[[Any], int]


@dataclass(frozen=True)
class NetworkSpec:
    """A registry entry. `register_network` describes the fields."""

    network_class: type[nn.Module]
    bundle: str
    input_channels: NetworkProperty
    receptive_field_radius: NetworkProperty | None
    original_settings: Collection[str] | None


@dataclass(frozen=True)
class NetworkInfo:
    """The values of a registry entry for one network."""

    bundle: str
    input_channels: int
    context_slices: int
    receptive_field_radius: int | None


_REGISTRY: dict[str, NetworkSpec] = {}


def register_network(
    network_class: type[nn.Module],
    *,
    bundle: str,
    input_channels: NetworkProperty = 1,
    receptive_field_radius: NetworkProperty | None = None,
    original_settings: Collection[str] | None = None,
) -> None:
    """Register a network from (batch, channels, rows, columns) in HU to one channel in HU, under its class name.

    The context slices are the network's attribute `context_slices`, or 0 if it has none. With c > 0, the network must
    also accept (batch, channels, 2c + 1, rows, columns). Each number may be given as a function of the network.

    Args:
        bundle: the bundle whose configs train and run the network, "redcnn" or "pkaid_net".
        input_channels: 1, or 2 for an image and its prior.
        receptive_field_radius: an upper bound, in pixels, for the learned layers. None means the whole image.
        original_settings: the constructor arguments of the first release. Any other is omitted from the stored
            settings while it has its default value, so that adding an argument changes no model hash.
    """
    name = network_class.__name__
    if bundle not in BUNDLE_NAMES:
        raise MonaictError(f"bundle must be one of {', '.join(BUNDLE_NAMES)}, got {bundle!r}.")
    if name in _REGISTRY and _REGISTRY[name].network_class.__module__ != network_class.__module__:
        raise MonaictError(f"Another network class is already registered as {name}; rename the class.")
    _REGISTRY[name] = NetworkSpec(network_class, bundle, input_channels, receptive_field_radius, original_settings)


def find_network_spec(name: str) -> NetworkSpec:
    """Return the entry of class `name`. An installed package can register it through an entry point of that name."""
    if name not in _REGISTRY:
        for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
            entry_point.load()
    if name not in _REGISTRY:
        raise MonaictError(
            f"Network class {name!r} is not registered (registered: {', '.join(_REGISTRY)}); "
            "call monaict.models.register_network, or install the package that provides the class."
        )
    return _REGISTRY[name]


def get_network_spec(network: nn.Module) -> NetworkSpec:
    """Return the entry of the network's class, or else that of its nearest registered base class."""
    network_class = get_original_class(network)
    for base_class in network_class.__mro__:
        if (spec := _REGISTRY.get(base_class.__name__)) and spec.network_class is base_class:
            return spec
    spec = find_network_spec(network_class.__name__)
    if spec.network_class is not network_class:
        raise MonaictError(
            f"Another network class is already registered as {network_class.__name__}; rename the class."
        )
    return spec


def get_network_info(network: nn.Module) -> NetworkInfo:
    spec = get_network_spec(network)
    properties = (spec.input_channels, getattr(network, "context_slices", 0), spec.receptive_field_radius)
    values: list[Any] = [value(network) if callable(value) else value for value in properties]
    return NetworkInfo(spec.bundle, *values)


def create_network(network_name: str, **settings: Any) -> nn.Module:
    """Build a registered network, and record the arguments as `network.settings` unless its class does so itself."""
    network = find_network_spec(network_name).network_class(**settings)
    vars(network).setdefault("settings", settings)
    return network


def get_network_config(network: nn.Module) -> dict[str, Any]:
    """Return the class name and the JSON-compatible constructor arguments from which `network` can be rebuilt."""
    spec = get_network_spec(network)
    name = spec.network_class.__name__
    if not hasattr(network, "settings"):
        raise MonaictError(f"This {name} has no recorded settings; build it with monaict.models.create_network.")
    settings = json.loads(json.dumps(network.settings))
    if spec.original_settings is not None:
        defaults = get_default_settings(spec.network_class)
        settings = {
            key: value for key, value in settings.items() if key in spec.original_settings or value != defaults[key]
        }
    return {"network": name, "settings": settings}


def get_default_settings(network_class: type[nn.Module]) -> dict[str, Any]:
    """Return each constructor argument's default value, or `inspect.Parameter.empty`. Tuples become lists."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(network_class).parameters.items()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in defaults.items()}


def get_bundle_name(network: nn.Module) -> str:
    """Return the name of the bundle that runs `network`."""
    return get_network_spec(network).bundle


def accepts_prior(network: nn.Module) -> bool:
    return get_network_info(network).input_channels > 1


def validate_prior_support(network: nn.Module, prior: object) -> None:
    """Reject a prior that the network would ignore."""
    if prior is not None and not accepts_prior(network):
        raise MonaictError("This model takes no prior; choose the model pkaid-net, or omit the prior.")


register_network(
    RedCNN,
    bundle="redcnn",
    receptive_field_radius=tiling.get_redcnn_halo,
    original_settings=(
        *("channels", "layers", "shortcuts", "deconvolution", "last_relu"),
        *("offset_hu", "scale_hu", "border", "low_pass_sigma"),
    ),
)
register_network(
    PKAIDNet,
    bundle="pkaid_net",
    input_channels=lambda network: 1 if network.guided is None else 2,
    # The denoised prior is an input of the second U-Net, so the two receptive fields add.
    receptive_field_radius=lambda network: (
        tiling.get_denoiser_halo(network.single) * (1 if network.guided is None else 2)
    ),
    original_settings=("widths", "bands", "low_pass_sigma", "anchor_hu", "use_prior"),
)
