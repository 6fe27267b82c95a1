"""The initial weights of a training."""

import copy
import logging
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from torch import nn

from monaict.models.bundle_writer import validate_storable
from monaict.models.metadata import read_metadata
from monaict.models.paths import WEIGHTS
from monaict.models.registry import create_network, get_network_config
from monaict.models.serialization import compute_model_hash, load_network
from monaict.networks.widen import widen_network
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)


class NetworkInitializer:
    """Selects `self.network`, and keeps a copy of it as `self.trained` unless its weights are random.

    Args:
        start_from: "scratch"; "auto" for the bundle's weights that have `network_def`'s settings, if there are any; or
            a model's name or path, whose settings then apply.
        copies: widen that network by this factor.
        resumed_settings: the network settings of a checkpoint that is about to be restored. They take precedence, so
            that a checkpoint outlives a change of `network_def` or of the shipped weights.
    """

    def __init__(
        self,
        *,
        start_from: str,
        network_def: nn.Module,
        bundle_root: str | Path,
        copies: int = 1,
        resumed_settings: dict[str, Any] | None = None,
    ) -> None:
        validate_storable(network_def)
        model = _find_matching_weights(network_def, Path(bundle_root)) if start_from == "auto" else start_from
        self.network = network_def if model == "scratch" else load_network(model)
        if not isinstance(self.network, type(network_def)):
            raise MonaictError(
                f"start_from={start_from!r} has architecture {type(self.network).__name__}, but network_def expects "
                f"{type(network_def).__name__}. Start from a model of that architecture, or from 'scratch'."
            )
        self.trained = None if model == "scratch" else copy.deepcopy(self.network)
        self.network = widen_network(self.network, copies)
        if resumed_settings is not None:
            self.network = create_network(get_network_config(self.network)["network"], **resumed_settings)
        self.origin = (
            "random weights" if self.trained is None else f"trained weights {compute_model_hash(self.trained)}"
        )
        if idist.get_rank() == 0 and resumed_settings is None:
            parameter_count = sum(map(torch.numel, self.network.parameters()))
            logger.info("Starting a network of %s weights from %s.", f"{parameter_count:,}", self.origin)


def _find_matching_weights(network: nn.Module, bundle_root: Path) -> Path | str:
    entries, config = read_metadata(bundle_root)["monaict"]["models"], get_network_config(network)
    stems = (stem for stem, entry in entries.items() if entry.items() >= config.items())
    return next((bundle_root / WEIGHTS.with_stem(stem) for stem in stems), "scratch")


def load_target_denoiser(clean_with: str, start: NetworkInitializer) -> nn.Module | None:
    """For configs: `clean_with` is "start" (the initial weights, if trained), "nothing", or a model's name or path."""
    return start.trained if clean_with == "start" else None if clean_with == "nothing" else load_network(clean_with)
