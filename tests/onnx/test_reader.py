import json
import pickle
import struct
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.onnx import graphs
from tests.onnx.graphs import BOOL, INT64, encoded, node, value
from trtrun.errors import ModelError
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.model import read_model
from trtrun.onnx.sniff import is_onnx
from trtrun.onnx.wire import read_fields, write_field
from trtrun.profiles import Profile
from trtrun.shapes.planning import choose_profiles


def test_reads_what_the_onnx_package_reads(shared):
    paths = sorted(shared.glob("cases/*.onnx")) + sorted(shared.glob("models/*.onnx"))
    assert paths
    for path in paths:
        model, proto = read_model(path), onnx.load(str(path), load_external_data=False)
        weights = {tensor.name for tensor in proto.graph.initializer}
        declared = [v for v in (*proto.graph.input, *proto.graph.output) if v.name not in weights]
        assert [(info.name, info.shape) for info in model.inputs + model.outputs] == [
            (v.name, tuple(dim.dim_value or -1 for dim in v.type.tensor_type.shape.dim))
            for v in declared
        ]
        assert [(n.op_type, n.inputs, n.outputs) for n in model.nodes] == [
            (n.op_type, list(n.input), list(n.output)) for n in proto.graph.node
        ]
        assert [t.dims for t in model.graph.initializers] == [
            tuple(t.dims) for t in proto.graph.initializer
        ]
        assert model.opset == proto.opset_import[0].version
        assert model.metadata == {pair.key: pair.value for pair in proto.metadata_props}
        assert model.late_outputs == ({"indices"} if path.stem == "nonzero" else set())
        assert model.shape_inputs == ({"size"} if path.stem == "shape_input" else set())


def test_the_wire_format_round_trips():
    numbers = [0, 127, 128, -1, 2**63 - 1, -(2**63)]
    message = b"".join(write_field(300, n) for n in numbers) + write_field(2, "caf\xe9")
    fields = list(read_fields(message))
    assert [(f.number, f.integer) for f in fields[:-1]] == [(300, n) for n in numbers]
    assert fields[-1].text == "caf\xe9"
    repeated = write_field(1, 7) + write_field(1, b"\x03\xac\x02") + write_field(1, b"")
    assert [n for field in read_fields(repeated) for n in field.integers] == [7, 3, 300]


def test_weights_are_not_copied():
    weights = {"w": np.zeros(2_000_000, np.float32)}
    data = encoded([node("Add", "x w", "y")], [value("x", [1])], [value("y", None)], weights)
    read_model(data)
    tracemalloc.start()
    try:
        read_model(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(data) / 20


@pytest.mark.parametrize("dim", [0, -1, None, "", "?", "None", "-1", "224", "batch"])
def test_every_spelling_of_a_dynamic_dim(dim):
    model = read_model(graphs.relu([dim, 3]))
    assert model.inputs[0].shape == (-1, 3)
    assert model.dim_names["data"] == (dim if isinstance(dim, str) else "", "")


def test_a_scalar_differs_from_an_unknown_rank():
    scalar, unknown = read_model(graphs.relu([])), read_model(graphs.relu(None))
    assert (scalar.inputs[0].shape, scalar.unranked) == ((), set())
    assert unknown.unranked == {"data", "y"}


def flow(nodes, *extra_inputs):
    weights = {"zero": np.int64([0]), "one": np.int64(1)}
    inputs = [value("x", ["n", 4]), *extra_inputs]
    model = read_model(encoded(nodes, inputs, [value("y", None)], weights))
    return set(model.shape_inputs), "y" in model.late_outputs


def branch(*nodes):
    return helper.make_graph(nodes, "body", [], [value(nodes[-1].output[0], None)])


K = value("k", [1], INT64)
SHAPE, RELU = node("Shape", "x", "s"), branch(node("Relu", "x", "b"))
FLOWS = {
    "own shape": ([SHAPE, node("Reshape", "x s", "y")], [], (set(), False)),
    "indices": ([node("Gather", "x k", "y")], [K], (set(), False)),
    "topk": ([node("TopK", "x k", "y i")], [K], ({"k"}, False)),
    "arithmetic, nodes out of order": (
        [node("Tile", "x m", "y"), node("Mul", "k one", "m")], [K], ({"k"}, False),
    ),
    "shape of integers": (
        [node("Shape", "k", "s"), node("Expand", "x s", "y")], [K], (set(), False),
    ),
    "nonzero": ([node("NonZero", "x", "i"), node("Relu", "i", "y")], [], (set(), True)),
    "nonzero of a shape": (
        [SHAPE, node("ConstantOfShape", "s", "c"), node("NonZero", "c", "y")], [], (set(), False),
    ),
    "shape of a late tensor": (
        [node("Unique", "x", "u"), node("Shape", "u", "s"), node("Expand", "one s", "y")],
        [], (set(), True),
    ),
    "count of a late tensor": (
        [node("NonZero", "x", "u"), node("Shape", "u", "y")], [], (set(), False),
    ),
    "data as a slice's end": (
        [node("ArgMax", "x", "e"), node("Slice", "x zero e", "y")], [], (set(), True),
    ),
    "float scales": ([node("Upsample", "x f", "y")], [value("f", [2])], (set(), True)),
    "lengths per row": (
        [node("ReduceMax", "k", "m"), node("Range", "zero m one", "y")],
        [value("k", ["n"], INT64)], (set(), True),
    ),
    "branch on data": (
        [node("If", "c", "y", then_branch=RELU, else_branch=RELU)],
        [value("c", [], BOOL)], (set(), True),
    ),
    "branch on a shape": (
        [SHAPE, node("Equal", "s one", "c"), node("If", "c", "y", then_branch=RELU)],
        [], (set(), False),
    ),
    "late inside a branch": (
        [node("If", "one", "y", then_branch=branch(node("NonZero", "x", "b")))], [], (set(), True),
    ),
    "shape tensor inside a branch": (
        [node("If", "one", "y", then_branch=branch(node("Tile", "x k", "b")))], [K], ({"k"}, False),
    ),
    "loop": ([node("Loop", "one", "y", body=RELU)], [], (set(), True)),
    "unknown operator": ([node("Mystery", "x", "y", domain="acme")], [], (set(), True)),
    "plugin": ([node("EfficientNMS_TRT", "x", "y", domain="TRT")], [], (set(), False)),
}  # fmt: skip


@pytest.mark.parametrize("name", FLOWS)
def test_shape_tensors_and_late_outputs(name):
    nodes, inputs, expected = FLOWS[name]
    assert flow(nodes, *inputs) == expected


@pytest.mark.parametrize(
    ("nodes", "dtype"),
    [
        ([node("Relu", "x", "y")], "float32"),
        ([node("ArgMax", "x", "i"), node("Abs", "i", "y")], "int64"),
        ([node("Less", "x x", "y")], "bool"),
        ([node("Less", "x x", "c"), node("Where", "c x x", "y")], "float32"),
        ([node("Cast", "x", "y", to=TensorProto.FLOAT16)], "float16"),
        ([node("MaxPool", "x", "p y")], "int64"),
    ],
)
def test_an_output_with_no_type_or_a_wrong_one_gets_the_computed_type(nodes, dtype):
    for output in (onnx.ValueInfoProto(name="y"), value("y", [2], TensorProto.INT32)):
        assert read_model(encoded(nodes, [value("x", [2])], [output])).outputs[0].dtype == dtype


@pytest.mark.parametrize("op_type", ["EfficientNMS_TRT", "MatMulInteger", "Multinomial"])
def test_a_declared_type_stays_where_the_graph_does_not_settle_it(op_type):
    nodes = [node(op_type, "x", "count"), node("Identity", "count", "y")]
    data = encoded(nodes, [value("x", [2])], [value("y", [2], TensorProto.INT32)])
    assert read_model(data).outputs[0].dtype == "int32"


def test_nodes_are_those_needed_in_running_order_and_named_by_their_place_in_the_file():
    inner = branch(node("Relu", "late", "local"), node("Neg", "local", "b"))
    nodes = [
        node("Abs", "x", "first"),
        node("If", "first", "y", then_branch=inner, else_branch=inner),
        node("Tile", "x k", "local"),
        node("Neg", "x", "late"),
    ]
    model = read_model(encoded(nodes, [value("x", [1]), K], [value("y", [1])]))
    assert [n.name for n in model.nodes] == ["Abs_0", "Neg_3", "If_1"]
    assert not model.shape_inputs


def test_a_long_chain_written_backwards():
    nodes = [node("Neg", f"t{index}", f"t{index + 1}") for index in range(3000)]
    model = read_model(encoded(nodes[::-1], [value("t0", [1])], [value("t3000", [1])]))
    assert [n.inputs for n in model.nodes] == [list(n.input) for n in nodes]


def sequence_output():
    output = onnx.ValueInfoProto(name="y")
    output.type.sequence_type.elem_type.tensor_type.elem_type = 1
    return encoded([node("SequenceConstruct", "x", "y")], [value("x", [1])], [output])


def identity(inputs, outputs):
    return encoded([node("Identity", "x", "y", name="copy")], inputs, outputs)


X, Y = value("x", [1]), value("y", [1])
REFUSED = {
    "it is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "a web page": b"\n\n<!DOCTYPE html>\n<html>",
    "a zip archive": b"PK\x03\x04" + bytes(40),
    "a pickle": pickle.dumps({"weights": [1]}, 2),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(40),
    "a TensorRT plan": b"ftrt" + bytes(40),
    r"is not an ONNX model\.": b": a line of text\n" * 20,
    r"damaged.*ends \d+ bytes early": graphs.relu([1])[:-20],
    "damaged.*no opset": graphs.relu([1])[:-6],
    "output 'y'.* is a sequence": sequence_output(),
    "input 'x'.* has type string": identity([value("x", [1], TensorProto.STRING)], [Y]),
    "declares output 'z', but no node": identity([X], [value("z", [1])]),
    "node 'copy'.* reads 'x'": identity([value("renamed", [1])], [Y]),
    "node 'Neg_0'.* depends on its own result": encoded(
        [node("Neg", "a", "y"), node("Add", "x y", "a")], [X], [Y]
    ),
    "'y'.* both from node 'Neg_0' and from node 'Relu_1'": encoded(
        [node("Neg", "x", "y"), node("Relu", "y", "y")], [X], [Y]
    ),
    "'x'.* both from node 'Neg_0' and from an input": encoded(
        [node("Neg", "x", "x"), node("Relu", "x", "y")], [X], [Y]
    ),
    "has no outputs": identity([X], []),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_no_usable_model_is_named(message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(REFUSED[message])
    with pytest.raises(ModelError, match=message) as caught:
        read_model(tmp_path / "m.onnx")
    assert "m.onnx" in str(caught.value)


def test_a_missing_file_a_folder_and_a_wrong_type(tmp_path):
    for source, message in (
        (tmp_path / "no.onnx", "No such"),
        (tmp_path, "is a folder"),
        (3, "int"),
    ):
        with pytest.raises(ModelError, match=message):
            read_model(source)


def test_no_length_of_ultralytics_metadata_makes_a_plan_look_like_onnx():
    for length in range(2, 1200):
        text = json.dumps({"a": "b" * length}).encode()
        assert not is_onnx(struct.pack("<i", len(text)) + text + b"ftrt" + b"\x08:" * 40)


def test_external_weights_are_found_and_hashed(tmp_path):
    model = read_model(graphs.with_external_weights(tmp_path))
    assert model.external_files == (tmp_path / "weights.bin",)
    inlined = onnx.load_from_string(prepare_for_parser(model, [], inline_weights=True))
    assert onnx.numpy_helper.to_array(inlined.graph.initializer[0]).tolist() == [1, 2, 3]
    before = model.digest()
    assert read_model(model.path).digest() == before
    (tmp_path / "weights.bin").write_bytes(bytes(20))
    assert model.digest() != before
    with pytest.raises(ModelError, match="Pass the model's path"):
        read_model(model.data)


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [
        ("gone.bin", 8, "'gone.bin', which is missing"),
        ("../weights.bin", 8, "outside its own folder"),
        ("{folder}/weights.bin", 8, "outside its own folder"),
        ("weights.bin", 9, "has 20 bytes of the 21"),
        ("weights.bin", -4, "no byte count"),
    ],
)
def test_bad_external_weights(tmp_path, location, offset, message):
    path = graphs.with_external_weights(tmp_path, location.format(folder=tmp_path), offset)
    with pytest.raises(ModelError, match=message):
        read_model(path)


def prepared_dims(data, **request):
    model = read_model(data)
    proto = onnx.load_from_string(prepare_for_parser(model, choose_profiles(model, **request)))
    shapes = [info.type.tensor_type.shape for info in proto.graph.input]
    return [[dim.dim_param or dim.dim_value for dim in shape.dim] for shape in shapes]


def test_a_dim_that_is_the_same_in_every_profile_is_pinned():
    data = graphs.relu(["n", "c", "h", "w"])
    assert prepared_dims(data, shapes=[(1, 3, 8, 9), (1, 3, 9, 8)]) == [[1, 3, "h", "w"]]


@pytest.mark.parametrize(
    ("name", "other_max", "stays_shared"),
    [
        ("steps", 9, True),
        ("steps", 5, False),
        ("?", 9, False),
        ("None", 9, False),
        ("-1", 9, False),
    ],
)
def test_a_name_promises_equal_dims_only_where_it_can(name, other_max, stays_shared):
    data = graphs.two_inputs("Concat", [name], [name], axis=0)
    profile = Profile({"a": ([1], [2], [9]), "b": ([1], [2], [other_max])})
    first, second = prepared_dims(data, profiles=profile)
    assert (first == second) == stays_shared


def test_one_name_on_two_axes_of_an_input_promises_nothing():
    [[height, width]] = prepared_dims(graphs.relu(["size", "size"]), shapes=[(2, 2), (3, 3)])
    assert height != width
