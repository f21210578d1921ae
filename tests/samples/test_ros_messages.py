import json
from types import SimpleNamespace as Message

import numpy as np
import pytest

from samples import ros_messages
from trtrun.errors import InputError
from trtrun.vision import Detection

HEADER = Message(stamp=Message(sec=3, nanosec=4), frame_id="front")  # as ROS 2 spells it


def image(encoding="bgr8", height=2, width=2, step=8, data=bytes(range(16))):
    return Message(encoding=encoding, height=height, width=width, step=step, data=data)


@pytest.mark.parametrize(
    "encoding, pixel_format, pixels",
    [
        ("bgr8", "bgr", [[[0, 1, 2], [3, 4, 5]], [[8, 9, 10], [11, 12, 13]]]),
        ("mono8", "gray", [[0, 1], [8, 9]]),
    ],
)
def test_the_padding_of_rows_is_left_out(encoding, pixel_format, pixels):
    array, found = ros_messages.to_array(image(encoding))
    assert (array.tolist(), found) == (pixels, pixel_format)


@pytest.mark.parametrize(
    "wrong", [{"encoding": "16UC1"}, {"width": 3}, {"data": bytes(15)}, {"height": 0, "data": b""}]
)
def test_an_image_that_does_not_add_up_is_refused(wrong):
    with pytest.raises(InputError, match=r"does not fit|takes rgb8"):
        ros_messages.to_array(image(**wrong))


def test_class_ids_past_255_survive():
    message = ros_messages.classes_message(Message, np.uint16([[1, 300]]), 301, HEADER)
    assert (message.encoding, message.step, message.data) == ("mono16", 4, b"\1\0\x2c\1")
    assert message.header == HEADER
    assert message.header is not HEADER


def test_version_1_of_the_detections():
    message = ros_messages.detections_message(Message, [Detection(0, "a", 0.5, 1, 2, 3, 4)], HEADER)
    assert json.loads(message.data) == json.loads("""
        {"version": 1, "header": {"stamp": {"secs": 3, "nsecs": 4}, "frame_id": "front"},
         "detections": [{"class_id": 0, "label": "a", "score": 0.5,
                         "left": 1, "top": 2, "right": 3, "bottom": 4}]}""")


def test_the_newest_message_wins_and_topics_take_turns():
    mailbox = ros_messages.NewestMessages()
    for message, topic in [(1, "fast"), (2, "slow"), (3, "fast")]:
        mailbox.put(message, topic)
    assert mailbox.take(0) == ("fast", 3)
    mailbox.put(4, "fast")
    assert [mailbox.take(0) for _ in range(3)] == [("slow", 2), ("fast", 4), None]
