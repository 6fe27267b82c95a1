"""`python -m monaict.deploy -i INPUT -o OUTPUT -m MODEL`."""

import ctypes
import importlib.metadata
import logging
import os
import sys
from pathlib import Path

from monaict.utils.errors import MonaictError
from monaict.utils.logging import configure_console_logging

logger = logging.getLogger(__name__)


def main() -> None:
    try:
        importlib.metadata.distribution("monai-deploy-app-sdk")
        runtime = importlib.metadata.distribution("nvidia-cuda-runtime")
    except importlib.metadata.PackageNotFoundError:
        sys.exit(
            "Error: MONAI Deploy is not installed; it needs Linux and Python 3.13. In a checkout, run `make deploy`."
        )
    # The SDK links to the CUDA runtime even on a CPU, and does not look for it in the wheel that holds it.
    ctypes.CDLL(str(runtime.locate_file("nvidia/cu13/lib/libcudart.so.13")), ctypes.RTLD_GLOBAL)
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")  # Hides warnings about the GPU and a benign "deadlock".
    from monaict.deploy.app import run_app

    configure_console_logging({"prior": "--prior"})

    try:
        run_app(sys.argv[1:], default_rules=Path(__file__).with_name("rules.json"))
    except MonaictError as error:
        logger.error("%s", error)
        sys.exit(1)


if __name__ == "__main__":
    main()
