"""Outputs whose rows a TopK or an NMS chose."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtrun
from tests.building.common import noise
from tests.models import node, save_model
from tests.onnx.rewriting.common import needs_opset
from trtrun.onnx.model import read_model
from trtrun.verification.reference import Reference
from trtrun.verification.report import compare

BOXES = noise((2, 40, 4), 0, 100)
CLEAR = np.stack([np.linspace(1, 0.03, 40, dtype=np.float32)] * 2)
TIED = CLEAR.copy()
TIED[:, 2:4], TIED[:, 8:12] = TIED[0, 2], TIED[0, 8]  # within the best ten, and across their cut
ROUNDING = np.linspace(0, 1e-4, 40, dtype=np.float32)  # turns each tie around


def top_ten(folder):
    nodes = [
        node("TopK", ["scores", "k"], ["best", "ids"]),
        node("Unsqueeze", ["ids", "last"], ["column"]),
        node("Tile", ["column", "wide"], ["places"]),
        node("GatherElements", ["boxes", "places"], ["found"], axis=1),
        node("Neg", ["scores"], ["plain"]),
    ]
    weights = {"k": np.int64([10]), "last": np.int64([2]), "wide": np.int64([1, 1, 4])}
    inputs = {"scores": [2, 40], "boxes": [2, 40, 4]}
    outputs = {"best": [2, 10], "ids": (np.int64, [2, 10]), "found": [2, 10, 4], "plain": [2, 40]}
    return Reference(read_model(save_model(folder / "top.onnx", nodes, inputs, outputs, weights)))


def statuses(reference, got, expected):
    return {row.output: row.status for row in reference.judge("call", got, expected, 0.01)}


def test_ties_may_reorder_rows_and_replace_those_at_the_cut(tmp_path):
    reference = top_ten(tmp_path)
    expected = reference.run({"scores": TIED, "boxes": BOXES})
    got = reference.run({"scores": TIED + ROUNDING, "boxes": BOXES})
    assert got["ids"][0].tolist() == [0, 1, 3, 2, 4, 5, 6, 7, 11, 10]
    rows = reference.judge("call", got, expected, 0.01)
    assert [row.status for row in rows] == ["ok"] * 4
    assert rows[2].remark == "rows paired in any order; 4 of 20 left out for near-ties"


def _changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    "scores, name, fault",
    [
        (TIED, "found", lambda x: x * 1.03),
        (TIED, "found", lambda x: x[:, :, [1, 0, 3, 2]]),
        (TIED, "found", lambda x: x[:, ::-1]),  # beside the wrong scores
        (TIED, "found", lambda x: x[::-1]),  # for the other image
        (TIED, "found", lambda x: _changed(x, (1, 0), 0)),
        (TIED, "found", lambda x: _changed(x, (1, 9), np.nan)),
        (TIED, "found", lambda x: _changed(x, (1, 1), x[1, 0])),
        (TIED, "found", lambda x: x[:, :9]),
        (CLEAR, "found", lambda x: _changed(x, (1, 9), 0)),  # no tie explains it
        (TIED, "ids", lambda x: x + 1),
        (TIED, "best", lambda x: x[:, ::-1]),
        (TIED, "plain", lambda x: x[:, ::-1]),
    ],
)
def test_real_faults_still_fail(tmp_path, scores, name, fault):
    reference = top_ten(tmp_path)
    expected = reference.run({"scores": scores, "boxes": BOXES})
    got = reference.run({"scores": scores + ROUNDING, "boxes": BOXES})
    assert "failed" in statuses(reference, {**got, name: fault(got[name])}, expected).values()


def test_scores_that_all_tie_prove_nothing(tmp_path):
    reference, flat = top_ten(tmp_path), np.ones_like(CLEAR)
    expected = reference.run({"scores": flat, "boxes": BOXES})
    got = reference.run({"scores": flat + ROUNDING, "boxes": BOXES})
    assert statuses(reference, got, expected)["found"] == "skipped"


def test_nms_may_reorder_rows_and_keep_one_fewer(tmp_path):
    nodes = [node("NonMaxSuppression", ["boxes", "scores", "most", "iou", "least"], ["kept"])]
    weights = {"most": np.int64([40]), "iou": np.float32([0.5]), "least": TIED[0, 20:21] - 1e-5}
    inputs, outputs = {"scores": [1, 1, 40], "boxes": [1, 40, 4]}, {"kept": (np.int64, ["K", 3])}
    reference = Reference(read_model(save_model(tmp_path / "m", nodes, inputs, outputs, weights)))
    apart = np.float32([[[0, i, 1, i + 1] for i in range(40)]])
    expected = reference.run({"scores": TIED[:1, None], "boxes": apart})
    kept = reference.run({"scores": TIED[:1, None] + ROUNDING - 2e-4, "boxes": apart})["kept"]
    assert (len(kept), len(expected["kept"]), kept[2, 2]) == (20, 21, 3)
    assert statuses(reference, {"kept": kept}, expected) == {"kept": "ok"}
    for wrong in (kept[:15], np.add(kept, [0, 0, 5]), kept[:, ::-1]):
        assert statuses(reference, {"kept": wrong}, expected) == {"kept": "failed"}


def detector(folder, padded):
    """Gives its boxes' corners and scores after an NMS, as an export with one built in does."""
    nodes = [
        node("NonMaxSuppression", ["boxes", "scores", "most", "iou", "least"], ["kept"]),
        node("Gather", ["kept", "two"], ["ids"], axis=1),
        node("Transpose", ["scores"], ["column"], perm=[0, 2, 1]),
        node("Concat", ["boxes", "column"], ["all"], axis=2),
        node("Gather", ["all", "ids"], ["rows"], axis=1),
        node("Concat", ["rows", "zeros"], ["long"], axis=1),
        node("Slice", ["long" if padded else "rows", "start", "most", "one"], ["y"]),
    ]
    weights = {"most": np.int64([100]), "iou": np.float32([0.5]), "least": np.float32([0.25])}
    weights.update(two=np.int64(2), start=np.int64([0]), one=np.int64([1]))
    weights.update(zeros=np.zeros((1, 100, 5), np.float32))
    inputs = {"scores": [1, 1, 8], "boxes": [1, 8, 4]}
    return save_model(folder / "nms.onnx", nodes, inputs, {"y": [1, "K", 5]}, weights)


def scene(last=0.1, twin=0.5, shift=4):
    """Five clear objects, a sixth with the `last` score, and a `twin` of the second."""
    left = np.float32([0, 100, 200, 300, 400, 500, 100 + shift, 600])
    boxes = np.stack([left, left * 0, left + 60, left * 0 + 60], axis=1)
    scores = np.float32([0.9, 0.8, 0.7, 0.6, 0.55, last, twin, 0])
    return {"boxes": boxes[None], "scores": scores[None, None]}


@pytest.mark.parametrize("padded", [False, True])
def test_an_nms_may_differ_only_where_it_nearly_ties(tmp_path, padded):
    reference = Reference(read_model(detector(tmp_path, padded)))

    def status(expected, got, tolerance):
        y = reference.run(got)["y"]
        return reference.judge("call", {"y": y}, reference.run(expected), tolerance)[0].status

    for tolerance in (0.01, 0.05):
        for one, other in [
            (scene(last=0.2501), scene(last=0.2499)),
            (scene(twin=0.7999, shift=15), scene(twin=0.8001, shift=15)),
            (scene(shift=19.99), scene(shift=20.01)),
        ]:
            other["boxes"] *= 1.0001
            assert status(one, other, tolerance) == status(other, one, tolerance) == "ok"
        for key, index, value in [
            ("scores", (0, 0, 0), 0),  # the best object is lost
            ("scores", (0, 0, 7), 0.9),  # one is made up
            ("scores", ..., 0),  # nothing is found
            ("boxes", (0, 0), (0, 100, 60, 160)),
        ]:
            wrong = {**scene(), key: _changed(scene()[key], index, value)}
            assert status(scene(), wrong, tolerance) == "failed", (key, index)
        lost = {**scene(), "scores": _changed(scene(0.2501)["scores"], (0, 0, 0), 0)}
        assert status(scene(0.2501), lost, tolerance) == "failed"  # the tie is another row's


def test_verify_says_when_it_compared_no_box(tmp_path):
    model = detector(tmp_path, padded=True)
    with trtrun.Engine(model, backend="cpu") as engine:
        for inputs, is_blind in [(None, True), (scene(), False)]:
            report = trtrun.verify(engine, model, inputs, input_range=(0, 0.1))
            assert report.ok and ("no box was compared" in str(report)) == is_blind


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_scores_are_not_lost_beside_pixels(axes):
    table = np.concatenate([noise((1, 50, 4), 0, 640), noise((1, 50, 2))], axis=2)
    for factors, status in [(1.002, "ok"), ([1, 1, 1, 1, 1, 0], "failed")]:
        got, expected = (table * factors).transpose(axes), table.transpose(axes)
        assert compare("call", "y", got, expected, 0.05, False).status == status


def test_a_top_k_in_a_local_function_may_reorder_rows(tmp_path):
    needs_opset(15)
    top_k = node("TopK", ["a", "k"], ["best", "ids"])
    standard = [onnx.helper.make_opsetid("", 13)]
    nodes = [node("Rank", ["scores", "k"], ["y"], domain="local")]
    outputs, weights = {"y": (np.int64, [1, 6])}, {"k": np.int64([6])}
    proto = onnx.load(str(save_model(tmp_path / "m", nodes, {"scores": [1, 40]}, outputs, weights)))
    proto.functions.append(
        onnx.helper.make_function("local", "Rank", "ak", ["ids"], [top_k], standard)
    )
    proto.opset_import.append(onnx.helper.make_opsetid("local", 1))
    proto.ir_version = 8
    reference = Reference(read_model(proto.SerializeToString()))
    expected, got = (reference.run({"scores": TIED[:1] + by}) for by in (0, ROUNDING))
    assert got["y"].tolist() != expected["y"].tolist()
    assert statuses(reference, got, expected) == {"y": "ok"}


def test_a_trained_detr_passes_with_rounded_weights_and_fails_with_wrong_ones(shared):
    if onnx.defs.onnx_opset_version() < 17:
        pytest.skip("needs opset 17 in onnx and ONNX Runtime")
    path = shared / "task-models" / "deimv2_atto_raw.onnx"
    proto = onnx.load(str(path))
    matrices = [t for t in proto.graph.initializer if len(t.dims) > 1 and np.prod(t.dims) > 256]

    def report(tensors, change):
        for tensor in tensors:
            array = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(change(array), tensor.name))
        with trtrun.Engine(proto.SerializeToString(), backend="cpu") as engine:
            return trtrun.verify(engine, path)

    def as_tf32(array):
        return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)

    rounded = report([t for t in matrices if t.data_type == onnx.TensorProto.FLOAT], as_tf32)
    assert rounded.ok and "rows paired in any order" in str(rounded)
    assert not report(matrices[20:21], lambda array: array[::-1]).ok
