"""Choosing profiles from traffic: exact ones for common shapes, and ranges for the rest."""

from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Set

from trtrun.errors import InputError
from trtrun.profiles import Profile, volume
from trtrun.shapes import limits
from trtrun.shapes.traffic import Key, Traffic, bounds
from trtrun.support.checks import check_count
from trtrun.support.units import format_bytes

DEFAULT_CONTEXTS = 8
_CONTEXTS_WITH_MEMORY_LIMIT = 32
_MAX_RANGES = 4
# An exact profile costs build time and memory, so its shape must have at least this fraction of
# the calls that each context would get in an even split.
_MIN_RELATIVE_SHARE = 0.1
# TensorRT sizes scratch memory for a range's max, so a max may have at most this many times the
# elements of the largest recorded shape.
_MAX_OVERSHOOT = 4


class Choice(NamedTuple):
    """A chosen profile, with the recorded calls that it would serve and their share of all."""

    profile: Profile
    calls: int
    share: float
    context_bytes: Optional[int]  # an estimate from above; None when the record has no sizes


def tune(
    traffic: Traffic, contexts: Optional[int] = None, memory_limit: Optional[int] = None
) -> List[Choice]:
    """Choose profiles that together serve every recorded shape.

    Each takes one context. There are at most `contexts`, which need at most `memory_limit` bytes.
    """
    if contexts is None:
        contexts = DEFAULT_CONTEXTS if memory_limit is None else _CONTEXTS_WITH_MEMORY_LIMIT
    check_count(contexts, "contexts", 1, limits.MAX_PROFILES)
    if memory_limit is not None and not traffic.context_bytes:
        raise InputError(
            "the record does not say what a context costs, as no shape had one when it was saved. "
            "Record more calls, or limit the number of contexts instead."
        )
    keys = sorted(traffic.calls, key=lambda key: (-traffic.calls[key], key))
    cost = _cost_estimator(traffic)
    for max_ranges in range(min(contexts, _MAX_RANGES), 0, -1):
        groups = _group(keys, traffic.other_bounds, max_ranges)
        range_bytes = [cost(max(group, key=_size)) for group in groups]
        needed = traffic.shared_bytes + sum(range_bytes)
        if memory_limit is None or needed <= memory_limit:
            break
    else:
        raise InputError(
            f"the memory limit is {format_bytes(memory_limit or 0)}, but one context for the "
            f"largest shape needs {format_bytes(needed)}. Raise the limit."
        )

    total = sum(traffic.calls.values()) + traffic.other_calls
    group_of = {key: index for index, group in enumerate(groups) for key in group}
    rest: List[Set[Key]] = [set(group) for group in groups]
    exact: List[Key] = []
    for key in keys:
        if traffic.calls[key] < total / contexts * _MIN_RELATIVE_SHARE:
            break
        index = group_of[key]
        replaces_a_range = len(rest[index]) == 1 and key not in traffic.other_bounds
        more = cost(key) - (range_bytes[index] if replaces_a_range else 0)
        has_room = replaces_a_range or len(exact) + sum(map(bool, rest)) < contexts
        if has_room and (memory_limit is None or needed + more <= memory_limit):
            exact.append(key)
            needed += more
            if key not in traffic.other_bounds:
                rest[index].remove(key)

    def choice(profile: Profile, calls: int, size: int) -> Choice:
        limits.check_profile_size(profile)
        return Choice(profile, calls, calls / total, size or None)

    choices = [choice(traffic.profile(k, k, k), traffic.calls[k], cost(k)) for k in exact]
    taken = set(exact)
    for group, left, size in zip(groups, rest, range_bytes):
        if left:
            served = [key for key in keys if key in left and key not in taken]
            calls = sum(traffic.calls[key] for key in served)
            calls += traffic.other_calls if left.intersection(traffic.other_bounds) else 0
            low, high = bounds(group)
            choices.append(choice(traffic.profile(low, (*served, high)[0], high), calls, size))
    return choices


def _size(key: Key) -> int:
    return max(1, sum(abs(volume(shape)) for shape in key))


def _cost_estimator(traffic: Traffic) -> Callable[[Key], int]:
    """Return a function that gives an upper bound on the memory of a key's context.

    A context costs a fixed part plus a part per element. So a smaller shape costs no more than a
    measured one, and a larger no more than in proportion.
    """
    by_size = sorted((_size(key), cost) for key, cost in traffic.context_bytes.items())
    measured: Dict[int, int] = dict(by_size)

    def estimate(key: Key) -> int:
        size = _size(key)
        ceilings = (cost * max(size, known) // known for known, cost in measured.items())
        return traffic.context_bytes.get(key) or min(ceilings, default=0)

    return estimate


def _group(keys: Sequence[Key], together: Sequence[Key], most: int) -> List[List[Key]]:
    """Split the keys into at most `most` groups, each for one range. `together` stay in one group.

    Wide shapes and tall shapes are kept apart if a max that holds both would be too large.
    """
    ordered = sorted(set(keys) - set(together), key=lambda key: (-_size(key), key))
    ceiling = max(map(_size, [*keys, *together])) * _MAX_OVERSHOOT
    while True:
        groups = [list(together)] if together else []
        corners = list(together[-1:])
        for key in ordered:
            for index, corner in enumerate(corners):
                high = bounds([corner, key])[1]
                if most == 1 or _size(high) <= ceiling:
                    groups[index].append(key)
                    corners[index] = high
                    break
            else:
                groups.append([key])
                corners.append(key)
                if len(groups) > most:
                    break
        if len(groups) <= most:
            return groups
        ceiling *= ceiling // max(map(_size, ordered))
