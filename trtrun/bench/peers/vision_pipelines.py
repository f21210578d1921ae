"""SegNet and DetectNet beside what one would write by hand with OpenCV and NumPy.

The hand-written pipelines reuse their buffers, resize before anything else, and decode only what
can matter. Over the peer's runner they are the peer, and over ONNX Runtime the reference.
"""

import contextlib
import functools
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Sequence, Tuple

import numpy as np

from trtrun.backends.cpu import open_session
from trtrun.bench import timing
from trtrun.engine import Engine, run_bound
from trtrun.errors import DeviceError
from trtrun.media import opencv
from trtrun.vision import DetectNet, SegNet, load_image
from trtrun.vision.detection.boxes import overlap

Infer = Callable[[Dict[str, np.ndarray]], Dict[str, np.ndarray]]
Pipeline = Callable[[np.ndarray], Any]

_FRAME_WIDTH, _FRAME_HEIGHT = 1920, 1080
_PHOTOS = ("astronaut.jpg", "coffee.jpg")
_YOLOX = "yolox_nano.onnx"
_DEEPLAB_SIDE, _YOLOX_SIDE = 513, 416
_THRESHOLD, _NMS_IOU = 0.4, 0.45


class Pipelines(NamedTuple):
    frames: List[np.ndarray]
    ours: Pipeline
    peer: Pipeline
    reference: Pipeline
    disagreement: Callable[[Any, Any], float]  # of a result with the reference's; 0 if the same
    time_steps: Callable[[int], Dict[str, float]]  # ours, in median microseconds over some rounds


@contextlib.contextmanager
def pipelines(
    name: str, models: Path, make_runner: Callable[[Engine], Infer]
) -> Iterator[Pipelines]:
    """`name` is "segnet" or "detectnet". `make_runner` gives the peer's runner for our plan."""
    size = (_FRAME_WIDTH, _FRAME_HEIGHT)
    frames = [opencv.load().resize(load_image(models / photo), size) for photo in _PHOTOS]
    net: Any
    disagreement: Callable[[Any, Any], float]
    if name == "segnet":
        model, by_hand, disagreement = models / "deeplabv3_voc.onnx", _segmenter, _pixels_apart
        net = SegNet(model, mean=128, std=128, sizes=[(_DEEPLAB_SIDE,) * 2], backend="tensorrt")
    else:
        model, by_hand, disagreement = models / _YOLOX, _detector, boxes_apart
        net = open_detector(models)
    with net:
        if not net.uses_kernels:
            raise DeviceError("the CUDA kernels are unavailable, so there is nothing to compare.")
        net.warmup()
        ours = functools.partial(_classes, net) if name == "segnet" else net.detect
        peer, reference = by_hand(make_runner(net.engine)), by_hand(_on_the_cpu(model))
        time_steps = functools.partial(_time_steps, net, ours, frames)
        yield Pipelines(frames, ours, peer, reference, disagreement, time_steps)


def open_detector(models: Path) -> DetectNet:
    return DetectNet(models / _YOLOX, threshold=_THRESHOLD, nms_iou=_NMS_IOU, backend="tensorrt")


def reference_detector(models: Path) -> Pipeline:
    """The hand-written detector over ONNX Runtime, for a frame of any size."""
    infer = _on_the_cpu(models / _YOLOX)
    return lambda frame: _detector(infer, frame.shape[1], frame.shape[0])(frame)


def _time_steps(
    net: Any, call: Pipeline, frames: List[np.ndarray], rounds: int
) -> Dict[str, float]:
    timings = []
    for frame in frames * rounds:
        call(frame)
        timings.append(net.timings)
    steps = {step: float(np.median([ms[step] for ms in timings])) * 1e3 for step in timings[0]}
    graph = functools.partial(_time_graph, rounds)
    return {**steps, "the_graph_alone": run_bound(net.engine, (1, 3, *net.sizes[0]), graph)}


def _time_graph(rounds: int, context: Any) -> float:
    """The part of the network step that is neither a transfer nor one of our kernels."""

    def run(_: None) -> None:
        context.launch()
        context.stream.synchronize()

    return timing.per_call(timing.race({"": timing.Contender(run, [[None]], rounds)})[""]) * 1e6


def _classes(net: SegNet, frame: np.ndarray) -> np.ndarray:
    return net.segment(frame).classes


def _on_the_cpu(model: Path) -> Infer:
    session = open_session(model)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed)))


def _segmenter(infer: Infer) -> Pipeline:
    """To save time it upsamples only the classes that win a cell, and only to the input's size."""
    cv2, size = opencv.load(), (_DEEPLAB_SIDE, _DEEPLAB_SIDE)
    tensor = np.empty((1, 3, *size), np.float32)
    resized, channels = np.empty((*size, 3), np.uint8), list(np.empty((3, *size), np.uint8))
    best, scores = np.empty((2, *size), np.float32)
    rows = np.arange(_FRAME_HEIGHT) * _DEEPLAB_SIDE // _FRAME_HEIGHT

    def segment(frame: np.ndarray) -> np.ndarray:
        cv2.split(cv2.resize(frame, size, dst=resized), channels)
        for plane, channel in zip(tensor[0], channels):
            cv2.addWeighted(channel, 1 / 128, channel, 0, -1, dst=plane, dtype=cv2.CV_32F)
        logits = infer({"input": tensor})["logits"][0]
        first, *others = np.unique(logits.argmax(axis=0)).astype(np.uint8)
        classes = np.full(size, first, np.uint8)
        cv2.resize(logits[first], size, dst=best)
        for class_id in others:  # in rising order, so the later winner has the greater id
            cv2.resize(logits[class_id], size, dst=scores)
            np.maximum(classes, (scores > best).view(np.uint8) * class_id, out=classes)
            np.maximum(best, scores, out=best)
        wide = cv2.resize(classes, (_FRAME_WIDTH, _DEEPLAB_SIDE), interpolation=cv2.INTER_NEAREST)
        return wide.take(rows, axis=0)  # faster than OpenCV at repeating rows

    return segment


def _detector(infer: Infer, columns: int = _FRAME_WIDTH, rows: int = _FRAME_HEIGHT) -> Pipeline:
    cv2, side = opencv.load(), _YOLOX_SIDE
    longest = max(columns, rows)
    ratio, width, height = side / longest, columns * side // longest, rows * side // longest
    resized, channels = (
        np.empty((height, width, 3), np.uint8),
        np.empty((3, height, width), np.uint8),
    )
    tensor = np.full((1, 3, side, side), 114, np.float32)
    grid = np.array(
        [(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)], "f"
    )

    def detect(frame: np.ndarray) -> List[Tuple[Any, ...]]:
        cv2.split(cv2.resize(frame, (width, height), dst=resized), list(channels))
        tensor[0, :, :height, :width] = channels[::-1]
        output = infer({"images": tensor})["output"][0]

        likely = np.flatnonzero(output[:, 4] >= _THRESHOLD)  # no score is above its objectness
        found, cells = output[likely], grid[likely]
        class_ids, scores = found[:, 5:].argmax(axis=1), found[:, 4] * found[:, 5:].max(axis=1)
        sizes = np.exp(found[:, 2:4]) * cells[:, 2:] / ratio
        corners = (found[:, :2] + cells[:, :2]) * cells[:, 2:] / ratio - sizes / 2
        apart = np.hstack([corners + class_ids[:, None] * 8192.0, sizes])  # one NMS, all classes
        kept = np.ravel(cv2.dnn.NMSBoxes(apart.tolist(), scores.tolist(), _THRESHOLD, _NMS_IOU))
        boxes = np.clip(np.hstack([corners, corners + sizes]), 0, (columns, rows) * 2)
        return [(class_ids[i], scores[i], *boxes[i].tolist()) for i in kept]

    return detect


def _pixels_apart(classes: np.ndarray, reference: np.ndarray) -> float:
    return float(np.mean(classes != reference))


def boxes_apart(found: Sequence[Any], reference: Sequence[Any]) -> float:
    """A tenth of the worst 1 - IoU, so that 0.02 is an IoU of 0.8. 1 if the objects differ."""
    ours, theirs = (sorted((row[0], *row[-4:]) for row in rows) for rows in (found, reference))
    if not theirs or [row[0] for row in ours] != [row[0] for row in theirs]:
        return 1.0
    return max(1 - overlap(a[1:], b[1:]) for a, b in zip(ours, theirs)) / 10
