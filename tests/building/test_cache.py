"""The cache: its entries, its keys, and what a bad disk costs."""

import contextlib
import errno
import fcntl
import json
import os
import threading
from unittest import mock

import numpy as np
import onnx
import pytest

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, WIDE, finish, noise, start_python
from tests.conftest import ROOT
from tests.onnx import graphs
from trtrun.building import cache
from trtrun.support import files

pytestmark = pytest.mark.usefixtures("jobs")


def test_version_1_is_read_and_written(cache_folder):
    (frozen,) = (ROOT / "tests" / "frozen").glob("plan-*.trtrun")
    cache_folder.mkdir()
    (cache_folder / frozen.name).write_bytes(frozen.read_bytes())
    assert cache.read("plan", "key") == b"da\nta"
    assert [(entry.kind, entry.note) for entry in cache.clear()] == [("plan", "old")]
    cache.write("plan", "key", b"da\nta", "old")
    assert (cache_folder / frozen.name).read_bytes() == frozen.read_bytes()


def test_any_changed_or_missing_byte_is_noticed(cache_folder, caplog):
    cache.write("plan", "key", b"data", "note")
    (path,) = cache_folder.iterdir()
    good = path.read_bytes()
    for index in range(len(good)):
        for bad in (good[:index], good[:index] + bytes([good[index] ^ 1]) + good[index + 1 :]):
            path.write_bytes(bad)
            assert cache.read("plan", "key") is None
    assert caplog.text.count("is damaged") == 2 * len(good)
    cache.write("plan", "other", b"data", "note")
    next(cache_folder.iterdir()).write_bytes(good)
    assert cache.read("plan", "other") is None


def test_the_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/h")
    for own, xdg, root in [
        ("~/a", "/x", "/h/a"),
        ("", "/x", "/x/trtrun"),
        ("", "", "/h/.cache/trtrun"),
    ]:
        monkeypatch.setenv("TRTRUN_CACHE", own)
        monkeypatch.setenv("XDG_CACHE_HOME", xdg)
        assert str(files.cache_root()) == root


def test_the_key_is_content_options_and_machine(use_standin, tmp_path, jobs):
    use_standin("8.2")
    model = models.conv(tmp_path)
    trtrun.build(model, shapes=[SMALL])
    trtrun.Engine(model.read_bytes(), shapes=[SMALL], precision="FP32").close()
    assert len(jobs) == 1
    changes = [{"shapes": [WIDE]}, {"precision": "fp16"}, {"tf32": False}, {"profiles": [RANGE]}]
    for change in changes:
        trtrun.build(model, **dict({"shapes": [SMALL]}, **change))
    for version, sm in (("8.2", (5, 3)), ("8.4", (7, 2))):
        use_standin(version, sm=sm)
        trtrun.build(model, shapes=[SMALL])
    assert len(jobs) == 1 + len(changes) + 2


def test_new_external_weights_give_a_new_plan(standin, tmp_path):
    model = tmp_path / "external.onnx"
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(str(models.conv(tmp_path))), str(model), **options)
    with trtrun.Engine(model, shapes=[SMALL]) as engine:
        assert engine.infer(noise(SMALL))["y"].any()
    (tmp_path / "weights").write_bytes(bytes((tmp_path / "weights").stat().st_size))
    with trtrun.Engine(model, shapes=[SMALL]) as engine:
        assert not engine.infer(noise(SMALL))["y"].any()
    with pytest.raises(trtrun.InputError, match="overwrite a model"):
        trtrun.build(model, tmp_path / "weights", shapes=[SMALL])


def test_weights_behind_a_link_convert_to_fp16(use_standin, tmp_path):
    """Hugging Face's cache keeps every file so."""
    use_standin("11")
    model = graphs.with_external_weights(tmp_path, location="link.bin")
    (tmp_path / "link.bin").symlink_to("weights.bin")
    with trtrun.Engine(model, precision="fp16") as engine:
        assert engine.infer(np.zeros((1, 3), np.float32))["y"].tolist() == [[1, 2, 3]]


def test_a_start_from_the_cache_loads_no_builder(use_standin, tmp_path):
    use_standin("8.2")
    model = models.conv(tmp_path)
    trtrun.build(model, shapes=[SMALL])
    start = f"assert trtrun.Engine(sys.argv[1], shapes=[{SMALL}]).backend == 'tensorrt'"
    loaded = finish(start_python(f"import sys, trtrun; {start}; print(*sys.modules)", model))
    assert not {"trtrun.building.parent", "trtrun.building.calibration"} & set(loaded.split())


def _answers(model):
    with trtrun.Engine(model, shapes=[SMALL]) as engine:
        models.assert_matches(engine.infer(noise(SMALL)), model, noise(SMALL))


def test_a_damaged_entry_is_rebuilt_with_one_warning(standin, tmp_path, cache_folder, jobs, caplog):
    model = models.conv(tmp_path)
    _answers(model)
    (path,) = cache_folder.glob("plan-*")
    path.write_bytes(path.read_bytes()[:-9])
    _answers(model)
    _answers(model)
    assert (len(jobs), caplog.text.count("is damaged")) == (2, 1)


def test_an_entry_that_no_longer_loads_is_rebuilt(standin, tmp_path, jobs, monkeypatch, caplog):
    model, write = models.conv(tmp_path), cache.write
    with monkeypatch.context() as patch:
        patch.setattr(cache, "write", lambda kind, key, data, note: write(kind, key, data[:60]))
        _answers(model)
    _answers(model)
    _answers(model)
    assert (len(jobs), caplog.text.count("no longer loads")) == (2, 1)


@pytest.mark.parametrize("fault", ["full", "unwritable"])
def test_a_bad_disk_costs_only_the_caching(
    standin, tmp_path, cache_folder, monkeypatch, caplog, fault
):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(os, "fsync", no_space)
    else:
        cache_folder.touch()
    _answers(models.conv(tmp_path))
    assert "plan entry is not cached" in caplog.text
    assert cache_folder.is_file() or not list(cache_folder.iterdir())


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    target = tmp_path / "file"
    files.write_atomically(target, b"old")
    target.chmod(0o600)
    (tmp_path / "link").symlink_to(target)
    files.write_atomically(tmp_path / "link", b"new")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write_atomically(target, b"newer")
    assert target.read_bytes() == b"new"
    assert sorted(os.listdir(str(tmp_path))) == ["file", "link"]
    with pytest.raises(trtrun.Error, match="cannot write"):
        files.write_atomically(tmp_path / "absent" / "file", b"")


def test_writers_do_not_mix(tmp_path):
    seen = set()

    def write(byte):
        for _ in range(10):
            files.write_atomically(tmp_path / "file", bytes([byte]) * 1000 * byte)
            seen.add((tmp_path / "file").read_bytes())

    threads = [threading.Thread(target=write, args=(byte,)) for byte in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen and seen <= {bytes([byte]) * 1000 * byte for byte in (1, 2, 3)}


def test_a_wait_behind_several_holders_is_announced_once(tmp_path):
    lock, waits = tmp_path / "lock", []
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(files.claim(lock))
        real_flock = fcntl.flock

        def flock(descriptor, how):
            if how == fcntl.LOCK_EX:  # in place of the wait, the holder hands over
                second.close()
                if len(waits) == 1:
                    first.close()
                    second.enter_context(files.claim(lock))
                waits.append("waited")
            real_flock(descriptor, how)

        with mock.patch.object(fcntl, "flock", flock), files.claim(
            lock, lambda: waits.append("said")
        ):
            assert waits == ["said", "waited", "waited"]


def test_leftovers_go_unless_someone_holds_them(cache_folder):
    cache_folder.mkdir()
    stale, held = (cache_folder / f".plan-{digit * 32}.trtrun.part" for digit in "01")
    stale.touch()
    with files.claim(held):
        cache.write("plan", "key", b"data")
        assert (stale.exists(), held.exists()) == (False, True)


@pytest.mark.parametrize("is_ready_plan", [False, True])
def test_compiled_kernels_are_kept(use_standin, tmp_path, cache_folder, is_ready_plan):
    standin = use_standin("rtx")
    source, options = models.conv(tmp_path), {"shapes": [SMALL, WIDE]}
    if is_ready_plan:
        source, options = trtrun.build(source, **options), {}
        cache.clear()
    states = []
    for _ in range(2):
        with trtrun.Engine(source, **options) as engine:
            engine.warmup()
            engine.infer(np.ones(SMALL))
        (path,) = cache_folder.glob("kernels-*")
        states.append((len(standin.compilations), path.stat().st_ino))
    assert states[0] == states[1] and states[0][0] > 0


def test_the_command_lists_and_clears_only_its_own(standin, tmp_path, cache_folder, run_cli):
    assert run_cli("cache")[1].startswith("0 entries")
    trtrun.build(models.conv(tmp_path), shapes=[SMALL], precision="fp16")
    (cache_folder / "plan-mine.engine").touch()
    assert "conv.onnx, fp16, x:1x1x4x6, TensorRT" in run_cli("cache", "list")[1]
    assert "plan" in [row["kind"] for row in json.loads(run_cli("cache", "--json")[1])["entries"]]
    assert run_cli("cache", "clear")[1].startswith("Removed")
    assert os.listdir(str(cache_folder)) == ["plan-mine.engine"]
