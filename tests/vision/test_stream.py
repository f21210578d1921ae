"""`net.stream`. The tests wait for events, and never for a time."""

import itertools
import queue
import threading
import time

import numpy as np
import pytest

from tests.conftest import Backend
from tests.vision.helpers import RAW, brightest, echo, open_net, stripes
from trtrun.errors import ClosedError, InputError
from trtrun.media.reader import CannotOpen, Input
from trtrun.media.video_inputs import SOURCES
from trtrun.media.yuv import Colorimetry, YuvImage
from trtrun.vision import Network, SegNet, VideoError, VideoSource
from trtrun.vision.segmentation.kept_frames import FrameOnGpu


@pytest.fixture
def source(monkeypatch):
    """Opens a source of the given pictures; a number stands for a gray picture."""
    opened = []

    def open_source(pictures, size=(6, 8), live=False, **options):
        def frames():
            for x in pictures:
                yield np.full((*size, 3), x % 256, np.uint8) if isinstance(x, int) else x, "list"

        monkeypatch.setitem(SOURCES, "list", lambda *_: Input("list", frames(), live))
        opened.append(VideoSource("list://", timeout=60, **options))
        return opened[-1]

    yield open_source
    for each in opened:
        each.close()


@pytest.fixture
def net(tmp_path):
    with open_net(Network, echo(tmp_path, [1, 3, 4, 4]), Backend("cpu"), **RAW) as net:
        yield net


def level(result):
    return int(result["y"].max())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def stream_threads():
    return [thread for thread in threading.enumerate() if thread.name == "trtrun-stream"]


def test_sources_of_different_sizes_keep_their_order_and_lose_nothing(backend, tmp_path, source):
    sizes = [(12, 8), (8, 12), (30, 50)]
    sources = [source(range(10 * n, 20 * n + 5), size) for n, size in enumerate(sizes)]
    options = {"sizes": [(4, 6), (6, 4)], "streams": 2, **RAW}
    with open_net(Network, echo(tmp_path, [1, 3, "H", "W"]), backend, **options) as net:
        seen = [(f.source, f.index, level(r), r["y"].shape[2]) for f, r in net.stream(sources)]
    for n, (each, height) in enumerate(zip(sources, (6, 4, 4))):
        expected = [(each, i, 10 * n + i, height) for i in range(10 * n + 5)]
        assert [row for row in seen if row[0] is each] == expected
    assert not stream_threads()


def test_the_next_frame_is_inferred_during_the_callers_work_and_no_more(net, source):
    read, inferred = [], []
    endless = source(read.append(n) or n for n in itertools.count())
    for frame, _ in net.stream(endless, lambda frame: inferred.append(frame.index)):
        wait_until(lambda: len(read) == frame.index + 7)  # noqa: B023 (4 wait, and 1 is held)
        wait_until(lambda: len(inferred) == frame.index + 2)  # noqa: B023
        if frame.index == 5:
            break
    assert (len(inferred), len(read)) == (7, 12)


def test_leaving_the_loop_stops_the_threads_and_a_file_goes_on_where_it_was(net, source):
    file, silence = source(range(9)), queue.Queue()
    camera = source(iter(silence.get, None), live=True)
    for frame, _ in net.stream([file, camera]):
        if frame.index == 2:
            break
    assert not stream_threads()
    with pytest.raises(KeyError):
        for _ in net.stream([file, camera]):
            raise KeyError
    assert not stream_threads()
    assert [level(result) for _, result in net.stream(file)] == [4, 5, 6, 7, 8]
    silence.put(None)


def test_a_slow_caller_gets_a_cameras_newest_result(net, source):
    sent, inferred = queue.Queue(), queue.Queue()
    camera = source(iter(sent.get, None), live=True)
    results = net.stream(camera, lambda frame: inferred.put(frame.index) or net.run(frame))
    sent.put(0)
    assert level(next(results)[1]) == inferred.get() == 0
    for n in 1, 2, 3:
        sent.put(n)
        assert inferred.get(timeout=60) == n
    wait_until(lambda: camera.dropped == 2)
    assert level(next(results)[1]) == 3
    sent.put(None)
    with pytest.raises(VideoError, match="stopped sending"):
        next(results)


def test_busy_cameras_take_turns(net, source):
    def camera():
        while True:
            time.sleep(0.0002)
            yield 1

    cameras = [source(camera(), live=True) for _ in range(5)]
    results = net.stream(cameras, lambda frame: time.sleep(0.002))
    unseen = dict.fromkeys(cameras, 10)
    for frame, _ in itertools.islice(results, 2000):
        unseen[frame.source] -= 1
        if max(unseen.values()) <= 0:
            break
    results.close()
    assert max(unseen.values()) <= 0


def test_a_dead_camera_stalls_no_other(net, source, monkeypatch):
    def absent(uri, options):
        raise CannotOpen("No camera.", True, uri)

    monkeypatch.setitem(SOURCES, "absent", absent)
    with VideoSource("absent://", reconnect=True) as dead:
        results = net.stream([dead, source(range(20))])
        assert [level(result) for _, result in itertools.islice(results, 20)] == list(range(20))
    assert list(results) == []  # closing a source ends its part


def test_an_error_comes_after_the_results_before_it(net, source):
    seen = []
    with pytest.raises(ZeroDivisionError):
        for _, result in net.stream(source(range(9)), lambda frame: 6 // (3 - frame.index)):
            seen.append(result)
    assert seen == [2, 3, 6] and not stream_threads()
    with pytest.raises(ClosedError):
        for _ in net.stream(source(range(9))):
            net.close()


def test_timings_are_those_of_the_frame_in_hand(net, source):
    def infer(frame):
        net.run(frame)
        own.append(net.timings)

    own = []
    for frame, _ in net.stream(source(range(3)), infer):
        wait_until(lambda: len(own) == min(3, frame.index + 2))  # noqa: B023
        assert net.timings == own[frame.index]


def test_the_kernels_need_no_rgb_and_segmentations_stay_on_the_gpu(
    backend, tmp_path, source, monkeypatch
):
    if backend.name == "cpu":
        pytest.skip("the CPU converts")
    image, classes = stripes(16, 48)
    luma, u, v = np.uint8([[81, 145, 41], [90, 54, 240], [240, 34, 110]])[:, classes, None]
    yuv = YuvImage("i420", [luma, u[::2, ::2], v[::2, ::2]], (16, 48), Colorimetry())
    with open_net(SegNet, brightest(tmp_path), backend, sizes=[(16, 48)], **RAW) as net:
        with monkeypatch.context() as patch:
            patch.delattr(YuvImage, "to_rgb")
            patch.delattr(FrameOnGpu, "move_to_host")
            for _, result in net.stream([source([yuv] * 8), source([yuv] * 8)]):
                assert np.array_equal(result.classes, classes)
        assert np.array_equal(result.overlay(alpha=0) > 128, image > 128)


def test_what_is_drawn_on_a_frames_image_reaches_the_network(net, source):
    planes = [np.full(shape, 128, np.uint8) for shape in ((4, 4, 1), (2, 2, 2))]
    (frame,) = source([YuvImage("nv12", planes, (4, 4), Colorimetry())]).frames()
    assert level(net.run(frame)) == 130
    frame.image[:] = 7
    assert level(net.run(frame)) == 7


def test_wrong_arguments_are_refused_at_once(net, source):
    one = source([1])
    for arguments, cause in (
        (["a.mp4"], "holds str"),
        ([[]], "holds nothing"),
        ([[one, one]], "twice"),
        ([one, 3], "infer is 3"),
    ):
        with pytest.raises(InputError, match=cause):
            net.stream(*arguments)
    with pytest.raises(InputError, match="needs no pixel_format"):
        net.run(next(one.frames()), pixel_format="bgr")
