"""Everything that decides a plan: its cache key, and the job that builds it."""

import contextlib
import difflib
import fnmatch
import hashlib
import json
import logging
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from trtrun.backends.tensorrt import library
from trtrun.backends.tensorrt.job import Built, Job, Node, RetryableError, may_need_libraries
from trtrun.backends.tensorrt.operators import NEWEST_OPSET, release_of
from trtrun.backends.tensorrt.precision import is_strongly_typed
from trtrun.building import cache
from trtrun.building.options import WITHOUT_LIBRARIES, BuildOptions
from trtrun.building.plan_outline import metadata_to_keep, network_name
from trtrun.cuda.device import Device
from trtrun.errors import BuildError, InputError
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.element_types import FLOAT16
from trtrun.onnx.model import Model
from trtrun.onnx.rewriting.findings import sentences
from trtrun.onnx.rewriting.rewriter import Origin, rewrite
from trtrun.profiles import Profile
from trtrun.shapes import planning
from trtrun.support import board, files
from trtrun.support.units import GIB, MIB

_log = logging.getLogger(__name__)

# Raise this when the same model and options would now give a different plan.
_RECIPE_VERSION = 1
# Raise this when a rewrite would now give other nodes. Only rewritten models are built again.
_REWRITES_VERSION = 2
_SMALL_BOARD = 4 * GIB


class Recipe(contextlib.AbstractContextManager):
    """A model, its profiles and the build options, checked against this TensorRT.

    `key` and `note` are for the cache. `profiles` are the plan's, repeated where contexts cannot
    share one. `kept` names the nodes that stay in fp32. Leaving the `with` block frees the
    calibration samples.
    """

    def __init__(
        self,
        model: Model,
        profiles: Sequence[Profile],
        streams: int,
        options: BuildOptions,
        device: Optional[Device],
        quick: bool,
    ) -> None:
        self.model, self.options, self.device = model, options, device
        shares = library.load().shares_profiles
        repeated = planning.repeat_profiles(profiles, streams, quick)
        self.profiles = tuple(profiles if shares else repeated)
        self._could_be_quicker = len(self.profiles) > (1 if shares else streams)
        self._distinct = profiles
        self.kept = _match_nodes(model, options.keep_fp32)
        _check_int8(model, options)
        rewrites = _check_rewrites(model, profiles)
        self._samples = None
        self._metadata: Optional[Dict[str, str]] = None
        if options.calibration is not None:
            from trtrun.building.calibration import CalibrationData

            self._samples = CalibrationData(options.calibration, model, profiles)
        self._external_files = [*model.external_files, *map(Path, options.plugins)]
        self._fingerprints = self._fingerprint_files()
        _, model_digest, plugin_digests = self._fingerprints
        by_content = options._replace(
            keep_fp32=self.kept,
            plugins=plugin_digests,
            calibration=self._samples and self._samples.digest,
        )
        ranges = [[dict(p.shapes), dict(p.values)] for p in self.profiles]
        parts = [_RECIPE_VERSION, model_digest, ranges, by_content, platform(device)]
        parts += [_REWRITES_VERSION, rewrites] if rewrites else []
        self.key = json.dumps(parts, sort_keys=True)
        shapes = "; ".join(map(str, profiles))
        self.note = f"{model.label}, {options.precision}, {shapes}, {platform(device)}"

    @property
    def samples(self) -> Optional[Iterable[Any]]:
        """The calibration samples, which can be read more than once."""
        return self._samples

    @property
    def metadata(self) -> Dict[str, str]:
        """What the plan keeps beside the model's outline. It is in no key, and is read late."""
        if self._metadata is None:
            self._metadata = metadata_to_keep(self.model)
        return self._metadata

    @property
    def name(self) -> str:
        """The network's name, which holds that outline."""
        return network_name(self.model, self.metadata, library.load().max_name_length)

    def __exit__(self, *_: object) -> None:
        if self._samples:
            self._samples.close()

    def build(self) -> Built:
        """Build the plan in a child process. A small board tries without cuDNN and cuBLAS first."""
        from trtrun.building.parent import build_in_child  # here, to keep a cached start short

        job = self._job()
        if self._could_be_quicker:
            _log.info(
                "The plan has %d profiles, and each lengthens the build. With quick=True "
                "(--quick), one spans them all, and calls are somewhat slower.",
                len(self.profiles),
            )
        is_small = board.total_memory() <= _SMALL_BOARD
        built = None
        if is_small and self.options.tactic_sources is None and not may_need_libraries(job):
            try:
                without_libraries = job._replace(tactic_sources=WITHOUT_LIBRARIES)
                built = build_in_child(without_libraries, self._samples or ())
            except RetryableError as error:
                _log.debug("Without cuDNN and cuBLAS: %s", error)
                _log.info("That failed without cuDNN and cuBLAS. Trying again with them.")
        try:
            built = built or build_in_child(job, self._samples or ())
        except RetryableError as error:
            lacks_some = not all(job.tactic_sources.values())
            advice = "\n  The sources that tactic_sources= leaves out may be needed."
            raise BuildError(f"{error}{advice if lacks_some else ''}") from None
        if self._external_files and self._fingerprint_files() != self._fingerprints:
            raise BuildError(
                "the external weights or a plugin library changed during the build of "
                f"{self.model.label}, so no plan was kept. Start again once the files are in place."
            )
        if built.timing_cache and built.timing_cache != job.timing_cache:
            cache.write("timing", platform(self.device), built.timing_cache, platform(self.device))
        return built

    def _fingerprint_files(self) -> Tuple[Any, str, Tuple[str, ...]]:
        """Return the stamps of the weights and plugin files, and the model's and plugins' hashes.

        The builder opens these files itself, so they are compared before and after the build. A
        stamp shows a file that was changed and put back; a hash, a change within one tick of the
        file system's clock.
        """
        try:
            stamps = [files.stamp(path) for path in self._external_files]
            plugins = tuple(
                hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in self.options.plugins
            )
        except OSError as error:
            raise BuildError(f"cannot read {error.filename}: {error.strerror}.") from None
        return stamps, self.model.digest(), plugins

    def _job(self) -> Job:
        options = self.options
        model, origins = _rewritten(self.model, self._distinct)
        nodes = tuple(_job_nodes(model, origins))
        wanted = set(self.kept)
        kept = [
            node.name
            for node, origin in zip(nodes, origins)
            if node.origin[0] in wanted
            or (origin.needs_fp32 and options.precision != "fp32" and not node.makes_fp16)
        ]
        default_workspace = min(GIB, max(16 * MIB, board.available_memory() // 4))
        # The fp16 converter needs the weights, and its own reader refuses linked files.
        converts = options.precision == "fp16" and is_strongly_typed(library.load())
        return Job(
            label=model.label,
            onnx=prepare_for_parser(model, self._distinct, inline_weights=converts),
            path=str(model.path) if model.external_files and not converts else None,
            opset=model.opset,
            inputs=model.inputs,
            nodes=nodes,
            operators=model.operators,
            profiles=self.profiles,
            precision=options.precision,
            keep_fp32=tuple(sorted(kept)),
            tf32=options.tf32,
            calibration=self._samples.for_job if self._samples else None,
            workspace=options.workspace or default_workspace,
            tactic_sources=options.tactic_sources or {},
            plugins=options.plugins,
            dla_core=options.dla_core,
            gpu_fallback=options.gpu_fallback,
            timing_cache=cache.read("timing", platform(self.device)) or b"",
            name=self.name,
        )


def platform(device: Optional[Device]) -> str:
    """Describe the TensorRT, GPU and CUDA version. A plan or a timing cache holds for just one."""
    trt = library.load()
    gpu = "no GPU"
    if device is not None:
        info = device.info
        gpu = "{} (SM {}.{}, CUDA {}.{})".format(
            info.name, *info.compute_capability, *info.cuda_version
        )
    return f"{trt.name} {trt.version} on {gpu}"


def _check_rewrites(model: Model, profiles: Sequence[Profile]) -> List[Tuple[str, str]]:
    """Return the kinds of rewrite that this TensorRT needs, or refuse a model that has none."""
    trt = library.load()
    found = rewrite(model, profiles, release_of(trt))
    if found.refusals:
        heading = f"{trt.name} {trt.version} cannot run {model.label} (opset {model.opset})."
        raise BuildError("\n  ".join([heading, *sentences(found.refusals)]))
    return sorted({(finding.operator, finding.fault) for finding in found.rewrites})


def _rewritten(model: Model, profiles: Sequence[Profile]) -> Tuple[Model, List[Origin]]:
    """Return the model to parse, and the origin of each of its nodes."""
    trt = library.load()
    if model.opset > NEWEST_OPSET:
        _log.warning(
            "%s has opset %d, and trtrun knows the operators up to opset %d. Check the plan with "
            "`trtrun verify`.",
            *(model.label, model.opset, NEWEST_OPSET),
        )
    found = rewrite(model, profiles, release_of(trt))
    if found.doubts:
        heading = f"{trt.name} {trt.version} may give wrong values for {model.label}."
        _log.warning("%s", "\n  ".join([heading, *sentences(found.doubts)]))
    if not found.rewrites:
        return model, [Origin(node, False) for node in model.nodes]
    heading = f"{model.label} is rewritten for {trt.name} {trt.version}."
    _log.info("%s", "\n  ".join([heading, *sentences(found.rewrites)]))
    return found.result()


def _job_nodes(model: Model, origins: Sequence[Origin]) -> Iterator[Node]:
    for node, (source, _) in zip(model.nodes, origins):
        origin = (source or node).name, (source or node).op_type
        makes_fp16 = FLOAT16 in map(model.element_types.get, node.outputs)
        ends = tuple(node.inputs), tuple(node.outputs)
        yield Node(node.name, node.op_type, *ends, makes_fp16, origin)


def _match_nodes(model: Model, patterns: Sequence[str]) -> Tuple[str, ...]:
    """Return the names of the nodes that `keep_fp32` selects by name, operator type or pattern."""
    names: List[str] = []
    for pattern in patterns:
        found = [node.name for node in model.nodes if pattern in (node.name, node.op_type)]
        found = found or [n.name for n in model.nodes if fnmatch.fnmatchcase(n.name, pattern)]
        if not found:
            known = list(dict.fromkeys(w for n in model.nodes for w in (n.name, n.op_type)))
            close = difflib.get_close_matches(pattern, known) or known[:6]
            raise InputError(
                f"keep_fp32 names {pattern!r}, but {model.label} has no such node. It takes node "
                f"names, operator types or patterns with *, such as {', '.join(map(repr, close))}."
            )
        names += found
    return tuple(sorted(set(names)))


def _check_int8(model: Model, options: BuildOptions) -> None:
    if options.precision != "int8":
        return
    trt = library.load()
    if model.is_quantized:
        if options.calibration is not None:
            raise InputError(
                f"{model.label} is already quantized, and TensorRT uses the scales in it. "
                "Leave calibration= out."
            )
    elif is_strongly_typed(trt):
        raise BuildError(
            f"{trt.name} {trt.version} cannot calibrate, so int8 needs a model that is "
            f"already quantized, and {model.label} has no DequantizeLinear nodes. Quantize it "
            "first (NVIDIA's Model Optimizer does), or use precision='fp16'."
        )
    elif options.calibration is None:
        raise InputError(
            "int8 needs calibration= (--calib): a folder of .npy or .npz files, an iterable of "
            "inputs, or a calibration cache. About 500 typical inputs are enough."
        )
