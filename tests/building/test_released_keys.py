"""A plan that the released version cached is still found. Never change these names."""

import numpy as np
import pytest

import trtrun

# y = Relu(x), where x is Nx4. As bytes, since each release of onnx writes a model differently.
MODEL = (
    b'\x08\x07:@\n\x12\n\x01x\x12\x01y\x1a\x04relu"\x04Relu'
    b"Z\x14\n\x01x\x12\x0f\n\r\x08\x01\x12\t\n\x03\x12\x01N\n\x02\x08\x04"
    b"b\x14\n\x01y\x12\x0f\n\r\x08\x01\x12\t\n\x03\x12\x01N\n\x02\x08\x04B\x02\x10\x0b"
)
# Some are not in the form that the key holds, so their reading counts too.
MANY_OPTIONS = {
    "shapes": [(2, 4)],
    "max_batch": 4,
    "streams": 2,
    "precision": " INT8",
    "keep_fp32": "Relu",
    "tf32": False,
    "calibration": [np.ones((2, 4), np.float32)],
    "workspace": "32MiB",
    "tactic_sources": "-cudnn",
    "dla_core": np.int64(1),
}


@pytest.mark.parametrize(
    "options, name",
    [
        ({}, "plan-8c2e51a9ec5abf703a3b95cf37354db6.trtrun"),
        (MANY_OPTIONS, "plan-5887947dfa598d5fab700a7912622d95.trtrun"),
    ],
    ids=["defaults", "many options"],
)
def test_a_plan_keeps_its_name_in_the_cache(use_standin, jobs, cache_folder, options, name):
    use_standin("8.2", dla_cores=2)
    trtrun.build(MODEL, **options)
    assert [path.name for path in cache_folder.glob("plan-*")] == [name]
