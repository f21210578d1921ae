"""The policy's decisions, on plain numbers: no plan, no device and no pool."""

from types import SimpleNamespace

import pytest

from trtrun.errors import OverLimitError
from trtrun.runtime.policy import Account, Policy, ProfileSlot, ShapeRecord

RANGE = [0]  # the profiles that hold every shape here


def policy(
    declared=(), copies=(0, 1, 2), shares=True, contexts=10, memory=None, scratch=0, reloads=0
):
    made = Policy(declared, [copies], [True], shares, contexts, memory, scratch)
    made.reloads = reloads
    return made


def account(key, last_used=0, nbytes=100, copy=0, excess=0, reload=False):
    context = SimpleNamespace(nbytes=nbytes, excess_bytes=excess, is_oversized=excess > 0)
    made = Account(context, ProfileSlot(0, copy, reload), key)
    made.last_used = last_used
    return made


def spare(**options):
    return account(None, **options)


def missed(times, nbytes=100):
    record = ShapeRecord()
    record.misses.extend(times)
    record.buffer_bytes = nbytes
    return record


def promote(rules, accounts, record, overhead=0):
    return rules.promote(accounts, RANGE, record, lambda slot: overhead)


def test_a_shape_is_due_on_its_third_call():
    assert [missed(range(n)).is_due(1) for n in range(4)] == [False, False, True, True]


def test_each_eviction_doubles_the_calls_needed_up_to_forty():
    record, needed = ShapeRecord(), []
    for _ in range(5):
        while not record.displaces(0):
            record.misses.append(1)
        needed.append(len(record.misses))
        record.back_off()
    assert needed == [5, 10, 20, 40, 40]


def test_only_a_context_that_stood_idle_for_five_calls_is_displaced():
    rules, record = policy(contexts=3), missed(range(11, 16))
    busy, idle = account("busy", last_used=11), account("idle", last_used=10)
    assert promote(rules, [spare(), busy], record).evict == []
    assert promote(rules, [spare(), busy, idle], record).evict == [idle]
    assert promote(rules, [spare(), busy, account("also busy", last_used=12)], record) is None


def test_declared_shapes_and_spares_keep_their_places_before_they_are_bound():
    assert promote(policy(["declared"], contexts=2), [], missed([1, 2])) is None
    assert promote(policy(["declared"], contexts=3), [], missed([1, 2]))


def test_a_large_shape_displaces_as_few_as_will_do():
    rules, times = policy(memory=600), range(11, 16)
    accounts = [spare(), account("a", 1), account("b", 2, nbytes=300), account("c", 3)]
    a, b, c = accounts[1:]
    evicted = [promote(rules, accounts, missed(times, n)).evict for n in (100, 300, 400, 500)]
    assert evicted == [[a], [b], [a, b], [a, b, c]]
    assert promote(rules, accounts, missed(times, 500), overhead=1) is None


def test_a_spare_shrinks_only_once_its_large_shape_has_stopped_coming():
    rules, large = policy(memory=1000), spare(nbytes=1000, excess=900)
    assert promote(rules, [large], missed(range(11, 16))).shrink == [large]
    large.last_filled = 12
    assert promote(rules, [large], missed(range(11, 16))) is None


def test_without_sharing_each_context_takes_a_copy_and_the_first_is_the_spares():
    rules, old, new = policy(shares=False), account("old", 1, copy=2), account("new", 2, copy=1)
    assert rules.place([], RANGE)[:2] == ((0, 1, 0), [])
    assert rules.place([new], RANGE)[:2] == ((0, 2, 0), [])
    assert rules.place([new, old], RANGE)[:2] == ((0, 2, 0), [old])
    old.is_lent = new.is_lent = True
    assert rules.place([new, old], RANGE) is None
    assert policy(copies=[0], shares=False).place([], RANGE) is None
    assert policy(copies=[0]).place([spare()], RANGE).slot == (0, 0, 0)


def test_promoted_contexts_go_before_spares_and_the_others_never():
    accounts = [spare(), account("new", 9), account("old", 2), account("declared"), account("lent")]
    accounts[-1].is_lent = True
    rules = policy(["declared"], memory=550, scratch=50)
    assert rules.make_room(accounts, accounts[3], 0) == []
    assert rules.make_room(accounts, accounts[3], 300) == accounts[2::-1]
    assert rules.make_room(accounts, accounts[2], 1) == [accounts[1]]
    with pytest.raises(OverLimitError, match="memory_limit allows"):
        rules.make_room(accounts, accounts[3], 301)
    with pytest.raises(OverLimitError, match="Raise max_contexts"):
        policy(["declared"], contexts=2).make_room(accounts[3:], None, 0)


def test_the_oldest_unbound_shapes_are_forgotten():
    rules = policy()
    for key in range(1000):
        rules.record(key, bound={0})
        rules.record("hot", bound={0})
    assert {0, "hot", 999} <= set(rules.records) and 1 not in rules.records
    assert len(rules.records) <= 257


def test_the_plan_is_loaded_again_only_once_its_own_profiles_are_taken():
    rules = policy("abc", copies=[0, 1], shares=False, reloads=1, memory=300)
    a, b = account("a", copy=1), account("b", reload=True)
    promoted = account("promoted", copy=1)
    assert rules.place([spare()], RANGE).slot == (0, 1, False)
    assert rules.place([promoted], RANGE).evict == [promoted]
    assert rules.place([spare(), a], RANGE) is None
    assert rules.place_reload([spare(), a], RANGE, 100).slot == (0, 0, True)
    assert rules.place_reload([spare(), a], RANGE, 101) is None
    assert rules.place_reload([a, b], RANGE, 0) is None


def test_a_declared_shapes_copy_of_the_plan_goes_before_the_spare():
    accounts = [
        spare(),
        account("a", copy=1),
        account("b", 1, reload=True),
        account("c", 2, copy=2),
    ]
    order = policy("ab", shares=False, reloads=1).eviction_order(accounts, keep=None)
    assert [a.key for a in order] == ["c", "b", None]
