import gc
import queue
import threading
import time
from fractions import Fraction

import numpy as np
import pytest

from tests.media.frames import levels, red, write_video
from trtrun.errors import InputError
from trtrun.media import gstreamer, opencv, video_source
from trtrun.media.containers import is_cut_short
from trtrun.media.images import save_image
from trtrun.media.orientation import FLIPS
from trtrun.media.reader import CannotOpen
from trtrun.media.sink import Sink
from trtrun.media.uris import without_password
from trtrun.media.video_frame import adjusted
from trtrun.media.video_inputs import SOURCES, Input, VideoError
from trtrun.media.video_output import SINKS, VideoOutput
from trtrun.media.video_source import VideoSource
from trtrun.media.yuv import LAYOUTS, Colorimetry, YuvImage


@pytest.fixture
def camera(monkeypatch):
    """A live input. `send` returns once the capture thread has dealt with the frames."""
    frames = queue.Queue()

    def read():
        for level in iter(frames.get, None):
            yield red(level), "camera"
            frames.task_done()

    def send(*values):
        for value in values:
            frames.put(value)
        frames.join()

    monkeypatch.setattr(video_source, "open_input", lambda *_: Input("camera", read(), True))
    send.unplug = lambda: frames.put(None)
    yield send
    send.unplug()


def test_folders_globs_and_files(photos, monkeypatch):
    assert levels(VideoSource(photos)) == [1, 2, 10]
    assert levels(VideoSource(f"file://{photos}/2.jpg")) == [2]
    monkeypatch.chdir(photos)
    source = VideoSource("1*.jpg", loop=1)
    assert [source.frame_name for _ in source] == ["1.jpg", "10.jpg"] * 2
    assert source.capture() is None


def test_a_damaged_photo_is_an_error_after_the_frames_before_it(photos):
    (photos / "2.jpg").write_bytes(b"")
    source = VideoSource(photos)
    assert source.capture() is not None
    with pytest.raises(InputError, match=r"2\.jpg is damaged"):
        source.capture()


@pytest.mark.parametrize("name", ["a.mp4", "a:b c.AVI", "new/a.mkv", "a.mov", "a.webm"])
def test_a_video_file_loses_no_frame(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with VideoSource(write_video(name, 12, rate=12)) as source:
        assert levels(source) == list(range(2, 14))
        assert (source.rate, source.dropped, source.is_live) == (12, 0, False)


def noisy_video(path):
    """Its 20 frames are large enough to be damaged one by one."""
    with VideoOutput(path) as output:
        for seed in range(20):
            output.render(np.random.RandomState(seed).randint(0, 256, (48, 64, 3), np.uint8))
    assert len(list(VideoSource(path))) == 20
    return path


def frames_before_the_error(path, cause):
    frames = []
    with pytest.raises(VideoError, match=cause) as failure:
        for frame in VideoSource(path):
            frames.append(frame)
    assert f"only {len(frames)} of its" in str(failure.value)
    return len(frames)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_video_cut_short_is_an_error_after_its_last_frame(tmp_path, name):
    path = noisy_video(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert 5 < frames_before_the_error(path, "cut short") < 20


def test_an_mp4_that_lacks_its_end_or_its_middle(tmp_path, shared, caplog):
    data, path = (shared / "models/walk.mp4").read_bytes(), tmp_path / "a.mp4"
    path.write_bytes(data[:-1000])
    assert 70 < frames_before_the_error(path, "cut short") < 80
    path.write_bytes(data[:100000] + bytes(20000) + data[120000:])
    if opencv.load().__version__.startswith("4.1."):  # it skips bad packets without a word
        assert f"ended after {len(list(VideoSource(path)))} frames, but" in caplog.text
    else:
        assert 70 < frames_before_the_error(path, "damaged from frame") < 80


def test_a_whole_video_that_announces_too_many_frames_is_no_error(tmp_path, caplog):
    data = bytearray(noisy_video(tmp_path / "a.avi").read_bytes())
    data[data.index(b"vids") + 32] = 40  # the stream's length
    (tmp_path / "a.avi").write_bytes(data)
    assert len(list(VideoSource(tmp_path / "a.avi"))) == 20
    assert "ended after 20 frames, but its header gives 40" in caplog.text


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4", "a.mov", "a.webm"])
def test_one_missing_byte_shows_in_each_container(tmp_path, name):
    path = write_video(tmp_path / name, 2)
    assert not is_cut_short(path)
    path.write_bytes(path.read_bytes()[:-1])
    assert is_cut_short(path)


@pytest.mark.parametrize(
    "flip, expected",
    [
        ("clockwise", [[4, 1], [5, 2], [6, 3]]),
        ("counterclockwise", [[3, 6], [2, 5], [1, 4]]),
        ("ROTATE_180", [[6, 5, 4], [3, 2, 1]]),
        ("horizontal-flip", [[3, 2, 1], [6, 5, 4]]),
        ("vertical", [[4, 5, 6], [1, 2, 3]]),
        ("upper-left-diagonal", [[1, 4], [2, 5], [3, 6]]),
        ("upper-right-diagonal", [[6, 3], [5, 2], [4, 1]]),
    ],
)
def test_flips(tmp_path, flip, expected):
    save_image(tmp_path / "a.png", np.uint8([[1, 2, 3], [4, 5, 6]]))
    assert VideoSource(tmp_path / "a.png", flip=flip).capture()[..., 0].tolist() == expected


def test_one_side_alone_keeps_the_aspect(photos):
    assert VideoSource(photos, width=32).capture().shape == (24, 32, 3)
    assert VideoSource(photos, height=12, flip="clockwise").capture().shape == (16, 12, 3)
    assert VideoSource(photos, width=5, height=7).capture().shape == (7, 5, 3)


def test_loop_true_plays_once_more(photos):
    assert len(list(VideoSource(photos / "1.jpg", loop=True, timeout=True))) == 2


def test_options_take_any_type_of_number(photos, tmp_path):
    source = VideoSource(photos, width=np.uint8(200), rate=Fraction(25, 2), loop=False)
    with VideoOutput(tmp_path / "a.avi", source) as output:
        for frame in source:
            output.render(frame)
    video = VideoSource(tmp_path / "a.avi")
    assert (video.rate, [frame.shape for frame in video]) == (12.5, [(150, 200, 3)] * 3)


def test_a_live_source_gives_its_newest_frame_and_says_when_it_stops(camera):
    with VideoSource("camera") as source:
        camera(10, 20, 30)
        assert (source.capture()[0, 0, 0], source.dropped) == (30, 2)
        camera.unplug()
        with pytest.raises(VideoError, match="camera stopped"):
            source.capture()


def test_a_silent_live_source_times_out_and_may_recover(camera):
    with VideoSource("camera", timeout=0.05) as source:
        with pytest.raises(VideoError, match=r"no frame for 0\.05 s"):
            source.capture()
        camera(40)
        assert source.capture()[0, 0, 0] == 40
        camera.unplug()


def test_a_forgotten_source_stops_its_thread(photos):
    before = set(threading.enumerate())
    source = VideoSource(photos, loop=-1)
    (thread,) = set(threading.enumerate()) - before
    source.capture()
    del source
    gc.collect()
    assert not thread.is_alive()


@pytest.mark.parametrize(
    "uri, options, error, cause",
    [
        ("nothing.mp4", {}, InputError, "no file nothing.mp4"),
        ("*.png", {}, InputError, "no images"),
        ("notes.txt", {}, InputError, "is text"),
        ("broken.mp4", {}, VideoError, "not a video"),
        ("/dev/video987", {}, VideoError, "no camera /dev/video987"),
        ("webrtc://me:secret@127.0.0.1/a", {}, InputError, r"me:\*\*\*@127.* takes an image"),
        ("1.jpg", {"flip": "left"}, InputError, "counterclockwise"),
        ("1.jpg", {"width": 0}, InputError, "width is 0"),
        ("1.jpg", {"width": True}, InputError, "width is True"),
        ("1.jpg", {"height": 10**400}, InputError, "height is 1000"),
        ("1.jpg", {"height": True}, InputError, "height is True"),
        ("1.jpg", {"rate": float("nan")}, InputError, "rate is nan"),
        ("1.jpg", {"latency": 5}, InputError, "for rtsp"),
    ],
)
def test_a_bad_input_is_named(photos, monkeypatch, uri, options, error, cause):
    monkeypatch.chdir(photos)
    with pytest.raises(error, match=cause):
        VideoSource(uri, **options)


@pytest.mark.skipif(
    opencv.has_gstreamer() or gstreamer.has_binding(), reason="this Python has GStreamer"
)
def test_an_opencv_without_gstreamer_says_so():
    with pytest.raises(VideoError, match=r"needs GStreamer.*pip uninstall"):
        VideoSource("gst://videotestsrc")


def test_a_source_or_a_sink_is_one_table_entry(monkeypatch):
    frames = [np.full((2, 3, 3), value, np.uint8) for value in (1, 2)]
    written = []

    class Collector(Sink):
        def write(self, image, title):
            written.append((image.max(), title))

        def close(self):
            written.append("closed")

    def open_list(uri, options):
        return Input(uri, ((frame, uri) for frame in frames))

    monkeypatch.setitem(SOURCES, "list", open_list)
    monkeypatch.setitem(SINKS, "list", lambda uri, options: Collector())
    with VideoSource("list://") as source, VideoOutput("LIST://", source, headless=True) as output:
        for frame in source:
            output.render(frame, source.name)
    assert written == [(1, "list://"), (2, "list://"), "closed"]


@pytest.mark.parametrize("loop, count", [(None, 1), (False, 1), (True, 2), (np.int64(2), 3)])
def test_loop_takes_none_and_bools(photos, loop, count):
    with VideoSource(photos / "1.jpg", loop=loop, timeout=None) as source:
        assert len(list(source)) == count


@pytest.mark.parametrize("pixel", [(10, 20, 30), (10, 20, 30, 255)])
def test_a_frame_of_one_pixel(tmp_path, pixel):
    save_image(tmp_path / "dot.png", np.uint8([[pixel]]))
    with VideoSource(tmp_path / "dot.png", width=16) as source:
        frame = source.capture()
    assert frame.shape == (16, 16, 3) and (frame == pixel[:3]).all()
    with VideoOutput(tmp_path / "dot.avi", headless=True) as output:
        output.render(frame)
        output.render(np.uint8([[pixel]]))
    with VideoSource(tmp_path / "dot.avi") as source:
        assert np.array_equal(*source)


def test_a_files_frames_have_their_times(tmp_path):
    with VideoSource(write_video(tmp_path / "a.mp4", 3, rate=8), loop=1, rate=50) as source:
        frames = list(source.frames())
    assert [frame.time for frame in frames] == pytest.approx([0, 0.125, 0.25] * 2)
    assert [frame.index for frame in frames] == list(range(6))
    assert levels(frame.image for frame in frames) == [2, 3, 4] * 2
    assert all(frame.source is source and np.asarray(frame) is frame.image for frame in frames)


def test_photos_follow_each_other_at_the_rate(photos):
    found = [(frame.name, frame.time) for frame in VideoSource(photos, rate=4).frames()]
    assert found == [(str(photos / f"{n}.jpg"), t) for n, t in ((1, 0), (2, 0.25), (10, 0.5))]


def test_a_live_frame_has_the_clocks_time_and_counts_the_dropped(camera):
    with VideoSource("camera") as source:
        before = time.time()
        camera(10, 20, 30)
        frame = next(source.frames())
        assert before <= frame.time <= time.time() and frame.index == 2
        camera.unplug()


def test_a_change_of_size_is_kept_or_told(tmp_path, caplog):
    first, second = (opencv.load().imencode(".jpg", red(9, *s))[1] for s in ((48, 64), (80, 32)))
    (tmp_path / "a.mjpeg").write_bytes(first.tobytes() * 3 + second.tobytes() * 3)
    shapes = [frame.shape for frame in VideoSource(tmp_path / "a.mjpeg")]
    assert len(shapes) == 6
    assert caplog.text.count("is 32x80 at frame 3") == (shapes[-1] != (80, 32, 3))


def test_mpeg_4_is_read_in_silence(tmp_path, capfd):
    cv2, path = opencv.load(), str(tmp_path / "a.mp4")
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"mp4v"), 30, (64, 48))
    writer.write(red(9, 48, 64))
    writer.release()
    capfd.readouterr()
    assert len(list(VideoSource(path))) == 1 and capfd.readouterr().err == ""


@pytest.mark.parametrize("flip", FLIPS)
@pytest.mark.parametrize("layout", ["nv12", "i420", "yuy2"])
def test_yuv_is_resized_and_turned_as_rgb_is(layout, flip):
    random = np.random.RandomState(0)
    planes = [
        random.randint(0, 256, (8 // step, 12 // step, depth), np.uint8)
        for step, depth in LAYOUTS[layout]
    ]
    image = YuvImage(layout, planes, (8, 12), Colorimetry("bt709"))
    turned = adjusted(image, None, None, flip)
    assert np.array_equal(turned.to_rgb(), FLIPS[flip](image.to_rgb()))
    assert turned.layout == layout or layout == "yuy2"
    for width, shape in (6, [4, 6]), (5, [3, 5]):
        assert sorted(adjusted(image, width, None, flip).to_rgb().shape[:2]) == shape


@pytest.fixture
def flaky(monkeypatch):
    """A camera whose every opening follows `script`: an error, or levels to send and then stop."""
    script, pauses = queue.Queue(), []

    def open_input(uri, options):
        monkeypatch.setattr(options.stopping, "wait", record(options.stopping), raising=False)
        step = CannotOpen("No camera.", True, "camera") if script.empty() else script.get()
        if isinstance(step, Exception):
            raise step
        return Input("camera", ((red(level), "camera") for level in step), True)

    def record(stopping):
        return lambda seconds: pauses.append(seconds) or threading.Event.wait(stopping, 0.001)

    monkeypatch.setattr(video_source, "open_input", open_input)
    return script, pauses


def test_reconnecting_backs_off_and_tells_each_outage_once(flaky, caplog):
    script, pauses = flaky
    for step in [[10], *[VideoError("Still away.")] * 8, [20]]:
        script.put(step)
    with VideoSource("camera", reconnect=True, timeout=0.001) as source:
        frame = next(frame for frame in source.frames() if frame.image[0, 0, 0] == 20)
        while len(pauses) < 11:
            time.sleep(0.001)
    assert frame.index == 1 and source.capture() is None
    assert pauses[:11] == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 5, 0.1, 0.2]
    assert caplog.text.count("Reconnecting") == 2 and "Still away" not in caplog.text


def test_reconnect_waits_for_a_camera_that_is_not_there_yet(flaky, caplog):
    with VideoSource("camera", reconnect=True) as source:
        assert (source.name, source.is_live) == ("camera", True)
        flaky[0].put([30])
        assert source.capture()[0, 0, 0] == 30
    assert "No camera. Reconnecting" in caplog.text


def test_reconnect_hides_no_lasting_mistake(photos):
    assert levels(VideoSource(photos, reconnect=True)) == [1, 2, 10]
    for uri, cause in (photos / "broken.mp4", "not a video"), ("csi://0", "Jetson's camera"):
        with pytest.raises(VideoError, match=cause):
            VideoSource(uri, reconnect=True)
    with pytest.raises(InputError, match="reconnect is 'no'"):
        VideoSource(photos, reconnect="no")


@pytest.mark.parametrize(
    "uri, shown",
    [
        ("rtsp://a:my S3CRET@h/s", "rtsp://a:***@h/s"),
        ("rtsp://me@site:S3/CR@ET@h:554/s", "rtsp://me@site:***@h:554/s"),
        ("rtsp://h/user=a&password=S3&CRET&channel=1", "rtsp://h/user=a&password=***&channel=1"),
        ("rtsp://h:554/live?user=a&PWD=my S3CRET", "rtsp://h:554/live?user=a&PWD=***"),
        ("rtsp://h/user=a_password=S3CRET_channel=1", "rtsp://h/user=a_password=***"),
        ("gst://rtspsrc user-pw = S3&C=RET ! queue", "gst://rtspsrc user-pw = *** ! queue"),
        ('gst://rtspsrc user-pw="S3 ! CRET" latency=0', "gst://rtspsrc user-pw=***"),
        (' "rtsp://a:S3CRET@h/s"', ' "rtsp://a:***@h/s"'),
        ("a:S3CRET@h/s", "a:***@h/s"),
        ("rtsp:/a:S3CRET@h", "rtsp:***@h"),
        ("rtsp://h:554/s?channel=1", "rtsp://h:554/s?channel=1"),
    ],
)
def test_a_password_is_hidden_in_any_spelling(uri, shown):
    assert without_password(uri) == shown


@pytest.mark.parametrize(
    "uri",
    [
        '"rtsp://a:S3CRET@127.0.0.1/s"',
        " rtsp://127.0.0.1/s?pwd=S3CRET",
        "rtspsrc location=rtsp://a:S3CRET@127.0.0.1/s ! decodebin",
        "v4l2://a:S3CRET@127.0.0.1",
        "csi://a:S3CRET@127.0.0.1",
    ],
)
def test_a_mistyped_uri_shows_no_password(uri):
    with pytest.raises((InputError, VideoError), match=r"\*\*\*") as failure:
        VideoSource(uri)
    assert "S3CRET" not in str(failure.value)
