"""The stand-in for CUDA catches what would crash or corrupt."""

import ctypes
import importlib
import threading

import numpy as np
import pytest

from tests.standin_rules.common import A, double, violation, warm_call


def test_work_runs_only_when_waited_for(start):
    bench = start("8.2")
    cuda, stream = bench.cuda, bench.stream
    source, target = cuda.pagelocked_empty(4, np.uint8), cuda.pagelocked_empty(4, np.uint8)
    device = cuda.mem_alloc(4)
    source[:] = 1
    cuda.memcpy_htod_async(device, source, stream)
    cuda.memcpy_dtoh_async(target, device, stream)
    source[:] = 2
    assert target.tolist() == [255] * 4
    with violation(bench, "queued work"):
        device.free()
    stream.synchronize()
    assert target.tolist() == [2] * 4


def test_short_and_freed_buffers(start):
    bench = start("8.2")
    device = bench.cuda.mem_alloc(4)
    with violation(bench, "past the end"):
        bench.cuda.memcpy_htod_async(device, A, bench.stream)
    device.free()
    with violation(bench, "was freed"):
        bench.cuda.memset_d8_async(int(device), 0, 4, bench.stream)


def test_no_context_wrong_context_and_empty_stack(start):
    bench = start("8.2")
    call = warm_call(bench)
    bench.cuda.Context.pop()
    with violation(bench, "no current CUDA context"):
        call.enqueue()
    with violation(bench, "empty"):
        bench.cuda.Context.pop()
    bench.cuda.Device(0).make_context()
    with violation(bench, "wrong CUDA context"):
        call.enqueue()
    bench.cuda.Context.pop()
    bench.primary.push()


def test_a_thread_may_not_end_with_a_context_pushed(start):
    bench = start("8.2")
    thread = threading.Thread(target=bench.primary.push)
    thread.start()
    thread.join()
    assert "still pushed" in bench.standin.violations.pop()


def test_memory_runs_out(start):
    bench = start("8.2", total_memory=1 << 20, context_overhead=600000)
    engine = double(bench, profiles=2)
    context = engine.create_execution_context()
    assert bench.cuda.mem_get_info()[0] == (1 << 20) - 600000 - engine.device_memory_size
    assert engine.create_execution_context() is None
    with pytest.raises(bench.cuda.MemoryError):
        bench.cuda.mem_alloc(600000)
    del context
    assert int(bench.cuda.mem_alloc(600000)) % 512 == 0


@pytest.mark.parametrize("old", [False, True])
def test_cuda_python_returns_tuples(start, old):
    standin = start("10.3", driver="cuda-python", old_cuda_python=old).standin
    cuda = importlib.import_module("cuda.cuda" if old else "cuda.bindings.driver")
    assert cuda.cuDeviceGet(0) == (cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED, None)
    assert cuda.cuInit(0) == (0,)
    cuda.cuCtxPushCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
    failure = standin.fail("allocate", nth=2)
    address = cuda.cuMemAlloc(8)[1]
    assert not failure.fired
    assert cuda.cuMemAlloc(8) == (2, None) and failure.fired
    assert cuda.cuMemFree(address) == (0,)
    cuda.cuCtxPopCurrent()


def test_libcuda_follows_ctypes_and_the_cuda_version(start):
    bench = start("8.2")
    libcuda = ctypes.CDLL("libcuda.so.1")
    assert not hasattr(libcuda, "cuGraphInstantiateWithFlags")
    with violation(bench, "takes 5 arguments"):
        libcuda.cuGraphInstantiate(None, None, 0)
    with violation(bench, "does not exist"):  # without argtypes, ctypes cuts it to 32 bits
        libcuda.cuStreamSynchronize(bench.stream.handle)
    libcuda.cuStreamSynchronize.argtypes = [ctypes.c_void_p]
    assert libcuda.cuStreamSynchronize(bench.stream.handle) == 0
    bench.standin.fail("synchronize", error=KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        libcuda.cuStreamSynchronize(bench.stream.handle)


@pytest.mark.parametrize("waits", [False, True])
def test_a_device_array_is_ready_only_after_its_stream(start, waits):
    bench = start("10.3")
    array = bench.standin.device_array(A)
    interface, event = array.__cuda_array_interface__, ctypes.c_void_p()
    if waits:
        libcuda = ctypes.CDLL("libcuda.so.1")
        libcuda.cuEventCreate(ctypes.byref(event), 2)
        libcuda.cuEventRecord(event, ctypes.c_void_p(interface["stream"]))
        libcuda.cuStreamWaitEvent(ctypes.c_void_p(bench.stream.handle), event, 0)
    host = bench.cuda.pagelocked_empty(A.shape, A.dtype)
    bench.cuda.memcpy_dtoh_async(host, interface["data"][0], bench.stream)
    bench.stream.synchronize()
    assert np.array_equal(host, A) == waits
    np.testing.assert_array_equal(bench.standin.to_host(array), A)
