"""Recordings that end badly, through each writer; and the gst:// output."""

import json
import signal
import sys
import textwrap

import numpy as np
import pytest

from tests.doctor.boards import fake_board
from tests.media.programs import run, run_code, system_python
from trtrun.media import opencv, video_recording
from trtrun.vision import VideoError, VideoOutput

PRELUDE = """
import json, logging, os, pathlib, resource, signal, sys, threading, time
import cv2, numpy as np
from trtrun.media import encoders, gstreamer
from trtrun.support import board
from trtrun.vision import VideoError, VideoOutput

logging.basicConfig()
os.chdir(sys.argv[1])
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, signal.SIG_DFL)  # also under nohup
noise = np.random.RandomState(0).randint(0, 256, (7, 120, 160, 3), np.uint8)

def record(uri, frames, **options):
    "How many frames were taken, and the error that ended it."
    count = 0
    try:
        with VideoOutput(uri, **options) as output:
            for count, frame in enumerate(frames, 1):
                output.render(frame)
    except VideoError as error:
        return count, str(error)
    return count, None
"""

# NVIDIA's elements exist only on a Jetson. With plain ones for them, the rest runs as written.
AS_A_JETSON = """
import re
board.ROOT = pathlib.Path("board")
pipelines = []

def with_plain_elements(opener):
    def open_it(text, *args):
        pipelines.append(text)
        text = text.replace("(memory:NVMM)", "").replace("nvvidconv", "videoconvert")
        return opener(re.sub(r"nvv4l2h264enc [^!]*", "videoconvert ! openh264enc ", text), *args)
    return open_it

gst = gstreamer.load()
gst.parse_launch, cv2.VideoWriter = map(with_plain_elements, (gst.parse_launch, cv2.VideoWriter))
opens = encoders.opens
encoders.opens = lambda gst, name: name == "nvv4l2h264enc" or opens(gst, name)
"""
NO_BINDING = "gstreamer.has_binding = lambda: False\n"


@pytest.fixture(params=["opencv", pytest.param("gstreamer", marks=pytest.mark.system)])
def python(request):
    return sys.executable if request.param == "opencv" else system_python()


def program(code, setup=""):
    return PRELUDE + setup + textwrap.dedent(code)


def result_of(python, code, folder, setup=""):
    code = program(code, setup) + "\nprint(json.dumps(result))"
    return json.loads(run_code(python, code, folder))


def frames_of(path):
    """As FFmpeg reads them, in RGB."""
    video, frames = opencv.load().VideoCapture(str(path)), []
    while video.grab():
        frames.append(video.retrieve()[1][..., ::-1])
    return frames


@pytest.mark.parametrize(
    "model, setup, encoder",
    [
        ("Xavier", "", "nvv4l2h264enc bitrate=900000 "),
        ("Xavier", NO_BINDING, "nvv4l2h264enc bitrate=900000 "),
        ("Orin Nano", "", "x264enc bitrate=900 "),
    ],
    ids=["binding", "opencv", "orin nano"],
)
@pytest.mark.system
def test_a_jetson_records_any_width(tmp_path, monkeypatch, model, setup, encoder):
    python = system_python()
    with monkeypatch.context() as patch:
        fake_board(patch, tmp_path / "board", "35.4.1", model=model)
    code = """
        for width in (853, 854, 856):
            frame = np.full((48, width, 3), (250, 0, 0), np.uint8)
            frame[:, 400:] = 0, 0, 250
            assert record(f'a "{width}".mp4', [frame] * 3, bitrate=900000) == (3, None)
        result = pipelines
    """
    pipelines = result_of(python, code, tmp_path, AS_A_JETSON + setup)
    assert [encoder in pipeline for pipeline in pipelines] == [True] * 3
    for width in (853, 854, 856):
        frames = np.array(frames_of(tmp_path / f'a "{width}".mp4'), int)
        assert frames.shape == (3, 48, width + width % 2, 3)
        assert np.abs(frames[:, :, :390] - (250, 0, 0)).max() < 30
        assert np.abs(frames[:, :, 410:845] - (0, 0, 250)).max() < 30


@pytest.mark.system
def test_gstreamer_keeps_each_frame_its_colour_and_the_rate(tmp_path):
    cases = {
        **dict.fromkeys(["a.mp4", "a.mov", "a.mkv", "a.avi", "a.webm"]),
        "b.mp4": "h265",
        "b.mkv": "vp9",
        "b.mov": "mjpeg",
        "c.mkv": "mpeg4",
    }
    code = f"""
        frames = [np.full((722, 98, 3), (250, 20 * n, 10), np.uint8) for n in range(10)]
        frames += [np.full((9, 9), 90, np.uint8), np.full((722, 98, 4), 40, np.uint8)]
        result = [record(name, frames, codec=codec, rate=12.5) for name, codec in {cases}.items()]
        result.append(record("tiny.avi", [frames[0][:2, :2]] * 12))
    """
    assert result_of(system_python(), code, tmp_path) == [[12, None]] * 10
    expected = [(250, 20 * n, 10) for n in range(10)] + [(90,) * 3, (40,) * 3]
    cv2 = opencv.load()
    for name in cases:
        colors = np.array([frame[361, 49] for frame in frames_of(tmp_path / name)], int)
        assert np.abs(colors - expected).max() < 12, name
        assert cv2.VideoCapture(str(tmp_path / name)).get(cv2.CAP_PROP_FPS) == 12.5, name


def test_a_full_disk_is_an_error_when_it_happens_and_the_video_plays(python, tmp_path):
    code = """
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500000, 1500000))
        frames = [noise[n % 7] for n in range(5000)]
        result = {name: record(name, frames) for name in ("a.mp4", "a.mkv", "a.avi")}
    """
    for name, (count, error) in result_of(python, code, tmp_path).items():
        assert error.startswith(f"Cannot write {name}: ")
        assert 10 < count - 40 < len(frames_of(tmp_path / name)) <= count, name


def test_a_device_with_no_room(python, tmp_path):
    (tmp_path / "a.mkv").symlink_to("/dev/full")
    _, error = result_of(python, "result = record('a.mkv', noise)", tmp_path)
    assert "disk" in error or "cannot write" in error


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_limit_that_does_not_show_is_an_error_at_the_end(tmp_path, name):
    code = f"""
        from trtrun.media import video_recording
        video_recording._room_to_grow = lambda *_: 1e12  # as under a quota
        resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000))
        result = record({name!r}, [noise[n % 7] for n in range(60)])
    """
    assert "not whole" in result_of(sys.executable, code, tmp_path, NO_BINDING)[1]


def test_after_a_full_disk_every_frame_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(video_recording, "_room_to_grow", lambda *_: 0)
    with VideoOutput(tmp_path / "a.mp4") as output:
        for _ in range(2):
            with pytest.raises(VideoError, match="the disk is full"):
                output.render(np.zeros((48, 64, 3), np.uint8))


@pytest.mark.parametrize(
    "number, ending",
    [
        (signal.SIGHUP, "os.kill(os.getpid(), signal.SIGHUP); time.sleep(100)"),
        (signal.SIGTERM, "interrupted()"),
    ],
    ids=["sighup", "sigterm within a write"],
)
def test_a_signal_finishes_the_recordings_and_still_ends_the_program(
    python, tmp_path, number, ending
):
    code = f"""
        def interrupted():
            convert = cv2.cvtColor
            cv2.cvtColor = lambda *args: os.kill(os.getpid(), signal.SIGTERM) or convert(*args)
            outputs[0].render(noise[0])

        outputs = [VideoOutput(name) for name in ("a.mp4", "b.mp4")]
        for frame in noise:
            for output in outputs:
                output.render(frame)
        {ending}
    """
    status, _, error = run(python, "-c", program(code), tmp_path)
    assert status == -number, error
    assert len(frames_of(tmp_path / "a.mp4")) == 7 + (number == signal.SIGTERM)
    assert len(frames_of(tmp_path / "b.mp4")) == 7


def test_other_handlers_and_forked_children_are_left_alone(tmp_path):
    code = """
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        with VideoOutput("a.mp4") as output:
            output.render(noise[0])
            os.kill(os.getpid(), signal.SIGHUP)
            if not os.fork():
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(100)
            status = os.wait()[1]
            output.render(noise[1])
        result = status, signal.getsignal(signal.SIGHUP), signal.getsignal(signal.SIGTERM)
    """
    result = result_of(sys.executable, code, tmp_path)
    assert result == [signal.SIGTERM, signal.SIG_IGN, signal.SIG_DFL]
    assert len(frames_of(tmp_path / "a.mp4")) == 2


@pytest.mark.parametrize("is_first", [True, False])
def test_a_handler_that_c_code_sets_is_left_alone(tmp_path, is_first):
    code = f"""
        import faulthandler  # like rclpy, it sets one unknown to Python, and may call the last one
        if {is_first}:
            faulthandler.register(signal.SIGTERM)
        with VideoOutput("a.mp4") as output:
            faulthandler.register(signal.SIGTERM, chain=not {is_first})
            for frame in noise:
                output.render(frame)
                os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    status, _, error = run(sys.executable, "-c", program(code), tmp_path)
    assert (status, error.count("most recent call first")) == (0, 8)
    assert len(frames_of(tmp_path / "a.mp4")) == 7


@pytest.mark.system
def test_time_spent_suspended_is_no_stall(tmp_path):
    code = """
        import itertools
        time.monotonic = itertools.count(step=3600).__next__
        result = record("gst://identity sleep-time=20000 ! filesink location=a.raw", noise)
    """
    assert result_of(system_python(), code, tmp_path) == [7, None]


@pytest.mark.system
def test_under_gstreamer_a_recording_plays_after_sigkill(tmp_path):
    names = ["a.mp4", "a.mov", "a.mkv", "a.avi", "a.webm"]
    code = f"""
        outputs = [VideoOutput(name) for name in {names}]
        for n in range(110):
            for output in outputs:
                output.render(np.full((48, 64, 3), n, np.uint8))
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run(system_python(), "-c", program(code), tmp_path)[0] == -signal.SIGKILL
    for name in names:
        assert len(frames_of(tmp_path / name)) >= 110 - 60, name


@pytest.mark.system
def test_a_pipeline_into_a_file_loses_nothing_and_a_broken_one_is_named(tmp_path):
    code = """
        frames = [noise[n % 7, :, :158] for n in range(50)]
        result = [record("gst://" + pipeline, frames)[1] for pipeline in (
            "appsrc ! identity sleep-time=2000 ! video/x-raw,format=RGBx ! filesink location=a.raw",
            "x264enc ! h264parse ! splitmuxsink location=part%d.mp4",
            "nosuchsink user-pw=S3CRET",
            "fakesink num-buffers=1 pw=my S3CRET",
            "jpegenc",
            "",
            "filesink location=no/folder",
            "identity error-after=5 ! filesink location=b.raw",
            "video/x-raw,width=2 ! filesink location=b.raw",
        )]
    """
    whole, parts, *errors = result_of(system_python(), code, tmp_path)
    written = np.fromfile(str(tmp_path / "a.raw"), np.uint8).reshape(50, 120, 158, 4)
    noise = np.random.RandomState(0).randint(0, 256, (7, 120, 160, 3), np.uint8)
    assert whole is None and np.array_equal(written[..., :3], noise[np.arange(50) % 7, :, :158])
    assert parts is None and len(frames_of(tmp_path / "part0.mp4")) == 50
    causes = ['no element "nosuchsink"', "no ", "not-linked", "Cannot open", "No such file"]
    for error, cause in zip(errors, [*causes, "as requested", "not-negotiated"]):
        assert cause in error and "S3CRET" not in error


@pytest.mark.system
def test_a_pipeline_never_overwrites_an_input(tmp_path):
    code = """
        from trtrun import InputError
        from trtrun.vision import VideoSource
        record("a b.mp4", noise)
        with VideoSource("a b.mp4") as source:
            try:
                VideoOutput('gst://jpegenc ! filesink location="./a b.mp4"', source)
            except InputError as error:
                result = str(error), len(list(source)), source.rate
    """
    error, count, rate = result_of(system_python(), code, tmp_path)
    assert "also an input" in error and (count, rate) == (7, 30)
