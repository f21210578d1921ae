import cv2
import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.vision.helpers import RAW, noise, open_net, planted
from trtrun.vision import DepthNet

CPU = Backend("cpu")
CELLS = np.random.RandomState(0).rand(1, 8, 12).astype(np.float16).astype("f")
FRAME = noise(50, 111)


def depth_net(folder, outputs, backend=CPU, **options):
    return open_net(DepthNet, planted(folder, (32, 48), outputs), backend, **RAW, **options)


def test_values_are_at_the_images_size(backend, tmp_path):
    with depth_net(tmp_path, {"y": CELLS, "scale": np.float32([[2]])}, backend) as net:
        first, second = net.estimate([FRAME, noise(8, 12)])
    assert first.values.dtype == np.float32 and repr(first).startswith("<Depth 50x111: ")
    assert np.allclose(first.values, cv2.resize(CELLS[0], (111, 50)))
    assert np.array_equal(second.values, CELLS[0])


@pytest.mark.parametrize("output", [CELLS[None], CELLS[..., None].astype(np.float16)])
def test_other_layouts(tmp_path, output):
    assert np.array_equal(
        depth_net(tmp_path, {"y": output}).estimate(noise(8, 12)).values, CELLS[0]
    )


@pytest.mark.parametrize("letterbox, top", [("top-left", 0), ("center", 2)])
def test_the_letterbox_is_left_out(tmp_path, letterbox, top):
    net = depth_net(tmp_path, {"y": CELLS}, resize="letterbox", letterbox=letterbox)
    values = net.estimate(noise(12, 36)).values
    assert np.allclose(values[1::3, 1::3], CELLS[0, top : top + 4], atol=1e-5)


def test_the_picture_is_brighter_for_larger_values(tmp_path):
    ramp = np.tile(np.arange(12, dtype="f"), (1, 8, 1))
    depth = depth_net(tmp_path, {"y": ramp}).estimate(noise(8, 12))
    picture = depth.picture()
    assert picture.shape == (8, 12, 3) and picture.dtype == np.uint8
    assert (np.diff(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[0].astype(int)) > 0).all()
    assert np.array_equal(depth.picture((11, 0)), picture[:, ::-1])
    assert (depth.picture((0, 5))[:, 5:] == picture[0, -1]).all()
    assert depth_net(tmp_path, {"y": ramp * 0}).estimate(FRAME).picture().max() < 10
    with pytest.raises(trtrun.InputError, match="two numbers"):
        depth.picture(5)


def test_errors(tmp_path):
    with pytest.raises(trtrun.ModelError, match="Is it a depth model"):
        depth_net(tmp_path, {"y": np.zeros((1, 300, 6), "f")})
    with pytest.raises(trtrun.ModelError, match="output_names="):
        depth_net(tmp_path, {"depth": CELLS, "confidence": CELLS})
    with pytest.raises(trtrun.ModelError, match="NaN or infinity"):
        depth_net(tmp_path, {"y": CELLS - np.inf}).estimate(FRAME)
