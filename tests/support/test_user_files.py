"""Text files and NumPy files as users give them: their encodings, damage and limits."""

import contextlib
import os
import tracemalloc

import numpy as np
import pytest

from trtrun.building.samples import load_sample
from trtrun.errors import InputError
from trtrun.shapes.profile_file import read_profiles
from trtrun.shapes.traffic import read_traffic
from trtrun.support import board
from trtrun.support.text_files import read_bytes, read_text
from trtrun.support.units import MIB
from trtrun.vision.labels import read_colors, read_labels

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Each of these is misread in some encoding by a guess from letter statistics.
WESTERN = ["cat", "5\u20ac", "\xe9\r\n\xfc", "90\xb0\r\ncat\r\n", "M\xfcll\nit\u2019s\n"]
OTHER = [
    "charset=cp1252 \u732b",
    "a\u732b\n\xc6ble",
    "1\n\u732b",
    "0 \u043a\u043e\u0442\n\U0001f431",
]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_short_text_is_read_in_each_encoding(tmp_path, caplog, encoding):
    for text in WESTERN + (OTHER if encoding in UNICODE else []):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file", "label file") == text
    assert ("read as Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_an_accent_at_the_end_of_a_long_file_is_read(tmp_path, encoding):
    text = "cat\n" * (11 * MIB // len("cat\n".encode(encoding))) + "caf\xe9"
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", "label file")[-8:] == "cat\ncaf\xe9"


@contextlib.contextmanager
def refused_cheaply(words):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            yield
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "read", [read_labels, read_colors, read_profiles, lambda path: read_traffic([path])]
)
def test_a_large_text_file_is_refused_unread(tmp_path, read):
    with (tmp_path / "file").open("wb") as file:
        file.truncate(16 * MIB + 1)
    with refused_cheaply(r"limit for a \w+ file, 16.0 MiB"):
        read(tmp_path / "file")


def test_a_pipe_has_the_same_limit():
    def through_pipe(data):
        reader, writer = os.pipe()
        os.write(writer, data)
        os.close(writer)
        with open(reader, "rb"):
            return read_bytes(f"/dev/fd/{reader}", "label file", limit=3)

    assert through_pipe(b"cat") == b"cat"
    with pytest.raises(InputError, match="larger than the limit"):
        through_pipe(b"cats")


def test_large_arrays_are_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "total_memory", lambda: 16 * MIB)
    half = np.zeros(3 * MIB, np.uint8)
    np.save(str(tmp_path / "large.npy"), [half, half])
    np.savez_compressed(str(tmp_path / "large.npz"), a=half, b=half)
    np.savez_compressed(str(tmp_path / "fits.npz"), a=half)
    for name in ("large.npy", "large.npz"):
        with refused_cheaply("holds 6.0 MiB, but the limit .* is 4.0 MiB"):
            load_sample(tmp_path / name)
    assert load_sample(tmp_path / "fits.npz")["a"].shape == half.shape


@pytest.mark.parametrize("old, new", [(b"}", b" "), (b"(4,)", b"(9,)"), (b"'<f4'", b"[[1]]")])
def test_a_damaged_npy_is_named(tmp_path, old, new):
    path = tmp_path / "x.npy"
    np.save(str(path), np.ones(4, np.float32))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=r"x\.npy is no whole"):
        load_sample(path)


@pytest.mark.parametrize("offset, value", [(8, 1), (10, 9)], ids=["encrypted", "deflate64"])
def test_a_repacked_npz_names_the_cause(tmp_path, offset, value):
    path = tmp_path / "x.npz"
    np.savez(str(path), x=np.ones(4))
    data = bytearray(path.read_bytes())
    data[data.rfind(b"PK\1\2") + offset] = value
    path.write_bytes(data)
    with pytest.raises(InputError, match="encrypted, or compressed"):
        load_sample(path)
