"""Console output for entry points. Library code only logs."""

import logging
import re
import sys
from collections.abc import Mapping


class ConsoleHandler(logging.Handler):
    """Writes one line on the current stderr. Control characters from file names and headers are escaped.

    Library messages quote a parameter in backticks. `flags` maps such a name to the flag that is printed instead.
    """

    def __init__(self, flags: Mapping[str, str]) -> None:
        super().__init__()
        self.flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        message = re.sub(r"`(\w+)`", lambda match: self.flags.get(match[1], match[0]), record.getMessage())
        message = ("Error: " if record.levelno >= logging.ERROR else "") + message
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in message)
        print(("\r\x1b[K" if sys.stderr.isatty() else "") + text, file=sys.stderr, flush=True)


def configure_console_logging(flags: Mapping[str, str] | None = None) -> None:
    """Send monaict's records of level INFO and above to stderr, and not to the root logger."""
    logger = logging.getLogger("monaict")
    logger.handlers = [ConsoleHandler(flags or {})]
    logger.setLevel(logging.INFO)
    logger.propagate = False
