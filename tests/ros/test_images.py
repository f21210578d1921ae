"""The YUV encodings. tests/samples/test_ros_messages.py has the others."""

from types import SimpleNamespace as Message

import pytest

from trtrun.errors import InputError
from trtrun.ros.images import to_array

YUY2 = [[[0, 1], [2, 3]], [[5, 6], [7, 8]]]
UYVY = [[[1, 0], [3, 2]], [[6, 5], [8, 7]]]


def image(encoding, step, size, height=2):
    return Message(encoding=encoding, height=height, width=2, step=step, data=bytes(range(size)))


@pytest.mark.parametrize(
    "message, pixel_format, pixels",
    [
        (image("yuv422_yuy2", 5, 10), "yuy2", YUY2),
        (image("yuyv", 5, 10), "yuy2", YUY2),
        (image("yuv422", 5, 10), "yuy2", UYVY),
        (image("uyvy", 5, 10), "yuy2", UYVY),
        (image("nv12", 2, 6), "nv12", [[0, 1], [2, 3], [4, 5]]),
        (image("nv12", 3, 9), "nv12", [[0, 1], [3, 4], [6, 7]]),
        (image("nv12", 3, 6), "nv12", [[0, 1], [2, 3], [4, 5]]),  # a step for both planes
    ],
)
def test_yuv_rows_lose_their_padding(message, pixel_format, pixels):
    array, found = to_array(message)
    assert (array.tolist(), found) == (pixels, pixel_format)


@pytest.mark.parametrize(
    "message",
    [
        image("nv12", 2, 4),  # the luma alone
        image("nv12", 2, 6, height=3),  # a height that counts the chroma's rows
        image("nv12", 4, 8),
        image("yuyv", 2, 4),
    ],
)
def test_yuv_that_does_not_add_up_is_refused(message):
    with pytest.raises(InputError, match="does not fit"):
        to_array(message)
