import pickle

import cv2
import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, reference, save_model
from tests.vision.helpers import RAW, brightest, noise, open_net, planted, stripes
from trtrun.vision import SegNet
from trtrun.vision.segmentation import kept_frames

CPU = Backend("cpu")
SIZE = (32, 48)
FRAME = noise(50, 111)
SCORES = np.random.RandomState(0).randn(1, 5, 8, 12).astype("f")
IDS = SCORES.argmax(axis=1)


def upsampled(scores):
    return np.stack([cv2.resize(plane.astype("f"), FRAME.shape[1::-1]) for plane in scores[0]])


def nearest(ids):
    rows, columns = ((2 * np.arange(n) + 1) * m // (2 * n) for n, m in zip(FRAME.shape, ids.shape))
    return ids[rows][:, columns]


def assert_nearly_equal(classes, expected):
    assert classes.shape == expected.shape and np.mean(classes != expected) < 0.002


def segmenter(folder, output, backend=CPU, **options):
    return open_net(SegNet, planted(folder, SIZE, {"y": output}), backend, **options)


@pytest.mark.parametrize("kind", ["channels-first", "channels-last half", "300 classes"])
def test_scores_are_upsampled_before_the_argmax(backend, tmp_path, kind):
    scores = output = SCORES
    if kind == "channels-last half":
        scores = SCORES.astype(np.float16)
        output = scores.transpose(0, 2, 3, 1)
    elif kind == "300 classes":
        scores = output = np.concatenate([np.full((1, 295, 8, 12), -9, "f"), SCORES], axis=1)
    net = segmenter(tmp_path, output, backend)
    result = net.segment(FRAME)
    assert_nearly_equal(result.classes, upsampled(scores).argmax(axis=0))
    assert result.classes.dtype == (np.uint16 if kind == "300 classes" else np.uint8)
    assert np.array_equal(result.overlay(alpha=255), result.mask())
    if backend.is_simulated:
        for kernel in ("classify_cells", "classify_pixels", "overlay"):
            assert backend.standin.calls["kernel " + kernel] == 1


def test_ignore_class_lets_the_runner_up_win(backend, tmp_path):
    scores = upsampled(SCORES)
    scores[0] = -np.inf
    for ignored in ("VOID", 0):
        net = segmenter(tmp_path, SCORES, backend, labels=["void", *"bcde"], ignore_class=ignored)
        assert_nearly_equal(net.segment(FRAME).classes, scores.argmax(axis=0))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.bool_])
def test_class_ids(backend, tmp_path, dtype):
    ids = IDS.astype(dtype)
    options = {"output_kind": "ids"} if dtype == np.float32 else {}
    result = segmenter(tmp_path, ids, backend, **options).segment(FRAME)
    assert np.array_equal(result.classes, nearest(ids[0]))
    if dtype != np.bool_:
        with pytest.raises(trtrun.ModelError, match="no class id from 0 to 2"):
            segmenter(tmp_path, ids, backend, labels=list("abc"), **options).segment(FRAME)


def test_one_channel(backend, tmp_path):
    for kind, threshold in [("logits", 0), ("probabilities", 0.5)]:
        net = segmenter(tmp_path, SCORES[:, :1], backend, output_kind=kind, labels=["road"])
        assert_nearly_equal(net.segment(FRAME).classes, upsampled(SCORES)[0] > threshold)
        assert net.labels == ["background", "road"]
    with pytest.raises(trtrun.ModelError, match="output_kind='logits'"):
        segmenter(tmp_path, SCORES[:, :1], backend)


def test_nan_is_an_error_but_minus_infinity_is_a_score(backend, tmp_path):
    scores = SCORES.copy()
    scores[0, 0] = -np.inf
    classes = segmenter(tmp_path, scores, backend).segment(FRAME).classes
    assert_nearly_equal(classes, 1 + upsampled(SCORES[:, 1:]).argmax(axis=0))
    scores[0, 3, 7, 11] = np.nan
    with pytest.raises(trtrun.ModelError, match=r"NaN.*fp32"):
        segmenter(tmp_path, scores, backend).segment(FRAME)


@pytest.mark.parametrize("letterbox", ["top-left", "center"])
def test_letterbox_is_undone(backend, tmp_path, letterbox):
    options = {"resize": "letterbox", "letterbox": letterbox, "sizes": [(96, 96)]}
    net = open_net(SegNet, brightest(tmp_path), backend, **options, **RAW)
    image, classes = stripes(60, 180)
    assert_nearly_equal(net.segment(image).classes, classes)
    assert_nearly_equal(net.segment(image.transpose(1, 0, 2)).classes, classes.T)


def test_probability(backend, tmp_path):
    softmax = np.exp(SCORES) / np.exp(SCORES).sum(axis=1)
    for output in (SCORES, softmax.transpose(0, 2, 3, 1).astype(np.float16)):
        result = segmenter(tmp_path, output, backend, labels=list("abcde")).segment(FRAME)
        assert result.probability("C").dtype == np.float32
        assert np.abs(result.probability("C") - upsampled(softmax)[2]).max() < 1e-3
        assert np.abs(sum(map(result.probability, range(5))) - 1).max() < 2e-3
    with pytest.raises(trtrun.InputError, match="from 0 to 4 or one of the labels: a, b"):
        result.probability(5)


def test_probability_of_one_channel_and_of_ids(tmp_path):
    sigmoid = 1 / (1 + np.exp(-SCORES[:, :1]))
    for kind, output in [("logits", SCORES[:, :1]), ("probabilities", sigmoid)]:
        result = segmenter(tmp_path, output, output_kind=kind).segment(FRAME)
        assert np.abs(result.probability(1) - upsampled(sigmoid)[0]).max() < 1e-5
        assert np.abs(result.probability(0) + result.probability(1) - 1).max() < 1e-5
    with pytest.raises(trtrun.ModelError, match="Use classes == 1"):
        segmenter(tmp_path, IDS).segment(FRAME).probability(1)


def test_probabilities_outlive_later_calls_and_the_network(backend, tmp_path):
    options = {"sizes": [(24, 48)], "max_batch": 2, "resize": "letterbox", **RAW}
    scenes = [stripes(20, 60, np.roll((0, 1, 2), shift)) for shift in range(6)]
    with open_net(SegNet, brightest(tmp_path), backend, **options) as net:
        results = [r for at in (0, 2, 4) for r in net.segment([x for x, _ in scenes[at : at + 2]])]
        early = results[5].probability(0)
    results[0] = pickle.loads(pickle.dumps(results[0]))
    assert np.array_equal(early, results[5].probability(0))
    for result, (_, classes) in zip(results, scenes):
        assert np.array_equal(result.probability(0)[:12] > 0.5, classes[:12] == 0)


def test_only_the_newest_living_results_keep_their_outputs(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_frames, "_OUTPUT_BYTES", 10 * SCORES.nbytes)
    with segmenter(tmp_path, SCORES, backend) as net:
        results = net.segment([FRAME] * 9)
        for _ in range(3):  # results that are let go take no room
            expected = net.segment(FRAME).probability(0)
        assert np.array_equal(results[0].probability(0), expected)
        results += net.segment([FRAME] * 2)
    assert all(np.array_equal(result.probability(0), expected) for result in results[1:])
    assert np.array_equal(results[0].overlay(), results[1].overlay())
    with pytest.raises(trtrun.InputError, match="as each result comes"):
        results[0].probability(0)


def test_a_subclasss_decode_runs_on_every_back_end(backend, tmp_path):
    class Reversed(SegNet):
        def decode(self, outputs, placement):
            return super().decode({"y": -outputs["y"]}, placement)

    with open_net(Reversed, planted(tmp_path, SIZE, {"y": SCORES}), backend, **RAW) as net:
        assert_nearly_equal(net.segment(FRAME).classes, upsampled(SCORES).argmin(axis=0))


def test_a_yolo_seg_is_sent_to_detectnet(tmp_path):
    outputs = {"output0": np.zeros((1, 37, 126), "f"), "output1": SCORES}
    with pytest.raises(trtrun.ModelError, match="open it with DetectNet"):
        open_net(SegNet, planted(tmp_path, SIZE, outputs), CPU)


def test_an_overlay_onto_another_picture(backend, tmp_path):
    result = segmenter(tmp_path, SCORES, backend).segment(FRAME)
    other = noise(50, 111, seed=1)
    expected = np.rint((result.mask() * 150.0 + other * 105.0) / 255)
    assert np.array_equal(result.overlay(image=other[:, :, ::-1], pixel_format="bgr"), expected)
    assert np.array_equal(other, noise(50, 111, seed=1))
    doubled = result.overlay(255, image=noise(100, 222))
    assert np.array_equal(doubled, result.mask().repeat(2, axis=0).repeat(2, axis=1))
    with pytest.raises(trtrun.InputError, match="image=picture"):
        result.overlay(other)


def test_pictures_and_shares(backend, tmp_path):
    colors = [(255, 0, 0), (0, 255, 0, 0), (0, 0, 255, 255), (9, 9, 9), (200, 100, 50)]
    net = segmenter(tmp_path, SCORES, backend, labels=list("abcdd"), colors=colors)
    result = net.segment(np.dstack([FRAME[:, :, ::-1], FRAME[:, :, 0]]), pixel_format="bgra")
    palette = np.array([color[:3] for color in colors])
    for mode, ids in [("linear", result.classes), ("point", nearest(IDS[0]))]:
        assert np.array_equal(result.mask(mode), palette[ids])
        weight = np.where(ids == 1, 0, 100 / 255)[:, :, None]
        expected = np.rint(palette[ids] * weight + FRAME * (1 - weight))
        assert np.array_equal(result.overlay(alpha=100, filter_mode=mode), expected)
    plain = segmenter(tmp_path, SCORES, backend)
    voc = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), (0, 0, 128)])
    expected = np.rint((voc[result.classes] * 150 + FRAME * 105.0) / 255)
    assert np.array_equal(plain.segment(FRAME).overlay(), expected)
    assert next(iter(result.shares.items())) == ("d", np.mean(result.classes >= 3))
    assert sum(result.shares.values()) == pytest.approx(1)
    with pytest.raises(trtrun.InputError, match="pass 128"):
        result.overlay(alpha=0.5)
    result.classes[0, 0] = 5
    with pytest.raises(trtrun.InputError, match="ids from 0 to 4"):
        result.overlay()


def test_results_outlive_the_frame_later_calls_and_the_network(backend, tmp_path):
    net = open_net(SegNet, brightest(tmp_path), backend, sizes=[(96, 96)], **RAW)
    camera = np.empty((30, 90, 3), np.uint8)
    scenes = [stripes(30, 90, order) for order in [(0, 1, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0)]]
    results = []
    for image, _ in scenes:
        camera[...] = image
        results.append(net.segment(camera))
    camera[...] = 0

    def check():
        for result, (image, classes) in zip(results, scenes):
            assert np.array_equal(result.classes, classes)
            assert np.array_equal(result.overlay(alpha=0), image)

    check()
    results[-1] = pickle.loads(pickle.dumps(results[-1]))
    net.close()
    check()


def test_a_device_frame_may_be_reused_before_the_overlay(standin, tmp_path):
    net = SegNet(brightest(tmp_path), sizes=[(96, 96)], **RAW)
    image, classes = stripes(30, 90)
    on_device = standin.device_array(image.transpose(2, 0, 1))
    on_device.__cuda_array_interface__.update(shape=image.shape, strides=(90, 1, 30 * 90))
    result = net.segment(on_device)
    del on_device
    assert np.array_equal(result.classes, classes)
    assert np.array_equal(result.overlay(alpha=0), image)
    del net
    assert np.array_equal(result.overlay(alpha=0), image)


@pytest.mark.parametrize(
    "name, size, to_classes",
    [
        ("matlab_deeplab", (224, 224), lambda y: y[0].argmax(axis=0)),
        ("keras_unet_nhwc", (64, 120), lambda y: y[0, :, :, 0] > 0.5),
    ],
)
def test_exported_models_need_no_options(backend, shared, name, size, to_classes):
    model, image = shared / "cases" / f"{name}.onnx", cv2.resize(noise(8, 8), size[::-1])
    if name == "matlab_deeplab":
        tensor = image.transpose(2, 0, 1)
    else:
        tensor = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    (output,) = reference(model, np.ascontiguousarray(tensor[None], "f")).values()
    expected = to_classes(output)
    assert 0.01 < expected.mean() < 0.99
    assert np.mean(open_net(SegNet, model, backend).segment(image).classes != expected) < 0.005


def test_the_graph_tells_what_one_channel_holds(tmp_path):
    nodes = [node("ArgMax", ["x"], ["ids"], axis=1), node("Cast", ["ids"], ["y"], to=1)]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": [1, 3, 6, 9]}, {"y": [1, 1, 6, 9]})
    image, classes = stripes(6, 9)
    assert np.array_equal(open_net(SegNet, model, CPU, **RAW).segment(image).classes, classes)


def test_what_does_not_fit_is_named(tmp_path):
    with pytest.raises(trtrun.InputError, match=r"4 names, but the model has 5.*background"):
        segmenter(tmp_path, SCORES, labels=list("abcd"))
    with pytest.raises(trtrun.InputError, match="2 colours, but the model has 5"):
        segmenter(tmp_path, SCORES, colors=[(0, 0, 0)] * 2)
    with pytest.raises(trtrun.InputError, match=r"ignore_class is 'sky'.*a, b, c"):
        segmenter(tmp_path, SCORES, labels=list("abcde"), ignore_class="sky")
    with pytest.raises(trtrun.InputError, match="runner-up"):
        segmenter(tmp_path, IDS, ignore_class=0)
    void = segmenter(tmp_path, IDS, labels=["void", *"bcde"], ignore_class="void")
    assert np.array_equal(void.segment(FRAME).classes, nearest(IDS[0]))
    with pytest.raises(trtrun.ModelError, match="'y' 1x10 float32"):
        segmenter(tmp_path, np.zeros((1, 10), "f"))
    two = planted(tmp_path, SIZE, {"a": SCORES, "b": -SCORES})
    with pytest.raises(trtrun.ModelError, match="output_names"):
        open_net(SegNet, two, CPU)
    classes = (
        open_net(SegNet, two, CPU, output_names=["b"], ignore_class="void").segment(FRAME).classes
    )
    assert_nearly_equal(classes, upsampled(SCORES).argmin(axis=0))
