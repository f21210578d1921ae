"""Class colours, and the shapes and captions that are drawn in place."""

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
        region[...] = _blended(region, rgba)


def tint(picture: np.ndarray, mask: np.ndarray, rgba: Sequence[int]) -> None:
    """Blend a colour into the pixels where the bool `mask` is true."""
    if picture.size:
        np.copyto(picture, _blended(picture, rgba), where=mask[:, :, None])


def fill_polygon(picture: np.ndarray, corners: np.ndarray, rgba: Sequence[int]) -> None:
    points = _whole(corners)
    (left, top), (right, bottom) = np.maximum([points.min(axis=0), points.max(axis=0) + 1], 0)
    region = picture[top:bottom, left:right]
    if region.size:
        inside = np.zeros(region.shape[:2], np.uint8)
        opencv.load().fillPoly(inside, [_whole(points - (left, top))], 1)
        tint(region, inside.view(bool), rgba)


def outline(picture: np.ndarray, box: Box, rgb: Sequence[int]) -> None:
    far = (box[2] - 1, box[3] - 1)
    opencv.load().rectangle(picture, box[:2], far, tuple(rgb[:3]), _thickness(picture))


def lines(picture: np.ndarray, shapes: Sequence[np.ndarray], rgb: Sequence[int]) -> None:
    """Join each shape's (x, y) points, and its last to its first."""
    cv2 = opencv.load()
    for shape in shapes:
        cv2.polylines(
            picture, [_whole(shape)], True, tuple(rgb[:3]), _thickness(picture), cv2.LINE_AA
        )


def dots(picture: np.ndarray, points: np.ndarray, rgb: Sequence[int]) -> None:
    cv2 = opencv.load()
    for x, y in _whole(points).tolist():
        cv2.circle(picture, (x, y), 2 * _thickness(picture), tuple(rgb[:3]), -1, cv2.LINE_AA)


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


def _blended(picture: np.ndarray, rgba: Sequence[int]) -> np.ndarray:
    weight = rgba[3] / 255
    blend = np.column_stack([np.eye(3) * (1 - weight), np.multiply(rgba[:3], weight)])
    return opencv.load().transform(picture, blend)


def _thickness(picture: np.ndarray) -> int:
    return max(2, round(min(picture.shape[:2]) / 360))


def _whole(points: np.ndarray) -> np.ndarray:
    """Points as OpenCV draws them, which is with 16 bits before the point."""
    return np.ascontiguousarray(np.clip(np.round(points), -32767, 32767), np.int32)
