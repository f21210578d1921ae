"""trtrun cache export and import."""

import json
import shutil
import types
import zipfile

import pytest

import trtrun
from tests import models
from tests.building.common import SMALL, WIDE, noise
from tests.conftest import ROOT
from trtrun.building import cache, transfer
from trtrun.support import board


@pytest.fixture
def export(request, use_standin, tmp_path, jobs, run_cli):
    """An export of one plan and its timings, by default from 8.2. The cache is empty again."""
    use_standin(getattr(request, "param", "8.2"))
    trtrun.build(models.conv(tmp_path), shapes=[SMALL])
    cache.write("cuda", "key", b"compiled in a second")
    code, out, _ = run_cli("cache", "export", tmp_path / "plans.zip")
    assert (code, out.split(",")[0]) == (0, "Exported 2 entries")
    cache.clear()
    return tmp_path / "plans.zip"


def statuses(path):
    return {outcome.kind: outcome.status for outcome in transfer.import_cache(str(path))}


def repack(path, change, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(str(path)) as archive:
        members = [change(name, archive.read(name)) for name in archive.namelist()]
    with zipfile.ZipFile(str(path), "w", method) as archive:
        for name, data in members:
            archive.writestr(name, data)


def test_a_like_board_builds_nothing(export, tmp_path, jobs, run_cli):
    code, out, err = run_cli("cache", "import", export)
    assert (code, out.split(",")[0], err) == (0, "Imported 2 entries", "")
    model = tmp_path / "conv.onnx"
    with trtrun.Engine(model, shapes=[SMALL]) as engine:
        models.assert_matches(engine.infer(noise(SMALL)), model, noise(SMALL))
    assert len(jobs) == 1
    assert statuses(export) == {"plan": "present", "timing": "present"}
    trtrun.build(model, shapes=[WIDE])
    assert jobs[1].timing_cache


def test_version_1_is_read(cache_folder, no_tensorrt, caplog):
    assert statuses(ROOT / "tests" / "frozen" / "export-1.zip") == {"plan": "imported"}
    assert cache.read("plan", "key") == b"da\nta"
    assert "fit this board is not checked" in caplog.text


@pytest.mark.parametrize("export", ["8.2", "8.5"], indirect=True)
def test_timings_join_the_boards_own(export, tmp_path, jobs):
    def timings():
        (entry,) = [entry for entry in cache.entries() if entry.kind == "timing"]
        return set(json.loads(cache.read_file(entry.path.name).data.decode())[2])

    statuses(export)
    theirs = timings()
    cache.clear()
    trtrun.build(models.pair(tmp_path))
    own = timings()
    assert statuses(export)["timing"] == "imported"
    assert own < timings() == own | theirs


@pytest.mark.parametrize("version, options", [("8.5", {}), ("8.2", {"sm": (6, 2)})])
def test_entries_for_another_board_are_named(export, use_standin, run_cli, version, options):
    use_standin(version, **options)
    code, out, _ = run_cli("cache", "import", export)
    assert (code, cache.entries()) == (1, [])
    assert "conv.onnx, fp32, x:1x1x4x6, TensorRT 8.2" in out
    assert out.count(f"Left out: this board has TensorRT {version}") == 2


def test_a_long_note_still_tells_the_board(export, use_standin, tmp_path):
    trtrun.build(models.conv(tmp_path), shapes=[(1, 1, 2, width) for width in range(100, 180)])
    transfer.export_cache(str(export))
    use_standin("8.5")
    assert statuses(export) == {"plan": "unfit", "timing": "unfit"}


def test_another_module_with_the_same_gpu_gets_a_warning(export, monkeypatch, caplog):
    repack(export, lambda name, data: (name, data.replace(b'"board": null', b'"board": "AGX"')))
    monkeypatch.setattr(board, "describe", lambda: types.SimpleNamespace(model="NX"))
    assert statuses(export)["plan"] == "imported"
    assert "comes from 'AGX', but this board is 'NX'" in caplog.text


def test_damage_never_reaches_the_cache(export):
    good = export.read_bytes()
    seen = set()
    for index in range(0, len(good), 29):
        export.write_bytes(good[:index] + bytes([good[index] ^ 0x55]) + good[index + 1 :])
        try:
            seen.update(statuses(export).values())
        except trtrun.InputError:
            seen.add("error")
        for entry in cache.entries():
            assert entry.path.read_bytes() in good
        cache.clear()
    assert seen == {"imported", "refused", "error"}


def test_a_changed_entry_is_left_out_and_the_rest_comes_in(export, run_cli):
    repack(export, lambda name, data: (name, data + b"x" * name.startswith("plan")))
    code, out, _ = run_cli("cache", "import", export, "--json")
    rows = {row["kind"]: row["reason"][:13] for row in json.loads(out)["entries"]}
    assert (code, rows) == (1, {"plan": "it is damaged", "timing": ""})
    assert [entry.kind for entry in cache.entries()] == ["timing"]
    repack(export, lambda name, data: (name.replace("plan-", "lost-"), data))
    assert statuses(export) == {"plan": "refused", "timing": "present"}


@pytest.mark.parametrize("folder", ["plans/", "plans\\", "../"])
def test_a_members_folder_is_never_used(export, tmp_path, folder):
    repack(export, lambda name, data: (folder + name, data))
    with zipfile.ZipFile(str(export), "a") as archive:
        archive.writestr("__MACOSX/._" + archive.namelist()[1][len(folder) :], b"attributes")
    before = set(tmp_path.rglob("*"))
    assert statuses(export) == {"plan": "imported", "timing": "imported"}
    assert set(tmp_path.rglob("*")) - before == {entry.path for entry in cache.entries()}


def test_limits(export, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(board, "total_memory", lambda: 200)
        patch.delattr(cache, "decode")
        assert {o.reason[-13:] for o in transfer.import_cache(str(export))} == {"memory, 100 B"}
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=9))
    assert {o.reason[-13:] for o in transfer.import_cache(str(export))} == {"only 9 B free"}
    monkeypatch.setattr(transfer, "_MAX_ENTRIES", 1)
    with pytest.raises(trtrun.InputError, match="lists 2 entries, but the limit is 1"):
        statuses(export)
    assert not cache.entries()


def test_mistakes_are_named_and_lose_nothing(export, tmp_path, run_cli):
    def error(*words):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        code, _, err = run_cli("cache", *words)
        assert code == 2
        assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        return err

    assert "there is no plan in" in error("export", export)
    statuses(export)
    assert "exists, and is no export" in error("export", tmp_path / "conv.onnx")
    assert "needs a file" in error("import")
    assert "takes no file" in error("clear", export)
    assert "cannot read" in error("import", tmp_path / "absent.zip")
    repack(export, lambda name, data: (name, data.replace(b'"version": 1', b'"version": 2')))
    assert "version 2, but this trtrun reads version 1" in error("import", export)
    repack(export, lambda name, data: (name, data), zipfile.ZIP_BZIP2)
    assert "another method" in error("import", export)
    export.write_bytes(export.read_bytes()[:-30])
    assert "cut short" in error("import", export)
