import numpy as np
import pytest

from tests.onnx import graphs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with relu.onnx (data: batch x 3 x h x w), pair.onnx and x.npy."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "relu.onnx").write_bytes(graphs.relu(["batch", 3, "h", "w"]))
    (tmp_path / "pair.onnx").write_bytes(graphs.two_inputs("Add", ["n"], ["n"]))
    np.save("x.npy", np.arange(-6, 6, dtype=np.float32).reshape(1, 3, 2, 2))
    return tmp_path
