"""The builder on each generation of TensorRT."""

import inspect
import re
import sys

import numpy as np
import pytest

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, VERSIONS, WIDE, noise
from tests.doctor.boards import fake_board
from tests.models import node, save_model
from trtrun.backends.tensorrt import library
from trtrun.building.options import BuildOptions
from trtrun.support import board
from trtrun.support.units import GIB, MIB

pytestmark = pytest.mark.usefixtures("jobs")
LIBRARIES = {"CUBLAS", "CUBLAS_LT", "CUDNN"}


@pytest.fixture
def model(tmp_path):
    return models.conv(tmp_path)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_plan_file_serves_its_shapes_and_ranges(use_standin, model, tmp_path, version):
    standin = use_standin(version)
    target = tmp_path / "conv.engine"
    plan = trtrun.build(model, target, shapes=[SMALL], profiles=[RANGE], streams=2)
    assert target.read_bytes() == plan
    (build,) = standin.builds
    assert len(build["profiles"]) == (2 * (1 + 3) if version.startswith("8") else 2)
    assert build["flags"] == ["TF32"]
    with trtrun.Engine(target) as engine:
        assert engine.precision is None
        for shape in (SMALL, WIDE, SMALL):
            expected = models.reference(model, noise(shape))["y"]
            np.testing.assert_allclose(engine.infer(noise(shape))["y"], expected, atol=1e-5)


@pytest.mark.parametrize("version", ["8.2", "8.5", "11"])
def test_workspace_is_a_quarter_of_memory_up_to_a_gib(use_standin, model, monkeypatch, version):
    standin = use_standin(version)
    for side, available in ((2, 1200 * MIB), (3, 60 * GIB)):
        monkeypatch.setattr(board, "available_memory", lambda available=available: available)
        trtrun.build(model, shapes=[(1, 1, side, side)])
    trtrun.build(model, shapes=[SMALL], workspace="2GiB", tf32=False)
    assert [build["workspace"] for build in standin.builds] == [300 * MIB, GIB, 2 * GIB]
    assert standin.builds[-1]["flags"] == []


def test_a_workspace_beyond_the_board_warns(use_standin, model, monkeypatch, tmp_path, caplog):
    use_standin("8.2")
    fake_board(monkeypatch, tmp_path, "32.7.1", ram=2048)
    trtrun.build(model, shapes=[SMALL])
    assert not caplog.text
    trtrun.build(model, shapes=[SMALL], workspace="4GiB")
    assert "workspace is 4.0 GiB, but this board has 1.0 GiB available" in caplog.text


@pytest.mark.parametrize(
    "given, left",
    [
        ("none", set()),
        ([], set()),
        ("-CUDNN", {"CUBLAS", "CUBLAS_LT"}),
        (["cublas"], {"CUBLAS"}),
        ("-cudnn, -cublasLt", {"CUBLAS"}),
    ],
)
def test_tactic_sources(use_standin, model, given, left):
    standin = use_standin("8.5")
    trtrun.build(model, shapes=[SMALL], tactic_sources=given)
    others = {"EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"}
    assert set(standin.builds[0]["tactic_sources"]) == left | others


def test_a_tactic_source_that_the_version_lacks_is_refused(use_standin, model):
    use_standin("11")
    with pytest.raises(trtrun.BuildError, match=r"CUDNN, which TensorRT 11\S+ lacks"):
        trtrun.build(model, shapes=[SMALL], tactic_sources="+CUDNN")


def test_a_small_board_tries_without_the_libraries_first(use_standin, model, monkeypatch):
    standin = use_standin("8.2")
    monkeypatch.setattr(board, "total_memory", lambda: 2 * GIB)
    trtrun.build(model, shapes=[SMALL])
    standin.configure(needs_cudnn=True)
    trtrun.build(model, shapes=[WIDE])
    assert [("CUDNN" in b["tactic_sources"]) for b in standin.builds] == [False, False, True]
    with pytest.raises(trtrun.BuildError, match="tactic_sources= leaves out"):
        trtrun.build(model, shapes=[WIDE], tactic_sources="none")
    assert len(standin.builds) == 4


@pytest.mark.parametrize("version, is_used", [("8.0", True), ("10.3", True), ("rtx", False)])
def test_the_timing_cache_serves_the_next_build(use_standin, model, version, is_used):
    standin = use_standin(version)
    trtrun.build(model, shapes=[SMALL])
    trtrun.build(model, shapes=[WIDE])
    assert [build["timing_cache_hit"] for build in standin.builds] == [False, is_used]


def test_plugins(use_standin, tmp_path):
    standin = use_standin("8.2", plugin_libraries={"libmine.so": ["Mine"]})
    nodes = [node("LReLU_TRT", ["x"], ["a"]), node("Mine", ["a"], ["y"], name="custom")]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": [2]}, {"y": [2]})
    with pytest.raises(trtrun.BuildError, match=r"operator Mine \(node 'custom'\).*plugins="):
        trtrun.build(model)
    plugin = tmp_path / "libmine.so"
    for content in (b"one", b"one", b"two"):
        plugin.write_bytes(content)
        with trtrun.Engine(model, plugins=[plugin]) as engine:
            assert engine.infer(np.float32([1, 2]))["y"].tolist() == [1, 2]
    assert len(standin.builds) == 2


@pytest.mark.parametrize("operator, is_at_risk", [("Normalize_TRT", True), ("LReLU_TRT", False)])
def test_a_plugin_keeps_the_libraries_that_it_needs(
    use_standin, tmp_path, monkeypatch, caplog, operator, is_at_risk
):
    standin = use_standin("8.2")
    standin.plugins.add(operator)
    monkeypatch.setattr(board, "total_memory", lambda: 2 * GIB)
    model = save_model(tmp_path / "m.onnx", [node(operator, ["x"], ["y"])], {"x": [2]}, {"y": [2]})
    trtrun.build(model)
    assert ("CUBLAS" in standin.builds[0]["tactic_sources"]) == is_at_risk
    trtrun.build(model, tactic_sources="-CUBLAS_LT")
    assert "handles" not in caplog.text
    trtrun.build(model, tactic_sources="none")
    assert ("handles" in caplog.text) == is_at_risk


def test_the_logger_fits_8_0_and_hides_idle_warnings(use_standin, monkeypatch, caplog):
    trt = use_standin("8.0").trt
    monkeypatch.setattr(trt, "ILogger", type("ILogger", (), {}))  # Severity is Logger's alone
    found = library.load()
    found.logger.log(trt.Logger.WARNING, "Your ONNX model has been generated with INT64 weights")
    found.logger.log(trt.Logger.WARNING, "100% of weights were clamped")
    found.logger.log(trt.Logger.ERROR, "it broke")
    assert caplog.messages == ["100% of weights were clamped"]
    assert found.take_errors() == "it broke"


def test_a_plan_from_a_pc_is_not_called_damaged(use_standin, monkeypatch):
    trt = use_standin("10.3").trt

    def refuse(runtime, data):
        library.load().logger.log(trt.Logger.ERROR, "Platform specific tag mismatch detected.")

    monkeypatch.setattr(trt.Runtime, "deserialize_cuda_engine", refuse)
    with pytest.raises(trtrun.PlanError, match=r"another kind of computer\. Rebuild it"):
        trtrun.Engine(b"ftrt" + bytes(100))


def test_dla(use_standin, model, caplog):
    standin = use_standin("8.2", dla_cores=2)
    options = {"precision": "fp16", "shapes": [SMALL]}
    trtrun.Engine(model, dla_core=1, **options).close()
    assert standin.builds[0]["dla_core"] == 1
    assert "GPU_FALLBACK" in standin.builds[0]["flags"]
    with pytest.raises(trtrun.BuildError, match="finds 2 DLA cores"):
        trtrun.build(model, dla_core=2, **options)
    with pytest.raises(trtrun.BuildError, match="gpu_fallback=True"):
        trtrun.build(model, dla_core=0, gpu_fallback=False, **options)
    trtrun.build(model, dla_core=0, profiles=[RANGE], **options)
    assert "the DLA runs one fixed shape" in caplog.text


def test_a_precision_that_the_gpu_lacks_warns(use_standin, model, caplog):
    use_standin("8.2", sm=(5, 3))
    trtrun.build(model, shapes=[SMALL], precision="fp16")
    assert "no fast" not in caplog.text
    trtrun.build(model, shapes=[SMALL], precision="int8", calibration=[noise(SMALL)])
    assert "no fast int8" in caplog.text


def _refusal(model, **options):
    with pytest.raises(trtrun.BuildError) as caught:
        trtrun.build(model, **options)
    return str(caught.value)


def test_refusals_name_the_obstacle(use_standin, tmp_path):
    use_standin("8.2")
    message = _refusal(models.nonzero(tmp_path), shapes=[(4,)])
    assert "NonZero (node 'NonZero_0') needs TensorRT 8.5" in message
    cast = [node("Cast", ["frame"], ["y"], to=1)]
    model = save_model(tmp_path / "u.onnx", cast, {"frame": (np.uint8, [2])}, {"y": [2]})
    assert "Input 'frame' has type uint8, which needs TensorRT 8.5" in _refusal(model)
    use_standin("rtx")
    message = _refusal(models.nonzero(tmp_path), shapes=[(4,)])
    assert "NonZero (node 'NonZero_0') is not in TensorRT-RTX" in message
    assert "no runners" in message


@pytest.mark.parametrize(
    "version, operator, opset, advice",
    [
        ("8.0", "Round", 11, "8.2 or newer, which JetPack 4.6.1 has. Export the model without it"),
        ("8.2", "HardSwish", 14, "8.4 or newer, which JetPack 5.0.2 has. Export .* with opset 13"),
        ("8.2", "GridSample", 16, "8.5 or newer, which JetPack 5.1 has. Export the model without"),
        ("8.5", "LayerNormalization", 18, "8.6 or newer, .* with opset 16"),
        ("8.6", "Gelu", 20, "10.0 or newer, which JetPack 6.1 has. Export .* with opset 17"),
        ("8.5", "Det", 18, "is not in TensorRT 8.5.2.2. Export the model without it"),
    ],
)
def test_advice_on_a_missing_operator(use_standin, tmp_path, version, operator, opset, advice):
    use_standin(version)
    nodes = [node(operator, ["x"], ["y"])]
    message = _refusal(save_model(tmp_path / "m.onnx", nodes, {"x": [2]}, {"y": [2]}, opset=opset))
    assert re.search(advice, message) and "may avoid" not in message


def test_a_new_opset_is_blamed_only_where_the_parser_fails(use_standin, tmp_path):
    use_standin("8.2")
    ends = {"x": [2]}, {"y": [2]}
    assert trtrun.build(save_model(tmp_path / "a.onnx", [node("Abs", "x", "y")], *ends, opset=18))
    nodes, weights = [node("Reshape", ["x", "s"], ["y"])], {"s": np.int64([2])}
    message = _refusal(save_model(tmp_path / "b.onnx", nodes, *ends, weights, opset=14))
    assert "not found: allowzero" in message and "An export with opset 13 may avoid" in message


def test_an_operator_that_fails_is_not_called_missing(use_standin, tmp_path, monkeypatch):
    trt = use_standin("8.5").trt
    monkeypatch.setattr(trt.ParserError, "desc", lambda _: "Could not create plugin")
    model = save_model(tmp_path / "m.onnx", [node("Mine", ["x"], ["y"])], {"x": [2]}, {"y": [2]})
    message = _refusal(model)
    assert "(Mine): Could not create plugin" in message and "is not in" not in message


@pytest.mark.parametrize("version", ["8.2", "10.3", "rtx"])
@pytest.mark.parametrize("ranges", [None, [RANGE]])
def test_wrong_output_dims_are_caught_before_anything_is_kept(
    use_standin, model, tmp_path, cache_folder, version, ranges
):
    standin = use_standin(version, wrong_output_dims=True)
    message = _refusal(model, output=tmp_path / "m.engine", shapes=[SMALL], profiles=ranges)
    assert "but the ONNX graph computes 1x2" in message
    assert not (tmp_path / "m.engine").exists()
    assert not list(cache_folder.glob("plan-*"))
    assert not any(standin.live().values())


def test_without_onnx_runtime_the_check_is_skipped(use_standin, model, monkeypatch, caplog):
    use_standin("8.2")
    caplog.set_level("INFO")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    trtrun.build(model, shapes=[SMALL])
    assert "output dims are not checked" in caplog.text


def test_the_output_is_checked_before_the_build(standin, model, tmp_path):
    before = model.read_bytes()
    (tmp_path / "link.engine").symlink_to(model)
    for target, words in [
        (model, "overwrite a model"),
        (tmp_path / "link.engine", "overwrite a model"),
        (models.rgb(tmp_path), "overwrite a model"),
        (tmp_path, "is a folder"),
        (tmp_path / "absent" / "m.engine", "no folder"),
        (3, "takes a path"),
    ]:
        with pytest.raises(trtrun.InputError, match=words):
            trtrun.build(model, target, shapes=[SMALL])
    assert model.read_bytes() == before
    assert standin.builds == []


@pytest.mark.parametrize(
    "options, words",
    [
        ({"precison": "fp16"}, "Did you mean precision="),
        ({"fp16": True}, "precision='fp16'"),
        ({"precision": "half"}, "takes 'fp32', 'fp16' or 'int8'"),
        ({"workspace": 512}, "'512MiB'"),
        ({"tactic_sources": "cudn"}, "names 'CUDN'"),
        ({"plugins": "absent.so"}, "absent.so cannot be read"),
        ({"dla_core": 0}, "cannot run fp32"),
        ({"dla_core": -1, "precision": "fp16"}, "dla_core is -1.*whole number from 0"),
        ({"tf32": "no"}, "tf32 is 'no'.*True or False"),
        ({"gpu_fallback": False}, "Add dla_core"),
        ({"keep_fp32": ["Conv"]}, "precision is fp32"),
        ({"keep_fp32": ["Con"], "precision": "fp16"}, "no such node.*'Conv'"),
        ({"calibration": []}, "serves int8"),
        ({"precision": "int8"}, "needs calibration="),
        ({"streams": 0}, "from 1"),
    ],
)
def test_wrong_options(use_standin, model, options, words):
    use_standin("8.2")
    with pytest.raises(trtrun.InputError, match=words):
        trtrun.build(model, shapes=[SMALL], **options)


@pytest.mark.parametrize("streams", [0, 33, 1.5, True, "2", None])
def test_build_and_engine_refuse_the_same_streams(model, streams):
    for make in (trtrun.build, trtrun.Engine):
        with pytest.raises(trtrun.InputError, match=r"streams is .*whole number from 1 to 32\."):
            make(model, shapes=[SMALL], streams=streams)


def test_build_and_engine_take_the_most_streams(use_standin, model, jobs):
    use_standin("8.2")
    trtrun.build(model, shapes=[SMALL], streams=np.int64(32))
    trtrun.Engine(model, shapes=[SMALL], streams=np.int64(32)).close()
    assert [len(job.profiles) for job in jobs] == [32]


@pytest.mark.parametrize("public", [trtrun.build, trtrun.verify, trtrun.Profile])
def test_help_documents_every_argument(public):
    names = list(inspect.signature(public).parameters)
    if "options" in names:
        names[-1:] = BuildOptions._fields
    assert re.findall(r"^    ([a-z]\w+): ", inspect.getdoc(public), re.MULTILINE) == names
