import hashlib
import json
import os

import numpy as np
import pytest

from tests.media.conftest import server  # noqa: F401
from trtrun.vision.zoo import hub, resnet, resnet_graph

CLASSES = ["ant", "bee", "cat", "dog", "eel"]


def safetensors(weights):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in {"bn1.num_batches_tracked": np.array(7, np.int64), **weights}.items():
        dtype = "F32" if array.dtype == np.float32 else "I64"
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.fixture
def mirror(server, monkeypatch, tmp_path):  # noqa: F811
    """A hub on loopback with a tiny ResNet-18, whose classes rank dog, bee, ant on any photo."""
    server.weights = resnet_graph.random_weights(len(CLASSES), width=2)
    server.weights["fc.weight"] *= 1e-4
    server.weights["fc.bias"] = np.log([0.1, 0.25, 0.03, 0.6, 0.02]).astype(np.float32)
    names = {str(index): f"{name}, Animalia" for index, name in reversed(list(enumerate(CLASSES)))}
    for constant, name, body in [
        ("WEIGHTS", "model.safetensors", safetensors(server.weights)),
        ("CLASS_NAMES", "config.json", json.dumps({"id2label": names}).encode()),
    ]:
        server.files[f"/tiny/net/resolve/abc/{name}"] = body
        file = hub.HubFile("tiny/net", "abc", name, hashlib.sha256(body).hexdigest())
        monkeypatch.setattr(resnet, constant, file)
    for variable in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path / "cache"))
    return server
