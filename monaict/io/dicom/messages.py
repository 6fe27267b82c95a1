"""Keep pydicom's diagnostics, which quote header values such as a patient's name, out of stderr and logs."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

_PYDICOM_MODULE = re.compile(r"pydicom(\.|$)")


@lru_cache(maxsize=1)
def _find_pydicom_loggers(logger_count: int) -> list[logging.Logger]:
    """A logger's filters do not apply to its children's records, so each needs one. `logger_count` is the cache key."""
    return [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if _PYDICOM_MODULE.match(name)]


@contextmanager
def suppress_pydicom_messages() -> Iterator[None]:
    """Discard pydicom's warnings and log records until the block ends. Also a decorator.

    Each use adds and removes its own filters, so uses may nest, or overlap across threads. `warnings.catch_warnings`
    allows no such overlap: the last block to end would restore an outdated filter list.
    """

    def reject_record(record: logging.LogRecord) -> bool:
        return False

    loggers = _find_pydicom_loggers(len(logging.root.manager.loggerDict))
    warning_filters: Any = warnings.filters
    warning_filter = ("ignore", None, Warning, _PYDICOM_MODULE, 0)
    warning_filters.insert(0, warning_filter)
    for logger in loggers:
        logger.addFilter(reject_record)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(reject_record)
        with suppress(ValueError):  # another thread called warnings.resetwarnings
            warning_filters.remove(warning_filter)
