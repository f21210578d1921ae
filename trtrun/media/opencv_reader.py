"""Reading through OpenCV: USB cameras, and all else where GStreamer's binding is missing."""

import logging
import math
import re
import tempfile
import threading
from typing import Any, Callable, Iterator, List, Optional, Sequence, Set, Tuple

from trtrun.media import gstreamer, opencv
from trtrun.media.reader import (
    CannotOpen,
    Captured,
    Frames,
    InputOptions,
    Opened,
    VideoError,
    usable_rate,
)
from trtrun.media.video_frame import PackedImage, Pixels, adjusted
from trtrun.media.yuv import Colorimetry, YuvImage

logger = logging.getLogger("trtrun.vision")

_MOST_BAD_FRAMES = 1000  # in a row
_LATEST_STAMP = 1e10  # seconds. For a frame with none, OpenCV may scale FFmpeg's mark, -2**63.
# The header that holds a key frame's size: in JPEG, in MPEG-2, and in H.264 and H.265.
_SIZE_HEADER = re.compile(
    rb"\xff[\xc0-\xc2]\x00[\x0b\x11]\x08.{4}"
    rb"|\x00\x00\x01\xb3.{3}(?!\x00)"  # MPEG-4 has a shorter header with this code
    rb"|\x00\x00\x01(?:[\x27\x47\x67]|\x42\x01).*?\x00\x00\x01",
    re.DOTALL,
)


def open_file(file_name: str, name: str, announced: int, options: InputOptions) -> Opened:
    """`announced` is the header's count of frames: damage is skipped until that many are read."""
    capture = _open_ffmpeg(file_name, False, options)
    # This release turns a portrait video the wrong way.
    is_inverted = _version() == (4, 6, 0) and capture.get(
        opencv.load().CAP_PROP_ORIENTATION_META
    ) in (90, 270)

    def describe(array: Any) -> Pixels:
        return adjusted(_as_bgr(array), None, None, "rotate-180" if is_inverted else "none")

    frames = _read(capture, name, False, describe, announced)
    return _watching_the_size(frames, file_name), _rate_of(capture)


def open_stream(uri: str, name: str, options: InputOptions) -> Opened:
    capture = _open_ffmpeg(uri, options.reconnect, options)
    return _read(capture, name, True), _rate_of(capture)


def open_pipeline(head: str, name: str, live: bool, options: InputOptions) -> Opened:
    if not gstreamer.has_appsink(head):
        if not gstreamer.turns_pictures(head):
            head += " ! videoconvert ! videoflip video-direction=auto"
        # Before 4.5.2 OpenCV ignores the padding of rows. YUY2 has none at an even width.
        format_ = "YUY2,colorimetry=bt601" if _version() < (4, 5, 2) else "BGR"
        head += (
            f" ! videoconvert ! video/x-raw,format={format_}"
            f" ! appsink sync=false max-buffers=1 drop={str(live).lower()}"
        )

    def describe(array: Any) -> Pixels:
        array = array.reshape(*array.shape[:2], -1)
        _, width, channels = array.shape
        if width * channels % 4 and _version() < (4, 5, 2):
            raise ValueError(f"this OpenCV shears frames {width} wide. Install python3-gi.")
        if channels == 2 and "YUY2" in head:
            return YuvImage("yuy2", [array], array.shape[:2], Colorimetry())
        if channels == 2 or re.search(r"\b(NV12|NV21|I420|YV12)\b[^!]*!\s*appsink", head):
            raise ValueError("OpenCV takes BGR from an appsink. Leave the appsink out.")
        return PackedImage(array, {1: "gray", 3: "bgr", 4: "bgra"}[channels])

    capture = _open(head, [opencv.load().CAP_GSTREAMER], options.timeout)
    return _read(capture, name, live, describe), _rate_of(capture)


def open_camera(device: str, name: str, options: InputOptions) -> Opened:
    cv2 = opencv.load()
    capture = _open(device, [cv2.CAP_V4L2], options.timeout)
    sides = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
    width, height, rate = options.width, options.height, options.rate
    if width or height or rate:
        # Most USB cameras reach their larger sizes at full rate only when they compress.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*"MJPG"))
    if width or height:  # OpenCV asks the camera only once it has both
        aspect = capture.get(sides[0]) / capture.get(sides[1])
        capture.set(sides[0], width or max(1, round((height or 0) * aspect)))
        capture.set(sides[1], height or max(1, round((width or 0) / aspect)))
    if rate:
        capture.set(cv2.CAP_PROP_FPS, rate)
    columns, rows = (int(capture.get(side)) for side in sides)
    if (width or columns, height or rows) != (columns, rows):
        logger.warning("%s has no such size. Its %dx%d frames are resized.", name, columns, rows)
    if rate and abs(capture.get(cv2.CAP_PROP_FPS) - rate) > 0.5:
        logger.warning("%s gives %g fps, not %g.", name, capture.get(cv2.CAP_PROP_FPS), rate)

    def as_yuy2(raw: Any) -> Pixels:
        plane = raw.reshape(rows, -1)[:, : 2 * columns].reshape(rows, columns, 2)
        return YuvImage("yuy2", [plane], (rows, columns), Colorimetry())

    is_yuy2 = capture.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter_fourcc(*"YUYV")
    is_raw = is_yuy2 and capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    return _read(capture, name, True, as_yuy2 if is_raw else _as_bgr), _rate_of(capture)


def _open_ffmpeg(address: str, ends_on_silence: bool, options: InputOptions) -> Any:
    cv2 = opencv.load()
    arguments: List[Any] = [cv2.CAP_FFMPEG]
    if ends_on_silence and options.timeout and hasattr(cv2, "CAP_PROP_READ_TIMEOUT_MSEC"):
        limit = max(1, round(1000 * options.timeout))  # else 30 s
        arguments.append(
            [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, limit, cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
        )
    capture = _open(address, arguments, options.timeout)
    if hasattr(cv2, "CAP_PROP_ORIENTATION_AUTO"):  # from 4.5; not every release has it on
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


def _open(address: str, arguments: Sequence[Any], timeout: Optional[float]) -> Any:
    """On a pipeline that gives no first frame, OpenCV waits for ever and ignores Ctrl-C."""
    cv2 = opencv.load()
    opened: List[Any] = []
    opener = threading.Thread(
        target=lambda: opened.append(cv2.VideoCapture(address, *arguments)), daemon=True
    )
    opener.start()
    opener.join(timeout)
    if not opened:
        raise CannotOpen(f"it gave no frame within {timeout or 0:g} s")
    if not opened[0].isOpened():
        raise CannotOpen()
    return opened[0]


def _rate_of(capture: Any) -> float:
    return usable_rate(capture.get(opencv.load().CAP_PROP_FPS))


def _version() -> Tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", opencv.load().__version__)[:3])


def _as_bgr(array: Any) -> Pixels:
    return PackedImage(array, "bgr")


def _read(
    capture: Any,
    name: str,
    live: bool,
    describe: Callable[[Any], Pixels] = _as_bgr,
    announced: int = 0,
) -> Frames:
    cv2 = opencv.load()
    count = 0
    try:
        while True:
            is_gap = not capture.grab()
            tries = min(announced - count, _MOST_BAD_FRAMES)
            if is_gap and not any(capture.grab() for _ in range(tries)):
                break
            stamp = math.inf if live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            seconds = stamp if abs(stamp) < _LATEST_STAMP else None
            arrived, array = capture.retrieve()
            if not arrived:
                break
            count += 1
            yield Captured(describe(array), name, seconds, is_gap)
    except (cv2.error, ValueError) as error:
        raise VideoError(f"Cannot read frame {count} of {name}: {error}") from error
    finally:
        capture.release()
    if not count:
        raise VideoError(f"{name} opened, but gave no frame.")


def _watching_the_size(frames: Frames, file_name: str) -> Frames:
    """Warn of a change of size, which the newer OpenCVs hide by stretching the frames."""
    sizes: Iterator[Any] = _key_frame_sizes(file_name)
    try:
        for index, captured in enumerate(frames):
            size = next(sizes, None)
            if size and sorted(size) != sorted(captured.pixels.size):  # it may have been turned
                logger.warning(
                    "%s is %dx%d at frame %d, but OpenCV stretches every frame to %dx%d. With "
                    "GStreamer's Python binding, each keeps its size.",
                    *(captured.name, *size[::-1], index, *captured.pixels.size[::-1]),
                )
                sizes = iter(())
            yield captured
    finally:
        frames.close()


def _key_frame_sizes(file_name: str) -> Iterator[Any]:
    """For each packet, its picture's (height, width) if its header is a new one, else None."""
    cv2 = opencv.load()
    if not hasattr(cv2, "CAP_PROP_LRF_HAS_KEY_FRAME"):
        return
    packets = cv2.VideoCapture(file_name, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    seen: Set[bytes] = set()
    while packets.grab():
        packet = packets.retrieve()[1] if packets.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME) else None
        header = None if packet is None else _SIZE_HEADER.search(packet.ravel()[:1024].tobytes())
        if packet is None or not header or header.group() in seen:
            yield None
            continue
        seen.add(header.group())
        with tempfile.NamedTemporaryFile() as file:  # alone, it decodes at its own size
            file.write(packet.tobytes())
            file.flush()
            picture = cv2.VideoCapture(file.name, cv2.CAP_FFMPEG).read()[1]
        yield None if picture is None else picture.shape[:2]
