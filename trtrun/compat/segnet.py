"""`segNet` and `backgroundNet`, over `SegNet`."""

import argparse
import logging
from types import SimpleNamespace
from typing import Any, List, Optional, Tuple

import numpy as np

from trtrun.cli import segnet
from trtrun.compat.formats import FORMATS
from trtrun.compat.image import as_image, cudaImage, editing, fill, for_network, pixels, plain
from trtrun.compat.operations import FILTERS, resized, result_image, weighted
from trtrun.compat.tasks import Segmenter, class_ids
from trtrun.compat.tensornet import WithClasses, tensorNet
from trtrun.errors import InputError
from trtrun.support.checks import check_choice, check_number
from trtrun.vision import Segmentation, classes, drawing
from trtrun.vision.zoo import networks

logger = logging.getLogger(__name__)


class segNet(WithClasses):
    _command = segnet
    _default = "fcn-resnet18-voc"
    _names = networks.SEGMENTER_NAMES

    def __init__(
        self,
        network: Optional[str] = None,
        argv: Any = None,
        model: Optional[str] = None,
        labels: Optional[str] = None,
        colors: Optional[str] = None,
        input_blob: Optional[str] = None,
        output_blob: Optional[str] = None,
    ) -> None:
        files = {"model": model, "labels": labels, "colors": colors}
        args = self._read(network, argv, **files, input_blob=input_blob, output_blob=output_blob)
        self._net = Segmenter(**self._options(args))
        self._labels, self._own_colors = self._net.labels, list(self._net.colors)
        self._alpha, self._ignored = args.alpha, "void"
        self._last: Optional[Tuple[cudaImage, Segmentation]] = None
        if args.legend:
            no_source: Any = SimpleNamespace(files=())
            segnet.save_legend(args.legend, self._net, no_source)

    def _by_priority(self, network: Optional[str], model: Optional[str]) -> List[Optional[str]]:
        return [model, network]  # unlike in jetson-inference's other classes

    def Process(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        ignore_class: str = "void",
        format: str = "rgba32f",
    ) -> None:
        """Segment `image`, for `Overlay` and `Mask`."""
        if ignore_class != self._ignored:
            try:
                self._net.ignore(ignore_class or None)
            except InputError as error:  # jetson-inference passes over an unknown class
                logger.warning("No class is ignored: %s", str(error))
                self._net.ignore(None)
            self._ignored = ignore_class
        image = as_image(image, width, height, format)
        self._last = image, self._net.segment(**for_network(image))

    def Overlay(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        filter_mode: str = "linear",
        format: str = "rgba32f",
    ) -> None:
        """Fill `image` with the last input, as that is now, under its classes' colours."""
        image, (source, result) = as_image(image, width, height, format), self._results()
        below = resized(pixels(source, FORMATS["rgb8"]), plain(image, "image"), filter_mode)
        # SegNet refuses an opacity between 0 and 1, as a likely mistake.
        fill(image, result.overlay(round(self._alpha), filter_mode, image=below))

    def Mask(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        filter_mode: str = "linear",
        format: str = "rgba32f",
    ) -> None:
        """Fill `image` with the classes' colours, or if it is gray8 with their ids."""
        image, (_source, result) = as_image(image, width, height, format), self._results()
        is_gray = plain(image, "image").format == "gray8"
        if not is_gray and check_choice(filter_mode, "filter_mode", FILTERS) == "linear":
            fill(image, resized(result.mask(), image, "point"))
            return
        ids = class_ids(result, image.height, image.width)
        if not is_gray:
            palette = np.array([color[:3] for color in self._net.colors], np.uint8)
            fill(image, drawing.colorize(ids, palette))
        elif ids.max() <= 255:
            fill(image, ids, image._format)
        else:
            raise InputError(f"class {ids.max()} does not fit in a gray8 mask. Use an RGB one.")

    def GetGridSize(self) -> Tuple[int, int]:
        """The (width, height) of the model's output, at the first --size."""
        return self._net.grid[::-1]

    def GetGridWidth(self) -> int:
        return self._net.grid[1]

    def GetGridHeight(self) -> int:
        return self._net.grid[0]

    def GetClassColor(self, index: int) -> Tuple[float, ...]:
        color = self._net.colors[self._class_id(index)]
        return tuple(map(float, classes.with_alpha(color, self._alpha)))

    def GetOverlayAlpha(self) -> float:
        return self._alpha

    def SetOverlayAlpha(self, alpha: float, explicit_exempt: Any = True) -> None:
        """With `explicit_exempt`, a class whose colour has an alpha of its own keeps that."""
        self._alpha = check_number(alpha, "alpha", 0, 255)
        self._net.colors[:] = [
            color if explicit_exempt else (*color[:3], None) for color in self._own_colors
        ]

    SetGlobalAlpha = SetOverlayAlpha  # its name in 2019

    def _results(self) -> Tuple[cudaImage, Segmentation]:
        if self._last is None:
            raise InputError("there is no segmentation yet. Call Process(image) first.")
        return self._last


class backgroundNet(tensorNet):
    _command = segnet
    _default = "u2net"
    _names = networks.BACKGROUND_NAMES

    def __init__(
        self,
        network: Optional[str] = None,
        argv: Any = None,
        model: Optional[str] = None,
        input_blob: Optional[str] = None,
        output_blob: Optional[str] = None,
    ) -> None:
        args = self._read(
            network, argv, model=model, input_blob=input_blob, output_blob=output_blob
        )
        self._net = Segmenter(**self._options(args))

    @classmethod
    def _add_flags(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--network", metavar="NAME", help="or u2net, the default")

    def Process(
        self,
        input: cudaImage,
        output: Optional[cudaImage] = None,
        filter: str = "linear",
        mask_alpha: Any = True,
    ) -> None:
        """Multiply each pixel by its probability of not being class 0, the background."""
        check_choice(filter, "filter", FILTERS)
        matte = 255 - 255 * self._net.segment(**for_network(input)).probability(0)
        with editing(result_image(input, output)) as array:
            masked = weighted(array, matte)
            if not mask_alpha:
                masked[:, :, 3:] = array[:, :, 3:]
            array[...] = masked
