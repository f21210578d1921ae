"""Whatever a reader is given, it loads or raises a trtrun.Error."""

import collections
import json
import random

import pytest

from tests.onnx import graphs
from tests.onnx.graphs import node, value
from tests.onnx.rewriting.cases import CASES
from tests.onnx.rewriting.test_rewrites import draw
from tests.onnx.test_reader import FLOWS
from tests.shapes import test_grammar_and_files, test_traffic
from trtrun.errors import Error, ModelError
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.model import read_model
from trtrun.onnx.rewriting.rewriter import rewrite
from trtrun.onnx.wire import write_field
from trtrun.profiles import Profile
from trtrun.shapes.grammar import parse_spec
from trtrun.shapes.planning import choose_profiles
from trtrun.shapes.profile_file import read_profiles
from trtrun.shapes.traffic import read_traffic
from trtrun.shapes.tuning import tune

ROUNDS = 800
JUNK = [None, True, -1, 0, 2.5, 10**30, "", "x", "1..2", [], {}, [[]], [None], [0], {"min": 1}]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        byte = bytes([rng.choice([0, 1, 8, 10, 18, 0x80, 0xFF, rng.randrange(256)])])
        removed, added = rng.choice([(1, byte)] * 6 + [(0, byte), (3, b""), (len(data), b"")])
        data[at : at + removed] = added
    return bytes(data)


def mutate_json(rng, item):
    if not isinstance(item, (list, dict)) or not item or rng.random() < 0.1:
        return rng.choice(JUNK)
    item = item.copy()
    key = rng.choice(list(item) if isinstance(item, dict) else range(len(item)))
    if rng.random() < 0.1:
        del item[key]
    else:
        item[key] = mutate_json(rng, item[key])
    return item


def fuzz(attempt):
    outcomes = collections.Counter()
    for seed in range(ROUNDS):
        try:
            attempt(random.Random(seed))
            outcomes["loaded"] += 1
        except Error:
            outcomes["refused"] += 1
    assert outcomes["loaded"] >= 10
    assert outcomes["refused"] >= 10


def test_mutated_models(tmp_path):
    branching = FLOWS["late inside a branch"][0] + [node("Relu", "x", "one")]
    originals = [
        graphs.with_external_weights(tmp_path).read_bytes(),
        graphs.resize(),
        graphs.weighted("Conv", (1, 1, 1, 1), group=1),
        graphs.two_inputs("Concat", ["n", 2], ["n", 3], axis=1),
        graphs.encoded(branching, [value("x", ["n"])], [value("y", None, 0), value("x", None)]),
        graphs.encoded([node("Where", "x x x", "y")], [value("x", ["n"])], [value("y", None, 0)]),
    ]

    def attempt(rng):
        (tmp_path / "m.onnx").write_bytes(mutate_bytes(rng, rng.choice(originals)))
        model = read_model(tmp_path / "m.onnx")
        model.digest()
        prepare_for_parser(model, [], inline_weights=True)
        prepare_for_parser(model, choose_profiles(model, max_batch=rng.choice([None, 2])))

    fuzz(attempt)


def test_mutated_models_that_need_rewrites():
    originals = [draw(case).model(case.opset) for case in CASES]

    def attempt(rng):
        model = read_model(mutate_bytes(rng, rng.choice(originals)))
        rewrite(model, [], rng.choice([(8, 0), (8, 5)])).result()

    fuzz(attempt)


def test_every_truncation_of_a_model_is_refused():
    data = graphs.resize()
    for length in range(len(data)):
        with pytest.raises(ModelError):
            read_model(data[:length])


def test_graphs_nested_without_end():
    graph = b""
    for _ in range(2000):
        graph = write_field(1, write_field(5, write_field(6, graph)))
    with pytest.raises(ModelError, match="nested more than"):
        read_model(write_field(1, 2) + write_field(7, graph))


@pytest.mark.parametrize(
    ("text", "load"),
    [
        (test_grammar_and_files.VERSION_1, read_profiles),
        (test_traffic.VERSION_1, lambda path: tune(read_traffic([path]), 3, 10**6)),
    ],
    ids=["profiles", "traffic"],
)
def test_mutated_files(tmp_path, text, load):
    def attempt(rng):
        restructured = json.dumps(mutate_json(rng, json.loads(text))).encode()
        data = restructured if rng.random() < 0.7 else mutate_bytes(rng, text.encode())
        (tmp_path / "f.json").write_bytes(data)
        load(tmp_path / "f.json")

    fuzz(attempt)


def test_random_text_as_a_shape():
    words = ["a", ":", ":", "x", "1", "8", "..", ",", "'", "-", "*", " ", "=", "scalar", "\u0663"]
    fuzz(lambda rng: Profile(parse_spec("".join(rng.choices(words, k=rng.randrange(8))))))
