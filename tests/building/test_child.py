"""The child process, and builds that are cut short."""

import io
import itertools
import logging
import os
import re
import signal
import sys
from pathlib import Path

import pytest

import trtrun
from tests import models
from tests.building.common import SMALL, finish, noise, start_python, wait_until
from tests.conftest import ROOT
from trtrun.building import progress
from trtrun.support import processes

BUILD = "import sys, trtrun; trtrun.build(sys.argv[1], sys.argv[2], shapes=[(1, 1, 4, 6)])\n"
pytestmark = pytest.mark.build_in_child


@pytest.fixture
def nano(use_standin, cache_folder):
    return use_standin("8.2", sm=(5, 3))


@pytest.fixture
def model(tmp_path):
    return models.conv(tmp_path)


def _is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_samples_go_in_and_the_log_and_progress_come_out(nano, model, caplog, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    caplog.set_level(logging.INFO)
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", 0)
    monkeypatch.setenv("COLUMNS", "44")  # too narrow for the model's name
    samples = (noise(SMALL, seed=seed) for seed in range(4))
    trtrun.build(model, shapes=[SMALL], precision="int8", calibration=samples)
    (build,) = nano.builds
    assert build["calibration_batches"] == 4
    assert build["pid"] != os.getpid() and not _is_running(build["pid"])
    assert "no fast int8" in caplog.text
    assert ", calibrating on sample 4" in caplog.text
    lines = sys.stderr.getvalue().split("\r\x1b[K")
    stages = [re.search(r", (.*)\)", line).group(1) for line in lines if line]
    calibrating = [f"calibrating on sample {number}" for number in (1, 2, 3, 4)]
    expected = ["starting", "parsing", "optimizing", *calibrating, "optimizing"]
    assert [stage for stage, _ in itertools.groupby(stages)] == expected
    assert max(map(len, lines)) == 43 and lines[-1] == ""


def test_modules_in_the_current_folder_do_not_reach_the_build(nano, model, tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    trtrun.build(model, shapes=[SMALL])
    assert len(nano.builds) == 1


def test_a_kill_advises_swap(nano, model):
    nano.configure(build_killed=True)
    with pytest.raises(trtrun.BuildError, match=r"out of memory\. Add swap"):
        trtrun.Engine(model, shapes=[SMALL])


@pytest.mark.parametrize(
    "program, words",
    [
        ("import os; print('oh', flush=True); os.kill(os.getpid(), 11)", r"(?s)SIGSEGV.*oh"),
        ("raise SystemExit(3)", "exited with status 3"),
        ("raise SystemExit('std::bad_alloc')", "Add swap"),
    ],
)
def test_other_deaths_are_named(nano, model, monkeypatch, tmp_path, program, words):
    monkeypatch.chdir(tmp_path)  # where a core file would go
    monkeypatch.setattr(processes, "_PROGRAM", program)
    with pytest.raises(trtrun.BuildError, match=words):
        trtrun.build(model, shapes=[SMALL])


def test_two_unguarded_scripts_build_once(nano, model, tmp_path):
    nano.configure(build_seconds=1)
    script = tmp_path / "script.py"
    script.write_text(f"import sys; sys.path.append({str(ROOT)!r}); print('ran')\n{BUILD}")
    run = "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    targets = [tmp_path / "a.engine", tmp_path / "b.engine"]
    scripts = [start_python(run, model, target, script, cwd="/") for target in targets]
    assert [finish(process).count("ran\n") for process in scripts] == [1, 1]
    assert len(nano.builds) == 1
    assert targets[0].read_bytes() == targets[1].read_bytes()


def test_a_warm_start_builds_and_checks_nothing(nano, model, jobs, monkeypatch):
    trtrun.build(model, shapes=[SMALL])
    for name in ("onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delattr("trtrun.building.plans.check_output_dims")
    monkeypatch.delattr(nano.trt, "Builder")
    trtrun.Engine(model, shapes=[SMALL]).close()
    assert len(jobs) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_leaves_no_process_and_no_plan(
    nano, model, tmp_path, cache_folder, jobs, number
):
    nano.configure(build_seconds=600)
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = start_python(listen + BUILD, model, tmp_path / "m.engine", start_new_session=True)
    try:
        wait_until(lambda: nano.builds or process.poll() is not None)
    finally:
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    process.communicate()
    wait_until(lambda: not _is_running(nano.builds[0]["pid"]))
    assert sorted(os.listdir(str(tmp_path))) == ["cache", "conv.onnx"]
    assert number == signal.SIGKILL or not os.listdir(str(cache_folder))
    _next_start_works(nano, model, tmp_path)


# The three writes are the timing cache, the plan's entry and the output file.
@pytest.mark.parametrize("call, nth", [("fsync", 1), ("replace", 2), ("fsync", 3)])
def test_a_kill_in_any_write_is_survived(nano, model, tmp_path, cache_folder, jobs, call, nth):
    kill = f"""
import itertools, os
real, count = os.{call}, itertools.count(1)
os.{call} = lambda *a: os.kill(os.getpid(), 9) if next(count) == {nth} else real(*a)
"""
    process = start_python(kill + BUILD, model, tmp_path / "m.engine")
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert list(tmp_path.rglob(".*.part")) and not (tmp_path / "m.engine").exists()
    _next_start_works(nano, model, tmp_path)


def _next_start_works(nano, model, tmp_path):
    nano.configure(build_seconds=0)
    trtrun.build(model, tmp_path / "m.engine", shapes=[SMALL])
    with trtrun.Engine(model, shapes=[SMALL]) as engine:
        models.assert_matches(engine.infer(noise(SMALL)), model, noise(SMALL))
    assert not list(tmp_path.rglob(".*"))
