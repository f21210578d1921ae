"""trtrun.verify and its command."""

import json

import numpy as np
import onnx
import pytest

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, WIDE, noise, normalizer
from tests.models import node, save_model
from tests.onnx.rewriting.common import Graph
from trtrun.onnx.model import read_model
from trtrun.support import board
from trtrun.verification.reference import Reference
from trtrun.verification.report import compare

pytestmark = pytest.mark.usefixtures("jobs")


def _calls(report):
    return {row.call.split(":")[0]: row.status for row in report.comparisons}


def test_own_inputs_and_every_corner(standin, tmp_path):
    model = models.conv(tmp_path)
    with trtrun.Engine(model, shapes=[SMALL], profiles=[RANGE]) as engine:
        report = trtrun.verify(engine, model, [noise(WIDE), {"x": np.ones(SMALL)}])
        assert report.ok and not report.notes
        corners = ["profile 0 opt", "profile 1 opt", "profile 1 min", "profile 1 max"]
        assert _calls(report) == dict.fromkeys(["inputs[0]", "inputs[1]", *corners], "ok")
        assert report.comparisons[0][1:4] == ("y", "ok", (1, 2, 6, 4))
        for arguments, options, error in [
            ((model, noise((1, 1, 9, 9))), {}, trtrun.ShapeError),
            ((model, noise((4, 4))), {}, trtrun.InputError),
            ((models.rgb(tmp_path),), {}, trtrun.InputError),
            ((model,), {"tolerance": float("nan")}, trtrun.InputError),
            ((model,), {"input_range": (1, 0)}, trtrun.InputError),
        ]:
            with pytest.raises(error):
                trtrun.verify(engine, *arguments, **options)
    with pytest.raises(trtrun.InputError, match="takes an Engine"):
        trtrun.verify(model, engine)


def test_another_model_fails_even_on_the_cpu(tmp_path):
    def unary(op_type, output="y"):
        nodes = [node(op_type, ["x"], [output])]
        return save_model(tmp_path / f"{op_type}.onnx", nodes, {"x": [4]}, {output: [4]})

    with trtrun.Engine(unary("Tanh"), backend="cpu") as engine:
        report = trtrun.verify(engine, unary("Tanh"))
        assert report.ok and "compares ONNX Runtime with itself" in str(report)
        assert not trtrun.verify(engine, unary("Relu")).ok
        assert trtrun.verify(engine, unary("Relu"), tolerance=0.5).ok
        assert "no such output" in str(trtrun.verify(engine, unary("Abs", "z")))


def test_corners_that_cannot_run_are_skipped_but_something_must(tmp_path, monkeypatch):
    weights = {"pairs": np.int64([-1, 2])}
    nodes = [node("Reshape", ["x", "pairs"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": ["N"]}, {"y": ["M", 2]}, weights)
    ranges = [{"x": ((1,), (4,), (1000,))}]
    with trtrun.Engine(model, profiles=ranges, backend="cpu") as engine:
        monkeypatch.setattr(board, "available_memory", lambda: 1600)
        report = trtrun.verify(engine, model)
        assert report.ok and list(_calls(report).values()) == ["ok", "skipped", "skipped"]
        monkeypatch.setattr(board, "available_memory", lambda: 0)
        assert "FAILED: no call could check ['y']" in trtrun.verify(engine, model).summary


def test_integers_scalars_shape_tensors_and_late_outputs(use_standin, tmp_path):
    use_standin("8.5")
    sizes = trtrun.Profile(values={"size": ([1, 1], [2, 3], [4, 4])})
    for model, options in [
        (models.lookup(tmp_path), {"max_batch": 3}),
        (models.scaled_sum(tmp_path), {}),
        (models.expand(tmp_path), {"profiles": [sizes]}),
        (models.nonzero(tmp_path), {"shapes": [(8,)]}),
    ]:
        with trtrun.Engine(model, **options) as engine:
            assert {row.status for row in trtrun.verify(engine, model).comparisons} == {"ok"}


def test_the_tolerance_fits_what_the_file_itself_computes_in(tmp_path):
    weights = {"scale": np.float32(0.1), "zero": np.int8(0)}
    half = [node("Cast", ["x"], ["low"], to=10), node("Cast", ["low"], ["y"], to=1)]
    quantized = [
        node("QuantizeLinear", ["x", *weights], ["low"]),
        node("DequantizeLinear", ["low", *weights], ["y"]),
    ]
    for nodes, tolerance in (([node("Neg", ["x"], ["y"])], 0.01), (half, 0.05), (quantized, 0.2)):
        model = save_model(tmp_path / "m.onnx", nodes, {"x": [4]}, {"y": [4]}, weights)
        with trtrun.Engine(model, backend="cpu") as engine:
            assert trtrun.verify(engine, model).tolerance == tolerance


def test_the_first_overflow_is_the_first_to_run(use_standin, tmp_path):
    use_standin("8.2")
    proto = onnx.load(str(normalizer(tmp_path)))
    proto.graph.node.reverse()
    model, x = proto.SerializeToString(), noise((3, 4), 300, 1000)
    with trtrun.Engine(model, shapes=[x.shape], precision="fp16") as engine:
        assert trtrun.verify(engine, model, x).keep_fp32 == ("square", "average", "root")


def test_an_overflow_that_this_plan_survives_is_named_until_it_is_kept(use_standin, tmp_path):
    use_standin("8.2")
    model, calls = normalizer(tmp_path), [noise((1, 4)), noise((1, 4), 300, 1000), noise((1, 4))]
    at_risk = ("square", "average", "root")
    with trtrun.Engine(model, precision="fp16", keep_fp32=at_risk) as engine:
        assert not trtrun.verify(engine, model, calls).notes
        engine._source = engine._source._replace(keep_fp32=())  # as if a fusion had spared them
        for report in (trtrun.verify(engine, model, calls), trtrun.verify(engine, model)):
            assert (report.ok, report.keep_fp32) == (True, at_risk)
            assert "This plan copes" in str(report)
        assert not trtrun.verify(engine, model, calls[0]).notes


def _with(array, value):
    array = array.copy()
    array[0] = value
    return array


ONES, IDS = np.ones(100_000, np.float32), np.arange(200)


@pytest.mark.parametrize(
    "got, expected, is_late, status",
    [
        (ONES * 1.009, ONES, False, "ok"),
        (ONES * 1.011, ONES, False, "failed"),
        (_with(ONES, 2), ONES, False, "failed"),
        (_with(ONES, np.nan), ONES, False, "failed"),
        (_with(ONES, np.inf), _with(ONES, np.inf), False, "failed"),
        (ONES * 0, ONES * 0, False, "ok"),
        (ONES * 1e-3, ONES * 0, False, "failed"),
        (ONES.reshape(1, -1), ONES, False, "failed"),
        (_with(IDS, 9), IDS, False, "ok"),
        (IDS + 100_001, IDS + 100_000, False, "failed"),
        (IDS > 50, IDS > 100, False, "failed"),
        (IDS[1:], IDS, False, "failed"),
        (IDS[1:], IDS, True, "skipped"),
        (IDS[9:], IDS, True, "failed"),
        (IDS[:0], IDS[:0], True, "ok"),
    ],
)
def test_how_an_output_is_judged(got, expected, is_late, status):
    assert compare("call", "y", got, expected, 0.01, is_late).status == status


def test_the_command(standin, tmp_path, run_cli):
    model, sample, plan = normalizer(tmp_path), tmp_path / "x.npy", tmp_path / "m.engine"
    np.save(str(sample), noise((3, 4), 300, 1000))
    code, out, _ = run_cli("verify", model, "--fp16", "-i", sample)
    assert code == 1 and "--keep-fp32 square,average,root" in out
    kept = ["--keep-fp32", "square,average,root"]
    assert run_cli("verify", model, "--fp16", "-i", sample, *kept)[0] == 0
    trtrun.build(model, plan, precision="fp16")
    for files in ([plan, model], [model, plan], ["--loadEngine", plan, "--onnx", model]):
        code, out, _ = run_cli("verify", *files, "--input-range", 300, 1000, "--json")
        assert (code, json.loads(out)["ok"], json.loads(out)["keep_fp32"][0]) == (
            1,
            False,
            "square",
        )
    code, _, err = run_cli("verify", plan)
    assert code == 2 and "MODEL.engine MODEL.onnx" in err


def test_an_opset_that_onnx_runtime_lacks(use_standin, tmp_path, jobs, caplog):
    """No ONNX Runtime has this opset, as JetPack 4's has none of today's."""
    use_standin("8.2")
    g = Graph()
    wide = g.add("Cast", g.given(np.full((2, 4), 200, np.uint8), ["n", 4]), to=1, saturate=1)
    half, _ = g.add("Split", g.add("Gelu", wide), outputs=2, axis=1, num_outputs=2)
    large = g.add("Mul", half, np.float32(1000))
    g.out(g.add("ReduceLogSum", g.add("Add", large, np.float32(2)), np.int64([1])))
    for precision in ("fp32", "fp16"):
        with trtrun.Engine(g.model(99), shapes=[(2, 4)], precision=precision) as engine:
            report = trtrun.verify(engine, g.model(99))
        assert report.ok == (precision == "fp32") and "but not the rewrites" in str(report)
        assert ("differs from ONNX Runtime" in caplog.text) == (precision == "fp16")
    assert report.keep_fp32[0] == f"node_{large}"
    g.out(g.add("Hardmax", wide))
    with pytest.raises(trtrun.ModelError, match="has opset 99, and this ONNX Runtime ends at"):
        Reference(read_model(g.model(99)))
