#!/usr/bin/env python3
"""A ROS 1 node that segments, or detects objects in, any number of image topics with one Engine.

ros_node.py segnet /front/image_raw /rear/image_raw --model unet.onnx --size 288x512 --size 512x288

For each TOPIC it publishes TOPIC/classes or TOPIC/detections, and TOPIC/overlay.
"""

import argparse
import sys
from types import SimpleNamespace
from typing import Any

import ros_messages
import rospy
from rosgraph.names import is_legal_name
from sensor_msgs.msg import Image
from std_msgs.msg import String

from trtrun.cli import detectnet, segnet
from trtrun.cli.main import run_command
from trtrun.errors import InputError, ShapeError
from trtrun.vision import DetectNet, SegNet

# With rospy's default of 64 KiB, frames queue up in the socket whatever queue_size says.
RECEIVE_BUFFER_BYTES = 1 << 26


class Segmenter:
    command: Any = segnet
    result_name, result_type = "classes", Image

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.net = SegNet(**segnet.network_options(args))

    def publish(self, message: Image, results: Any, overlays: Any) -> None:
        image, pixel_format = ros_messages.to_array(message)
        result = self.net.segment(image, pixel_format=pixel_format)
        count = len(self.net.labels)
        results.publish(ros_messages.classes_message(Image, result.classes, count, message.header))
        if overlays.get_num_connections():
            picture = result.overlay(self.args.alpha, self.args.filter_mode)
            overlays.publish(ros_messages.picture_message(Image, picture, message.header))


class Detector:
    command: Any = detectnet
    result_name, result_type = "detections", String

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.net = DetectNet(**detectnet.network_options(args))

    def publish(self, message: Image, results: Any, overlays: Any) -> None:
        image, pixel_format = ros_messages.to_array(message)
        found = self.net.detect(image, pixel_format=pixel_format)
        results.publish(ros_messages.detections_message(String, found, message.header))
        if overlays.get_num_connections():
            style = (self.args.overlay, self.args.alpha)
            picture = self.net.overlay(image, found, *style, pixel_format=pixel_format)
            overlays.publish(ros_messages.picture_message(Image, picture, message.header))


def serve(worker: Any, args: argparse.Namespace) -> int:
    with worker.net:
        worker.net.warmup()
        rospy.init_node("trtrun")
        mailbox = ros_messages.NewestMessages()
        publishers = {}
        for topic in {rospy.resolve_name(name) for name in args.topics}:
            publishers[topic] = (
                rospy.Publisher(f"{topic}/{worker.result_name}", worker.result_type, queue_size=1),
                rospy.Publisher(f"{topic}/overlay", Image, queue_size=1),
            )
            rospy.Subscriber(
                topic, Image, mailbox.put, topic, queue_size=1, buff_size=RECEIVE_BUFFER_BYTES
            )
        while not rospy.is_shutdown():
            taken = mailbox.take(timeout=0.2)
            if taken is None:
                continue
            topic, message = taken
            try:
                worker.publish(message, *publishers[topic])
            except (InputError, ShapeError) as error:  # one bad camera must not stop the others
                rospy.logwarn_throttle(5, f"Skipping a frame of {topic}: {error}")
            except rospy.ROSException:
                if not rospy.is_shutdown():  # else the topics closed during this frame
                    raise
    return 0


def topic_name(text: str) -> str:
    """rospy would only log a bad name, and then wait for frames that cannot come."""
    if not text.strip("/~") or not is_legal_name(text):
        raise argparse.ArgumentTypeError(f"'{text}' is no ROS topic name, such as /front/image_raw")
    return text


def main() -> int:
    words = rospy.myargv()[1:]
    kinds: Any = {"segnet": Segmenter, "detectnet": Detector}
    if not words or words[0] not in kinds:
        asked = words[:1] in (["-h"], ["--help"])
        usage = f"usage: ros_node.py {{segnet,detectnet}} TOPIC... [FLAGS | --help]\n\n{__doc__}"
        print(usage, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    kind = kinds[words[0]]

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "topics", nargs="+", type=topic_name, metavar="TOPIC", help="a sensor_msgs/Image topic"
        )
        kind.command.add_network_arguments(parser)

    node = SimpleNamespace(
        __doc__=__doc__,
        add_arguments=add_arguments,
        prepare_argv=kind.command.prepare_argv,
        run=lambda args: serve(kind(args), args),
    )
    return run_command(node, words[1:], f"ros_node.py {words[0]}")


if __name__ == "__main__":
    sys.exit(main())
