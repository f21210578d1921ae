"""Run a vision task as a ROS 2 node."""

import argparse
from typing import Any, Dict, List, Tuple

from trtrun.cli import depthnet, detectnet, detector_flags, imagenet, posenet, segnet, vision_flags
from trtrun.errors import Error

_COMMANDS: Dict[str, Any] = {
    "detectnet": detectnet,
    "posenet": posenet,
    "segnet": segnet,
    "depthnet": depthnet,
    "imagenet": imagenet,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", choices=list(_COMMANDS), help="with --help, shows its flags")
    parser.add_argument(
        "topics",
        nargs="*",
        default=["image"],
        metavar="TOPIC",
        help="a sensor_msgs/Image topic (default: image)",
    )
    parser.epilog = "--ros-args works as for any node. Each flag is also a parameter, with _ for -."


def prepare_argv(parser: argparse.ArgumentParser, argv: List[str]) -> List[str]:
    """Add the flags of the task that `argv` names, and set ROS's own arguments aside."""
    words, ros_args = _split(argv)
    task = next((word for word in words if word in _COMMANDS), None)
    if task:
        _add_task_flags(parser, task)
    parser.set_defaults(parser=parser, ros_args=ros_args)
    return vision_flags.prepare_argv(parser, words)


def run(args: argparse.Namespace) -> int:
    try:
        from trtrun.ros.node import serve
    except ImportError as error:
        raise Error(
            f"ROS 2 cannot be loaded: {error}. Install ros-DISTRO-vision-msgs and "
            "ros-DISTRO-diagnostic-msgs, source /opt/ros/DISTRO/setup.bash, and run trtrun in an "
            "environment made from the system's Python."
        ) from error
    serve(args.parser, args, args.ros_args, _COMMANDS[args.task].network_options)
    return 0


def _split(argv: List[str]) -> Tuple[List[str], List[str]]:
    """Our words, and ROS's: those from each --ros-args up to -- or the end."""
    words: List[str] = []
    ros_args: List[str] = []
    is_ours = True
    for word in argv:
        is_ours = is_ours and word != "--ros-args"
        (words if is_ours else ros_args).append(word)
        is_ours = is_ours or word == "--"
    return words, ros_args


def _add_task_flags(parser: argparse.ArgumentParser, task: str) -> None:
    _COMMANDS[task].add_network_arguments(parser)
    add = parser.add_argument_group("node").add_argument
    add("--reliable", action="store_true", help="have lost parts of a frame sent again")
    if task in ("detectnet", "posenet", "imagenet"):
        add(
            "--class-id",
            choices=("label", "number"),
            default="label",
            help="what a result's class_id holds (label)",
        )
    if task in ("detectnet", "posenet"):
        detector_flags.add_tracking_flag(parser)
        add(
            "--input-rate",
            type=float,
            default=30.0,
            metavar="FPS",
            help="for --tracking: how many of a topic's frames are answered each second (30)",
        )
