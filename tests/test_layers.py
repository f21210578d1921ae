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
    ["building", "verification"],
    ["runtime"],
    ["engine"],
    ["media"],
    ["vision"],
    ["bench", "doctor", "demo"],
    ["cli", "ros"],
    ["compat"],
    ["__init__", "__main__"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(path.relative_to(ROOT / "trtrun") for path in (ROOT / "trtrun").rglob("*.py"))


def parse(path):
    return ast.parse((ROOT / "trtrun" / path).read_bytes())


def imported_modules(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", sorted({path.with_suffix("").parts[0] for path in SOURCES}))
def test_imports_point_down(layer):
    for path in SOURCES:
        if path.with_suffix("").parts[0] != layer:
            continue
        for package, *inner in imported_modules(ast.walk(parse(path))):
            assert package != "tests", path
            if package == "trtrun" and inner != ["__version__"]:
                target = inner[0] if inner and inner[0] in HEIGHT else "__init__"
                assert HEIGHT[target] <= HEIGHT[layer], f"{path} imports {target}"


def test_the_runtime_imports_its_queue_only_on_first_use():
    outside = [path for path in SOURCES if path.parts[0] == "runtime" and path.parts[1] != "queue"]
    assert outside
    for path in outside:
        for module in imported_modules(parse(path).body):
            assert module[:3] != ["trtrun", "runtime", "queue"], f"{path} imports the queue"


def test_nothing_above_the_back_ends_names_the_cpu_one():
    for path in SOURCES:
        if path.parts[0] != "backends":
            texts = [vars(node).get("value", vars(node).get("s")) for node in ast.walk(parse(path))]
            assert "cpu" not in texts, f"{path} should ask backends/selection.py or the device"
