"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each layer's gradient covariance."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _VARIANCE_DECAY, _COVARIANCE_DECAY = 0.9, 0.99, 0.97
# Directions whose gradient is below this fraction of the layer's are rounding error, and are not amplified.
_FLOOR = 1e-4


class Soap(torch.optim.Optimizer):
    """An optimiser for convolutions whose input is badly conditioned.

    Anatomy spans a thousand HU and noise a few tens, so a denoiser's gradients are dominated by a few smooth
    directions, and Adam learns the rest slowly. Here the output, input and kernel axes of each weight are rotated to
    the principal axes of its recent gradients, which are found anew every `refresh_steps`. Biases get plain Adam,
    and no weight decay.
    """

    def __init__(
        self, params: Iterable[torch.Tensor], lr: float, weight_decay: float = 0.0, refresh_steps: int = 20
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "refresh_steps": refresh_steps})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # Layers of one shape are stacked, so that a step is a few large operations.
            parameters_by_shape = defaultdict(list)
            for parameter in group["params"]:
                parameters_by_shape[parameter.shape].append(parameter)
            for parameters in parameters_by_shape.values():
                gradient = torch.stack([parameter.grad for parameter in parameters])
                flat = gradient.flatten(3) if gradient.ndim == 5 else gradient
                update = _compute_update(self.state[parameters[0]], flat, group["refresh_steps"])
                if gradient.ndim > 2 and group["weight_decay"]:
                    torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(parameters, update.reshape(gradient.shape).unbind(), alpha=-group["lr"])


def _compute_update(state: dict[str, Any], gradient: torch.Tensor, refresh_steps: int) -> torch.Tensor:
    """The step direction for `gradient`, of shape (layers, *axes)."""
    if not state:
        sizes = gradient.shape[1:] if gradient.ndim > 2 else ()
        state.update(step=0, mean=torch.zeros_like(gradient), variance=torch.zeros_like(gradient))
        state["covariances"] = [gradient.new_zeros(len(gradient), size, size) for size in sizes]
        state["bases"] = []
    state["step"] = step = state["step"] + 1
    for axis, covariance in enumerate(state["covariances"], start=1):
        rows = gradient.movedim(axis, 1).flatten(2)
        covariance.baddbmm_(rows, rows.mT, beta=_COVARIANCE_DECAY, alpha=1 - _COVARIANCE_DECAY)
    # Until the first refresh this is Adam: a few gradients leave most principal axes to rounding error.
    if step % refresh_steps == 0:
        state["bases"] = [_compute_principal_axes(covariance) for covariance in state["covariances"]]
    if step == refresh_steps:  # The moments that Adam gathered say little about these axes.
        state["mean"].zero_()
        state["variance"].zero_()
    bases, age = state["bases"], step if step < refresh_steps else step - refresh_steps + 1
    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    state["variance"].lerp_(_rotate_axes(gradient, bases).square(), 1 - _VARIANCE_DECAY)
    variance = state["variance"] / (1 - _VARIANCE_DECAY**age)
    floor = variance.mean(tuple(range(1, variance.ndim)), keepdim=True) * _FLOOR**2 + 1e-30
    direction = _rotate_axes(state["mean"], bases) * (variance + floor).rsqrt() / (1 - _MOMENTUM**age)
    # The variance lags behind a change of basis, which must not cause a large step.
    direction.clamp_(-2, 2)
    return _rotate_axes(direction, [basis.mT for basis in bases])


def _compute_principal_axes(covariance: torch.Tensor) -> torch.Tensor:
    # Matrices this small are quicker on the CPU. A diverged run is left for the trainer to report.
    return torch.linalg.eigh(covariance.cpu().double().nan_to_num(0, 0, 0)).eigenvectors.to(covariance).contiguous()


def _rotate_axes(tensor: torch.Tensor, bases: list[torch.Tensor]) -> torch.Tensor:
    """Multiply each axis but the first by its basis. Each product moves its axis last, so the order ends unchanged."""
    for basis in bases:
        layers, size, *rest = tensor.shape
        tensor = (tensor.reshape(layers, size, -1).mT @ basis).reshape(layers, *rest, size)
    return tensor
