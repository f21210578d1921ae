"""The count of the shapes that an Engine has served, in bounded memory, and its file."""

import os
from typing import Any, Dict, Iterable, Optional, Sequence, Tuple

from trtrun.errors import InputError
from trtrun.profiles import Profile, Shape
from trtrun.shapes import json_file
from trtrun.shapes.profile_file import decode_profile, encode_profile
from trtrun.support import files
from trtrun.support.checks import check_count, option_error

# Every input's shape, then each shape tensor's values, all in the order of the inputs.
Key = Tuple[Shape, ...]

CAPACITY = 4096


class Traffic:
    """The number of calls at each set of input shapes. The caller holds a lock around `count`.

    Past CAPACITY keys, the rarer half is folded into `other_calls` and `other_bounds`. Any key with
    more than 2/CAPACITY of the calls is sure to stay, whenever it first came (Misra-Gries).
    """

    def __init__(self, input_names: Sequence[str], shape_input_names: Iterable[str] = ()) -> None:
        self.input_names = tuple(input_names)
        shape_inputs = set(shape_input_names)
        self.shape_input_names = tuple(name for name in input_names if name in shape_inputs)
        self.calls: Dict[Key, int] = {}
        self.context_bytes: Dict[Key, int] = {}  # the memory of a key's context, where known
        self.shared_bytes = 0  # the memory that all contexts share, such as the scratch block
        self.other_calls = 0
        self.other_bounds: Tuple[Key, ...] = ()  # the least and the greatest size on each axis

    def count(self, key: Key) -> None:
        try:
            self.calls[key] += 1
        except KeyError:
            self.calls[key] = 1
            self._trim()

    def merged(self, others: Iterable["Traffic"]) -> "Traffic":
        """Return the sum of this count and `others`, which other threads may be adding to."""
        total = Traffic(self.input_names, self.shape_input_names)
        for part in (self, *others):
            for key, calls in part.calls.copy().items():
                total.calls[key] = total.calls.get(key, 0) + calls
            for key, size in part.context_bytes.copy().items():
                total.context_bytes[key] = max(total.context_bytes.get(key, 0), size)
            total.shared_bytes = max(total.shared_bytes, part.shared_bytes)
            total.other_calls += part.other_calls
            total.other_bounds = bounds([*total.other_bounds, *part.other_bounds])
        total._trim()
        return total

    def profile(self, low: Key, usual: Key, high: Key) -> Profile:
        """Make a profile whose min, opt and max are these keys."""
        corners = list(zip(low, usual, high))
        values = corners[len(self.input_names) :]
        return Profile(
            dict(zip(self.input_names, corners)), dict(zip(self.shape_input_names, values))
        )

    def save(self, path: Any) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            raise option_error(path, "the traffic file's path", "a file name")
        path = os.fsdecode(path)
        files.check_target(path)
        sizes = self.context_bytes.copy()
        rows = []
        for key, calls in sorted(self.calls.copy().items(), key=lambda item: -item[1]):
            cost = {"context_bytes": int(sizes[key])} if sizes.get(key) else {}
            rows.append({"calls": calls, **encode_profile(self.profile(key, key, key)), **cost})
        if self.other_bounds:
            low, high = self.other_bounds
            rows.append(
                {"calls": self.other_calls, **encode_profile(self.profile(low, high, high))}
            )
        content = {"shared_bytes": self.shared_bytes, "traffic": rows}
        json_file.write_document(path, "traffic", content)

    def _trim(self) -> None:
        if len(self.calls) <= CAPACITY:
            return
        cut = sorted(self.calls.values(), reverse=True)[CAPACITY // 2]
        dropped = [key for key, calls in self.calls.items() if calls <= cut]
        self.other_bounds = bounds([*self.other_bounds, *dropped])
        self.other_calls += sum(min(calls, cut) for calls in self.calls.values())
        self.calls = {key: calls - cut for key, calls in self.calls.items() if calls > cut}
        self.context_bytes = {k: size for k, size in self.context_bytes.items() if k in self.calls}


def bounds(keys: Sequence[Key]) -> Tuple[Key, ...]:
    """Return two keys with the least and the greatest size on each axis, or () for no keys."""
    return tuple(
        tuple(tuple(map(pick, zip(*shapes))) for shapes in zip(*keys))
        for pick in ((min, max) if keys else ())
    )


def read_traffic(paths: Sequence[Any]) -> Traffic:
    """Read and add up traffic files, which must all be of one model."""
    traffic: Optional[Traffic] = None
    layout, shared = None, []
    for path in paths:
        label = os.fsdecode(path)
        document = json_file.read_document(path, "traffic", ["shared_bytes", "traffic"])
        shared.append(_read_count(document.get("shared_bytes", 0), f'"shared_bytes" in {label}'))
        rows = document.get("traffic")
        if not isinstance(rows, list):
            raise InputError(f'{label} needs "traffic": a list of shapes with their calls.')
        for index, row in enumerate(rows):
            what = f"row {index} of {label}"
            row = json_file.read_object(row, what, ("calls", "shapes", "values", "context_bytes"))
            calls = _read_count(row.pop("calls", None), f'"calls" in {what}')
            cost = _read_count(row.pop("context_bytes", 0), f'"context_bytes" in {what}')
            profile = decode_profile(row, what)
            if traffic is None:
                traffic, layout = Traffic(list(profile.shapes), profile.values), _layout(profile)
            if not profile.shapes or not set(profile.values) <= set(profile.shapes):
                raise InputError(f'{what} needs "shapes": the shape of every input.')
            if _layout(profile) != layout:
                raise InputError(
                    f"{what} is for {profile}, whose inputs or ranks differ from the first row's. "
                    "Give the records of one model at a time."
                )
            _add_row(traffic, profile, calls, cost)
    if traffic is None or not (traffic.calls or traffic.other_calls):
        names = ", ".join(map(os.fsdecode, paths))
        raise InputError(f"no calls are recorded in {names}. Save the traffic after some calls.")
    traffic.shared_bytes = max(shared)
    return traffic


def _add_row(traffic: Traffic, profile: Profile, calls: int, cost: int) -> None:
    ranges = [profile.shapes[name] for name in traffic.input_names]
    ranges += [profile.values[name] for name in traffic.shape_input_names]
    low, _, high = zip(*ranges)
    if low != high:
        traffic.other_calls += calls
        traffic.other_bounds = bounds([*traffic.other_bounds, low, high])
    elif calls:
        traffic.calls[low] = traffic.calls.get(low, 0) + calls
        if cost:
            traffic.context_bytes[low] = max(traffic.context_bytes.get(low, 0), cost)


def _layout(profile: Profile) -> Sequence[Dict[str, int]]:
    sections = (profile.shapes, profile.values)
    return [{name: len(r.min) for name, r in ranges.items()} for ranges in sections]


def _read_count(value: Any, what: str) -> int:
    return check_count(value, what, 0, 2**63 - 1)
