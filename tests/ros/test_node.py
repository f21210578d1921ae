"""`trtrun ros2` on real rclpy and Fast DDS, with its cameras in another network namespace."""

import itertools
import math
import os
import runpy
import signal
import sys
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml

from tests.media.programs import ROOT
from tests.ros.machines import ADDRESSES
from tests.vision.helpers import planted

RED, BLUE = [255, 0, 0], [0, 0, 255]
DETECTNET = "detectnet --model det.onnx --labels ssd.txt --backend cpu"
SEGNET = "segnet --model seg.onnx --labels rgb.txt --size 24x32 --mean 0 --std 1"
ON_EACH_LAYOUT = pytest.mark.parametrize("robot", ["foxy", "humble"], indirect=True)
SHAPES = """
import numpy as np

def decode(outputs, size):
    masks = np.zeros((2, *size), bool)
    masks[0, :, :32], masks[1] = True, True
    corners = [[(24, 10), (8, 22), (11, 26), (27, 14)], [(0, 0), (0, 48), (64, 48), (64, 0)]]
    extras = {"masks": masks, "corners": corners}
    return [(0, 0, 32, 48), (0, 0, 64, 48)], [0.9, 0.8], [1, 0], extras
"""
_seconds = itertools.count(1)


def frame(encoding="rgb8", height=48, width=64, padding=0, red=255):
    """An Image's fields, with a stamp of its own. The left quarter is red, and the rest blue."""
    rgb = np.full((height, width, 3), BLUE, np.uint8)
    rgb[:, : width // 4] = (red, 0, 0)
    planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    luma, chroma = planar[:height], planar[height:].reshape(2, height // 2, width // 2)
    pairs = chroma.transpose(1, 2, 0).reshape(height // 2, width)
    pixels = {
        "bgr8": rgb[..., ::-1],
        "nv12": np.vstack([luma, pairs]),
        "yuv422_yuy2": np.dstack([luma, pairs.repeat(2, axis=0)]),
        "yuv422": np.dstack([pairs.repeat(2, axis=0), luma]),
    }.get(encoding, rgb)
    rows = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (0, padding)), "constant")
    fields = {"height": height, "width": width, "step": rows.shape[1], "data": rows.tobytes()}
    return {"encoding": encoding, "stamp": (next(_seconds), 7), "frame_id": encoding, **fields}


def header(sent):
    return {"stamp": dict(zip(("sec", "nanosec"), sent["stamp"])), "frame_id": sent["frame_id"]}


def answers(robot, frames, *names):
    """{topic: message} for each frame's results, once they carry that very frame's header."""
    wanted = {f"{topic}/{name}": header(sent) for topic, sent in frames.items() for name in names}
    return robot.exchange(
        frames, list(wanted), lambda heard: all(heard[t]["header"] == wanted[t] for t in wanted)
    )


def pixels(message):
    dtype = {"mono16": "<u2", "32FC1": "<f4", "32FC3": "<f4"}.get(message["encoding"], "u1")
    assert len(message["data"]) == message["height"] * message["step"]
    return np.frombuffer(message["data"], dtype).reshape(message["height"], message["width"], -1)


def objects(robot, message):
    """(class, score, x, y, width, height, angle, track), from where the layout keeps each."""
    for found in message["detections"]:
        assert found["header"] == message["header"]
        (result,), box = found["results"], found["bbox"]
        if robot.layout == "foxy":
            name, point, track = result["id"], box["center"], found["tracking_id"]
            assert found["is_tracking"] == bool(track)
        else:
            result, point, track = result["hypothesis"], box["center"]["position"], found["id"]
            name = result["class_id"]
        place = point["x"], point["y"], box["size_x"], box["size_y"], box["center"]["theta"]
        yield (name, round(result["score"], 2), *(round(value, 2) for value in place), track)


def statuses(heard):
    return {
        status["name"]: (
            ord(status["level"]),
            status["message"],
            {pair["key"]: pair["value"] for pair in status["values"]},
        )
        for status in heard["/diagnostics"]["status"]
    }


def wait_for_log(node, text):
    deadline = time.monotonic() + 120
    while text not in node.log():
        assert node.poll() is None and time.monotonic() < deadline, node.log()
        time.sleep(0.05)


def test_the_machines_reach_only_each_other(robot):
    for machine, address in zip((robot.camera, robot.computer), ADDRESSES):
        links = [line.split()[0].split("@")[0] for line in machine.ip("-brief link").splitlines()]
        assert {"lo", "cable"} <= set(links) and address in machine.ip("address show cable")
        assert [line.split()[:3] for line in machine.ip("route").splitlines()] == [
            ["192.0.2.0/30", "dev", "cable"],
            ["224.0.0.0/4", "dev", "cable"],
        ]
    pids = (robot.camera.pid, robot.computer.pid, "self")
    assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in pids}) == 3


@ON_EACH_LAYOUT
def test_tracks_in_each_cameras_own_pixels(robot):
    frames = {"/wide": frame("nv12", padding=4), "/reliable": frame("bgr8", 64, 32, padding=5)}
    flags = "--tracking --threshold 0.6 --overlay box --ros-args -r camera:=/reliable"
    with robot.node(f"{DETECTNET} /wide wide camera {flags}"):
        heard = answers(robot, frames, "detections", "overlay")
        assert robot.ask("subscribers", "/wide") == [("BEST_EFFORT", "VOLATILE")]
        weak = answers(robot, {"/reliable": frame("rgb8", 64, 32, red=100)}, "detections")
        assert "read-only" in robot.ask("set", "/detectnet", "threshold", 0.2)
        assert robot.ask("parameters", "/detectnet")["threshold"] == 0.6
    for message, expected in [
        (heard["/wide/detections"], ("thing", 0.88, 32, 24, 32, 24, 0, "1")),
        (heard["/reliable/detections"], ("thing", 0.88, 16, 32, 16, 32, 0, "1")),
        (weak["/reliable/detections"], ("thing", 0.49, 16, 32, 16, 32, 0, "1")),
    ]:
        assert list(objects(robot, message)) == [pytest.approx(expected, abs=0.015)]
    picture = pixels(heard["/reliable/overlay"])
    assert picture[-1, [0, -1]].tolist() == [RED, BLUE] and picture[32, 16].tolist() != BLUE


@ON_EACH_LAYOUT
def test_classification(robot):
    flags = "--model cls.onnx --labels rgb.txt --mean 0 --std 255 --top-k 0 --backend cpu"
    with robot.node(f"imagenet {flags} --class-id number"):
        heard = answers(robot, {"/image": frame()}, "classification", "overlay")
        topics = robot.ask("topics_of", "imagenet")
    is_foxy = robot.layout == "foxy"
    assert topics["/image/classification"] == "vision_msgs/msg/Classification" + "2D" * is_foxy
    assert ("/image/label_info" in topics) != is_foxy
    results = heard["/image/classification"]["results"]
    best = {result["id" if is_foxy else "class_id"]: result["score"] for result in results}
    assert list(best) == ["2", "0"] and best == pytest.approx({"2": 0.75, "0": 0.25})
    assert pixels(heard["/image/overlay"])[-1, -1].tolist() == BLUE


def test_class_maps_from_each_encoding_through_the_kernels(robot, scene, use_standin):
    use_standin("8.5")  # the node inherits it
    inherited = {name: value for name, value in os.environ.items() if "STANDIN" in name}
    inherited["PYTHONPATH"] = robot.variables["PYTHONPATH"] + ":" + os.environ["PYTHONPATH"]
    (scene / "colors.txt").write_text("10 20 30\n0 0 0\n40 50 60\n")
    forms = [
        ("rgb8", 120, 160),
        ("nv12", 64, 32, 8),
        ("yuv422_yuy2", 48, 64, 2),
        ("yuv422", 24, 32),
    ]
    frames = {f"/{form[0]}": frame(*form) for form in forms}
    flags = "--size 32x16 --colors colors.txt --alpha 255 --backend tensorrt"
    with robot.node(f"{SEGNET} {' '.join(frames)} {flags}", **inherited) as node:
        heard = answers(robot, frames, "classes", "overlay")
        labels = robot.exchange({}, ["/nv12/label_info"])["/nv12/label_info"]  # sent long ago
        engine = statuses(robot.exchange({}, ["/diagnostics"]))["segnet: engine"][2]
        assert robot.ask("set", "/segnet", "alpha", 0) == ""
        bare = answers(robot, {f"/{form[0]}": frame(*form) for form in forms}, "overlay")
    for message in bare.values():
        assert np.allclose(pixels(message)[0, [0, -1]], [RED, BLUE], atol=2)
    assert "kernels are unavailable" not in node.log()
    for topic, sent in frames.items():
        classes = pixels(heard[f"{topic}/classes"])
        assert classes.shape == (sent["height"], sent["width"], 1)
        assert classes[-1, [0, -1], 0].tolist() == [0, 2]
        assert pixels(heard[f"{topic}/overlay"])[0, [0, -1]].tolist() == [
            [10, 20, 30],
            [40, 50, 60],
        ]
    named = [(entry["class_id"], entry["class_name"]) for entry in labels["class_map"]]
    assert named == [(0, "red"), (1, "green"), (2, "blue")]
    assert engine["1x3x24x32 graph"] == engine["1x3x32x16 graph"] == "True"


def test_masks_and_oriented_boxes(robot, scene):
    (scene / "shapes.py").write_text(SHAPES)
    with robot.node("detectnet --model cls.onnx --labels rgb.txt --decoder shapes.py:decode"):
        heard = answers(robot, {"/image": frame("nv12")}, "detections", "instances", "keypoints")
    rising = round(math.atan2(3, 4), 2)
    assert list(objects(robot, heard["/image/detections"])) == [
        ("green", 0.9, 17.5, 18, 20, 5, rising, ""),
        ("red", 0.8, 32, 24, 64, 48, 0, ""),
    ]
    assert pixels(heard["/image/instances"])[..., 0].tolist() == [[1] * 32 + [2] * 32] * 48
    assert heard["/image/keypoints"]["height"] == 0


def test_frames_far_larger_than_a_sockets_buffer_come_reliably(robot):
    with robot.node(f"{DETECTNET} /reliable --reliable") as node:
        heard = answers(robot, {"/reliable": frame("nv12", 720, 1280)}, "detections")
        assert robot.ask("subscribers", "/reliable") == [("RELIABLE", "VOLATILE")]
        node.send_signal(signal.SIGINT)
        assert node.wait(120) == 0
    (found,) = objects(robot, heard["/reliable/detections"])
    assert found[2:6] == (640, 360, 640, 360)


def test_poses(robot, scene):
    points = np.c_[np.linspace(0.1, 0.6, 17), np.linspace(0.2, 0.8, 17), np.full(17, 0.4)]
    planted(scene, (64, 64), {"keypoints": points[None, None].astype("f")})
    with robot.node("posenet --model planted.onnx --backend cpu"):
        heard = answers(robot, {"/image": frame(height=64)}, "detections", "keypoints", "overlay")
    assert [found[0] for found in objects(robot, heard["/image/detections"])] == ["person"]
    assert np.allclose(pixels(heard["/image/keypoints"]), [points[:, [1, 0, 2]] * (64, 64, 1)])
    assert pixels(heard["/image/overlay"])[38, 51].tolist() == [255, 64, 255]


def test_depth_and_diagnostics_beside_faulty_cameras(robot):
    frames = {"/good": frame(), "/odd": frame("16UC1\x1b"), "/cut": {**frame(), "data": b"123"}}
    flags = "--model depth.onnx --mean 0 --std 1 --limits 0,255 --backend cpu"
    with robot.node(f"depthnet /good /odd /cut /dead {flags}") as node:
        heard = answers(robot, {"/good": frames["/good"]}, "depth", "overlay")

        def levels_are(*levels):
            return lambda heard: [s[0] for s in statuses(heard).values()] == list(levels)

        found = statuses(robot.exchange(frames, ["/diagnostics"], levels_are(0, 0, 2, 2, 1)))
        frames = {"/good": frame(), "/dead": frame(), "/good/overlay": frame()}  # a rival publisher
        robot.exchange(frames, ["/diagnostics"], lambda heard: "remap" in str(heard))
        assert answers(robot, {"/odd": frame()}, "depth")["/odd/depth"]["encoding"] == "32FC1"
    assert pixels(heard["/good/depth"])[..., 0].tolist() == [[255] * 16 + [0] * 48] * 48
    yellow, black = pixels(heard["/good/overlay"])[0, [0, -1], 1]
    assert yellow > 250 and black < 5
    engine, good = found["depthnet: engine"][2], found["depthnet: /good"][2]
    assert int(engine["hits"]) >= int(good["frames"]) > 0 == int(good["skipped"])
    assert float(engine["1x3x48x64 p50_ms"]) > 0
    assert "encoding is '16UC1\\x1b'" in found["depthnet: /odd"][1]
    assert node.log().count("/cut: Skipping frames. The image has 3 bytes") == 1
    assert "/dead: No frame has come for 5 s. Nothing publishes" in node.log()


def test_parameters(robot, scene):
    def found():
        heard = answers(robot, {"/front": frame()}, "detections")
        return [one[0] for one in objects(robot, heard["/front/detections"])]

    def write(**values):
        (scene / "p.yaml").write_text(yaml.dump({"/**": {"ros__parameters": values}}))

    given = {"model": "det.onnx", "labels": "ssd.txt", "topics": ["/front"], "size": ["48x64"]}
    given.update(mean=[127, 127, 127], std=128, backend="cpu", no_graphs=True, tracking=False)
    write(**given, treshold=0.1)
    line = "detectnet --ros-args --params-file p.yaml -p threshold:=0.95"
    with robot.node(f"{line} -- --tracking --threshold 0.2") as node:
        assert found() == []
        assert "from 0 to 1" in robot.ask("set", "/detectnet", "threshold", 2)
        assert "not a list of box" in robot.ask("set", "/detectnet", "overlay", "boxs")
        assert "takes text or numbers" in robot.ask("set", "/detectnet", "alpha", True)
        assert "read-only" in robot.ask("set", "/detectnet", "model", "other.onnx")
        assert found() == []
        assert robot.ask("set", "/detectnet", "threshold", 0.5) == ""
        assert robot.ask("set", "/detectnet", "use_sim_time", True) == ""
        assert found() == ["thing"]
        info = "/front/label_info"
        robot.exchange({}, [info], lambda heard: heard[info]["threshold"] == 0.5)
        dumped = robot.ask("parameters", "/detectnet")
    assert "'treshold', which this task does not have. Did you mean threshold?" in node.log()
    assert dumped.items() >= {**given, "std": [128], "threshold": 0.5}.items()
    write(**dumped)
    with robot.node("detectnet --ros-args --params-file p.yaml") as node:
        assert found() == ["thing"]
        assert robot.ask("parameters", "/detectnet") == dumped
    assert "Ignoring" not in node.log()


@pytest.mark.parametrize(
    "line, message",
    [
        ("segnet unet.onnx /a", "'unet.onnx' is no ROS topic name"),
        ("segnet --ros-args --bogus", "ROS 2 cannot start"),
        ("segnet --ros-args --params-file absent.yaml", "absent.yaml"),
        ("segnet --ros-args -p backend:=gpu", "parameter backend is 'gpu', but it takes one of"),
        ("segnet --ros-args -p fp16:=1", "parameter fp16 is 1, but it takes true or false"),
        (f"{DETECTNET} --tracking --input-rate 0", "rate is 0.0"),
    ],
)
def test_mistakes(robot, line, message):
    with robot.started(line) as node:
        assert node.wait(120) == 2
    assert message in node.log() and "Traceback" not in node.log()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_it_while_the_model_opens(robot, scene, number):
    (scene / "slow.py").write_text("import time\nprint('opening', flush=True)\ntime.sleep(999)")
    with robot.started(f"{DETECTNET} --decoder slow.py:decode") as node:
        wait_for_log(node, "opening")
        node.send_signal(number)
        assert (node.wait(120), node.log()) == (0, "opening\n")


def test_a_gpu_failure_ends_it_for_a_restart(robot, scene):
    (scene / "failing.py").write_text(
        "import os, trtrun\n"
        "def decode(outputs, size):\n"
        "    if os.path.exists('fail'): raise trtrun.DeviceError('the GPU is gone')\n"
        "    return [], [], []\n"
    )
    with robot.started(f"{DETECTNET} --decoder failing.py:decode") as node:
        assert answers(robot, {"/image": frame()}, "detections")
        (scene / "fail").touch()
        while node.poll() is None:
            robot.ask("send", {"/image": frame()})
            time.sleep(0.05)
    assert node.returncode == 2 and "error: the GPU is gone" in node.log()


def test_the_launch_files_command_line(robot, scene, monkeypatch):
    """`launch` has no wheel, so its four classes only keep their arguments here."""
    actions = SimpleNamespace(
        DeclareLaunchArgument=lambda name, default_value, description: (name, default_value),
        OpaqueFunction=lambda function: function,
        ExecuteProcess=lambda cmd, **options: cmd,
    )
    monkeypatch.setitem(sys.modules, "launch", SimpleNamespace(LaunchDescription=list))
    monkeypatch.setitem(sys.modules, "launch.actions", actions)
    launch_file = runpy.run_path(str(ROOT / "samples/ros2_launch.py"))
    *arguments, start = launch_file["generate_launch_description"]()
    assert start(SimpleNamespace(launch_configurations=dict(arguments))) == [
        ["trtrun", "ros2", "detectnet"]
    ]
    (scene / "det.onnx").rename("my det.onnx")
    (scene / "my p.yaml").write_text("/rover/eyes: {ros__parameters: {labels: ssd.txt}}")
    given = {"model": "my det.onnx", "params_file": "my p.yaml", "image": "left"}
    given.update(name="eyes", namespace="rover")
    (command,) = start(SimpleNamespace(launch_configurations={**dict(arguments), **given}))
    with robot.node(command[2:]):
        heard = answers(robot, {"/rover/left": frame()}, "detections")
    assert [found[0] for found in objects(robot, heard["/rover/left/detections"])] == ["thing"]
