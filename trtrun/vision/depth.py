"""Depth from a single image."""

import logging
from typing import Any, Mapping, Optional

import numpy as np

from trtrun.errors import ModelError
from trtrun.media import opencv
from trtrun.profiles import TensorInfo, format_shape
from trtrun.support.checks import option_error
from trtrun.vision import options
from trtrun.vision.input.preprocessing import Placement, Size
from trtrun.vision.network import Network
from trtrun.vision.outputs import OutputInfos, Outputs, check_finite, describe, resize_to_frame

logger = logging.getLogger(__name__)


class Depth:
    """One image's depth, in the model's own unit.

    A metric model gives metres. A relative one gives inverse depth, in which larger is nearer and
    the scale changes from image to image. The output does not show which kind a model is.
    """

    def __init__(self, cells: np.ndarray, placement: Placement) -> None:
        self._cells = cells
        self._placement = placement
        self._values: Optional[np.ndarray] = None

    @property
    def values(self) -> np.ndarray:
        """HxW float32, at the image's size. It is resized from the output when first read."""
        if self._values is None:
            self._values = resize_to_frame(self._cells, self._placement)
        return self._values

    def picture(self, limits: Any = None) -> np.ndarray:
        """Return a new RGB picture of `values`, from black through red to yellow for the largest.

        `limits` are the values at the two ends of the colours, as (black, yellow). Default: this
        image's least and largest. Fixed limits keep a video from flickering.
        """
        ends = [self.values.min(), self.values.max()] if limits is None else limits
        if len(options.finite_numbers(ends)) != 2:
            raise option_error(limits, "limits", "two numbers: the values for (black, yellow)")
        cv2, (low, high) = opencv.load(), options.finite_numbers(ends)
        levels = np.clip((self.values - low) * (255 / ((high - low) or 1)) + 0.5, 0, 255)
        colored = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)
        return opencv.convert_color(colored, cv2.COLOR_BGR2RGB)

    def __repr__(self) -> str:
        values = self.values
        return f"<Depth {format_shape(values.shape)}: {values.min():.4g} to {values.max():.4g}>"


class DepthNet(Network):
    """Estimates depth with an ONNX model or a plan whose output is one value for each cell.

    The arguments are the same for every network, and are described under `__init__`.
    """

    _answers_every_pixel = True
    _varies_batch = False
    _checks_outputs = True

    def estimate(self, image: Any, *, pixel_format: Optional[str] = None) -> Any:
        """Return the image's `Depth`.

        `image` is an HxWxC uint8 array of any size, in NumPy or on the GPU, or a source's frame. A
        list of those gives a list of results. `Network.run` lists the values of `pixel_format`.
        """
        return self._run(image, pixel_format)

    def configure(self, outputs: OutputInfos) -> None:
        """Find the output that holds the depth."""
        self._depth_name = _find_depth(outputs[self.sizes[0]], self.sizes[0])
        logger.info("Output '%s' holds the depth.", self._depth_name)

    def decode(self, outputs: Outputs, placement: Placement) -> Depth:
        """Wrap one image's output."""
        output = outputs[self._depth_name]
        cells = output.astype(np.float32).reshape([dim for dim in output.shape if dim != 1])
        check_finite(np.abs(cells))
        return Depth(cells, placement)


def _find_depth(outputs: Mapping[str, TensorInfo], size: Size) -> str:
    fitting = [name for name, output in outputs.items() if _is_depth(output, size)]
    if len(fitting) != 1:
        advice = "Choose one with output_names=[...]." if fitting else "Is it a depth model?"
        raise ModelError(
            "DepthNet takes one float output of NxHxW, Nx1xHxW or NxHxWx1, in the input's aspect, "
            f"but the model gives {describe(outputs)}. {advice}"
        )
    return fitting[0]


def _is_depth(output: TensorInfo, size: Size) -> bool:
    """Whether an output is a map of about the input's aspect, unlike a detector's rows."""
    sides = [dim for dim in output.shape if dim != 1]
    if output.dtype.kind != "f" or len(sides) != 2 or min(sides) < 1:
        return False
    return 2 / 3 < sides[0] * size[1] / (sides[1] * size[0]) < 3 / 2
