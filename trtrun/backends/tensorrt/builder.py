"""From ONNX to a plan, on every generation of TensorRT. It runs in the build's child process."""

import contextlib
import logging
from typing import Any, Callable, Dict, List, Optional, Set

from trtrun.backends.tensorrt import diagnostics, precision
from trtrun.backends.tensorrt import library as tensorrt_library
from trtrun.backends.tensorrt.calibrator import NextSample, calibrating
from trtrun.backends.tensorrt.job import (
    SIZED_BY_DATA,
    Built,
    Job,
    RetryableError,
    may_need_libraries,
)
from trtrun.backends.tensorrt.library import Library, ignore_deprecations
from trtrun.backends.tensorrt.networks import inputs_of, is_dynamic, make_profile, output_dims
from trtrun.errors import BuildError
from trtrun.support import board
from trtrun.support.units import format_bytes

_log = logging.getLogger(__name__)


def build_plan(job: Job, next_sample: NextSample, report: Callable[[str], None]) -> Built:
    """Build the job's plan. `report` is told, in a few words, what the builder is doing."""
    library = tensorrt_library.load()
    library.load_plugins(job.plugins)
    try:
        builder = library.trt.Builder(library.logger)
    except TypeError:  # how pybind11 reports a null pointer from a constructor
        raise BuildError(f"TensorRT's builder cannot start: {library.take_errors()}") from None
    ignore_deprecations()
    with contextlib.ExitStack() as stack:
        config = builder.create_builder_config()
        _limit_workspace(library, config, job.workspace)
        left_out_tactics = _choose_tactics(library, config, job.tactic_sources)
        if left_out_tactics & {"CUBLAS", "CUDNN"} and may_need_libraries(job):
            _log.warning(
                "tactic_sources= leaves out cuDNN or cuBLAS. A plugin that takes their handles "
                "from TensorRT will fail or crash."
            )
        precision.allow(library, builder, config, job)
        _choose_dla(library, builder, config, job)

        report("parsing")
        network = builder.create_network(_network_flags(library))
        parser = library.trt.OnnxParser(network, library.logger)  # it owns the weights
        if not parser.parse(job.onnx, job.path):
            raise BuildError(diagnostics.explain_parser(library, job, parser))
        diagnostics.warn_of_differences(library, job)
        network.name = job.name
        _add_profiles(library, builder, network, config, job)
        precision.hold_types(library, network, config, job)
        _check_dla_layers(network, config, job)
        if job.calibration:
            stack.enter_context(calibrating(library, builder, network, config, job, next_sample))
        timing_cache = _attach_timing_cache(library, config, job.timing_cache)
        monitor = _progress_monitor(library, report)
        if monitor is not None:
            config.progress_monitor = monitor

        report("optimizing")
        library.take_errors()
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            kind = RetryableError if left_out_tactics else BuildError
            raise kind(diagnostics.explain_builder(library, job, library.take_errors()))
        timings = None if timing_cache is None else timing_cache.serialize()
        return Built(
            bytes(memoryview(plan)),
            b"" if timings is None else bytes(memoryview(timings)),
            output_dims(library, network, job.profiles),
        )


def _network_flags(library: Library) -> int:
    flags = library.trt.NetworkDefinitionCreationFlag
    if library.has_binding_api:  # from 10.0 there is no other kind of batch
        return 1 << int(flags.EXPLICIT_BATCH)
    return 1 << int(flags.STRONGLY_TYPED) if precision.is_strongly_typed(library) else 0


def _add_profiles(library: Library, builder: Any, network: Any, config: Any, job: Job) -> None:
    profiles = job.profiles
    if not any(map(is_dynamic, inputs_of(network))):
        if job.operators.isdisjoint(SIZED_BY_DATA):
            return
        profiles = profiles[:1]  # 8.5 needs one for these, though it is empty
    for profile in profiles:
        if config.add_optimization_profile(make_profile(builder, network, profile)) < 0:
            raise BuildError(f"TensorRT refuses the profile {profile}: {library.take_errors()}")


def _limit_workspace(library: Library, config: Any, size: int) -> None:
    if board.is_jetson() and size > board.available_memory():
        _log.warning(
            "The workspace is %s, but this board has %s available, so the build may be killed.",
            format_bytes(size),
            format_bytes(board.available_memory()),
        )
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(library.trt.MemoryPoolType.WORKSPACE, size)
    else:
        config.max_workspace_size = size


def _choose_tactics(library: Library, config: Any, changes: Dict[str, bool]) -> Set[str]:
    """Returns the sources that TensorRT would have used, and now will not."""
    sources = library.trt.TacticSource.__members__
    before = mask = config.get_tactic_sources()
    for name, is_wanted in changes.items():
        if name in sources:
            bit = 1 << int(sources[name])
            mask = mask | bit if is_wanted else mask & ~bit
        elif is_wanted:
            raise BuildError(
                f"tactic_sources names {name}, which {library.name} {library.version} lacks."
            )
    if mask != before and not config.set_tactic_sources(mask):
        raise BuildError(f"TensorRT refuses these tactic_sources: {library.take_errors()}")
    return {name for name, source in sources.items() if before & ~mask & 1 << int(source)}


def _choose_dla(library: Library, builder: Any, config: Any, job: Job) -> None:
    if job.dla_core is None:
        return
    cores = builder.num_DLA_cores
    if job.dla_core >= cores:
        way_out = f"Pass a number below {cores}" if cores else "Leave dla_core= out to use the GPU"
        raise BuildError(
            f"dla_core is {job.dla_core}, but {library.name} {library.version} finds {cores} DLA "
            f"cores here. {way_out}."
        )
    config.default_device_type = library.trt.DeviceType.DLA
    config.DLA_core = job.dla_core
    if job.gpu_fallback:
        config.set_flag(library.trt.BuilderFlag.GPU_FALLBACK)


def _check_dla_layers(network: Any, config: Any, job: Job) -> None:
    """Refuse a model with no layer for the DLA, which fallback would put wholly on the GPU."""
    if job.dla_core is None:
        return
    if any(map(is_dynamic, inputs_of(network))):
        advice = "the DLA runs one fixed shape, but this build has several. Give one: shapes=[...]."
        if not job.gpu_fallback:
            raise BuildError(advice)
        _log.warning("Every layer whose shape varies will run on the GPU: %s", advice)
    elif not any(config.can_run_on_DLA(network.get_layer(i)) for i in range(network.num_layers)):
        _log.warning("No layer of %s can run on the DLA.", job.label)


def _attach_timing_cache(library: Library, config: Any, saved: bytes) -> Any:
    if library.is_rtx:  # it times nothing, and with a cache it would need a GPU
        return None
    for data in (saved, b""):  # TensorRT refuses one from another device
        cache = config.create_timing_cache(data)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None


def _progress_monitor(library: Library, report: Callable[[str], None]) -> Optional[Any]:
    base = getattr(library.trt, "IProgressMonitor", None)
    if base is None:
        return None
    phases: Dict[str, List[int]] = {}  # those under way, the outermost first: [done, of]

    def phase_start(_: Any, name: str, parent: Optional[str], steps: int) -> None:
        phases[name] = [0, steps]

    def step_complete(_: Any, name: str, step: int) -> bool:
        if name in list(phases)[:2]:
            phases[name][0] = step + 1
            steps = [f"{n.lower()} {done}/{of}" for n, (done, of) in list(phases.items())[:2]]
            report(", ".join(steps))
        return True

    def phase_finish(_: Any, name: str) -> None:
        phases.pop(name, None)

    methods = {method.__name__: method for method in (phase_start, step_complete, phase_finish)}
    return type("Monitor", (base,), methods)()
