import gc
import subprocess
import sys

import numpy as np
import pytest

import trtrun
from tests import models
from tests.conftest import ROOT
from tests.models import assert_matches
from tests.runtime.common import ODD, A, B, C, D, serve
from trtrun.runtime import plan_copies


class Torch:
    """Real device arrays, written late on a stream of their own."""

    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def device_array(self, array):
        torch = self.torch
        source = torch.from_numpy(array).cuda()
        target = torch.zeros_like(source)
        torch.cuda._sleep(20000000)
        return target.copy_(source)

    def to_host(self, array):
        return self.torch.as_tensor(array, device="cuda").cpu().numpy()


@pytest.fixture
def arrays(backend, on_gpu):
    return Torch() if backend.is_real_gpu else backend.standin


@pytest.mark.parametrize("memory", ["mapped", "device"])
def test_write_run_read_in_place(open_engine, conv, fresh, memory):
    engine = open_engine(shapes=[A, B], memory=memory)
    with engine.no_copy(A) as first, engine.no_copy({"x": ODD}) as second:
        for handle in (first, second, first):
            x = fresh(handle.inputs["x"].shape)
            handle.inputs["x"][...] = x
            serve(engine, conv, fresh, [A, B, ODD])  # other calls leave its buffers alone
            assert handle.run()["y"] is handle.outputs["y"]
            assert_matches(handle.outputs, conv, x)
    with pytest.raises(trtrun.Error, match="closed"):
        first.run()
    with pytest.raises(trtrun.Error, match="closed"):
        first.inputs["x"][...] = 0
    serve(engine, conv, fresh, [A, ODD])


def test_a_lone_context_that_is_lent_is_not_shared(use_standin, conv, fresh, monkeypatch):
    use_standin("8.2")
    monkeypatch.setattr(plan_copies, "_SHARE_OF_MEMORY", 0)
    with trtrun.Engine(conv, shapes=[A, B]) as engine:
        with engine.no_copy(A), pytest.raises(trtrun.InputError, match="held by no_copy"):
            engine.infer(fresh(A))
        serve(engine, conv, fresh, [A])


def test_views_that_are_kept_never_change(open_engine, conv, fresh):
    engine = open_engine(max_contexts=2)
    views = []
    for shape, way_out in (
        (C, lambda: serve(engine, conv, fresh, [C] + [D] * 7)),
        (A, engine.close),
    ):
        with engine.no_copy(shape) as handle:
            handle.inputs["x"][...] = x = fresh(shape)
            views.append((dict(handle.run()), x))
        del handle
        way_out()
    gc.collect()
    for outputs, x in views:
        assert_matches(outputs, conv, x)


def test_the_context_goes_back_to_the_pool(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])
    with engine.no_copy(A) as handle:
        handle.run()
    serve(engine, conv, fresh, [A])
    assert engine.stats().last_call.hit


def test_a_view_can_be_read_at_exit(conv):
    program = (
        "import atexit, sys, trtrun\n"
        "atexit.register(lambda: print(memory.array.size > 0))\n"
        "engine = trtrun.Engine(sys.argv[1], shapes=[(1, 1, 8, 8)], backend='cpu')\n"
        "handle = engine.no_copy((1, 1, 8, 8))\n"
        "view, memory = handle.inputs['x'], handle._lent.context.input_buffers.on_host\n"
    )
    output = subprocess.check_output([sys.executable, "-c", program, str(conv)], cwd=str(ROOT))
    assert output.split() == [b"True"]


def test_a_stream_object_is_not_taken_for_a_handle(open_engine):
    handle = open_engine().no_copy(A, device=True)
    with handle, pytest.raises(trtrun.InputError, match="cuda_stream"):
        handle.run(stream=object())


def test_a_dropped_handle_does_not_idle_its_stream(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B], streams=2)
    engine.no_copy(A)
    serve(engine, conv, fresh, [A])
    assert engine.stats().contexts == 1


def test_a_dropped_handle_keeps_its_views_to_itself(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B], profiles=None)
    view = engine.no_copy(A).inputs["x"]
    view[...] = 5
    serve(engine, conv, fresh, [A, A])
    assert (view == 5).all()


@pytest.mark.parametrize("memory", ["mapped", "device"])
def test_device_arrays_in_and_out(open_engine, arrays, conv, fresh, memory):
    engine = open_engine(shapes=[A, B], memory=memory)
    engine.warmup()
    kept = []
    for shape in (A, B, A, ODD):
        x = fresh(shape)
        assert_matches(engine.infer(arrays.device_array(x)), conv, x)
        x = fresh(shape)
        assert_matches(engine.submit(arrays.device_array(x)).result(), conv, x)
        kept.append((engine.infer(x, device_outputs=True), x))
    engine.close()
    for outputs, x in kept:
        assert_matches({name: arrays.to_host(array) for name, array in outputs.items()}, conv, x)


def test_host_and_device_inputs_together(open_engine, arrays, folder, fresh):
    model = models.pair(folder)
    inputs = {"a": fresh((3, 4)), "b": fresh((3, 2))}
    engine = open_engine(model, max_batch=8)
    assert_matches(engine.infer({**inputs, "b": arrays.device_array(inputs["b"])}), model, inputs)


def test_device_buffers_in_place(open_engine, on_gpu, conv, fresh, backend, arrays):
    engine, x = open_engine(shapes=[A, B]), fresh(A)
    with engine.no_copy(A, device=True) as handle:
        if backend.is_real_gpu:
            arrays.torch.as_tensor(handle.inputs["x"], device="cuda").copy_(arrays.device_array(x))
        else:
            address = handle.inputs["x"].__cuda_array_interface__["data"][0]
            backend.standin.gpu.view(address, x.nbytes)[:] = x.reshape(-1).view(np.uint8)
        assert_matches({name: arrays.to_host(a) for name, a in handle.run().items()}, conv, x)


@pytest.mark.parametrize(
    "change, words",
    [({"typestr": "<i4"}, "not converted"), ({"strides": (512, 512, 4, 32)}, "not contiguous")],
)
def test_a_device_array_is_never_reinterpreted(standin, conv, fresh, change, words):
    array = standin.device_array(fresh(A), stream=None)
    array.__cuda_array_interface__.update(change)
    with trtrun.Engine(conv, shapes=[A, B]) as engine, pytest.raises(
        trtrun.InputError, match=words
    ):
        engine.infer(array)


def test_a_run_is_the_last_call(open_engine):
    engine = open_engine(shapes=[A, B])
    with engine.no_copy(B) as call:
        call.run()
    assert engine.stats().last_call.shapes == engine.stats().slowest_call.shapes == {"x": B}
