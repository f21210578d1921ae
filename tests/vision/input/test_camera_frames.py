"""Frames by each way in. On a real GPU they are 1080p, so that many blocks run at once."""

import contextlib

import cv2
import numpy as np
import pytest

from tests.conftest import Backend
from tests.vision.helpers import RAW, brightest, noise, open_net
from trtrun.cuda import open_gpu
from trtrun.vision import SegNet

CPU = Backend("cpu")
OPTIONS = {"sizes": [(96, 160)], **RAW}


class ForeignImage:
    """A planar image on the device, still being uploaded on a stream of its own."""

    def __init__(self, image, stack):
        device, (height, width, _) = open_gpu(), image.shape
        with device.active():
            memory, pinned = device.allocate(image.size), device.allocate_host(image.size)
            stream = device.create_stream()
            pinned.array[:] = image.transpose(2, 0, 1).ravel()
            stream.upload(memory.address, pinned.array)

        @stack.callback
        def free():
            with device.active():
                stream.synchronize()
                stream.close()
                memory.release()
                pinned.release()

        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": image.shape,
            "typestr": "|u1",
            "data": (memory.address, True),
            "strides": (width, 1, height * width),
            "stream": stream.handle,
        }


@pytest.mark.parametrize("frames", ["uploaded", "mapped", "on the device"])
def test_camera_frames_agree_with_the_cpu(backend, tmp_path, monkeypatch, frames):
    if backend.name == "cpu":
        pytest.skip("the CPU is the reference")
    size = (1920, 1080) if backend.is_real_gpu else (333, 187)
    images = [cv2.resize(noise(9, 16, seed=seed), size) for seed in range(4)]
    model = brightest(tmp_path)
    with contextlib.ExitStack() as stack:
        net = stack.enter_context(open_net(SegNet, model, backend, **OPTIONS))
        if frames == "mapped":  # the kernels read pinned memory in place, as on a Jetson
            monkeypatch.setattr(open_gpu(), "info", open_gpu().info._replace(integrated=True))
        results = [
            net.segment(ForeignImage(image, stack) if frames == "on the device" else image)
            for image in images
        ]
        reference = stack.enter_context(open_net(SegNet, model, CPU, **OPTIONS))
        for image, result in zip(images, results):
            assert np.mean(result.classes != reference.segment(image).classes) < 0.01
            expected = np.rint((result.mask() * 150.0 + image * 105.0) / 255)
            assert np.array_equal(result.overlay(), expected)
