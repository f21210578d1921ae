"""Each JetPack's system files, with the libraries' answers supplied by the test."""

import shutil
import subprocess

import pytest

from tests.doctor.boards import fake_board
from trtrun.doctor import machine, probes, traps
from trtrun.doctor.isolation import Outcome
from trtrun.support import board

ABSENT, BROKEN = Outcome(), Outcome(None, "it broke")
NO_BINDING = {"GPU": ABSENT, "pycuda": ABSENT, "cuda-python": ABSENT}
SOUND = {
    **{name: Outcome({"text": "1"}) for name in ("TensorRT", "NVRTC", "ONNX Runtime", "pycuda")},
    "GPU": Outcome({"text": "Tegra", "driver": "pycuda"}),
    "cuda-python": ABSENT,
    "GStreamer": Outcome({"text": "1"}),
    "OpenCV": Outcome({"text": "4", "gstreamer": True}),
}
PYTHONS = {
    "32.6.1": (3, 6),
    "32.7.1": (3, 6),
    "35.4.1": (3, 8),
    "36.4.3": (3, 10),
    "38.2.1": (3, 12),
}


def onnx_runtime(version):
    return {"ONNX Runtime": Outcome({"text": version})}


@pytest.fixture
def examine(monkeypatch, tmp_path):
    def run(l4t, libraries=(), files=(), **fields):
        if l4t:
            fake_board(monkeypatch, tmp_path, l4t, **dict(files))
        else:
            monkeypatch.setattr(board, "ROOT", tmp_path)
        monkeypatch.setattr(probes, "run_all", lambda: {**SOUND, **dict(libraries)})
        usual = {"python": PYTHONS.get(l4t), "numpy": "1.19.4", "hides_system_packages": False}
        return machine.examine()._replace(**{**usual, **fields})

    return run


@pytest.mark.parametrize("l4t", sorted(PYTHONS))
def test_a_sound_board_has_no_traps(examine, l4t):
    found = examine(l4t)
    assert traps.find(found) == []
    assert f"L4T {l4t}, JetPack " in found.facts()["Board"]
    assert found.facts()["Swap"] == "0 B on disk, 3.8 GiB in zram"
    assert found.facts()["Back end"] == "TensorRT, over pycuda"


@pytest.mark.parametrize(
    ("l4t", "libraries", "changes", "fatal", "fix"),
    [
        ("32.5.1", {"TensorRT": BROKEN}, {}, True, "JetPack 4.6"),
        ("32.7.1", {"TensorRT": ABSENT}, {"python": (3, 8)}, True, "Use /usr/bin/python3"),
        ("35.4.1", {"TensorRT": ABSENT}, {"hides_system_packages": True}, True, "Make it anew"),
        ("36.4.3", {"TensorRT": ABSENT}, {}, True, "install nvidia-jetpack"),
        ("32.7.1", NO_BINDING, {}, True, "--no-build-isolation 'pycuda<2022.2'"),
        ("35.4.1", NO_BINDING, {}, True, "pip install 'cuda-python==11.8.2'"),
        ("36.4.3", NO_BINDING, {}, True, "pip install 'cuda-python==12.*'"),
        ("55.1.0", NO_BINDING, {}, True, "major version"),
        ("35.4.1", {"GPU": BROKEN, "pycuda": BROKEN}, {}, True, "video group"),
        (
            "36.4.3",
            {"GPU": BROKEN, "pycuda": BROKEN, "cuda-python": SOUND["pycuda"]},
            {},
            True,
            "TRTRUN_DRIVER=cuda-python",
        ),
        ("32.7.1", {}, {"numpy": "1.19.5"}, False, "numpy==1.19.4"),
        ("36.4.3", {"OpenCV": BROKEN}, {"numpy": "2.2.6"}, False, "numpy<2"),
        ("36.4.3", {"OpenCV": ABSENT}, {}, False, "nvidia-opencv"),
        ("35.4.1", {"GStreamer": ABSENT}, {}, False, "python3-gi"),
        ("35.4.1", {"NVRTC": ABSENT}, {}, False, "cmake/"),
        ("35.4.1", onnx_runtime("1.19.2"), {}, False, "'onnxruntime<1.19'"),
        ("36.4.3", onnx_runtime("1.23.2"), {}, False, "'onnxruntime<1.19'"),
        ("36.4.3", {"ONNX Runtime": Outcome(None, "crashed with SIGABRT")}, {}, False, "<1.19"),
        ("38.2.1", onnx_runtime("1.26.0"), {}, False, "'onnxruntime>=1.27'"),
        ("32.7.1", {}, {"files": {"ram": 3956}}, False, "swapon"),
        ("32.7.1", {}, {"files": {"ram": 1972, "swap": 4096}}, False, "init 3"),
        ("32.7.1", {}, {"files": {"mode": "5W"}}, False, "nvpmodel -m 0 "),
        (None, {"TensorRT": ABSENT}, {}, False, "[rtx]"),
        (None, NO_BINDING, {}, False, "nvidia-smi"),
        (None, {**NO_BINDING, "TensorRT": ABSENT, "ONNX Runtime": ABSENT}, {}, True, "onnxruntime"),
    ],
)
def test_one_fault_gives_one_trap(examine, l4t, libraries, changes, fatal, fix):
    (trap,) = traps.find(examine(l4t, libraries, **changes))
    assert trap.fatal == fatal
    assert fix in trap.fix


@pytest.mark.parametrize(
    "l4t, version",
    [("32.7.1", "1.8.0"), ("36.4.3", "1.18.1"), ("38.2.1", "1.27.0"), (None, "1.22.0")],
)
def test_an_onnx_runtime_that_does_not_abort_there_is_no_trap(examine, l4t, version):
    assert traps.find(examine(l4t, onnx_runtime(version))) == []


def test_pips_opencv_is_a_trap_only_without_gstreamers_binding(examine):
    pips = {"OpenCV": Outcome({"gstreamer": False})}
    assert traps.find(examine("35.4.1", pips)) == []
    first, _ = traps.find(examine("35.4.1", {**pips, "GStreamer": ABSENT}))
    assert "pip uninstall opencv" in first.fix


def test_jetpack_4_is_not_offered_cuda_python(examine):
    assert "cuda-python" not in traps.find(examine("32.7.1", NO_BINDING))[0].fix


def test_a_jetson_never_counts_on_the_cpu(examine):
    assert examine("36.4.3", NO_BINDING).backend is None


def test_a_cache_that_cannot_be_made(examine, tmp_path):
    (tmp_path / "file").touch()
    (trap,) = traps.find(examine(None, cache=tmp_path / "file" / "cache"))
    assert "TRTRUN_CACHE" in trap.fix


@pytest.mark.parametrize("library, fatal", [("OpenCV", False), ("TensorRT", True)])
def test_an_import_that_lacks_static_tls_is_not_called_missing(
    examine, monkeypatch, library, fatal
):
    monkeypatch.setenv("LD_PRELOAD", "/mine.so")
    failure = f"`import x` failed: /usr/lib/libgomp.so.1: {probes.NO_STATIC_TLS}. Install it."
    (trap,) = traps.find(examine("35.4.1", {library: Outcome(None, failure)}))
    assert trap.fatal == fatal
    assert trap.fix.startswith("export LD_PRELOAD=/mine.so:/usr/lib/libgomp.so.1 ")


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_plugin_that_lacks_static_tls_loads_after_the_fix(examine, monkeypatch, tmp_path):
    plugin = tmp_path / "usr/lib/aarch64-linux-gnu/gstreamer-1.0/libgstnvvidconv.so"
    plugin.parent.mkdir(parents=True)
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-ftls-model=initial-exec", "-xc", "-", "-o", str(plugin)],
        input=b"__thread char block[16384]; char *first(void) { return block; }",
        check=True,
    )
    monkeypatch.setattr(board, "ROOT", tmp_path)
    (trap,) = traps.find(examine("35.4.1", {"All together": probes.load_together()}))
    assert "static TLS block" in trap.finding
    monkeypatch.setenv(*trap.fix.split()[1].split("="))
    assert traps.find(examine("35.4.1", {"All together": probes.load_together()})) == []
