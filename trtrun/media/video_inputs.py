"""What each kind of input URI means, and how its frames are read."""

import glob
import logging
import os
import re
import threading
from pathlib import Path
from typing import Any, Callable, Dict, Generator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import Error, InputError
from trtrun.media import containers, gstreamer, opencv
from trtrun.media.images import IMAGE_SUFFIXES, load_image
from trtrun.media.uris import split_scheme, without_password
from trtrun.support import board

logger = logging.getLogger("trtrun.vision")

Frames = Generator[Tuple[np.ndarray, str], None, Any]  # RGB, and where it came from

_FORMS = (
    "an image, a folder, a quoted glob, a video file, /dev/videoN, csi://N, rtsp://... or "
    "gst://PIPELINE"
)
_MOST_BAD_FRAMES = 1000  # in a row


class VideoError(Error):
    """A camera, stream or video file that cannot be opened, or that stopped."""


class Input(NamedTuple):
    """An open source of frames."""

    name: str  # safe to print: it holds no password
    frames: Frames  # closing it releases the device
    is_live: bool = False
    rate: float = 0.0  # 0 if unknown
    files: Sequence[Path] = ()


class InputOptions(NamedTuple):
    """The arguments of `VideoSource` that matter when an input is opened."""

    width: Optional[int]
    height: Optional[int]
    rate: Optional[float]
    latency: Optional[int]
    timeout: float


def open_input(uri: str, options: InputOptions) -> Input:
    """Open a URI with the entry of `SOURCES` for its scheme."""
    if not uri or (uri.isdecimal() and not os.path.exists(uri)):
        uri = ("csi://" if board.is_jetson() else "/dev/video") + (uri or "0")
    scheme, rest = split_scheme(uri)
    if scheme == "file" and rest.startswith(("/dev/video", "/dev/v4l/")):
        scheme = "v4l2"
    if options.latency is not None and SOURCES.get(scheme) is not _open_rtsp:
        name = without_password(uri)
        raise InputError(f"A latency is for rtsp:// inputs, but the input is {name}.")
    if scheme not in SOURCES:
        raise _unknown_form(uri)
    return SOURCES[scheme](uri, options)


def _unknown_form(uri: str) -> InputError:
    return InputError(f"The input is {without_password(uri)}, but it takes {_FORMS}.")


def _open_files(uri: str, options: InputOptions) -> Input:
    pattern = os.path.expanduser(split_scheme(uri).rest)
    path = Path(pattern)
    if os.path.isfile(pattern):  # first, because a real name may hold a glob's [ or *
        if path.suffix.lower() not in IMAGE_SUFFIXES and not _is_still_image(path):
            return _open_video_file(path, options)
        files = [path]
    elif os.path.isdir(pattern) or re.search(r"[*?\[]", pattern):
        inside = os.path.join(glob.escape(pattern), "*") if os.path.isdir(pattern) else pattern
        found = [Path(name) for name in glob.glob(inside, recursive=True) if os.path.isfile(name)]
        files = [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES]
        if not files:
            raise InputError(f"There are no images ({', '.join(IMAGE_SUFFIXES)}) in {pattern}.")
        for other in sorted(set(found) - set(files)):
            logger.info("Skipping %s, which is not an image.", other)
        files.sort(key=_natural_order)
    else:
        raise InputError(f"There is no file {pattern}. The input takes {_FORMS}.")
    return Input(pattern, ((load_image(file), str(file)) for file in files), files=files)


def _is_still_image(path: Path) -> bool:
    """Whether a file holds one image. An animation or an MJPEG stream only begins like one."""
    cv2, file_name = opencv.load(), opencv.file_name(path)
    if not (os.access(path, os.R_OK) and cv2.haveImageReader(file_name)):
        return False
    capture = cv2.VideoCapture(file_name, cv2.CAP_FFMPEG)
    return capture.isOpened() and not (capture.grab() and capture.grab())


def _natural_order(path: Path) -> List[Any]:
    """A sort key that puts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _open_video_file(path: Path, options: InputOptions) -> Input:
    cv2 = opencv.load()
    file_name = opencv.file_name(path)
    attempts = [(file_name, cv2.CAP_FFMPEG)]
    if opencv.has_gstreamer():
        if board.is_jetson():
            attempts.insert(0, (gstreamer.jetson_file_reader(file_name), cv2.CAP_GSTREAMER))
        attempts.append((file_name, cv2.CAP_GSTREAMER))
    hint = "It is damaged, or not a video that OpenCV reads."
    capture = _open_capture(str(path), attempts, hint, options.timeout)
    # A GStreamer pipeline tells neither the codec nor the length.
    header = capture if _is_ffmpeg(capture) else cv2.VideoCapture(file_name, cv2.CAP_FFMPEG)
    if header.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter_fourcc(*"ansi"):  # FFmpeg plays text
        raise InputError(f"{path} is text, but the input takes {_FORMS}.")
    frames = _read_file(capture, path, int(header.get(cv2.CAP_PROP_FRAME_COUNT)))
    return Input(str(path), frames, rate=_rate_of(capture), files=[path])


def _open_v4l2(uri: str, options: InputOptions) -> Input:
    device = split_scheme(uri).rest
    if not os.path.exists(device):
        cameras = ", ".join(sorted(glob.glob("/dev/video*"))) or "none"
        raise VideoError(f"There is no camera {device}. The cameras here: {cameras}.")
    cv2 = opencv.load()
    hint = "Another program may be using it, or you may not be in the group 'video'."
    capture = _open_capture(
        device, [(os.path.realpath(device), cv2.CAP_V4L2)], hint, options.timeout
    )
    width, height, rate = options.width, options.height, options.rate
    if width or height or rate:
        # Most USB cameras reach their larger sizes at full rate only when they compress.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*"MJPG"))
    for setting, value in (
        (cv2.CAP_PROP_FRAME_WIDTH, width),
        (cv2.CAP_PROP_FRAME_HEIGHT, height),
        (cv2.CAP_PROP_FPS, rate),
    ):
        if value:
            capture.set(setting, value)
        if value and abs(capture.get(setting) - value) > 0.5:
            logger.warning("%s gives %g where %g was asked.", device, capture.get(setting), value)
    return _from_capture(device, capture, live=True)


def _open_csi(uri: str, options: InputOptions) -> Input:
    number = split_scheme(uri).rest
    if not number.isdecimal():
        raise _unknown_form(uri)
    sensor = int(number)
    name = f"csi://{sensor}"
    if not board.is_jetson():
        raise VideoError(f"{name} is a Jetson's camera port. A USB camera is /dev/video{sensor}.")
    width, height, rate = options.width, options.height, options.rate
    pipeline = gstreamer.csi_camera(
        sensor, *((width, height) if width and height else (1280, 720)), rate or 30
    )
    hint = "Check the ribbon cable, and try: sudo systemctl restart nvargus-daemon"
    return _from_capture(
        name, _open_capture(name, _gstreamer(name, pipeline), hint, options.timeout), live=True
    )


def _open_rtsp(uri: str, options: InputOptions) -> Input:
    uri = "://".join(split_scheme(uri))  # with the scheme in lower case
    latency = 200 if options.latency is None else options.latency
    name = without_password(uri)
    attempts = [(uri, opencv.load().CAP_FFMPEG)]
    if opencv.has_gstreamer():
        attempts[:0] = _gstreamer(name, gstreamer.rtsp_stream(uri, latency, board.is_jetson()))
    hint = "Check that the camera is on, and the address, path and password."
    return _from_capture(name, _open_capture(name, attempts, hint, options.timeout), live=True)


def _open_pipeline(uri: str, options: InputOptions) -> Input:
    name, pipeline = without_password(uri), split_scheme(uri).rest
    has_an_end = re.search(r"filesrc\b|file://|num-buffers\s*=", pipeline)
    live = not has_an_end or bool(re.search(r"is-live\s*=\s*(true|1)", pipeline))
    if "appsink" not in pipeline:
        pipeline = gstreamer.to_application(pipeline, live)
    hint = "Try it with gst-launch-1.0, ending in '! fakesink'."
    return _from_capture(
        name, _open_capture(name, _gstreamer(name, pipeline), hint, options.timeout), live
    )


SOURCES: Dict[str, Callable[[str, InputOptions], Input]] = {
    "file": _open_files,
    "v4l2": _open_v4l2,
    "csi": _open_csi,
    "rtsp": _open_rtsp,
    "rtsps": _open_rtsp,
    "gst": _open_pipeline,
}


def _gstreamer(name: str, pipeline: str) -> List[Tuple[str, int]]:
    cv2 = opencv.load()
    if not opencv.has_gstreamer():
        raise VideoError(
            f"{name} needs GStreamer, but the OpenCV in {os.path.dirname(cv2.__file__)} was built "
            "without it, as those from pip are. Use JetPack's or your distribution's: pip "
            "uninstall opencv-python opencv-python-headless."
        )
    return [(pipeline, cv2.CAP_GSTREAMER)]


def _open_capture(name: str, attempts: List[Tuple[str, int]], hint: str, timeout: float) -> Any:
    for index, (address, api) in enumerate(attempts):
        logger.debug("Opening %s", without_password(address))
        capture = _open_in_time(address, api, timeout)
        if capture is not None and capture.isOpened():
            if index and board.is_jetson():
                logger.warning("The hardware decoder did not open %s; the CPU decodes it.", name)
            return capture
    late = f" within {timeout:g} s" if capture is None else ""
    raise VideoError(f"Cannot open {name}{late}. {hint}")


def _open_in_time(address: str, api: int, timeout: float) -> Any:
    """Open a capture, or return None after `timeout` seconds.

    On a pipeline that gives no first frame, OpenCV waits for ever and ignores Ctrl-C.
    """
    cv2 = opencv.load()
    opened: List[Any] = []
    opener = threading.Thread(
        target=lambda: opened.append(cv2.VideoCapture(address, api)), daemon=True
    )
    opener.start()
    opener.join(timeout)
    return opened[0] if opened else None


def _from_capture(name: str, capture: Any, live: bool) -> Input:
    return Input(name, _read(capture, name), live, _rate_of(capture))


def _is_ffmpeg(capture: Any) -> bool:
    return capture.getBackendName() == "FFMPEG"


def _rate_of(capture: Any) -> float:
    rate = capture.get(opencv.load().CAP_PROP_FPS)
    return rate if 0 < rate <= 1000 else 0.0  # a stream may give its 90 kHz clock here


def _read(capture: Any, name: str, recover: Callable[[int], bool] = lambda count: False) -> Frames:
    """Yield a capture's frames, and return their count.

    After a failed grab, `recover(count so far)` returns whether it could grab a later frame.
    """
    cv2 = opencv.load()
    count = 0
    try:
        while capture.grab() or recover(count):
            arrived, frame = capture.retrieve()
            if not arrived:
                break
            count += 1
            yield opencv.convert_color(frame, cv2.COLOR_BGR2RGB), name
    except cv2.error as error:
        raise VideoError(f"Cannot read frame {count} of {name}: {error}") from error
    finally:
        capture.release()
    if not count:
        raise VideoError(f"{name} opened, but gave no frame.")
    return count


def _read_file(capture: Any, path: Path, announced: int) -> Frames:
    """Yield every frame that can be decoded, and then raise if some could not."""
    can_recover = _is_ffmpeg(capture)  # GStreamer's pipeline stops at an error
    gaps = []

    def recover(count: int) -> bool:
        tries = min(announced - count, _MOST_BAD_FRAMES) if can_recover else 0
        found = any(capture.grab() for _ in range(tries))
        if found:
            gaps.append(count)
        return found

    count = yield from _read(capture, str(path), recover)
    if count >= announced > 0:
        return
    total = f"{announced} frames" if announced > 0 else "frames"
    shortfall = f"only {count} of its {total} could be read"
    if containers.is_cut_short(path):
        raise VideoError(f"{path} is cut short: {shortfall}.")
    if gaps:
        raise VideoError(f"{path} is damaged from frame {gaps[0]}: {shortfall}.")
    # A sound file announces too many if its rate varies, or if it was trimmed between key frames.
    if count < announced - 1:
        logger.warning("%s ended after %d frames, but its header gives %d.", path, count, announced)
