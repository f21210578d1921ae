"""Twenty instance masks from a 1920x1080 frame, beside NumPy and OpenCV around Polygraphy.

The model is generated. It has a YOLO segmenter's outputs and next to no network, so that the time
is that of the steps around it. Every way ends with each mask as a bool array of the frame's size.
"""

import contextlib
import functools
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Sequence

import numpy as np

from trtrun.backends.cpu import open_session
from trtrun.bench.peers import rivals
from trtrun.bench.peers.heat import Heat, Job, Result, Way
from trtrun.bench.peers.reference import WRONG
from trtrun.bench.peers.rivals import Outputs
from trtrun.cuda import open_gpu
from trtrun.engine import Engine
from trtrun.errors import DeviceError
from trtrun.media import opencv
from trtrun.onnx.writer import Graph
from trtrun.vision import DetectNet, load_image

Infer = Callable[[Outputs], Outputs]
Pipeline = Callable[[np.ndarray], List[np.ndarray]]
Upsample = Callable[[np.ndarray, Sequence[int]], np.ndarray]

_PHOTOS = ("astronaut.jpg", "coffee.jpg")
_WIDTH, _HEIGHT = 1920, 1080
_SIDE, _STRIDE, _CANDIDATES, _CLASSES, _PLANES = 640, 4, 8400, 80, 32
_SCALE = _WIDTH // _SIDE
_PADDING = (_SIDE - _HEIGHT // _SCALE) // 2  # rows above the frame in the letterbox
_OBJECTS, _DUPLICATES = 20, 8
_BOX_SIDES = ((60, 100), (400, 600))  # the least and the largest (width, height) in the frame
_THRESHOLD, _NMS_IOU = 0.5, 0.7


class Comparison(NamedTuple):
    frames: List[np.ndarray]
    ways: Dict[str, Pipeline]
    disagreement: Callable[[List[np.ndarray], np.ndarray], float]  # with ONNX Runtime


def measure(job: Job) -> Result:
    opencv.load().setNumThreads(len(job.cores))  # more threads than cores would slow the peer
    with open_gpu().active(), contextlib.ExitStack() as stack:

        def make_runner(engine: Engine) -> Infer:
            engine.warmup()  # so that the peer finds its kernels compiled
            return rivals.polygraphy_runner(rivals.RawPlan(rivals.save_plan(engine), stack))

        found = stack.enter_context(compare(job.models, job.folder, make_runner))
        heat = Heat(job, found.disagreement)
        for key, call in found.ways.items():
            heat.enter(key, functools.partial(Way, call, [found.frames], 20))
        return heat.run()


@contextlib.contextmanager
def compare(
    models: Path, folder: Path, make_runner: Callable[[Engine], Infer]
) -> Iterator[Comparison]:
    """The model is written to `folder`. `make_runner` gives the peer's runner for our plan."""
    model = folder / "segmenter.onnx"
    model.write_bytes(_write_model())
    frames = [opencv.resize(load_image(models / photo), (_WIDTH, _HEIGHT)) for photo in _PHOTOS]
    session = open_session(model)
    names = ["output0", "output1"]
    reference = _by_hand(lambda feed: dict(zip(names, session.run(names, feed))), _whole_frame)
    expected = {id(frame): reference(frame) for frame in frames}
    options: Dict[str, Any] = {"threshold": _THRESHOLD, "nms_iou": _NMS_IOU, "precision": "fp32"}
    with DetectNet(model, backend="tensorrt", **options) as net:
        if not net.uses_kernels:
            raise DeviceError("the CUDA kernels are unavailable, so there is nothing to compare.")
        net.warmup()
        infer = make_runner(net.engine)
        ways = {
            "net": lambda frame: [found.mask for found in net.detect(frame)],
            "opencv_polygraphy": _by_hand(infer, _whole_frame),
            "opencv_in_boxes": _by_hand(infer, _box_alone),
        }
        yield Comparison(frames, ways, lambda masks, frame: _error(masks, expected[id(frame)]))


def _write_model() -> bytes:
    """The boxes are fixed, each with some weaker copies. The prototypes follow the image."""
    random = np.random.RandomState(0)
    table = random.uniform(0, 0.01, (4 + _CLASSES + _PLANES, _CANDIDATES)).astype(np.float32)
    places = random.permutation(_CANDIDATES)[: _OBJECTS * _DUPLICATES].reshape(_OBJECTS, -1)
    for index, columns in enumerate(places):
        sides = random.uniform(*_BOX_SIDES)
        centre = sides / 2 + random.rand(2) * ((_WIDTH, _HEIGHT) - sides)
        table[:4, columns] = (np.r_[centre, sides] / _SCALE + (0, _PADDING, 0, 0))[:, None]
        table[4 + index, columns] = 0.95 - index / 100 - np.arange(_DUPLICATES) / 50
        table[-_PLANES:, columns] = random.normal(0, 1, (_PLANES, 1))

    graph, window = Graph("segmenter"), [_STRIDE] * 2
    pooled = graph.add("AveragePool", "images", kernel_shape=window, strides=window)
    colors = graph.add("Conv", pooled, random.normal(0, 4, (_PLANES, 3, 1, 1)).astype(np.float32))
    graph.add("Sin", colors, output="output1")
    mean = graph.add("ReduceMean", graph.add("ReduceMean", pooled, axes=[1], keepdims=0))
    graph.add("Add", graph.add("Mul", mean, np.zeros(1, np.float32)), table[None], output="output0")
    cells = _SIDE // _STRIDE
    outputs = {"output0": (1, *table.shape), "output1": (1, _PLANES, cells, cells)}
    return graph.serialize({"images": (1, 3, _SIDE, _SIDE)}, outputs)


def _by_hand(infer: Infer, upsample: Upsample) -> Pipeline:
    """It reuses its buffers, and mixes masks only for the boxes that survive."""
    cv2, height = opencv.load(), _HEIGHT // _SCALE
    resized = np.empty((height, _SIDE, 3), np.uint8)
    channels = list(np.empty((3, height, _SIDE), np.uint8))
    tensor = np.full((1, 3, _SIDE, _SIDE), 114 / 255, np.float32)

    def segment(frame: np.ndarray) -> List[np.ndarray]:
        cv2.split(cv2.resize(frame, (_SIDE, height), dst=resized), channels)
        for plane, channel in zip(tensor[0, :, _PADDING:-_PADDING], channels):
            cv2.addWeighted(channel, 1 / 255, channel, 0, 0, dst=plane, dtype=cv2.CV_32F)
        outputs = infer({"images": tensor})
        table, planes = outputs["output0"][0], outputs["output1"][0]

        found = table[:, table[4:-_PLANES].max(axis=0) >= _THRESHOLD].T
        class_ids, scores = found[:, 4:-_PLANES].argmax(axis=1), found[:, 4:-_PLANES].max(axis=1)
        sizes = found[:, 2:4] * _SCALE
        corners = (found[:, :2] - (0, _PADDING)) * _SCALE - sizes / 2
        apart = np.hstack([corners + class_ids[:, None] * 8192.0, sizes])  # one NMS, all classes
        kept = np.ravel(cv2.dnn.NMSBoxes(apart.tolist(), scores.tolist(), _THRESHOLD, _NMS_IOU))
        boxes = np.ceil(np.hstack([corners, corners + sizes])[kept]).astype(int).tolist()

        inside = planes[:, _PADDING // _STRIDE : -_PADDING // _STRIDE]
        masks = []
        for logits, box in zip(np.tensordot(found[kept, -_PLANES:], inside, 1), boxes):
            masks.append(np.zeros((_HEIGHT, _WIDTH), bool))
            np.greater(upsample(logits, box), 0, out=masks[-1][box[1] : box[3], box[0] : box[2]])
        return masks

    return segment


def _whole_frame(logits: np.ndarray, box: Sequence[int]) -> np.ndarray:
    """The usual way: resize the logits to the frame, then cut the box out."""
    left, top, right, bottom = box
    return opencv.load().resize(logits, (_WIDTH, _HEIGHT))[top:bottom, left:right]


def _box_alone(logits: np.ndarray, box: Sequence[int]) -> np.ndarray:
    """An expert's way: resize only the cells under the box, which here are whole pixels wide."""
    left, top, right, bottom = box
    cell = _SCALE * _STRIDE
    row, column = max(top // cell - 1, 0), max(left // cell - 1, 0)
    cells = logits[row : bottom // cell + 2, column : right // cell + 2]
    pixels = opencv.load().resize(cells, None, fx=cell, fy=cell)
    return pixels[top - row * cell :, left - column * cell :][: bottom - top, : right - left]


def _error(masks: List[np.ndarray], expected: List[np.ndarray]) -> float:
    """One less the IoU over all the masks."""
    if not len(masks) == len(expected) == _OBJECTS:
        return WRONG
    shared = sum(np.count_nonzero(a & b) for a, b in zip(masks, expected))
    return 1 - shared / sum(np.count_nonzero(a | b) for a, b in zip(masks, expected))
