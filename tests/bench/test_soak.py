"""The soak run in short, counted in calls instead of minutes."""

import threading

import pytest

import trtrun
from tests import soak
from trtrun.cuda.device import Device
from trtrun.cuda.usage import own_device_bytes


@pytest.fixture
def cases(model):
    return soak.Cases(model, soak.churn_shapes(12))


def test_the_shapes_are_distinct_and_come_in_pairs_of_one_size():
    shapes = soak.churn_shapes(200)
    assert len(set(shapes)) == 200
    assert all((1, 1, width, height) in shapes for _, _, height, width in shapes)


def test_eight_threads_on_drifting_shapes_under_a_memory_limit(backend, cases, monkeypatch):
    if backend.is_real_gpu and own_device_bytes() is None:
        # Without NVML, other tests' memory would count against this limit of a few hundred KiB.
        monkeypatch.setattr(Device, "used_memory", lambda device: 0)
    options = {"backend": backend.option}
    limit = soak.room_for(2, cases, **options)
    report = soak.churn(cases, 8, options, limit, calls=1500)
    assert report["faults"] == []
    assert report["refused"] > 0
    assert report["hits"] + report["misses"] == report["calls"] - report["refused"]
    assert report["evictions"] >= (1 if backend.is_real_gpu else 10)
    assert report["most pool bytes"] <= limit
    if backend.is_simulated:
        assert not any(backend.standin.live().values())


def test_opening_and_closing_returns_the_device_memory(standin, cases):
    report = soak.cycles(cases, 5, {"backend": "tensorrt"})
    assert report["faults"] == []
    assert report["memory"]["device"]["growth"] == 0


def test_the_control_runs_on_tensorrt_alone(use_standin, cases, monkeypatch):
    standin = use_standin("rtx")
    monkeypatch.delattr(trtrun.Engine, "infer")
    report = soak.bare(cases, 4)
    assert report["faults"] == []
    assert report["KiB per cycle"]["device"] == 0
    assert not any(standin.live().values())


def test_a_leak_is_noticed(standin, cases, monkeypatch):
    opened, leaked = cases.open, []

    def open_one_too_many(**options):
        leaked.append(opened(**options))
        leaked[-1].warmup()
        return opened(**options)

    monkeypatch.setattr(cases, "open", open_one_too_many)
    faults = soak.judge(soak.cycles(cases, 4, {"backend": "tensorrt"}), evictions=0)
    assert any(fault.startswith("device memory grew") for fault in faults)


def test_a_stale_answer_is_noticed(cases, monkeypatch):
    with cases.open(backend="cpu") as engine:
        infer, first = engine.infer, {}

        def stale(x):
            outputs = infer(x)
            return first.setdefault(x.shape, outputs)

        monkeypatch.setattr(engine, "infer", stale)
        report = soak.hammer(engine, cases, 2, calls=200)
    assert any(fault.startswith("a wrong answer") for fault in report["faults"])


def test_a_hang_is_noticed(cases, monkeypatch):
    release = threading.Event()
    with cases.open(backend="cpu") as engine:
        monkeypatch.setattr(engine, "infer", lambda x: release.wait())
        with pytest.raises(soak.Hang):
            soak.hammer(engine, cases, 1, calls=20, patience=0.1)
        release.set()
