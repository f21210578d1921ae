import random

import pytest

from trtrun.errors import InputError
from trtrun.profiles import volume
from trtrun.shapes.traffic import CAPACITY, Traffic, read_traffic
from trtrun.shapes.tuning import tune

VERSION_1 = """{
  "format": "trtrun-traffic",
  "version": 1,
  "shared_bytes": 500,
  "traffic": [
    {"calls": 90, "shapes": {"x": [1, 8], "k": [1]}, "values": {"k": [3]}, "context_bytes": 1000},
    {"calls": 6, "shapes": {"x": [1, 4], "k": [1]}, "values": {"k": [2]}},
    {"calls": 4, "shapes": {"x": {"min": [1, 2], "opt": [2, 9], "max": [2, 9]}, "k": [1]}, \
"values": {"k": [2]}}
  ]
}
"""


def traffic_of(calls, costs=None):
    traffic = Traffic(["x"])
    traffic.calls = {(shape,): count for shape, count in calls.items()}
    traffic.context_bytes = {(shape,): cost for shape, cost in (costs or {}).items()}
    return traffic


def summary(choices):
    return [(str(choice.profile), choice.calls) for choice in choices]


def test_version_1_is_read_written_and_summed(tmp_path):
    path = tmp_path / "t.json"
    path.write_text(VERSION_1)
    traffic = read_traffic([path])
    assert traffic.calls == {((1, 8), (1,), (3,)): 90, ((1, 4), (1,), (2,)): 6}
    traffic.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == VERSION_1
    assert summary(tune(read_traffic([path, path]), 2)) == [
        ("x:1x8, k=3", 180),
        ("x:1..2x2..9, k=2..3", 20),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "t.json").write_bytes(VERSION_1.replace("\n", "\r\n").encode(encoding))
    assert list(read_traffic([tmp_path / "t.json"]).calls.values()) == [90, 6]


@pytest.mark.parametrize("path", [None, 3, "", "a\0", "no/such/folder/t.json"])
def test_a_path_that_cannot_be_saved_to_is_refused(path):
    with pytest.raises(InputError, match=r"takes a file name|cannot write"):
        traffic_of({(1,): 1}).save(path)


def test_costs_are_forgotten_with_their_shapes():
    traffic = traffic_of({(0,): 9}, {(0,): 5})
    for size in range(1, CAPACITY + 1):
        traffic.context_bytes[((size,),)] = 7
        traffic.count(((size,),))
    assert traffic.context_bytes == {((0,),): 5}


def test_records_of_different_models_or_of_no_calls_are_refused(tmp_path):
    traffic_of({(1, 2): 3}).save(tmp_path / "a.json")
    traffic_of({(1, 2, 3): 3}).save(tmp_path / "b.json")
    traffic_of({}).save(tmp_path / "none.json")
    with pytest.raises(InputError, match=r"row 0 of .*b\.json.*one model at a time"):
        read_traffic([tmp_path / "a.json", tmp_path / "b.json"])
    with pytest.raises(InputError, match="no calls are recorded"):
        read_traffic([tmp_path / "none.json"])


def test_memory_is_bounded_yet_no_call_and_no_late_favourite_is_lost():
    traffic, calls = Traffic(["x"]), 5 * CAPACITY
    for index in range(calls):
        traffic.count(((index // 3 if index < calls // 2 else index, 1),))
        if index >= calls * 0.9 and index % 16 == 0:
            traffic.count(((7, 7),))
        assert len(traffic.calls) <= CAPACITY
    total = traffic.merged([traffic])
    favourite = calls // 10 // 16
    assert sum(total.calls.values()) + total.other_calls == 2 * (calls + favourite)
    assert max(total.calls, key=total.calls.get) == ((7, 7),)
    assert str(tune(total, 1)[0].profile) == f"x:0..{calls - 1}x1..7"


def test_common_shapes_are_exact_and_a_range_takes_the_rest():
    traffic = traffic_of({(32, 64): 600, (64, 32): 300, (48, 48): 60, (16, 16): 39, (64, 64): 1})
    choices = tune(traffic, 3)
    assert summary(choices) == [("x:32x64", 600), ("x:64x32", 300), ("x:16..64x16..64", 100)]
    assert [choice.share for choice in choices] == [0.6, 0.3, 0.1]
    assert choices[2].profile.shapes["x"].opt == (48, 48)
    assert summary(tune(traffic, 8))[3:] == [("x:16x16", 39), ("x:16..64x16..64", 1)]


def test_no_range_is_made_when_every_shape_gets_a_context():
    assert summary(tune(traffic_of({(1,): 5, (2,): 4}), 2)) == [("x:1", 5), ("x:2", 4)]


def test_wide_and_tall_shapes_do_not_make_one_huge_range():
    traffic = traffic_of({(8, 4000): 3, (16, 3000): 2, (4000, 8): 3, (3000, 16): 2})
    assert summary(tune(traffic, 2)) == [("x:8..16x3000..4000", 5), ("x:3000..4000x8..16", 5)]
    assert summary(tune(traffic, 1)) == [("x:8..4000x8..4000", 10)]


def test_a_memory_limit_passes_over_what_does_not_fit():
    traffic = traffic_of({(90,): 50, (100,): 30, (10,): 19, (5,): 1}, {(90,): 900, (10,): 200})
    traffic.shared_bytes = 100
    choices = tune(traffic, memory_limit=2300)
    assert summary(choices) == [("x:90", 50), ("x:10", 19), ("x:5..100", 31)]
    assert [choice.context_bytes for choice in choices] == [900, 200, 1000]
    with pytest.raises(InputError, match=r"largest shape needs 1\.1 KiB"):
        tune(traffic, memory_limit=1099)
    with pytest.raises(InputError, match="does not say what a context costs"):
        tune(traffic_of({(1,): 1}), memory_limit=10**9)


def test_any_traffic_is_served_within_the_limits():
    for seed in range(200):
        rng = random.Random(seed)
        sizes = [32 * rng.randint(1, rng.choice([4, 200])) for _ in range(8)]
        shapes = [(rng.choice(sizes), rng.choice(sizes)) for _ in range(rng.randint(1, 40))]
        calls = {shape: int(rng.paretovariate(0.5)) for shape in shapes}
        real = {shape: 10**5 + 4 * volume(shape) for shape in calls}
        traffic = traffic_of(calls, {shape: real[shape] for shape in shapes[:3]})
        contexts = rng.randint(1, 10)
        limit = int(tune(traffic, 1)[0].context_bytes * rng.uniform(1, 5))
        choices = tune(traffic, contexts, limit)
        ranges = [choice.profile.shapes["x"] for choice in choices]
        assert len(choices) <= contexts, seed
        assert sum(choice.context_bytes for choice in choices) <= limit, seed
        assert sum(choice.calls for choice in choices) == sum(calls.values()), seed
        assert all(any(r.holds(shape) for r in ranges) for shape in calls), seed
        assert all(r.opt in calls and set(r.min + r.max) <= set(sizes) for r in ranges), seed
        for choice, r in zip(choices, ranges):
            assert choice.context_bytes >= real[r.opt], seed
