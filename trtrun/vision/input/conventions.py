"""What a model says about its own pre-processing, through its metadata and its graph."""

import ast
import logging
from typing import Any, Dict, List, Mapping, Optional, Set, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.onnx.graph import Node
from trtrun.onnx.model import Model
from trtrun.support.checks import check_choice, check_number, option_error
from trtrun.vision import options
from trtrun.vision.input.preprocessing import ImageInput, Preprocessing, Size

logger = logging.getLogger(__name__)

Settings = Mapping[str, Any]  # some of Preprocessing's fields

RAW = {"mean": 0, "std": 1}
UNIT = {"mean": 0, "std": 255}
SIGNED_UNIT = {"mean": 127.5, "std": 127.5}
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
RESIZE_MODES = ("stretch", "letterbox", "crop")
LAST_RESORT = "ImageNet's convention"

_FAMILY, _GRAPH = "the model's family", "the graph, which normalises its own input"
_ULTRALYTICS_TASKS: Dict[str, Settings] = {
    "classify": {"resize": "crop"},
    "semantic": {"resize": "letterbox", "letterbox": "center", "pad": 114},
}
_PIXEL_RANGES: Dict[str, Settings] = {
    "nominalrange_0_255": RAW,
    "normalized_0_1": UNIT,
    "normalized_1_1": SIGNED_UNIT,
    "nominalrange_16_235": {"mean": -16 * 255 / 219, "std": 255 / 219},
}
_ARITHMETIC = {"Sub", "Div", "Mul", "Add", "ImageScaler"}
_REARRANGING = {"Cast", "Transpose", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_RESIZING = {"Resize", "Upsample"}
_OUTPUT_KINDS = {
    **dict.fromkeys(("Softmax", "Sigmoid", "HardSigmoid"), "probabilities"),
    **dict.fromkeys(("ArgMax", "Greater", "Round"), "ids"),
    **dict.fromkeys(("Conv", "ConvTranspose", "BatchNormalization", "LogSoftmax"), "logits"),
    **dict.fromkeys(("Gemm", "MatMul"), "logits"),
}


def given_settings(*values: Any) -> Settings:
    """The settings that the caller gave, from a value or None for each `Preprocessing` field."""
    given = {name: x for name, x in zip(Preprocessing._fields, values) if x is not None}
    if "resize" in given:
        given["resize"] = check_choice(given["resize"], "resize", RESIZE_MODES)
    if "crop" in given and given.setdefault("resize", "crop") != "crop":
        raise InputError(f"crop= is for resize='crop', but resize is {given['resize']!r}.")
    return given


def task_settings(returned: Settings) -> Settings:
    """Check what a task's `configure` returned, where a slip would otherwise go unnoticed."""
    names = Preprocessing._fields
    if not isinstance(returned, Mapping) or not set(returned) <= {*names, "guess"}:
        raise option_error(returned, "configure's result", f"a dict of any of {', '.join(names)}")
    return {**returned, **given_settings(*map(returned.get, names))}


def choose_preprocessing(
    image: ImageInput,
    dtype: np.dtype,
    arguments: Settings,
    export: Settings,
    family: Settings,
    metadata: Mapping[str, Any],
    model: Optional[Model],
) -> Tuple[Preprocessing, str]:
    """Take each setting from the first source that has it. Also say where mean and std are from."""
    first_steps = _first_arithmetic(model, image.name) if model else []
    normalises = bool(first_steps)
    is_sure = model is not None and all(_expects_raw_pixels(model, node) for node in first_steps)
    sources = [
        ("the arguments", arguments),
        (f"the {dtype} input", RAW if dtype.kind != "f" else {}),
        ("the Hugging Face settings", export),
        ("the model's metadata", _from_metadata(metadata)),
        (_FAMILY, family),
        (_GRAPH, RAW if normalises else {}),
    ]

    def setting(name: str, default: Any) -> Any:
        return next((values[name] for _, values in sources if name in values), default)

    channels = check_choice(setting("channels", "rgb"), "channels", ("rgb", "bgr"))
    mean, std = (
        options.per_channel(
            setting(name, _in_order(usual, channels, image.channels)), name, image.channels
        )
        for name, usual in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD))
    )
    origins = [
        next((source for source, values in sources if name in values), LAST_RESORT)
        for name in ("mean", "std")
    ]
    origin = " and ".join(dict.fromkeys(origins))
    _check_scale(mean, std, dtype)
    if origins.count(LAST_RESORT) == 1:
        name, used, raw = ("mean", mean, 0) if origins[0] == LAST_RESORT else ("std", std, 1)
        logger.warning(
            "No %s= was given, so it is ImageNet's: %s. For none, pass %s=%d.",
            *(name, used, name, raw),
        )
    elif origins == [LAST_RESORT] * 2:
        logger.warning("Nothing says how the model's pixels are scaled, %s", _guess("ImageNet's"))
    elif _FAMILY in origins and family.get("guess"):
        guess = _guess(family["guess"])
        logger.warning("Models of this layout scale their pixels in many ways, %s", guess)
    elif _GRAPH in origins and not is_sure:
        logger.warning("The graph scales its input, but does not show from what, %s", _guess("raw"))
    if normalises and _FAMILY in origins and max(std) > 1:
        logger.warning("The graph seems to normalise its own input. If so, pass mean=0, std=1.")
    neutral = [min(max(value, 0), 255) for value in mean]
    pad = options.per_channel(setting("pad", neutral), "pad", image.channels)
    steps = Preprocessing(
        mean,
        std,
        channels,
        setting("resize", "stretch"),
        check_choice(setting("letterbox", "top-left"), "letterbox", ("top-left", "center")),
        tuple(round(check_number(value, "pad", 0, 255)) for value in pad),
        check_number(setting("crop", 1), "crop", 0.25, 1),
    )
    return steps, origin


def _guess(name: str) -> str:
    return (
        f"so {name} values are a guess, and a wrong one gives wrong answers. Pass mean= and std= "
        "(--mean, --std): 0 and 255 for 0..1, 127.5 and 127.5 for -1..1, 0 and 1 for raw pixels, "
        f"or for ImageNet's {IMAGENET_MEAN} and {IMAGENET_STD}."
    )


def _in_order(rgb: Tuple[float, ...], order: str, channels: int) -> Tuple[float, ...]:
    if channels == 1:
        return (sum(rgb) / 3,)
    return rgb if order == "rgb" else rgb[::-1]


def _check_scale(mean: Tuple[float, ...], std: Tuple[float, ...], dtype: np.dtype) -> None:
    if min(std) <= 0:
        raise InputError(f"std is {std}, but pixels are divided by it, so it must be above 0.")
    if dtype.kind != "f" and (set(mean), set(std)) != ({0}, {1}):
        raise InputError(
            f"The model's input is {dtype} and takes raw pixels: leave out mean and std."
        )
    if all(0 < value < 1 for value in mean + std):
        scaled = [tuple(round(value * 255, 3) for value in values) for values in (mean, std)]
        raise InputError(
            f"mean is {mean} and std is {std}, which are on the 0..1 scale, but they take the "
            f"0..255 scale: pass mean={scaled[0]}, std={scaled[1]}."
        )


def _from_metadata(metadata: Mapping[str, Any]) -> Settings:
    """The settings implied by ONNX's `Image.*` keys (Custom Vision), or an Ultralytics export."""
    keys = {key.lower(): str(value).lower() for key, value in metadata.items()}
    settings: Dict[str, Any] = {}
    if keys.get("author") == "ultralytics":
        settings.update(UNIT, **_ULTRALYTICS_TASKS.get(keys.get("task", ""), {}))
    pixel_format = keys.get("image.bitmappixelformat")
    if pixel_format:
        settings["channels"] = "bgr" if pixel_format.startswith("bgr") else "rgb"
    settings.update(_PIXEL_RANGES.get(keys.get("image.nominalpixelrange", ""), {}))
    return settings


def parse_metadata(metadata: Mapping[str, Any], key: str) -> Any:
    """A metadata value, parsed if it is text, as in an ONNX file. None if absent or malformed."""
    value = metadata.get(key)
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def size_from_metadata(metadata: Mapping[str, Any]) -> Optional[Size]:
    target = [
        parse_metadata(metadata, f"CustomVision.Preprocess.Target{s}") for s in ("Height", "Width")
    ]
    for value in (parse_metadata(metadata, "imgsz"), target):
        sides = [int(side) for side in options.finite_numbers(value)]
        if len(sides) in (1, 2) and min(sides) > 0:
            return (sides[0], sides[-1])
    return None


def labels_from_metadata(metadata: Mapping[str, Any]) -> Optional[List[str]]:
    names = parse_metadata(metadata, "names")
    if isinstance(names, dict):
        by_id = {str(class_id): name for class_id, name in names.items()}
        names = [by_id.get(str(class_id)) for class_id in range(len(by_id))]
    if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
        return names
    return None


def _first_arithmetic(model: Model, input_name: str) -> List[Node]:
    """The nodes that first use the pixels, if each of them does arithmetic by a constant."""
    pixels = {input_name}
    derived: Set[str] = {input_name}
    found = []
    for node in model.nodes:  # ONNX keeps them in topological order
        if node.op_type == "Shape" or derived.isdisjoint(node.inputs):
            continue
        if not pixels.isdisjoint(node.inputs):
            if node.op_type in _REARRANGING | _RESIZING:
                pixels.update(node.outputs)
            else:
                varying = [name for name in node.inputs if name in derived]
                if node.op_type not in _ARITHMETIC or len(varying) != 1:
                    return []
                found.append(node)
        derived.update(node.outputs)
    return found


def _expects_raw_pixels(model: Model, node: Node) -> bool:
    """Whether the node's constant suits only 0..255. Less a mean of 0.485, say, suits 0..1."""
    tensors = [tensor for tensor in model.graph.initializers if tensor.name in node.inputs]
    for other in model.nodes:
        if other.op_type == "Constant" and set(other.outputs) <= set(node.inputs):
            tensors += other.tensors
    values = [abs(value) for tensor in tensors for value in tensor.values or ()]
    if node.op_type == "Mul":
        return max(values, default=1) < 0.1
    return node.op_type == "ImageScaler" or max(values, default=0) > 10


def output_kind(model: Optional[Model], output_name: str) -> Optional[str]:
    """What an output holds, where the operator that computes it tells."""
    name = output_name
    for node in reversed(model.nodes if model else ()):
        if name in node.outputs:
            if node.op_type not in _REARRANGING | _RESIZING or not node.inputs:
                return _OUTPUT_KINDS.get(node.op_type)
            name = node.inputs[0]
    return None
