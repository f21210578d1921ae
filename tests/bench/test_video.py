import os

import pytest

from trtrun.bench.peers import page, video
from trtrun.bench.peers.heat import Job
from trtrun.bench.peers.ratios import ratios


@pytest.mark.parametrize(
    "name, measure, lines",
    [
        ("nv12", video.cpu_time, ["CPU time: NV12 to detections", "against BGR from OpenCV"]),
        ("stream", video.four_sources, ["capture", "inference", "drawing", "the slowest stage"]),
    ],
)
def test_a_section_runs_and_agrees_with_onnx_runtime(
    use_standin, shared, tmp_path, monkeypatch, name, measure, lines
):
    use_standin("10.3")
    monkeypatch.setattr(video, "_SIZES", [(320, 180), (180, 240)])
    threads = video.opencv.load().getNumThreads()
    job = Job(shared / "models", tmp_path, True, list(os.sched_getaffinity(0)), lambda: None)
    sections = {name: measure(job)}
    video.opencv.load().setNumThreads(threads)
    assert not list(page.faults(sections))
    text = page.render({"sections": sections, "machine": {}, "quick": True})
    assert all(line in text for line in lines) and f"{name} -" not in text


def test_a_lost_or_misplaced_frame_is_wrong(shared):
    buffers = video._buffers(shared / "models", [(320, 180)])
    check = video._checker(shared / "models", buffers)
    to_rgb = video.opencv.load().COLOR_YUV2RGB_NV12
    detect = video.reference_detector(shared / "models")
    first, second = (detect(video.opencv.convert_color(x, to_rgb)) for x in buffers)
    assert check([(0, first), (1, second)], [0, 1]) < 1e-6
    for answers in [(0, first)], [(1, second), (0, first)], [(0, second), (1, first)]:
        assert check(answers, [0, 1]) > 0.02


def test_the_ratios():
    def ways(**times):
        return {key: {"error": 0, "microseconds": us} for key, us in times.items()}

    sections = {
        "nv12": {"ways": ways(nv12=100, bgr_opencv=250, bgr_videoconvert=500)},
        "stream": {"ways": ways(stream=120, in_turn=240), "parts": {"a": 30, "b": 100}},
    }
    assert [ratio.value for ratio in ratios(sections)] == [0.2, 0.4, 2, 1.2]
