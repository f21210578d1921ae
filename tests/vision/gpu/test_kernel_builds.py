"""Getting the kernels compiled: NVRTC, the cache, cmake, and doing without."""

import shutil
import struct
import subprocess

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.standins.kernels import MARK
from tests.vision.helpers import RAW, brightest, stripes
from trtrun.cuda import nvrtc, open_gpu
from trtrun.errors import DeviceError
from trtrun.vision import SegNet
from trtrun.vision.gpu import kernel_modules

NAMES = ["detect", "masks", "preprocess", "segment"]


@pytest.fixture(autouse=True)
def nothing_built(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TRTRUN_KERNELS", str(tmp_path / "kernels"))


def runs_on_kernels(folder):
    image, classes = stripes(20, 60)
    with SegNet(brightest(folder), sizes=[(24, 48)], backend="tensorrt", **RAW) as net:
        result = net.segment(image)
        assert np.array_equal(result.classes, classes)
        assert np.array_equal(result.overlay(alpha=0), image)
        return net.uses_kernels


def real_compiler(major):
    found = [compiler for compiler in nvrtc.compilers() if compiler.version[0] == major]
    return found[0] if found else pytest.skip(f"needs NVRTC {major}")


def test_every_source_is_covered():
    assert sorted(path.stem for path in kernel_modules.SOURCES.glob("*.cu")) == NAMES


@pytest.mark.parametrize("architecture", [53, 62, 72, 87])
def test_nvrtc_11_compiles_for_every_board(architecture):
    compiler = real_compiler(11)  # pip install nvidia-cuda-nvrtc-cu11
    assert compiler.target_for(architecture) == f"sm_{architecture}"
    for name in NAMES:
        ptx = compiler.compile(kernel_modules.read_source(name), name, f"compute_{architecture}")
        assert f".target sm_{architecture}".encode() in ptx and b".entry" in ptx


def test_nvrtc_13_gives_machine_code_and_its_messages():
    compiler = real_compiler(13)
    for name in NAMES:
        assert compiler.compile(kernel_modules.read_source(name), name, "sm_90")[:4] == b"\x7fELF"
    assert compiler.target_for(990).startswith("compute_")
    with pytest.raises(DeviceError, match="too new"):
        compiler.target_for(53)
    with pytest.raises(DeviceError, match=r"bad\.cu.*nonsense"):
        compiler.compile("nonsense x;", "bad.cu", "sm_90")


def test_compiled_once_then_cached(standin, tmp_path):
    assert runs_on_kernels(tmp_path) and standin.calls["nvrtcCompileProgram"] == 2
    assert runs_on_kernels(tmp_path) and standin.calls["nvrtcCompileProgram"] == 2


def test_without_nvrtc_it_warns_and_uses_opencv(standin, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(nvrtc, "library_paths", list)
    assert not runs_on_kernels(tmp_path)
    assert "libnvrtc.so) was not found" in caplog.text and "OpenCV" in caplog.text


def test_a_kernel_that_does_not_compile_leaks_nothing(standin, tmp_path, monkeypatch, caplog):
    read = kernel_modules.read_source
    monkeypatch.setattr(
        kernel_modules,
        "read_source",
        lambda name: "nonsense x;" if name == "segment" else read(name),
    )
    assert not runs_on_kernels(tmp_path)
    assert "nonsense" in caplog.text
    assert not any(standin.live().values()) and not standin.kernel_modules.loaded


@pytest.mark.parametrize("flaw, compilations", [(None, 0), ("stale", 2), ("gpu", 2), ("cut", 2)])
def test_a_prebuilt_kernel_is_used_if_it_fits(standin, tmp_path, flaw, compilations):
    (tmp_path / "kernels").mkdir()
    for name in NAMES:
        target = b"sm 53\n" if flaw == "gpu" else b"sm %d%d\n" % tuple(standin.options["sm"])
        code = MARK + target + kernel_modules.read_source(name).encode()
        image = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(code)) + code
        digest = "0" * 16 if flaw == "stale" else kernel_modules.source_digest(name)
        path = tmp_path / "kernels" / f"{name}-{digest}.fatbin"
        path.write_bytes(image[:-1] if flaw == "cut" else image)
    assert runs_on_kernels(tmp_path) and standin.calls["nvrtcCompileProgram"] == compilations


def run_cmake(folder, *options):
    if not (shutil.which("cmake") and shutil.which("nvcc")):
        pytest.skip("needs cmake and nvcc")
    configure = ["cmake", str(ROOT / "cmake"), f"-DTRTRUN_KERNELS={folder / 'kernels'}", *options]
    log = subprocess.check_output(configure, cwd=str(folder)).decode()
    subprocess.check_call(["cmake", "--build", "."], cwd=str(folder))
    return log


def test_cmake_builds_what_the_library_looks_for(tmp_path):
    assert "87" in run_cmake(tmp_path).split("Architectures:")[1].splitlines()[0]
    for name in NAMES:
        stem = f"{name}-{kernel_modules.source_digest(name)}"
        origins = [origin for origin, _ in kernel_modules._ready_images(stem, "no such key")]
        assert origins == [str(tmp_path / "kernels" / f"{stem}.fatbin")]


def test_cmakes_build_runs_on_the_gpu(gpu, tmp_path, monkeypatch):
    major, minor = open_gpu().info.compute_capability
    run_cmake(tmp_path, f"-DTRTRUN_ARCHITECTURES={major}{minor}")
    monkeypatch.setattr(nvrtc, "library_paths", list)
    assert runs_on_kernels(tmp_path)


def test_the_stand_in_catches_a_kernel_that_leaves_its_buffer(standin, tmp_path, monkeypatch):
    read = kernel_modules.read_source
    bug = ("tensor.type, index,", "tensor.type, index + 100000,")
    monkeypatch.setattr(kernel_modules, "read_source", lambda name: read(name).replace(*bug))
    with pytest.raises(BaseException, match="kernel preprocess touched"):
        runs_on_kernels(tmp_path)
    standin.violations.clear()
