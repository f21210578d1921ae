"""`imageNet`, over `ImageNet`."""

import argparse
import os
import re
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from trtrun.cli import imagenet
from trtrun.compat import substitutes
from trtrun.compat.image import as_image, cudaImage, for_network
from trtrun.compat.missing import refuse
from trtrun.compat.tensornet import WithClasses
from trtrun.support.checks import check_count, check_number
from trtrun.support.text_files import read_text
from trtrun.vision import ImageNet, Prediction
from trtrun.vision.zoo import networks, resnet


class imageNet(WithClasses):
    _command = imagenet
    _default = "googlenet"
    _names = networks.CLASSIFIER_NAMES
    _substitutes = substitutes.CLASSIFIERS

    def __init__(
        self,
        network: Optional[str] = None,
        argv: Any = None,
        model: Optional[str] = None,
        labels: Optional[str] = None,
        input_blob: Optional[str] = None,
        output_blob: Optional[str] = None,
    ) -> None:
        files = {"model": model, "labels": labels}
        args = self._read(network, argv, **files, input_blob=input_blob, output_blob=output_blob)
        self.SetThreshold(args.threshold)
        self.SetSmoothing(args.smoothing)
        options = self._options(args)
        if self._substitute and args.labels is None:
            options["labels"] = resnet.fetch_synonyms()
        self._net = ImageNet(**options)
        self._labels, self._label_file = self._net.labels, options.get("labels")
        self._synsets: Optional[Dict[int, str]] = None

    @classmethod
    def _add_flags(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--smoothing", type=float, default=0, help="over frames (0: none)")

    def Classify(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        format: str = "rgba32f",
        topK: int = -1,
    ) -> Any:
        """The best (class, confidence); or with `topK` a list of those, where 0 means all."""
        topK = check_count(topK, "topK", -1)
        count = abs(topK) or len(self._labels)
        best = self._net.classify(
            top=len(self._labels) if self._smoothing else count,
            **for_network(as_image(image, width, height, format)),
        )
        ranked = self._smoothed(best) if self._smoothing else [(x.class_id, x.score) for x in best]
        found = [pair for pair in ranked[:count] if pair[1] >= self._threshold]
        if topK >= 0:
            return found
        return found[0] if found else (-1, 0.0)

    def GetClassSynset(self, index: int) -> str:
        """The WordNet id that begins the class's line in the label file, or else a made-up one."""
        if self._synsets is None:
            if self._substitute and isinstance(self._label_file, list):
                refuse(f"synsets for {self._name}", "Pass --labels=ilsvrc12_synset_words.txt.")
            is_file = isinstance(self._label_file, (str, os.PathLike))
            text = read_text(self._label_file, "label file") if is_file else ""
            self._synsets = dict(enumerate(re.findall(r"^n\d{8}(?=\s)", text, re.MULTILINE)))
        has_all = len(self._synsets) == len(self._labels)
        return self._synsets[self._class_id(index)] if has_all else f"n{self._class_id(index):08}"

    def GetThreshold(self) -> float:
        return self._threshold

    def SetThreshold(self, threshold: float) -> None:
        self._threshold = check_number(threshold, "threshold", 0, 1)

    def GetSmoothing(self) -> float:
        return self._smoothing

    def SetSmoothing(self, factor: float) -> None:
        """The newest frame's weight in an average of the scores, or above 1 its reciprocal."""
        self._smoothing = check_number(factor, "smoothing", 0, 10**6)
        self._average: Optional[np.ndarray] = None

    def _smoothed(self, every_class: List[Prediction]) -> List[Tuple[int, float]]:
        scores = np.array([each.score for each in sorted(every_class)])
        if self._average is not None:
            weight = min(self._smoothing, 1 / self._smoothing)
            scores = self._average + weight * (scores - self._average)
        self._average = scores
        return sorted(enumerate(scores.tolist()), key=lambda pair: -pair[1])
