"""Whole programs in jetson-inference's style, which never mention trtrun."""

import os
import runpy
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import trtrun.compat
from tests.conftest import ROOT
from trtrun.compat.log import Log
from trtrun.vision import load_image

COUNTER = """
import argparse, sys
from jetson_inference import *
from jetson_utils import Log, cudaFont, videoOutput, videoSource
from wording import REPORT

nets = [actionNet, backgroundNet, depthNet, detectNet, imageNet, poseNet, segNet]
usage = "".join(each.Usage() for each in [*nets, videoSource, videoOutput, Log])
parser = argparse.ArgumentParser(epilog=usage)
parser.add_argument("input")
parser.add_argument("output")
parser.add_argument("--network", default="ssd-mobilenet-v2")
parser.add_argument("--room")
args = parser.parse_known_args()[0]
parser.format_help()

sink = videoOutput(args.output, argv=sys.argv)
net = detectNet(args.network, sys.argv, 0.5)
camera, font = videoSource(args.input, argv=sys.argv), cudaFont(size=10)
while True:
    frame = camera.Capture()
    if frame is None:
        continue
    names = [net.GetClassDesc(each.ClassID) for each in net.Detect(frame, overlay="box")]
    print(REPORT.format(args.room, names))
    font.OverlayText(frame, text=args.room, x=1, y=38, color=font.White)
    sink.Render(frame)
    sink.SetStatus("{:.0f} FPS".format(net.GetNetworkFPS()))
    net.PrintProfilerTimes()
    if not camera.IsStreaming() or not sink.IsStreaming():
        break
if __name__ == "__main__":
    sys.exit(7)
"""

MATLAB = """
import sys
import jetson.inference
import jetson.utils

net = jetson.inference.segNet(
    argv=["--model=" + sys.argv[1], "--input_blob=data", "--output_blob=softmax"]
)
image, width, height = jetson.utils.loadImageRGBA(sys.argv[2])
ids = jetson.utils.cudaAllocMapped(width=width, height=height, format="gray8")
net.Process(image, width, height, "void")
net.Mask(ids, width, height)
net.Overlay(image, width, height, "point")
jetson.utils.cudaDeviceSynchronize()
jetson.utils.saveImageRGBA("overlay.png", image, width, height)
classes = jetson.utils.cudaToNumpy(ids)[:, :, 0]
"""


def python(*arguments, **variables):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "universal_newlines": True}
    environment = dict(os.environ, PYTHONPATH=path, **variables)
    return subprocess.run([sys.executable, *arguments], env=environment, **options)


def test_the_command_runs_a_program_as_python_would(scene):
    (scene / "app").mkdir()
    (scene / "app" / "count.py").write_text(COUNTER)
    (scene / "app" / "wording.py").write_text("REPORT = 'in the {}: {}'")
    (scene / "app" / "jetson_utils.py").write_text("raise SystemExit('the real one')")
    flags = "--room hall --model=det.onnx --labels=ssd.txt --loop=2 --backend=cpu"
    run = python("-m", "trtrun.compat", "app/count.py", "photo.png", "out/%i.png", *flags.split())
    assert run.returncode == 7, run.stderr
    assert run.stdout.count("in the hall: ['thing']") == run.stdout.count("total") == 3
    assert run.stderr.count("recognised as 'ssd'") == 1
    drawn = load_image("out/2.png")
    assert drawn[24, 32, 1] > 0 and drawn[38:, :20, 1].max() > 100 and drawn[2, 60, 1] == 0


def test_a_missing_program_is_named(scene):
    run = python("-m", "trtrun.compat", "absent.py")
    assert run.returncode == 2 and "no file absent.py" in run.stderr


def test_only_install_hides_the_real_packages_and_jetson_gpio_stays(scene):
    for name in ("Jetson/__init__", "Jetson/GPIO", "jetson_utils", "jetson"):
        (scene / name).parent.mkdir(exist_ok=True)
        (scene / f"{name}.py").write_text("REAL = True")
    code = (
        "import trtrun.compat, trtrun.compat.jetson_inference, jetson_utils; jetson_utils.REAL\n"
        "trtrun.compat.install(); trtrun.compat.install()\n"
        "import jetson, jetson_utils, jetson_utils_python, Jetson.GPIO, Jetson.Inference\n"
        "print(jetson.REAL, Jetson.GPIO.REAL, jetson_utils.VERSION, Jetson.Inference.VERSION)"
    )
    run = python("-c", code)
    assert run.stdout == "True True 1.0.0 1.0.0\n", run.stderr


def test_the_matlab_export_with_a_dynamic_batch_runs(machine, shared, scene, monkeypatch):
    model = str(shared / "cases" / "matlab_deeplab.onnx")
    photo = np.random.RandomState(0).randint(0, 256, (7, 7, 3)).repeat(32, 0).repeat(32, 1)
    trtrun.vision.save_image("blocks.png", photo.astype(np.uint8))
    (scene / "weeds.py").write_text(MATLAB)
    monkeypatch.setattr(sys, "argv", ["weeds.py", model, "blocks.png"])
    trtrun.compat.install()
    classes = runpy.run_path("weeds.py")["classes"]
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (scores,) = session.run(None, {"data": np.float32(photo.transpose(2, 0, 1)[None])})
    expected = scores[0].argmax(axis=0)
    assert 0.02 < expected.mean() < 0.98 and (classes == expected).mean() > 0.99
    assert not np.array_equal(load_image("overlay.png"), photo)


def test_the_log_obeys_its_level_and_its_file(scene, capsys, no_tensorrt):
    trtrun.compat.install()
    Log.Verbose("shown\x1b[2J")
    Log.Debug("hidden")
    assert capsys.readouterr().out == "shown\\x1b[2J\n"
    flags = ["--model=cls.onnx", "--log-level=warning", "--log_file=log.txt"]
    sys.modules["jetson_inference"].imageNet(argv=flags).PrintProfilerTimes()
    Log.Error("mine")
    lines = (scene / "log.txt").read_text().splitlines()
    assert lines[-1] == "mine" and {line[:8] for line in lines[:-1]} == {"warning:"}
    assert (Log.GetLevel(), Log.GetFilename()) == ("warning", "log.txt")
    assert capsys.readouterr().out == ""
    with pytest.raises(trtrun.InputError, match="'loud'"):
        Log.SetLevel("loud")
