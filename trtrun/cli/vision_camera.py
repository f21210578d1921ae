"""The loop of the vision commands.

Users' copies of the released samples import `Camera` and `run_sample` from here.
"""

import argparse
import contextlib
import functools
from typing import Any, Callable, Iterator

import numpy as np

from trtrun.cli.vision_setup import apply_flags, ignore_stop_signals, run_sample
from trtrun.vision import VideoOutput, VideoSource

__all__ = ["Camera", "run_sample"]


class Camera:
    """The VideoSource and VideoOutput that the flags in `args` ask for.

    Inside `with`, it yields frames until the input ends or the user closes the window.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args

    def __enter__(self) -> "Camera":
        args = self._args
        with contextlib.ExitStack() as stack:
            self._report = stack.enter_context(apply_flags(args))
            self.source = stack.enter_context(VideoSource(args.input, **args.source_options))
            self.output = stack.enter_context(
                VideoOutput(args.output, self.source, **args.output_options)
            )
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        try:
            ignore_stop_signals()
        finally:
            self._resources.__exit__(*exception)

    def __iter__(self) -> Iterator[np.ndarray]:
        for image in self.source:
            yield image
            if not self.output.is_open:
                return

    def show(self, net: Any, result: Any, draw: Callable[[], np.ndarray]) -> None:
        """Print `net`'s `result` for a frame, and render `draw()` if there is a window or file."""
        if self.output.wants_frames:
            self.output.render(draw(), self._report.title(net))
        self._report.print(self.source.frame_name, net, result, self.source.frame_time)

    def run(self, net: Any, infer: Callable[[Any], Any], draw: Callable[..., np.ndarray]) -> int:
        """Show `infer(image)` for every frame, as `draw(image, result)` pictures it."""
        for image in self:
            result = infer(image)
            self.show(net, result, functools.partial(draw, image, result))
        return 0

    def stream(self, net: Any, infer: Callable[[Any], Any], draw: Callable[..., np.ndarray]) -> int:
        """As `run`, but through `net.stream`: both functions get frames in place of images."""
        with contextlib.closing(net.stream(self.source, infer)) as results:
            for frame, result in results:
                self.show(net, result, functools.partial(draw, frame, result))
                if not self.output.is_open:
                    break
        return 0
