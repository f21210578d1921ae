import numpy as np
import pytest
from PIL import Image

import trtrun
from tests.vision.helpers import noise
from trtrun.compat import jetson_utils as ju
from trtrun.compat.jetson_utils import cudaFromNumpy, cudaImage, cudaToNumpy

pytestmark = pytest.mark.usefixtures("no_tensorrt")

PLAIN = [c + t for c in ("rgb", "rgba", "bgr", "bgra", "gray") for t in ("8", "32f")]


def converted(image, format):
    output = cudaImage(like=image, format=format)
    ju.cudaConvertColor(image, output)
    return output


def solid(color, format="rgb8", width=40, height=30):
    return converted(cudaFromNumpy(np.full((height, width, len(color)), color, np.uint8)), format)


def test_a_new_image_is_black_and_takes_float_sizes():
    image = ju.cudaAllocMapped(width=451 / 2, height=3.0, format="rgba32f")
    assert (image.shape, image.size, image.mapped) == ((3, 225, 4), 3 * 225 * 16, True)
    assert image and not np.any(image)
    assert "   -- format:       rgba32f\n" in str(image)
    assert ju.cudaMalloc(like=image).shape == image.shape
    assert ju.cudaAllocMapped(like=cudaImage(2, 2, "RGB32", timestamp=7)).timestamp == 7
    assert ju.cudaAllocMapped(like=ju.cudaMemory(12)).size == 12


def test_a_point_resize_takes_the_first_pixel_of_each_block():
    array, small = noise(9, 12), cudaImage(3, 3)
    ju.cudaResize(cudaFromNumpy(array), small)
    assert np.array_equal(small, array[::3, ::4])


def test_to_numpy_is_a_view_that_outlives_the_image_and_from_numpy_a_copy():
    array = noise(4, 6)
    image = cudaFromNumpy(array[:, ::-1], isBGR=True)
    view = cudaToNumpy(image)
    image[1, 2] = (7, 8, 9)
    view[0, 0, 1] = 77
    assert (image.format, image[0, 0, 1], np.asarray(image)[0, 0, 1]) == ("bgr8", 77, 77)
    del image
    assert view[1, 2].tolist() == [7, 8, 9]
    assert np.array_equal(array, noise(4, 6)) and np.array_equal(view[2:], array[2:, ::-1])
    assert cudaFromNumpy(np.ones((2, 3), np.int64)).format == "gray32f"


def test_indexing():
    image = cudaFromNumpy(np.arange(24, dtype=np.uint8).reshape(2, 4, 3))
    assert image[5] == image[1, 1] == image[-1, -3] == image[-3] == (15, 16, 17)
    image[0, 0, -1] = 300
    assert (image[0], len(image)) == ((0, 1, 255), 8)
    for key in (8, (2, 0), (0, 0, 3)):
        with pytest.raises(IndexError):
            image[key]
    with pytest.raises(TypeError, match="cudaToNumpy"):
        image[:1]


@pytest.mark.parametrize("source", PLAIN[:8])
def test_every_format_converts_to_every_other(source):
    expected = {"rgb": (200, 100, 50), "bgr": (50, 100, 200), "gra": (124,)}
    for target in PLAIN:
        image = converted(solid((200, 100, 50), source, 1, 1), target)
        color = expected[target[:3]] + (255,) * (image.channels == 4)
        assert np.allclose(cudaToNumpy(image)[0, 0], color, atol=0.5), target


def test_floats_are_clamped_to_bytes():
    image = cudaFromNumpy(np.float32([[[-40, 99.6, 300]]]))
    assert converted(image, "rgb8")[0] == (0, 100, 255)


@pytest.mark.parametrize(
    "format, data",
    [
        ("nv12", [81] * 16 + [90, 240] * 4),
        ("i420", [81] * 16 + [90] * 4 + [240] * 4),
        ("yv12", [81] * 16 + [240] * 4 + [90] * 4),
        ("yuyv", [81, 90, 81, 240] * 8),
        ("yvyu", [81, 240, 81, 90] * 8),
        ("uyvy", [90, 81, 240, 81] * 8),
        ("bayer-rggb", [255, 0, 255, 0, 0, 0, 0, 0] * 2),
        ("bayer-grbg", [0, 255, 0, 255, 0, 0, 0, 0] * 2),
        ("bayer-gbrg", [0, 0, 0, 0, 255, 0, 255, 0] * 2),
        ("bayer-bggr", [0, 0, 0, 0, 0, 255, 0, 255] * 2),
    ],
)
def test_a_cameras_red_is_red(format, data):
    image = cudaImage(4, 4, format)
    cudaToNumpy(image).reshape(-1)[:] = data
    assert np.allclose(converted(image, "rgb8")[1, 1], (255, 0, 0), atol=2)
    if format in ("i420", "yv12"):
        assert np.allclose(cudaToNumpy(solid((255, 0, 0), format, 4, 4)).ravel(), data, atol=1)


def test_resize_crop_normalize_and_copy():
    array = np.float32([[0, 100], [200, 40]])
    image, large = cudaFromNumpy(array, timestamp=5), cudaImage(4, 4, "gray32f")
    ju.cudaResize(image, large)
    assert np.array_equal(cudaToNumpy(large)[:, :, 0], np.kron(array, np.ones((2, 2))))
    ju.cudaResize(image, large, filter="linear")
    assert cudaToNumpy(large)[0, :, 0].tolist() == [0, 25, 75, 100]
    part = cudaImage(2.5, 1, "gray32f")
    ju.cudaCrop(large, part, (0.75, 0, 3.25, 1))
    ju.cudaNormalize(part, (0, 100), part, (-1, 1))
    copy = ju.cudaMemcpy(part)
    part[0] = 9
    assert (copy[0], copy[1], copy.timestamp) == (-1, -0.5, 5)
    assert ju.cudaMemcpy(copy, part) is None and copy[0] == 9


@pytest.mark.parametrize("format", ["rgba8", "rgba32f"])
def test_overlay_blends_alpha_and_is_cut_at_the_edges(format):
    below = solid((0, 0, 100), format)
    for x, y in (35, 25), (-8, -8), (500, 0), (-500, 0):
        ju.cudaOverlay(solid((200, 0, 0, 51), format, 10, 10), below, x, y)
    assert np.allclose([below[29, 39], below[1, 1]], (40, 0, 80, 255), atol=0.01)
    assert np.count_nonzero(cudaToNumpy(below)[:, :, 0]) == 25 + 4


@pytest.mark.parametrize("width, height", [(1, 1), (1, 4), (4, 1)])
def test_overlay_of_a_few_pixels(width, height):  # OpenCV takes such arrays for scalars
    below = solid((0, 0, 100), "rgba32f", width, height)
    ju.cudaOverlay(solid((200, 0, 0, 51), "rgba32f", width, height), below)
    assert np.allclose(below, (40, 0, 80, 255), atol=0.01)


@pytest.mark.parametrize("format", ["rgb8", "bgra8", "rgba32f"])
def test_shapes(format):
    image, output = solid((0, 0, 100), format), cudaImage(40, 30, format)
    ju.cudaDrawCircle(image, (5, 5), 4, (255, 0, 0))
    ju.cudaDrawLine(image, (-1e12, 15), (1e12, 15), (0, 255, 0), 2)
    ju.cudaDrawRect(image, (30, 28, 10, 20), (200, 0, 0, 51), (9, 9, 9), output=output)
    before, after = converted(image, "rgb8"), converted(output, "rgb8")
    assert (before[5, 8], before[8, 8], before[24, 20]) == ((255, 0, 0), (0, 0, 100), (0, 0, 100))
    assert [y for y in range(30) if before[y, 39][1]] == [13, 14, 15, 16, 17]
    assert (after[5, 5], after[24, 20], after[20, 20]) == ((255, 0, 0), (40, 0, 80), (9, 9, 9))


@pytest.mark.parametrize("format", ["rgb8", "rgba32f", "gray8"])
def test_text_lies_in_its_extents_on_its_background(format):
    font, image = ju.cudaFont(size=20), solid((100, 100, 100), format, 200, 60)
    font.OverlayText(image, image.width, image.height, "HELLO", 30, 20, font.White, font.Gray40)
    left, top, right, bottom = font.TextExtents("HELLO", 30, 20)
    values = cudaToNumpy(image)[:, :, 0]
    rows, columns = np.nonzero(values > 200)
    edges = (columns.min(), rows.min(), columns.max(), rows.max())
    assert np.allclose(edges, (left, top, right, bottom), atol=4)
    assert (round(float(values[top - 3, left - 3])), values[top - 6, left]) == (61, 100)
    font.OverlayText(image, text="caf\xe9\n" * 10**4, x=180, y=48)
    font.OverlayText(image, text="outside", x=500, y=500, background=font.Red)
    assert values[48:, 180:].min() < 50


def test_files_keep_alpha_and_obey_quality(tmp_path):
    array, names = noise(16, 16, 4), [str(tmp_path / x) for x in ("a.png", "a.jpg", "b.jpg")]
    ju.saveImage(names[0], converted(cudaFromNumpy(array), "bgra32f"))
    image, width, _ = ju.loadImageRGBA(names[0])
    assert (image.format, width) == ("rgba32f", 16) and np.array_equal(image, array)
    ju.saveImage(names[1], image, quality=10)
    ju.saveImage(names[2], image)
    assert (tmp_path / "a.jpg").stat().st_size < (tmp_path / "b.jpg").stat().st_size
    assert ju.loadImage(names[2], "rgba8")[0, 0, 3] == 255
    memory = ju.cudaAllocMapped(2 * 3 * 16)
    cudaToNumpy(memory, 3, 2, 4)[...] = (1, 0.2, 0, 1)
    ju.saveImageRGBA(names[0], memory, 3, 2, max_pixel=1)
    assert np.array(Image.open(names[0])).tolist() == [[[255, 51, 0, 255]] * 3] * 2


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda x: cudaImage(0, 4), "width is 0"),
        (lambda x: cudaImage(30000, 30000, "rgba32f"), "limit is 2 GiB"),
        (lambda x: cudaImage(4, 4, "rgb16"), "format is 'rgb16'"),
        (lambda x: cudaImage(5, 4, "nv12"), "even sides"),
        (lambda x: cudaFromNumpy(np.zeros((3, 8, 8))), r"\(3, 8, 8\)"),
        (lambda x: cudaToNumpy(None), "time-out"),
        (lambda x: cudaToNumpy(ju.cudaMemory(8), 3), "do not fit"),
        (lambda x: ju.cudaResize(noise(4, 4), x), "cudaFromNumpy"),
        (lambda x: ju.cudaResize(cudaImage(4, 4, "bgr8"), x), "format is bgr8"),
        (lambda x: ju.cudaConvertColor(cudaImage(4, 4), x), "width is 4"),
        (lambda x: ju.cudaMemcpy(x, cudaImage(4, 4)), "48 bytes"),
        (lambda x: ju.cudaCrop(cudaImage(50, 50), x, (20, 0, 60, 30)), "within 50x50"),
        (lambda x: ju.cudaCrop(cudaImage(50, 50), x, (0, 0, 20, 20)), "size, 40x30"),
        (lambda x: ju.cudaDrawCircle(x, (1, float("nan")), 3, (0, 0, 0)), "center"),
        (lambda x: ju.cudaDrawRect(x, (0, 0, 9, 9), (0, 0, 0), "red"), "color is 'red'"),
        (lambda x: ju.cudaFont("absent.ttf"), "absent.ttf"),
        (lambda x: ju.cudaEventElapsedTime(ju.cudaEventCreate(), ju.cudaEventRecord()), "recorded"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(call, cause):
    image = solid((1, 2, 3))
    with pytest.raises(trtrun.InputError, match=cause):
        call(image)
    assert (cudaToNumpy(image) == (1, 2, 3)).all()
