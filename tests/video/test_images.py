import struct
import zlib

import cv2
import numpy as np
import pytest

from trtrun.errors import InputError
from trtrun.vision.images import load_image, save_image

RGB = np.random.RandomState(0).randint(0, 256, (6, 8, 3)).astype(np.uint8)


def exif(orientation):
    return b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, orientation, 0, 0)


def test_a_saved_image_comes_back_and_is_rgb(tmp_path):
    save_image(tmp_path / "a.PNG", RGB)
    assert np.array_equal(load_image(tmp_path / "a.PNG"), RGB)
    assert np.array_equal(cv2.imread(str(tmp_path / "a.PNG")), RGB[..., ::-1])


@pytest.mark.parametrize("orientation, turns", [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_followed(tmp_path, orientation, turns):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    jpeg = cv2.imencode(".jpg", stored)[1].tobytes()
    block = b"Exif\0\0" + exif(orientation)
    segment = b"\xff\xe1" + struct.pack(">H", len(block) + 2) + block
    (tmp_path / "a.jpg").write_bytes(jpeg[:2] + segment + jpeg[2:])
    assert np.array_equal(load_image(tmp_path / "a.jpg") > 127, np.rot90(stored, turns) > 127)


def png_with_exif(pixels, block):
    png = cv2.imencode(".png", pixels)[1].tobytes()
    chunk = b"eXIf" + block
    chunk = struct.pack(">I", len(block)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:33] + chunk + png[33:]  # after the header chunk


def webp_with_exif(pixels, block):
    height, width = pixels.shape[:2]
    lossless = cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, 101])[1].tobytes()
    canvas = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    body = b"WEBPVP8X" + struct.pack("<II", 10, 8) + canvas + lossless[12:]
    body += b"EXIF" + struct.pack("<I", len(block)) + block
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.mark.parametrize(
    "encode, channels", [(png_with_exif, 3), (png_with_exif, 4), (webp_with_exif, 3)]
)
def test_exif_rotation_of_other_formats(tmp_path, encode, channels):
    opaque = np.dstack([RGB[..., ::-1], np.full((6, 8), 255, np.uint8)])[..., :channels]
    turned = [np.rot90(RGB, turns) for turns in range(4)]
    mirrored = [np.fliplr(picture) for picture in turned]
    by_orientation = [RGB, RGB, mirrored[0], turned[2], mirrored[2]]
    by_orientation += [mirrored[3], turned[3], mirrored[1], turned[1]]
    for orientation, expected in enumerate(by_orientation):
        (tmp_path / "a").write_bytes(encode(opaque, exif(orientation)))
        assert np.array_equal(load_image(tmp_path / "a"), expected), orientation
    (tmp_path / "a").write_bytes(encode(opaque, exif(6)[:12]))
    assert np.array_equal(load_image(tmp_path / "a"), RGB)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", ["gray", "color", "opaque"])
def test_gray_alpha_and_16_bits(tmp_path, kind, bits, suffix):
    bgr = RGB[..., ::-1]
    stored = {"gray": RGB[..., 0], "color": bgr, "opaque": np.dstack([bgr, np.full((6, 8), 255)])}
    pixels = stored[kind].astype(f"uint{bits}") * (257 if bits == 16 else 1)
    assert cv2.imwrite(str(tmp_path / f"a{suffix}"), pixels)
    expected = RGB[..., [0, 0, 0]] if kind == "gray" else RGB
    assert np.array_equal(load_image(tmp_path / f"a{suffix}"), expected)


def test_what_is_transparent_is_white(tmp_path):
    save_image(tmp_path / "a.png", np.uint8([[[9, 9, 9, 0], [255, 0, 0, 128], [1, 2, 3, 255]]]))
    assert load_image(tmp_path / "a.png").tolist() == [[[255] * 3, [255, 127, 127], [1, 2, 3]]]


@pytest.mark.parametrize("keep", [0, 1, 30, -40])
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_file_cut_short_is_refused(tmp_path, suffix, keep):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(cv2.imencode(suffix, np.tile(RGB, (8, 8, 1)))[1].tobytes()[:keep])
    with pytest.raises(InputError, match=r"cut short|damaged"):
        load_image(path)


@pytest.mark.parametrize("image", [RGB / 255, RGB[..., :2], RGB[:0], None])
def test_saving_a_wrong_array_leaves_the_old_file(tmp_path, image):
    (tmp_path / "a.png").write_bytes(b"old")
    with pytest.raises(InputError, match="takes uint8"):
        save_image(tmp_path / "a.png", image)
    assert (tmp_path / "a.png").read_bytes() == b"old"
