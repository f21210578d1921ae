"""The samples of a PGM or PPM file.

Pillow 8.4 ignores the file's white level and refuses the plain and 16-bit colour forms. Later
releases scale them in a Python loop, at about a second for each million samples.
"""

import re
from typing import BinaryIO, NamedTuple, Optional

import numpy as np

_NUMBER = rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,10})"
_HEADER = re.compile(rb"P([2356])" + 3 * _NUMBER + rb"\s")
_HEADER_BYTES = 1 << 16


class Header(NamedTuple):
    width: int
    height: int
    channels: int
    white: int
    is_plain: bool  # the samples are decimal text


def read_header(file: BinaryIO) -> Optional[Header]:
    """The header, after which the file is left. None for a file of another format."""
    match = _HEADER.match(file.read(_HEADER_BYTES))
    file.seek(match.end() if match else 0)
    if match is None:
        return None
    kind, width, height, white = map(int, match.groups())
    if not 0 < white < 1 << 16:
        raise ValueError(f"its white level is {white}")
    return Header(width, height, 3 if kind in (3, 6) else 1, white, kind < 4)


def read_samples(file: BinaryIO, header: Header) -> np.ndarray:
    """The samples as height x width x channels, from 0 to the header's white level."""
    count = header.height * header.width * header.channels
    if header.is_plain:
        words = (word for line in file for word in line.partition(b"#")[0].split())
        samples = np.fromiter(map(int, words), np.uint16, count)
    else:
        dtype = np.dtype(">u2" if header.white > 255 else "u1")
        samples = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return samples.reshape(header.height, header.width, header.channels)
