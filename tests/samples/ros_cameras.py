"""Plays cameras to the node until each has had its answers, and prints those as JSON.

Every picture is red in its left quarter and blue in the rest, or plain white in mono8.
"""

import json
import sys
import time

import numpy as np
import rospy
from sensor_msgs.msg import Image
from std_msgs.msg import Header, String

CAMERAS = {
    "wide": ("rgb8", 48, 64, 0),
    "tall": ("bgr8", 64, 32, 5),
    "gray": ("mono8", 24, 32, 3),
    "nv12": ("nv12", 48, 64, 8),
    "uyvy": ("yuv422", 64, 32, 4),
}
answers = {}


def picture(name, encoding, height, width, padding):
    pixels = np.full((height, width, 3), (0, 0, 255), np.uint8)
    pixels[:, : width // 4] = (255, 0, 0)
    y, u, v = np.where(pixels[..., :1], np.uint8([81, 90, 240]), np.uint8([41, 240, 110])).T
    luma, chroma = y.T, np.dstack([u.T, v.T])[:, ::2].reshape(height, width)
    pixels = {
        "bgr8": pixels[..., ::-1],
        "mono8": pixels.max(axis=2),
        "nv12": np.vstack([luma, chroma[::2]]),
        "yuv422": np.dstack([chroma, luma]),
    }.get(encoding, pixels)
    rows = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (0, padding)), constant_values=77)
    header = Header(stamp=rospy.Time(height, width), frame_id=name)
    return Image(header, height, width, encoding, 0, rows.shape[1], rows.tobytes())


def keep(message, topic):
    if isinstance(message, String):
        answers[topic] = json.loads(message.data)
        return
    pixels = np.frombuffer(message.data, np.uint8).reshape(message.height, message.width, -1)
    answers[topic] = {
        "header": [message.header.frame_id, message.header.stamp.secs, message.header.stamp.nsecs],
        "format": [message.encoding, message.height, message.width],
        "corners": pixels[-1, [0, -1]].tolist(),
    }


result_name = sys.argv[1]
rospy.init_node("cameras", disable_rosout=True)
sent = [(rospy.Publisher("/depth", Image, queue_size=1), picture("depth", "16UC1", 2, 2, 0))]
for name, form in CAMERAS.items():
    sent.append((rospy.Publisher(f"/{name}", Image, queue_size=1), picture(name, *form)))
    for ending in (result_name, "overlay"):
        topic = f"/{name}/{ending}"
        rospy.Subscriber(topic, String if ending == "detections" else Image, keep, topic)
deadline = time.monotonic() + 120
bad_frames = 0
while (len(answers) < 2 * len(CAMERAS) or bad_frames < 5) and time.monotonic() < deadline:
    bad_frames += sent[0][0].get_num_connections()
    for publisher, message in sent:
        publisher.publish(message)
    time.sleep(0.05)
print(json.dumps(dict(answers)))
