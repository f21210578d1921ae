"""The profile file: optimization profiles as versioned JSON."""

import os
from typing import Any, Dict, List, Mapping, Sequence

from trtrun.errors import InputError, ShapeError
from trtrun.profiles import Profile, Range, read_shape
from trtrun.shapes import json_file, limits
from trtrun.shapes.grammar import parse_dims


def read_profiles(path: Any) -> List[Profile]:
    label = os.fsdecode(path)
    entries = json_file.read_document(path, "profiles", ["profiles"]).get("profiles")
    if not isinstance(entries, list) or not entries:
        raise InputError(f'{label} needs "profiles": a list of at least one profile.')
    limits.check_profile_count(len(entries))
    return [decode_profile(entry, f"profile {i} of {label}") for i, entry in enumerate(entries)]


def write_profiles(path: Any, profiles: Sequence[Profile]) -> None:
    json_file.write_document(path, "profiles", {"profiles": list(map(encode_profile, profiles))})


def encode_profile(profile: Profile) -> Dict[str, Any]:
    def encode(ranges: Mapping[str, Range]) -> Dict[str, Any]:
        return {name: r.min if r.min == r.max else r._asdict() for name, r in ranges.items()}

    values = {"values": encode(profile.values)} if profile.values else {}
    return {"shapes": encode(profile.shapes), **values}


def decode_profile(entry: Any, what: str) -> Profile:
    sections = json_file.read_object(entry, what, ("shapes", "values"))
    try:
        profile = Profile(**{key: _decode_ranges(sections[key], key) for key in sections})
        limits.check_profile_size(profile)
    except (InputError, ShapeError) as error:
        raise type(error)(f"{what}: {error}") from None
    return profile


def _decode_ranges(ranges: Any, section: str) -> Dict[str, Any]:
    if not isinstance(ranges, dict):
        raise InputError(f'"{section}" is {ranges!r:.100}, but it takes {{"input name": ...}}.')
    return {name: _decode_range(name, corners) for name, corners in ranges.items()}


def _decode_range(name: str, corners: Any) -> Sequence[Any]:
    if isinstance(corners, str):
        return parse_dims(corners)
    if isinstance(corners, dict):
        corners = json_file.read_object(corners, f"input '{name}'", Range._fields)
        for field in Range._fields:
            if field not in corners:
                raise InputError(f"input '{name}' has no \"{field}\": it needs min, opt and max.")
        return [corners[field] for field in Range._fields]
    is_triple = isinstance(corners, list) and corners and isinstance(corners[0], list)
    return corners if is_triple else [read_shape(corners, f"input '{name}'")] * 3
