"""Run programs that were written for jetson-inference and jetson-utils."""

import importlib.machinery
import importlib.util
import sys
import types

__all__ = ["install"]


def install() -> None:
    """Make `jetson_inference`, `jetson_utils`, `jetson.inference` and `jetson.utils` trtrun's.

    Call it before the program imports them. It holds for this process only.
    """
    from trtrun.compat import jetson_inference, jetson_utils, log

    modules = {"inference": jetson_inference, "utils": jetson_utils}
    for name, module in modules.items():
        sys.modules[f"jetson_{name}"] = sys.modules[f"jetson_{name}_python"] = module
    _add_to_package("jetson", **modules)
    _add_to_package("Jetson", Inference=jetson_inference, Utils=jetson_utils)
    log.show_library_messages()


def _add_to_package(name: str, **modules: types.ModuleType) -> None:
    """An installed package of this name keeps its other modules: Jetson.GPIO is one."""
    if name not in sys.modules:
        spec = importlib.util.find_spec(name)
        if spec is None:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            sys.modules[name] = importlib.util.module_from_spec(spec)
        elif spec.submodule_search_locations is None:
            return  # the user's own jetson.py, which may be the program itself
    package = importlib.import_module(name)
    for child, module in modules.items():
        sys.modules[f"{name}.{child}"] = module
        setattr(package, child, module)
