import os
import subprocess
import sys
import time

import numpy as np

import trtrun
from tests.conftest import ROOT
from tests.models import node, save_model

VERSIONS = ["8.0", "8.2", "8.4", "8.5", "8.6", "10.3", "10.13", "11", "rtx"]
SMALL, WIDE = (1, 1, 4, 6), (1, 1, 6, 4)
RANGE = trtrun.Profile({"x": ((1, 1, 2, 2), (1, 1, 4, 4), (2, 1, 8, 8))})


def noise(shape, low=0.0, high=1.0, seed=0):
    return np.random.RandomState(seed).uniform(low, high, shape).astype(np.float32)


def normalizer(folder):
    """x Nx4 -> y = x / rms(x). Above 256, the squares pass fp16's range."""
    nodes = [
        node("Relu", ["x"], ["positive"], name="relu"),
        node("Mul", ["positive", "positive"], ["squares"], name="square"),
        node("ReduceMean", ["squares"], ["mean"], name="average", axes=[1]),
        node("Sqrt", ["mean"], ["rms"], name="root"),
        node("Div", ["positive", "rms"], ["y"], name="divide"),
    ]
    return save_model(folder / "normalizer.onnx", nodes, {"x": ["N", 4]}, {"y": ["N", 4]})


def start_python(code, *arguments, **options):
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=dict(os.environ, PYTHONPATH=os.pathsep.join(paths)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        universal_newlines=True,
        **options,
    )


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")
