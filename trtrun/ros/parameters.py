"""The command's flags as ROS 2 parameters: `--nms-iou 0.5` is also `nms_iou:=0.5`."""

import argparse
import copy
import difflib
from typing import Any, Callable, List, Mapping, Sequence

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from trtrun.errors import InputError
from trtrun.support.checks import check_number, option_error
from trtrun.support.terminal import printable

_NOT_PARAMETERS = ("help", "verbose", "task")
_ROS_OWN = ("use_sim_time", "start_type_description_service")


class Parameters:
    """Reads parameters into `args` through the flags of `parser`, so that both take the same."""

    def __init__(self, parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
        self._args = args
        self._actions = {
            name: action
            for action in parser._actions
            if action.dest not in _NOT_PARAMETERS
            for name in _names(action)
        }

    def read(self, given: Mapping[str, Any], warn: Callable[[str], Any]) -> None:
        """Let the `given` values replace the flags'. A file for all nodes may hold others too."""
        for name, value in given.items():
            if name in self._actions:
                self._assign(self._args, name, value)
            elif name not in _ROS_OWN:
                close = difflib.get_close_matches(name, self._actions, n=1, cutoff=0.7)
                hint = f" Did you mean {close[0]}?" if close else ""
                warn(f"Ignoring the parameter {name!r:.100}, which this task does not have.{hint}")

    def declare(self, node: Any, tunable: Sequence[str], on_change: Callable[[], None]) -> None:
        """Declare each flag that has a value. All but the `tunable` ones are read-only."""
        for name, action in self._actions.items():
            value = getattr(self._args, action.dest)
            if value is None or name != _names(action)[0] or action.help == argparse.SUPPRESS:
                continue
            descriptor = ParameterDescriptor(
                description=action.help or "", read_only=name not in tunable
            )
            if name in tunable and hasattr(descriptor, "dynamic_typing"):  # Foxy has no other kind
                descriptor.dynamic_typing = True  # so that 1 serves for 1.0
            value = value == action.const if action.nargs == 0 else _as_parameter(value)
            node.declare_parameter(name, value, descriptor, ignore_override=True)

        def change(parameters: List[Any]) -> Any:
            changed = copy.copy(self._args)  # all of them take effect, or none
            try:
                for parameter in parameters:
                    if parameter.name in tunable:
                        self._assign(changed, parameter.name, parameter.value)
                    if parameter.name == "threshold":
                        check_number(changed.threshold, "parameter threshold", 0, 1)
            except InputError as error:
                return SetParametersResult(successful=False, reason=str(error))
            vars(self._args).update(vars(changed))
            on_change()
            return SetParametersResult(successful=True)

        node.add_on_set_parameters_callback(change)

    def _assign(self, args: argparse.Namespace, name: str, value: Any) -> None:
        action, label = self._actions[name], f"parameter {name}"
        if action.nargs == 0:
            if not isinstance(value, bool):
                raise option_error(value, label, "true or false")
            if value or getattr(args, action.dest) == action.const:  # two flags may share a dest
                setattr(args, action.dest, action.const if value else action.default)
            return
        is_single = value is None or isinstance(value, (str, int, float))
        items: List[Any] = [value] if is_single else list(value)
        if not items or any(item is None or isinstance(item, bool) for item in items):
            raise option_error(value, label, "text or numbers")
        is_repeated = action.nargs == "*" or isinstance(action, argparse._AppendAction)
        if not (is_repeated and isinstance(items[0], str)):
            items = [",".join(map(str, items))]
        values = [_convert(action, text, label) for text in items]
        setattr(args, action.dest, values if is_repeated else values[0])


def _names(action: argparse.Action) -> List[str]:
    flags = action.option_strings or [action.dest]
    return [flag.lstrip("-").replace("-", "_") for flag in flags]


def _convert(action: Any, text: str, label: str) -> Any:
    try:
        value = action.type(text) if action.type else text
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{label}: {error}.") from None
    except ValueError:
        wanted = "a whole number" if action.type is int else "a number"
        raise option_error(text, label, wanted) from None
    if action.choices and value not in action.choices:
        raise option_error(text, label, f"one of: {', '.join(action.choices)}")
    return value


def _as_parameter(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_parameter(item) for item in value]
    if isinstance(value, tuple):  # a --size
        return "x".join(map(str, value))
    return printable(value) if isinstance(value, str) else value
