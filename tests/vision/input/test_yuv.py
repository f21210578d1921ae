"""YUV frames give what their RGB pictures give, by the kernels and on the host."""

import contextlib

import cv2
import numpy as np
import pytest

from tests.vision.helpers import RAW, Spy, brightest, echo, noise, open_net
from tests.vision.input.test_camera_frames import ForeignImage
from trtrun.errors import InputError
from trtrun.media.yuv import Colorimetry, YuvImage
from trtrun.vision import Network, SegNet
from trtrun.vision.input.frames import read_frame

CODES = {
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuy2": cv2.COLOR_YUV2RGB_YUY2,
}
DIMS = [1, 3, 12, 20]


def buffer(layout, height, width, padding=0):
    """Noise in OpenCV's layout, and the picture that OpenCV makes of it."""
    if layout == "yuy2":
        array = noise(height, width + padding, 2)[:, :width]
    else:
        array = noise(height * 3 // 2, width + padding, 1)[:, :width, 0]
    return array, cv2.cvtColor(np.ascontiguousarray(array), CODES[layout])


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(float) - expected).max() <= 1


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_each_layout_gives_opencvs_picture(backend, tmp_path, channels):
    spy = Spy(echo(tmp_path, DIMS), backend, channels=channels, resize="letterbox", **RAW)
    with spy.net:
        for layout in CODES:
            # Enlarged, as it is, and so reduced that only some rows are uploaded.
            for height, width, padding in (2, 2, 0), (6, 10, 3), (12, 20, 0), (90, 854, 2):
                array, rgb = buffer(layout, height, width, padding)
                assert_close(spy(array, pixel_format=layout), spy(rgb))
                assert_close(spy.net.overlay(array, [], pixel_format=layout), rgb)


@pytest.mark.parametrize(
    "suffix, bars",
    [  # red, green, blue and white, as each standard's colour bars have them
        ("", [(81, 90, 240), (145, 54, 34), (41, 240, 110), (235, 128, 128)]),
        ("-bt709", [(63, 102, 240), (173, 42, 26), (32, 240, 118), (235, 128, 128)]),
        ("-bt2020", [(74, 97, 240), (164, 47, 25), (29, 240, 119), (235, 128, 128)]),
        ("-full", [(76, 85, 255), (150, 44, 21), (29, 255, 107), (255, 128, 128)]),
        ("-bt709-full", [(54, 99, 255), (182, 30, 12), (18, 255, 116), (255, 128, 128)]),
    ],
)
def test_matrix_and_range(backend, tmp_path, suffix, bars):
    spy = Spy(echo(tmp_path, DIMS), backend, **RAW)
    with spy.net:
        for (y, u, v), color in zip(bars, [*np.eye(3), np.ones(3)]):
            seen = spy(np.uint8([[y, y], [y, y], [u, v]]), pixel_format="nv12" + suffix)
            assert np.abs(seen[:, 0, 0] - 255 * color).max() <= 2


@pytest.mark.parametrize("layout", CODES)
def test_the_host_and_the_kernel_agree_on_bt709(backend, tmp_path, layout):
    array, name = buffer(layout, 300, 20, 2)[0], layout + "-bt709"
    with open_net(Network, echo(tmp_path, [1, 3, 300, 20]), backend, **RAW) as net:
        seen = net.run(array, pixel_format=name)["y"][0].transpose(1, 2, 0)
    assert_close(seen, read_frame(array, name).to_rgb())


def test_crops_that_split_a_chroma_sample(backend, tmp_path):
    boxes = [(3, 5, 20, 18), (7, 7, 8, 8), (10, 6, 41, 29)]
    with open_net(Network, echo(tmp_path, DIMS), backend, **RAW) as net:
        for layout in CODES:
            array, rgb = buffer(layout, 30, 44, 4)
            found = net.run(array, boxes=boxes, pixel_format=layout)
            for actual, expected in zip(found, net.run(rgb, boxes=boxes)):
                assert_close(actual["y"], expected["y"])


def test_a_decoders_frame_may_have_odd_sides(backend, tmp_path):
    packed, rgb = buffer("yuy2", 8, 12)
    planar, other = buffer("nv12", 8, 12)
    planes = [planar[:7, :11, None], planar[8:].reshape(4, 6, 2)]
    with open_net(Network, echo(tmp_path, DIMS), backend, **RAW) as net:
        for image, picture in (
            (YuvImage("yuy2", [packed[:7]], (7, 11), Colorimetry()), rgb[:7, :11]),
            (YuvImage("nv12", planes, (7, 11), Colorimetry()), other[:7, :11]),
        ):
            assert_close(image.to_rgb(), picture)
            assert_close(net.run(image)["y"], net.run(picture)["y"])
            corner = [(5, 3, 11, 7)]
            found, expected = net.run(image, boxes=corner), net.run(picture, boxes=corner)
            assert_close(found[0]["y"], expected[0]["y"])


def test_a_segmentation_keeps_its_yuv_frames_picture(backend, tmp_path):
    options = {"sizes": [(16, 24)], "max_batch": 2, **RAW}
    with open_net(SegNet, brightest(tmp_path), backend, **options) as net:
        pairs = [buffer("nv12", 32, 48), buffer("nv12", 20, 30, 2)]
        results = net.segment([array for array, _ in pairs], pixel_format="nv12")
        for result, (array, rgb) in zip(results, pairs):
            array[...] = 0
            assert_close(result.overlay(alpha=0), rgb)


@pytest.mark.parametrize("padding", [0, 4])
def test_yuv_on_the_device(backend, tmp_path, padding):
    if backend.name == "cpu":
        pytest.skip("the CPU back end has no device")
    spy = Spy(echo(tmp_path, DIMS), backend, **RAW)
    with spy.net, contextlib.ExitStack() as stack:
        for layout in CODES:
            array, rgb = buffer(layout, 30, 44)
            array = array.reshape(len(array), 44, -1)
            image = ForeignImage(np.pad(array, ((0, 0), (0, padding), (0, 0)), "constant"), stack)
            image.__cuda_array_interface__["shape"] = array.shape
            assert_close(spy(image, pixel_format=layout), spy(rgb))


@pytest.mark.parametrize(
    "shape, dtype, name, cause",
    [
        ((8, 4), "u1", "nv12", r"height \* 3 / 2"),
        ((6, 5), "u1", "i420", "even height and width"),
        ((6, 4, 3), "u1", "nv12", "nv12 pixels are"),
        ((6, 5, 2), "u1", "yuy2", "even width"),
        ((6, 4), "f4", "nv12", "takes uint8"),
        ((0, 4), "u1", "nv12", "each side takes"),
        ((6, 4), "u1", "nv12-709", "-bt709"),
        ((6, 4, 2), "u1", None, "pixel_format='yuy2'"),
    ],
)
def test_a_wrong_buffer_is_refused(shape, dtype, name, cause):
    with pytest.raises(InputError, match=cause):
        read_frame(np.zeros(shape, dtype), name)
