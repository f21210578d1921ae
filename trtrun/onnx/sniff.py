"""Recognising an ONNX file by its first bytes, and naming what a file is instead."""

from typing import Optional

from trtrun.onnx.schema import MODEL_GRAPH
from trtrun.onnx.wire import BLOCK, VARINT, Bytes, WireError, read_varint

HEAD_BYTES = 1 << 20  # enough to tell by, with room for Ultralytics' metadata before a plan

_MODEL_VARINTS = (1, 5)  # ir_version and model_version; every other field is a block
_MODEL_BLOCKS = (2, 3, 4, 6, 8, 14, 20, 25, 26)

_EXPORT = "Export the model to ONNX first"
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer. Run 'git lfs pull' to get the model"),
    (0, b"PK\x03\x04", f"a zip archive, such as a PyTorch or Keras checkpoint. {_EXPORT}"),
    *(
        (0, bytes([0x80, protocol]), f"a pickle, such as a PyTorch checkpoint. {_EXPORT}")
        for protocol in range(2, 6)
    ),
    (0, b"\x89HDF", f"an HDF5 file, such as a Keras model. {_EXPORT}"),
    (4, b"TFL3", "a TensorFlow Lite model. Convert it to ONNX first"),
    (4, b"ORTM", "in ONNX Runtime's own format. Use the .onnx file that it was made from"),
    (8, b'{"', f"a safetensors file, which holds weights but no graph. {_EXPORT}"),
    (0, b"\x1f\x8b", "a gzip archive. Unpack it first"),
    *((0, magic, "a TensorRT plan") for magic in (b"ptrt", b"ftrt", b"vtrt")),
)


def is_onnx(data: Bytes) -> bool:
    """Whether `data` begins as an ONNX model does. The rest may be damaged or missing."""
    # Ultralytics puts a length and JSON before a plan, and that length can look like any tag.
    if data[3:5] == b"\0{":
        return False
    position = 0
    try:
        for _ in range(10_000):
            tag, position = read_varint(data, position)
            number, kind = tag >> 3, tag & 7
            if (number, kind) == (MODEL_GRAPH, BLOCK):
                # The graph's tag is a colon in ASCII, so plain text can begin with it too.
                return tag != data[0] or _graph_ends_at_a_field(data)
            value, position = read_varint(data, position)
            if kind == BLOCK and number in _MODEL_BLOCKS:
                position += value
            elif kind != VARINT or number not in _MODEL_VARINTS:
                break
    except WireError:
        pass
    return False


def _graph_ends_at_a_field(data: Bytes) -> bool:
    """Whether a leading graph field is followed by ir_version or an opset, as in a real model."""
    length, position = read_varint(data, 1)
    return position + length < len(data) and data[position + length] in (0x08, 0x42)


def identify(data: Bytes) -> Optional[str]:
    """Say what a file that is no model seems to be, and what to do, in words that follow "it
    is"."""
    head = bytes(data[:256])
    if not head:
        return "empty. Copy or download it again"
    for offset, signature, meaning in _SIGNATURES:
        if head.startswith(signature, offset):
            return meaning
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "a web page. Download the raw file, not the page that shows it"
    return None
