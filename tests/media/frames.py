"""Plain red frames, whose level tells them apart after a trip through a file."""

import numpy as np

from trtrun.vision import VideoOutput


def red(level, height=48, width=64):
    return np.full((height, width, 3), (level, 0, 0), np.uint8)


def levels(source):
    """The red of each frame's middle, in tens, which lossy codecs keep."""
    return [round(int(frame[len(frame) // 2, frame.shape[1] // 2, 0]) / 10) for frame in source]


def write_video(path, count, **options):
    with VideoOutput(path, **options) as output:
        for index in range(count):
            output.render(red(10 * index + 20))
    return path
