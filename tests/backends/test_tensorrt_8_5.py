"""What trtrun must get right on a Xavier's TensorRT, on the stand-in and on the real library."""

import logging
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import trtrun
from tests import models
from tests.backends.test_plans import run, trtexec
from tests.models import assert_matches, node, save_model
from tests.runtime.common import ODD, RANGE, A, B, C, row, serve
from trtrun.backends.tensorrt import library


def suppression(folder):
    """boxes 1xNx4 and scores 1x1xN -> int64 kept Kx3."""
    nodes = [node("NonMaxSuppression", ["boxes", "scores", "most", "iou", "least"], ["kept"])]
    limits = {"most": np.int64([20]), "iou": np.float32([0.5]), "least": np.float32([0.5])}
    inputs = {"boxes": [1, "N", 4], "scores": [1, 1, "N"]}
    return save_model(folder / "nms.onnx", nodes, inputs, {"kept": (np.int64, ["K", 3])}, limits)


def candidates(count, passing):
    """Boxes that do not touch, of which the first `passing` have a high score."""
    corners = 2 * np.arange(count, dtype=np.float32)[:, None] + np.float32([0, 0, 1, 1])
    scores = np.where(np.arange(count) < passing, 0.9, 0.3) - np.arange(count) / 100
    return {"boxes": corners[None], "scores": np.float32(scores)[None, None]}


@pytest.mark.parametrize("profiles", [None, [RANGE]], ids=["alone", "with a range"])
def test_declared_shapes_open_and_run_in_silence(xavier, conv, fresh, caplog, recwarn, profiles):
    trtrun.build(conv, shapes=[A, B], profiles=profiles)  # which may wait for another test's build
    caplog.clear()
    caplog.set_level(logging.DEBUG, "trtrun.tensorrt")
    with trtrun.Engine(conv, shapes=[A, B], profiles=profiles) as engine:
        serve(engine, conv, fresh, [A, B, A, B])
        assert engine.output_shapes(B) == {"y": (1, 2, 16, 8), "mean": (1, 2)}
        assert row(engine, A).graph and row(engine, B).graph
    assert "bindingIndex" not in caplog.text
    assert [record for record in caplog.records if record.levelno > logging.INFO] == []
    assert [str(warning.message) for warning in recwarn] == []


def test_a_repeated_warning_is_logged_once(use_standin, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path))
    use_standin("8.5", layer_warning="Unknown embedded device detected.")
    trtrun.build(models.conv(tmp_path), shapes=[A])
    assert [(r.levelno, r.getMessage()) for r in caplog.records] == [
        (logging.WARNING, "Unknown embedded device detected.")
    ]


def test_the_items_of_a_warning_go_with_it(use_standin, caplog):
    trt = use_standin("8.5").trt
    for line in ("Myelin graph with multiple dynamic values:", " width", "Unused:", " height"):
        library.load().logger.log(trt.Logger.WARNING, line)
    assert caplog.messages == ["Unused:", " height"]


def test_a_timing_cache_is_loaded_in_silence(use_standin, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path))
    use_standin("8.5")
    caplog.set_level(logging.DEBUG, "trtrun.tensorrt")
    for shape in (A, B):
        trtrun.build(models.conv(tmp_path), shapes=[shape])
    about_it = [r for r in caplog.records if re.search("Myelin|timing cache", r.getMessage())]
    assert [record.levelno for record in about_it] == [logging.DEBUG] * 2


@pytest.mark.parametrize("streams", [1, 2])
def test_fixed_inputs_with_an_output_whose_size_depends_on_the_data(xavier, tmp_path, streams):
    if not library.load().has_name_api:
        pytest.skip("needs a GPU with both APIs of TensorRT 8.5")
    model = models.nonzero(tmp_path)
    calls = [np.float32(np.arange(8) < count) for count in (3, 8, 0, 5) * 3]
    with trtrun.Engine(model, shapes=[(8,)], streams=streams) as engine:
        for x in calls:
            models.assert_matches(engine.infer(x), model, x)
        for x, future in [(x, engine.submit(x)) for x in calls[:2]]:
            models.assert_matches(future.result(), model, x)


def test_such_an_operator_inside_a_branch_gets_a_profile_too(use_standin, tmp_path):
    def branch(name):
        result = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None)
        return onnx.helper.make_graph([models.node("NonZero", ["x"], [name])], name, [], [result])

    standin = use_standin("8.5")
    nodes = [models.node("If", ["c"], ["y"], then_branch=branch("a"), else_branch=branch("b"))]
    inputs, outputs = {"x": [8], "c": (bool, [])}, {"y": (np.int64, [1, "K"])}
    trtrun.build(models.save_model(tmp_path / "m.onnx", nodes, inputs, outputs))
    assert standin.builds[-1]["profiles"] == [{"shapes": {}, "values": {}}]


def test_each_call_gets_its_own_number_of_boxes(xavier, folder):
    model = suppression(folder)
    ranges = {"boxes": ((1, 1, 4), (1, 8, 4), (1, 16, 4))}
    ranges["scores"] = ((1, 1, 1), (1, 1, 8), (1, 1, 16))
    options = {"shapes": [{"boxes": (1, 4, 4), "scores": (1, 1, 4)}]}
    options["profiles"] = [trtrun.Profile(ranges)]
    if not library.load().has_name_api:
        with pytest.raises(trtrun.PlanError, match=r"'kept' depends on the data"):
            trtrun.Engine(model, **options)
        return
    with trtrun.Engine(model, **options) as engine:
        for count, passing in [(4, 3), (4, 1), (6, 2), (9, 7), (6, 0), (16, 16), (4, 4), (6, 5)]:
            outputs = engine.infer(candidates(count, passing))
            assert outputs["kept"].tolist() == [[0, 0, index] for index in range(passing)]
            assert engine.output_shapes({"boxes": (1, 7, 4), "scores": (1, 1, 7)}) == {
                "kept": (-1, 3)
            }


def test_a_data_dependent_output_has_room_to_grow(use_standin, folder):
    use_standin("8.5")
    with trtrun.Engine(models.nonzero(folder), max_batch=16) as engine:
        for count in (2, 16, 3):
            assert engine.infer(np.ones(count, np.float32))["where"].tolist() == [[*range(count)]]


def test_an_output_that_is_only_empty_is_not_data_dependent(use_standin, tmp_path):
    standin = use_standin("8.5")
    nodes = [node("Slice", ["x", "start", "end"], ["y"])]
    limits = {"start": np.int64([1]), "end": np.int64([99])}
    model = save_model(tmp_path / "tail.onnx", nodes, {"x": ["N"]}, {"y": ["M"]}, limits)
    ranged = [trtrun.Profile({"x": ((1,), (1,), (4,))})]
    for shapes in (None, [(1,)]):
        with trtrun.Engine(model, shapes=shapes, profiles=ranged) as engine:
            assert engine.infer(np.float32([1, 2, 3]))["y"].tolist() == [2, 3]
    assert standin.calls["execute_async_v3"] == 0


def test_a_data_dependent_output_needs_a_max_that_runs(use_standin, tmp_path):
    use_standin("8.5")
    nodes = [node("Reshape", ["x", "pairs"], ["rows"]), node("NonZero", ["rows"], ["y"])]
    outputs, weights = {"y": (np.int64, [2, "K"])}, {"pairs": np.int64([-1, 2])}
    model = save_model(tmp_path / "pairs.onnx", nodes, {"x": ["N"]}, outputs, weights)
    with pytest.raises(trtrun.PlanError, match="must be able to run the max shapes"):
        trtrun.Engine(model, profiles=[trtrun.Profile({"x": ((2,), (4,), (9,))})])


@pytest.mark.parametrize("opt", [[2, 6], [4, 4]], ids=["opt is guessed wrongly", "rightly"])
def test_a_ready_plan_with_a_shape_tensor_and_a_data_dependent_output(use_standin, tmp_path, opt):
    use_standin("8.5")
    nodes = [node("Reshape", ["x", "size"], ["rows"]), node("NonZero", ["rows"], ["y"])]
    count = opt[0] * opt[1]
    inputs, outputs = {"x": [count], "size": (np.int64, [2])}, {"y": (np.int64, [2, "K"])}
    model = save_model(tmp_path / "rows.onnx", nodes, inputs, outputs)
    plan = trtexec(library.load().trt, model, [([1, 1], opt, [16, 16])], tensor="size")
    with pytest.raises(trtrun.PlanError, match="Pass the ONNX model"), trtrun.Engine(
        plan
    ) as engine:
        engine.infer({"x": np.ones(count, np.float32), "size": opt})


@pytest.mark.parametrize("shapes", [{"shapes": [(4,)]}, {"max_batch": 9}], ids=["exact", "range"])
def test_the_binding_api_refuses_data_dependent_outputs(use_standin, folder, shapes):
    standin = use_standin("8.5", binding_api_only=True)
    with pytest.raises(trtrun.PlanError, match=r"'where' depends on the data.*NonZero"):
        trtrun.Engine(models.nonzero(folder), **shapes)
    assert not any(standin.live().values())


def test_a_models_fp16_layers_do_not_lower_its_others(xavier, folder):
    """Above 256 the squares pass fp16's range, and in fp16 the two inputs of Greater are equal."""
    nodes = [
        node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
        node("Conv", ["half", "w"], ["doubled"]),
        node("Cast", ["doubled"], ["wide"], to=TensorProto.FLOAT),
        node("Mul", ["wide", "wide"], ["squares"]),
        node("Conv", ["squares", "one"], ["y"]),
        node("Add", ["wide", "little"], ["more"]),
        node("Greater", ["more", "wide"], ["is_more"]),
        node("TopK", ["y", "k"], ["best", "place"]),
        node("Cast", ["place"], ["real_place"], to=TensorProto.FLOAT),
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["real_shape"], to=TensorProto.FLOAT),
        node("Floor", ["real_shape"], ["floored"]),
        node("Cast", ["floored"], ["size"], to=TensorProto.INT64),
        node("Expand", ["real_place", "size"], ["places"]),
        node("Where", ["is_more", "places", "y"], ["chosen"]),
    ]
    weights = {"w": np.full((1, 1, 1, 1), 2, np.float16), "one": np.ones((1, 1, 1, 1), np.float32)}
    weights.update(little=np.float32(0.01), k=np.int64([1]))
    dims, one = [1, 1, 2, 4], [1, 1, 2, 1]
    outputs = {"y": dims, "is_more": (np.bool_, dims), "best": one, "chosen": dims}
    model = save_model(folder / "mixed.onnx", nodes, {"x": dims}, outputs, weights)
    x = np.arange(300, 308, dtype=np.float32).reshape(dims)
    with trtrun.Engine(model, tf32=False) as engine:
        found = engine.infer(x)
    assert np.array_equal(found["y"], (2 * x) ** 2) and found["is_more"].all()
    assert found["best"].ravel().tolist() == [606**2, 614**2]
    assert found["chosen"].ravel().tolist() == [3] * 8


def test_a_models_fp16_layers_are_not_raised(use_standin, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path))
    standin = use_standin("8.5")
    trtrun.build(shared / "cases" / "custom_vision.onnx")
    (held,) = standin.builds[0]["fp32_layers"]
    assert held.startswith("Cast")


def test_a_quantized_model_needs_no_option(xavier, folder):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    weights, dims = {"scale": np.float32(0.5), "zero": np.int8(0)}, [1, 1, 1, 2]
    model = save_model(folder / "quantized.onnx", nodes, {"x": dims}, {"y": dims}, weights)
    with trtrun.Engine(model) as engine:
        assert engine.infer(np.float32([[[[0.6, 1.9]]]]))["y"].ravel().tolist() == [0.5, 2]


def test_int8_calibration_with_several_profiles(xavier, conv, fresh):
    samples = [fresh(B) for _ in range(8)]
    with trtrun.Engine(conv, shapes=[A, B], precision="int8", calibration=samples) as engine:
        for x in fresh(A), fresh(B), fresh(A):
            assert_matches(engine.infer(x), conv, x, tolerance=0.1)


def test_one_cache_serves_builds_with_different_tactic_sources(xavier, conv, fresh, caplog):
    for sources in (None, "-EDGE_MASK_CONVOLUTIONS,-JIT_CONVOLUTIONS"):
        with trtrun.Engine(conv, shapes=[C], tactic_sources=sources) as engine:
            serve(engine, conv, fresh, [C])
    assert not [record for record in caplog.records if record.name == "trtrun.tensorrt"]


def test_another_tools_plan(xavier, conv, fresh):
    plan = trtexec(xavier, conv, [RANGE.shapes["x"], (B, B, B)])
    with trtrun.Engine(plan) as engine:
        assert engine.profiles == (RANGE, trtrun.Profile({"x": (B, B, B)}))
        run(engine, conv, fresh, [A, B, ODD, A, B])
    with pytest.raises(trtrun.PlanError, match="another TensorRT version"):
        trtrun.Engine(b"ftrt" + plan[4:])


def test_a_ready_plan_with_a_shape_tensor(xavier, folder, fresh):
    model = models.expand(folder)
    profile = trtrun.Profile(values={"size": ([1, 2], [4, 4], [8, 9])})
    plan = trtrun.build(model, profiles=[profile])
    with trtrun.Engine(plan) as engine:
        for size in ([2, 3], [2, 4], [8, 9], [2, 3]):
            x = fresh((1, 1))
            assert np.array_equal(engine.infer({"x": x, "size": size})["y"], np.tile(x, size))
        with pytest.raises(trtrun.ShapeError):
            engine.infer({"x": x, "size": [8, 10]})


def test_the_efficient_nms_plugin(full_tensorrt, folder):
    limits = {"max_output_boxes": 5, "score_threshold": 0.5, "iou_threshold": 0.5}
    coding = {"background_class": -1, "box_coding": 0, "score_activation": 0}
    outputs = {"count": (np.int32, ["B", 1]), "kept": ["B", 5, 4], "best": ["B", 5]}
    outputs["classes"] = (np.int32, ["B", 5])
    nodes = [node("EfficientNMS_TRT", ["boxes", "scores"], list(outputs), **limits, **coding)]
    inputs = {"boxes": ["B", 8, 4], "scores": ["B", 8, 1]}
    with trtrun.Engine(
        save_model(folder / "e.onnx", nodes, inputs, outputs), max_batch=2
    ) as engine:
        for passing in [[3], [1], [2, 5], [0], [4, 1], [5, 0], [1, 2]]:
            rows = [candidates(8, count) for count in passing]
            feed = {name: np.concatenate([each[name] for each in rows]) for name in inputs}
            found = engine.infer(dict(feed, scores=feed["scores"].transpose(0, 2, 1)))
            assert found["count"].ravel().tolist() == passing
            for kept, boxes, count in zip(found["kept"], feed["boxes"], passing):
                assert np.array_equal(kept[:count], boxes[:count])
