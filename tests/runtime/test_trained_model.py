import numpy as np
import pytest

import trtrun
from tests.models import assert_matches

SIZES = [(513, 513), (256, 512), (512, 256)]
RANGE = trtrun.Profile({"input": ((1, 3, 128, 128), (1, 3, 513, 513), (1, 3, 640, 640))})


@pytest.mark.slow_build
def test_deeplab_on_photos(open_engine, shared):
    cv2 = pytest.importorskip("cv2")
    folder = shared / "models"
    model = folder / "deeplabv3_voc.onnx"
    labels = (folder / "voc_labels.txt").read_text().split()
    engine = open_engine(model, shapes=[(1, 3, *size) for size in SIZES], profiles=[RANGE])

    def segment(photo, size):
        image = cv2.resize(cv2.imread(str(folder / photo)), size[::-1])[:, :, ::-1]
        x = (image.transpose(2, 0, 1)[None].astype(np.float32) - 128) / 128
        outputs = engine.infer(x)
        assert_matches(outputs, model, x, tolerance=1e-2)
        return outputs["logits"].argmax(axis=1)

    assert np.mean(segment("astronaut.jpg", SIZES[0]) == labels.index("person")) > 0.35
    for size in (*SIZES[1:], (384, 384), SIZES[1]):
        segment("chelsea.jpg", size)
    assert np.mean(segment("chelsea.jpg", SIZES[0]) == labels.index("cat")) > 0.7
    assert (engine.stats().contexts, engine.stats().hits) == (4, 2)
