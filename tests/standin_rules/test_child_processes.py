"""A child process gets its parent's stand-in."""

import signal
import subprocess
import sys

from tests.standin_rules.common import DOUBLE


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd="/", stdout=subprocess.PIPE)


def test_load_the_stand_in_lazily_and_report_violations(start):
    standin = start("8.4").standin
    child = python(
        "import sys; print('numpy' in sys.modules)\n"
        "import pycuda.driver as cuda, tensorrt; print(tensorrt.__version__)\n"
        "cuda.init(); cuda.Device(0).retain_primary_context().push()"
    )
    assert child.stdout.split() == [b"False", b"8.4.1.5"]
    assert "still pushed" in standin.violations.pop()


def test_a_killed_build_is_counted(start):
    standin = start("8.2", build_killed="libraries").standin
    child = python(
        "import tensorrt as trt\n"
        "builder = trt.Builder(trt.Logger()); network = builder.create_network(1)\n"
        f"trt.OnnxParser(network, trt.Logger()).parse({DOUBLE!r})\n"
        "network.get_input(0).shape = (1, 2)\n"
        "for tactics in 0, 7:\n"
        "    config = builder.create_builder_config(); config.set_tactic_sources(tactics)\n"
        "    print(bool(builder.build_serialized_network(network, config)), flush=True)"
    )
    assert (child.returncode, child.stdout) == (-signal.SIGKILL, b"True\n")
    assert [len(build["tactic_sources"]) for build in standin.builds] == [0, 3]
