"""From a .cu file to code on the GPU: cmake's build, else the cache, else NVRTC."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Iterator, Tuple

from trtrun.building import cache
from trtrun.cuda import nvrtc
from trtrun.cuda.device import DeviceInfo
from trtrun.cuda.kernels import Module
from trtrun.errors import DeviceError

logger = logging.getLogger(__name__)

SOURCES = Path(__file__).with_name("kernels")

_HEADER = "common.cuh"
_CACHE_KIND = "cuda"


def read_source(name: str) -> str:
    """The kernel's text with its header in place."""
    header, body = (_read(file).decode() for file in (_HEADER, f"{name}.cu"))
    return body.replace(f'#include "{_HEADER}"', header)


def source_digest(name: str) -> str:
    """The digest in the names of cmake's files, by which a stale build is never used."""
    digests = [hashlib.sha256(_read(file)).hexdigest() for file in (_HEADER, f"{name}.cu")]
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


def load_module(name: str, gpu: DeviceInfo) -> Module:
    """Load a .cu file on the active device. If that fails, the error gives each way's reason."""
    architecture = 10 * gpu.compute_capability[0] + gpu.compute_capability[1]
    stem = f"{name}-{source_digest(name)}"
    key = hashlib.sha256(f"{stem} {architecture} {gpu.cuda_version}".encode()).hexdigest()
    reasons = []
    for origin, image in _ready_images(stem, key):
        try:
            module = Module(image)
        except DeviceError as error:
            reasons.append(f"{origin}: {error}")
            logger.info("Cannot use %s: %s", origin, error)
        else:
            logger.debug("Loaded %s.cu from %s.", name, origin)
            return module
    for compiler in nvrtc.compilers():
        try:
            target = compiler.target_for(architecture)
            image = compiler.compile(read_source(name), f"{name}.cu", target)
            module = Module(image)
        except DeviceError as error:
            reasons.append(f"{compiler.path}: {error}")
        else:
            logger.debug("Compiled %s.cu for %s with %s.", name, target, compiler.path)
            cache.write(_CACHE_KIND, key, image, note=f"{name}.cu for {target}")
            return module
    raise DeviceError("; ".join(reasons) or "NVRTC (libnvrtc.so) was not found")


def _ready_images(stem: str, key: str) -> Iterator[Tuple[str, bytes]]:
    prebuilt = Path(os.environ.get("TRTRUN_KERNELS") or SOURCES / "prebuilt") / f"{stem}.fatbin"
    try:
        image = prebuilt.read_bytes()
    except OSError:
        image = b""
    if _is_whole_fatbin(image):
        yield str(prebuilt), image
    cached = cache.read(_CACHE_KIND, key)
    if cached:
        yield "the cache", cached


def _is_whole_fatbin(image: bytes) -> bool:
    """Whether a fatbin is complete. The driver would read past the end of a truncated one."""
    header, body = int.from_bytes(image[6:8], "little"), int.from_bytes(image[8:16], "little")
    return image[:4] == b"\x50\xed\x55\xba" and header + body <= len(image)


def _read(file: str) -> bytes:
    try:
        return (SOURCES / file).read_bytes()
    except OSError as error:
        raise DeviceError(f"{SOURCES / file} cannot be read: {error.strerror}") from None
