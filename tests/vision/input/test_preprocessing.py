import logging

import cv2
import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, save_model
from tests.vision.helpers import RAW, Spy, echo, noise, open_net, with_metadata
from trtrun.vision import DetectNet, ImageNet, SegNet

CPU = Backend("cpu")
NCHW = [1, 3, 24, 40]
IMAGENET = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255


def planar(image):
    return image.transpose(2, 0, 1).astype(np.float32)


def assert_resized(tensor, expected):
    assert np.abs(tensor - expected).max() <= 1
    assert np.mean(tensor != expected) < 0.15


def test_resize_matches_opencv(backend, tmp_path):
    spy = Spy(echo(tmp_path, NCHW), backend, **RAW)
    # The same size, larger and smaller, halved, reduced enough to send only some rows, and lines.
    for size in [(24, 40), (31, 57), (7, 9), (48, 80), (271, 333), (1, 1), (1, 500), (500, 1)]:
        image = noise(*size)
        same = np.tile(image, (2, 2, 1)) if size == (1, 1) else image  # OpenCV 4.5.4 fails on 1x1
        assert_resized(spy(image), planar(cv2.resize(same, (40, 24))))
    if backend.is_simulated:
        assert backend.standin.calls["kernel preprocess"] == 8


@pytest.mark.parametrize("pixel_format", ["rgb", "bgr", "rgba", "bgra"])
def test_an_image_of_one_pixel(tmp_path, pixel_format):
    pixel = np.uint8([[[{"r": 10, "g": 20, "b": 30, "a": 255}[c] for c in pixel_format]]])
    spy = Spy(echo(tmp_path, NCHW), CPU, **RAW)
    assert (spy(pixel, pixel_format=pixel_format).transpose(1, 2, 0) == (10, 20, 30)).all()
    assert spy.net.overlay(pixel, [], pixel_format=pixel_format).tolist() == [[[10, 20, 30]]]


def test_pixel_formats_and_memory_layouts(backend, tmp_path):
    spy = Spy(echo(tmp_path, NCHW), backend, **RAW)
    for height in (30, 200):
        rgba = noise(height, 50, 4)
        rgb, bgra = rgba[:, :, :3].copy(), rgba[:, :, [2, 1, 0, 3]].copy()
        bgr, before = rgb[:, :, ::-1].copy(), rgb.copy()
        rgb.flags.writeable = False
        expected = spy(rgb)
        for image, pixel_format in [
            (bgr, "bgr"),
            (rgba, "rgba"),
            (bgra, "bgra"),
            (bgr[:, :, ::-1], "rgb"),
            (rgb[:, :, ::-1], "bgr"),
            (bgra[:, :, 2::-1], None),
            (np.asfortranarray(rgb), None),
            (rgb[::-1].copy()[::-1], None),
        ]:
            assert np.array_equal(spy(image, pixel_format=pixel_format), expected)
        for gray in (rgb[:, :, 1], rgb[:, :, 1:2]):
            assert np.array_equal(spy(gray, pixel_format="gray"), expected[[1, 1, 1]])
        assert np.array_equal(rgb, before)


@pytest.mark.parametrize("letterbox, top, left", [("top-left", 0, 0), ("center", 7, 14)])
def test_letterbox_channels_and_normalisation(backend, tmp_path, letterbox, top, left):
    mean, std = np.array([10, 20, 30]), np.array([2, 4, 8])
    options = {"resize": "letterbox", "letterbox": letterbox, "pad": (1, 2, 3), "channels": "bgr"}
    spy = Spy(echo(tmp_path, NCHW), backend, mean=mean, std=std, **options)
    for image, box in [(noise(50, 200), (top, 0, 10, 40)), (noise(96, 48), (0, left, 24, 12))]:
        y, x, height, width = box
        canvas = np.full((24, 40, 3), (1, 2, 3), np.uint8)
        canvas[y : y + height, x : x + width] = cv2.resize(image, (width, height))[:, :, ::-1]
        assert_resized(spy(image) * std[:, None, None] + mean[:, None, None], planar(canvas))


def test_centre_crop(backend, tmp_path):
    spy = Spy(echo(tmp_path, NCHW), backend, crop=0.8, **RAW)
    for shape, (height, width), (top, left) in [
        ((60, 201), (30, 100), (3, 30)),
        ((400, 200), (100, 50), (38, 5)),  # reduced enough to send only some rows
        ((3, 5), (30, 50), (3, 5)),
        ((2, 9000), (30, 32767), (3, 16363)),  # as wide as the kernel can count
    ]:
        image = noise(*shape)
        resized = cv2.resize(image, (width, height))
        assert_resized(spy(image), planar(resized[top : top + 24, left : left + 40]))


def test_a_segmenter_refuses_to_crop(tmp_path):
    with pytest.raises(trtrun.InputError, match="answers for every pixel"):
        open_net(SegNet, echo(tmp_path, NCHW), CPU, resize="crop")


def test_channels_last_half_input(backend, tmp_path):
    image = noise(24, 40)
    # The three scales give ordinary, subnormal and nearly overflowing halves.
    mean, std = np.float32([117.3, 128, 0]), np.float32([57.1, 2**22, 1 / 256])
    spy = Spy(echo(tmp_path, [1, 24, 40, 3], np.float16), backend, mean=mean, std=std)
    expected = ((image - mean) * (1 / std.astype(float)).astype("f")).astype(np.float16)
    assert np.array_equal(spy(image), expected)


def test_uint8_input_gets_raw_pixels(backend, tmp_path):
    model, image = echo(tmp_path, [1, 24, 40, 3], np.uint8), noise(24, 40)
    assert np.array_equal(Spy(model, backend)(image), image)
    with pytest.raises(trtrun.InputError, match="takes raw pixels"):
        Spy(model, backend, mean=128)


def test_gray_model(backend, tmp_path):
    spy, image = Spy(echo(tmp_path, [1, 1, 24, 40]), backend, **RAW), noise(24, 40)
    assert_resized(spy(image)[0], cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    assert np.array_equal(spy(image[:, :, 0], pixel_format="gray")[0], image[:, :, 0])


def test_device_images_are_read_in_place(standin, tmp_path):
    spy = Spy(echo(tmp_path, NCHW), Backend(standin.version, standin), **RAW)
    image = noise(33, 47)
    expected = spy(image)
    assert np.array_equal(spy(standin.device_array(image)), expected)

    permuted = standin.device_array(image.transpose(2, 0, 1))  # torch's chw.permute(1, 2, 0)
    permuted.__cuda_array_interface__.update(shape=image.shape, strides=(47, 1, 33 * 47))
    assert np.array_equal(spy(permuted), expected)

    flipped = standin.device_array(image[::-1])  # CuPy's image[::-1]
    last_row = flipped.__cuda_array_interface__["data"][0] + 32 * 47 * 3
    flipped.__cuda_array_interface__.update(data=(last_row, False), strides=(-47 * 3, 3, 1))
    assert np.array_equal(spy(flipped), expected)

    jetson_utils = standin.device_array(np.dstack([image, image[:, :, 0]]))
    jetson_utils.format = "rgba8"
    assert np.array_equal(spy(jetson_utils), expected)

    on_cpu = Spy(echo(tmp_path, NCHW), CPU, **RAW)
    for other in (permuted, flipped, jetson_utils):
        assert np.array_equal(on_cpu(other), on_cpu(image))


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_real_device_arrays(gpu, tmp_path, library):
    module, image = pytest.importorskip(library), noise(33, 47)
    spy = Spy(echo(tmp_path, NCHW), Backend("gpu"), **RAW)
    if library == "torch":
        view = module.from_numpy(image.transpose(2, 0, 1).copy()).cuda().permute(1, 2, 0)
    else:
        view = module.asarray(image[::-1].copy())[::-1]
    assert np.array_equal(spy(view), spy(image))


def test_default_is_imagenet_in_the_models_order(tmp_path, caplog):
    image, (mean, std) = noise(24, 40), IMAGENET
    with caplog.at_level(logging.INFO):
        tensor = Spy(echo(tmp_path, NCHW), CPU, channels="bgr")(image)
    assert tensor == pytest.approx(planar((image - mean) / std)[::-1], abs=1e-5)
    assert "BGR, stretch" in caplog.text and "ImageNet" in caplog.text


@pytest.mark.parametrize("given, missing", [({"std": 255}, "mean"), ({"mean": 0}, "std")])
def test_half_a_normalisation_is_warned_of(tmp_path, caplog, given, missing):
    Spy(echo(tmp_path, NCHW), CPU, **given)
    assert f"No {missing}= was given, so it is ImageNet's" in caplog.text


@pytest.mark.parametrize(
    "nodes, is_raw",
    [
        ([node("Sub", ["x", "c"], ["y"])], True),
        ([node("Cast", ["x"], ["f"], to=1), node("Mul", ["c", "f"], ["y"])], True),
        ([node("Shape", ["x"], ["unused"]), node("Div", ["x", "c"], ["y"])], True),
        ([node("Relu", ["x"], ["r"]), node("Mul", ["r", "c"], ["y"])], False),
        ([node("Relu", ["x"], ["r"]), node("Add", ["x", "r"], ["y"])], False),
    ],
)
def test_a_graph_that_normalises_gets_raw_pixels(tmp_path, nodes, is_raw):
    weights = {"c": np.ones(1, np.float32)}
    model = save_model(tmp_path / "m.onnx", nodes, {"x": NCHW}, {"y": NCHW}, weights)
    assert (Spy(model, CPU)(noise(24, 40)).max() > 250) == is_raw


@pytest.mark.parametrize(
    "operator, constant, options, is_a_guess",
    [
        ("Max", 0, {}, True),
        ("Max", 0, RAW, False),
        ("Sub", 0.485, {}, True),
        ("Mul", 2, {}, True),
        ("Div", 0.229, RAW, False),
        ("Sub", 123.7, {}, False),
        ("Div", 255, {}, False),
        ("Mul", 1 / 255, {}, False),
    ],
)
def test_a_guessed_scaling_is_warned_of_once(
    tmp_path, caplog, operator, constant, options, is_a_guess
):
    nodes, weights = [node(operator, ["x", "c"], ["y"])], {"c": np.float32([constant])}
    model = save_model(tmp_path / "m.onnx", nodes, {"x": NCHW}, {"y": NCHW}, weights)
    spy = Spy(model, CPU, **options)
    spy([noise(4, 5)] * 2)
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert ["guess" in text and "mean=" in text for text in warnings] == [True] * is_a_guess


def test_an_ultralytics_classifier_is_cropped(tmp_path):
    model = with_metadata(echo(tmp_path, NCHW), {"author": "Ultralytics", "task": "classify"})
    image = noise(24, 60)
    assert Spy(model, CPU)(image) == pytest.approx(planar(image[:, 10:50]) / 255)


@pytest.mark.parametrize(
    "pixel_format, pixel_range, expected",
    [
        ("Bgr8", "NominalRange_0_255", [255, 51, 0]),
        ("Rgb8", "Normalized_0_1", [0, 0.2, 1]),
        ("Rgb8", "Normalized_1_1", [-1, -0.6, 1]),
    ],
)
def test_metadata_decides_unless_overridden(tmp_path, pixel_format, pixel_range, expected):
    metadata = {"Image.BitmapPixelFormat": pixel_format, "Image.NominalPixelRange": pixel_range}
    model = with_metadata(echo(tmp_path, NCHW), metadata)
    image = np.full((5, 5, 3), (0, 51, 255), np.uint8)
    assert Spy(model, CPU)(image)[:, 0, 0] == pytest.approx(expected, abs=1e-6)
    assert Spy(model, CPU, channels="rgb", mean=1, std=2)(image)[:, 0, 0].tolist() == [
        -0.5,
        25,
        127,
    ]


@pytest.mark.parametrize(
    "image, pixel_format, message",
    [
        (None, None, "cv2.imread"),
        ("cat.jpg", None, "load_image"),
        (noise(4, 5).astype("f"), None, "is float32, but it takes uint8"),
        (noise(6, 5).transpose(2, 0, 1), None, "channels-first"),
        (noise(4, 5, 4), None, "pixel_format='rgba' or 'bgra'"),
        (noise(4, 5)[:, :, 0], None, "pixel_format='gray'"),
        (noise(4, 5)[None], None, "pass a list"),
        (noise(0, 5), None, "each side"),
        (noise(4, 5), "yuv", "one of: rgb"),
        ([noise(4, 5), 7], None, "image 1 of the list"),
    ],
)
def test_bad_images(tmp_path, image, pixel_format, message):
    spy = Spy(echo(tmp_path, NCHW), CPU)
    with pytest.raises(trtrun.InputError, match=message):
        spy(image, pixel_format=pixel_format)
    assert spy(noise(4, 5)).shape == (3, 24, 40)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mean": (1, 2)}, "one number or three"),
        ({"mean": "128"}, "one number or three"),
        ({"mean": float("nan")}, "one number or three"),
        ({"std": 0}, "above 0"),
        ({"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}, r"mean=\(123.675,"),
        ({"channels": "grb"}, "'rgb' or 'bgr'"),
        ({"resize": "fit"}, "'stretch', 'letterbox' or 'crop'"),
        ({"crop": 224}, "0.25 to 1"),
        ({"crop": 0.9, "resize": "stretch"}, "crop= is for resize='crop'"),
        ({"pad": 300}, "0 to 255"),
        ({"sizes": [(1, 3, 24, 40)]}, "pairs"),
        ({"sizes": [(40, 24)]}, r"fixes its \(height, width\) at \(24, 40\)"),
        ({"sizes": [(24, 40)], "shapes": [NCHW]}, "only one"),
        ({"input_name": "data"}, "input is 'x'"),
        ({"output_names": ["z"]}, "model computes y"),
        ({"labels": [1, 2]}, "list of names"),
        ({"colors": [(0.5, 0, 1)]}, "whole numbers"),
        ({"threshold": 50}, "0 to 1"),
        ({"treshold": 0.5}, "treshold"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(trtrun.Error, match=message):
        Spy(echo(tmp_path, NCHW), CPU, **options)


def test_models_that_take_no_image(tmp_path):
    with pytest.raises(trtrun.ModelError, match="1x8x4x4, but an image input"):
        open_net(DetectNet, echo(tmp_path, [1, 8, 4, 4]), CPU)
    with pytest.raises(trtrun.ModelError, match="is int64"):
        open_net(ImageNet, echo(tmp_path, NCHW, np.int64), CPU)
