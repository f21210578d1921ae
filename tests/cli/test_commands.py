import json
import os
import struct

import numpy as np
import pytest
from onnx import helper

import trtrun
from tests.onnx import graphs
from tests.onnx.graphs import value

RELU_OF_X = [0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5]


@pytest.fixture
def run(folder, run_cli):
    return lambda line: run_cli("run", "--backend", "cpu", *line.split())


def test_inspect_shows_dynamic_dims_and_a_flag_that_works(folder, run_cli, no_tensorrt):
    (folder / "resize.onnx").write_bytes(graphs.resize())
    code, out, _ = run_cli("inspect", "resize.onnx")
    assert code == 0
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "image float32 1 x 3 x h x w dynamic: h (axis 2), w (axis 3)" in lines
    assert "size int64 2 shape tensor: its values decide a shape" in lines
    advised = out.split("--shape ")[1].split(")")[0]
    assert run_cli("build", "resize.onnx", "--shape", advised, "--save-profiles", "p")[0] == 0
    report = json.loads(run_cli("inspect", "relu.onnx", "--json")[1])
    assert (report["kind"], report["opset"], report["profiles"]) == ("onnx", 13, [])
    assert report["inputs"][0]["shape"] == [-1, 3, -1, -1]
    assert report["inputs"][0]["dim_names"] == ["batch", "", "h", "w"]


def test_a_plan_is_built_inspected_and_run(standin, folder, run_cli):
    shapes = ["--shape", "1x3x2x2", "--shape", "1..4x3x2x2"]
    assert run_cli("build", "relu.onnx", *shapes, "-o", "relu.engine")[0] == 0
    report = json.loads(run_cli("inspect", "--loadEngine=relu.engine", "--json")[1])
    assert (report["kind"], report["inputs"][0]["shape"]) == ("plan", [-1, 3, 2, 2])
    assert report["profiles"][0] == {"shapes": {"data": [1, 3, 2, 2]}}
    assert report["profiles"][-1]["shapes"]["data"]["max"] == [4, 3, 2, 2]
    assert run_cli("run", "--loadEngine=relu.engine", "x.npy", "-o", "y.npy")[0] == 0
    assert np.load("y.npy").ravel().tolist() == RELU_OF_X
    assert not any(standin.live().values())


def test_inspect_shows_output_dims_over_all_profiles(standin, folder, run_cli):
    shapes = ["--shape", "1x3x2x2", "--shape", "1x3x2x4"]
    assert run_cli("build", "relu.onnx", *shapes, "-o", "relu.engine")[0] == 0
    report = json.loads(run_cli("inspect", "relu.engine", "--json")[1])
    assert report["outputs"][0]["shape"] == [1, 3, 2, -1]
    assert "no output 'z'" in run_cli("run", "relu.engine", "x.npy", "-o", "z=y.npy")[2]


def test_a_plan_that_cannot_be_loaded_still_shows_its_header(folder, run_cli, no_tensorrt):
    metadata = json.dumps({"task": "detect"}).encode()
    header = b"ftrt" + bytes(20) + bytes([10, 3, 0, 30]) + bytes(100)
    (folder / "y.engine").write_bytes(struct.pack("<i", len(metadata)) + metadata + header)
    code, out, err = run_cli("inspect", "y.engine")
    assert code == 2
    assert "TensorRT 10.3.0.30" in out
    assert "task  detect" in out
    assert "cannot be read here" in err


def test_run_takes_its_shape_from_the_input(run):
    code, out, _ = run("relu.onnx -o y.npy x.npy --json")
    assert (code, np.load("y.npy").ravel().tolist()) == (0, RELU_OF_X)
    [row] = json.loads(out)["outputs"]
    assert (row["shape"], row["min"], row["max"], row["mean"]) == ([1, 3, 2, 2], 0, 5, 1.25)


def test_run_takes_a_shape_tensors_values_from_the_input(run, folder):
    (folder / "resize.onnx").write_bytes(graphs.resize())
    np.save("size.npy", np.int64([4, 6]))
    assert run("resize.onnx image=x.npy -i size=size.npy -o y.npy")[0] == 0
    assert np.load("y.npy").shape == (1, 3, 4, 6)


def test_run_with_awkward_names(run, folder):
    names = ["file", "allow_pickle", "/head/Conv:0", "a=b"]
    nodes = [helper.make_node("Neg", ["in=:/0"], [name]) for name in names]
    model = graphs.encoded(nodes, [value("in=:/0", ["n"])], [value(name, None) for name in names])
    (folder / "m.onnx").write_bytes(model)
    np.save("lr=1.npy", np.float64([1, np.inf]))
    for given in ("lr=1.npy", "in=:/0=lr=1.npy"):
        code, out, err = run(f"m.onnx {given} -o all.npz -o a=b=one.npy")
        assert (code, out.count("1 NaN or Inf")) == (0, 4), err
        with np.load("all.npz") as saved:
            assert [(n, y.tolist()) for n, y in saved.items()] == [
                (n, [-1, -np.inf]) for n in names
            ]
        assert np.load("one.npy").tolist() == [-1, -np.inf]
    assert "can hold one array" in run("m.onnx lr=1.npy -o all.npy")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("relu.onnx", "no input is given"),
        ("relu.onnx absent.npy", "absent.npy"),
        ("relu.onnx pickled.npy", "pickled.npy"),
        ("relu.onnx pair.onnx", "pair.onnx"),
        ("relu.onnx pixels.npy", "is uint8, but the model takes float32"),
        ("relu.onnx image=x.npy", "image"),
        ("relu.onnx data=x.npy data=x.npy", "given twice"),
        ("relu.onnx x.npy --shape 2x3x2x2", "is 1x3x2x2, but the profiles take 2x3x2x2"),
        ("pair.onnx x.npy x.npy", "so name it"),
        ("pair.onnx a=x.npy", "'b'"),
        ("relu.onnx x.npy -o x.npy", "would replace x.npy"),
        ("relu.onnx x.npy -o link.npy", "would replace x.npy"),
        ("relu.onnx x.npy -o relu.onnx", "would replace relu.onnx"),
        ("relu.onnx x.npy -o y.txt", "ends in neither"),
        ("relu.onnx x.npy -o z=y.npy", "no output 'z'"),
    ],
)
def test_run_names_a_mistake_and_writes_nothing(line, message, run, folder):
    np.save("pickled.npy", np.array([{}], object))
    np.save("pixels.npy", np.zeros((1, 3, 2, 2), np.uint8))
    os.symlink("x.npy", "link.npy")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, _, err = run(line)
    assert code == 2
    assert message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_tuned_profiles_serve_the_recorded_traffic_as_promised(use_standin, folder, run_cli):
    use_standin("10.3")
    calls = [(1, 3, 8, 16)] * 12 + [(1, 3, 16, 8)] * 6 + [(2, 3, 4, 4), (1, 3, 20, 20)]
    wide = trtrun.Profile({"data": ((1, 3, 1, 1), (1, 3, 8, 8), (4, 3, 64, 64))})
    with trtrun.Engine("relu.onnx", profiles=[wide]) as engine:
        for shape in calls:
            engine.infer(np.ones(shape, np.float32))
        engine.save_traffic("traffic.json")

    code, out, _ = run_cli("tune", "traffic.json", "--contexts", "3", "-o", "p.json")
    assert (code, "Exact profiles serve 90.0% of 20 calls." in out) == (0, True)
    report = json.loads(run_cli("tune", "traffic.json", "--contexts=3", "--json")[1])
    assert [row["share"] for row in report["profiles"]] == [0.6, 0.3, 0.1]
    limits = {"max_contexts": 3, "memory_limit": report["bytes"]}
    with trtrun.Engine("relu.onnx", profiles="p.json", **limits) as engine:
        served = []
        for shape in calls:
            assert engine.infer(np.ones(shape, np.float32))["y"].shape == shape
            served.append(engine.stats().last_call.profile)
    assert served == [0] * 12 + [1] * 6 + [2] * 2
    assert "would replace" in run_cli("tune", "traffic.json", "-o", "traffic.json")[2]
    assert "Raise the limit" in run_cli("tune", "traffic.json", "--memory-limit", "100")[2]


def test_a_misplaced_array_file_is_given_its_flag(folder, run, run_cli):
    (folder / "resize.onnx").write_bytes(graphs.resize())
    for name in ("a.npy", "b.npy"):
        np.save(str(folder / name), np.zeros(1))
    assert "-i a.npy" in run_cli("verify", "resize.onnx", "a.npy")[2]
    assert "takes -o" in run("resize.onnx a.npy b.npy")[2]
