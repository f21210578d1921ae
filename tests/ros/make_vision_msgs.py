"""Compiles a `vision_msgs` package from the definitions below, with ROS 2's own generators.

    make_vision_msgs.py LAYOUT FOLDER

It runs in the Python that has rclpy. FOLDER then goes on PYTHONPATH and LD_LIBRARY_PATH. The
definitions have the fields of vision_msgs 2.0 (foxy) and 4.1 (humble), which have no wheels.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
from rosidl_adapter.cli import TranslateMsgToIDL
from rosidl_generator_c.cli import GenerateC
from rosidl_generator_py.cli import GeneratePython
from rosidl_generator_type_description.cli import HashTypeDescription
from rosidl_typesupport_c.cli import GenerateCTypesupport
from rosidl_typesupport_fastrtps_c.cli import GenerateFastRTPSCTypesupport
from rosidl_typesupport_introspection_c.cli import GenerateIntrospectionCTypesupport

HEADER, POSE = "std_msgs/Header header", "geometry_msgs/PoseWithCovariance pose"
SIZE, SOURCE = "float64 size_x; float64 size_y", "sensor_msgs/Image source_img"
OBJECT = f"{HEADER}; ObjectHypothesisWithPose[] results; BoundingBox2D bbox"
LAYOUTS = {
    "foxy": {
        "ObjectHypothesis": "string id; float64 score",
        "ObjectHypothesisWithPose": f"string id; float64 score; {POSE}",
        "BoundingBox2D": f"geometry_msgs/Pose2D center; {SIZE}",
        "Detection2D": f"{OBJECT}; {SOURCE}; bool is_tracking; string tracking_id",
        "Detection2DArray": f"{HEADER}; Detection2D[] detections",
        "Classification2D": f"{HEADER}; ObjectHypothesis[] results; {SOURCE}",
    },
    "humble": {
        "ObjectHypothesis": "string class_id; float64 score",
        "ObjectHypothesisWithPose": f"ObjectHypothesis hypothesis; {POSE}",
        "Point2D": "float64 x; float64 y",
        "Pose2D": "Point2D position; float64 theta",
        "BoundingBox2D": f"Pose2D center; {SIZE}",
        "Detection2D": f"{OBJECT}; string id",
        "Detection2DArray": f"{HEADER}; Detection2D[] detections",
        "Classification": f"{HEADER}; ObjectHypothesis[] results",
        "VisionClass": "uint16 class_id; string class_name",
        "LabelInfo": f"{HEADER}; VisionClass[] class_map; float32 threshold",
    },
}
PREFIX, NAME = Path(sys.prefix), "vision_msgs"
USED = ["builtin_interfaces", "std_msgs", "geometry_msgs", "sensor_msgs"]
SUPPORTS = ["rosidl_typesupport_fastrtps_c", "rosidl_typesupport_introspection_c"]


def generate(definitions, package):
    (package / "msg").mkdir(parents=True)
    for name, fields in definitions.items():
        (package / "msg" / f"{name}.msg").write_text(fields.replace("; ", "\n"))
    used = [PREFIX / "share" / name for name in USED]
    files = [f"{package}:msg/{name}.msg" for name in definitions]
    files = TranslateMsgToIDL("idl").translate(NAME, files, used, package)
    arguments = NAME, files, used, package
    hashes = HashTypeDescription("hash").generate_type_hashes(*arguments)
    GenerateC("c").generate(*arguments, hashes)
    GenerateFastRTPSCTypesupport("fastrtps").generate(*arguments)
    GenerateIntrospectionCTypesupport("introspection").generate(*arguments)
    GenerateCTypesupport("c", typesupport_implementations=SUPPORTS).generate(*arguments)
    GeneratePython("py", typesupport_implementations=["rosidl_typesupport_c"]).generate(*arguments)


def compile_module(package):
    """Sources are joined, so that each header is read once. Descriptions' static names collide."""
    descriptions = sorted(package.rglob("*__description.c"))
    units = [package.parent / f"all.{suffix}" for suffix in ("c", "cpp")]
    for unit in units:
        sources = sorted(set(package.rglob(f"*{unit.suffix}")) - set(descriptions))
        unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    includes = [package.parent, np.get_include(), sysconfig.get_path("include")]
    includes += [PREFIX / "include", *(PREFIX / "include").iterdir()]
    kinds = ["rosidl_generator_c", "rosidl_generator_py", *SUPPORTS]
    libraries = [f"{name}__{kind}" for name in USED for kind in kinds]
    libraries += [*SUPPORTS, "rosidl_typesupport_c", "rosidl_runtime_c", "fastcdr", "stdc++"]
    command = ["gcc", "-shared", "-fPIC", "-w", *units, *descriptions, f"-L{PREFIX / 'lib'}"]
    command += [f"-I{folder}" for folder in includes] + [f"-l{name}" for name in libraries]
    module = package / f"{NAME}_s__rosidl_typesupport_c.so"
    subprocess.run([*command, "-o", module], check=True)
    for support in SUPPORTS:  # ROS opens each by this name
        (package.parent / f"lib{NAME}__{support}.so").symlink_to(module)


layout, folder = sys.argv[1:]
generate(LAYOUTS[layout], Path(folder) / NAME)
compile_module(Path(folder) / NAME)
