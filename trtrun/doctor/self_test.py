"""Tries each of the Engine's features alone, so that a failure names the switch that avoids it."""

import logging
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from trtrun.doctor import checks, isolation
from trtrun.doctor.machine import Machine
from trtrun.doctor.probes import DRIVERS
from trtrun.support import files

_log = logging.getLogger(__name__)

_PLAIN = {"graphs": False, "share_scratch": False, "memory": "device", "streams": 1}


class Result(NamedTuple):
    name: str
    status: str  # "passed", "failed" or "skipped"
    reason: str = ""
    switch: str = ""  # what avoids the failure
    log: str = ""


class _Check(NamedTuple):
    name: str
    function: Callable[..., None]
    options: Dict[str, Any]
    switch: str = ""
    needs_gpu: bool = False
    driver: Optional[str] = None


def run(machine: Machine) -> List[Result]:
    if machine.backend is None:
        return [Result("profiles", "failed", "no back end can run here")]
    other = next(name for name in DRIVERS if name != machine.driver)
    change_driver = f"TRTRUN_DRIVER={other}" if len(machine.drivers) > 1 else ""
    first = _Check("profiles", checks.profiles, _PLAIN, change_driver)
    rest = [
        _Check("A-B-A dispatch", checks.dispatch, _PLAIN, change_driver),
        _feature("graphs", checks.graphs, "graphs", True),
        _feature("shared scratch", checks.scratch, "share_scratch", True),
        _feature("mapped memory", checks.dispatch, "memory", "mapped"),
        _Check("threads", checks.threads, dict(_PLAIN, streams=2), "streams=1"),
        _Check("the defaults", checks.threads, {}, ", ".join(map(_switch, list(_PLAIN)[:3]))),
        _Check(
            f"over {other}", checks.dispatch, {}, f"TRTRUN_DRIVER={machine.driver}", True, other
        ),
    ]
    with tempfile.TemporaryDirectory(prefix="trtrun-self-test-") as folder:
        files.write_atomically(Path(folder, "model.onnx"), checks.write_model())
        _log.info("The self-test builds two plans, which takes a few minutes on a Jetson.")
        basic = _run_check(first, machine, folder)  # alone: it builds the plan that most load

        def run_later(check: _Check) -> Result:
            if basic.status == "failed" and not check.driver:
                return Result(check.name, "skipped", "the first check failed")
            return _run_check(check, machine, folder)

        return [basic, *isolation.side_by_side(run_later, rest)]


def _feature(name: str, function: Callable[..., None], option: str, value: Any) -> _Check:
    return _Check(name, function, {**_PLAIN, option: value}, _switch(option), needs_gpu=True)


def _switch(option: str) -> str:
    return f"{option}={_PLAIN[option]!r}".replace("'", '"')


def _run_check(check: _Check, machine: Machine, folder: str) -> Result:
    if check.needs_gpu and machine.backend != "tensorrt":
        return Result(check.name, "skipped", "it needs a GPU")
    environment = {"TRTRUN_CACHE": folder}
    if check.driver:
        if check.driver not in machine.drivers:
            return Result(check.name, "skipped", "that binding is missing or unusable")
        environment["TRTRUN_DRIVER"] = check.driver
    _log.info("Checking: %s", check.name)
    model, options = str(Path(folder, "model.onnx")), dict(check.options, backend=machine.backend)
    _, failure, log = isolation.call(check.function, model, options, environment=environment)
    if failure:
        return Result(check.name, "failed", failure, check.switch, log)
    return Result(check.name, "passed", log=log)
