"""Describes the public surface of the trtrun on `PYTHONPATH`, as JSON on standard output.

To record a release, run in its checkout:

    PYTHONPATH=. python tests/surface.py > tests/frozen/surface-VERSION.json

Arguments are more dotted names to describe. It runs as a program of its own, since it imports
every module and starts every command.
"""

import argparse
import ast
import contextlib
import importlib
import inspect
import json
import logging
import pkgutil
import pydoc
import runpy
import sys
import textwrap
import typing
from pathlib import Path
from unittest import mock

sys.path.pop(0)  # this folder, where `onnx` is a package of tests

import trtrun
import trtrun.compat
import trtrun.vision
from trtrun.building.options import BuildOptions
from trtrun.cli.main import COMMANDS

SAMPLES = Path(trtrun.__file__).resolve().parents[1] / "samples"
PACKAGES = (trtrun, trtrun.vision)
EXPORTS = {f"{p.__name__}.{name}": getattr(p, name) for p in PACKAGES for name in p.__all__}
LOGGERS = ["trtrun"]
LOGGERS += [f"trtrun.{name}" for name in ("building", "doctor", "downloads", "tensorrt", "vision")]
BUILD_OPTIONS = [f"{name}={value!r}" for name, value in BuildOptions()._asdict().items()]
ROS_MODULES = ["rospy", "rosgraph.names", "sensor_msgs.msg", "std_msgs.msg"]
ROS2_TASKS = ["detectnet", "posenet", "segnet", "depthnet", "imagenet"]
# Their constructors are not public.
MADE_BY_TRTRUN_ALONE = ["trtrun.vision.Depth", "trtrun.vision.Segmentation"]
COMPAT_CLASSES = ["detectNet.Detection", "poseNet.ObjectPose", "poseNet.ObjectPose.Keypoint"]


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith(("trtrun", "ros_messages"))


def parameters(function):
    """`function`'s parameters as they are declared, without annotations, `self` or `cls`."""
    positional, keywords = [], []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_build_options = function in (trtrun.build, trtrun.Engine)
            keywords += BUILD_OPTIONS if takes_build_options else ["**"]
        elif parameter.name not in ("self", "cls"):
            text = str(parameter.replace(annotation=parameter.empty))
            (keywords if parameter.kind is parameter.KEYWORD_ONLY else positional).append(text)
    return {"positional": positional, "keywords": keywords}


def members(cls):
    """The public names that trtrun's own code gives to `cls` and to its instances."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names.update(vars(base), getattr(base, "_fields", ()))
        if not issubclass(base, tuple):
            (source,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            methods = [part for part in source.body if isinstance(part, ast.FunctionDef)]
            names.update(
                node.attr
                for method in methods
                for node in ast.walk(method)
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and getattr(node.value, "id", "") == "self"
            )
    protocols = {"__enter__", "__exit__", "__iter__", "__len__", "__bool__", "__call__"}
    return sorted({n for n in names if not n.startswith("_")} | protocols.intersection(dir(cls)))


def classes_in(hint):
    if is_ours(hint):
        yield hint
    for argument in getattr(hint, "__args__", None) or ():
        yield from classes_in(argument)


def describe_members(name, cls, surface, follow):
    surface.setdefault(name, {})["members"] = members(cls)
    hints = typing.get_type_hints(cls) if hasattr(cls, "_fields") else {}
    for member in members(cls):
        value = getattr(cls, member, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            if not member.startswith("_"):
                describe(f"{name}.{member}", value, surface, follow)
        elif follow:
            describe_result(f"{name}.{member}", hints.get(member), surface)


def describe_result(name, hint, surface):
    """A class that is not exported goes by the call that returns it, as its name may change."""
    for cls in classes_in(hint):
        if cls not in EXPORTS.values() and not cls.__name__.startswith("_"):
            describe_members(name, cls, surface, follow=True)


def describe(name, value, surface, follow):
    """Add `value` to `surface`, and with `follow` the classes that it returns."""
    facts = surface[name] = {}
    if inspect.isclass(value) and issubclass(value, BaseException):
        facts["bases"] = [base.__name__ for base in value.__mro__[1:-2]]
    elif inspect.isclass(value):
        if name not in MADE_BY_TRTRUN_ALONE:
            facts.update(parameters(value))
        if hasattr(value, "_fields") and value in EXPORTS.values():
            facts["fields"] = list(value._fields)
        describe_members(name, value, surface, follow)
    elif callable(value):
        facts.update(parameters(value))
        if follow:
            with contextlib.suppress(TypeError):  # Python 3.6 cannot evaluate "Future[...]"
                describe_result(f"{name}()", typing.get_type_hints(value).get("return"), surface)


def used_by_samples():
    """The dotted names that the samples import from trtrun or from each other, and use."""
    for path in sorted(SAMPLES.glob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        imported = {"ros_messages": "ros_messages"}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("trtrun"):
                imported.update({a.asname or a.name: f"{node.module}.{a.name}" for a in node.names})
        yield from imported.values()
        for node in nodes:
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in imported:
                yield f"{imported[node.value.id]}.{node.attr}"
    for command in ("segnet", "detectnet"):  # ros_node.py reaches these through a variable
        yield f"trtrun.cli.{command}.add_network_arguments"
        yield f"trtrun.cli.{command}.prepare_argv"


def offered_by_compat():
    """Call `trtrun.compat.install`, and yield the dotted names that a program can then use."""
    trtrun.compat.install()
    yield "trtrun.compat.install"
    for module in ("jetson_inference", "jetson_utils"):
        yield from (f"{module}.{name}" for name in sys.modules[module].__all__)
    yield from (f"jetson_inference.{name}" for name in COMPAT_CLASSES)


def programs():
    """Each program's command line, and a function that runs it as `__main__`."""
    yield ["trtrun"], runpy.run_module, "trtrun"
    yield ["python -m trtrun.bench.peers"], runpy.run_module, "trtrun.bench.peers"
    for command in COMMANDS:
        yield ["trtrun", command], runpy.run_module, "trtrun"
    for task in ROS2_TASKS:
        yield ["trtrun", "ros2", task], runpy.run_module, "trtrun"
    for path in sorted(SAMPLES.glob("*.py")):
        if "__main__" in path.read_text("utf-8"):
            for words in (["segnet"], ["detectnet"]) if path.stem == "ros_node" else ([],):
                yield [f"samples/{path.name}", *words], runpy.run_path, str(path)


def describe_flags(words, run, target, surface):
    parsers = []
    sys.argv = [*words, "--help"]
    no_help = mock.patch.object(argparse.ArgumentParser, "print_help", lambda p: parsers.append(p))
    with no_help, contextlib.suppress(SystemExit):
        run(target, run_name="__main__")
    (parser,) = parsers
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        facts = {"nargs": action.nargs, "required": action.required and action.nargs != "*"}
        if action.default is not argparse.SUPPRESS:
            facts["default"] = json.loads(json.dumps(action.default, default=str))
        if action.choices:
            facts["choices"] = list(action.choices)
        for flag in action.option_strings or [f"<argument {positionals.index(action) + 1}>"]:
            surface[" ".join([*words, flag])] = facts


def main(more_names):
    sys.path.append(str(SAMPLES))
    sys.modules.update({name: mock.Mock(myargv=lambda: sys.argv) for name in ROS_MODULES})
    for module in pkgutil.walk_packages(trtrun.__path__, "trtrun."):
        if not module.name.endswith("__main__"):
            with contextlib.suppress(ImportError):  # of a driver binding
                importlib.import_module(module.name)
    surface = {f"logger {name}": {} for name in LOGGERS if name in logging.root.manager.loggerDict}
    for name, value in EXPORTS.items():
        describe(name, value, surface, follow=True)
    placement = typing.get_type_hints(trtrun.vision.Network.decode)["placement"]
    describe_result("trtrun.vision.Network.decode(placement)", placement, surface)
    for name in sorted({*used_by_samples(), *offered_by_compat(), *more_names} - set(surface)):
        value = pydoc.locate(name)
        if value is not None:
            describe(name, value, surface, follow=False)
    for program in programs():
        describe_flags(*program, surface)
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in surface.items()]
    print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
