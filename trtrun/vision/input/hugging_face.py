"""What a Hugging Face export's config.json and preprocessor_config.json mean for a network."""

import logging
import re
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from trtrun.errors import InputError
from trtrun.onnx import settings_files
from trtrun.onnx.model import Model
from trtrun.onnx.settings_files import CONFIG, PROCESSOR
from trtrun.profiles import TensorInfo
from trtrun.vision import label_maps, options
from trtrun.vision.input.preprocessing import Size

logger = logging.getLogger(__name__)

_UNCROPPED_FROM = 384  # the size from which ConvNeXt's processor stretches

Json = Mapping[str, Any]


class Export(NamedTuple):
    """What the files say. Each part is empty where they do not."""

    config: Json
    settings: Mapping[str, Any]  # some of Preprocessing's fields
    size: Optional[Size] = None
    channels: Optional[int] = None
    labels: Optional[List[str]] = None


def read_export(source: Any, inputs: Sequence[TensorInfo], outline: Optional[Model]) -> Export:
    """Read what a plan's outline kept of the files, or else those that lie by `source`."""
    kept = outline.metadata if outline else {}
    is_kept = any(key.startswith(settings_files.PREFIX) for key in kept)
    entries = kept if is_kept else settings_files.read_entries(source, inputs)
    where = "that the plan keeps" if is_kept else "of the model"
    try:
        config, processor = (settings_files.content_of(f, entries) for f in (CONFIG, PROCESSOR))
        timm = processor.get("data_config") or config.get("pretrained_cfg") or config
        if {"mean", "std", "input_size"} <= set(timm):
            settings, size = _from_timm(timm)
        else:
            resizing, size = _resizing(processor)
            settings = {**resizing, **_scaling(processor)}
        channels = int(config.get("num_channels") or 0) or None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"the {CONFIG} or {PROCESSOR} {where} has a setting that cannot be read ({error}). "
            "Export the model again, or move the file away and pass mean=, std= and sizes=."
        ) from None
    if config or processor:
        logger.info("Using the Hugging Face settings %s.", where)
    return Export(config, settings, size, channels, _labels(config))


def _labels(config: Json) -> Optional[List[str]]:
    if not config.get("id2label") and not config.get("label_names"):  # the latter is timm's
        return None
    names = label_maps.names_by_id(config.get("id2label") or config["label_names"], CONFIG)
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


def _from_timm(config: Json) -> Tuple[Dict[str, Any], Optional[Size]]:
    settings: Dict[str, Any] = {name: _scaled(config[name], 255) for name in ("mean", "std")}
    if config.get("crop_mode", "center") == "center":
        settings.update(resize="crop", crop=min(*_scaled(config.get("crop_pct", 0.875), 1), 1))
    return settings, _size(config["input_size"][1:])


def _scaling(processor: Json) -> Dict[str, Any]:
    """The processor computes (pixel * rescale_factor - image_mean) / image_std."""
    settings: Dict[str, Any] = {}
    if processor.get("do_flip_channel_order") or processor.get("do_flip_channels"):
        settings["channels"] = "bgr"
    mean, std = processor.get("image_mean"), processor.get("image_std")
    if not processor.get("do_normalize", mean is not None or "rescale_factor" not in processor):
        mean, std = 0, 1
    if mean is None or std is None:  # the processor's class has defaults, which the file lacks
        return settings
    unit = 1 / processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    mean, std = _scaled(mean, unit), _scaled(std, unit)
    if processor.get("rescale_offset"):  # EfficientNet's subtracts 1 first
        mean = [value + unit for value in mean]
    if processor.get("include_top"):  # and divides a second time
        std = [first * second for first, second in zip(std, _scaled(processor["image_std"], 1))]
    return {**settings, "mean": mean, "std": std}


def _resizing(processor: Json) -> Tuple[Dict[str, Any], Optional[Size]]:
    """The resize settings, and the input's size if every image gets the same one."""
    size = processor.get("size") if processor.get("do_resize", True) else None
    if size is None:
        return {}, None
    keys = size if isinstance(size, dict) else {}
    if "max_size" in processor or {"longest_edge", "max_height"} & {k for k in keys if keys[k]}:
        return {}, None  # DETR's way, where the size follows the image
    shortest = keys.get("shortest_edge")
    resized = _size(shortest or size)
    if processor.get("crop_pct"):
        if resized[0] >= _UNCROPPED_FROM:
            return {"resize": "stretch"}, resized
        return {"resize": "crop", "crop": _scaled(processor["crop_pct"], 1)[0]}, resized
    if processor.get("do_center_crop") and processor.get("crop_size"):
        cropped = _size(processor["crop_size"])
        share = min(cropped[0] / resized[0], 1)
        is_stretched = share == 1 and "height" in keys
        return {"resize": "stretch" if is_stretched else "crop", "crop": share}, cropped
    return ({}, None) if shortest else ({"resize": "stretch"}, resized)


def _size(value: Any) -> Size:
    sides = _scaled([value["height"], value["width"]] if isinstance(value, dict) else value, 1)
    if len(sides) > 2 or min(sides) < 1:
        raise ValueError(f"{value!r:.60} is no size")
    return int(sides[0]), int(sides[-1])


def _scaled(value: Any, factor: float) -> List[float]:
    numbers = options.finite_numbers(value)
    if not numbers:
        raise ValueError(f"{value!r:.60} is not a number")
    return [round(number * factor, 6) for number in numbers]
