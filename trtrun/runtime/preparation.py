"""Binding a context on another thread, where that means seconds of compiling kernels."""

import threading
from typing import Optional

from trtrun.cuda.device import Memory, Stream
from trtrun.errors import DeviceError
from trtrun.runtime.context import Context, Seat, Setup
from trtrun.runtime.signature import Key


class Preparation(threading.Thread):
    """It has its own scratch block, because calls go on using the shared one."""

    def __init__(self, setup: Setup, seat: Seat, key: Key) -> None:
        super().__init__(name="trtrun-compile", daemon=True)
        self.seat = seat
        self.key = key
        self.context: Optional[Context] = None
        self.failure: Optional[str] = None
        self._setup = setup
        self._stream: Optional[Stream] = None
        self._scratch: Optional[Memory] = None

    def begin(self) -> None:
        try:
            self.start()
        except RuntimeError as error:  # no memory for a thread; the spare serves on
            self.failure = repr(error)

    def wait(self) -> None:
        if self.ident is not None:
            self.join()

    def run(self) -> None:
        setup = self._setup
        device = setup.plan.device
        try:
            with device.active():
                self._stream = device.create_stream()
                if setup.share_scratch:
                    self._scratch = device.allocate(setup.plan.scratch_bytes())
                self.context = Context(setup, self.seat, self._stream, self._scratch, True)
                self.context.bind(self.key, lambda context, nbytes: None)
                self.context.prime(capture=False)
        except BaseException as error:  # there is nobody to raise it to, and the spare serves on
            self.failure = repr(error)

    def close(self) -> None:
        """Free all that is left here. A context that was taken must have been moved."""
        self.wait()
        try:
            if self._stream and self.failure:
                self._stream.synchronize()
        except DeviceError:
            pass
        finally:
            if self.context:
                self.context.close()
            if self._scratch:
                self._scratch.release()
            if self._stream:
                self._stream.close()
