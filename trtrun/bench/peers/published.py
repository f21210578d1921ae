"""The frames per second that jetson-inference publishes for its FCN-ResNet18 networks."""

from typing import NamedTuple

CONDITIONS = "fp16, JetPack 4.2.1, nvpmodel 0"  # from the README of dusty-nv/jetson-inference


class Published(NamedTuple):
    nano_fps: int
    xavier_fps: int


FCN_RESNET18 = {
    f"fcn-resnet18-{name}": Published(nano, xavier)
    for name, nano, xavier in (
        ("cityscapes-512x256", 48, 480),
        ("cityscapes-1024x512", 12, 175),
        ("cityscapes-2048x1024", 3, 47),
        ("deepscene-576x320", 26, 360),
        ("deepscene-864x480", 14, 190),
        ("mhp-512x320", 34, 370),
        ("mhp-640x360", 23, 325),
        ("voc-320x320", 45, 508),
        ("voc-512x320", 34, 375),
        ("sun-512x400", 28, 340),
        ("sun-640x512", 17, 224),
    )
}
