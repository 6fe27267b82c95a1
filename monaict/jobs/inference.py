"""The job queue of a denoising run, which `torchrun` may distribute over several ranks."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import torch.distributed as dist

from monaict.io import DiscoveryResult, Series
from monaict.jobs.series_queue import Job, QueueResult, SeriesJobQueue
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)


class InferenceJobQueue[JobType: Job](SeriesJobQueue[JobType]):
    """Holds this rank's jobs.

    Args:
        redenoise: also select series that monaict has denoised.
    """

    def __init__(self, output_directory: Path, *, overwrite: bool = False, redenoise: bool = False) -> None:
        super().__init__(output_directory, action="denoised", overwrite=overwrite)
        self.redenoise = redenoise
        self.rank, self.world_size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.is_primary = self.rank == 0
        self._has_input = False

    def select_series(
        self, inputs: DiscoveryResult, source: Path | str, requested: Sequence[int | str] | None = None
    ) -> list[Series]:
        """Return this rank's partition. It ignores existing output, so ranks agree whenever each one starts."""
        self._has_input = True
        selected_series = []
        for series in super().select_series(inputs, source, requested):
            if self.redenoise or not series.denoised:
                selected_series.append(series)
            elif self.is_primary:
                logger.warning(
                    "Skipped: %s was already denoised by monaict; set `redenoise` to include it.", series.path
                )
        return partition_series(selected_series, self.world_size)[self.rank]

    def gather_results(self) -> list[QueueResult]:
        """Wait for every rank, since `torchrun` kills the others as soon as one exits with an error."""
        results = [self.result] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(results, self.result)
        return results

    def report_results(self) -> None:
        # MONAI's bundle checks build the dataset without input, so its absence is an error only when the config runs.
        if not self._has_input:
            raise MonaictError("There is no input; set `dataset_dir` to a file, a directory or a data list.")
        super().report_results()


def partition_series(series_list: Sequence[Series], world_size: int) -> list[list[Series]]:
    """Assign each series to one rank, balancing the voxel counts. Each partition keeps the order of `series_list`."""
    voxel_counts, ranks = [0] * world_size, {}
    for series in sorted(series_list, key=lambda series: -math.prod(series.shape)):
        ranks[series] = voxel_counts.index(min(voxel_counts))
        voxel_counts[ranks[series]] += math.prod(series.shape)
    return [[series for series in series_list if ranks[series] == rank] for rank in range(world_size)]
