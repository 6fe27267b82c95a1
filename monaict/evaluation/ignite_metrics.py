"""The image metrics, for a bundle's evaluator."""

from collections.abc import Sequence
from typing import Any

import ignite.distributed as distributed
import numpy as np
import torch
from ignite.engine import Engine
from ignite.metrics import Metric

from monaict.evaluation.image_metrics import METRICS, compute_mean_and_sd, parse_window, slice_metrics
from monaict.utils.errors import MonaictError


def get_item_arrays(state: Any, key: str) -> list[np.ndarray]:
    """Return one array for each item of an engine's batch or output, decollated or not. Empty if `key` is absent."""
    items = [item[key] for item in state if key in item] if isinstance(state, list) else state.get(key, [])
    return [torch.as_tensor(item).detach().cpu().float().numpy() for item in items]


class ImageMetric(Metric):
    """The mean over slices of one score of the engine's `pred` against its `label`, both in HU.

    Pixels that the batch marks under the key `padding` are excluded. Ranks may hold different numbers of slices.

    Args:
        name: `psnr_db`, `rmse_hu`, `ssim`, or `gain_db`, which is the PSNR of `pred` minus that of `image`.
        window: a name in `image_metrics.WINDOWS`, or the lowest and highest HU.
    """

    def __init__(self, name: str = "psnr_db", window: str | Sequence[float] = "default") -> None:
        if name not in (*METRICS, "gain_db"):
            raise MonaictError(f"name must be gain_db or one of {', '.join(METRICS)}, got {name!r}.")
        self.name, self.window = name, parse_window(window)
        super().__init__()

    def reset(self) -> None:
        self.scores: list[float] = []

    def iteration_completed(self, engine: Engine) -> None:
        self.update((engine.state.output, engine.state.batch))

    def update(self, output: tuple[Any, Any]) -> None:
        result, batch = output
        paddings = get_item_arrays(batch, "padding")
        images = get_item_arrays(result, "image") if self.name == "gain_db" else []
        for i, (pred, label) in enumerate(
            zip(get_item_arrays(result, "pred"), get_item_arrays(result, "label"), strict=True)
        ):
            where = paddings[i].reshape(-1, *label.shape[-2:])[: len(label)] == 0 if paddings else None
            scores = slice_metrics(pred, label, self.window, where=where, ssim=self.name == "ssim")
            if images:
                # Channels after the first are priors.
                before = slice_metrics(images[i][: len(label)], label, self.window, where=where, ssim=False)
                with np.errstate(invalid="ignore"):
                    scores["gain_db"] = scores["psnr_db"] - before["psnr_db"]
            self.scores.extend(scores[self.name].tolist())

    def compute(self) -> float:
        if distributed.get_world_size() == 1:
            return compute_mean_and_sd(self.scores)[0]
        rank_scores: list[Any] = [None] * distributed.get_world_size()
        torch.distributed.all_gather_object(rank_scores, self.scores)
        return compute_mean_and_sd(np.concatenate(rank_scores))[0]
