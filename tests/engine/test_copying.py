import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trtrun.cuda import copying, open_gpu
from trtrun.cuda.host import HostDevice
from trtrun.errors import DeviceError


@pytest.fixture(scope="module", autouse=True)
def four_cores():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda pid: range(4))
        patch.setattr(copying, "_crew", None)
        yield


@pytest.mark.parametrize("shape", [(1, 3, 513, 513), (1, 1, 1, 700001), (541, 961, 3), (2, 3)])
def test_every_element_arrives(shape):
    def copy(seed):
        data = np.random.RandomState(seed).rand(*shape).astype(np.float32)
        for source in (data, np.asfortranarray(data), data[..., ::-1]):
            target = np.full(shape, np.nan, np.float32)
            copying.copy_into(target, source)
            assert np.array_equal(target, source)

    copy(0)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(copy, range(3)))


@pytest.mark.parametrize("shape", [(1, 3, 513, 513), (2, 600000), (1080, 1920, 3), (5, 3)])
def test_every_element_reaches_the_device(backend, on_gpu, shape):
    device, data = open_gpu(), np.random.RandomState(0).rand(*shape).astype(np.float32)
    rows = np.arange(len(data))[::-2]
    with device.active(), contextlib.ExitStack() as stack:
        stream = stack.enter_context(contextlib.closing(device.create_stream()))
        pinned, memory = device.allocate_host(data.nbytes), device.allocate(data.nbytes)
        stack.callback(pinned.release)
        stack.callback(memory.release)
        upload = copying.Upload(device, stream, memory.address)
        for source, wanted in itertools.product((data, data[..., ::-1]), (None, rows)):
            expected = source if wanted is None else source[wanted]
            target = pinned.array[: expected.nbytes].view(np.float32).reshape(expected.shape)
            copying.copy_into(target, source, upload, wanted)
            arrived = np.empty(expected.size, np.float32)
            stream.download(arrived, memory.address)
            stream.synchronize()
            assert np.array_equal(arrived, expected.ravel())


def test_a_piece_that_fails_raises_in_the_caller():
    class Refusing:
        def upload(self, address, array):
            if address or array.size == source.size:
                raise DeviceError("refused")

    source = np.arange(1 << 20)
    for _ in range(2):  # the first may follow another thread's copy, and so not be shared
        with pytest.raises(DeviceError, match="refused"):
            copying.copy_into(source * 0, source, copying.Upload(HostDevice(), Refusing(), 0))


def test_the_caller_copies_what_no_helper_comes_for(monkeypatch):
    monkeypatch.setattr(copying._Crew, "_help", lambda self: None)
    monkeypatch.setattr(copying, "_crew", None)
    source = np.arange(1 << 20)
    target = np.zeros_like(source)
    copying.copy_into(target, source)
    assert np.array_equal(target, source)
