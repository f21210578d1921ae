import json
import random
import re

import pytest

from tests.conftest import ROOT
from trtrun.errors import Error, ShapeError
from trtrun.profiles import Profile, Range
from trtrun.shapes import limits
from trtrun.shapes.grammar import expand_wildcards, format_spec, parse_spec
from trtrun.shapes.profile_file import read_profiles, write_profiles

NAMES = [
    "x",
    "X",
    "input:0",
    "onnx::Add_1",
    "a/b.c",
    "1650",
    "a,b",
    " pad ",
    "k=v",
    "\u56fe",
    "min",
]

FROZEN = ROOT / "tests" / "frozen"
VERSION_1 = (FROZEN / "profiles-1-written.json").read_text()
EXPECTED = [
    Profile({"Data": [(1, 3, 8, 8)] * 3}),
    Profile({"Data": ((1, 3, 4, 4), (1, 3, 8, 8), (2, 3, 9, 9))}, {"k": [(-1,)] * 3}),
]


def random_ranges(rng, least=0):
    def one():
        sizes = (least, 1, 2, 3, 31)
        axes = [sorted(rng.choice(sizes) for _ in range(3)) for _ in range(rng.randrange(6))]
        return Range(*(tuple(axis[corner] for axis in axes) for corner in range(3)))

    return {name: one() for name in rng.sample(NAMES, rng.randint(1, 4))}


def exact(*dims):
    return Range(dims, dims, dims)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("data:1..8x3", {"data": Range((1, 3), (8, 3), (8, 3))}),
        ("data:1..4..8x3", {"data": Range((1, 3), (4, 3), (8, 3))}),
        ("input:0:1x3", {"input:0": exact(1, 3)}),
        ("'input:0':1x3,b:2", {"input:0": exact(1, 3), "b": exact(2)}),
        ("a:scalar,b:", {"a": exact(), "b": exact()}),
        (" a = 1 X 3\u00d74 , b:2", {"a": exact(1, 3, 4), "b": exact(2)}),
        ("1x3", {"": exact(1, 3)}),
    ],
)
def test_the_grammar(text, expected):
    assert parse_spec(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a:1x3,", "comma is left over"),
        ("a:1,3,224,224", "comma in a shape"),
        ("a:[1,3,224,224]", "comma in a shape"),
        ("1,3", "comma in a shape"),
        ("a:1,a:2", "names 'a' twice"),
        ("a:1xx3", "'' is no size"),
        ("a:1.5x3", "'1.5' is no size"),
        ("a:1-8x3", "'1-8' is no size"),
        ("a:1..2..3..4", "is no size"),
        ("a:?x3", "'?' is no size"),
        ("'a:1x3", "unmatched quote"),
        pytest.param("a:" + "9" * 5000, "is no size", id="digits"),
        pytest.param("a:" + "1x" * 10**6, "the limit is 65536", id="length"),
    ],
)
def test_what_the_grammar_refuses(text, message):
    with pytest.raises(ShapeError, match=re.escape(message)):
        parse_spec(text)


def test_an_exact_name_beats_a_wildcard():
    ranges = parse_spec("past.*.key:1,past.1.key:2,no*:3")
    expanded = expand_wildcards(ranges, ["past.0.key", "past.1.key", "pastx0.key"])
    assert expanded == {"past.0.key": exact(1), "past.1.key": exact(2), "no*": exact(3)}


def test_any_ranges_survive_the_grammar():
    for seed in range(500):
        ranges = random_ranges(random.Random(seed))
        assert parse_spec(format_spec(ranges)) == ranges, seed


def test_any_profiles_survive_their_file_in_any_encoding(tmp_path):
    path = tmp_path / "profiles.json"
    for seed in range(60):
        rng = random.Random(seed)
        profiles = [
            Profile(random_ranges(rng), rng.choice([None, random_ranges(rng, -1)]))
            for _ in range(rng.randint(1, 4))
        ]
        write_profiles(path, profiles)
        assert read_profiles(path) == profiles, seed
        text = json.dumps(json.loads(path.read_text()), ensure_ascii=False, indent=1)
        text = text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
        path.write_bytes(text.encode(encoding))
        assert read_profiles(path) == profiles, seed


def read(tmp_path, text):
    (tmp_path / "p.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_profiles(tmp_path / "p.json")


def test_version_1_is_read_and_written(tmp_path):
    assert read(tmp_path, VERSION_1) == EXPECTED
    write_profiles(tmp_path / "new.json", EXPECTED)
    assert (tmp_path / "new.json").read_text() == VERSION_1


def test_key_case_does_not_matter_but_the_case_of_a_name_does(tmp_path):
    keys = '"(format|version|profiles|shapes|values|min|opt|max)"'
    assert read(tmp_path, re.sub(keys, lambda key: key.group().upper(), VERSION_1)) == EXPECTED
    assert read(tmp_path, VERSION_1.replace("Data", "data")) != EXPECTED


def test_every_way_to_type_version_1_is_read():
    rows = ((1, 3), (2, 3), (4, 3))
    assert read_profiles(FROZEN / "profiles-1-typed.json") == [
        Profile({"text": rows, "lists": rows, "gain": [()] * 3}),
        Profile({"caf\xe9:0": rows}, {"k": (1, 8, 8)}),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade trtrun"),
        ('"version": 1,', "", '"version": null'),
        ("trtrun-profiles", "trtrun-traffic", "'trtrun tune' turns it into one"),
        ('"max"', '"maximum"', 'profile 1 of .*the key "maximum"'),
        ('"opt": [1, 3, 8, 8], ', "", 'has no "opt"'),
        ('"opt"', '"MIN"', 'the key "min" twice'),
        ('"opt"', '"min"', '"min" appears twice'),
        ("[1, 3, 4, 4]", "[-1, 3, 4, 4]", "profile 1 of .*never -1"),
        ("[1, 3, 4, 4]", "[2, 3, 4, 4]", "min is above opt"),
        ("[1, 3, 4, 4]", "[1, 3, NaN, 4]", "whole numbers"),
        ("[2, 3, 9, 9]", "[2, 3, 99999, 99999]", "more elements than fit"),
        ("[1, 3, 8, 8]}}", "[null, 3]}}", r"json: input 'Data' is \[None, 3\]"),
        ("[1, 3, 4, 4]", "[1, 3, 4.5, 4]", "whole numbers"),
        ('"version": 1,', '"version": 1, // mine', "line 3 .* at '// mine'"),
        ("[-1]}}", "[-1]}},", "line [67] column"),
        pytest.param("[-1]", "[" * 100000, "not a valid JSON", id="nesting"),
        pytest.param('"profiles": [', '"profiles": [' + "{}," * 2000, "limit is 1024", id="count"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, old, new, message):
    with pytest.raises(Error, match=message):
        read(tmp_path, VERSION_1.replace(old, new))


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(Error, match=r"limit for a profiles file, 16\.0 MiB"):
        read(tmp_path, b" " * (limits.MAX_FILE_BYTES + 1))
    with pytest.raises(Error, match="Save it as UTF-8"):
        read(tmp_path, VERSION_1.replace("Data", "caf\xe9").encode("latin-1"))
    with pytest.raises(Error, match="No such file"):
        read_profiles(tmp_path / "absent.json")
