"""The real OpenCV's V4L2 code, on a camera that usb_camera.c makes up."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.media.programs import ROOT, run_code

PROGRAM = """
    import json, logging
    from trtrun.vision import VideoSource
    told, result = [], []
    logging.getLogger("trtrun.vision").addFilter(lambda record: told.append(record.getMessage()))
    for options in (
        {}, {"width": 1280, "height": 720}, {"width": 1280}, {"height": 720, "rate": 30},
        {"width": 800, "height": 600, "rate": 60},
    ):
        with VideoSource("v4l2:///dev/zero", **options) as source:
            frame = next(source.frames())
        kind = repr(frame).split(": ")[1].split(" at")[0]
        result.append([kind, frame.image[9, 9].tolist(), told[:]])
        told.clear()
    print(json.dumps(result))
"""


def test_a_camera_gets_the_size_and_gives_its_own_pixels(tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    library, source = str(tmp_path / "camera.so"), str(ROOT / "tests/media/usb_camera.c")
    subprocess.check_call(["gcc", "-shared", "-fPIC", source, "-o", library, "-ldl"])
    frames, colors, told = zip(*json.loads(run_code(sys.executable, PROGRAM, LD_PRELOAD=library)))
    assert frames == ("640x480 yuy2", *["1280x720 yuy2"] * 3, "800x600 rgb")
    assert colors == ([254, 0, 0],) * 5
    assert told[:4] == ([],) * 4
    assert "640x480 frames are resized" in told[4][0] and "30 fps, not 60" in told[4][1]
