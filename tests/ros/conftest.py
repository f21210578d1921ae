import contextlib
import functools
import os
import pickle
import subprocess
import time
from pathlib import Path

import pytest

from tests.media.programs import ROOT, environment
from tests.ros.machines import two_machines
from tests.samples.conftest import scene  # noqa: F401

HERE = Path(__file__).parent


class Robot:
    """A node runs on `computer`, and all that talks to it on `camera`."""

    def __init__(self, stack, python, layout, folder):
        self.python, self.layout = python, layout
        self.variables = environment(
            AMENT_PREFIX_PATH=str(Path(python).parents[1]),
            PYTHONPATH=f"{ROOT}:{folder}",
            LD_LIBRARY_PATH=str(folder),
            ROS_LOG_DIR=str(folder / "log"),
        )
        self.variables.pop("_ROS_WHEELS_BOOTSTRAP_COMPLETE", None)  # it sets LD_LIBRARY_PATH
        command = [python, str(HERE / "make_vision_msgs.py"), layout, str(folder)]
        subprocess.run(command, env=self.variables, stdout=subprocess.DEVNULL, check=True)
        self.camera, self.computer = stack.enter_context(two_machines())
        command = [*self.camera.enter(), python, str(HERE / "peer.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._peer = stack.enter_context(subprocess.Popen(command, env=self.variables, **pipes))
        stack.callback(self._peer.kill)

    def ask(self, method, *arguments):
        """Call a method of peer.py's `Peer`."""
        pickle.dump((method, arguments), self._peer.stdin, protocol=3)
        self._peer.stdin.flush()
        return pickle.load(self._peer.stdout)

    @contextlib.contextmanager
    def started(self, line, **variables):
        """`trtrun ros2 LINE`. Its `log()` is what it has printed."""
        words = line.split() if isinstance(line, str) else line
        command = [*self.computer.enter(os.getcwd()), self.python, "-m", "trtrun", "ros2", *words]
        path = Path(f"{words[0]}.log").resolve()
        with path.open("wb") as log:
            options = {"env": {**self.variables, **variables}, "stdout": log, "stderr": log}
            with subprocess.Popen(command, **options) as self._node:
                self._node.log = functools.partial(path.read_text, "utf-8")
                node = self._node
                try:
                    yield node
                finally:
                    node.kill()

    @contextlib.contextmanager
    def node(self, line, **variables):
        """As `started`, and in the end SIGTERM must stop it cleanly."""
        with self.started(line, **variables) as node:
            yield node
            node.terminate()
            assert node.wait(120) == 0 and "Traceback" not in node.log(), node.log()

    def exchange(self, frames, topics, until=lambda heard: True):
        """Send `frames` again and again, until each of `topics` has a message and `until` holds."""
        deadline = time.monotonic() + 120
        while True:
            self.ask("send", frames)
            heard = self.ask("listen", topics)
            if len(heard) == len(topics) and until(heard):
                return heard
            assert self._node.poll() is None, self._node.log()
            assert time.monotonic() < deadline, (heard, self._node.log())


@pytest.fixture(scope="session")
def robots(tmp_path_factory):
    python = os.environ.get("TRTRUN_TEST_ROS2_PYTHON")
    if not python:
        pytest.skip("TRTRUN_TEST_ROS2_PYTHON names no Python with rclpy; `.ci/run ros2` makes one")
    with contextlib.ExitStack() as stack:
        yield functools.lru_cache(None)(
            lambda layout: Robot(stack, python, layout, tmp_path_factory.mktemp(layout))
        )


@pytest.fixture
def robot(robots, request, scene):  # noqa: F811
    """With Humble's vision_msgs, unless the test's parameter says "foxy"."""
    robot = robots(getattr(request, "param", "humble"))
    robot.ask("reset")
    return robot
