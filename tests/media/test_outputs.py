"""Images and video files, through this Python's OpenCV."""

import os
import sys

import pytest

from tests.media.frames import levels, red, write_video
from tests.media.programs import run_code
from trtrun.errors import InputError
from trtrun.media import gstreamer
from trtrun.media.images import load_image, save_image
from trtrun.vision import VideoError, VideoOutput, VideoSource


def test_a_video_takes_its_sources_rate_and_frames_of_any_size(tmp_path):
    source = VideoSource(write_video(tmp_path / "in.avi", 1, rate=7))
    with source, VideoOutput(tmp_path / "out.mp4", source) as output:
        for frame in (red(50, 47, 63), red(100, 90, 30), red(150, 100, 200)):
            output.render(frame)
    result = VideoSource(tmp_path / "out.mp4")
    assert (levels(result), result.rate) == ([5, 10, 15], 7)


def test_a_video_plays_even_if_never_closed(tmp_path):
    code = """
        import sys, numpy
        from trtrun.vision import VideoOutput, VideoSource
        source = VideoSource(sys.argv[1], loop=-1)
        output = VideoOutput(sys.argv[2], source)
        for _ in range(5):
            output.render(source.capture())
        print("done")
    """
    run_code(sys.executable, code, write_video(tmp_path / "in.avi", 2), tmp_path / "out.mp4")
    assert len(list(VideoSource(tmp_path / "out.mp4"))) == 5


@pytest.mark.parametrize("source", [None, "in.mp4", ["in.mp4"]])
def test_an_outputs_source_is_a_video_source(tmp_path, source):
    with pytest.raises(InputError, match="takes a VideoSource"):
        VideoOutput(tmp_path / "a.avi", source)


@pytest.mark.parametrize(
    "uri, names",
    [
        ("out/a_%i.png", ["a_0.png", "a_1.png"]),
        ("out/a_*.png", ["a_0.png", "a_1.png"]),
        ("out/%03d.png", ["000.png", "001.png"]),
        ("out/5%%i_%%%i_%%.png", ["5%i_%0_%.png", "5%i_%1_%.png"]),
        ("out/5% %d.png", ["5% 0.png", "5% 1.png"]),
        ("out/", ["0.jpg", "1.jpg"]),
        ("out", ["0.jpg", "1.jpg"]),
    ],
)
def test_numbered_images(tmp_path, monkeypatch, uri, names):
    monkeypatch.chdir(tmp_path)
    write_video(uri, 2)
    assert sorted(os.listdir("out")) == names
    assert levels([load_image(f"out/{name}") for name in names]) == [2, 3]


@pytest.mark.parametrize(
    "source, output",
    [
        ("1.jpg", "./1.jpg"),
        ("1.jpg", "../link.jpg"),
        (".", "."),
        ("*.jpg", "%i.jpg"),
        ("a.avi", "file://a.avi"),
        ("5%.jpg", "5%%.jpg"),
    ],
)
def test_an_output_never_overwrites_an_input(photos, monkeypatch, source, output):
    monkeypatch.chdir(photos)
    write_video("a.avi", 1)
    save_image("5%.jpg", red(1))
    os.symlink(photos / "1.jpg", "../link.jpg")
    with pytest.raises(InputError, match="also an input"):
        VideoOutput(output, VideoSource(source))


@pytest.mark.parametrize(
    "uri, options, cause",
    [
        ("one.jpg", {}, "one_%i.jpg"),
        (None, {}, "output is None"),
        ("a.mp4", {"rate": "30"}, "rate is .30."),
        ("a.mp4", {"codec": ["h264"]}, "codec is"),
        ("a.gif", {}, "numbered images"),
        ("webrtc://127.0.0.1:1234", {}, "numbered images"),
        ("rtp://127.0.0.1:1234", {"codec": "mpeg4"}, "h264"),
        ("http://127.0.0.1:1234", {"bitrate": 10**6}, "for a video file"),
        ("gst://fakesink", {"codec": "h264"}, "its own encoder"),
        ("1.jpg/a.mp4", {}, "Cannot make the folder"),
        ("a.mp4", {"codec": "divx"}, "mpeg4"),
        ("a_%i.jpg", {"codec": "h264"}, "for a video file"),
        ("a.avi", {"bitrate": 10**6}, "take.* bitrate"),
    ],
)
def test_a_bad_output_is_refused_before_any_frame(photos, monkeypatch, uri, options, cause):
    monkeypatch.chdir(photos)
    with pytest.raises(InputError, match=cause):
        VideoOutput(uri, VideoSource("."), **options)


def test_with_no_display_frames_go_nowhere(caplog):
    with VideoOutput() as output:
        output.render(red(1))
        assert output.is_open
        assert not output.wants_frames
    assert "no display" in caplog.text
    with pytest.raises(VideoError, match="no display"):
        VideoOutput("display://0")


@pytest.mark.parametrize("suffix", [".jpg", ".avi"])
def test_two_percent_signs_are_one(tmp_path, suffix):
    write_video(tmp_path / f"60%%discount{suffix}", 1)
    assert os.listdir(tmp_path) == [f"60%discount{suffix}"]


@pytest.mark.skipif(gstreamer.has_binding(), reason="this Python has GStreamer's binding")
@pytest.mark.parametrize(
    "uri", ["rtsp://me:S3CRET@127.0.0.1:8554/a", "rtp://127.0.0.1:1234", "gst://a user-pw=S3CRET"]
)
def test_without_the_binding_a_stream_says_how_to_get_it(uri):
    with pytest.raises(VideoError, match="apt install python3-gi") as failure:
        VideoOutput(uri)
    assert "S3CRET" not in str(failure.value)
