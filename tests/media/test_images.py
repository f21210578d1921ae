import io
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.media.programs import run_code
from trtrun.errors import Error, InputError
from trtrun.media.images import load_image, save_image
from trtrun.vision import VideoSource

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


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, bits, color_type, rows, extra=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, 0))
    packer = zlib.compressobj(1)
    data = b"".join(packer.compress(b"\0" + row) for row in rows) + packer.flush()
    return b"\x89PNG\r\n\x1a\n" + header + extra + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def tiff(width, height, bits, photometric, data, more=()):
    tags = {256: width, 257: height, 258: bits, 262: photometric, 273: 8, 279: len(data)}
    tags = dict(sorted([*tags.items(), *more]))
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(data))
    return start + data + struct.pack("<H", len(tags)) + table + bytes(4)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "a").write_bytes(data)
        return load_image(tmp_path / "a")

    return load


def png_with_exif(pixels, block):
    plain = cv2.imencode(".png", pixels)[1].tobytes()
    return plain[:33] + chunk(b"eXIf", block) + plain[33:]  # after the header chunk


def webp_with_exif(pixels, block):
    height, width = pixels.shape[:2]
    lossless = cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, 101])[1].tobytes()
    canvas = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    body = b"WEBPVP8X" + struct.pack("<II", 10, 8) + canvas + lossless[12:]
    body += b"EXIF" + struct.pack("<I", len(block)) + block
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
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


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation, turns", [(3, 2), (6, -1), (8, 1)])
def test_a_tiff_is_turned_once(load, orientation, turns, compression):
    data = saved(Image.fromarray(RGB), "TIFF", tiffinfo={274: orientation}, compression=compression)
    assert np.array_equal(load(data), np.rot90(RGB, turns))


@pytest.mark.parametrize("block", [b"", b"MM", b"no TIFF header", exif(6)[:6], exif(99)])
def test_damaged_exif_data_is_passed_over(load, block):
    assert np.array_equal(load(png_with_exif(RGB[..., ::-1], block)), RGB)


@pytest.mark.parametrize("name", ["a.jfif", "a.JPE", "a.jpg_large", "download"])
def test_a_turned_photo_is_upright_under_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(saved(Image.fromarray(RGB), "JPEG", exif=b"Exif\0\0" + exif(6)))
    assert [frame.shape for frame in VideoSource(tmp_path / name)] == [(8, 6, 3)]


def test_a_jfif_is_saved_and_found_in_a_folder(tmp_path):
    save_image(tmp_path / "a.jfif", RGB)
    assert [frame.shape for frame in VideoSource(tmp_path)] == [RGB.shape]


def test_an_mjpeg_stream_is_not_taken_for_its_first_image(tmp_path):
    (tmp_path / "a.mjpeg").write_bytes(saved(Image.new("RGB", (64, 48)), "JPEG") * 5)
    assert len(list(VideoSource(tmp_path / "a.mjpeg"))) == 5


@pytest.mark.parametrize("white", [15, 255, 1023, 4095, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_netpbm_is_scaled_by_its_white_level(load, kind, white):
    samples = np.repeat([0, white // 3, white], 3 if kind in (3, 6) else 1)
    binary = samples.astype(">u2" if white > 255 else "u1").tobytes()
    body = binary if kind > 4 else " ".join(map(str, samples)).encode()
    header = f"P{kind}\n# 9 by 9\n3 1\n{white}\n".encode()
    assert load(header + body).tolist() == [[[0] * 3, [85] * 3, [255] * 3]]
    with pytest.raises(InputError, match="cut short"):
        load(header + body[:2])


def two_pixels(mode, first, second):
    image = Image.new(mode, (2, 1), first)
    image.putpixel((1, 0), second)
    return image


CLEAR = chunk(b"tRNS", b"\0\1")
GRAYS = {
    "RGBA TIFF": saved(two_pixels("RGBA", (255, 255, 255, 128), (0, 0, 0, 170)), "TIFF"),
    "gray and alpha TIFF": saved(two_pixels("LA", (0, 0), (0, 170)), "TIFF"),
    "gray and alpha PNG": saved(two_pixels("LA", (0, 0), (0, 170)), "PNG"),
    "CMYK TIFF": saved(two_pixels("CMYK", (0, 0, 0, 0), (0, 0, 0, 170)), "TIFF"),
    "big-endian TIFF": saved(Image.frombytes("I;16B", (2, 1), b"\xff\xf0\x55\x00"), "TIFF"),
    "12-bit TIFF": tiff(2, 1, 12, 1, b"\xff\xf5\x55"),
    "2-bit PNG with a clear gray": png(2, 1, 2, 0, [b"\x10"], chunk(b"tRNS", bytes(2))),
    "4-bit PNG with a clear gray": png(2, 1, 4, 0, [b"\x15"], CLEAR),
    "8-bit PNG with a clear gray": png(2, 1, 8, 0, [b"\1\x55"], CLEAR),
    "16-bit PNG with a clear gray": png(2, 1, 16, 0, [b"\0\1\x55\x55"], CLEAR),
    "PNG with a clear colour": png(2, 1, 8, 2, [b"\0\0\0UUU"], chunk(b"tRNS", bytes(6))),
    "16-bit PNG with a clear colour": png(
        2, 1, 16, 2, [b"\1\2" * 3 + b"U" * 6], chunk(b"tRNS", b"\1\2" * 3)
    ),
    "PNG with a palette": png(
        2, 1, 8, 3, [b"\0\1"], chunk(b"PLTE", bytes(6)) + chunk(b"tRNS", b"\0\xaa")
    ),
}


@pytest.mark.parametrize("kind", sorted(GRAYS))
def test_white_and_gray_however_they_are_stored(load, kind):
    assert load(GRAYS[kind]).tolist() == [[[255] * 3, [85] * 3]]


def test_a_deep_tiff_where_0_is_white(load):
    pytest.importorskip("PIL", "10.0")  # 8.4 refuses it
    assert load(tiff(2, 1, 16, 0, b"\0\0\xaa\xaa")).tolist() == [[[255] * 3, [85] * 3]]


@pytest.mark.parametrize(
    "bits, photometric, more", [(16, 2, [(277, 3)]), (8, 1, [(277, 2), (338, 2)])]
)
def test_tiff_planes_that_pillow_misreads_are_refused(load, bits, photometric, more):
    with pytest.raises(InputError, match="separate planes"):
        load(tiff(1, 1, bits, photometric, bytes(6), [(284, 2), *more]))


def test_a_large_image_is_whole_and_the_callers_own(load):
    pixels = np.random.RandomState(0).randint(0, 256, (701, 500, 3)).astype(np.uint8)
    image = load(png_with_exif(pixels[..., ::-1], exif(8)))
    assert np.array_equal(image, np.rot90(pixels))
    assert image.flags.writeable and image.flags.c_contiguous


def test_a_png_with_a_wrong_checksum_is_refused(load):
    data = bytearray(png(2, 1, 8, 0, [b"ab"]))
    data[-13] ^= 1
    with pytest.raises(InputError, match="damaged"):
        load(data)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_pixels_of_unknown_range_are_refused(load, dtype):
    with pytest.raises(InputError, match="range is unknown"):
        load(saved(Image.fromarray(RGB[..., 0].astype(dtype)), "TIFF"))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("width, height", [(32768, 1), (1, 32768), (12000, 11000), (30000, 30000)])
def test_the_limit_is_checked_from_the_header(load, width, height):
    """These files hold no pixels, so a decoder would call them damaged."""
    pgm = f"P5 {width} {height} 255 ".encode()
    for data in (png(width, height, 8, 0, []), tiff(width, height, 8, 1, b""), pgm):
        with pytest.raises(InputError, match="limit is 130,000,000 pixels, and 32767 a side"):
            load(data)


def test_a_turned_rgba_image_takes_under_8_bytes_a_pixel(tmp_path):
    side, path = 4000, tmp_path / "a.png"
    path.write_bytes(png(side, side, 8, 6, [b"\x80" * 4 * side] * side, chunk(b"eXIf", exif(6))))
    save_image(tmp_path / "small.png", RGB)
    program = f"""
from pathlib import Path
from trtrun.vision import load_image
peaks = []
for path in {str(tmp_path / "small.png")!r}, {str(path)!r}:
    load_image(path)
    peaks.append(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
print(1024 * (peaks[1] - peaks[0]))
"""
    assert 3 < int(run_code(sys.executable, program)) / side**2 < 8


def test_a_missing_or_old_pillow_is_named(load, monkeypatch):
    monkeypatch.setattr("PIL.__version__", "7.0.0")
    with pytest.raises(Error, match=r"Pillow 7\.0\.0 is too old.*pip install"):
        load(png(1, 1, 8, 0, [b"a"]))
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(Error, match=r"needs Pillow.*pip install"):
        load(png(1, 1, 8, 0, [b"a"]))


def test_what_is_no_path_is_named():
    with pytest.raises(InputError, match="path is of type NoneType"):
        load_image(None)
    with pytest.raises(InputError, match="path is of type ndarray"):
        save_image(RGB, "a.png")
