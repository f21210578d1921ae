"""`tensorNet`, the base of jetson-inference's networks: from its arguments to one of trtrun's."""

import argparse
import logging
import os
from types import ModuleType
from typing import Any, ClassVar, Dict, List, Optional, Sequence

from trtrun.cli import vision_flags
from trtrun.compat.flags import Flags, checked_argv
from trtrun.compat.log import Log
from trtrun.compat.missing import refuse
from trtrun.compat.search_path import located
from trtrun.compat.substitutes import Substitute, find_substitute
from trtrun.onnx.model import read_if_onnx
from trtrun.support.checks import check_count
from trtrun.vision.zoo.networks import full_name

logger = logging.getLogger(__name__)

# trtrun's commands read these, but here they are the program's.
_PROGRAMS_FLAGS = {"filter_mode", "ignore_class", "limits", "overlay", "stats", "top", "visualize"}
_NETWORKS_FLAGS = {"profile", "log_level", "log_file"}  # of those that come with the video's
_FILE_FLAGS = {"labels", "colors", "skeleton"}
_TENSOR_FLAGS = ("input_blob", "output_blob", "output_cvg", "output_bbox")


class tensorNet:
    """A subclass names the command whose flags it takes, and opens `_net` from `_read`."""

    _command: ModuleType
    _default: ClassVar[str]  # the network's name
    _names: ClassVar[Sequence[str]]  # the zoo's networks for this task
    _substitutes: ClassVar[Dict[str, Substitute]] = {}
    _net: Any

    @classmethod
    def Usage(cls) -> str:
        flags = cls._flags()
        return flags.usage_of(f"{cls.__name__} flags", flags.names - _not_for_networks())

    def GetNetworkName(self) -> str:
        """The name of the model's file."""
        return os.path.basename(self._path)

    def GetModelPath(self) -> str:
        return self._path

    def GetModelType(self) -> str:
        return "engine" if read_if_onnx(self._path) is None else "ONNX"

    def GetPrototxtPath(self) -> str:
        return ""

    def GetNetworkTime(self) -> float:
        """Milliseconds, for the last image."""
        return self._net.timings["network"]

    def GetNetworkFPS(self) -> float:
        milliseconds = self.GetNetworkTime()
        return 1000 / milliseconds if milliseconds else 0.0

    def PrintProfilerTimes(self) -> None:
        timings = self._net.timings
        stages = ", ".join(f"{stage} {time:.2f} ms" for stage, time in timings.items())
        Log.Info(f"{self.GetNetworkName()}: {stages}, total {sum(timings.values()):.2f} ms")

    def EnableDebug(self) -> None:
        Log.SetLevel("debug")

    def EnableLayerProfiler(self) -> None:
        logger.warning("Layers are not timed here. For their times, run: trtrun bench --layers")

    @classmethod
    def _add_flags(cls, parser: argparse.ArgumentParser) -> None:
        """Add jetson-inference's flags that the command lacks."""

    @classmethod
    def _flags(cls) -> Flags:
        flags = Flags(cls._command.add_arguments)
        flags.add_argument("--prototxt", help=argparse.SUPPRESS)
        cls._add_flags(flags)
        return flags

    def _read(self, network: Optional[str], argv: Any, **arguments: Any) -> argparse.Namespace:
        """The flags in `argv`, or if that is empty the `arguments`, under their flags' names."""
        given = {name: value for name, value in arguments.items() if value not in (None, "")}
        if "model" not in given and network:
            given["network"] = network
        words, skipped = checked_argv(argv), _not_for_networks() - _NETWORKS_FLAGS
        args = self._flags().read(words, {} if words else given, skipped)
        if words:
            self._warn_of_dropped(given, args)
        for name in _FILE_FLAGS & set(vars(args)):
            setattr(args, name, located(getattr(args, name)))
        if args.profile:
            self.EnableLayerProfiler()
        self._choose_model(args)
        return args

    def _warn_of_dropped(self, given: Dict[str, Any], args: argparse.Namespace) -> None:
        usual = {"network": self._default, "threshold": 0.5}
        for name, value in given.items():
            flags = ("network", "model") if name in ("network", "model") else (name,)
            if value != usual.get(name) and all(getattr(args, flag) is None for flag in flags):
                logger.warning(
                    "%s=%r is ignored because argv is given, as in jetson-inference. Put --%s in "
                    "argv.",
                    *(name, value, name),
                )

    def _choose_model(self, args: argparse.Namespace) -> None:
        """Leave in `args` either a file as `model`, or a name from the zoo as `network`."""
        given = self._by_priority(args.network, args.model)
        self._name, *losers = [os.fspath(x) for x in given if x is not None] or [self._default]
        if losers:
            logger.warning("Both --network and --model are given, and %s is used.", self._name)
        self._substitute = find_substitute(self._name, self._substitutes)
        known = self._substitute.network if self._substitute else self._zoo_name(self._name)
        if known is None:
            if args.prototxt or self._name.lower().endswith((".caffemodel", ".uff", ".etlt")):
                refuse(f"reader for {self._name}", "Export the model to ONNX.")
            if not (os.path.splitext(self._name)[1] or os.path.isfile(self._name)):
                names = ", ".join(dict.fromkeys([self._default, *self._names]))
                refuse(f"network {self._name!r}", f"Use {names}, or an ONNX file as --model.")
            args.network, args.model = None, located(self._name)
            return
        if self._substitute:
            logger.warning(
                "%s is a Caffe or UFF network, which trtrun cannot load. Its own ONNX %s runs in "
                "that place, with the class ids that the program expects. Scores will differ.",
                *(self._name, known),
            )
        args.network, args.model = known, None
        vars(args).update(dict.fromkeys(_TENSOR_FLAGS))

    def _by_priority(self, network: Optional[str], model: Optional[str]) -> List[Optional[str]]:
        return [network, model]

    def _zoo_name(self, name: str) -> Optional[str]:
        known = full_name(name)
        return known if known in self._names else None

    def _options(self, args: argparse.Namespace) -> Dict[str, Any]:
        """The keyword arguments for trtrun's class. This may download a named network."""
        options = self._command.network_options(args)
        self._path = str(options["model"])
        return options


class WithClasses(tensorNet):
    _labels: Sequence[str]

    def GetNumClasses(self) -> int:
        return len(self._labels)

    def GetClassDesc(self, index: int) -> str:
        return self._labels[self._class_id(index)]

    GetClassLabel = GetClassDesc

    def _class_id(self, index: int) -> int:
        return check_count(index, "the class", 0, len(self._labels) - 1)


def _not_for_networks() -> set:
    return Flags(vision_flags.add_video_flags).names | _PROGRAMS_FLAGS
