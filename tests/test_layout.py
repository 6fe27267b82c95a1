"""Imports follow the layer order in docs/reference/architecture.md."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "monaict"
LEVELS = [
    {"cli", "deploy"},
    {"dicom_node"},
    {"workflows"},
    {"handlers"},
    {"bundle"},
    {"engines"},
    {"evaluation"},
    {"data"},
    {"jobs"},
    {"transforms"},
    {"models"},
    {"losses", "optimizers", "inferers"},
    {"io", "simulation", "networks"},
]
SHARED = {"utils"}


def iterate_imports(package):
    module = PACKAGE / f"{package}.py"
    for path in [module] if module.is_file() else (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(("level", "package"), [(i, name) for i, names in enumerate(LEVELS) for name in sorted(names)])
def test_a_package_imports_only_lower_layers(level, package):
    imported_packages = {name.split(".")[1] for name in iterate_imports(package) if name.startswith("monaict.")}
    assert imported_packages & set().union(*LEVELS[: level + 1]) <= {package}


@pytest.mark.parametrize("package", ["io", "simulation", *sorted(SHARED)])
def test_io_simulation_and_utils_import_no_torch(package):
    assert not {name.split(".")[0] for name in iterate_imports(package)} & {"torch", "monai"}


@pytest.mark.parametrize("module", sorted(SHARED))
def test_a_shared_module_imports_no_package(module):
    assert {name.split(".")[1] for name in iterate_imports(module) if name.startswith("monaict.")} <= SHARED


def test_every_module_belongs_to_a_layer():
    packages = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert packages - {"__init__", "__main__"} <= SHARED.union(*LEVELS)


@pytest.mark.parametrize("package", sorted(SHARED.union(*LEVELS[1:])))
def test_library_code_neither_prints_nor_replaces_the_exception_hook(package):
    entry_point_modules = {PACKAGE / "utils/logging.py", PACKAGE / "bundle/entry_point.py"}
    for path in set((PACKAGE / package).rglob("*.py")) - entry_point_modules:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        assert not [node.lineno for node in nodes if isinstance(node, ast.Name) and node.id == "print"], path
        assert not [node.lineno for node in nodes if getattr(node, "attr", None) == "excepthook"], path
