"""Real GStreamer, RTSP and X11, through the distribution's OpenCV."""

import json
import sys
import textwrap

import pytest

from tests.media.programs import ROOT, run_code, started, system_python

PRELUDE = """
import json, os, sys
import numpy as np
from trtrun.vision import VideoError, VideoOutput, VideoSource

def color(frame):
    return (frame[len(frame) // 2, frame.shape[1] // 2] // 128).tolist()

def until_it_stops(source):
    try:
        for frame in source:
            pass
    except VideoError as error:
        return str(error)
"""

# NVIDIA's elements exist only on a Jetson. With plain ones for them, the rest runs as written.
AS_A_JETSON = """
import re, cv2, trtrun.support.board
trtrun.support.board.is_jetson = lambda: True
pipelines = []

def with_plain_elements(opener):
    def open_it(address, *args):
        if "!" in address:
            pipelines.append(address)
        for theirs, plain in (
            (r"nvarguscamerasrc sensor-id=1", "videotestsrc is-live=true pattern=red"),
            (r"\\(memory:NVMM\\)", ""),
            (r"nvvidconv", "videoconvert"),
            (r"nvv4l2h264enc", "videoconvert ! openh264enc"),
        ):
            address = re.sub(theirs, plain, address)
        return opener(address, *args)
    return open_it

cv2.VideoCapture, cv2.VideoWriter = map(with_plain_elements, (cv2.VideoCapture, cv2.VideoWriter))
"""
RED = [1, 0, 0]


def result_of(code, *args, python=None, setup="", **variables):
    program = PRELUDE + setup + textwrap.dedent(code) + "\nprint(json.dumps(result))"
    return json.loads(run_code(python or system_python(), program, *args, **variables))


def test_finite_live_and_broken_pipelines():
    finite, live, broken = result_of("""
        frames = list(VideoSource("gst://videotestsrc pattern=red num-buffers=40"))
        live = until_it_stops(VideoSource("gst://videotestsrc is-live=true num-buffers=5"))
        try:
            VideoSource("gst://nosuchsrc", timeout=0.5)
        except VideoError as error:
            result = [color(frame) for frame in frames], live, str(error)
    """)
    assert finite == [RED] * 40
    assert "stopped sending frames" in live
    assert "Cannot open gst://nosuchsrc" in broken


def test_a_jetsons_camera_encoder_and_decoder(tmp_path):
    colors, shape, rate, pipelines = result_of(
        """
        with VideoSource("csi://1", width=96, height=64, rate=60) as camera:
            with VideoOutput(sys.argv[1], camera, bitrate=500000) as output:
                for _ in range(6):
                    output.render(camera.capture())
        video = VideoSource(sys.argv[1])
        frames = list(video)
        result = [color(frame) for frame in frames], frames[0].shape, video.rate, pipelines
        """,
        tmp_path / 'a "quoted" name.mp4',
        setup=AS_A_JETSON,
    )
    assert (colors, shape, rate) == ([RED] * 6, [64, 96, 3], 60)
    assert [pipeline.split()[0] for pipeline in pipelines] == [
        "nvarguscamerasrc",
        "appsrc",
        "filesrc",
    ]
    assert "bitrate=500000" in pipelines[1]


def test_a_jetsons_decoder_reports_a_video_cut_short(tmp_path, shared):
    (tmp_path / "a.mp4").write_bytes((shared / "models/walk.mp4").read_bytes()[:50000])
    error, pipelines = result_of(
        "result = until_it_stops(VideoSource(sys.argv[1])), pipelines",
        tmp_path / "a.mp4",
        setup=AS_A_JETSON,
    )
    assert "is cut short" in error and "of its 80 frames" in error and len(pipelines) == 1


def test_a_jetson_with_no_hardware_codecs_uses_the_cpu(tmp_path):
    colors = result_of(
        """
        with VideoOutput(sys.argv[1]) as output:
            for _ in range(3):
                output.render(np.full((48, 64, 3), (255, 0, 0), np.uint8))
        result = [color(frame) for frame in VideoSource(sys.argv[1], timeout=2)]
        """,
        tmp_path / "a.mp4",
        setup="import trtrun.support.board; trtrun.support.board.is_jetson = lambda: True",
    )
    assert colors == [RED] * 3


@pytest.mark.parametrize("reader", ["this python", "gstreamer", "jetson"])
def test_rtsp_until_the_camera_dies(reader):
    with started(system_python(), ROOT / "tests/media/rtsp_server.py") as server:
        port = int(server.stdout.readline())
        first, error = result_of(
            """
            source = VideoSource(sys.argv[1], latency=50, timeout=3)
            first = color(source.capture())
            os.kill(int(sys.argv[2]), 9)
            result = first, until_it_stops(source)
            """,
            f"rtsp://me:secret@127.0.0.1:{port}/red",
            server.pid,
            python=sys.executable if reader == "this python" else None,
            setup=AS_A_JETSON if reader == "jetson" else "",
        )
    assert first == RED
    assert error.startswith(f"rtsp://me:***@127.0.0.1:{port}/red s")
