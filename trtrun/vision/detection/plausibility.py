"""Whether a detector's real outputs bear out the family that they are read as."""

import logging
from typing import Optional

import numpy as np

from trtrun.errors import ModelError
from trtrun.vision.detection.candidates import SIGMOID, STATED
from trtrun.vision.detection.class_filter import is_class_id
from trtrun.vision.detection.decoders import Decoder
from trtrun.vision.detection.objects import Objects
from trtrun.vision.detection.recognition import Family, likely_choices
from trtrun.vision.input.preprocessing import Size

logger = logging.getLogger(__name__)

_IMAGES = 30  # that show objects; after these the boxes are trusted, and cost no more time
_SURE = 0.25  # the score from which a box must make sense


class Plausibility:
    """Raises where the outputs rule out a family that was only recognised. Else it warns, once."""

    def __init__(self, model: str, family: Family, is_named: bool) -> None:
        self._model, self._family, self._is_named = model, family, is_named
        self._images_left = _IMAGES
        self._has_warned = False

    def check(self, objects: Objects, has_odd_scores: bool, decoder: Decoder, size: Size) -> None:
        """Look at one image's objects, before suppression."""
        ids = objects.class_ids
        is_read = not decoder.heads or decoder.heads[0].scoring == STATED  # not a column's index
        if is_read and not is_class_id(ids).all():
            fault = f"its class ids read {ids[:5].tolist()}, and ids are whole numbers from 0"
            raise ModelError(self._message(fault))
        if has_odd_scores:
            self.contradict("its scores lie outside 0..1", is_certain=True)
        if self._images_left <= 0 or not len(ids):
            return
        sure = objects.take(objects.scores >= _SURE)
        if not len(sure.scores):
            return
        sign = _wrong_scale(sure, size)
        if sign:
            self.contradict(sign, is_certain=True)
        elif (sure.boxes[:, 2:] < sure.boxes[:, :2]).any():
            self.contradict("some of its boxes have crossed corners")
        elif decoder.heads and decoder.heads[0].scoring == SIGMOID:
            head = decoder.heads[0]
            if (sure.class_ids + 1 == decoder.class_count).sum() > head.cells / 2:
                self.contradict("most of its queries find the last class, as if it meant 'none'")
        self._images_left -= 1

    def contradict(self, sign: str, is_certain: bool = False) -> None:
        if is_certain and not self._is_named:
            raise ModelError(self._message(sign))
        if not self._has_warned:
            self._has_warned = True
            logger.warning("%s On the command line: --decoder.", self._message(sign))

    def _message(self, sign: str) -> str:
        name = self._family.name
        advice = likely_choices(self._family)
        if self._family.is_own:
            advice = "A decoder= function gives scores in 0..1, and corners in the input's pixels."
        return f"{self._model} is read as '{name}', but {sign}. {advice}"


def _wrong_scale(objects: Objects, size: Size) -> Optional[str]:
    boxes = objects.boxes
    if np.abs(boxes).max() < 2 < min(size) / 4:
        return "its boxes all lie within 2 pixels of a corner, as if they were in 0..1"
    if (np.abs(boxes[:, :2] + boxes[:, 2:]).max(axis=1) > 4 * max(size)).all():
        return "its boxes all lie far outside the image"
    points = objects.keypoints
    if points is not None and 0 < np.abs(points[:, :, :2]).max() <= 1:
        return "its keypoints all lie within a pixel of a corner, as if they were in 0..1"
    return None
