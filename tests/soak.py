"""A long run of many threads on one Engine, with every output checked and memory watched.

    python -m tests.soak                    # every part, one after the other
    python -m tests.soak --only churn       # parts may run side by side in separate processes

churn:  a small model over 200 shapes whose popularity drifts, under a memory limit
heavy:  a trained model over 8 shapes
cycles: open, use and close an Engine again and again
bare:   the same through TensorRT's own API, to tell its leaks from trtrun's; only on request
"""

import argparse
import contextlib
import faulthandler
import gc
import itertools
import json
import os
import random
import statistics
import sys
import threading
import time
from pathlib import Path

import numpy as np

import trtrun
from trtrun.bench.memory import host_bytes
from trtrun.bench.peers import rivals
from trtrun.bench.peers.reference import Reference, blotches, worst_error
from trtrun.cuda import open_gpu
from trtrun.engine import source_of
from trtrun.onnx.model import read_model
from trtrun.support.units import format_bytes, parse_bytes

SHARED = Path(__file__).resolve().parents[2] / "shared"
TOLERANCE = 0.02
GROWTH = 0.01
LAPS = 4  # an even number, so that the same shapes are popular half way and at the end
HEAVY_SIZES = [
    (256, 512),
    (512, 256),
    (513, 513),
    (384, 384),
    (256, 256),
    (320, 480),
    (480, 320),
    (257, 385),
]


class Cases:
    """Three inputs for each shape, with ONNX Runtime's answers worked out beforehand."""

    def __init__(self, model, shapes):
        self.model = model
        self.shapes = shapes
        reference, numbers = Reference(model), np.random.RandomState(0)
        inputs = [[blotches(numbers, shape) for _ in range(3)] for shape in shapes]
        self.pairs = [[(x, reference.answer(x)) for x in arrays] for arrays in inputs]
        self.low, self.high = (tuple(map(pick, zip(*shapes))) for pick in (min, max))
        self.input = read_model(model).inputs[0].name
        x = inputs[0][0]
        self.invalid = [
            np.zeros((*self.high[:-1], self.high[-1] + 1), np.float32),
            x[..., :1, :],
            x[0],
            {"no such input": x},
            x.astype(np.complex64),
            "no array",
        ]

    def open(self, **options):
        span = trtrun.Profile({self.input: (self.low, self.shapes[0], self.high)})
        return trtrun.Engine(self.model, profiles=[span], **options)


def churn_shapes(count, channels=1):
    """Pairs of shapes with the same number of bytes, such as 16x48 and 48x16."""
    sizes = [(h, w) for h in range(16, 136, 8) for w in range(h + 8, 136, 8)]
    random.Random(0).shuffle(sizes)
    return [(1, channels, *size) for pair in sizes for size in (pair, pair[::-1])][:count]


class Meter:
    """This process's memory. Without NVML the device's figure counts other processes too."""

    def __init__(self, engine):
        self._device = source_of(engine).plan.device
        self._own = self._device.own_memory() is not None
        self.device_scope = "this process" if self._own else "every process"

    def read(self):
        used = {"host": host_bytes()}
        if self._device.has_device_arrays:
            with self._device.active():
                used["device"] = self._device.used_memory()
        return used

    def growth(self, before, after):
        """From the median of one list of readings to that of another."""
        result = {}
        for kind in before[0]:
            first, last = (statistics.median(r[kind] for r in rs) for rs in (before, after))
            result[kind] = {"from": first, "to": last, "growth": (last - first) / max(first, 1)}
        if "device" in result:
            result["device"]["of"] = self.device_scope
        return result


class Caller(threading.Thread):
    def __init__(self, engine, cases, seed, progress):
        super().__init__(daemon=True)
        self._work = engine, cases, random.Random(seed), progress
        self.calls = self.refused = 0
        self.worst_error = 0.0
        self.faults = []
        self.last_heard = time.monotonic()

    def run(self):
        engine, cases, dice, progress = self._work
        while progress() < 1 and len(self.faults) < 5:
            call = engine.infer if dice.random() < 0.75 else lambda x: engine.submit(x).result()
            try:
                if dice.random() < 0.01:
                    self._call_invalid(call, dice.choice(cases.invalid))
                else:
                    # A few neighbours are popular at a time. One call in twenty is for any shape.
                    ahead = dice.expovariate(0.7) if dice.random() < 0.95 else dice.random() * 1e6
                    index = int(progress() * LAPS * len(cases.pairs) + ahead) % len(cases.pairs)
                    self._call_valid(call, *dice.choice(cases.pairs[index]))
            except Exception as error:
                self.faults.append(f"a call raised {error!r}")
            self.calls += 1
            self.last_heard = time.monotonic()

    def _call_valid(self, call, x, expected):
        error = worst_error(call(x), expected)
        self.worst_error = max(self.worst_error, error)
        if error > TOLERANCE:
            self.faults.append(f"a wrong answer at {x.shape}: off by {error:.2g}")

    def _call_invalid(self, call, x):
        try:
            call(x)
        except (trtrun.ShapeError, trtrun.InputError):
            self.refused += 1
        else:
            self.faults.append("an invalid call was answered")


def hammer(engine, cases, threads, seconds=np.inf, calls=np.inf, patience=60, memory_limit=None):
    """Call from many threads until the seconds or the calls are used up. Returns a report."""
    meter, begin = Meter(engine), time.monotonic()

    def progress():
        return max((time.monotonic() - begin) / seconds, sum(c.calls for c in callers) / calls)

    callers = [Caller(engine, cases, seed, progress) for seed in range(threads)]
    for caller in callers:
        caller.start()
    readings, most_bytes = [], 0
    while True:
        readings.append((progress(), meter.read()))
        alive = [caller for caller in callers if caller.is_alive()]
        if any(time.monotonic() - caller.last_heard > patience for caller in alive):
            faulthandler.dump_traceback(sys.__stderr__)
            raise Hang(f"a call has not returned for {patience} s")
        most_bytes = max(most_bytes, engine.stats().device_bytes)
        if not alive:
            break
        alive[0].join(min(seconds / 200, 0.25))

    def near(moment):
        ranked = sorted(readings, key=lambda reading: abs(reading[0] - moment))
        return [used for _, used in ranked[: max(len(ranked) // 10, 1)]]

    stats = engine.stats()
    faults = [fault for caller in callers for fault in caller.faults]
    if memory_limit and most_bytes > memory_limit:
        faults.append(f"the pool took {most_bytes} bytes, over its limit of {memory_limit}")
    return {
        "back end": engine.description,
        "seconds": round(time.monotonic() - begin, 1),
        "calls": sum(caller.calls for caller in callers),
        "refused": sum(caller.refused for caller in callers),
        "worst error": max(caller.worst_error for caller in callers),
        "hits": stats.hits,
        "misses": stats.misses,
        "evictions": stats.evictions,
        "most pool bytes": most_bytes,
        "memory limit": memory_limit,
        "slowest call ms": stats.slowest_call.milliseconds,
        "it waited for": stats.slowest_call.waited_for,
        "memory": meter.growth(near(0.45), near(0.95)),
        "memory by tenths": [near(tenth / 10)[0] for tenth in range(11)],
        "faults": faults,
    }


class Hang(Exception):
    """Its Engine must be left open, since close() waits for the calls in flight."""


def room_for(contexts, cases, **options):
    """A memory limit that holds the spare and about this many contexts of a middling shape."""
    x = sorted((pairs[0][0] for pairs in cases.pairs), key=np.size)[len(cases.pairs) // 2]
    with cases.open(**options) as engine:
        engine.warmup()
        engine.infer(max((pairs[0][0] for pairs in cases.pairs), key=np.size))
        before = engine.stats().device_bytes
        for _ in range(50):
            engine.infer(x)
        engine.warmup()
        return before + contexts * (engine.stats().device_bytes - before)


def churn(cases, threads, options, memory_limit=None, **length):
    limit = memory_limit or room_for(6, cases, **options)
    engine = cases.open(memory_limit=limit, max_contexts=len(cases.shapes), **options)
    engine.warmup()
    report = hammer(engine, cases, threads, memory_limit=limit, **length)
    engine.close()
    return report


def heavy(cases, threads, options, **length):
    engine = cases.open(max_contexts=6, **options)
    engine.warmup()
    report = hammer(engine, cases, threads, **length)
    engine.close()
    return report


def cycles(cases, count, options):
    """Each cycle has two contexts: a declared shape's, and the spare."""

    @contextlib.contextmanager
    def opened():
        with cases.open(shapes=cases.shapes[:1], **options) as engine:
            yield engine.infer, lambda x: engine.submit(x).result()

    with cases.open(shapes=cases.shapes[:1], **options) as engine:
        meter = Meter(engine)
    return repeat(opened, cases, count, meter)


def bare(cases, count):
    """The same plan and compiled kernels, and two contexts."""

    @contextlib.contextmanager
    def opened():
        with contextlib.ExitStack() as stack:
            yield [rivals.graph_per_shape(rivals.RawPlan(saved, stack), cases.shapes[:2])]

    with cases.open(shapes=cases.shapes[:1], backend="tensorrt") as engine:
        engine.warmup()
        saved, meter = rivals.save_plan(engine), Meter(engine)
    with open_gpu().active():
        return repeat(opened, cases, count, meter)


def repeat(opened, cases, count, meter):
    """Growth is counted from the end of the first tenth, once libraries and caches are loaded."""
    readings, faults, begin = [], [], time.monotonic()

    def use(cycle):
        with opened() as calls:
            for pairs, call in itertools.product(cases.pairs[:2], calls):
                x, expected = pairs[cycle % len(pairs)]
                if worst_error(call(x), expected) > TOLERANCE:
                    faults.append(f"a wrong answer at {x.shape} in cycle {cycle}")

    for cycle in range(count):
        use(cycle)
        gc.collect()
        readings.append(meter.read())
    tenth = max(count // 10, 1)
    memory = meter.growth(readings[tenth : 2 * tenth], readings[-tenth:])
    between = max(count - 2 * tenth, 1)
    return {
        "cycles": count,
        "seconds": round(time.monotonic() - begin, 1),
        "KiB per cycle": {
            k: round((m["to"] - m["from"]) / between / 1024) for k, m in memory.items()
        },
        "memory": memory,
        "memory by tenths": readings[::tenth],
        "faults": faults,
    }


def judge(report, evictions=0):
    """What a full run must meet, beyond right answers."""
    faults = list(report["faults"])
    for kind, change in report["memory"].items():
        if change["growth"] >= GROWTH:
            faults.append(f"{kind} memory grew by {change['growth']:.2%}")
    if report.get("evictions", 0) < evictions:
        faults.append(f"only {report['evictions']} evictions, of {evictions} wanted")
    return faults


def run_part(name, args):
    options = {"backend": args.backend, "streams": args.streams}
    if name == "heavy":
        cases = Cases(args.heavy_model, [(1, 3, *size) for size in HEAVY_SIZES])
        report = heavy(cases, args.threads, options, seconds=args.heavy_seconds)
    elif name == "churn":
        cases = Cases(args.model, churn_shapes(args.shapes))
        report = churn(cases, args.threads, options, args.memory_limit, seconds=args.seconds)
    elif name == "bare":
        report = bare(Cases(args.model, churn_shapes(2)), args.cycles)
    else:
        report = cycles(Cases(args.model, churn_shapes(2)), args.cycles, options)
    report["faults"] = judge(report, args.evictions if name == "churn" else 0)
    return report


def show(name, report):
    print(f"{name}: {'FAILED' if report['faults'] else 'passed'}")
    for key, value in report.items():
        if key not in ("memory", "memory by tenths", "faults"):
            print(f"  {key}: {value}")
    for kind, change in report["memory"].items():
        first, last = (format_bytes(int(change[end])) for end in ("from", "to"))
        scope = f" ({change['of']})" if "of" in change else ""
        print(f"  {kind} memory{scope}: {first} to {last}, {change['growth']:+.2%}")
    for fault in report["faults"]:
        print(f"  FAULT: {fault}")
    sys.stdout.flush()


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    parts = ["churn", "heavy", "cycles"]
    add("--only", nargs="+", choices=[*parts, "bare"], default=parts)
    add("--model", type=Path, default=SHARED / "cases/free_hw.onnx", help="Nx1xHxW")
    add("--heavy-model", type=Path, default=SHARED / "models/deeplabv3_voc.onnx", help="Nx3xHxW")
    add("--seconds", type=float, default=240, help="of churn (%(default)s)")
    add("--heavy-seconds", type=float, default=120, help="(%(default)s)")
    add("--threads", type=int, default=8, help="(%(default)s)")
    add("--streams", type=int, default=1, help="(%(default)s)")
    add("--shapes", type=int, default=200, help="2 to 210 (%(default)s)")
    add("--evictions", type=int, default=300, help="the fewest that pass (%(default)s)")
    add("--cycles", type=int, default=100, help="2 or more (%(default)s)")
    add("--memory-limit", type=lambda text: parse_bytes(text, "it"), help="(about 6 contexts)")
    add("--backend", default="tensorrt", choices=["tensorrt", "cpu"])
    add("--json", type=Path, help="saved after each part")
    args = parser.parse_args(argv)
    if "bare" in args.only and args.backend == "cpu":
        parser.error("bare runs on TensorRT only")
    reports = {}
    for name in args.only:
        # For a hang outside a call, or one that holds the GIL.
        faulthandler.dump_traceback_later(max(args.seconds, args.heavy_seconds) + 900, exit=True)
        try:
            reports[name] = run_part(name, args)
        except Hang as hang:
            print(f"{name}: FAILED: {hang}", flush=True)
            os._exit(1)  # an ordinary exit would wait for the call too
        show(name, reports[name])
        if args.json:
            args.json.write_text(json.dumps(reports, indent=1))
    return int(any(report["faults"] for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
