"""A wheel of the running monaict, for a Model Zoo bundle to include: monaict is not on PyPI."""

import base64
import hashlib
import importlib.metadata
import tomllib
import zipfile
from pathlib import Path

from monaict import __version__

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Anything else in a bundle directory may be a user's output.
_BUNDLE_PATTERNS = ("*/LICENSE", "*/configs/*", "*/docs/*", "*/models/*.pt", "*/recipes/*")


def write_wheel(output_directory: Path) -> Path:
    """Write the package and its bundles as a wheel, and return its path. No build backend or network is needed."""
    is_checkout = not (_PACKAGE_DIRECTORY / "bundles").is_dir()
    bundles_directory = (_PACKAGE_DIRECTORY.parent if is_checkout else _PACKAGE_DIRECTORY) / "bundles"
    sources = {
        path.relative_to(_PACKAGE_DIRECTORY): path
        for path in _PACKAGE_DIRECTORY.rglob("*")
        if "__pycache__" not in path.parts and not path.is_relative_to(bundles_directory)
    }
    for pattern in _BUNDLE_PATTERNS:
        sources |= {path.relative_to(bundles_directory.parent): path for path in bundles_directory.glob(pattern)}
    members = {
        f"monaict/{name.as_posix()}": path.read_bytes()
        for name, path in sorted(sources.items())
        if path.is_file() and not name.name.startswith(".")
    }
    dist_info = f"monaict-{__version__}.dist-info"
    members |= {
        f"{dist_info}/METADATA": _format_metadata(is_checkout).encode(),
        f"{dist_info}/WHEEL": b"Wheel-Version: 1.0\nGenerator: monaict\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/entry_points.txt": b"[console_scripts]\nmonaict = monaict.cli:main\n",
    }
    records = [f"{name},sha256={_encode_digest(content)},{len(content)}\n" for name, content in members.items()]
    members[f"{dist_info}/RECORD"] = "".join([*records, f"{dist_info}/RECORD,,\n"]).encode()

    wheel_path = output_directory / f"monaict-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(wheel_path, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_STORED if name.endswith(".pt") else zipfile.ZIP_DEFLATED)
    return wheel_path


def _format_metadata(is_checkout: bool) -> str:
    if is_checkout:
        project = tomllib.loads((_PACKAGE_DIRECTORY.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        python_range, requirements = project["requires-python"], project["dependencies"]
    else:
        distribution = importlib.metadata.distribution("monaict")
        python_range = distribution.metadata["Requires-Python"]
        requirements = [requirement for requirement in distribution.requires or [] if "extra ==" not in requirement]
    lines = ["Metadata-Version: 2.4", "Name: monaict", f"Version: {__version__}", "License-Expression: Apache-2.0"]
    lines += [f"Requires-Python: {python_range}", *(f"Requires-Dist: {requirement}" for requirement in requirements)]
    return "\n".join(lines) + "\n"


def _encode_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
