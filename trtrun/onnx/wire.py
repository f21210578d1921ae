"""Protocol Buffers' wire format, enough to read and write ONNX without the `onnx` package.

A message is a run of numbered fields. Reading yields views, so weights are skipped, never copied.
"""

from typing import Iterator, List, NamedTuple, Sequence, Tuple, Union

Bytes = Union[bytes, memoryview]

VARINT, FIXED64, BLOCK, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
_NOTHING = memoryview(b"")


class WireError(Exception):
    """Bytes that are no well-formed message."""


class Field(NamedTuple):
    number: int
    integer: int  # a varint's signed value, else 0
    block: memoryview  # a string's or a nested message's bytes, else empty
    encoded: memoryview  # the whole field with its tag, to copy it unchanged

    @property
    def text(self) -> str:
        return str(self.block, "utf-8", "replace")

    @property
    def integers(self) -> Iterator[int]:
        """The numbers of a repeated field, which a writer may have packed into one block."""
        if self.encoded[0] & 7 == VARINT:
            yield self.integer
        position = 0
        while position < len(self.block):
            value, position = read_varint(self.block, position)
            yield value


def read_varint(data: Bytes, position: int) -> Tuple[int, int]:
    """Return the unsigned number at `position`, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise WireError("it ends in the middle of a number")
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), position
    raise WireError("it holds a number that is too long")


def read_fields(message: Bytes) -> Iterator[Field]:
    data = memoryview(message)
    end = 0
    while end < len(data):
        start = end
        tag, end = read_varint(data, end)
        number, kind = tag >> 3, tag & 7
        integer, block = 0, _NOTHING
        if number and kind == VARINT:
            integer, end = read_varint(data, end)
            integer -= (integer >> 63) << 64
        elif number and kind == BLOCK:
            length, first = read_varint(data, end)
            end = first + length
            block = data[first:end]
        elif number and kind in _FIXED_SIZES:
            end += _FIXED_SIZES[kind]
        else:
            raise WireError("it holds a field of no known kind")
        if end > len(data):
            raise WireError(f"it ends {end - len(data)} bytes early")
        yield Field(number, integer, block, data[start:end])


def write_field(number: int, value: Union[int, str, Bytes]) -> bytes:
    """Encode one field: a number, a string, or bytes such as a nested message."""
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    block = value.encode("utf-8") if isinstance(value, str) else value
    return block_header(number, len(block)) + block


def block_header(number: int, length: int) -> bytes:
    """Encode the tag and length that precede a string or a nested message."""
    return _varint(number << 3 | BLOCK) + _varint(length)


def nest(number: int, pieces: Sequence[Bytes]) -> List[Bytes]:
    """Make `pieces` a nested message, without joining them: they may hold weights."""
    return [block_header(number, sum(map(len, pieces))), *pieces]


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
