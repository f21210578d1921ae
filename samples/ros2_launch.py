"""Starts `trtrun ros2`, and starts it again after a failure. It needs no ROS package.

ros2 launch samples/ros2_launch.py task:=detectnet image:=/front/image_raw model:=yolo11n.onnx
"""

from typing import Any, List

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction

# name: (what it is, the words that pass it on)
OPTIONAL = {
    "model": ("an ONNX file or a plan", ["--model={}"]),
    "image": ("the sensor_msgs/Image topic", ["--ros-args", "-r", "image:={}", "--"]),
    "params_file": ("YAML with any of the flags", ["--ros-args", "--params-file", "{}", "--"]),
    "name": ("the node's name; by default the task", ["--ros-args", "-r", "__node:={}", "--"]),
    "namespace": ("the node's namespace", ["--ros-args", "-r", "__ns:=/{}", "--"]),
}


def start(context: Any) -> List[Any]:
    given = dict(context.launch_configurations)
    given["namespace"] = given["namespace"].strip("/")
    command = ["trtrun", "ros2", given["task"]]
    for name, (_, words) in OPTIONAL.items():
        if given[name]:
            command += [word.format(given[name]) for word in words]
    return [ExecuteProcess(cmd=command, output="screen", respawn=True, respawn_delay=5.0)]


def generate_launch_description() -> Any:
    tasks = "detectnet, posenet, segnet, depthnet or imagenet"
    arguments = [DeclareLaunchArgument("task", default_value="detectnet", description=tasks)]
    for name, (description, _) in OPTIONAL.items():
        arguments.append(DeclareLaunchArgument(name, default_value="", description=description))
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
