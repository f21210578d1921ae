"""The statistics that `Engine.stats()` returns. docs/engine.md describes each field."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from trtrun.profiles import Shape, format_shape
from trtrun.runtime.pool import Call
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Key
from trtrun.support.tables import format_table
from trtrun.support.units import format_bytes

_ROWS_PRINTED = 20
_HEADINGS = ("shape", "calls", "profile", "context", "memory", "p50 ms", "p90 ms", "p99 ms")


class ShapeStats(NamedTuple):
    shapes: Dict[str, Shape]  # a shape tensor shows its values
    calls: int
    profile: int  # an index into Engine.profiles
    context: Optional[int]  # None while the spare serves it
    graph: bool
    why_no_graph: str
    bytes: int
    p50_ms: Optional[float]  # over the latest calls
    p90_ms: Optional[float]
    p99_ms: Optional[float]


class CallStats(NamedTuple):
    shapes: Dict[str, Shape]
    profile: int
    context: Optional[int]
    hit: bool
    milliseconds: float
    waited_for: str  # what took most of that time


class Stats(NamedTuple):
    contexts: int
    hits: int
    misses: int
    evictions: int
    device_bytes: int
    dropped: int
    shapes: List[ShapeStats]
    last_call: Optional[CallStats]
    slowest_call: Optional[CallStats]

    def as_dict(self) -> Dict[str, Any]:
        """Return every field by name, in dicts, lists and plain values that `json.dumps` takes."""
        return _plain(self)

    def __str__(self) -> str:
        table = [(*_HEADINGS, "graph"), *map(_cells, self.shapes[:_ROWS_PRINTED])]
        lines = format_table(table, right=range(1, len(_HEADINGS)), indent="")
        if len(self.shapes) > _ROWS_PRINTED:
            lines.append(f"and {len(self.shapes) - _ROWS_PRINTED} rarer shapes")
        lines.append(
            f"{self.contexts} contexts in {format_bytes(self.device_bytes)}; {self.hits} hits, "
            f"{self.misses} misses, {self.evictions} evictions, {self.dropped} dropped"
        )
        return "\n".join(lines)


def gather(runtime: Runtime) -> Stats:
    """Collect the statistics without taking a lock, so that this never waits for a call."""
    pools, queue = runtime.pools, runtime.queue_if_used
    keys = {key for pool in pools for key in pool.policy.records.copy()}
    rows = sorted((_row(runtime, key) for key in sorted(keys)), key=lambda row: -row.calls)
    last = [pool.last_call for pool in pools if pool.last_call]
    slowest = [pool.slowest_call for pool in pools if pool.slowest_call]
    return Stats(
        contexts=sum(len(pool.accounts) for pool in pools),
        hits=sum(pool.hits for pool in pools),
        misses=sum(pool.misses for pool in pools),
        evictions=sum(pool.evictions for pool in pools),
        device_bytes=sum(pool.nbytes for pool in pools if not pool.closed),
        dropped=queue.dropped if queue else 0,
        shapes=rows,
        last_call=_call(runtime, max(last, key=lambda call: call[-1])) if last else None,
        slowest_call=_call(runtime, max(slowest, key=lambda c: c[-1] - c[4])) if slowest else None,
    )


def _row(runtime: Runtime, key: Key) -> ShapeStats:
    records = list(filter(None, (pool.policy.records.get(key) for pool in runtime.pools)))
    accounts = [
        a for pool in runtime.pools for a in pool.accounts[:] if a.key == a.context.key == key
    ]
    latencies = [seconds for record in records for seconds in record.latencies.copy()]
    percentiles: Sequence[Optional[float]] = [None] * 3
    if latencies:
        percentiles = (1000 * np.percentile(latencies, [50, 90, 99])).tolist()
    first = accounts[0] if accounts else None
    return ShapeStats(
        _named(runtime, key),
        sum(record.calls for record in records),
        first.slot.profile if first else max((record.profile for record in records), default=0),
        first.number if first else None,
        bool(first and first.context.graph),
        first.context.why_no_graph if first else "it has no context of its own",
        sum(account.nbytes for account in accounts),
        *percentiles,
    )


def _call(runtime: Runtime, call: Call) -> CallStats:
    key, slot, context, hit, began, admitted, ready, ended = call
    binding = "rebinding the spare context" if context is None else "binding its context"
    waits = {
        "the queue, or other calls on its stream": admitted - began,
        binding: ready - admitted,
        "the copies and the network": ended - ready,
    }
    longest = max(waits, key=waits.__getitem__)
    return CallStats(
        _named(runtime, key), slot.profile, context, hit, 1000 * (ended - began), longest
    )


def _named(runtime: Runtime, key: Key) -> Dict[str, Shape]:
    shapes, values = runtime.model.signature.split(key)
    return {**shapes, **values}


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _cells(row: ShapeStats) -> tuple:
    times = (row.p50_ms, row.p90_ms, row.p99_ms)
    return (
        ",".join(f"{name}:{format_shape(shape)}" for name, shape in row.shapes.items()),
        str(row.calls),
        str(row.profile),
        "spare" if row.context is None else str(row.context),
        "-" if row.context is None else format_bytes(row.bytes),
        *("-" if ms is None else f"{ms:.3f}" for ms in times),
        "yes" if row.graph else f"no: {row.why_no_graph or 'not captured yet'}",
    )
