"""NVRTC and the driver's module calls. The real .cu source is compiled with g++, and run."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import tempfile

from tests.standins.libcuda import Library, store
from tests.standins.status import CudaError

SHIM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "kernel_shim.h")
FLAGS = [
    *("-std=c++11", "-O2", "-shared", "-fPIC", "-ffp-contract=off", "-fsanitize=kernel-address"),
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]
INVALID_IMAGE, NO_BINARY_FOR_GPU, NOT_FOUND, COMPILATION_FAILED = 200, 209, 500, 6
MARK = b"stand-in code for "

# What each CUDA's NVRTC compiles for, by the driver version that brings it.
ARCHITECTURES = {10000: (53, 62, 72), 11000: (53, 62, 72, 87), 13000: (75, 87, 90, 110)}


def host_library(source):
    """Compile, once for each text. Raises `ValueError` with the compiler's messages."""
    kernels = re.findall(r"__global__ void (\w+)", source)
    with open(SHIM) as file:
        text = "\n".join([file.read(), source, *(f"EXPORT({name})" for name in kernels)])
    digest = hashlib.sha256((text + str(FLAGS)).encode()).hexdigest()[:24]
    path = os.path.join(tempfile.gettempdir(), f"trtrun-standin-kernels-{os.getuid()}-{digest}.so")
    if not os.path.exists(path):
        if not shutil.which("g++"):
            raise ValueError("the stand-in for NVRTC needs g++")
        with tempfile.TemporaryDirectory() as folder:
            built = os.path.join(folder, "kernels.so")
            command = ["g++", *FLAGS, "-x", "c++", "-", "-o", built]
            done = subprocess.run(command, input=text.encode(), stderr=subprocess.PIPE)
            if done.returncode:
                raise ValueError(done.stderr.decode("ascii", "replace"))
            os.replace(built, path)
    return ctypes.CDLL(path)


def make_nvrtc(standin):
    cuda, programs = standin.release.cuda, {}
    known = ARCHITECTURES[max(version for version in ARCHITECTURES if version <= cuda)]

    def version(major, minor):
        store(major, cuda // 1000, ctypes.c_int)
        store(minor, cuda % 1000 // 10, ctypes.c_int)

    def create(out, source, name, header_count, headers, header_names):
        handle = standin.gpu.new_handle()
        programs[handle] = {"source": ctypes.string_at(source), "ProgramLog": b""}
        store(out, handle)

    def compile_program(handle, count, options):
        program, words = (
            programs[handle],
            b" ".join((ctypes.c_char_p * count).from_address(options)),
        )
        kind, number = re.search(rb"--gpu-architecture=(sm|compute)_(\d+)", words).groups()
        try:
            if int(number) not in known or (kind == b"sm" and cuda < 11010):
                raise ValueError("invalid value for --gpu-architecture")
            if re.search(rb"^\s*#include", program["source"], re.MULTILINE):
                raise ValueError("cannot open source file: no directories in search list")
            host_library(program["source"].decode())
        except ValueError as error:
            program["ProgramLog"] = str(error).encode()
            return COMPILATION_FAILED
        code = MARK + kind + b" " + number + b"\n" + program["source"]
        program.update(PTX=code, CUBIN=code if kind == b"sm" else b"")
        return 0

    def destroy(pointer):
        del programs[ctypes.c_void_p.from_address(pointer).value]

    def add_getters(part):
        def size(handle, out):
            store(out, len(programs[handle][part]) + 1, ctypes.c_size_t)

        def read(handle, out):
            ctypes.memmove(out, programs[handle][part], len(programs[handle][part]) + 1)

        library.add(f"nvrtcGet{part}Size", "pp", size)
        library.add(f"nvrtcGet{part}", "pp", read)

    def list_architectures(out):
        (ctypes.c_int * len(known)).from_address(out)[:] = known

    library = Library(standin)
    library.add("nvrtcVersion", "pp", version)
    library.add("nvrtcCreateProgram", "pppipp", create)
    library.add("nvrtcCompileProgram", "pip", compile_program)
    library.add("nvrtcDestroyProgram", "p", destroy)
    add_getters("ProgramLog")
    add_getters("PTX")
    if cuda >= 11020:
        add_getters("CUBIN")
        library.add("nvrtcGetNumSupportedArchs", "p", lambda n: store(n, len(known), ctypes.c_int))
        library.add("nvrtcGetSupportedArchs", "p", list_architectures)
    return library


class Modules:
    """`loaded` holds the modules that are alive. Launches are counted as "kernel NAME"."""

    def __init__(self, standin):
        self._standin, self._gpu = standin, standin.gpu
        self.loaded, self._functions = {}, {}

    def load(self, out, image):
        self._gpu.require_context("cuModuleLoadData")
        data = ctypes.string_at(image)
        if data.startswith(b"\x50\xed\x55\xba"):  # a fatbin: its code follows a 16-byte header
            data = ctypes.string_at(image + 16)
        if not data.startswith(MARK):
            raise CudaError(INVALID_IMAGE)
        target, source = data[len(MARK) :].decode().split("\n", 1)
        kind, number = target.split()
        major, minor = self._standin.options["sm"]
        if int(number) > 10 * major + minor or (kind == "sm" and int(number) // 10 != major):
            raise CudaError(NO_BINARY_FOR_GPU)
        handle = self._gpu.new_handle()
        self.loaded[handle] = host_library(source)
        store(out, handle)

    def unload(self, module):
        self._gpu.require_context("cuModuleUnload")
        if self.loaded.pop(module, None) is None:
            self._standin.violate("cuModuleUnload of a module that is not loaded")

    def find(self, out, module, name):
        name = ctypes.string_at(name).decode()
        if not hasattr(self.loaded[module], f"launch_{name}"):
            raise CudaError(NOT_FOUND)
        handle = self._gpu.new_handle()
        self._functions[handle] = module, name
        store(out, handle)

    def launch(
        self, function, blocks, rows, depth, threads, y, z, shared, stream, arguments, extra
    ):
        module, name = self._functions[function]
        if module not in self.loaded:
            self._standin.violate(f"kernel {name} was launched after its module was unloaded")
        if not (blocks > 0 and 0 < rows <= 65535 and 0 < threads <= 1024 and depth == y == z == 1):
            raise CudaError(1)
        library = self.loaded[module]
        size = getattr(library, f"size_of_{name}")()
        job = ctypes.string_at(ctypes.c_void_p.from_address(arguments).value, size)
        # The kernel may touch the allocations that its argument points into, and nothing else.
        words = [int.from_bytes(job[at : at + 8], "little") for at in range(0, size, 8)]
        held = [self._gpu.heap.holding(word) for word in words]
        buffers = sorted({(a.address, a.nbytes) for a in held if a and not a.freed})
        edges = [edge for start, nbytes in buffers for edge in (start, start + nbytes)]
        start = getattr(library, f"launch_{name}")
        start.restype = ctypes.c_size_t

        def run():
            dims = (ctypes.c_uint * 3)(blocks, rows, threads)
            fault = start(job, dims, (ctypes.c_size_t * len(edges))(*edges), len(buffers))
            if fault:
                address = fault - (1 << 63)
                self._standin.violate(
                    f"kernel {name} touched {address:#x}: unaligned or not its own"
                )

        self._standin.count(f"kernel {name}")
        self._gpu.queue(stream, run, buffers)


def register(standin):
    modules = standin.kernel_modules = Modules(standin)
    standin.libcuda.add("cuModuleLoadData", "pp", modules.load)
    standin.libcuda.add("cuModuleUnload", "p", modules.unload)
    standin.libcuda.add("cuModuleGetFunction", "ppp", modules.find)
    standin.libcuda.add("cuLaunchKernel", "piiiiiiippp", modules.launch)
    standin.libraries["libnvrtc"] = make_nvrtc(standin)
