"""Class colours, and boxes and captions that are drawn in place."""

import unicodedata
from typing import Sequence, Tuple

import numpy as np

from trtrun.media import opencv

Box = Tuple[int, int, int, int]  # left, top, right, bottom


def colorize(ids: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """A new picture of each id's row of the uint8 `palette`, without its alpha."""
    if ids.dtype != np.uint8:
        return palette[:, :3].take(ids, axis=0)
    cv2, table = opencv.load(), np.zeros((256, 1, 3), np.uint8)
    table[: len(palette), 0] = palette[:, :3]
    return cv2.LUT(cv2.cvtColor(ids, cv2.COLOR_GRAY2RGB), table)


def fill(picture: np.ndarray, box: Box, rgba: Sequence[int]) -> None:
    left, top, right, bottom = (max(0, edge) for edge in box)
    region = picture[top:bottom, left:right]
    if region.size:
        weight = rgba[3] / 255
        blend = np.column_stack([np.eye(3) * (1 - weight), np.multiply(rgba[:3], weight)])
        region[...] = opencv.load().transform(region, blend)


def outline(picture: np.ndarray, box: Box, rgb: Sequence[int]) -> None:
    thickness = max(2, round(min(picture.shape[:2]) / 360))
    opencv.load().rectangle(picture, box[:2], (box[2] - 1, box[3] - 1), tuple(rgb[:3]), thickness)


def caption(picture: np.ndarray, text: str, left: int, top: int, above: bool = False) -> int:
    """Write white on dark, below or `above` a point, and in the picture. Returns its bottom."""
    cv2 = opencv.load()
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(0.45, min(picture.shape[:2]) / 900)
    thickness = max(1, round(1.5 * scale))
    text = _drawable(text)
    (width, height), baseline = cv2.getTextSize(text, font, scale, thickness)
    margin = round(6 * scale)
    width, full_height = width + 2 * margin, height + baseline + 2 * margin
    left = max(0, min(left, picture.shape[1] - width))
    top = max(0, min(top - above * full_height, picture.shape[0] - full_height))
    fill(picture, (left, top, left + width, top + full_height), (0, 0, 0, 160))
    origin = (left + margin, top + margin + height)
    cv2.putText(picture, text, origin, font, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return top + full_height


def _drawable(text: str) -> str:
    """Before version 5, OpenCV's font is ASCII only: drop the accents and mark the rest."""
    if int(opencv.load().__version__.split(".")[0]) >= 5:
        return text
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(letters).encode("ascii", "replace").decode()
