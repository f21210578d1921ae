"""fp16, keep_fp32 and int8."""

import itertools
import os
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, WIDE, noise, normalizer
from tests.models import node, save_model
from trtrun.backends.cpu import open_session
from trtrun.building import calibration

pytestmark = pytest.mark.usefixtures("jobs")
TABLE = b"TRT-8201-EntropyCalibration2\nx: 3c010a14\ny: 3c010204\n"


def _needs_the_converter():
    if sys.version_info < (3, 8):
        pytest.skip("no strongly typed TensorRT exists for this Python's ONNX Runtime")


@pytest.mark.parametrize("version", ["8.0", "8.2", "10.3", "11", "rtx"])
def test_verify_names_the_overflow_and_keep_fp32_mends_it(use_standin, tmp_path, version):
    if version in ("11", "rtx"):
        _needs_the_converter()
    use_standin(version)
    model, large = normalizer(tmp_path), noise((1, 4), 300, 1000)
    with trtrun.Engine(model, precision="fp16") as engine:
        assert [info.dtype for info in engine.inputs + engine.outputs] == [np.float32] * 2
        report = trtrun.verify(engine, model, large)
        assert not report.ok
        assert "node 'square' (Mul) is the first" in str(report)
        assert report.keep_fp32 == ("square", "average", "root")
        assert not trtrun.verify(engine, model, input_range=(300, 1000))
        unaware = trtrun.verify(engine, model)
        assert unaware.ok and unaware.keep_fp32 == report.keep_fp32
        assert "inputs up to 1000" in str(unaware)
    for kept in (report.keep_fp32, ["Mul", "av*", "root"]):
        with trtrun.Engine(model, precision="fp16", keep_fp32=kept) as engine:
            assert trtrun.verify(engine, model, large).ok
            assert trtrun.verify(engine, model).notes == ()


def _converted(path, keep=()):
    _needs_the_converter()
    from trtrun.onnx.half import to_fp16

    data = to_fp16(path.read_bytes(), keep)
    onnx.checker.check_model(onnx.load_model_from_string(data))
    return onnx.load_model_from_string(data).graph, open_session(data)


def test_a_converter_that_repeats_its_casts(tmp_path, monkeypatch):
    _needs_the_converter()
    from trtrun.onnx.half import float16

    def as_in_onnxruntime_1_30(model, convert=float16.convert_float_to_float16, **options):
        model = convert(model, **options)
        model.graph.node.extend([n for n in model.graph.node if n.op_type == "Cast"])
        return model

    monkeypatch.setattr(float16, "convert_float_to_float16", as_in_onnxruntime_1_30)
    graph, _ = _converted(normalizer(tmp_path), keep=["square"])
    outputs = [name for n in graph.node for name in n.output]
    assert len(outputs) == len(set(outputs))


def test_conversion_keeps_sizes_exact(tmp_path):
    third = numpy_helper.from_array(np.float32([1, 1, 1, 1 / 3]))
    nodes = [
        node("Constant", [], ["third"], name="third", value=third),
        node("Resize", ["x", "", "third"], ["small"], name="shrink"),
        node("Shape", ["x"], ["shape"], name="shape"),
        node("Cast", ["shape"], ["real"], name="real", to=1),
        node("Mul", ["real", "one"], ["scaled"], name="scale"),
        node("Cast", ["scaled"], ["size"], name="size", to=7),
        node("Mul", ["small", "one"], ["same"], name="same"),
        node("Resize", ["same", "", "", "size"], ["y"], name="grow"),
    ]
    dims = [1, 1, 1, "W"]
    outputs = {"y": dims, "small": [1, 1, 1, "V"]}
    path = save_model(tmp_path / "m.onnx", nodes, {"x": dims}, outputs, {"one": np.float32([1])})
    graph, session = _converted(path)
    assert {t.name: t.data_type for t in graph.initializer} == {
        "one": 10,
        "one/fp32": 1,
        "third": 1,
    }
    results = session.run(None, {"x": noise((1, 1, 1, 3003))})
    assert [(r.shape[-1], r.dtype) for r in results] == [(3003, np.float32), (1001, np.float32)]


def test_a_constant_that_fp16_cannot_hold_warns_unless_kept(tmp_path, caplog):
    nodes = [node("Mul", ["x", "gain"], ["y"], name="amplify")]
    path = save_model(
        tmp_path / "m.onnx", nodes, {"x": [1]}, {"y": [1]}, {"gain": np.float32([1e6])}
    )
    _, session = _converted(path, ["amplify"])
    assert session.run(None, {"x": np.float32([3])})[0].tolist() == [3e6]
    assert not caplog.text
    _converted(path)
    assert "'gain' passes fp16's range" in caplog.text and "['amplify']" in caplog.text


def _int8(model, samples, **options):
    return trtrun.build(model, profiles=[RANGE], precision="int8", calibration=samples, **options)


@pytest.mark.parametrize("version", ["8.0", "8.5", "10.13"])
def test_int8_from_every_kind_of_source(use_standin, tmp_path, version):
    standin = use_standin(version)
    model, samples = models.conv(tmp_path), [noise(SMALL, seed=seed) for seed in range(3)]
    (tmp_path / "samples").mkdir()
    np.save(str(tmp_path / "samples" / "a.npy"), samples[0].astype(np.float64))
    np.savez(str(tmp_path / "samples" / "b.npz"), x=samples[1])
    np.save(str(tmp_path / "samples" / "c.npy"), samples[2][0])
    (tmp_path / "samples" / "._a.npy").write_bytes(b"macOS")
    for same in (iter(samples), tmp_path / "samples", np.concatenate(samples)):
        _int8(model, same)
    _int8(model, samples[:2])
    (tmp_path / "table").write_bytes(TABLE)
    _int8(model, tmp_path / "table")
    assert [build["calibration_batches"] for build in standin.builds] == [3, 2, 0]
    assert {"INT8", "FP16"} <= set(standin.builds[0]["flags"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_calibration_cache_survives_an_editor(use_standin, tmp_path, jobs, encoding):
    use_standin("8.2")
    (tmp_path / "table").write_bytes(TABLE.decode().replace("\n", " \r\n\r\n").encode(encoding))
    _int8(models.conv(tmp_path), tmp_path / "table")
    assert jobs[0].calibration.table == TABLE


def test_wrong_calibration_data_is_refused_before_the_build(use_standin, tmp_path, monkeypatch):
    standin = use_standin("8.2")
    monkeypatch.setattr(calibration, "MAX_SAMPLES", 5)
    model = models.conv(tmp_path)
    (tmp_path / "other").write_bytes(b"TRT-8201-EntropyCalibration2\nimages: 3c010a14\n")
    (tmp_path / "cut").write_bytes(TABLE[:-11])
    (tmp_path / "cut.npy").write_bytes(b"\x93NUMPY\x01")
    (tmp_path / "notes").write_bytes(b"x: 3c010a14\n")
    (tmp_path / "huge").write_bytes(TABLE)
    os.truncate(str(tmp_path / "huge"), 65 << 20)
    (tmp_path / "pictures").mkdir()
    for samples, words in [
        ([], "no samples"),
        (5, "takes a folder"),
        (tmp_path / "absent", "No such file"),
        (tmp_path / "pictures", "own preprocessing"),
        (tmp_path, "no whole .npy"),
        (model, "is not text.*takes a folder"),
        (tmp_path / "notes", "a calibration cache begins like"),
        (tmp_path / "huge", "limit for a calibration cache, 64.0 MiB"),
        (tmp_path / "other", "another model"),
        (tmp_path / "cut", "no 'tensor: scale'"),
        ([noise(SMALL), noise(WIDE)], "one shape"),
        ([noise((1, 4, 6, 3))], "the profiles take"),
        ([{"z": noise(SMALL)}], r"each of \['x'\]"),
        ([noise(SMALL) * np.nan], "NaN"),
        (itertools.repeat(noise(SMALL)), "islice"),
    ]:
        with pytest.raises(trtrun.InputError, match=words):
            _int8(model, samples)
    assert standin.builds == []


@pytest.mark.parametrize("version", ["8.5", "11", "rtx"])
def test_int8_of_a_quantized_model(use_standin, tmp_path, version):
    use_standin(version)
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    weights = {"scale": np.float32(0.5), "zero": np.int8(0)}
    model = save_model(tmp_path / "q.onnx", nodes, {"x": [2]}, {"y": [2]}, weights)
    with trtrun.Engine(model, precision="int8") as engine:
        assert engine.infer(np.float32([0.6, 1.9]))["y"].tolist() == [0.5, 2]
    with pytest.raises(trtrun.InputError, match="already quantized"):
        trtrun.build(model, precision="int8", calibration=[np.ones(2)])
    if version != "8.5":
        with pytest.raises(trtrun.BuildError, match="cannot calibrate"):
            _int8(models.conv(tmp_path), [noise(SMALL)])
