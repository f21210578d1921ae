import numpy as np
import pytest

from trtrun.onnx.writer import Graph
from trtrun.support import board


def write_convolution(path, channels=1, name="input", batch="batch", size=("height", "width")):
    graph = Graph("convolution")
    kernel = np.random.RandomState(0).normal(size=(2, channels, 3, 3)).astype(np.float32)
    graph.add("Relu", graph.add("Conv", name, kernel, strides=[4, 4]), output="output")
    ports = {name: (batch, channels, *size)}, {"output": (batch, 2, "rows", "columns")}
    path.write_bytes(graph.serialize(*ports))
    return path


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_convolution(tmp_path_factory.mktemp("bench") / "conv.onnx")


class Jetson:
    def __init__(self, root):
        self.root = root
        for path, text in {
            "etc/nv_tegra_release": "# R32 (release), REVISION: 7.1, GCID: 1, BOARD: t210ref",
            "proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
        }.items():
            (root / path).parent.mkdir(parents=True)
            (root / path).write_text(text)

    def add_tegrastats(self, line):
        tool = self.root / "usr/bin/tegrastats"
        tool.parent.mkdir(parents=True)
        tool.write_text(
            f"#!/bin/sh\necho $$ \"$@\" > '{self.root}/started'\n"
            f"while echo '{line}'; do sleep 0.02; done\n"
        )
        tool.chmod(0o755)


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    """The files of a Nano, under a folder that takes the root's place."""
    if board.is_jetson():
        pytest.skip("this is a real Jetson, whose own tegrastats would be found")
    monkeypatch.setattr(board, "ROOT", tmp_path / "root")
    return Jetson(board.ROOT)
