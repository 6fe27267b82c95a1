"""Decide when a spooled series is denoised, forwarded and deleted.

    PENDING -> STORED -> FORWARDING -> FORWARDED -> input deleted
       |  ^------+  new instances, or a new prior in the study
       +-> FAILED -> PENDING, on the same events or a restart

The worker thread denoises and deletes, and the forwarder thread sends. They never hold the same series.
"""

import logging
import time

from monaict.dicom_node.settings import NodeSettings
from monaict.dicom_node.spool import Spool, SpooledSeries, Stage

logger = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.1
_FIRST_RETRY_DELAY_S = 1.0
_MAX_RETRY_DELAY_S = 60.0


class Scheduler:
    """Applies the timeouts of `settings` to the series in `spool`.

    Args:
        uses_context: the model's result for an image depends on other images, which are adjacent slices or a prior. A
            result is then provisional, and is not forwarded, until its study has been idle for the settle timeout.
    """

    def __init__(self, spool: Spool, settings: NodeSettings, *, uses_context: bool) -> None:
        self.spool, self.settings, self.uses_context = spool, settings, uses_context

    def select_for_denoising(self) -> SpooledSeries | None:
        """Return the series that has waited longest, among those that are complete and need a new result."""
        with self.spool.lock:
            return next(filter(self._is_ready_for_denoising, self.spool.list_series()), None)

    def claim_series(self, series: SpooledSeries) -> bool:
        """Fix the input of `series`, unless it is no longer ready. A prior invalidates its study's unsent results."""
        with self.spool.lock:
            if not self._is_ready_for_denoising(series):
                return False
            if series.has_new_instances and self._is_used_as_prior(series):
                for other in self.spool.list_study(series):
                    if not other.is_prior and other.stage in (Stage.STORED, Stage.FAILED):
                        self.spool.set_stage(other, Stage.PENDING)
            self.spool.claim_instances(series)
            return True

    def acquire_for_forwarding(self) -> SpooledSeries | None:
        """Return a series to send, with `is_being_sent` set. The caller must clear that."""
        with self.spool.lock:
            for series in self.spool.list_series():
                if time.monotonic() >= series.retry_time and (
                    series.stage is Stage.FORWARDING or self._has_final_result(series)
                ):
                    series.is_being_sent = True
                    return series
        return None

    def schedule_retry(self, series: SpooledSeries, message: str) -> None:
        """Delay the next attempt exponentially, and log `message` unless the last attempt failed in the same way."""
        with self.spool.lock:
            series.retry_delay_s = min(max(2 * series.retry_delay_s, _FIRST_RETRY_DELAY_S), _MAX_RETRY_DELAY_S)
            series.retry_time = time.monotonic() + series.retry_delay_s
            if message != series.error_message:
                logger.warning("%s Retrying at intervals of up to %g s.", message, _MAX_RETRY_DELAY_S)
            series.error_message = message

    def list_deletable(self) -> list[SpooledSeries]:
        """Return the series whose claimed input is no longer needed."""
        with self.spool.lock:
            return list(filter(self._is_deletable, self.spool.list_series()))

    def _is_used_as_prior(self, series: SpooledSeries) -> bool:
        return self.uses_context and series.is_prior

    def _is_awaiting_prior(self, series: SpooledSeries) -> bool:
        """Whether a prior for `series` is still arriving, or has not been claimed."""
        return (
            self.uses_context
            and not series.is_prior
            and any(other.is_prior and other.has_new_instances for other in self.spool.list_study(series))
        )

    def _is_study_settled(self, series: SpooledSeries) -> bool:
        arrival_time = max(other.arrival_time for other in self.spool.list_study(series))
        return time.monotonic() - arrival_time >= self.settings.settle_timeout_s

    def _is_ready_for_denoising(self, series: SpooledSeries) -> bool:
        now = time.monotonic()
        if not (series.has_new_instances or series.stage is Stage.PENDING) or series.is_being_sent:
            return False
        if now - series.arrival_time < self.settings.idle_timeout_s:
            return False
        if series.stage is Stage.PENDING and now < series.retry_time:
            return False
        if series.stage is Stage.FORWARDING and self.settings.destination:
            return False
        if self._is_used_as_prior(series):  # a result that is being sent cannot be invalidated
            return not any(o.is_being_sent and o.stage is Stage.STORED for o in self.spool.list_study(series))
        return series.stage is not Stage.FORWARDED and not self._is_awaiting_prior(series)

    def _has_final_result(self, series: SpooledSeries) -> bool:
        if series.stage is not Stage.STORED or series.has_new_instances:
            return False
        return not self.uses_context or (self._is_study_settled(series) and not self._is_awaiting_prior(series))

    def _is_deletable(self, series: SpooledSeries) -> bool:
        if series.is_being_sent:
            return False
        if series.stage is Stage.FAILED:  # forget a failure once the user has removed its input
            return not self.spool.get_input_directory(series).exists()
        is_delivered = series.stage is Stage.FORWARDED or (
            not self.settings.destination and self._has_final_result(series)
        )
        if not is_delivered or not self._is_used_as_prior(series):
            return is_delivered
        return self._is_study_settled(series) and all(
            (other.is_prior or other.stage is Stage.FAILED) and not other.has_new_instances
            for other in self.spool.list_study(series)
        )
