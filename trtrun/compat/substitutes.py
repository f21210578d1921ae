"""What stands in for jetson-inference's named networks that are Caffe or UFF files."""

import re
from typing import Dict, Mapping, NamedTuple, Optional, Sequence


class Substitute(NamedTuple):
    network: str  # a name in trtrun's zoo
    labels: Sequence[str] = ()  # a detector's, as the program expects them
    ids: Mapping[int, int] = {}  # the program's id for each class that is kept


# COCO's categories by their own ids. A * marks one that the data set, and so YOLOX, leaves out.
_COCO = re.split(
    r",\s+",
    """*unlabeled, person, bicycle, car, motorcycle, airplane, bus, train, truck, boat,
    traffic light, fire hydrant, *street sign, stop sign, parking meter, bench, bird, cat, dog,
    horse, sheep, cow, elephant, bear, zebra, giraffe, *hat, backpack, umbrella, *shoe,
    *eye glasses, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, bottle, *plate, wine glass, cup, fork,
    knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
    cake, chair, couch, potted plant, bed, *mirror, dining table, *window, *desk, toilet, *door, tv,
    laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator,
    *blender, book, clock, vase, scissors, teddy bear, hair drier, toothbrush""",
)
_YOLOX = [name for name in _COCO if not name.startswith("*")]


def _from_yolox(**classes: str) -> Substitute:
    """Each keyword is a label, and its value lists the classes of YOLOX that count as it."""
    ids = {
        _YOLOX.index(name): number
        for number, names in enumerate(classes.values())
        for name in names.split()
    }
    return Substitute("yolox-nano", list(classes), ids)


_SSD = Substitute(
    "yolox-nano", [name.lstrip("*") for name in _COCO], dict(enumerate(map(_COCO.index, _YOLOX)))
)

# The keys match a name in lower case, without its - and _.
DETECTORS = {
    r"ssd(mobilenet(v[12])?|inception(v2)?)(coco)?": _SSD,
    r"pednet|ped100": _from_yolox(person="person"),
    r"multiped(500)?": _from_yolox(person="person", luggage="backpack handbag suitcase"),
    r"facenet(120)?|face120": Substitute("yunet", ["face"], {0: 0}),
    **{f"coco{x}": _from_yolox(**{x: x}) for x in ("airplane", "bottle", "chair", "dog")},
}
CLASSIFIERS = {
    r"alexnet|googlenet|resnet(18|50|101|152)|vgg1[69]|inceptionv4": Substitute("resnet-18")
}


def find_substitute(name: str, table: Dict[str, Substitute]) -> Optional[Substitute]:
    plain = re.sub("[-_]", "", name.lower())
    return next((each for names, each in table.items() if re.fullmatch(names, plain)), None)
