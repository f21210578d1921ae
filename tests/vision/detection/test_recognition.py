"""Layouts that share their shapes: what tells them apart, and what happens when nothing does."""

import gc
import json
import weakref

import numpy as np
import onnx
import pytest

import trtrun
from tests.models import node, save_model
from tests.vision.detection import layouts
from tests.vision.detection.layouts import (
    BEFORE_8_5,
    CPU,
    FRAME,
    LABELS,
    assert_finds_objects,
    detector,
    queries,
    ultralytics,
)
from tests.vision.helpers import open_net, with_metadata
from trtrun.vision import DetectNet, load_image
from trtrun.vision.detection.recognition import DECODERS

CRATE = (16, 24, 96, 60)


def test_every_family_that_advice_names_exists():
    assert {name for family in DECODERS.values() for name in family.alike.split()} <= set(DECODERS)


@pytest.mark.parametrize(
    "name",
    "rtdetr_ultralytics yolov8_pose yolo_world yolo_nas_raw efficientdet_pixels yolov7_end2end "  # noqa: SIM905
    "rtdetr_two_inputs detectnet_v2 yolo_nas_batch".split(),
)
def test_reported_detectors_find_the_crate(backend, shared, name, caplog):
    if name == "yolo_nas_batch" and backend.name in BEFORE_8_5:
        pytest.skip("its input is uint8")
    folder = shared / "reports" / "inputs"
    labels = ["crate"] if name == "yolov8_pose" else folder / "labels.txt"
    with open_net(DetectNet, folder / f"{name}.onnx", backend, labels=labels) as net:
        (found,) = net.detect(load_image(folder / "scene.png"))
    assert found.label == "crate" and found.score == pytest.approx(0.9, abs=0.01)
    assert found[3:] == pytest.approx(CRATE, abs=3)
    assert "is read as" not in caplog.text


def test_a_detrs_scoring_is_never_guessed(tmp_path):
    with pytest.raises(trtrun.ModelError, match="decoder='detr' or decoder='rt-detr'"):
        detector(tmp_path, queries())
    for model_type, is_softmax in ("detr", True), ("rt_detr_v2", False):
        model = detector(tmp_path, queries(is_softmax), {"model_type": model_type})
        assert model.detect(FRAME)[0].score == pytest.approx(0.9, abs=1e-3)


def test_config_json_gives_a_detrs_scoring(tmp_path):
    path = layouts.planted(tmp_path, layouts.SIZE, queries(is_softmax=True))
    model = onnx.load(str(path))
    model.graph.input[0].name = model.graph.node[0].input[0] = "pixel_values"
    onnx.save(model, str(path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "detr"}))
    assert open_net(DetectNet, path, CPU).decoder == "detr"


def with_stems(folder, outputs, count, has_sizes):
    """The planted model behind `count` convolutions of its image."""
    path = layouts.planted(folder, layouts.SIZE, outputs)
    model = onnx.load(str(path))
    graph, names = model.graph, [f"stem{index}" for index in range(count)]
    graph.node[0].input[0] = "stems"
    nodes = [node("Conv", ["images", "w"], [name]) for name in names]
    nodes += [node("Concat", names, ["stems"], axis=1), *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 3, 1, 1), "f"), "w"))
    if has_sizes:
        graph.input.append(onnx.helper.make_tensor_value_info("orig_target_sizes", 7, [1, 2]))
    onnx.save(model, str(path))
    return path


@pytest.mark.parametrize("as_plan", [False, True])
@pytest.mark.parametrize(
    "stems, has_sizes, std, is_guess",
    [(1, True, "/ 255", False), (2, True, "/ [58.395", True), (1, False, "/ 255", True)],
)
def test_a_decoded_detrs_scaling(
    use_standin, tmp_path, caplog, as_plan, stems, has_sizes, std, is_guess
):
    model, backend = with_stems(tmp_path, layouts.rt_detr_decoded(), stems, has_sizes), "cpu"
    if as_plan:
        use_standin("8.5")
        model, backend = trtrun.build(model), "tensorrt"
    with caplog.at_level("INFO"), DetectNet(model, backend=backend):
        assert std in caplog.text and ("are a guess" in caplog.text) == is_guess
    caplog.clear()
    with DetectNet(model, mean=0, std=255, backend=backend):
        assert "are a guess" not in caplog.text


@pytest.mark.parametrize(
    "model_type, std, is_guess",
    [("d_fine", "/ 255", False), ("deformable_detr", "/ [58.395", False), ("", "/ 255", True)],
)
def test_a_raw_detrs_scaling(tmp_path, caplog, model_type, std, is_guess):
    with caplog.at_level("INFO"):
        detector(tmp_path, queries(), {"model_type": model_type}, decoder="rt-detr")
    assert std in caplog.text and ("are a guess" in caplog.text) == is_guess


def test_another_trainers_grid_has_no_known_scaling(tmp_path, caplog):
    detector(tmp_path, layouts.custom_vision())
    assert "are a guess" not in caplog.text
    detector(tmp_path, layouts.custom_vision(), anchors=layouts.ANCHORS)
    assert "raw values are a guess" in caplog.text


def test_a_query_may_be_of_two_classes_but_an_image_has_at_most_300(backend, tmp_path):
    logits = np.linspace(3, 1, 100 * 4, dtype="f").reshape(1, 100, 4)
    outputs = {"logits": logits, "pred_boxes": np.full((1, 100, 4), 0.5, "f")}
    with detector(tmp_path, outputs, {}, backend, decoder="rt-detr") as net:
        assert [found.class_id for found in net.detect(FRAME)] == [0, 1, 2, 3] * 75


def test_rf_detrs_last_slot_is_the_background_if_the_labels_leave_it_out(tmp_path):
    logits, boxes = queries().values()
    outputs = {"dets": boxes, "labels": np.dstack([logits, np.full((1, 20), 5, "f")])}
    assert_finds_objects(detector(tmp_path, outputs, labels=LABELS))


def test_ultralytics_older_rt_detr_has_a_score_for_each_class(tmp_path):
    logits, boxes = queries().values()
    outputs = {"output0": np.dstack([boxes, 1 / (1 + np.exp(-logits))])}
    assert_finds_objects(detector(tmp_path, outputs, ultralytics(description="A rtdetr-l model")))


@pytest.mark.parametrize("says", [{"end2end": "True"}, {"args": "{'nms': True}"}])
def test_metadata_outweighs_a_count_of_rows_that_fits_a_dense_head(tmp_path, says):
    rows = np.zeros((1, len(layouts.CELLS), 6), "f")
    rows[:, :4] = layouts.end_to_end()["output0"]
    assert_finds_objects(detector(tmp_path, {"output0": rows}, ultralytics(**says)))


def test_rows_whose_dims_depend_on_the_image(tmp_path):
    rows = layouts.end_to_end()["output0"]
    nodes = [
        node("ReduceMax", ["x"], ["peak"], keepdims=0),
        node("Greater", ["peak", "zeros"], ["is_lit"]),
        node("Compress", ["rows", "is_lit"], ["kept"], axis=1),
        node("Shape", ["kept"], ["dims"]),
        node("Reshape", ["kept", "dims"], ["output0"]),
    ]
    weights = {"rows": rows, "zeros": np.zeros(4, "f")}
    inputs, outputs = {"x": [1, 3, *layouts.SIZE]}, {"output0": ["a", "b", "c"]}
    model = save_model(tmp_path / "nms.onnx", nodes, inputs, outputs, weights)
    net = open_net(DetectNet, with_metadata(model, ultralytics(args="{'nms': True}")), CPU)
    assert net.engine.output_shapes({"x": inputs["x"]})["output0"] == (-1, -1, -1)
    assert_finds_objects(net)


def test_metadata_vouches_for_a_head_with_other_strides(tmp_path):
    table = layouts.yolov8()["output0"][:, :, :110]
    assert_finds_objects(detector(tmp_path, {"output0": table}, ultralytics()))


def test_labels_are_counted_against_the_metadatas(tmp_path):
    with pytest.raises(trtrun.InputError, match="has 4 names, but the model has 3"):
        detector(tmp_path, layouts.end_to_end(), ultralytics(), labels=[*LABELS, "dog"])
    with pytest.raises(trtrun.InputError, match=r"has 2 names.*decoder='yolov8-obb'"):
        detector(tmp_path, layouts.yolov8(), labels=LABELS[:2])


def test_another_task_is_sent_to_its_own_network(tmp_path):
    with pytest.raises(trtrun.ModelError, match=r"task is 'depth'.*DepthNet"):
        detector(tmp_path, layouts.yolov8(), ultralytics("depth"))


def with_row(outputs, values):
    table = outputs["output0"]
    return {"output0": np.concatenate([table, np.broadcast_to(values, table[:, :1].shape)], 1)}


def pixels_as_an_ssd():
    outputs = layouts.ssd()
    return {**outputs, "boxes": outputs["boxes"] * 64}


def negative_logits():
    table = layouts.yolov8()["output0"]
    table[:, 4:] -= 5
    return {"output0": table}


@pytest.mark.parametrize(
    "make, family, sign, advice",
    [
        (lambda: with_row(layouts.yolov8(), np.float32(2)), "yolov8", "outside 0..1", "yolov8-obb"),
        (negative_logits, "yolov8", "outside 0..1", "yolov8-pose"),
        (layouts.rt_detr_ultralytics, "end-to-end", "as if they were in 0..1", "rt-detr-ultra"),
        (pixels_as_an_ssd, "ssd", "far outside", "boxes-scores"),
    ],
)
def test_outputs_that_rule_the_family_out(backend, tmp_path, caplog, make, family, sign, advice):
    with detector(tmp_path, make(), {}, backend) as net:
        for _ in range(2):
            with pytest.raises(
                trtrun.ModelError, match=f"'{family}', but.*{sign}.*decoder='{advice}"
            ):
                net.detect(FRAME)
    with detector(tmp_path, make(), decoder=family) as net:  # the caller may know better
        net.detect([FRAME, FRAME])
    assert caplog.text.count(sign) == 1


def test_a_yolov6_that_finds_nothing_as_a_yolox_says_why(backend, tmp_path, caplog):
    rows = layouts.yolov5(per_cell=1)["output0"]
    with detector(tmp_path, {"outputs": rows}, {}, backend, threshold=0.99) as net:
        assert net.detect([FRAME, FRAME]) == [[], []]
    assert caplog.text.count("not logarithms") == 1 and "decoder='yolov5'" in caplog.text
    assert_finds_objects(detector(tmp_path, {"outputs": rows}, labels=LABELS, decoder="yolov5"))


def test_outputs_that_put_the_family_in_doubt(tmp_path, caplog):
    rows = layouts.end_to_end()["output0"][:, :, [2, 1, 0, 3, 4, 5]]
    detector(tmp_path, {"output0": rows}).detect([FRAME, FRAME])
    assert caplog.text.count("crossed corners") == 1
    detector(tmp_path, queries(is_softmax=True), labels=[*LABELS, "none"]).detect(FRAME)
    assert "the last class" in caplog.text and "decoder='detr'" in caplog.text


def test_the_order_of_an_efficient_nms_with_tensorflows_names(tmp_path, caplog):
    outputs = {name.replace("det_", "detection_"): x for name, x in layouts.efficient_nms().items()}
    assert_finds_objects(detector(tmp_path, outputs, labels=LABELS))
    assert "y before x. Pass decoder='efficientdet'" in caplog.text
    outputs["detection_boxes"] = outputs["detection_boxes"][:, :, [1, 0, 3, 2]]
    options = {"labels": LABELS, "decoder": "efficientdet", "letterbox": "center"}
    assert_finds_objects(detector(tmp_path, outputs, **options))


def test_a_forgotten_detector_is_freed_without_the_collector(tmp_path):
    gc.disable()
    try:
        net = weakref.ref(detector(tmp_path, layouts.yolov8()))
        assert net() is None
    finally:
        gc.enable()
