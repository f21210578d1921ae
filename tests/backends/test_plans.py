"""Plans made by other tools, and the machines that they meet."""

import importlib.util
import json
import struct
import subprocess
import sys

import pytest

import trtrun
from tests.conftest import ROOT
from tests.models import reference
from tests.runtime.common import ODD, RANGE, A, B, C, bound, serve
from trtrun.onnx.model import read_model
from trtrun.support import board


def trtexec(trt, model, profiles, share_profiles=False, tensor="x"):
    """A plan as another tool builds it: just the profiles asked for."""
    logger = trt.Logger()
    builder = trt.Builder(logger)
    network = builder.create_network(int(hasattr(trt.IExecutionContext, "execute_async_v2")))
    assert trt.OnnxParser(network, logger).parse(model.read_bytes())
    config = builder.create_builder_config()
    for corners in profiles:
        profile = builder.create_optimization_profile()
        (profile.set_shape if tensor == "x" else profile.set_shape_input)(tensor, *corners)
        config.add_optimization_profile(profile)
    if share_profiles:
        config.set_preview_feature(trt.PreviewFeature.PROFILE_SHARING_0806, True)
    return bytes(memoryview(builder.build_serialized_network(network, config)))


def run(engine, conv, fresh, shapes):
    for shape in shapes:
        x = fresh(shape)
        outputs = engine.infer(x)
        engine.warmup()
        for name, expected in reference(conv, x).items():
            assert outputs[name] == pytest.approx(expected, abs=1e-5)


def test_a_built_plan_loads_from_a_path_or_bytes(open_engine, on_gpu, conv, fresh, tmp_path):
    path = tmp_path / "conv.engine"
    trtrun.build(conv, path, shapes=[A, B], profiles=[RANGE])
    for source in (path, str(path), path.read_bytes()):
        engine = open_engine(source)
        assert len(engine.profiles) == 3 and engine.profiles[2] == RANGE
        for shape in (A, B, A, ODD):
            x = fresh(shape)
            assert engine.infer(x)["y"] == pytest.approx(reference(conv, x)["y"], abs=5e-3)
        assert bound(engine) == {A, B}


def test_a_plan_with_one_range(standin, conv, fresh, caplog):
    can_share = not standin.version.startswith("8.")
    with trtrun.Engine(trtexec(standin.trt, conv, [RANGE.shapes["x"]]), streams=2) as engine:
        run(engine, conv, fresh, [A, B] * 5)
        assert bound(engine) == {A, B}
    advice = "trtrun build MODEL.onnx -o MODEL.engine --shape x:1..1..4x1x4..32..64x4..32..64"
    assert "too few profiles" not in caplog.text
    assert caplog.text.count(advice + " --streams 2") == (not can_share)


@pytest.mark.parametrize("share_profiles", [True, False])
def test_8_6_shares_profiles_only_if_built_to(use_standin, conv, fresh, share_profiles):
    standin = use_standin("8.6")
    plan = trtexec(standin.trt, conv, [RANGE.shapes["x"]], share_profiles)
    with trtrun.Engine(plan, shapes=[A]) as engine:
        run(engine, conv, fresh, [A, B, C] * 4)
        assert bound(engine) == {A, B, C}
        assert standin.live()["engines"] == (1 if share_profiles else 4)


def test_an_ultralytics_plan_shows_its_metadata(standin, conv, fresh):
    metadata = {"task": "detect", "names": {"0": "caf\u00e9"}}
    prefix = json.dumps(metadata).encode()
    plan = struct.pack("<i", len(prefix)) + prefix + trtexec(standin.trt, conv, [(A, A, A)])
    with trtrun.Engine(plan) as engine:
        assert engine.metadata == metadata
        assert engine.inputs[0].shape == A
        run(engine, conv, fresh, [A, A])


@pytest.mark.parametrize(
    "version, options, cause",
    [
        ("8.5", {}, "another TensorRT version.*Rebuild it on this board"),
        ("8.2", {"sm": (5, 3)}, "another GPU.*Rebuild it on this board"),
        ("8.2", {"implicit_batch": True}, "implicit-batch"),
        ("8.2", {"io_format": "CHW4"}, "packed format CHW4"),
    ],
)
def test_a_plan_that_cannot_run_here(use_standin, conv, version, options, cause):
    plan = trtexec(use_standin("8.2").trt, conv, [(A, A, A)])
    standin = use_standin(version, **options)
    with pytest.raises(trtrun.PlanError, match=cause) as caught:
        trtrun.Engine(plan)
    assert caught.value and not any(standin.live().values())


def test_a_truncated_plan(open_engine, on_gpu, conv, tmp_path):
    trtrun.build(conv, tmp_path / "conv.engine", shapes=[A, B], profiles=[RANGE])
    plan = (tmp_path / "conv.engine").read_bytes()
    for length in (4, 20, 40, len(plan) // 3, len(plan) // 2, len(plan) - 1):
        with pytest.raises(trtrun.PlanError, match=r"truncated.*Rebuild it on this board"):
            open_engine(plan[:length])


def test_an_old_tensorrt_names_the_jetpack(use_standin, conv):
    use_standin("7.1")
    with pytest.raises(trtrun.DeviceError, match=r"JetPack 4\.6"):
        trtrun.Engine(conv, shapes=[A], backend="tensorrt")


@pytest.mark.parametrize("old_name", [False, True])
def test_cuda_python_serves_where_pycuda_is_absent(use_standin, conv, fresh, old_name):
    standin = use_standin("8.5", driver="cuda-python", old_cuda_python=old_name)
    with trtrun.Engine(conv, shapes=[A, B], profiles=[RANGE], backend="tensorrt") as engine:
        serve(engine, conv, fresh, [A, B, A, ODD])
    assert standin.calls["cuGraphLaunch"] and not any(standin.live().values())


def test_without_tensorrt_the_cpu_runs_it_with_one_warning(no_tensorrt, conv, fresh, caplog):
    for _ in range(2):
        with trtrun.Engine(conv, shapes=[A]) as engine:
            assert engine.backend == "cpu"
            serve(engine, conv, fresh, [A])
    assert caplog.text.count("neither tensorrt nor tensorrt_rtx") == 1


def test_a_jetson_never_drops_to_the_cpu(use_standin, conv, monkeypatch):
    use_standin("8.2", driver=None)
    monkeypatch.setattr(board, "is_jetson", lambda: True)
    with pytest.raises(trtrun.DeviceError, match="Install pycuda"):
        trtrun.Engine(conv, shapes=[A])


def test_importing_needs_numpy_alone_and_prints_nothing():
    heavy = {"tensorrt", "tensorrt_rtx", "pycuda", "cuda", "onnx", "onnxruntime", "cv2"}
    program = f"import sys, trtrun; sys.exit(len({heavy} & set(sys.modules)))"
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=str(ROOT), stderr=subprocess.STDOUT) == b""


def test_the_queue_is_loaded_by_the_first_submit(conv):
    program = f"""
import sys, numpy, trtrun
engine, x = trtrun.Engine({str(conv)!r}, shapes=[{A}], backend="cpu"), numpy.ones({A}, "float32")
engine.infer(x), engine.stats()
assert "trtrun.runtime.queue" not in sys.modules
engine.submit(x).result()
assert "trtrun.runtime.queue" in sys.modules
"""
    subprocess.check_call([sys.executable, "-c", program], cwd=str(ROOT))


def test_a_parsed_model_is_not_read_again(open_engine, conv, fresh, tmp_path):
    path = tmp_path / "gone.onnx"
    path.write_bytes(conv.read_bytes())
    model = read_model(path)
    path.unlink()
    engine = open_engine(model, profiles=[RANGE])
    serve(engine, conv, fresh, [A])
    assert "gone.onnx" in repr(engine)


@pytest.mark.parametrize("library", ["torch", "cupy", "pycuda.autoinit"])
def test_it_lives_beside_other_cuda_libraries(gpu, conv, library):
    use = {
        "torch": "torch.ones(3, device='cuda').sum().item()",
        "cupy": "int(cupy.ones(3).sum())",
        "pycuda.autoinit": "pycuda.driver.from_device(pycuda.driver.to_device(x), 3, 'f').sum()",
    }[library]
    if not importlib.util.find_spec(library.partition(".")[0]):
        pytest.skip(f"needs {library}")
    program = f"""
import numpy, trtrun, {library}
x = numpy.ones({A}, "float32")
assert {use} == 3
engine = trtrun.Engine({str(conv)!r}, shapes=[{A}, {B}], backend="tensorrt")
first = engine.infer(x)["y"]
assert {use} == 3
assert first.any() and (engine.infer(x)["y"] == first).all()
"""
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=str(ROOT), stderr=subprocess.STDOUT) == b""
