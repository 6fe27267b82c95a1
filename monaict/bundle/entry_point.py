"""Process-wide setup for `python -m monai.bundle run`, the one entry point whose `main` is not monaict's.

Nothing here runs when a bundle is started from Python, from the `monaict` command or from MONAI Deploy.
"""

import logging
import sys
from types import TracebackType

from monaict.utils.errors import find_monaict_error
from monaict.utils.logging import configure_console_logging

logger = logging.getLogger(__name__)

_SETTING_NAMES = ("dataset_dir", "overwrite", "prior", "redenoise", "resume")


def is_bundle_command() -> bool:
    """Return whether this process was started as `python -m monai.bundle`."""
    return getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == "monai.bundle.__main__"


def configure_bundle_command() -> None:
    """Log to the console, and report an uncaught `MonaictError` as its message, without a traceback."""
    configure_console_logging({name: f"--{name}" for name in _SETTING_NAMES})
    sys.excepthook = _report_exception


def _report_exception(exception_type: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if monaict_error := find_monaict_error(error):
        logger.error("%s", monaict_error)
    else:
        sys.__excepthook__(exception_type, error, trace)
