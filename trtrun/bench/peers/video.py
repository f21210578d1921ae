"""Cameras' frames to detections: NV12 against BGR in CPU time, and four sources through `stream`.

No decoder runs, as a Jetson's costs no CPU. Each frame is a fresh copy of an NV12 buffer, which is
what GStreamer's binding makes.
"""

import contextlib
import functools
import itertools
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Iterator, List, Sequence, Tuple

import numpy as np

from trtrun.bench.peers.heat import Heat, Job, Result, Way
from trtrun.bench.peers.reference import WRONG
from trtrun.bench.peers.vision_pipelines import boxes_apart, open_detector, reference_detector
from trtrun.errors import DeviceError
from trtrun.media import gstreamer, opencv
from trtrun.media.reader import Captured, Input
from trtrun.media.video_inputs import SOURCES
from trtrun.media.yuv import Colorimetry, YuvImage
from trtrun.vision import DetectNet, VideoSource, load_image

Answers = List[Tuple[int, Any]]  # which buffer, and its detections
Indices = Sequence[int]  # of buffers

_PHOTO = "astronaut.jpg"
_SIZES = ((1920, 1080), (1280, 720), (1024, 768), (640, 480))
_FRAMES = 40  # of a source, in one timing: some systems count CPU time in steps of 10 ms


def cpu_time(job: Job) -> Result:
    opencv.load().setNumThreads(1)  # more would only add to the conversions' CPU time
    buffers = _buffers(job.models, _SIZES[:1])
    indices = [0, 1] * (1 if job.quick else _FRAMES // 2)
    with _detector(job.models) as net, contextlib.ExitStack() as stack:
        cv2 = opencv.load()

        def as_nv12(index: int) -> Any:
            return net.detect(buffers[index].copy(), pixel_format="nv12")

        def by_opencv(index: int) -> np.ndarray:
            return cv2.cvtColor(buffers[index], cv2.COLOR_YUV2BGR_NV12).copy()

        def through(to_bgr: Callable[[int], np.ndarray]) -> Way:
            return way(lambda index: net.detect(cv2.cvtColor(to_bgr(index), cv2.COLOR_BGR2RGB)))

        def way(detect: Callable[[int], Any]) -> Way:
            return Way(lambda some: [(index, detect(index)) for index in some], [[indices]], 10)

        heat = Heat(job, _checker(job.models, buffers))
        heat.enter("nv12", lambda: way(as_nv12))
        heat.enter("bgr_opencv", lambda: through(by_opencv))
        if gstreamer.has_binding():
            heat.enter("bgr_videoconvert", lambda: through(_videoconvert(buffers, stack)))
        return heat.run(len(indices), time.process_time)


def four_sources(job: Job) -> Result:
    opencv.load().setNumThreads(1)  # or drawing alone would fill the four cores
    buffers = _buffers(job.models, _SIZES)
    count = 1 if job.quick else _FRAMES
    indices = [2 * source + n % 2 for n in range(count) for source in range(len(_SIZES))]
    with _detector(job.models) as net, _as_sources(buffers) as open_sources:

        def read(some: Indices) -> Iterator[Any]:
            with open_sources(some) as sources:
                yield from itertools.chain.from_iterable(zip(*(x.frames() for x in sources)))

        def draw(results: Iterable[Tuple[Any, Any]]) -> Answers:
            answers = []
            for frame, found in results:
                net.overlay(frame, found)
                answers.append((int(frame.name), found))
            return answers

        def in_turn(some: Indices) -> Answers:
            return draw((frame, net.detect(frame)) for frame in read(some))

        def streamed(some: Indices) -> Answers:
            with open_sources(some) as sources:
                return draw(net.stream(sources))

        ready = {int(frame.name): (frame, net.detect(frame)) for frame in read(indices)}
        stages: Dict[str, Callable[[Indices], Any]] = {
            "capture": lambda some: sum(1 for _ in read(some)),
            "inference": lambda some: [net.detect(ready[index][0]) for index in some],
            "drawing": lambda some: draw(ready[index] for index in some),
        }
        heat = Heat(job, _checker(job.models, buffers))
        heat.enter("in_turn", lambda: Way(in_turn, [[indices]], 10))
        heat.enter("stream", lambda: Way(streamed, [[indices]], 10))
        parts = {key: Way(call, [[indices]], 10) for key, call in stages.items()}
        return heat.run(len(indices), parts=parts)


@contextlib.contextmanager
def _detector(models: Path) -> Iterator[DetectNet]:
    with open_detector(models) as net:
        if not net.uses_kernels:
            raise DeviceError("the CUDA kernels are unavailable, so there is nothing to compare.")
        net.warmup()
        yield net


def _buffers(models: Path, sizes: Sequence[Tuple[int, int]]) -> List[np.ndarray]:
    """For each size, the photo and its mirror image as NV12."""
    cv2, photo, buffers = opencv.load(), load_image(models / _PHOTO), []
    for (width, height), picture in itertools.product(sizes, (photo, cv2.flip(photo, 1))):
        buffer = cv2.cvtColor(opencv.resize(picture, (width, height)), cv2.COLOR_RGB2YUV_I420)
        buffer[height:] = buffer[height:].reshape(2, -1).T.reshape(-1, width)
        buffers.append(buffer)
    return buffers


def _checker(models: Path, buffers: Sequence[np.ndarray]) -> Callable[[Answers, Indices], float]:
    cv2, reference = opencv.load(), reference_detector(models)
    expected = [reference(cv2.cvtColor(buffer, cv2.COLOR_YUV2RGB_NV12)) for buffer in buffers]

    def disagreement(answers: Answers, indices: Indices) -> float:
        # The sort is stable, so it keeps each source's own order.
        by_source = functools.partial(sorted, key=lambda index: index // 2)
        if by_source(index for index, _ in answers) != by_source(indices):
            return WRONG
        return max(boxes_apart(found, expected[index]) for index, found in answers)

    return disagreement


def _videoconvert(
    buffers: Sequence[np.ndarray], stack: contextlib.ExitStack
) -> Callable[[int], np.ndarray]:
    """From a buffer's index to its BGR picture, with one copy out of GStreamer, as in OpenCV."""
    gst, (width, height) = gstreamer.load(), _SIZES[0]
    pipeline = gst.parse_launch(
        f"appsrc name=in ! video/x-raw,format=NV12,width={width},height={height},framerate=30/1,"
        "colorimetry=bt601 ! videoconvert ! video/x-raw,format=BGR ! appsink name=out sync=false"
    )
    stack.callback(pipeline.set_state, gst.State.NULL)
    pipeline.set_state(gst.State.PLAYING)
    wrapped = [gst.Buffer.new_wrapped(buffer.tobytes()) for buffer in buffers]

    def convert(index: int) -> np.ndarray:
        pipeline.get_by_name("in").emit("push-buffer", wrapped[index])
        buffer = pipeline.get_by_name("out").emit("pull-sample").get_buffer()
        _, memory = buffer.map(gst.MapFlags.READ)
        data = bytes(memory.data)
        buffer.unmap(memory)
        return np.frombuffer(data, np.uint8).reshape(height, width, 3)

    return convert


@contextlib.contextmanager
def _as_sources(buffers: Sequence[np.ndarray]) -> Iterator[Callable[[Indices], Any]]:
    """Gives a function that opens a source for each size, which plays its share of some indices."""

    def captured(index: int) -> Captured:
        buffer = buffers[index].copy()
        height, width = len(buffer) * 2 // 3, buffer.shape[1]
        planes = [buffer[:height, :, None], buffer[height:].reshape(height // 2, width // 2, 2)]
        return Captured(YuvImage("nv12", planes, (height, width), Colorimetry()), str(index))

    @contextlib.contextmanager
    def open_sources(indices: Indices) -> Iterator[List[VideoSource]]:
        shares = [[str(i) for i in indices if i // 2 == n] for n in range(len(buffers) // 2)]
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(VideoSource(f"buffers://{' '.join(x)}")) for x in shares]

    def open_input(uri: str, options: Any) -> Input:
        return Input(uri, (captured(int(word)) for word in uri.partition("//")[2].split()))

    SOURCES["buffers"] = open_input
    try:
        yield open_sources
    finally:
        del SOURCES["buffers"]
