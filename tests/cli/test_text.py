"""Names from files and models stay text in a terminal and in an archive."""

import json
import logging
import re
import sys
import zipfile

import numpy as np
import pytest

from tests.cli.test_main import in_child
from tests.models import node, save_model
from tests.onnx import graphs
from trtrun.building import progress
from trtrun.cli import inspect

NAME = "a\x1b[2J\r\x9b\u202e\nforged"
SHOWN = r"a\x1b[2J\r\x9b\u202e\nforged"


def assert_is_text(text):
    assert not re.search("[\x1b\r\x9b\u202e]|^forged", text, re.MULTILINE), text


@pytest.mark.parametrize(
    "line",
    [
        "inspect",
        "run x.npy --backend=cpu",
        "verify --backend=cpu",
        "build --save-profiles=p.json",
        "bench --backend=cpu --warmUp=0 --duration=0 --iterations=3 --csv=out.csv",
    ],
)
def test_a_report_spells_out_control_characters(folder, run_cli, line):
    (folder / "odd.onnx").write_bytes(graphs.relu([1, 3, 2, 2], NAME, NAME + "2"))
    command, *flags = line.split()
    code, out, err = run_cli(command, "odd.onnx", *flags)
    assert code == 0 and SHOWN in out, err
    assert_is_text(out + err)
    for sheet in folder.glob("*.csv"):
        assert SHOWN in sheet.read_text(encoding="utf-8")


def test_json_keeps_a_name_as_it_is(folder, run_cli):
    (folder / "odd.onnx").write_bytes(graphs.relu([1], NAME))
    out = run_cli("inspect", "odd.onnx", "--json")[1]
    assert json.loads(out)["inputs"][0]["name"] == NAME
    assert_is_text(out)


@pytest.mark.parametrize("words", [[NAME], ["inspect", NAME], ["inspect", "relu.onnx", NAME]])
def test_an_error_spells_out_control_characters(folder, run_cli, words):
    code, _, err = run_cli(*words)
    assert code == 2 and r"a\x1b[2J" in err
    assert_is_text(err)


def test_the_log_and_any_print_spell_out_control_characters(run_cli, monkeypatch):
    def chatter(args):
        logging.getLogger("trtrun.runtime").warning("%s", NAME)
        print("\x1b[2J")
        return 0

    monkeypatch.setattr(inspect, "run", chatter)
    _, out, err = run_cli("inspect")
    assert out == "\\x1b[2J\n" and r"warning: a\x1b[2J" in err
    assert_is_text(err)


@pytest.mark.parametrize("name", [b"a\x9b2J.onnx", b"a\xc2\x9b2J.onnx"])
def test_a_file_names_bytes_are_no_controls_in_the_c_locale(folder, name):
    with open(name, "wb") as file:
        file.write(graphs.relu([1]))
    out = in_child("inspect", name).stdout
    assert b"9b2J.onnx" in out and b"\x9b" not in out


def test_a_file_name_that_is_no_utf_8_is_escaped(folder):
    with open(b"caf\xe9.onnx", "wb") as file:
        file.write(graphs.relu([1]))
    child = in_child("inspect", b"caf\xe9.onnx")
    assert child.returncode == 0 and child.stdout.decode().startswith(r"caf\udce9.onnx: ")


def test_the_progress_line_spells_out_control_characters(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    progress.Progress(NAME).tick()
    assert capsys.readouterr().err.endswith(SHOWN)


def test_no_member_of_an_npz_leaves_its_folder(folder, run_cli):
    members = {
        "../out": "..%2Fout%",
        "..%2Fout": "..%2Fout",
        "/../out": "%2F..%2Fout",
        "a\\..\\..\\b": "a%5C..%5C..%5Cb",
        "C:../out": "C%3A..%2Fout",
        "a\x1b": "a%1B",
        "model/dense:0": "model/dense:0",
    }
    nodes = [node("Add", ["x", f"w{i}"], [name]) for i, name in enumerate(members)]
    weights = {f"w{i}": np.float32(i) for i in range(len(members))}
    save_model(folder / "many.onnx", nodes, {"x": [1]}, {name: [1] for name in members}, weights)
    np.save("zero.npy", np.zeros(1, np.float32))
    code, _, err = run_cli("run", "many.onnx", "zero.npy", "--backend=cpu", "-o", "y.npz")
    assert code == 0 and "'../out' is saved as '..%2Fout%'" in err
    with zipfile.ZipFile("y.npz") as archive, np.load("y.npz") as saved:
        assert archive.namelist() == [member + ".npy" for member in members.values()]
        assert [saved[member][0] for member in members.values()] == list(range(len(members)))
