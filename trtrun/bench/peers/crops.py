"""Classifying 1 to 8 boxes of a frame, beside OpenCV's crops through Polygraphy on one range."""

import contextlib
import functools
from pathlib import Path
from typing import Callable, Iterator, List, NamedTuple, Tuple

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
from trtrun.profiles import Profile
from trtrun.vision import ImageNet, load_image

Infer = Callable[[Outputs], Outputs]
Scene = Tuple[np.ndarray, List[List[int]]]  # a frame, and its boxes
Best = List[Tuple[int, float]]  # for each box, the likeliest class and its probability

_MODEL, _INPUT, _SIDE = "mobilenet_v1_050_160.onnx", "input", 160
_PHOTOS = ("astronaut.jpg", "coffee.jpg")
_FRAME = (1920, 1080)
_BOX_SIDES = ((60, 100), (300, 500))  # the least and the largest (width, height)
_MOST_BOXES = 8
_TOLERANCE = 0.05  # of a probability


class Comparison(NamedTuple):
    rounds: List[List[Scene]]
    ours: Callable[[Scene], Best]
    peer: Callable[[Scene], Best]
    disagreement: Callable[[Best, Scene], float]  # with ONNX Runtime


def measure(job: Job) -> Result:
    opencv.load().setNumThreads(len(job.cores))  # more threads than cores would slow the peer
    with open_gpu().active(), contextlib.ExitStack() as stack:

        def make_runner(engine: Engine) -> Infer:
            engine.warmup()  # so that the peer finds its kernels compiled
            return rivals.polygraphy_runner(rivals.RawPlan(rivals.save_plan(engine), stack))

        found = stack.enter_context(compare(job.models, make_runner))
        heat = Heat(job, found.disagreement)
        heat.enter("net", lambda: Way(found.ours, found.rounds, 40))
        heat.enter("opencv_polygraphy", lambda: Way(found.peer, found.rounds, 20))
        return {**heat.run(), "tolerance": _TOLERANCE}


@contextlib.contextmanager
def compare(models: Path, make_runner: Callable[[Engine], Infer]) -> Iterator[Comparison]:
    """`make_runner` gives the peer's runner for an Engine's plan."""
    model = models / _MODEL
    corners = tuple((count, 3, _SIDE, _SIDE) for count in (1, _MOST_BOXES // 2, _MOST_BOXES))
    net = ImageNet(model, mean=128, std=128, max_batch=_MOST_BOXES, backend="tensorrt")
    with net, Engine(model, profiles=[Profile({_INPUT: corners})], backend="tensorrt") as on_range:
        if not net.uses_kernels:
            raise DeviceError("the CUDA kernels are unavailable, so there is nothing to compare.")
        net.warmup()
        session = open_session(model)
        reference = _by_hand(lambda feed: {"": session.run(None, feed)[0]})
        peer = functools.partial(_best, _by_hand(make_runner(on_range)))

        def ours(scene: Scene) -> Best:
            kinds = net.classify(scene[0], top=1, boxes=scene[1])
            return [(best.class_id, best.score) for (best,) in kinds]

        yield Comparison(_rounds(models), ours, peer, functools.partial(_error, reference))


def _rounds(models: Path) -> List[List[Scene]]:
    """Each round has every count of boxes once, in a random order."""
    random = np.random.RandomState(0)
    frames = [opencv.resize(load_image(models / photo), _FRAME) for photo in _PHOTOS]

    def boxes(count: int) -> List[List[int]]:
        sides = random.uniform(*_BOX_SIDES, size=(count, 2))
        corners = random.rand(count, 2) * (_FRAME - sides)
        return np.hstack([corners, corners + sides]).astype(int).tolist()

    return [
        [(frames[i % 2], boxes(n + 1)) for i, n in enumerate(random.permutation(_MOST_BOXES))]
        for _ in range(10)
    ]


def _by_hand(infer: Infer) -> Callable[[Scene], np.ndarray]:
    """Each box's probabilities. It reuses its buffers, and normalises only what it has resized."""
    cv2, size = opencv.load(), (_SIDE, _SIDE)
    tensor = np.empty((_MOST_BOXES, 3, *size), np.float32)
    resized, channels = np.empty((*size, 3), np.uint8), list(np.empty((3, *size), np.uint8))

    def classify(scene: Scene) -> np.ndarray:
        frame, boxes = scene
        for planes, (left, top, right, bottom) in zip(tensor, boxes):
            cv2.split(cv2.resize(frame[top:bottom, left:right], size, dst=resized), channels)
            for plane, channel in zip(planes, channels):
                cv2.addWeighted(channel, 1 / 128, channel, 0, -1, dst=plane, dtype=cv2.CV_32F)
        (probabilities,) = infer({_INPUT: tensor[: len(boxes)]}).values()
        return probabilities

    return classify


def _best(classify: Callable[[Scene], np.ndarray], scene: Scene) -> Best:
    probabilities = classify(scene)
    return list(zip(probabilities.argmax(axis=1).tolist(), probabilities.max(axis=1).tolist()))


def _error(reference: Callable[[Scene], np.ndarray], found: Best, scene: Scene) -> float:
    """How far a box's probability is from the reference's best, or from that of its class."""
    rows = reference(scene)
    if len(found) != len(rows):
        return WRONG
    errors = [(score - row.max(), score - row[index]) for (index, score), row in zip(found, rows)]
    return float(np.abs(errors).max())
