"""Kept to what Ubuntu 18.04's pip 9 and setuptools 39 understand: JetPack 4 ships those."""

import re
from pathlib import Path

from setuptools import Extension, find_packages, setup

INIT = (Path(__file__).resolve().parent / "trtrun" / "__init__.py").read_text(encoding="utf-8")

# imageio is never imported: it brings the demo's photo, which its later releases leave out.
DEMO = ["tqdm", "imageio<2.16"]
# Later releases have no wheel for Python 3.6, and would be compiled.
ONNX = ['onnx<1.12; python_version<"3.7"', 'onnx; python_version>="3.7"']
OPENCV = ['opencv-python<4.7; python_version<"3.7"', 'opencv-python; python_version>="3.7"']
# On ARM, 1.19 to 1.26 abort while some cores are off, as in a Jetson's low power modes.
SOUND_ON_ARM = ",".join(f"!=1.{minor}.*" for minor in range(19, 27))
OFF_ARM = 'onnxruntime; platform_machine!="aarch64"'
CPU = [OFF_ARM, f'onnxruntime{SOUND_ON_ARM}; platform_machine=="aarch64"']
TEST = [
    *ONNX,
    *CPU,
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    'matplotlib; python_version>="3.7"',
]
KERNELS = ["kernels/*.cu", "kernels/*.cuh", "kernels/prebuilt/*.fatbin"]
# Optional: without a C compiler or Python's headers, NumPy does the copying.
COPIER = Extension(
    "trtrun.cuda._copier",
    [f"trtrun/cuda/copier/{name}.c" for name in ("module", "crew", "gather")],
    depends=["trtrun/cuda/copier/copier.h"],
    extra_compile_args=["-std=gnu11", "-O2", "-funroll-loops", "-pthread"],
    extra_link_args=["-pthread"],
    optional=True,
)

setup(
    name="trtrun",
    version=re.search(r'^__version__ = "(.+)"', INIT, re.MULTILINE).group(1),
    description="Run ONNX models with dynamic shapes on TensorRT, on any NVIDIA Jetson",
    author="The trtrun authors",
    license="MIT",
    python_requires=">=3.6",
    packages=find_packages(include=["trtrun", "trtrun.*"]),
    package_data={
        "trtrun": ["py.typed"],
        "trtrun.cuda": ["copier/*"],
        "trtrun.vision.gpu": KERNELS,
    },
    ext_modules=[COPIER],
    zip_safe=False,
    entry_points={"console_scripts": ["trtrun = trtrun.cli.main:main"]},
    install_requires=[
        # 1.13.3 is JetPack 4's own. The 1.19.5 wheel dies of an illegal instruction on a Jetson.
        'numpy>=1.13.3,<1.19.5; python_version<"3.7"',
        'numpy>=1.13.3,!=1.19.5; python_version>="3.7"',
        "pillow>=8.3.2",
        "charset-normalizer>=2.0.12",
        "pyyaml",
    ],
    # TensorRT comes from JetPack. Only `opencv` and `rtx` can hide a JetPack module.
    extras_require={
        "pycuda": ['pycuda<2022.2; python_version<"3.8"', 'pycuda; python_version>="3.8"'],
        "cuda-python": ["cuda-python"],
        "rtx": ["tensorrt-rtx-cu13==1.4.0.76", "cuda-python==13.*", "nvidia-ml-py"],
        "cpu": CPU,
        "onnx": ONNX,
        "bench": ["matplotlib", 'nvidia-ml-py; platform_machine!="aarch64"'],
        "opencv": OPENCV,
        "demo": [*DEMO, OFF_ARM],
        "test": DEMO + TEST,
    },
    classifiers=[
        "Environment :: GPU :: NVIDIA CUDA",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
    ],
)
