"""What all networks share: sizes, batches, plans, threads and memory."""

import inspect
import json
import pydoc
import re
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, save_model
from tests.vision.helpers import RAW, brightest, noise, open_net, planted, stripes, with_metadata
from trtrun.onnx.model import Model
from trtrun.support import board
from trtrun.vision import (
    DepthNet,
    DetectNet,
    ImageNet,
    Network,
    SegNet,
    Tracker,
    VideoOutput,
    VideoSource,
)

CPU = Backend("cpu")
ORDERS = [(0, 1, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0), (1, 0, 2)]
RANGE = trtrun.Profile({"x": ((1, 3, 12, 12), (1, 3, 24, 48), (1, 3, 96, 96))})


def calls(net):
    rows = net.engine.stats().shapes
    return {next(iter(row.shapes.values())): row.calls for row in rows if row.calls}


def assert_segments(net, scenes):
    results = net.segment([image for image, _ in scenes])
    assert len(results) == len(scenes)
    for result, (image, classes) in zip(results, scenes):
        assert np.array_equal(result.classes, classes)
        assert np.array_equal(result.overlay(alpha=0), image)


def test_each_frame_gets_the_closest_size_and_lists_are_batched(backend, tmp_path):
    options = {"sizes": [(24, 48), (48, 24)], "max_batch": 2}
    net = open_net(SegNet, brightest(tmp_path), backend, **options, **RAW)
    shapes = [(20, 60), (90, 30), (30, 90), (9, 12)]
    assert_segments(net, [stripes(*shape, order) for shape, order in zip(shapes, ORDERS)])
    assert calls(net) == {(2, 3, 24, 48): 1, (1, 3, 24, 48): 1, (1, 3, 48, 24): 1}
    assert list(net.timings) == ["preprocess", "network", "postprocess"]
    assert min(net.timings.values()) > 0


class LeftColor(Network):
    """The smallest task: the colour of the top left cell."""

    def configure(self, outputs):
        self.shapes = {size: infos["y"].shape for size, infos in outputs.items()}
        return RAW

    def decode(self, outputs, placement):
        return outputs["y"][:, :, 0, 0].round().tolist(), placement.frame


def test_a_task_supplies_only_configure_and_decode(backend, tmp_path):
    with open_net(LeftColor, brightest(tmp_path), backend, sizes=[(24, 48)], max_batch=2) as net:
        assert net.shapes == {(24, 48): (1, 3, 6, 12)}
        red, blue = stripes(20, 60)[0], stripes(30, 90, (2, 0, 1))[0]
        expected = [([[200, 0, 0]], (20, 60)), ([[0, 0, 200]], (30, 90))]
        assert net.run([red, blue]) == expected
        assert net.run(blue) == expected[1]


def test_a_task_never_decodes_nan(backend, tmp_path):
    model = planted(tmp_path, (8, 8), {"y": np.full((1, 3, 2, 2), np.nan, "f")})
    with open_net(LeftColor, model, backend) as net, pytest.raises(trtrun.ModelError, match="NaN"):
        net.run(noise(8, 8))


def test_what_configure_returns_is_checked_like_arguments(tmp_path):
    def opened(settings):
        task = type("Task", (LeftColor,), {"configure": lambda self, outputs: settings})
        return open_net(task, brightest(tmp_path), CPU, sizes=[(24, 24)])

    for slip, message in [({"means": 0}, "any of mean, std"), ({"resize": "pad"}, "'letterbox'")]:
        with pytest.raises(trtrun.InputError, match=message):
            opened(slip)
    assert opened({**RAW, "crop": 1}).run(stripes(20, 90)[0])[0] == [[0, 200, 0]]


class FrameSizes(Network):
    _extra_inputs = {"sizes": lambda placement: placement.frame}  # noqa: RUF012

    def configure(self, outputs):
        return RAW

    def decode(self, outputs, placement):
        return outputs["y"][0].tolist()


def adding_its_sizes(folder, batch, count=2):
    """Gives an integer input, which comes before the image, plus the image's brightest value."""
    nodes = [
        node("ReduceMax", ["x"], ["brightest"], axes=[1, 2, 3]),
        node("Flatten", ["brightest"], ["column"]),
        node("Cast", ["sizes"], ["floats"], to=1),
        node("Add", ["floats", "column"], ["y"]),
    ]
    inputs = {"sizes": (np.int64, [batch, count]), "x": [batch, 3, "H", "W"]}
    return save_model(folder / "two.onnx", nodes, inputs, {"y": [batch, count]})


@pytest.mark.parametrize("batch, options", [("N", {"max_batch": 2}), (2, {"memory": "mapped"})])
def test_a_task_feeds_inputs_beside_the_image(backend, tmp_path, batch, options):
    model = adding_its_sizes(tmp_path, batch)
    with open_net(FrameSizes, model, backend, sizes=[(8, 8)], **options) as net:
        images = [np.full((10 * n, 20 * n, 3), n, np.uint8) for n in (1, 2, 3)]
        assert net.run(images) == [[11, 21], [22, 42], [33, 63]]


def test_inputs_that_a_task_cannot_feed(tmp_path):
    with pytest.raises(trtrun.ModelError, match="the inputs 'sizes', 'x'"):
        open_net(LeftColor, adding_its_sizes(tmp_path, 1), CPU, sizes=[(8, 8)])
    with pytest.raises(trtrun.ModelError, match="'sizes' is 1x3"):
        open_net(FrameSizes, adding_its_sizes(tmp_path, 1, 3), CPU, sizes=[(8, 8)]).warmup()


def test_labels_are_counted_against_the_models_own_names(tmp_path, caplog):
    model = planted(tmp_path, (8, 8), {"y": np.zeros((1, 8, 8), np.int32)})
    open_net(Network, model, CPU, labels=["", "a", "b"], **RAW)
    assert "no name for class 0" in caplog.text
    with_metadata(model, {"names": "{0: 'ant', 1: 'bee'}"})
    for kind in (Network, SegNet):
        assert open_net(kind, model, CPU).labels == ["ant", "bee"]
        assert open_net(kind, model, CPU, labels=["", "a", "b"]).labels == ["a", "b"]
        with pytest.raises(trtrun.InputError, match="has 3 names, but the model has 2"):
            open_net(kind, model, CPU, labels=list("abc"))


def test_of_equal_aspects_the_nearer_area_wins(tmp_path):
    net = open_net(SegNet, brightest(tmp_path), CPU, sizes=[(12, 24), (48, 96)])
    net.segment([noise(10, 20), noise(100, 200), noise(200, 400)])
    assert calls(net) == {(1, 3, 12, 24): 1, (1, 3, 48, 96): 2}


def test_a_fixed_batch_is_filled_up(backend, tmp_path):
    net = open_net(SegNet, brightest(tmp_path, (3, 3, 24, 48)), backend, **RAW)
    assert_segments(net, [stripes(20, 60, order) for order in ORDERS[:4]])
    assert calls(net) == {(3, 3, 24, 48): 2}


def test_an_output_that_does_not_follow_the_batch_gets_one_image_a_run(backend, tmp_path):
    nodes, dims = [node("ReduceMax", ["x"], ["y"], axes=[0])], [3, 6, 9]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": ["N", *dims]}, {"y": [1, *dims]})
    net = open_net(SegNet, model, backend, max_batch=2, **RAW)
    assert_segments(net, [stripes(6, 9, order) for order in ORDERS[:2]])
    assert calls(net) == {(1, *dims): 2}


def test_batch_wait_warns_where_it_has_no_effect(backend, tmp_path, caplog):
    model, options = brightest(tmp_path), {"sizes": [(24, 48)], "max_batch": 2, **RAW}
    open_net(SegNet, model, backend, **options).close()
    assert "batch_wait" not in caplog.text
    with open_net(SegNet, model, backend, batch_wait=0, **options) as net:
        assert_segments(net, [stripes(20, 60)])
        assert ("batch_wait= has no effect on SegNet" in caplog.text) == net.uses_kernels


def returning_its_input(path):
    model = onnx.load(str(path))
    model.graph.output.insert(0, model.graph.input[0])
    return model.SerializeToString()


def test_an_input_that_is_returned_too_is_passed_over(backend, tmp_path):
    model = returning_its_input(brightest(tmp_path, (1, 3, 24, 48)))
    with open_net(SegNet, model, backend, **RAW) as net:
        assert_segments(net, [stripes(20, 60)])
    with pytest.raises(trtrun.InputError, match="the model computes y"):
        open_net(SegNet, model, backend, output_names=["x"])
    model = returning_its_input(planted(tmp_path, (8, 8), {"y": np.float32([[1, 2]])}))
    with open_net(ImageNet, model, backend) as net:
        assert net.classify(noise(8, 8))[0].class_id == 1
    boxes = {"output0": np.float32([[[1, 2, 3, 4, 1, 0]]])}
    with open_net(DetectNet, returning_its_input(planted(tmp_path, (8, 8), boxes)), backend) as net:
        assert [found[3:] for found in net.detect(noise(8, 8))] == [(1, 2, 3, 4)]


def test_a_model_that_only_returns_its_input(tmp_path):
    dims = {"x": [1, 3, 8, 8]}
    with pytest.raises(trtrun.ModelError, match="only returns its input"):
        open_net(SegNet, save_model(tmp_path / "m.onnx", [], dims, dims), CPU)


def test_where_sizes_come_from(tmp_path):
    model = brightest(tmp_path)
    with pytest.raises(trtrun.ShapeError, match=r"\?x3x\?x\?.*sizes=\[\(512, 512\)\]"):
        open_net(SegNet, model, CPU)
    assert open_net(SegNet, model, CPU, sizes=(8, 16)).sizes == [(8, 16)]
    assert open_net(SegNet, model.read_bytes(), CPU, shapes=[(1, 3, 8, 12)]).sizes == [(8, 12)]
    assert open_net(SegNet, model, CPU, profiles=[RANGE]).sizes == [(24, 48)]
    assert open_net(SegNet, with_metadata(model, {"imgsz": "[32, 64]"}), CPU).sizes == [(32, 64)]


@pytest.mark.parametrize("as_bytes", [False, True])
def test_the_onnx_file_is_parsed_once(backend, tmp_path, monkeypatch, as_bytes):
    path, parse, parsed = brightest(tmp_path), Model.__init__, []
    data = path.read_bytes()

    def record(model, data, *where):
        parsed.append(data)
        parse(model, data, *where)

    monkeypatch.setattr(Model, "__init__", record)
    open_net(SegNet, data if as_bytes else path, backend, sizes=[(24, 48)], **RAW).close()
    assert parsed.count(data) == 1


def test_a_size_that_the_network_cannot_halve(backend, shared):
    with pytest.raises(trtrun.Error, match="multiples of"):
        open_net(SegNet, shared / "cases" / "multiple_of_32.onnx", backend, sizes=[(100, 100)])


def test_ready_plans(standin, tmp_path, caplog, cache_folder, monkeypatch):
    monkeypatch.setattr("trtrun.building.recipe.network_name", lambda *_: "from trtexec")
    plan = tmp_path / "m.engine"
    plan.write_bytes(trtrun.build(brightest(tmp_path), profiles=[RANGE]))
    for sizes, used in [(None, (24, 48)), ([(36, 60)], (36, 60))]:
        with SegNet(plan, sizes=sizes, **RAW) as net:
            net.warmup()
            misses = net.engine.stats().misses
            assert_segments(net, [stripes(20, 60)])
            assert net.sizes == [used] and net.engine.stats().misses == misses
    with pytest.raises(trtrun.ShapeError, match=r"sizes holds \(100, 100\).*12\.\.96"):
        SegNet(plan, sizes=[(100, 100)])
    assert "ImageNet's" not in caplog.text
    SegNet(plan).close()
    assert "ImageNet's" in caplog.text
    assert not any(standin.live().values())


def test_an_ultralytics_plan_brings_its_labels(standin, tmp_path):
    plan = tmp_path / "m.engine"
    trtrun.build(planted(tmp_path, (32, 32), {"output0": np.zeros((1, 6, 21), "f")}), plan)
    prefix = json.dumps({"author": "Ultralytics", "names": {0: "ant", 1: "bee"}}).encode()
    with DetectNet(struct.pack("<i", len(prefix)) + prefix + plan.read_bytes()) as net:
        assert (net.decoder, net.labels) == ("yolov8", ["ant", "bee"])


def test_a_jetson_defaults_to_fp16(use_standin, tmp_path, monkeypatch):
    use_standin("8.2", integrated=True, sm=(5, 3))
    model = planted(tmp_path, (8, 8), {"y": np.float32([[1, 2]])})
    assert ImageNet(model).engine.precision == "fp32"
    monkeypatch.setattr(board, "is_jetson", lambda: True)
    assert ImageNet(model).engine.precision == "fp16"
    assert ImageNet(model, precision="fp32").engine.precision == "fp32"
    assert ImageNet(model, backend="cpu").classify(noise(8, 8))[0].class_id == 1


def test_threads(backend, tmp_path):
    net = open_net(SegNet, brightest(tmp_path), backend, sizes=[(24, 48)], streams=2, **RAW)

    def work(index):
        for step in range(6):
            assert_segments(net, [stripes(10 + step, 60, ORDERS[(index + step) % 5])] * 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sum(calls(net).values()) == 48


@pytest.mark.parametrize(
    "options", [{"integrated": True}, {"driver": "cuda-python"}, {"sm": (8, 7)}], ids=str
)
def test_memory_is_bounded_and_freed(use_standin, tmp_path, options):
    standin = use_standin("10.3", **options)
    net = SegNet(brightest(tmp_path), sizes=[(24, 48)], **RAW)
    largest = stripes(200, 240)
    assert_segments(net, [largest] * 2)
    held = standin.live(), standin.device_bytes
    kept = [net.segment(stripes(height, 60)[0]) for height in range(10, 200, 19)]
    held[0]["host_allocations"] += 1  # two results keep a pinned block; the rest share one
    assert (standin.live(), standin.device_bytes) == held
    net.close()
    net.close()
    assert np.array_equal(kept[0].classes, stripes(10, 60)[1])
    assert np.array_equal(kept[-1].overlay(alpha=0), stripes(181, 60)[0])
    del kept[:2]
    assert not any(standin.live().values()) and not standin.kernel_modules.loaded
    with pytest.raises(trtrun.Error, match="closed"):
        net.segment(largest[0])


def test_a_failed_constructor_frees_the_engine(standin, tmp_path):
    with pytest.raises(trtrun.InputError) as failure:
        SegNet(brightest(tmp_path), sizes=[(24, 48)], labels=["one"])
    assert failure.traceback and not any(standin.live().values())


@pytest.mark.parametrize(
    "point", ["allocate", "allocate_host", "upload", "download", "synchronize"]
)
def test_a_failed_call_leaves_the_network_usable(use_standin, tmp_path, point):
    standin = use_standin("10.3")
    net = SegNet(brightest(tmp_path), sizes=[(24, 48)], **RAW)
    net.warmup()
    standin.fail(point)
    with pytest.raises(trtrun.DeviceError):
        net.segment(stripes(200, 240)[0])
    assert_segments(net, [stripes(200, 240)])
    net.close()
    assert not any(standin.live().values())


def test_a_call_waits_once_and_compiles_nothing(standin, tmp_path):
    net = SegNet(brightest(tmp_path), sizes=[(24, 48)], **RAW)
    net.warmup()
    compiled = standin.calls["nvrtcCompileProgram"], standin.calls["cuModuleLoadData"]
    second_wait = standin.fail("synchronize", nth=4)
    for order in ORDERS[:3]:
        result = net.segment(stripes(20, 60, order)[0])
    assert not second_wait.fired and second_wait.remaining == 1
    second_wait.cancel()
    assert result.classes[0, 0] == 1
    assert compiled == (standin.calls["nvrtcCompileProgram"], standin.calls["cuModuleLoadData"])


def test_a_frame_lost_at_close_is_an_error_and_not_a_stale_read(use_standin, tmp_path):
    standin = use_standin("10.3")
    net = SegNet(brightest(tmp_path), sizes=[(24, 48)], **RAW)
    image, classes = stripes(20, 60)
    result = net.segment(image)
    standin.fail("download")
    with pytest.raises(trtrun.DeviceError):
        net.close()
    assert standin.device_bytes == 0 and np.array_equal(result.classes, classes)
    with pytest.raises(trtrun.DeviceError, match="lost this frame"):
        result.overlay()


@pytest.mark.parametrize(
    "kind", [SegNet, DetectNet, ImageNet, DepthNet, Network, Tracker, VideoSource, VideoOutput]
)
def test_help_describes_every_argument(kind):
    text = pydoc.plain(pydoc.render_doc(kind))
    described = re.findall(r"^ \| +(\w+): ", text, re.MULTILINE)
    assert set(inspect.signature(kind).parameters) <= set(described)
