import collections
import functools
import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import standins
from tests.standins.building import LocalSession, without_a_child
from trtrun import cuda
from trtrun.backends import cpu_child, selection
from trtrun.backends.tensorrt import library
from trtrun.building import parent
from trtrun.support import board

pytest_plugins = ["tests.engine_fixtures", "tests.building.fixtures"]

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("TRTRUN_TEST_SHARED") or ROOT.parent / "shared").resolve()
STANDINS = list(filter(None, os.environ.get("TRTRUN_TEST_STANDINS", "8.2,10.3,8.5").split(",")))


def pytest_configure():
    """Under nohup, child processes would ignore SIGHUP too. They do not inherit a handler."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "gpu" in item.fixturenames or parameters.get("backend") == "gpu":
            item.add_marker("gpu")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A worker for each core. More than five real builds hardly advance, and each takes GiBs."""
    if os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return int(os.environ["PYTEST_XDIST_AUTO_NUM_WORKERS"])
    most = 8 if why_no_gpu() else min(5, board.total_memory() // (6 << 30))
    return max(1, min(most, len(os.sched_getaffinity(0))))


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where -rs prints one for each test."""
    reports = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(r.longrepr[2].replace("Skipped: ", "", 1) for r in reports)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"SKIPPED [{count}] {reason}")


class Backend:
    def __init__(self, name, standin=None):
        self.name = name
        self.standin = standin
        self.option = "cpu" if name == "cpu" else "tensorrt"
        self.is_real_gpu = name == "gpu"
        self.is_simulated = standin is not None


@functools.lru_cache(maxsize=None)
def why_no_gpu():
    """Asked in a child, so that this process meets real CUDA only in the tests that want it."""
    code = "from trtrun.backends.selection import choose_device; choose_device('tensorrt')"
    child = subprocess.run([sys.executable, "-c", code], cwd=str(ROOT), stderr=subprocess.PIPE)
    return child.stderr.decode(errors="replace").splitlines()[-1] if child.returncode else None


def forget_cuda(patch):
    """Make trtrun look for TensorRT and CUDA anew."""
    patch.setattr(cuda, "_gpu", None)
    patch.setattr(library, "_library", None)
    patch.setattr(selection, "_reasons_given", set())
    forget_cuda_modules()


def forget_cuda_modules():
    for name, module in list(sys.modules.items()):
        if name.startswith("trtrun.cuda.over_"):
            del sys.modules[name]
        elif name.startswith("trtrun.cuda."):
            for value in vars(module).values():
                getattr(value, "cache_clear", lambda: None)()


@pytest.fixture(scope="session", autouse=True)
def plan_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent  # the workers share their plans
    folder = os.environ.get("TRTRUN_TEST_CACHE") or str(base / "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTRUN_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the shared test data at {SHARED}")
        pytest.skip(f"needs the shared test data at {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def gpu():
    if why_no_gpu():
        pytest.skip("needs a GPU with TensorRT")


@pytest.fixture(scope="session")
def full_tensorrt(gpu):
    """The real `tensorrt` module, as opposed to TensorRT-RTX's."""
    if library.load().is_rtx:
        pytest.skip("needs a GPU with the full TensorRT")
    return library.load().trt


@pytest.fixture(autouse=True)
def skip_slow_builds(request):
    item = request.node
    if item.get_closest_marker("slow_build") and item.get_closest_marker("gpu"):
        request.getfixturevalue("gpu")
        if not library.load().is_rtx and not os.environ.get("TRTRUN_TEST_SLOW_BUILDS"):
            pytest.skip("a build of many minutes on the full TensorRT")


@pytest.fixture(params=["8.5", pytest.param("gpu", marks=pytest.mark.gpu)])
def xavier(request, use_standin):
    """TensorRT 8.5 as two subjects: the stand-in, and the real library."""
    if request.param == "8.5":
        return use_standin("8.5").trt
    trt = request.getfixturevalue("full_tensorrt")
    if not trt.__version__.startswith("8.5."):
        pytest.skip("needs a GPU with TensorRT 8.5")
    return trt


@pytest.fixture(autouse=True)
def quick_standin_builds(request):
    """Builds and checks run in this process, unless the test is marked `build_in_child`."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("build_in_child"):
            patch.setattr(parent, "build_in_child", without_a_child(parent.build_in_child))
            patch.setattr(cpu_child, "ChildSession", LocalSession)
        yield


@pytest.fixture
def use_standin():
    """Installs a stand-in in place of the last. Any call that would crash fails the test."""
    installed = []
    violations = []

    def remove():
        while installed:
            standin, patch = installed.pop()
            if any(standin.live().values()):
                gc.collect()  # Engines that the test left open close now, on their own stand-in
            standin.uninstall()
            violations.extend(standin.violations)
            patch.undo()
            forget_cuda_modules()

    def install(version, **options):
        remove()
        patch = pytest.MonkeyPatch()
        forget_cuda(patch)
        patch.delenv("TRTRUN_DRIVER", raising=False)
        installed.append((standins.install(version, **options), patch))
        return installed[-1][0]

    yield install
    remove()
    assert violations == []


@pytest.fixture(params=STANDINS)
def standin(request, use_standin):
    return use_standin(request.param)


@pytest.fixture(params=["cpu", *STANDINS, "gpu"])
def backend(request, use_standin):
    name = request.param
    if name == "gpu":
        request.getfixturevalue("gpu")
    return Backend(name, use_standin(name) if name in STANDINS else None)


@pytest.fixture
def no_tensorrt(monkeypatch):
    forget_cuda(monkeypatch)
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.fixture
def run_cli(capsys):
    from trtrun.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        return (code, *capsys.readouterr())

    return run
