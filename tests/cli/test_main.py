import logging
import os
import subprocess
import sys

import numpy as np
import pytest

import trtrun
from tests.conftest import ROOT
from tests.onnx import graphs
from trtrun.cli import inspect
from trtrun.cli.main import COMMANDS


def in_child(*arguments, stdout=subprocess.PIPE):
    environment = dict(os.environ, LC_ALL="C", LANG="C", PYTHONPATH=str(ROOT))
    command = [sys.executable, "-m", "trtrun", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, run_cli):
    code, out, _ = run_cli(name, "--help")
    assert (code, out.split()[:3]) == (0, ["usage:", "trtrun", name])
    assert f"  {name} " in run_cli("--help")[1]


def test_the_version(run_cli):
    assert run_cli("--version") == (0, f"trtrun {trtrun.__version__}\n", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "commands:"),
        ("biuld relu.onnx", "Did you mean build?"),
        ("--onnx=relu.onnx", "a command comes before --onnx"),
        ("build relu.onnx --save-prof p.json", "Did you mean --save-profiles?"),
        ("build relu.onnx --max_batch=4", "Did you mean --max-batch?"),
        ("build relu.onnx --gadget=0", "flag --gadget.\n"),
        ("build relu.onnx --minshapes=data:1x3x2x2", "Did you mean --minShapes?"),
        ("build relu.onnx --profile", "--profile: expected one argument"),
        ("inspect relu.onnx pair.onnx", "unexpected argument 'pair.onnx'"),
        ("inspect", "no model is given"),
        ("inspect relu.onnx --onnx pair.onnx", "one model is needed"),
        ("inspect absent.onnx", "No such file"),
        ("inspect .", "is a folder"),
        ("inspect x.npy", "x.npy"),
    ],
)
def test_a_mistake_exits_2_with_a_message(line, message, folder, run_cli):
    code, out, err = run_cli(*line.split())
    assert (code, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


def test_ctrl_c_exits_130_quietly(run_cli, monkeypatch):
    def interrupted(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(inspect, "run", interrupted)
    assert run_cli("inspect") == (130, "", "")


def test_what_is_logged_at_each_verbosity(run_cli, monkeypatch):
    def chatter(args):
        logging.getLogger("trtrun.runtime").warning("careful")
        logging.getLogger("trtrun.building.build").info("progress")
        logging.getLogger("trtrun.runtime").info("more")
        logging.getLogger("trtrun.runtime").debug("all")
        return 0

    monkeypatch.setattr(inspect, "run", chatter)
    assert run_cli("inspect", "-vv")[2] == "warning: careful\nprogress\nmore\nall\n"
    assert run_cli("-v", "inspect")[2] == "warning: careful\nprogress\nmore\n"
    assert run_cli("inspect")[2] == "warning: careful\nprogress\n"


def test_numpy_alone_inspects_a_model_and_writes_its_profiles(folder):
    for name in ("onnx", "onnxruntime", "google", "tensorrt", "tensorrt_rtx", "pycuda"):
        (folder / f"{name}.py").write_text("raise SystemExit('imported ' + __name__)")
    child = in_child("inspect", "relu.onnx")
    assert (child.returncode, child.stderr, b"batch x 3" in child.stdout) == (0, b"", True)
    child = in_child("build", "relu.onnx", "--shape=1x3x2x2", "--save-profiles=p.json")
    assert (child.returncode, child.stderr, (folder / "p.json").exists()) == (0, b"", True)


def test_a_closed_pipe_is_no_error(folder):
    reader, writer = os.pipe()
    os.close(reader)
    child = in_child("inspect", "relu.onnx", stdout=writer)
    os.close(writer)
    assert (child.returncode, child.stderr) == (141, b"")


def test_a_full_disk_is_a_message(folder):
    with open("/dev/full", "wb") as full:
        child = in_child("inspect", "relu.onnx", stdout=full)
    assert (child.returncode, child.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in child.stderr


def test_names_beyond_ascii_in_the_c_locale(folder):
    name, model, saved = "\u56fe\u50cf", "mod\xe8le.onnx".encode(), "r\xe9sultat.npz".encode()
    with open(model, "wb") as file:
        file.write(graphs.relu([1, 3, "h", 2], name, "caf\xe9"))
    shape, given = f"{name}:1x3x1..2x2".encode(), f"{name}=x.npy".encode()
    child = in_child("run", model, given, "--shape", shape, "--backend=cpu", "-o", saved)
    assert child.returncode == 0, child.stderr
    assert "caf\xe9".encode() in child.stdout
    assert saved in child.stdout
    with open(saved, "rb") as file:
        assert np.load(file)["caf\xe9"].sum() == 15
