"""Faster start-up for the commands that run a bundle. Its effects are process-wide, so only entry points use it."""

import gc
import importlib
import sys

# MONAI imports each of these if it is installed, for features that the bundles do not use.
_UNUSED_BY_BUNDLES = ("itk", "jsonschema", "matplotlib", "scipy.signal", "skimage", "sklearn", "tensorboard")


def import_monai() -> None:
    """Import MONAI without its unused extras, which stay importable afterwards."""
    if "monai" in sys.modules:
        return
    blocked_modules = [name for name in _UNUSED_BY_BUNDLES if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked_modules))  # type: ignore[arg-type]
    # Imports create a million long-lived objects, which the garbage collector would traverse repeatedly.
    gc.disable()
    try:
        importlib.import_module("monai")
    finally:
        gc.freeze()
        gc.enable()
        for name in blocked_modules:
            del sys.modules[name]
