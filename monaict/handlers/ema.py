"""An exponential moving average of the weights, which validates better than the weights of the last step."""

import copy
from typing import Any

import torch
from monai.engines import IterationEvents
from torch import nn

from monaict.engines import StepTrainer


def create_averaged_network(network: nn.Module) -> nn.Module:
    """Return a frozen copy of `network`, for `EMAHandler` to update and an evaluator to validate."""
    return copy.deepcopy(network).requires_grad_(False)


class EMAHandler:
    """Keeps `averaged_network` at the exponential moving average of `network`. A `decay` of 0 makes it a plain copy.

    The average spans at most the last tenth of the round so far, so that it does not lag in a short training.
    """

    def __init__(self, *, network: nn.Module, averaged_network: nn.Module, decay: float) -> None:
        self.network, self.averaged_network, self.decay = network, averaged_network, decay

    def attach(self, trainer: StepTrainer) -> None:
        trainer.add_event_handler(IterationEvents.MODEL_COMPLETED, self._update_average)

    @torch.no_grad()
    def _update_average(self, trainer: StepTrainer) -> None:
        previous_step_count = trainer.schedule.step
        weight = 1 - min(self.decay, previous_step_count / (previous_step_count + 10))
        torch._foreach_lerp_(list(self.averaged_network.parameters()), list(self.network.parameters()), weight)
        for averaged_buffer, buffer in zip(self.averaged_network.buffers(), self.network.buffers(), strict=True):
            averaged_buffer.copy_(buffer)

    def state_dict(self) -> dict[str, Any]:
        return self.averaged_network.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averaged_network.load_state_dict(state)
