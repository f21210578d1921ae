import queue
from unittest import mock

import numpy as np
import pytest

import trtrun
from trtrun.compat import jetson_utils as ju
from trtrun.media import video_inputs, video_output
from trtrun.media.reader import Captured, Input
from trtrun.support import board
from trtrun.vision import VideoError, VideoOutput, VideoSource, load_image, save_image

pytestmark = pytest.mark.usefixtures("no_tensorrt", "scene")

MARKED = np.zeros((4, 6, 3), np.uint8)
MARKED[0, 0] = 255


@pytest.fixture
def camera(monkeypatch):
    """Stands for every camera. It sends what is put in it, and stops at None."""
    frames = queue.Queue()

    def open_camera(uri, options):
        captured = (Captured(x, uri) for x in iter(lambda: frames.get(timeout=60), None))
        return Input(uri, (each._replace(pixels=np.uint8(each.pixels)) for each in captured), True)

    for scheme in ("csi", "v4l2"):
        monkeypatch.setitem(video_inputs.SOURCES, scheme, open_camera)
    monkeypatch.setattr(board, "is_jetson", lambda: True)
    yield lambda frame: frames.put(None if frame is None else frame.tolist())
    frames.put(None)


@pytest.fixture
def window(monkeypatch):
    window = mock.Mock(is_open=True, shown=[])
    window.write.side_effect = lambda image, title: window.shown.append((image.copy(), title))
    monkeypatch.setattr(video_output, "why_no_window", lambda: None)
    monkeypatch.setattr(video_output, "Window", lambda: window)
    return window


def record(name, count):
    with VideoOutput(name, headless=True, rate=5) as output:
        for index in range(count):
            output.render(np.full((32, 48, 3), 40 * index, np.uint8))


@pytest.mark.parametrize(
    "written, uri, argv, count",
    [
        ("in.avi", "in.avi", None, 3),
        ("in.avi", "in.avi", ["--loop=1"], 6),
        ("in/%i.png", "in", None, 3),
        ("in/%i.png", "in/2.png", ["--input-latency=5"], 1),
    ],
)
def test_streaming_ends_with_the_last_frame(written, uri, argv, count):
    record(written, 3)
    source = ju.videoSource(uri, argv=argv)
    assert (source.GetWidth(), source.GetHeight(), source.IsStreaming()) == (48, 32, False)
    for _ in range(2):
        seen = [(round(source.Capture()[0][0] / 40), source.IsStreaming()) for _ in range(count)]
        assert [level for level, _ in seen] == [0, 1, 2, 0, 1, 2][-count:]
        assert [is_on for _, is_on in seen] == [True] * (count - 1) + [False]
        with pytest.raises(VideoError, match="no more frames"):
            source.Capture()
        source.Close()  # the next Capture starts over
    assert source.GetFrameCount() == 2 * count


def test_a_bad_file_fails_in_its_own_turn(scene):
    record("in/%i.png", 2)
    (scene / "in" / "1.png").write_bytes(b"text")
    source = ju.videoSource("in")
    assert source.Capture() and source.IsStreaming()
    with pytest.raises(trtrun.Error, match=r"1\.png"):
        source.Capture()
    assert not source.IsStreaming()


def test_none_means_a_time_out_and_nothing_else(camera):
    source = ju.videoSource("/dev/video0", argv=["--input-timeout=0.001", "--loop=-1"])
    assert source.Capture(timeout=20) is None and source.Capture(timeout=0) is None
    assert source.IsStreaming()
    camera(MARKED)
    assert source.Capture("rgba32f", timeout=-1)[0] == (255,) * 4
    camera(None)
    with pytest.raises(VideoError, match="stopped"):
        source.Capture(timeout=60000)
    assert not source.IsStreaming()


@pytest.mark.parametrize(
    "uri, flags, corner",
    [
        ("csi://0", [], (3, 5)),
        ("", [], (3, 5)),
        ("csi://1", ["--input_flip=ROTATE_180"], (0, 0)),
        ("csi://0", ["--flip-method=horizontal"], (0, 5)),
        ("/dev/video0", [], (0, 0)),
    ],
)
def test_a_csi_picture_is_turned_as_theirs_is(camera, uri, flags, corner):
    camera(MARKED)
    source = ju.videoSource(uri, flags)
    assert source.Capture(timeout=-1)[corner] == (255, 255, 255)
    camera(None)


def test_flags_override_options_and_the_rest_is_ignored(caplog):
    argv = ["p.py", "--loop", "photo.png", "--Input_Width=32", "--height=5", "--output-codec=av9"]
    options = {"width": 8, "height": 12, "framerate": 7, "numBuffers": 2, "codec": "mjpeg"}
    source = ju.videoSource("absent.png", argv, 0, options)
    assert source.Capture().shape == (12, 32, 3)
    described = source.GetOptions()
    assert (described["framerate"], described["resource"]["protocol"]) == (7, "file")
    assert (described["deviceType"], described["resource"]["extension"]) == ("file", "png")
    assert caplog.text.count("the program's own") == 1 and "--loop" in caplog.text
    assert ju.videoSource("photo.png", ["--width=16", "--height=5"]).Capture().shape == (5, 16, 3)


def test_options_may_name_the_input_and_the_output():
    source = ju.videoSource(options={"resource": "photo.png", "framerate": 29.97})
    output = ju.videoOutput(argv=["--codec=MJPEG"], options={"resource": "copy.png"})
    output.Render(source.Capture())
    assert np.array_equal(load_image("copy.png"), load_image("photo.png"))
    assert (f"{source.GetFrameRate():d}", output.GetOptions()["codec"]) == ("29", "mjpeg")


def test_a_video_is_written_at_its_sources_rate_whichever_opens_first():
    record("in.avi", 3)
    output = ju.videoOutput("out.png", argv=["--bitrate=5000", "--output-save=out.avi"])
    source, times = ju.videoSource("in.avi"), []
    for _ in range(3):
        image = source.Capture("bgr32f")
        times.append(image.timestamp)
        output.Render(image)
    output.Close()
    assert not output.IsStreaming() and times == [0, 2 * 10**8, 4 * 10**8]
    assert abs(load_image("out.png").mean() - 80) < 4
    with VideoSource("out.avi") as written:
        assert (written.rate, len(list(written))) == (5, 3)


def test_a_program_that_asks_for_h264_records_with_any_opencv():
    output = ju.videoOutput("out.mp4", options={"codec": "h264", "bitrate": 2500000})
    for _ in range(3):
        output.Render(ju.cudaImage(48, 32))
    output.Close()
    with VideoSource("out.mp4") as written:
        assert len(list(written)) == 3


def test_an_output_never_replaces_an_input():
    save_image("mine.png", MARKED)
    output, source = ju.videoOutput("mine.png"), ju.videoSource("mine.png")
    with pytest.raises(trtrun.InputError, match=r"mine\.png"):
        output.Render(ju.cudaImage(like=source.Capture()))
    assert np.array_equal(load_image("mine.png"), MARKED)


def test_with_no_display_an_unnamed_output_keeps_the_loop_going():
    output = ju.videoOutput()
    output.Render(ju.cudaImage(6, 4))
    assert output.IsStreaming() and (output.GetWidth(), output.GetFrameRate()) == (6, 30)


def test_the_older_camera_and_display(camera, window):
    camera(MARKED)
    display = ju.glDisplay(r=0, g=1, b=0)
    source = ju.gstCamera(6, 4, "0")
    image, width, height = source.CaptureRGBA(zeroCopy=1)
    assert (image.format, width, height, source.GetWidth()) == ("rgba32f", 6, 4, 6)
    display.SetTitle("mine")
    display.RenderOnce(image, width, height, x=2)
    ((picture, title),) = window.shown
    assert (picture.shape, title, display.IsOpen()) == ((4, 8, 3), "mine", True)
    assert picture[3, [0, 2, 7]].tolist() == [[0, 255, 0], [0, 0, 0], [255, 255, 255]]
    with pytest.raises(VideoError, match="5 ms"):
        source.CaptureRGBA(timeout=5)
    window.is_open = False
    assert display.IsClosed()
    camera(None)
