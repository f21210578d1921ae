"""Models as old exporters and hand edits leave them, through Engine."""

import numpy as np
import onnx
import pytest
from onnx import helper

import trtrun
from tests.onnx import graphs
from tests.onnx.graphs import encoded, node, value
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.model import read_model

WEIGHTS = {"w": np.float32([1, 2, 3])}
SHAPES = [(1, 2, 3), (4, 5, 3), (1, 2, 3)]
PROFILE = trtrun.Profile({"x": ((1, 1, 3), (2, 4, 3), (4, 8, 3))})
X, Y, W = value("x", ["n", "m", 3]), value("y", ["n", "m", 3]), value("w", [3])
NODES = [
    node("Add", "x w", "sum"),
    node("Shape", "sum", "shape"),
    node("Neg", "sum", "minus"),
    node("Reshape", "minus shape", "y"),
]


def odd(inputs=(X,), outputs=(Y,), nodes=NODES, **options):
    """y = -(x + w), by way of a shape that a stale declaration would spoil."""
    return encoded(nodes, inputs, outputs, WEIGHTS, **options)


def all_named(name):
    return [helper.make_node(n.op_type, n.input, n.output, name=name) for n in NODES]


def edited(edit):
    proto = onnx.load_from_string(odd())
    edit(proto)
    return proto.SerializeToString()


def stale_branches():
    """Both branches declare the one shape that the exporter traced."""
    body = helper.make_graph([node("Neg", "sum", "b")], "body", [], [value("b", [1, 2, 3])])
    nodes = [
        NODES[0],
        node("Size", "x", "size"),
        node("Cast", "size", "c", to=graphs.BOOL),
        node("If", "c", "y", then_branch=body, else_branch=body),
    ]
    return odd(nodes=nodes)


CUT_OFF = [node("NonZero", "y", "where"), node("Decode", "where anchors", "boxes", domain="acme")]
ZEROS = onnx.numpy_helper.from_array(np.zeros(3, np.float32), "w")
ODDITIES = {
    **{
        f"dims {dim!r}": odd([value("x", [dim, dim, 3])], [value("y", [dim, dim, 3])])
        for dim in (0, -1, None, "?", "None", "-1", "1", "size")
    },
    "no rank": odd([value("x", None)], [value("y", None)]),
    "weights as inputs, IR 3": odd([W, X], ir_version=3, opset=8),
    "weights as inputs, IR 7": odd([W, X]),
    "output left static": odd(outputs=[value("y", [1, 2, 3])]),
    "output of the wrong rank": odd(outputs=[value("y", [7])]),
    "output with no type": odd(outputs=[onnx.ValueInfoProto(name="y")]),
    "stale inner shapes": odd(value_info=[value("sum", [1, 2, 3]), value("minus", [9])]),
    "listed twice": odd([X, X], [Y, Y]),
    "one name for all nodes": odd(nodes=all_named("node")),
    "output of the wrong type": odd(outputs=[value("y", ["n", "m", 3], graphs.INT64)]),
    "nodes out of order": odd(nodes=NODES[::-1]),
    "a head that was cut off": odd(nodes=NODES + CUT_OFF),
    "stale shapes in branches": stale_branches(),
    "weights as inputs of another shape": odd([value("w", [5]), X], ir_version=3, opset=8),
    "a weight stored twice": edited(lambda proto: proto.graph.initializer.insert(0, ZEROS)),
    "a format version from the future": odd(ir_version=99),
    "an opset that nothing uses": edited(
        lambda proto: proto.opset_import.add(domain="ai.onnx.ml", version=99)
    ),
}


def check(path, data, option):
    path.write_bytes(data)
    with trtrun.Engine(path, profiles=[PROFILE], backend=option) as engine:
        assert [(info.name, info.shape) for info in engine.inputs] == [("x", (-1, -1, 3))]
        assert [(info.name, len(info.shape)) for info in engine.outputs] == [("y", 3)]
        assert engine.outputs[0].shape[:2] == (-1, -1)
        for seed, shape in enumerate(SHAPES):
            x = np.random.RandomState(seed).rand(*shape).astype(np.float32)
            y = engine.infer(x)["y"]
            assert (y.shape, y.dtype) == (shape, np.float32)
            np.testing.assert_allclose(y, -(x + WEIGHTS["w"]), rtol=1e-5)
    assert path.read_bytes() == data


@pytest.mark.parametrize("name", ODDITIES)
def test_each_oddity_on_the_cpu(name, tmp_path):
    check(tmp_path / "odd.onnx", ODDITIES[name], "cpu")


@pytest.mark.parametrize("name", ["no rank", "weights as inputs, IR 3"])
def test_oddities_that_change_what_a_parser_is_told(name, use_standin, tmp_path):
    use_standin("8.2")
    check(tmp_path / "odd.onnx", ODDITIES[name], "tensorrt")


def test_many_oddities_at_once(backend, tmp_path):
    x = value("x", [0, "?", 3])
    stale = [value("sum", [1, 2, 3])]
    outputs, nodes = [value("y", [1, 7], graphs.INT64)] * 2, CUT_OFF + all_named("node")[::-1]
    data = odd([W, x, x], outputs, nodes, value_info=stale, ir_version=99)
    check(tmp_path / "odd.onnx", data, backend.option)


def test_the_files_own_names_and_order_with_an_unused_and_a_passed_input(backend):
    nodes = [
        helper.make_node("Neg", ["in/x:0"], ["z caf\xe9"]),
        helper.make_node("Abs", ["in/x:0"], ["7"]),
    ]
    inputs = [value("unused", [2]), value("in/x:0", ["n"])]
    outputs = [value("7", ["n"]), value("in/x:0", ["n"]), value("z caf\xe9", ["n"])]
    data = encoded(nodes, inputs, outputs)
    with trtrun.Engine(data, shapes=[(3,)], backend=backend.option) as engine:
        assert [info.name for info in engine.inputs] == ["unused", "in/x:0"]
        assert [info.name for info in engine.outputs] == ["7", "in/x:0", "z caf\xe9"]
        assert list(engine.output_shapes((3,))) == ["7", "in/x:0", "z caf\xe9"]
        for x in np.float32([[1, -2, 3], [-4, 5, 6]]):
            results = engine.infer({"in/x:0": x, "unused": np.float32([0, 0])})
            assert [(name, y.tolist()) for name, y in results.items()] == [
                ("7", abs(x).tolist()),
                ("in/x:0", x.tolist()),
                ("z caf\xe9", (-x).tolist()),
            ]


def test_a_local_function_keeps_the_opsets_that_only_it_uses():
    inner = [node("Gelu", "a", "b", domain="com.microsoft")]
    opsets = [helper.make_opsetid(domain, 1) for domain in ("com.microsoft", "mine")]
    proto = graphs.model([node("F", "x", "y", domain="mine")], [X], [Y], ir_version=8)
    proto.functions.append(helper.make_function("mine", "F", ["a"], ["b"], inner, opsets[:1]))
    proto.opset_import.extend(opsets)
    prepared = onnx.load_from_string(prepare_for_parser(read_model(proto.SerializeToString()), []))
    assert list(prepared.opset_import) == list(proto.opset_import)


def test_external_weights_from_another_folder_and_after_a_change(
    use_standin, tmp_path, monkeypatch
):
    use_standin("8.2")
    path = graphs.with_external_weights(tmp_path)
    monkeypatch.chdir(tmp_path.parent)
    for weights in ([1, 2, 3], [4, 5, 6]):
        (tmp_path / "weights.bin").write_bytes(bytes(8) + np.float32(weights).tobytes())
        for option in ("cpu", "tensorrt"):
            with trtrun.Engine(path.relative_to(tmp_path.parent), backend=option) as engine:
                assert engine.infer(np.zeros((1, 3), np.float32))["y"].tolist() == [weights]
