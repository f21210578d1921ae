"""What `trtrun ros2` does before it needs ROS."""

import sys

import pytest

from trtrun.cli import ros2

VIDEO_ONLY = {"--visualize", "--stats", "--legend"}


def flags(run_cli, *command):
    code, out, _ = run_cli(*command, "--help")
    assert code == 0
    sections = [part for part in out.split("\n\n") if part.startswith(("network:", "tracking:"))]
    return {word.strip(",") for part in sections for word in part.split() if word[:2] == "--"}


@pytest.mark.parametrize("task", ros2._COMMANDS)
def test_a_task_has_its_commands_network_flags(task, run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    assert "--model" in flags(run_cli, task)
    assert flags(run_cli, "ros2", task) == flags(run_cli, task) - VIDEO_ONLY


@pytest.mark.parametrize(
    "line, message",
    [
        ("", "required: task"),
        ("/front/image_raw", "invalid choice"),
        ("segnet --treshold 1", "unrecognized flag --treshold"),
        ("detectnet --ros-args -p a:=1 -- --treshold 1", "Did you mean --threshold?"),
        ("detectnet /a --alpha 9 /b --ros-args -r a:=b", "source /opt/ros/DISTRO/setup.bash"),
    ],
)
def test_mistakes(line, message, run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.delitem(sys.modules, "trtrun.ros.node", raising=False)
    code, _, err = run_cli("ros2", *line.split())
    assert code == 2 and message in err
