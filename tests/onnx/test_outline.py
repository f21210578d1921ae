"""An outline tells what its model does, to everything that reads a graph for meaning."""

import random

import numpy as np

from tests.models import node, save_model
from trtrun.onnx.model import read_model
from trtrun.onnx.outline import write_outline
from trtrun.vision.input import conventions


def facts(model):
    first_steps = [bool(conventions._first_arithmetic(model, info.name)) for info in model.inputs]
    outputs = [(o.name, o.dtype, conventions.output_kind(model, o.name)) for o in model.outputs]
    return model.metadata, model.inputs, first_steps, outputs


def test_random_graphs(tmp_path):
    seen = set()
    for seed in range(300):
        rng, names, nodes = random.Random(seed), ["x"], []
        for index in range(rng.randint(1, 7)):
            op_type = rng.choice(["Identity", "Transpose", "Sigmoid", "Exp", "Sub", "Mul", "Conv"])
            inputs = [rng.choice(names[-3:])]
            if op_type in ("Sub", "Mul", "Conv"):
                inputs.append(rng.choice([*names, "small", "small", "large"]))
            nodes.append(node(op_type, inputs, [str(index)]))
            names.append(str(index))
        outputs = {name: [1] for name in (names[-1], rng.choice([*names, "small"]))}
        weights = {"small": np.float32([255]), "large": np.zeros(99, np.float32)}
        model = read_model(
            save_model(tmp_path / "m", nodes, {"x": ["N", 3, 4, 4]}, outputs, weights)
        )
        outline = read_model(write_outline(model, model.metadata))
        assert facts(outline) == facts(model), seed
        seen.add((facts(model)[2][0], facts(model)[3][0][2]))
    assert len(seen) == 6


def test_the_shared_models(shared):
    for path in [*(shared / "models").glob("*.onnx"), *(shared / "reports").rglob("*.onnx")]:
        model = read_model(path)
        outline = read_model(write_outline(model, model.metadata))
        assert [info[:2] for info in outline.outputs] == [info[:2] for info in model.outputs]
        assert {n.op_type for n in outline.nodes} == {n.op_type for n in model.nodes}, path.name
        if [len(info.shape) for info in model.inputs] == [4]:
            assert facts(outline) == facts(model), path.name
