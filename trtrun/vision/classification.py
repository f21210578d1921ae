"""Image classification."""

import logging
from typing import Any, List, NamedTuple, Optional, Sequence

import numpy as np

from trtrun.errors import ModelError
from trtrun.profiles import TensorInfo, volume
from trtrun.support.checks import check_choice, check_count
from trtrun.vision import classes, drawing, options
from trtrun.vision.input import conventions
from trtrun.vision.input.frames import Frame, read_frame
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.network import Network
from trtrun.vision.outputs import OutputInfos, Outputs, check_finite, describe, sigmoid

logger = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """One class that an image may show, with its probability."""

    class_id: int
    label: str
    score: float


class ImageNet(Network):
    """Classifies images with an ONNX model or a plan.

    Args:
        softmax: Whether the output needs a softmax. Default: the graph's last operator decides,
            or else whether any value lies outside 0..1.

    The other arguments are the same for every network, and are described under `__init__`.
    """

    _checks_outputs = True
    _no_result = list

    def __init__(
        self,
        model: Any,
        labels: Any = None,
        *,
        mean: Any = None,
        std: Any = None,
        channels: Optional[str] = None,
        resize: Optional[str] = None,
        letterbox: Optional[str] = None,
        pad: Any = None,
        sizes: Any = None,
        softmax: Optional[bool] = None,
        input_name: Optional[str] = None,
        output_names: Optional[Sequence[str]] = None,
        **engine_options: Any,
    ) -> None:
        self._softmax = check_choice(softmax, "softmax", (True, False, None))
        super().__init__(
            model,
            labels,
            mean=mean,
            std=std,
            channels=channels,
            resize=resize,
            letterbox=letterbox,
            pad=pad,
            sizes=sizes,
            input_name=input_name,
            output_names=output_names,
            **engine_options,
        )

    def classify(
        self, image: Any, top: int = 5, *, boxes: Any = None, pixel_format: Optional[str] = None
    ) -> Any:
        """Return the `top` likeliest classes as `Prediction`s, best first.

        `image` is an HxWxC uint8 array of any size, in NumPy or on the GPU, or a source's frame. A
        list of those gives a list of results. `Network.run` lists the values of `pixel_format`.
        `boxes` are `Detection`s, or (left, top, right, bottom) in the image's pixels. Each is then
        classified on its own, all in one batch as far as `max_batch` allows, and the result has a
        list for each box. That list is empty for a box that holds no pixel.
        """
        check_count(top, "top")
        return self._run(image, pixel_format, lambda x, _: self._likeliest(x, top), boxes)

    def overlay(
        self, image: Any, predictions: Sequence[Prediction], *, pixel_format: Optional[str] = None
    ) -> np.ndarray:
        """Return a new RGB picture of `image`, with its `predictions` in the top left corner.

        `pixel_format` is as in `classify`.
        """
        predictions = options.results_of_one_image(predictions, "predictions", Prediction)
        picture = read_frame(image, pixel_format).to_rgb()
        top = 4
        for _, label, score in predictions:
            bottom = drawing.caption(picture, f"{score:.1%} {label}", 4, top)
            if 2 * bottom - top > len(picture):  # no room for another
                break
            top = bottom
        return picture

    def configure(self, outputs: OutputInfos) -> None:
        """Find the output with a score for each class, and whether it needs a softmax."""
        output = _find_scores(outputs)
        self._scores_name, count = output.name, volume(output.shape)
        self.labels = classes.fit_labels(self._given_labels, self._label_source, count)
        config = self._runner.export.config if self._softmax is None else {}
        self._is_multi_label = config.get("problem_type") == "multi_label_classification"
        if config and output.name == "logits":
            self._softmax = True
        if self._softmax is None:
            kind = conventions.output_kind(self._runner.graph, output.name)
            self._softmax = {"logits": True, "probabilities": False}.get(kind or "")
        logger.info("Classifying into %d classes with output '%s'.", count, output.name)

    def decode(self, outputs: Outputs, placement: Placement) -> np.ndarray:
        """Turn one image's output into a probability for each class."""
        scores = outputs[self._scores_name].ravel().astype(np.float64)
        check_finite(scores)
        softmax = self._softmax
        if softmax is None:
            softmax = bool(scores.min() < 0 or scores.max() > 1.001)
        if not softmax:
            return scores
        if len(scores) == 1 or self._is_multi_label:  # each logit is a binary classifier's
            return sigmoid(scores)
        powers = np.exp(scores - scores.max())
        check_finite(powers)
        return powers / powers.sum()

    def _finish(self, decoded: np.ndarray, frame: Frame) -> List[Prediction]:
        return self._likeliest(decoded, 5)

    def _likeliest(self, scores: np.ndarray, top: int) -> List[Prediction]:
        return [
            Prediction(class_id, self.labels[class_id], float(scores[class_id]))
            for class_id in _largest(scores, top)
        ]


def _largest(scores: np.ndarray, count: int) -> List[int]:
    """The indices of the largest scores, in order. Only the contenders are sorted."""
    place = max(len(scores) - count, 0)
    contenders = np.flatnonzero(scores >= np.partition(scores, place)[place])
    return contenders[np.argsort(-scores[contenders], kind="mergesort")[:count]].tolist()


def _find_scores(infos: OutputInfos) -> TensorInfo:
    per_size = list(infos.values())
    fitting = [
        output
        for output in per_size[0].values()
        if output.dtype.kind == "f"
        and min(output.shape, default=1) > 0
        and volume(output.shape) == max(output.shape, default=1)
        and all(outputs[output.name] == output for outputs in per_size)
    ]
    if len(fitting) != 1:
        advice = "Choose one with output_names=[...]." if fitting else "Is it a classifier?"
        raise ModelError(
            "ImageNet takes one float output with a score for each class, such as 1x1000, "
            f"but the model gives {describe(per_size[0])}. {advice}"
        )
    return fitting[0]
