"""sensor_msgs/Image to and from NumPy, for ROS 1 and ROS 2. Message classes are passed in."""

import copy
from typing import Any, Tuple

import numpy as np

from trtrun.errors import InputError

# ROS encoding: (trtrun's pixel format, the bytes that a pixel takes in a row)
ENCODINGS = {
    "rgb8": ("rgb", 3),
    "bgr8": ("bgr", 3),
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "mono8": ("gray", 1),
    "nv12": ("nv12", 1),
    **dict.fromkeys(("yuv422_yuy2", "yuyv", "yuv422", "uyvy"), ("yuy2", 2)),
}
_CHROMA_FIRST = ("yuv422", "uyvy")


def to_array(message: Any) -> Tuple[np.ndarray, str]:
    """An Image's pixels without the padding of its rows, and their pixel format."""
    if message.encoding not in ENCODINGS:
        raise InputError(
            f"The image's encoding is {message.encoding!r:.100}, but this node takes "
            f"{', '.join(ENCODINGS)}. image_proc converts the others."
        )
    pixel_format, channels = ENCODINGS[message.encoding]
    height, width, step, size = message.height, message.width, message.step, len(message.data)
    count, stride = height, step
    if pixel_format == "nv12":
        count = 0 if height % 2 else height * 3 // 2  # the chroma's rows follow the luma's
        if size == height * step:  # the sender keeps Image's rule, so its step covers both planes
            stride = step * 2 // 3
    if not count or not 0 < width * channels <= stride or size != count * stride:
        raise InputError(
            f"The image has {size} bytes, which does not fit its {height} rows of "
            f"{width} {message.encoding} pixels with a step of {step}."
        )
    rows = np.frombuffer(message.data, np.uint8).reshape(count, stride)[:, : width * channels]
    if message.encoding in _CHROMA_FIRST:
        rows = np.ascontiguousarray(rows).view(np.uint16).byteswap().view(np.uint8)
    return (rows if channels == 1 else rows.reshape(height, width, channels)), pixel_format


def picture_message(image_type: Any, picture: np.ndarray, header: Any) -> Any:
    return image_message(image_type, picture, "rgb8", header)


def classes_message(image_type: Any, classes: np.ndarray, class_count: int, header: Any) -> Any:
    """Each pixel's class id: mono8, or mono16 for a model with more than 256 classes."""
    if class_count <= 256:
        return image_message(image_type, classes.astype(np.uint8), "mono8", header)
    return image_message(image_type, classes.astype("<u2"), "mono16", header)


def image_message(image_type: Any, pixels: np.ndarray, encoding: str, header: Any) -> Any:
    # rclpy's constructor takes the bytes whole. Assigned later, they are checked one by one.
    return image_type(
        header=copy.copy(header),  # rospy writes its own seq into the header that it sends
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=0,
        step=pixels[:1].nbytes,
        data=pixels.tobytes(),
    )
