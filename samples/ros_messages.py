"""sensor_msgs/Image to and from NumPy, and a newest-frame mailbox.

Nothing here imports rospy or cv_bridge: message classes are passed in, so ROS 2 can use it too.
"""

import collections
import copy
import json
import threading
from typing import Any, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import InputError

# ROS encoding: (trtrun's pixel format, channels)
ENCODINGS = {
    "rgb8": ("rgb", 3),
    "bgr8": ("bgr", 3),
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "mono8": ("gray", 1),
}


def to_array(message: Any) -> Tuple[np.ndarray, str]:
    """A view of an Image's pixels without the padding of its rows, and their pixel format."""
    if message.encoding not in ENCODINGS:
        raise InputError(
            f"The image's encoding is {message.encoding!r}, but this node takes "
            f"{', '.join(ENCODINGS)}. image_proc converts the others."
        )
    pixel_format, channels = ENCODINGS[message.encoding]
    height, width, step = message.height, message.width, message.step
    if not height or not 0 < width * channels <= step or len(message.data) != height * step:
        raise InputError(
            f"The image has {len(message.data)} bytes, which does not fit its {height} rows of "
            f"{width} {message.encoding} pixels with a step of {step}."
        )
    rows = np.frombuffer(message.data, np.uint8).reshape(height, step)[:, : width * channels]
    return (rows if channels == 1 else rows.reshape(height, width, channels)), pixel_format


def picture_message(image_type: Any, picture: np.ndarray, header: Any) -> Any:
    return _image_message(image_type, picture, "rgb8", header)


def classes_message(image_type: Any, classes: np.ndarray, class_count: int, header: Any) -> Any:
    """Each pixel's class id: mono8, or mono16 for a model with more than 256 classes."""
    if class_count <= 256:
        return _image_message(image_type, classes.astype(np.uint8), "mono8", header)
    return _image_message(image_type, classes.astype("<u2"), "mono16", header)


def detections_message(string_type: Any, detections: Sequence[Any], header: Any) -> Any:
    """JSON in a std_msgs/String, because vision_msgs differs from one ROS release to the next."""
    stamp = header.stamp
    secs, nsecs = (
        (stamp.secs, stamp.nsecs) if hasattr(stamp, "secs") else (stamp.sec, stamp.nanosec)
    )
    content = {
        "version": 1,
        "header": {"stamp": {"secs": secs, "nsecs": nsecs}, "frame_id": header.frame_id},
        "detections": [detection._asdict() for detection in detections],
    }
    return string_type(data=json.dumps(content))


def _image_message(image_type: Any, pixels: np.ndarray, encoding: str, header: Any) -> Any:
    return image_type(
        header=copy.copy(header),  # rospy writes its own seq into the header that it sends
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=pixels.tobytes(),
    )


class NewestMessages:
    """Keeps each topic's newest message. Topics take turns, so a fast one starves no other."""

    def __init__(self) -> None:
        self._waiting: "collections.OrderedDict[str, Any]" = collections.OrderedDict()
        self._arrived = threading.Condition()

    def put(self, message: Any, topic: str) -> None:
        with self._arrived:
            self._waiting[topic] = message  # a topic that is already waiting keeps its place
            self._arrived.notify()

    def take(self, timeout: float) -> Optional[Tuple[str, Any]]:
        with self._arrived:
            if self._arrived.wait_for(lambda: self._waiting, timeout):
                return self._waiting.popitem(last=False)
        return None
