"""What each kind of input URI means, and which reader opens it."""

import glob
import logging
import os
import re
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

from trtrun.errors import InputError
from trtrun.media import containers, gstreamer, gstreamer_reader, opencv, opencv_reader
from trtrun.media.images import IMAGE_SUFFIXES, load_image
from trtrun.media.reader import (
    CannotOpen,
    Captured,
    Frames,
    Input,
    InputOptions,
    Opened,
    VideoError,
    usable_rate,
)
from trtrun.media.uris import split_scheme, without_password
from trtrun.support import board

logger = logging.getLogger("trtrun.vision")

Reader = Callable[[], Opened]

_FORMS = (
    "an image, a folder, a quoted glob, a video file, /dev/videoN, csi://N, rtsp://... or "
    "gst://PIPELINE"
)
# What GStreamer reads well. It never ends a GIF or a NUT, and takes one frame of an animated PNG.
_GSTREAMER_FILES = re.compile(
    r"\.(mp4|m4v|mov|3gp|mkv|webm|avi|flv|m?2?ts|mpe?g|mjpe?g|h?26[45]|hevc)", re.IGNORECASE
)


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
            kinds, name = ", ".join(IMAGE_SUFFIXES), without_password(pattern)
            raise InputError(f"There are no images ({kinds}) in {name}.")
        for other in sorted(set(found) - set(files)):
            logger.info("Skipping %s, which is not an image.", other)
        files.sort(key=_natural_order)
    else:
        raise InputError(f"There is no file {without_password(pattern)}. The input takes {_FORMS}.")
    return Input(pattern, (Captured(load_image(file), str(file)) for file in files), files=files)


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
    cv2, name, file_name = opencv.load(), str(path), opencv.file_name(path)
    # A GStreamer pipeline tells neither the codec nor the count of frames.
    header = cv2.VideoCapture(file_name, cv2.CAP_FFMPEG)
    if header.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter_fourcc(*"ansi"):  # FFmpeg plays text
        raise InputError(f"{path} is text, but the input takes {_FORMS}.")
    announced, rate = int(header.get(cv2.CAP_PROP_FRAME_COUNT)), header.get(cv2.CAP_PROP_FPS)
    header.release()
    readers = _gstreamer(gstreamer.file_reader(file_name, board.is_jetson()), name, False, options)
    readers.append(partial(opencv_reader.open_file, file_name, name, announced, options))
    is_better = board.is_jetson() or gstreamer.has_binding()  # in hardware, or with no conversion
    if not (is_better and _GSTREAMER_FILES.fullmatch(path.suffix)):
        readers.reverse()
    opened = _open_with(readers, name, "It is damaged, or not a video.", False, options)
    frames = _checked_for_loss(opened.frames, path, announced, options)
    return Input(name, frames, rate=usable_rate(rate) or opened.rate, files=[path])


def _open_v4l2(uri: str, options: InputOptions) -> Input:
    device = split_scheme(uri).rest
    name = without_password(device)
    if not os.path.exists(device):
        cameras = ", ".join(sorted(glob.glob("/dev/video*"))) or "none"
        raise CannotOpen(f"There is no camera {name}. The cameras here: {cameras}.", True, name)
    reader = partial(opencv_reader.open_camera, os.path.realpath(device), name, options)
    hint = "Another program may be using it, or you may not be in the group 'video'."
    return _open_with([reader], name, hint, True, options)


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
    return _open_with(_gstreamer(pipeline, name, True, options), name, hint, True, options)


def _open_rtsp(uri: str, options: InputOptions) -> Input:
    uri = "://".join(split_scheme(uri))  # with the scheme in lower case
    latency = 200 if options.latency is None else options.latency
    name = without_password(uri)
    pipeline = gstreamer.rtsp_stream(uri, latency, board.is_jetson())
    readers = _gstreamer(pipeline, name, True, options)
    readers.append(partial(opencv_reader.open_stream, uri, name, options))
    hint = "Check that the camera is on, and the address, path and password."
    return _open_with(readers, name, hint, True, options)


def _open_pipeline(uri: str, options: InputOptions) -> Input:
    name, pipeline = without_password(uri), split_scheme(uri).rest
    has_an_end = re.search(r"filesrc\b|file://|num-buffers\s*=", pipeline)
    live = not has_an_end or bool(re.search(r"is-live\s*=\s*(true|1)", pipeline))
    hint = "Try it with gst-launch-1.0, ending in '! fakesink'."
    return _open_with(_gstreamer(pipeline, name, live, options), name, hint, live, options)


SOURCES: Dict[str, Callable[[str, InputOptions], Input]] = {
    "file": _open_files,
    "v4l2": _open_v4l2,
    "csi": _open_csi,
    "rtsp": _open_rtsp,
    "rtsps": _open_rtsp,
    "gst": _open_pipeline,
}


def _gstreamer(pipeline: str, name: str, live: bool, options: InputOptions) -> List[Reader]:
    """The reader for a pipeline, if this Python has one."""
    logger.debug("GStreamer's pipeline for %s: %s", name, without_password(pipeline))
    if gstreamer.has_binding():
        return [partial(gstreamer_reader.open_pipeline, pipeline, name, live, options)]
    if opencv.has_gstreamer():
        return [partial(opencv_reader.open_pipeline, pipeline, name, live, options)]
    return []


def _open_with(
    readers: Sequence[Reader], name: str, hint: str, live: bool, options: InputOptions
) -> Input:
    """Open an input with the first reader that can."""
    if not readers:
        raise VideoError(
            f"{name} needs GStreamer: sudo apt install python3-gi gir1.2-gst-plugins-base-1.0. A "
            "virtual environment sees those only if made with --system-site-packages. JetPack's "
            "OpenCV also does, unless one from pip hides it: pip uninstall opencv-python "
            "opencv-python-headless."
        )
    reason, may_come = "", live
    for index, reader in enumerate(readers):
        try:
            frames, rate = reader()
        except CannotOpen as error:
            reason = reason or (f": {error}" if str(error) else "")
            may_come = live and error.may_come is not False
            # A camera that came back between two readers' tries would stay on the worse one.
            if options.stopping.is_set() or (live and options.reconnect and error.may_come):
                break
        else:
            if index and board.is_jetson():
                logger.warning("The hardware decoder did not open %s; the CPU decodes it.", name)
            return Input(name, frames, live, rate)
    raise CannotOpen(f"Cannot open {name}{reason}. {hint}", may_come, name)


def _checked_for_loss(frames: Frames, path: Path, announced: int, options: InputOptions) -> Frames:
    """Yield every frame that can be decoded, and then raise if some could not."""
    count = 0
    first_gap: Optional[int] = None
    try:
        for captured in frames:
            if captured.follows_gap and first_gap is None:
                first_gap = count
            count += 1
            yield captured
    except VideoError:
        if not count or count >= announced:
            raise
        first_gap = count if first_gap is None else first_gap
    finally:
        frames.close()
    if count >= announced > 0 or options.stopping.is_set():
        return
    total = f"{announced} frames" if announced > 0 else "frames"
    shortfall = f"only {count} of its {total} could be read"
    if containers.is_cut_short(path):
        raise VideoError(f"{path} is cut short: {shortfall}.")
    if first_gap is not None and count < announced:
        raise VideoError(f"{path} is damaged from frame {first_gap}: {shortfall}.")
    # A sound file announces too many if its rate varies, or if it was trimmed between key frames.
    if count < announced - 1:
        logger.warning("%s ended after %d frames, but its header gives %d.", path, count, announced)
