"""What the detector families share: what is known of a model, and the `Decoder` made from it.

A family is a function that returns a `Decoder` if the model fits, else None. recognition.py has
the table of them.
"""

from typing import Any, Callable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.profiles import TensorInfo, volume
from trtrun.vision.detection.candidates import Head
from trtrun.vision.detection.skeletons import Skeleton
from trtrun.vision.input import conventions
from trtrun.vision.input.preprocessing import Size

STRIDES = ((8, 16, 32), (8, 16, 32, 64))


class DetectorInfo(NamedTuple):
    """What is known of a detector at one input size. Outputs have a batch axis of 1."""

    outputs: Mapping[str, TensorInfo]
    size: Size
    metadata: Mapping[str, Any]  # with what Hugging Face's config.json holds
    operators: Sequence[str]  # none for a plan
    first_operators: Sequence[str]  # those that read the image
    input_names: Sequence[str]
    channels_last: bool
    label_count: Optional[int]
    stated_classes: Optional[int]  # how many the model itself names
    anchors: Optional[np.ndarray]
    skeleton: Optional[Skeleton]  # the caller's
    threshold: Callable[[], float]  # the network's, which may change between calls
    wants_poses: bool  # the network is a PoseNet
    outputs_are_named: bool  # the caller passed output_names=
    family_is_named: bool  # the caller passed decoder=, so only the shapes need to fit

    def float_outputs(self, rank: int) -> List[TensorInfo]:
        return [
            output
            for output in self.outputs.values()
            if len(output.shape) == rank and output.dtype in (np.float32, np.float16)
        ]

    def without(self, output: TensorInfo) -> "DetectorInfo":
        return self._replace(outputs={n: x for n, x in self.outputs.items() if x is not output})

    def only_output(self, rank: int) -> Optional[TensorInfo]:
        """The only output, besides the raw heads that some YOLOv5 exports add."""
        found = self.float_outputs(rank)
        return (
            found[0] if len(found) == 1 == len(self.outputs) - len(self.float_outputs(5)) else None
        )

    def only_table(self) -> Optional[TensorInfo]:
        """The only output, if it is a 1 x A x B table of known size."""
        output = self.only_output(3)
        return output if output and output.shape[0] == 1 and min(output.shape) > 0 else None

    def strides_for(self, candidates: int, per_cell: int = 1) -> Optional[Tuple[int, ...]]:
        """The strides of the feature maps that give this many candidates at this input size."""
        for strides in STRIDES:
            if candidates == per_cell * sum(volume(grid_of(self.size, s)) for s in strides):
                return strides
        return None

    @property
    def is_ultralytics(self) -> bool:
        return self.metadata.get("author") == "Ultralytics" or "output0" in self.outputs

    @property
    def stated_task(self) -> Optional[str]:
        """The task in an Ultralytics export's metadata."""
        return self.metadata.get("task") if self.is_ultralytics else None

    @property
    def is_end_to_end(self) -> bool:
        """Whether an Ultralytics export says that its head, or its graph, suppresses boxes."""
        arguments = conventions.parse_metadata(self.metadata, "args")
        suppresses = isinstance(arguments, dict) and arguments.get("nms")
        return bool(suppresses or conventions.parse_metadata(self.metadata, "end2end"))


class Decoder(NamedTuple):
    """Turns outputs into objects, in the input's pixels, in one of two ways.

    Where the outputs are tables of candidates, `heads` says where their values lie. For those that
    pass the threshold, `boxes(indices, box values)` gives the corners, and `extras(indices, box and
    extra values)` a dict of further fields of `Objects`. Any other model has `decode(outputs,
    input size)`, which is like a user's decoder.
    """

    class_count: Optional[int] = None
    heads: Sequence[Head] = ()
    boxes: Any = None
    extras: Any = None
    decode: Any = None
    planes: Optional[TensorInfo] = None  # the output that masks are mixed from
    most: Optional[int] = None  # objects in an image, where the family has a limit
    skeleton: Optional[Skeleton] = None
    doubt: str = ""  # why the model may be of another family all the same
    preprocessing: Optional[conventions.Settings] = None  # where it differs from the family's


def grid_of(size: Size, stride: int) -> Size:
    return (-(-size[0] // stride), -(-size[1] // stride))


def cells_of(grid: Size) -> np.ndarray:
    """The (column, row) of each cell of a grid, row by row."""
    return np.indices(grid, np.float32).reshape(2, -1)[::-1].T


def from_centres(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    halves = sizes / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)


def centred(index: np.ndarray, box: np.ndarray) -> np.ndarray:
    return from_centres(box[:, :2], box[:, 2:])


def as_they_are(index: np.ndarray, box: np.ndarray) -> np.ndarray:
    return box


def in_pixels(size: Size, boxes: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """The same `boxes` for values that are in 0..1 of the input."""
    scale = np.array(size[::-1] * 2, np.float32)
    return lambda index, box: boxes(index, box) * scale
