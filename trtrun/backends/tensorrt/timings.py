"""Joining TensorRT's timing caches."""

from trtrun.backends.tensorrt import library as tensorrt_library
from trtrun.cuda.device import Device
from trtrun.errors import PlanError


def merge_timings(own: bytes, other: bytes, device: Device) -> bytes:
    """Return a timing cache with the timings of both. Where both have one, `own`'s is kept."""
    library = tensorrt_library.load()
    library.take_errors()
    with device.active():
        builder = library.trt.Builder(library.logger)
        config = builder.create_builder_config()
        merged, added = config.create_timing_cache(own), config.create_timing_cache(other)
        data = None
        if merged is not None and added is not None and config.set_timing_cache(added, False):
            # 8.5 joins the layers' timings, but returns False as it cannot read Myelin's part.
            merged.combine(added, False)
            data = bytes(memoryview(merged.serialize()))
        del config, merged, added, builder  # in this order, and while the device is active
    if data is None:
        raise PlanError(f"TensorRT cannot join it with this board's own. {library.take_errors()}")
    return data
