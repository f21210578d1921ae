"""GStreamer's video encoders, and which one to use."""

import logging
from typing import Any, Dict, List, NamedTuple, Optional

from trtrun.errors import InputError
from trtrun.support import board

logger = logging.getLogger("trtrun.vision")

_DEFAULT_BITRATE = 4000000

# NVIDIA's encoders read only NVMM memory. nvvidconv converts the colours too, in hardware.
_TO_NVMM = "nvvidconv ! video/x-raw(memory:NVMM),format=NV12"
# BT.601 at any size, since OpenCV decodes every video as that. JPEG has it in the full range.
_TO_I420 = "videoconvert ! video/x-raw,format=I420,colorimetry=bt601"
_TO_JPEG = "videoconvert ! video/x-raw,format=I420,colorimetry=1:4:0:0"

# A key frame in every 30 lets a viewer join a stream, and bounds what a cut recording loses.
_NVIDIA = "bitrate={bits} insert-sps-pps=1 insert-vui=1 idrinterval=30 maxperf-enable=1"
_X26X = "bitrate={kilobits} speed-preset=ultrafast tune=zerolatency key-int-max=30"
_VPX = "target-bitrate={bits} deadline=1 cpu-used=8 lag-in-frames=0 keyframe-max-dist=30"


class Encoder(NamedTuple):
    element: str
    settings: str
    parser: str = ""
    converter: str = _TO_I420

    @property
    def is_hardware(self) -> bool:
        return self.converter == _TO_NVMM

    def describe(self, bitrate: Optional[int]) -> str:
        """The part of a pipeline that takes raw frames to encoded ones."""
        if bitrate and not self.settings:
            raise InputError("MJPEG takes no bitrate. Leave it out.")
        bits = bitrate or _DEFAULT_BITRATE
        encoder = f"{self.element} {self.settings.format(bits=bits, kilobits=bits // 1000)}"
        return " ! ".join(filter(None, (self.converter, encoder, self.parser)))


# The best first. MPEG-4 is left to OpenCV, since avenc_mpeg4 loses time stamps in 1.22.
ENCODERS: Dict[str, List[Encoder]] = {
    "h264": [
        Encoder("nvv4l2h264enc", _NVIDIA, "h264parse", _TO_NVMM),
        Encoder("x264enc", _X26X, "h264parse"),
        Encoder("openh264enc", "bitrate={bits} complexity=low gop-size=30", "h264parse"),
    ],
    "h265": [
        Encoder("nvv4l2h265enc", _NVIDIA, "h265parse", _TO_NVMM),
        Encoder("x265enc", _X26X, "h265parse"),
    ],
    "mjpeg": [Encoder("jpegenc", "", converter=_TO_JPEG)],
    "vp8": [Encoder("vp8enc", _VPX)],
    "vp9": [Encoder("vp9enc", _VPX)],
}


def hardware_encoder(codec: str) -> Optional[Encoder]:
    best = ENCODERS[codec][0]
    return best if best.is_hardware and board.has_video_encoder() else None


def find_encoder(gst: Any, codec: str) -> Optional[Encoder]:
    """The best encoder for `codec` that this board and this GStreamer have."""
    hardware = hardware_encoder(codec)
    for encoder in ENCODERS[codec]:
        if encoder.is_hardware and not hardware:
            continue
        if all(opens(gst, name) for name in (encoder.element, encoder.parser) if name):
            return encoder
        if encoder.is_hardware:
            warn_of_no_hardware()
    return None


def opens(gst: Any, name: str) -> bool:
    """Whether an element is installed, and can open its device if it has one."""
    factory = gst.ElementFactory.find(name)
    element = factory and factory.create(None)
    if not element:
        return False
    result = element.set_state(gst.State.READY)
    element.set_state(gst.State.NULL)
    return bool(result != gst.StateChangeReturn.FAILURE)


def warn_of_no_hardware() -> None:
    logger.warning(
        "The hardware encoder did not open, so the CPU encodes. Start a container with --runtime "
        "nvidia; `trtrun doctor` finds other causes."
    )
