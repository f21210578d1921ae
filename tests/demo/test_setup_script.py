""".ci/setup on machines that are not at hand, seen through a Python that only takes notes."""

import os
import subprocess
from pathlib import Path

import pytest

from trtrun.support import board

SETUP = Path(__file__).resolve().parents[2] / ".ci" / "setup"

NOTE_TAKER = r"""#!/bin/bash
echo "$*" >>"$NOTES"
case "$*" in
    "") echo "$GPU_CUDA" ;;
    *version_info*) echo 3.6 ;;
    "-m venv"*) [ -z "$NO_VENV" ] && mkdir -p "$VENV/bin" && cp "$0" "$VENV/bin/python" ;;
    "-c import pip"*) false ;;
    "-c import pycuda.driver") grep -q "pycuda<" "$NOTES" ;;
    "-c import "*) [[ " $MODULES " == *" ${2#import } "* ]] ;;
    *" install "*pycuda*) echo "PATH=$PATH" >>"$NOTES"; [ -z "$NO_COMPILER" ] ;;
esac
"""

off_jetson = pytest.mark.skipif(board.is_jetson(), reason="the script sees that this is a Jetson")


@pytest.fixture
def set_up(tmp_path):
    python, notes = tmp_path / "python", tmp_path / "notes"
    python.write_text(NOTE_TAKER)
    python.chmod(0o755)

    def run(**machine):
        notes.write_text("")
        paths = {"PYTHON": str(python), "NOTES": str(notes), "VENV": str(tmp_path / "my venv")}
        done = subprocess.run(
            ["bash", str(SETUP), "test"],
            env={"PATH": os.environ["PATH"], **paths, **machine},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            universal_newlines=True,
        )
        assert done.stdout == ("" if done.returncode else f"{tmp_path}/my venv/bin/python\n")
        return done.returncode, notes.read_text(), done.stderr

    return run


def test_a_nano_keeps_jetpacks_modules_and_compiles_pycuda(set_up):
    code, calls, _ = set_up(JETSON="1", GPU_CUDA="10", MODULES="tensorrt")
    assert code == 0
    assert "-m venv --system-site-packages" in calls
    assert calls.index("pip==21.3.1") < calls.index("--editable") < calls.index("pycuda<2022.2")
    assert "PATH=/usr/local/cuda/bin:" in calls
    assert "numpy<2" in calls
    assert "opencv" not in calls
    assert "tensorrt-rtx" not in calls
    assert "cuda-python" not in calls


def test_a_binding_that_is_there_is_kept(set_up):
    _, calls, _ = set_up(JETSON="1", GPU_CUDA="12", MODULES="tensorrt cuda.bindings.driver")
    assert "pycuda<" not in calls


def test_cuda_python_takes_pycudas_place(set_up):
    code, calls, _ = set_up(JETSON="1", GPU_CUDA="11", NO_COMPILER="1")
    assert code == 0
    assert "cuda-python==11.*" in calls


def test_on_jetpack_4_it_cannot_and_the_next_run_tries_again(set_up):
    code, calls, said = set_up(JETSON="1", GPU_CUDA="10", NO_COMPILER="1")
    assert code == 1
    assert "cuda-python==" not in calls
    assert "build-essential python3-dev" in said
    assert "pycuda<2022.2" in set_up(JETSON="1", GPU_CUDA="10")[1]


@off_jetson
def test_a_pc_with_a_gpu_gets_tensorrt_rtx(set_up):
    _, calls, _ = set_up(GPU_CUDA="12")
    assert "tensorrt-rtx-cu12==" in calls
    assert "cuda-python==12.*" in calls
    assert "--system-site-packages" not in calls


@off_jetson
def test_a_pc_without_one_does_not_and_is_set_up_once(set_up):
    _, calls, _ = set_up()
    assert "opencv-python-headless" in calls
    assert "tensorrt" not in calls
    assert "install" not in set_up()[1]
    assert "numpy==1.19.4" in set_up(PACKAGES="numpy==1.19.4")[1]


def test_a_missing_venv_module_is_explained(set_up):
    code, _, said = set_up(NO_VENV="1")
    assert code == 1
    assert "sudo apt-get install python3-venv" in said
