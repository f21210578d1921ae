"""The node against a real ROS 1 master, all on loopback."""

import json
import subprocess

import pytest

from tests.media.programs import ROOT, free_port, run, started, system_python

MASTER = """
import sys, rosmaster.master
rosmaster.master.Master(int(sys.argv[1])).start()
print("ready", flush=True)
import signal; signal.pause()
"""
SIZES = {"wide": [48, 64], "tall": [64, 32], "gray": [24, 32], "nv12": [48, 64], "uyvy": [64, 32]}


@pytest.fixture
def ask_node(scene):
    python, port = system_python(), free_port()
    ros = {
        "ROS_MASTER_URI": f"http://127.0.0.1:{port}",
        "ROS_IP": "127.0.0.1",
        "ROS_HOME": str(scene / "ros"),
    }

    def ask(kind, flags, result_name):
        topics = ["/depth", "/wide", "tall", "nv12", "uyvy", "camera", "camera:=/gray"]
        command = [ROOT / "samples/ros_node.py", kind, *topics, *flags.split(), "--backend=cpu"]
        with started(python, *command, stderr=subprocess.PIPE, **ros) as node:
            _, out, err = run(python, ROOT / "tests/samples/ros_cameras.py", result_name, **ros)
            node.terminate()
            log = node.communicate(timeout=60)[1]
        assert node.returncode == 0, log
        assert "Skipping a frame of /depth" in log, log + err
        return json.loads(out)

    with started(python, "-c", MASTER, port, **ros) as master:
        assert master.stdout.readline() == "ready\n"
        yield ask


def test_masks_for_cameras_of_different_sizes_and_encodings(ask_node, scene):
    (scene / "colors.txt").write_text("10 20 30\n0 0 0\n40 50 60\n")
    flags = "--model seg.onnx --size 24x32 --size 32x16 --mean 0 --std 1 --colors colors.txt"
    answers = ask_node("segnet", flags + " --alpha 255", "classes")
    for name, size in SIZES.items():
        is_gray = name == "gray"  # the channels tie, so the first wins
        assert answers[f"/{name}/classes"] == {
            "header": [name, *size],
            "format": ["mono8", *size],
            "corners": [[0], [0 if is_gray else 2]],
        }
        assert answers[f"/{name}/overlay"] == {
            "header": [name, *size],
            "format": ["rgb8", *size],
            "corners": [[10, 20, 30], [10, 20, 30] if is_gray else [40, 50, 60]],
        }


def test_a_bad_topic_name_is_refused_before_the_model_is_opened():
    code, _, err = run(system_python(), ROOT / "samples/ros_node.py", "segnet", "unet.onnx", "/a")
    assert code == 2
    assert "'unet.onnx' is no ROS topic name" in err


def test_detections_in_each_cameras_own_pixels(ask_node):
    answers = ask_node("detectnet", "--model det.onnx --labels ssd.txt --overlay box", "detections")
    for name, (height, width) in SIZES.items():
        message = answers[f"/{name}/detections"]
        assert message["header"] == {"stamp": {"secs": height, "nsecs": width}, "frame_id": name}
        (found,) = message["detections"]
        assert (found["label"], found["left"], found["top"]) == ("thing", width / 4, height / 4)
    assert answers["/tall/overlay"]["corners"] == [[255, 0, 0], [0, 0, 255]]
    for name in "nv12", "uyvy":
        assert answers[f"/{name}/overlay"]["corners"] == [[254, 0, 0], [0, 0, 255]]
