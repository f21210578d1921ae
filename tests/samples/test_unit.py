"""samples/trtrun.service: systemd checks the file, and the test plays the manager."""

import configparser
import json
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.media.programs import ROOT, run, started
from trtrun.vision import VideoOutput, VideoSource, load_image

UNIT = (ROOT / "samples" / "trtrun.service").read_text("utf-8")
PROGRAM = "/opt/trtrun/bin/trtrun"


def service():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(UNIT)
    return unit["Service"]


def command_line(model):
    """ExecStart with the changes that a user makes: the input, an output and the model."""
    line = service()["ExecStart"]
    for theirs, ours in [
        (PROGRAM, f"{shlex.quote(sys.executable)} -m trtrun"),
        ("csi://0", "clip.mp4 kept.mp4 --input-loop=-1"),
        ("--network yolox-nano", f"--model {model} --labels ssd.txt --backend cpu"),
    ]:
        assert theirs in line
        line = line.replace(theirs, ours)
    return shlex.split(line)


@pytest.fixture
def clip(scene):
    with VideoOutput("clip.mp4", headless=True) as output:
        output.render(load_image("photo.png"))
        output.render(load_image("photo.png"))


def test_systemd_has_nothing_to_say_of_it(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    path = tmp_path / "trtrun.service"
    path.write_text(UNIT.replace(PROGRAM, "/bin/true"))
    code, out, err = run("systemd-analyze", "verify", path)
    assert code == 0 and "trtrun.service" not in out + err


def test_sigterm_is_a_clean_stop_that_keeps_the_recording(clip):
    with started(*command_line("det.onnx"), stderr=subprocess.PIPE) as process:
        results = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.terminate()
        log = process.communicate(timeout=120)[1]
    assert process.returncode == 0 and "Traceback" not in log, log
    assert [result["detections"][0]["label"] for result in results] == ["thing"] * 3
    with VideoSource("kept.mp4") as source:
        assert len(list(source)) >= 3


def test_a_failure_is_restarted(clip):
    code, _, err = run(*command_line("absent.onnx"))
    assert code == 2 and "absent.onnx" in err
    assert service()["Restart"] == "on-failure" and "SuccessExitStatus" not in service()
