"""timm's ImageNet ResNet-18, fetched and turned into ONNX without torch."""

import json
from pathlib import Path
from typing import Dict, List

import numpy as np

from trtrun.support import files
from trtrun.vision.zoo import hub, resnet_graph

WEIGHTS = hub.HubFile(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "model.safetensors",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
# timm's repositories name no classes. This one lists the same thousand, in the same order.
CLASS_NAMES = hub.HubFile(
    "microsoft/resnet-50",
    "34c2154c194f829b11125337b98c8f5f9965ff19",
    "config.json",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
)


def fetch_model() -> Path:
    """The ONNX file. It takes RGB, normalised by ImageNet's mean and std, at any batch and size."""
    weights = _read_safetensors(hub.fetch(WEIGHTS).read_bytes())
    return _keep("resnet18.onnx", resnet_graph.write_classifier(weights))


def fetch_labels() -> Path:
    """A text file with one class name a line."""
    names = [synonyms.split(",")[0] for synonyms in fetch_synonyms()]
    return _keep("resnet18_labels.txt", "".join(f"{name}\n" for name in names).encode("utf-8"))


def fetch_synonyms() -> List[str]:
    """Each class's names in full, such as "tench, Tinca tinca"."""
    synonyms = json.loads(hub.fetch(CLASS_NAMES).read_text(encoding="utf-8"))["id2label"]
    return [synonyms[str(index)] for index in range(len(synonyms))]


def _read_safetensors(data: bytes) -> Dict[str, np.ndarray]:
    """The float32 tensors of a checked file. The safetensors package needs Python 3.7."""
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start].decode("utf-8")).items():
        if entry.get("dtype") == "F32":
            first, end = entry["data_offsets"]
            flat = np.frombuffer(data, "<f4", (end - first) // 4, start + first)
            tensors[name] = flat.reshape(entry["shape"])
    return tensors


def _keep(name: str, data: bytes) -> Path:
    """Write `data` into the cache unless it is there. This mends a stale or damaged file."""
    path = files.cache_root() / "demo" / name
    try:
        if not path.is_file() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(path, data)
    except OSError as error:
        raise files.WriteError(
            f"cannot write {path}. Set TRTRUN_CACHE to a folder that you can write to."
        ) from error
    return path
