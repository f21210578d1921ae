"""A Jetson's load, temperature, clocks and power during a run. It only reads."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import threading
import time
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Tuple

from trtrun.support import board

INTERVAL = 0.1  # seconds between readings

_TOTAL_RAILS = ("POM_5V_IN", "VDD_IN", "VIN")  # the other rails are parts of these
_UNCOUNTED_RAILS = ("NC", "VDDQ_VDD2_1V8AO")  # not connected; a part of AGX Orin's VIN_SYS_5V0
_GPU = re.compile(r"\bGR3D(?:_FREQ)? (?:(\d+)%)?(?:@\[?(\d+))?")
_CORES = re.compile(r"\bCPU \[([^\]]*)\]")
_GPU_TEMPERATURE = re.compile(r"\bgpu@(-?\d+(?:\.\d+)?)C", re.IGNORECASE)
_RAIL = re.compile(r"(?<!\S)([A-Z]\w*) (\d+)(?:mW)?(?:/\d+(?:mW)?)+(?!\S)")
_POWERED_DOWN = -100  # a sensor that is off reads -256 C


class Reading(NamedTuple):
    """A field is None where the board does not report it."""

    gpu_percent: Optional[float] = None
    gpu_mhz: Optional[float] = None
    cpu_mhz: Optional[float] = None
    gpu_celsius: Optional[float] = None
    watts: Optional[float] = None


def parse_tegrastats(line: str) -> Reading:
    gpu, cores, heat = _GPU.search(line), _CORES.search(line), _GPU_TEMPERATURE.search(line)
    load, clock = (float(text) if text else None for text in (gpu.groups() if gpu else ("", "")))
    clocks = [float(mhz) for mhz in re.findall(r"@(\d+)", cores.group(1) if cores else "")]
    celsius = float(heat.group(1)) if heat and float(heat.group(1)) > _POWERED_DOWN else None
    rails = {name: float(milliwatts) for name, milliwatts in _RAIL.findall(line)}
    return Reading(load, clock, max(clocks, default=None), celsius, _total_watts(rails))


def read_power_monitor() -> Reading:
    """The watts from the INA3221's files, which may need root."""
    drivers = board.ROOT / "sys/bus/i2c/drivers"
    rails = {}
    with contextlib.suppress(OSError, ValueError):
        for name in drivers.glob("ina3221x/*/iio:device*/rail_name_?"):  # JetPack 4
            rails[name.read_text().strip()] = _number(name, f"in_power{name.name[-1]}_input")
        for name in drivers.glob("ina3221/*/hwmon/hwmon*/in[123]_label"):  # 7 is a sum of shunts
            channel = name.name[2]
            millivolts = _number(name, f"in{channel}_input")
            rails[name.read_text().strip()] = (
                millivolts * _number(name, f"curr{channel}_input") / 1e3
            )
        return Reading(watts=_total_watts(rails))
    return Reading()  # a sum of some of the rails would be too low


def _number(sibling: Path, name: str) -> float:
    return float(sibling.with_name(name).read_text())


def _total_watts(milliwatts: Dict[str, float]) -> Optional[float]:
    totals = [milliwatts[name] for name in _TOTAL_RAILS if name in milliwatts]
    parts = [value for name, value in milliwatts.items() if name not in _UNCOUNTED_RAILS]
    return sum(totals[:1] or parts) / 1e3 if parts else None


def summarise(readings: List[Reading]) -> Reading:
    """The highest temperature, and the mean of the rest."""
    columns = {
        field: [value for value in values if value is not None]
        for field, values in zip(Reading._fields, zip(*readings))
    }
    return Reading(
        **{
            field: max(values) if field == "gpu_celsius" else statistics.mean(values)
            for field, values in columns.items()
            if values
        }
    )


class Monitor:
    """Takes readings in the background until it is closed. Off a Jetson it takes none."""

    def __init__(self) -> None:
        self._readings: List[Tuple[float, Reading]] = []
        self._stack = contextlib.ExitStack()
        if board.is_jetson():
            stop = threading.Event()
            ours, theirs = os.openpty()  # into a pipe, a C program would hold its lines back
            thread = threading.Thread(target=self._collect, args=(ours, stop), daemon=True)
            thread.start()
            self._stack.callback(thread.join)
            self._stack.callback(stop.set)
            self._start_tegrastats(theirs)

    def since(self, start: float) -> Reading:
        """The readings after a moment on `time.monotonic()`, each of which covers an interval."""
        return summarise([r for at, r in list(self._readings) if at >= start + INTERVAL])

    def close(self) -> None:
        self._stack.close()

    def _start_tegrastats(self, terminal: int) -> None:
        tool = shutil.which("tegrastats") or str(board.ROOT / "usr/bin/tegrastats")
        with contextlib.suppress(OSError):  # a container may not have it
            process = subprocess.Popen(
                [tool, "--interval", str(round(INTERVAL * 1000))],
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=subprocess.DEVNULL,
            )
            self._stack.callback(process.wait)
            self._stack.callback(process.kill)
        os.close(terminal)

    def _collect(self, terminal: int, stop: threading.Event) -> None:
        # A terminal whose writer has gone raises OSError.
        with open(terminal, encoding="ascii", errors="replace") as lines, contextlib.suppress(
            OSError
        ):
            for line in lines:
                self._add(parse_tegrastats(line))
        while not stop.wait(INTERVAL):
            self._add(Reading())

    def _add(self, reading: Reading) -> None:
        if reading.watts is None:
            reading = reading._replace(watts=read_power_monitor().watts)
        self._readings.append((time.monotonic(), reading))
