"""Today's code offers all that each release offered. tests/surface.py writes the records."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

RECORDS = sorted((ROOT / "tests" / "frozen").glob("surface-*.json"))


def is_optional(parameter):
    return "=" in parameter or parameter.startswith("*")


def keeps_calls(then, now):
    """Whether every call that fitted the parameters `then` fits `now`, with the same defaults."""
    offered = now.get("positional", []) + now.get("keywords", [])
    by_name = {parameter.partition("=")[0]: parameter for parameter in offered}
    old = then["positional"] + then["keywords"]
    if any("=" in parameter for parameter in old if parameter not in offered):
        return False
    names = [parameter.partition("=")[0] for parameter in old]
    order = [parameter.partition("=")[0] for parameter in now.get("positional", [])]
    return (
        order[: len(then["positional"])] == names[: len(then["positional"])]
        and set(names) <= set(by_name)
        and all(is_optional(text) for name, text in by_name.items() if name not in names)
    )


def losses(released, today):
    for name, then in released.items():
        now = today.get(name)
        if now is None:
            yield f"{name} is gone"
            continue
        if "positional" in then and not keeps_calls(then, now):
            yield f"{name} took {then['positional'] + then['keywords']}, but is now {now}"
        for fact in "members", "bases", "choices":
            if fact in now or fact != "choices":  # a flag without choices takes any value
                for lost in sorted(set(then.get(fact, ())) - set(now.get(fact, ()))):
                    yield f"{name} has lost {lost} from its {fact}"
        for fact in "fields", "nargs", "default":
            if fact in then and then[fact] != now.get(fact):
                yield f"{name} had {fact} {then[fact]!r}, but now has {now.get(fact)!r}"
        if now.get("required") and not then["required"]:
            yield f"{name} is now required"


def test_the_released_surface_is_still_there():
    assert RECORDS
    records = [json.loads(path.read_text("utf-8")) for path in RECORDS]
    names = {name for record in records for name in record if not set(name) & set(" (")}
    command = [sys.executable, str(ROOT / "tests" / "surface.py"), *names]
    printed = subprocess.check_output(command, env=dict(os.environ, PYTHONPATH=str(ROOT)))
    today = json.loads(printed.decode())
    found = [loss for record in records for loss in losses(record, today)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "positional, keywords, is_kept",
    [
        (["a", "b=1", "new=0"], ["newer=0", "c=2"], True),
        (["a=0", "b=1", "c=2"], [], True),
        (["a", "new=0", "b=1"], ["c=2"], False),
        (["a"], ["b=1", "c=2"], False),
        (["renamed", "b=1"], ["c=2"], False),
        (["a", "b"], ["c=2"], False),
        (["a", "b=1"], ["c=3"], False),
        (["a", "b=1"], ["**"], False),
        (["a", "b=1"], ["c=2", "new"], False),
    ],
)
def test_a_signature_may_only_grow(positional, keywords, is_kept):
    then = {"positional": ["a", "b=1"], "keywords": ["c=2"]}
    assert keeps_calls(then, {"positional": positional, "keywords": keywords}) == is_kept
