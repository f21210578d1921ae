"""Whether a video file is shorter than its own headers say. OpenCV and GStreamer do not tell."""

import os
from pathlib import Path
from typing import BinaryIO

_MATROSKA, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def is_cut_short(path: Path) -> bool:
    """Whether an MP4, QuickTime, AVI, Matroska or WebM file is truncated. False for others."""
    with path.open("rb") as file:
        head, length = file.read(256), os.fstat(file.fileno()).st_size
        if head.startswith(_MATROSKA):
            return _matroska_end(head) > length
        if head.startswith(b"RIFF"):
            return 8 + int.from_bytes(head[4:8], "little") > length
        return head[4:8] in _FIRST_MP4_BOXES and _mp4_end(file, length) > length


def _mp4_end(file: BinaryIO, length: int) -> int:
    position = 0
    while position + 8 <= length:
        file.seek(position)
        header = file.read(16)
        size = int.from_bytes(header[:4], "big")
        if size == 1:
            size = int.from_bytes(header[8:], "big")
        if size < 8:  # it runs to the end of the file, wherever that is
            break
        position += size
    return position


def _matroska_end(head: bytes) -> int:
    """Where the header says that the file ends. 0 if unknown, as in a live recording."""
    before, _, rest = head.partition(_MATROSKA_SEGMENT)
    if not rest:
        return 0
    width = 9 - rest[0].bit_length()  # the first set bit gives the size's own width
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(rest[:width], "big") & unknown
    return 0 if size == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + size
