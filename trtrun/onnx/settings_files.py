"""The config.json and preprocessor_config.json that a Hugging Face export leaves by its model.

They become text entries like a model's metadata, so that a plan's outline can keep them.
"""

import json
import os
from pathlib import Path
from typing import Any, Dict, Mapping, Sequence

from trtrun.errors import InputError
from trtrun.profiles import TensorInfo
from trtrun.support.text_files import read_text

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
PREFIX = "trtrun:"  # of each entry's key

_INPUT_NAME = "pixel_values"  # any other model only happens to share a folder with the files
_LABELS = ("id2label", "label_names")  # entries of their own, as a plan may lack room for them


def read_entries(model: Any, inputs: Sequence[TensorInfo]) -> Dict[str, str]:
    """Read the files beside the model at this path, or above a Hub repository's onnx/ folder."""
    if not isinstance(model, (str, os.PathLike)) or all(i.name != _INPUT_NAME for i in inputs):
        return {}
    folder = Path(os.path.abspath(os.path.expanduser(os.fsdecode(model)))).parent
    if folder.name == "onnx" and not (folder / CONFIG).exists():
        folder = folder.parent
    config, processor = (_read_object(folder / name) for name in (CONFIG, PROCESSOR))
    parts = {f"{CONFIG}:{key}": {key: config.pop(key)} for key in _LABELS if key in config}
    # The other tables describe the network's insides, or repeat the labels.
    parts[CONFIG] = {
        key: value
        for key, value in config.items()
        if key == "pretrained_cfg" or not isinstance(value, dict)
    }
    parts[PROCESSOR] = processor
    return {PREFIX + name: json.dumps(part) for name, part in parts.items() if part}


def content_of(file: str, entries: Mapping[str, str]) -> Dict[str, Any]:
    """Put one file's settings together again."""
    content: Dict[str, Any] = {}
    for key, text in entries.items():
        if key.startswith(PREFIX + file):
            content.update(json.loads(text))
    return content


def _read_object(path: Path) -> Dict[str, Any]:
    text = read_text(path, "settings file") if path.exists() else "{}"
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a Hugging Face settings file: it holds no JSON object.")
    return content
