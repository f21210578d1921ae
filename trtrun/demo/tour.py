"""One Engine classifies a photo at several sizes in turn."""

import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.demo import photo
from trtrun.engine import Engine
from trtrun.profiles import Profile, Shape, format_shape
from trtrun.support.downloads import DownloadError
from trtrun.vision.zoo import resnet
from trtrun.vision.zoo.resnet_graph import INPUT, OUTPUT

_DECLARED = [(1, 3, 224, 224), (1, 3, 256, 320)]
_RANGE = Profile({INPUT: ((1, 3, 160, 160), (1, 3, 288, 288), (1, 3, 384, 384))})
_SHAPES = [*_DECLARED, (1, 3, 320, 256)]
_ROUNDS = 4
_TOP = 3

_OWN_MODEL = """The demo's model cannot be fetched, but a model of your own needs no network:

    trtrun inspect model.onnx

    import trtrun
    engine = trtrun.Engine("model.onnx", shapes=[(1, 3, 224, 224), (1, 3, 256, 320)])
    outputs = engine.infer(array)"""


class Call(NamedTuple):
    shape: Shape
    profile: int
    context: Optional[int]  # None for the spare
    milliseconds: float
    classes: List[Tuple[str, float]]  # names and probabilities, the likeliest first


class Tour(NamedTuple):
    model: Path
    photo: Path
    backend: str
    description: str
    profiles: List[str]
    calls: List[Call]

    def as_dict(self) -> Dict[str, Any]:
        calls = [
            dict(call._asdict(), classes=[{"label": n, "score": p} for n, p in call.classes])
            for call in self.calls
        ]
        return dict(self._asdict(), model=str(self.model), photo=str(self.photo), calls=calls)

    def __str__(self) -> str:
        lines = [
            f"Model:     {resnet.WEIGHTS.repository}, as {self.model}",
            f"Photo:     {self.photo}",
            f"Back end:  {self.description}",
            *(f"Profile {index}: {profile}" for index, profile in enumerate(self.profiles)),
            "",
            "shape        profile  context        ms  classes",
        ]
        for shape, profile, context, milliseconds, classes in self.calls:
            names = ", ".join(f"{name} {score:.0%}" for name, score in classes)
            where = f"{profile:>7}  {'spare' if context is None else context:>7}"
            lines.append(f"{format_shape(shape):<12} {where}  {milliseconds:8.2f}  {names}")
        lines += [
            "",
            "A declared shape has a profile and a context of its own. Any other shape in the range",
            "runs on the spare context, and gets its own by recurring.",
        ]
        return "\n".join(lines)


def run(image: np.ndarray, photo_path: Path, backend: str = "auto") -> Tour:
    try:
        model = resnet.fetch_model()
        labels = resnet.fetch_labels().read_text(encoding="utf-8").splitlines()
    except DownloadError as error:
        raise DownloadError(f"{error}\n\n{_OWN_MODEL}") from error
    tensors = [photo.to_tensor(image, *shape[2:]) for shape in _SHAPES]
    with Engine(model, shapes=_DECLARED, profiles=[_RANGE], backend=backend) as engine:
        calls = []
        for _ in range(_ROUNDS):
            engine.warmup()
            calls += [_classify(engine, tensor, labels) for tensor in tensors]
        profiles = [str(profile) for profile in engine.profiles]
        return Tour(model, photo_path, engine.backend, engine.description, profiles, calls)


def _classify(engine: Engine, tensor: np.ndarray, labels: List[str]) -> Call:
    start = time.perf_counter()
    logits = engine.infer(tensor)[OUTPUT][0]
    milliseconds = (time.perf_counter() - start) * 1000
    odds = np.exp(logits - logits.max())
    classes = [
        (labels[index], float(odds[index] / odds.sum())) for index in (-odds).argsort()[:_TOP]
    ]
    last = engine.stats().last_call
    assert last is not None
    return Call(tensor.shape, last.profile, last.context, milliseconds, classes)
