"""A linear or cubic Resize as products with constant matrices, one for each axis that it scales."""

import math
from typing import Any

import numpy as np

from trtrun.onnx.rewriting.site import NotRewritableError, Site

_MAX_MATRIX_SIZE = 1 << 24


def antialiases_a_downscale(at: Site) -> bool:
    if not at.get("antialias") or at.get("mode", "nearest") == "nearest":
        return False
    scales = at.listed(2)
    if scales:
        return bool(min(scales) < 1)
    before, after = at.fact().dims, at.results()[0].dims
    if before is None or after is None:
        return True
    pairs = [pair for pair in zip(before, after) if pair[0] != pair[1]]
    return not all(isinstance(a, int) and isinstance(b, int) and a < b for a, b in pairs)


def resize_by_matrices(at: Site) -> str:
    x, before, after = at.as_float32(), at.dims(), at.results()[0].dims
    if after is None or at.like(0).dtype.kind != "f":
        raise NotRewritableError
    rank = len(before)
    scales = dict(zip((a % rank for a in at.get("axes") or range(rank)), at.values(2)))
    for axis, (old, new) in enumerate(zip(before, after)):
        if old == new and scales.get(axis, 1) == 1:
            continue
        if not (
            isinstance(old, int) and isinstance(new, int) and 0 < old * new <= _MAX_MATRIX_SIZE
        ):
            raise NotRewritableError
        matrix = _matrix(at, old, new, scales.get(axis, new / old))
        if axis == rank - 1:
            x = at.add("MatMul", x, matrix.T)
        elif axis == rank - 2:
            x = at.add("MatMul", matrix, x)
        else:
            swap = list(range(rank))
            swap[axis], swap[-1] = swap[-1], axis
            x = at.add("MatMul", at.add("Transpose", x, perm=swap), matrix.T)
            x = at.add("Transpose", x, perm=swap)
    return at.from_float32(x)


def _matrix(at: Site, old: int, new: int, scale: float) -> np.ndarray:
    """Return the weight of each old pixel in each new one."""
    is_cubic = at.get("mode") == "cubic"
    stretch = min(scale, 1) if at.get("antialias") else 1
    centres = _centres(at, old, new, scale)[:, None]
    reach = math.ceil((2 if is_cubic else 1) / stretch)
    taps = np.floor(centres).astype(int) + np.arange(-reach, reach + 2)
    d = np.abs(taps - centres) * stretch
    weights = np.maximum(1 - d, 0)
    if is_cubic:  # Keys' kernel
        a = at.get("cubic_coeff_a", -0.75)
        near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, far * (d < 2))
    if at.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < old)
    matrix = np.zeros((new, old), np.float32)
    shares = weights / weights.sum(axis=1, keepdims=True)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return matrix


def _centres(at: Site, old: int, new: int, scale: float) -> Any:
    """Return where each new pixel lies among the old ones."""
    mode, places = at.get("coordinate_transformation_mode", "half_pixel"), np.arange(float(new))
    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and new > 1):
        return (places + 0.5) / scale - 0.5
    if mode in ("asymmetric", "pytorch_half_pixel"):
        return places / scale
    if mode == "align_corners":
        return places * (old - 1) / max(new - 1, 1)
    raise NotRewritableError
