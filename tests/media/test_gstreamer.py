"""Real GStreamer and RTSP, through the distribution's binding and its OpenCV."""

import json
import sys
import textwrap

import numpy as np
import pytest
from PIL import Image

from tests.media.programs import ROOT, free_port, run, run_code, started, system_python
from trtrun.vision import VideoOutput

PRELUDE = """
import json, os, subprocess, sys, time
import numpy as np
from trtrun.vision import VideoError, VideoOutput, VideoSource

def color(frame):
    return (frame[len(frame) // 2, frame.shape[1] // 2] // 128).tolist()

def launch(pipeline):
    subprocess.check_call(["gst-launch-1.0", "-q", *pipeline.split()])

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
from trtrun.media import gstreamer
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
        ):
            address = re.sub(theirs, plain, address)
        return opener(address, *args)
    return open_it

cv2.VideoCapture = with_plain_elements(cv2.VideoCapture)
if gstreamer.has_binding():
    gstreamer.load().parse_launch_full = with_plain_elements(gstreamer.load().parse_launch_full)
"""
NO_BINDING = "\nsys.modules['gi'] = None\n"
BOTH_READERS = pytest.mark.parametrize("setup", ["", NO_BINDING], ids=["binding", "opencv"])
RED = [1, 0, 0]


def result_of(code, *args, python=None, setup="", **variables):
    program = PRELUDE + setup + textwrap.dedent(code) + "\nprint(json.dumps(result))"
    return json.loads(run_code(python or system_python(), program, *args, **variables))


@BOTH_READERS
def test_finite_live_and_broken_pipelines(setup):
    code = """
        frames = list(VideoSource("gst://videotestsrc pattern=red num-buffers=40"))
        live = until_it_stops(VideoSource("gst://videotestsrc is-live=true num-buffers=5"))
        try:
            VideoSource("gst://nosuchsrc", timeout=0.5)
        except VideoError as error:
            result = [color(frame) for frame in frames], live, str(error)
    """
    finite, live, broken = result_of(code, setup=setup)
    assert finite == [RED] * 40
    assert "stopped sending frames" in live
    assert "Cannot open gst://nosuchsrc" in broken


def test_each_format_comes_as_it_is_and_unsheared_at_any_width():
    found = result_of("""
        result = []
        for format in "NV12 I420 YUY2 RGB BGR BGRx RGBA Y444 GRAY8".split():
            for size in "width=854,height=48", "width=853,height=47":
                head = "gst://videotestsrc num-buffers=1 pattern=smpte100"
                (frame,) = VideoSource(f"{head} ! video/x-raw,format={format},{size}").frames()
                text = repr(frame)
                frame.image[0, 0] = 0  # it is the caller's own
                result.append([text, frame.image.shape, frame.image[:, 60::122].tolist()])
    """)
    bars = [[r, g, b] for g in (255, 0) for r in (255, 0) for b in (255, 0)][:7]
    layouts = np.repeat(["nv12", "i420", "yuy2", "rgb", "bgr", "bgra", "rgba", "", "gray"], 2)
    for index, ((text, shape, rows), layout) in enumerate(zip(found, layouts)):
        assert shape == [48 - index % 2, 854 - index % 2, 3] and f"{layout} at 0.000 s" in text
        assert np.abs(np.subtract(rows, rows[0] if layout == "gray" else bars)).max() <= 5, text
    assert len(found) == len(layouts)


def test_the_matrix_and_the_range_are_the_streams():
    reds = result_of("""
        result = []
        for caps in (
            "colorimetry=bt601", "colorimetry=bt709", "colorimetry=bt2020",
            "colorimetry=1:4:0:0", "colorimetry=1:3:0:0", "height=720",
        ):
            source = VideoSource(
                "gst://videotestsrc num-buffers=1 foreground-color=0xffc83214 pattern=solid-color"
                f" ! video/x-raw,format=RGB ! videoconvert ! video/x-raw,format=NV12,{caps}"
            )
            result.append(source.capture()[0, 0].tolist())
    """)
    assert np.abs(np.subtract(reds, (200, 50, 20))).max() <= 3


def test_a_decoders_own_strides_and_a_pipelines_own_appsink():
    code = """
        from trtrun.media import gstreamer, gstreamer_reader
        gst, video = gstreamer.load(), gstreamer.load("GstVideo")
        data = np.zeros((7, 32), np.uint8)  # rows of 32 bytes, and a gap between the planes
        data[:4, :6], data[5:, 0:6:2], data[5:, 1:6:2] = 81, 90, 240
        buffer = gst.Buffer.new_wrapped(data.tobytes())
        nv12 = video.VideoFormat.NV12
        video.buffer_add_video_meta_full(buffer, 0, nv12, 6, 4, 2, [0, 160, 0, 0], [32, 32, 0, 0])
        caps = gst.Caps.from_string("video/x-raw,format=NV12,width=6,height=4")
        reader = gstreamer_reader._Pipeline("videotestsrc", "", False, None)
        pixels = reader._pixels(gst.Sample.new(buffer, caps, None, None))
        result = [(pixels.to_rgb() // 128).tolist()]
        tails = "format=BGR ! appsink", "format=UYVY ! appsink caps=video/x-raw"
        for tail in (*tails, "width=8 ! fakesink"):
            try:
                pipeline = f"gst://videotestsrc pattern=red num-buffers=1 ! video/x-raw,{tail}"
                result.append(color(VideoSource(pipeline).capture()))
            except VideoError as error:
                result.append(str(error))
    """
    strided, own, unknown, other_sink = result_of(code)
    assert strided == [[RED] * 6] * 4 and own == RED
    assert "gives UYVY frames" in unknown and "Cannot open" in other_sink


def test_an_opencv_that_ignores_padding_gets_rows_with_none():
    code = """
        import cv2
        cv2.__version__ = "4.1.1"
        head = "gst://videotestsrc pattern=red ! video/x-raw,format=I420,height=48"
        (frame,) = VideoSource(head.replace("!", "num-buffers=1 !") + ",width=854").frames()
        result = repr(frame), color(frame.image), until_it_stops(VideoSource(head + ",width=853"))
    """
    text, color, odd = result_of(code, setup=NO_BINDING)
    assert "854x48 yuy2" in text and color == RED and "shears frames 853 wide" in odd


@pytest.mark.parametrize("reader", ["binding", "opencv", "jetson's opencv"])
def test_a_portrait_video_is_upright(tmp_path, reader):
    code = """
        import struct
        from trtrun.media.orientation import FLIPS
        path = sys.argv[1]
        launch(
            "videotestsrc num-buffers=2 ! video/x-raw,format=I420,width=96,height=64"
            f" ! openh264enc ! h264parse ! qtmux ! filesink location={path}"
        )
        lying, data, result = VideoSource(path).capture(), bytearray(open(path, "rb").read()), []
        for turn, a, b in ("clockwise", 0, 1), ("rotate-180", -1, 0), ("counterclockwise", 0, -1):
            matrix = [value << 16 for value in (a, b, 0, -b, a)]  # as a phone writes it
            struct.pack_into(">5i", data, data.index(b"tkhd") + 44, *matrix)
            open(path, "wb").write(data)
            upright = FLIPS[turn](lying).astype(int)
            result.append(np.abs(VideoSource(path).capture() - upright).mean())
    """
    setup = NO_BINDING * ("opencv" in reader) + AS_A_JETSON * ("jetson" in reader)
    assert max(result_of(code, tmp_path / "a.mp4", setup=setup)) < 10  # a wrong turn gives 100


def test_a_change_of_size_is_kept_or_told(tmp_path):
    code = """
        import logging
        told = []
        logging.getLogger("trtrun.vision").addFilter(lambda record: told.append(record.msg))
        result = [frame.shape[:2] for frame in VideoSource(sys.argv[1])], told
    """
    path, python = tmp_path / "a.h264", system_python()
    for size in "width=96,height=64", "width=48,height=80":
        encode = f"videotestsrc num-buffers=3 ! video/x-raw,format=I420,{size} ! openh264enc"
        run("gst-launch-1.0", *encode.split(), "!", "filesink", "append=true", f"location={path}")
    assert result_of(code, path, python=python) == [[[64, 96]] * 3 + [[80, 48]] * 3, []]
    shapes, told = result_of(code, path, python=sys.executable)
    assert len(told) == (shapes[0] == shapes[-1]) and all("stretches" in text for text in told)


@BOTH_READERS
def test_a_jetsons_camera_and_decoder(tmp_path, shared, setup):
    (tmp_path / 'a "b".mp4').write_bytes((shared / "models/walk.mp4").read_bytes()[:50000])
    code = """
        with VideoSource("csi://1", rate=60) as camera:
            image = camera.capture()
        result = image[0, 0].tolist(), image.shape, camera.rate
        result += until_it_stops(VideoSource(sys.argv[1])), pipelines
    """
    red, shape, rate, error, pipelines = result_of(
        code, tmp_path / 'a "b".mp4', setup=setup + AS_A_JETSON
    )
    assert np.abs(np.subtract(red, (255, 0, 0))).max() <= 3
    assert (shape, rate) == ([720, 1280, 3], 60)
    assert "is cut short" in error and "of its 80 frames" in error
    assert [pipeline.split()[0] for pipeline in pipelines] == ["nvarguscamerasrc", "filesrc"]


def test_a_files_times_and_its_damage(tmp_path, shared):
    data = (shared / "models/walk.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(data[:100000] + bytes(20000) + data[120000:])
    code = """
        times = [frame.time for frame in VideoSource(sys.argv[1]).frames()]
        result = times, until_it_stops(VideoSource(sys.argv[2]))
    """
    times, error = result_of(code, shared / "models/walk.mp4", tmp_path / "a.mp4")
    assert times == pytest.approx(np.arange(80) / 10)
    assert "damaged from frame" in error


def test_an_animation_gives_all_its_frames_and_ends(tmp_path):
    first, *others = [Image.new("RGB", (64, 48), color) for color in ("red", "lime", "blue")]
    for name in "a.gif", "a.apng":
        first.save(tmp_path / name, save_all=True, append_images=others, duration=100)
    code = """
        import signal
        signal.alarm(100)
        result = [[color(frame) for frame in VideoSource(name)] for name in sys.argv[1:]]
    """
    found = result_of(code, tmp_path / "a.gif", tmp_path / "a.apng")
    assert found == [np.eye(3).tolist()] * 2


def test_an_hd_recording_of_opencvs_keeps_its_colours(tmp_path):
    paths = [tmp_path / name for name in ("a.mp4", "a.mkv", "a.avi", "a.webm")]
    for path, codec in zip(paths, ("mpeg4", "mpeg4", "mpeg4", "vp8")):
        with VideoOutput(path, codec=codec) as output:
            output.render(np.full((720, 64, 3), (200, 50, 20), np.uint8))
    code = """
        frames = [next(VideoSource(name).frames()) for name in sys.argv[1:]]
        result = repr(frames).count("i420"), [frame.image[9, 9].tolist() for frame in frames]
    """
    unconverted, colors = result_of(code, *paths)
    assert unconverted == 4 and np.abs(np.subtract(colors, (200, 50, 20))).max() <= 4


@pytest.mark.parametrize(
    "name, encoder",
    [("a.ts", "x264enc bframes=2 b-adapt=false ! mpegtsmux"), ("a.m2v", "mpeg2enc format=3")],
)
def test_times_start_at_zero_and_go_on_where_a_frame_has_no_stamp(tmp_path, name, encoder):
    code = """
        launch(
            "videotestsrc num-buffers=9 ! video/x-raw,format=I420,width=64,height=48,framerate=25/1"
            f" ! {sys.argv[2]} ! filesink location={sys.argv[1]}"
        )
        result = [frame.time for frame in VideoSource(sys.argv[1]).frames()]
    """
    assert result_of(code, tmp_path / name, encoder) == pytest.approx(np.arange(9) / 25)


def test_a_forked_child_reads_and_records_after_its_parent_used_gstreamer(tmp_path, shared):
    code = """
        import multiprocessing, signal

        def copy():
            signal.alarm(100)
            with VideoSource(sys.argv[1], width=64) as source, early, VideoOutput("b.mp4") as late:
                for image in source:
                    early.render(image)
                    late.render(image)

        os.chdir(sys.argv[2])
        VideoSource(sys.argv[1]).close()
        with VideoOutput("a.mp4") as early:
            child = multiprocessing.get_context("fork").Process(target=copy)
            child.start()
            child.join()
        result = child.exitcode, [len(list(VideoSource(name))) for name in ("a.mp4", "b.mp4")]
    """
    assert result_of(code, shared / "models/walk.mp4", tmp_path) == [0, [80, 80]]


def test_a_pipeline_in_brackets_or_that_only_mentions_an_appsink():
    code = """
        head = "videotestsrc pattern=red num-buffers=2"
        pipelines = f"( {head} ! videoconvert ! appsink )", f"{head} name=no_appsink"
        result = [[color(frame) for frame in VideoSource("gst://" + each)] for each in pipelines]
    """
    assert result_of(code) == [[RED] * 2] * 2


def test_a_live_frame_has_the_time_at_which_it_was_taken():
    before, taken, received = result_of("""
        before = time.time()
        source = VideoSource("gst://videotestsrc is-live=true ! identity sleep-time=300000")
        result = before, next(source.frames()).time, time.time()
    """)
    assert before <= taken <= received - 0.25


def test_gstreamers_own_messages_hide_a_password():
    code = """
        result = []
        for rest in "user-pw=my S3CRET ! decodebin", 'user-pw="a S3CRET" latency=no ! decodebin':
            try:
                VideoSource(f"gst://rtspsrc {rest}", reconnect=True)
            except VideoError as error:
                result.append(str(error))
    """
    errors = result_of(code)
    assert len(errors) == 2 and "S3CRET" not in str(errors)


def test_a_cameras_password_may_hold_an_at_sign_or_a_percent_sign():
    code = """
        import threading
        from trtrun.media import gstreamer
        uri = f"rtsp://me:Admin@%21 5%@127.0.0.1:{sys.argv[1]}/a"
        assert "//me:Admin%40%21 5%25@127" in gstreamer.rtsp_stream(uri, 0, False)
        done = threading.Event()

        def send():
            while not done.wait(0.02):
                camera.render(np.full((48, 64, 3), (255, 0, 0), np.uint8))

        with VideoOutput(uri) as camera:
            sender = threading.Thread(target=send, daemon=True)
            sender.start()
            with VideoSource(uri, latency=50, timeout=100) as source:
                result = repr(next(source.frames()))
            done.set()
            sender.join()
    """
    assert "64x48 i420" in result_of(code, free_port())  # FFmpeg, the second choice, gives BGR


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


@pytest.mark.parametrize("reader, restarts", [("gstreamer", 20), ("this python", 3)])
def test_a_camera_that_keeps_dying_leaves_nothing_behind(reader, restarts):
    python = sys.executable if reader == "this python" else system_python()
    program = ROOT / "tests/media/outages.py"
    status, out, err = run(python, program, system_python(), free_port(), restarts)
    assert status == 0, err
    report = json.loads(out)
    assert report["colors"] == [RED] * (restarts + 1)
    assert len(report["warnings"]) == restarts + 2  # also at first, and after the last
    assert "secret" not in err + out
    early, late = report["early"], report["late"]
    assert late["threads"] <= early["threads"] and late["descriptors"] <= early["descriptors"]
    assert late["bytes"] - early["bytes"] < 10000 * restarts
    assert report["python_threads"] == 1


def test_the_benchmarks_videoconvert_gives_the_picture(shared):
    code = """
        import contextlib, cv2, pathlib
        from trtrun.bench.peers import video
        buffers = video._buffers(pathlib.Path(sys.argv[1]), video._SIZES[:1])
        with contextlib.ExitStack() as stack:
            convert = video._videoconvert(buffers, stack)
            expected = [cv2.cvtColor(buffer, cv2.COLOR_YUV2BGR_NV12) for buffer in buffers]
            result = [cv2.absdiff(convert(i), expected[i]).mean() for i in (0, 1, 0)]
    """
    assert max(result_of(code, shared / "models")) < 4  # it smooths the chroma
