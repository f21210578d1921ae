"""`gstCamera` and `glDisplay`, which came before `videoSource` and `videoOutput`."""

from typing import Any, List, Optional, Tuple

import numpy as np

from trtrun.compat.image import as_image, cudaImage, cudaToNumpy, for_viewer
from trtrun.compat.missing import refuse
from trtrun.compat.operations import overlap
from trtrun.compat.video import videoOutput, videoSource
from trtrun.vision import VideoError
from trtrun.vision.input.frames import to_rgb

Captured = Tuple[cudaImage, int, int]  # with its width and height


class gstCamera:
    """`camera` is a CSI camera's number, or any input of `videoSource`."""

    def __init__(self, width: int = 1280, height: int = 720, camera: Optional[str] = None) -> None:
        size = {"width": width, "height": height} if width > 0 and height > 0 else {}
        self._source = source = videoSource(camera or "", options=size)
        self.Open, self.Close = source.Open, source.Close
        self.GetWidth, self.GetHeight = source.GetWidth, source.GetHeight

    def Capture(self, format: str = "raw", timeout: float = -1, zeroCopy: Any = True) -> Captured:
        image = self._source.Capture(format, timeout)
        if image is None:
            raise VideoError(f"The camera sent no frame for {timeout:g} ms.")
        return image, image.width, image.height

    def CaptureRGBA(
        self, format: str = "rgba32f", timeout: float = -1, zeroCopy: Any = True
    ) -> Captured:
        return self.Capture(format, timeout)


class glDisplay:
    """A window. With no size given, it takes that of what is first drawn in it."""

    def __init__(
        self,
        title: str = "trtrun",
        width: int = -1,
        height: int = -1,
        r: float = 0.05,
        g: float = 0.05,
        b: float = 0.05,
        a: float = 1.0,
    ) -> None:
        self._output = output = videoOutput("display://0")
        self.SetTitle, self.GetFPS = output.SetStatus, output.GetFrameRate
        self.IsOpen = output.IsStreaming
        self._size = (max(width, 0), max(height, 0))
        self._layers: List[Tuple[np.ndarray, int, int]] = []
        self._canvas: Optional[cudaImage] = None
        self.SetTitle(title)
        self.SetBackgroundColor(r, g, b)

    def SetBackgroundColor(self, r: float = 0, g: float = 0, b: float = 0, a: float = 1) -> None:
        self._background = np.clip(np.multiply((r, g, b), 255), 0, 255).astype(np.uint8)

    def BeginRender(self, userEvents: Any = True) -> None:
        self._layers = []

    def Render(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        x: float = 0,
        y: float = 0,
        normalize: Any = True,
        format: str = "rgba32f",
    ) -> None:
        """Draw `image` at (x, y). Without `normalize`, a float image runs from 0 to 1."""
        image = as_image(image, width, height, format)
        picture = to_rgb(for_viewer(image, 255 if normalize else 1), (0, 1, 2))
        self._layers.append((picture, int(x), int(y)))

    def EndRender(self) -> None:
        """Show what was drawn since `BeginRender`. The window grows to hold it."""
        corners = [(x + layer.shape[1], y + layer.shape[0]) for layer, x, y in self._layers]
        width, height = np.max([self._size, *corners], axis=0).tolist()
        if self._canvas is None or (width, height) != self._size:
            self._canvas, self._size = cudaImage(width or 640, height or 480), (width, height)
        array = cudaToNumpy(self._canvas)
        array[...] = np.tile(self._background, (array.shape[1], 1))  # by rows, which is faster
        for layer, x, y in self._layers:
            inner, outer = overlap(self._canvas, x, y, layer.shape[1], layer.shape[0])
            array[outer] = layer[inner]
        self._output.Render(self._canvas)

    def RenderOnce(self, image: cudaImage, *arguments: Any, **options: Any) -> None:
        self.BeginRender()
        self.Render(image, *arguments, **options)
        self.EndRender()

    def ProcessEvents(self) -> None:
        self.EndRender()  # a window reads its events as it shows a picture

    def IsClosed(self) -> bool:
        return not self.IsOpen()

    def GetWidth(self) -> int:
        return self._size[0]

    def GetHeight(self) -> int:
        return self._size[1]

    def IsMaximized(self) -> bool:
        return False

    IsFullscreen = IsMaximized

    def SetMaximized(self, on: Any) -> None:
        if on:
            refuse("SetMaximized or SetFullscreen", "Enlarge the window with the window manager.")

    SetFullscreen = SetMaximized
