"""Keeping a model's outline with its plan, so that the plan means what the model did.

TensorRT refuses a plan with bytes before or after it, but keeps the network's name. So the name is
"trtrun VERSION EXTENT OUTLINE", with the outline compressed and in Base64. Where it is too short
for that, a file beside the plan has the whole outline.
"""

import base64
import hashlib
import json
import logging
import os
import re
import zlib
from typing import Dict, Mapping, Optional

from trtrun.backends.interface import Plan
from trtrun.backends.tensorrt import loading
from trtrun.errors import InputError, ModelError, PlanError
from trtrun.onnx.model import Model, read_model
from trtrun.onnx.outline import write_outline
from trtrun.onnx.settings_files import read_entries
from trtrun.support import files
from trtrun.support.text_files import MAX_BYTES, read_text

_log = logging.getLogger(__name__)

_VERSION = 1
_SUFFIX = ".trtrun.json"
_NAME = re.compile(r"trtrun (\d{1,9}) (\S+) ?(.*)", re.DOTALL)
# "partial" lacks some metadata. "none" has no outline, of a model that has no metadata to lose.
_WHOLE, _PARTIAL, _NONE = "whole", "partial", "none"


def metadata_to_keep(model: Model) -> Dict[str, str]:
    """Return the model's metadata, with the settings in the Hugging Face files by it."""
    try:
        return {**model.metadata, **read_entries(model.path, model.inputs)}
    except InputError as error:  # only the vision classes need them
        _log.warning("The plan will not keep the Hugging Face settings: %s", error)
        return model.metadata


def network_name(model: Model, metadata: Mapping[str, str], limit: int) -> str:
    """Return a name of at most `limit` characters. The longest metadata is the first to go."""
    extent = _WHOLE
    while True:
        name = f"trtrun {_VERSION} {extent} {_encode(write_outline(model, metadata))}"
        if len(name) <= limit:
            return name
        if not metadata:
            return f"trtrun {_VERSION} {_NONE if extent == _WHOLE else _PARTIAL}"
        longest = max(map(len, metadata.values()))
        metadata = {key: text for key, text in metadata.items() if 2 * len(text) < longest}
        extent = _PARTIAL


def name_in(data: bytes, plan: Optional[Plan], likely: str) -> str:
    """Return the name that trtrun gave a plan, or "". `plan` is None where no GPU can load it."""
    if plan:
        name = loading.name_of(plan)
        return name if _NAME.fullmatch(name) else ""
    if likely.encode() in data:
        return likely
    match = re.search(rb"trtrun \d+ (whole|partial|none)", data)  # its end cannot be told
    return match.group().decode() if match else ""


def write_beside(
    path: files.PathLike, plan: bytes, name: str, model: Model, metadata: Mapping[str, str]
) -> None:
    """Write the outline beside a plan's file, unless the plan's `name` holds all of it."""
    if name.startswith(f"trtrun {_VERSION} {_WHOLE} ") or not os.path.isfile(_full(path)):
        return
    content = {
        "version": _VERSION,
        "plan_sha256": hashlib.sha256(plan).hexdigest(),
        "outline": _encode(write_outline(model, metadata)),
    }
    files.write_atomically(_full(path) + _SUFFIX, json.dumps(content, indent=1).encode() + b"\n")
    _log.log(
        logging.WARNING if metadata else logging.INFO,
        "The plan cannot hold all that %s tells of itself, so keep %s beside it.",
        model.label,
        os.fspath(path) + _SUFFIX,
    )


def read_outline(label: str, path: Optional[str], plan: bytes, name: str) -> Optional[Model]:
    """Return the outline of a plan with this `name`, or None if trtrun did not build it."""
    match = _NAME.fullmatch(name)
    version, extent, text = match.groups() if match else (_VERSION, None, "")
    if int(version) != _VERSION:
        raise _too_new(label, version)
    beside = None if path is None or extent == _WHOLE else _read_beside(path, plan)
    if extent == _PARTIAL and beside is None:
        _log.warning(
            "%s has lost some of what its model told, such as its labels. That is in the file "
            "PLAN%s, which `trtrun build` wrote: keep it beside the plan, and open the plan by "
            "its path.",
            label,
            _SUFFIX,
        )
    if not (beside or text):
        return None
    try:
        packed = base64.b64decode(beside or text)
        return read_model(zlib.decompressobj().decompress(packed, MAX_BYTES))
    except (ValueError, zlib.error, ModelError):
        raise _damaged(f"{path}{_SUFFIX}" if beside else f"the name inside {label}") from None


def _read_beside(path: str, plan: bytes) -> Optional[str]:
    # A link's own name first, as after a download; then that of the file that it points to.
    names = (_full(path) + _SUFFIX, os.path.realpath(_full(path)) + _SUFFIX)
    file = next(filter(os.path.isfile, names), None)
    if file is None:
        return None
    text = read_text(file, "plan's outline")
    try:
        content = json.loads(text)
        version = int(content["version"])
        if version == _VERSION:
            checksum, outline = content["plan_sha256"], str(content["outline"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise _damaged(file) from None
    if version != _VERSION:
        raise _too_new(file, version)
    if checksum != hashlib.sha256(plan).hexdigest():
        _log.warning("%s was written for another plan, so it is not used.", file)
        return None
    return outline


def _encode(outline: bytes) -> str:
    return base64.b64encode(zlib.compress(outline, 9)).decode()


def _full(path: files.PathLike) -> str:
    return os.path.expanduser(os.fspath(path))


def _damaged(what: str) -> PlanError:
    return PlanError(f"{what} is damaged. Copy it again, or rebuild the plan with `trtrun build`.")


def _too_new(what: str, version: object) -> PlanError:
    return PlanError(
        f"{what} describes its model in version {version} of trtrun's format, but this trtrun "
        f"reads version {_VERSION}. Upgrade trtrun, or rebuild the plan here."
    )
