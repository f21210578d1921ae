import contextlib
import itertools
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtrun
from tests.runtime.common import LARGE, serve
from trtrun.cuda import copying, open_gpu

count_helpers = copying._helpers.__wrapped__
needs_copier = pytest.mark.skipif(not copying.copier, reason="needs the compiled copier")


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(copying, "_helpers", lambda: 3)


@pytest.fixture(params=[pytest.param("compiled", marks=needs_copier), "numpy"])
def either_way(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(copying, "copier", None)


def noise(shape, dtype=np.uint8, seed=0):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.RandomState(seed).bytes(nbytes), dtype).reshape(shape)


def assert_copied(source, rows=None, offset=64):
    """Into the middle of a block, so that a byte too many shows too."""
    expected = source if rows is None else source[rows]
    block = np.full(expected.nbytes + offset + 64, 7, np.uint8)
    target = block[offset:-64].view(source.dtype).reshape(expected.shape)
    copying.copy_into(target, source, rows=rows)
    assert block.tobytes() == b"\7" * offset + expected.tobytes() + b"\7" * 64


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c16"])
def test_every_layout_arrives(either_way, dtype):
    image = noise((301, 421, 4), dtype)
    rows = np.array([5, 5, 0, *range(298, 0, -2)])
    crops = [image, image[1:, 3:], image[::-1], image[:, ::2], image[..., :3], image[..., ::-1]]
    repeated = np.broadcast_to(image[:1], image.shape)
    for source in [*crops, repeated, np.asfortranarray(image)]:
        assert_copied(source)
        assert_copied(source, rows)
        assert_copied(source[None].transpose(0, 3, 1, 2))


def test_a_pinned_thread_does_not_set_the_number_of_helpers(monkeypatch):
    def from_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return count_helpers()

    monkeypatch.delenv("TRTRUN_COPY_THREADS", raising=False)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(from_one_core).result() == min(len(os.sched_getaffinity(0)), 4) - 1
    monkeypatch.setenv("TRTRUN_COPY_THREADS", "1")
    assert count_helpers() == 0
    monkeypatch.setenv("TRTRUN_COPY_THREADS", "none")
    with pytest.raises(trtrun.InputError, match="takes 1 to 4"):
        count_helpers()


@needs_copier
def test_random_views_arrive(monkeypatch):
    monkeypatch.setattr(copying, "_SMALL_BYTES", 1)
    monkeypatch.setattr(copying, "LARGE_BYTES", 1)
    dice = np.random.RandomState(0)
    for _ in range(300):
        rank = dice.randint(1, 6)
        shape = [dice.choice([1, 3, dice.randint(1, 4e5 ** (1 / rank))]) for _ in range(rank)]
        source = noise(shape, dice.choice(["u1", "f2", "f4", "i8"]))
        source = source[tuple(slice(None, None, dice.choice([1, 1, 1, -1, 2])) for _ in shape)]
        source = source.transpose(dice.permutation(rank)) if dice.rand() < 0.3 else source
        rows = dice.randint(0, len(source), dice.randint(1, 9)) if dice.rand() < 0.3 else None
        assert_copied(source, rows, offset=dice.randint(64))


@needs_copier
def test_a_copy_so_large_that_its_chunks_grow_arrives():
    assert_copied(noise((33 << 20) + 5), offset=3)


@needs_copier
def test_callers_on_several_threads_get_their_own_bytes():
    sources = [noise((3, 513, 513), seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(assert_copied, sources * 25))


@needs_copier
def test_a_forked_child_starts_helpers_of_its_own():
    source = noise(1 << 20)
    assert_copied(source)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the helpers
        child = os.fork()
    if not child:
        try:
            assert_copied(source)
            os._exit(len(os.listdir("/proc/self/task")))
        finally:
            os._exit(99)
    assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == 4


@needs_copier
@pytest.mark.parametrize(
    "source, rows, fault",
    [
        (noise((4, 1 << 15)), None, "differ in shape"),
        (noise(1 << 17), None, "differ in rank"),
        (noise((4, 1 << 16)), np.array([0, 4]), "outside the source"),
        (noise((4, 1 << 16)), np.array([-1, 0]), "outside the source"),
        (noise((4, 1 << 16)), np.array([0]), "for each"),
        (noise((4, 1 << 16)), np.array([0, 1], np.int16), "for each"),
    ],
)
def test_nothing_outside_the_source_is_read(source, rows, fault):
    with pytest.raises(ValueError, match=fault):
        copying.copy_into(np.empty((2, 1 << 16), np.uint8), source, rows=rows)


@pytest.mark.parametrize("shape", [(1, 3, 513, 513), (1080, 1920), (5, 3)])
def test_every_element_reaches_the_device(backend, on_gpu, either_way, shape):
    device, data = open_gpu(), noise(shape, np.int32)
    rows = np.arange(len(data))[::-2].copy()
    with device.active(), contextlib.ExitStack() as stack:
        stream = stack.enter_context(contextlib.closing(device.create_stream()))
        pinned, memory = device.allocate_host(data.nbytes), device.allocate(data.nbytes)
        stack.callback(pinned.release)
        stack.callback(memory.release)
        upload = copying.Upload(stream, memory.address)
        for source, wanted in itertools.product((data, data[..., ::-1]), (None, rows)):
            expected = source if wanted is None else source[wanted]
            target = pinned.array[: expected.nbytes].view(np.int32).reshape(expected.shape)
            copying.copy_into(target, source, upload, wanted)
            arrived = np.empty(expected.size, np.int32)
            stream.download(arrived, memory.address)
            stream.synchronize()
            assert np.array_equal(arrived, expected.ravel())


def test_an_upload_that_fails_raises_in_the_caller(standin, either_way, conv, fresh):
    with trtrun.Engine(conv, shapes=[LARGE], memory="device") as engine:
        engine.warmup()
        standin.fail("upload")
        with pytest.raises(trtrun.DeviceError, match="cuMemcpyHtoDAsync"):
            engine.infer(fresh(LARGE))
        serve(engine, conv, fresh, [LARGE])
    assert not any(standin.live().values())
