"""The ROS 1 node's messages, and a newest-frame mailbox.

Nothing here imports rospy or cv_bridge: message classes are passed in.
"""

import collections
import json
import threading
from typing import Any, Optional, Sequence, Tuple

from trtrun.ros.images import ENCODINGS, classes_message, picture_message, to_array

__all__ = [
    "ENCODINGS",
    "NewestMessages",
    "classes_message",
    "detections_message",
    "picture_message",
    "to_array",
]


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
