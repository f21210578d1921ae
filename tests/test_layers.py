"""Imports point only down the layers of docs/architecture.md."""

import ast

import pytest

from tests.conftest import ROOT

LAYERS = [
    ["errors", "profiles"],
    ["support"],
    ["cuda"],
    ["backends"],
    ["onnx"],
    ["shapes"],
    ["building"],
    ["verification"],
    ["runtime"],
    ["engine"],
    ["media"],
    ["vision"],
    ["bench", "doctor", "demo"],
    ["cli"],
    ["__init__", "__main__"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(path.relative_to(ROOT / "trtrun") for path in (ROOT / "trtrun").rglob("*.py"))


def imported_modules(path):
    for node in ast.walk(ast.parse((ROOT / "trtrun" / path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", sorted({path.with_suffix("").parts[0] for path in SOURCES}))
def test_imports_point_down(layer):
    for path in SOURCES:
        if path.with_suffix("").parts[0] != layer:
            continue
        for package, *inner in imported_modules(path):
            assert package != "tests", path
            if package == "trtrun" and inner != ["__version__"]:
                target = inner[0] if inner and inner[0] in HEIGHT else "__init__"
                assert HEIGHT[target] <= HEIGHT[layer], f"{path} imports {target}"
