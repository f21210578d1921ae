"""`depthNet`, over `DepthNet`."""

import functools
import logging
from typing import Any, Optional

import numpy as np

from trtrun.cli import depthnet
from trtrun.compat.image import cudaImage, fill, for_network, pixels, plain
from trtrun.compat.operations import resized
from trtrun.compat.tasks import DepthField
from trtrun.compat.tensornet import tensorNet
from trtrun.media import opencv
from trtrun.support.checks import check_choice
from trtrun.vision import drawing
from trtrun.vision.zoo import networks

logger = logging.getLogger(__name__)

_COLORMAPS = [
    name + end
    for name in ("inferno", "magma", "parula", "plasma", "turbo", "viridis")
    for end in ("", "-inverted")
]


class depthNet(tensorNet):
    _command = depthnet
    _default = "fcn-mobilenet"
    _names = networks.DEPTH_NAMES

    def __init__(self, network: Optional[str] = None, argv: Any = None) -> None:
        self._net = DepthField(**self._options(self._read(network, argv)))
        self._field = cudaImage(self._net.grid[1], self._net.grid[0], "gray32f")

    def _zoo_name(self, name: str) -> Optional[str]:
        return super()._zoo_name(name) or super()._zoo_name("fcn-" + name)

    def Process(
        self,
        input: cudaImage,
        output: Optional[cudaImage] = None,
        colormap: str = "viridis",
        filter: str = "linear",
    ) -> None:
        """Rewrite the depth field, and fill any `output` as `Visualize` does."""
        cells = self._net.estimate(**for_network(input))
        # The program may hold a view of the field, so it keeps its size and its memory.
        fill(self._field, resized(cells, self._field, "linear"), self._field._format)
        if output is not None:
            self.Visualize(output, colormap, filter)

    def Visualize(
        self, output: cudaImage, colormap: str = "viridis", filter: str = "linear"
    ) -> None:
        """Fill `output` with the field's colours, after equalising its histogram."""
        cv2, colormap = opencv.load(), str(colormap).replace("_", "-")
        palette = _palette(check_choice(colormap, "colormap", _COLORMAPS))
        levels = cv2.normalize(pixels(self._field), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        levels = resized(cv2.equalizeHist(levels), plain(output, "output"), filter)
        fill(output, drawing.colorize(levels, palette))

    def GetDepthField(self) -> cudaImage:
        return self._field

    def GetDepthFieldWidth(self) -> int:
        return self._field.width

    def GetDepthFieldHeight(self) -> int:
        return self._field.height


@functools.lru_cache(maxsize=None)
def _palette(colormap: str) -> np.ndarray:
    cv2, (name, is_inverted, _) = opencv.load(), colormap.upper().partition("-")
    if not hasattr(cv2, "COLORMAP_" + name):  # JetPack 4's lacks turbo
        logger.warning("This OpenCV has no colour map %s, so jet is used.", name.lower())
        name = "JET"
    ramp = np.arange(256, dtype=np.uint8)[None]
    palette = cv2.applyColorMap(ramp, getattr(cv2, "COLORMAP_" + name))[0, :, ::-1]
    return palette[::-1] if is_inverted else palette
