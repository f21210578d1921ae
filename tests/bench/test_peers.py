import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.bench.conftest import write_convolution
from trtrun.bench.peers import page, rivals, sections
from trtrun.bench.peers.__main__ import main
from trtrun.bench.peers.heat import Heat, Job, Way
from trtrun.bench.peers.ratios import good_way, ratios
from trtrun.bench.peers.workloads import Workload, on_gpu
from trtrun.engine import Engine, on_close

VERSION_1 = """{"version": 1, "machine": {"GPU": "Some card"}, "quick": false, "sections": {
 "cameras": {"ways": {
  "one_loop": {"error": 0.001, "microseconds": 900},
  "submit_1": {"error": 0.001, "microseconds": 600},
  "submit_2": {"error": 0.001, "microseconds": 500},
  "submit_4": {"error": 0.002, "microseconds": 450}}},
 "batching": {"ways": {
  "one_by_one": {"error": 0.001, "microseconds": 290},
  "batched": {"error": 0.001, "microseconds": 100}}}}}"""


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "run.json").write_text(VERSION_1)
    return str(tmp_path / "run.json")


def cells(text, start):
    line = next(line for line in text.splitlines() if line.startswith(f"| {start}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def timed(**microseconds):
    row = {"error": 0.0, "tails": [1.1, 1.6]}
    return {"ways": {key: {**row, "microseconds": us} for key, us in microseconds.items()}}


def test_a_version_1_file_is_written_between_the_markers(saved, tmp_path, capsys):
    docs = tmp_path / "page.md"
    docs.write_text(f"before\n{page.BEGIN}\nold\n{page.END}\nafter\n")
    assert main(["--load", saved, "--write", str(docs)]) == 0
    text = capsys.readouterr().out
    assert docs.read_text() == f"before\n{page.BEGIN}\n{text}{page.END}\nafter\n"
    assert text.startswith("GPU: Some card.")
    best = "Four cameras through `submit`: throughput against one `infer` loop, best"
    assert cells(text, best) == ["cameras 2.00x"]
    assert cells(text, "Eight callers batched:") == ["batching 2.90x"]


def test_the_steps_of_a_frame_get_a_table():
    steps = {"segnet": {"preprocess": 1234.4, "network": 500.0}}
    text = page.render({"machine": {}, "quick": False, "sections": {"segnet": {"steps": steps}}})
    assert cells(text, "Microseconds of a frame") == ["preprocess", "network"]
    assert cells(text, "segnet") == ["1,234", "500"]


@pytest.mark.parametrize(
    "second, message",
    [
        (VERSION_1.replace("Some card", "Another"), "another machine"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "version 2"),
        (VERSION_1[:-9], "not a file that --json wrote"),
        ("[]", "not a file that --json wrote"),
    ],
)
def test_files_that_cannot_be_joined_are_refused(saved, tmp_path, capsys, second, message):
    (tmp_path / "second.json").write_text(second)
    assert main(["--load", saved, str(tmp_path / "second.json")]) == 2
    assert message in capsys.readouterr().err


def test_a_page_without_markers_is_left_alone(saved, capsys):
    assert main(["--load", saved, "--write", saved]) == 2
    assert page.BEGIN in capsys.readouterr().err
    assert main(["--load", saved]) == 0


def test_the_ratios_of_dispatch():
    def run(hand_written):
        return timed(engine=100, hand_written=hand_written, polygraphy_exact=400, rtx_graphs=150)

    found = {
        (text.split("against ")[1], section): value
        for text, section, value in ratios({"faces": run(50), "fcn": run(400)})
    }
    assert found["the hand-written loop", "faces"] == 0.5
    assert found["the best expert set-up of a peer", "fcn"] == 1.5
    assert found["the median, worst shape", "fcn"] == 1.6
    assert ("the floor", "fcn") not in found


def test_the_chart(saved, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    chart = tmp_path / "chart.svg"
    assert main(["--load", saved, "--plot", str(chart)]) == 2
    assert "one of the sections faces" in capsys.readouterr().err and not chart.exists()
    run = dict(json.loads(VERSION_1), sections={"fcn": timed(engine=431, rebound=1245)})
    (tmp_path / "fcn.json").write_text(json.dumps(run))
    assert main(["--load", str(tmp_path / "fcn.json"), "--plot", str(chart)]) == 0
    assert all(text in chart.read_text("utf-8") for text in ("Some card", "rebound", "1,245"))


def test_a_wrong_or_failing_way_earns_no_ratio_and_stops_no_other(tmp_path):
    job = Job(tmp_path, tmp_path, True, list(os.sched_getaffinity(0)), lambda: None)
    heat = Heat(job, lambda answer, x: abs(answer - x))
    calls = iter(range(1000))
    heat.enter("one_by_one", lambda: Way(lambda x: x, [[1], [2]], 2))
    heat.enter("batched", lambda: Way(lambda x: x if next(calls) < 3 else np.pi, [[1], [2]], 2))
    heat.enter("broken", lambda: 1 / 0)
    results = {"batching": heat.run()}
    assert good_way(results["batching"], "one_by_one")["rounds"] == 2
    assert [ratio.value for ratio in ratios(results)] == [None]
    wrong, failed = page.faults(results)
    assert "batched is wrong" in wrong and "broken failed: ZeroDivisionError" in failed


def test_cpu_time_is_shown_beside_the_time(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(time, "process_time", lambda: len(calls) * 1e-3)
    job = Job(tmp_path, tmp_path, True, list(os.sched_getaffinity(0)), lambda: None)
    heat = Heat(job, lambda answer, x: 0)
    heat.enter("rebound", lambda: Way(calls.append, [[1, 2, 3]], 2))
    results = {"machine": {}, "quick": True, "sections": {"fcn": heat.run(with_cpu_time=True)}}
    assert cells(page.render(results), "One context, rebound")[0].endswith(" [1,000]")


def test_a_quick_run_on_the_rtx_stand_in(use_standin, tmp_path, capsys, monkeypatch):
    """The folder has one model, so `faces` fails; Polygraphy cannot run on a stand-in."""
    standin = use_standin("rtx")
    cores = sorted(os.sched_getaffinity(0))
    monkeypatch.setattr(sections, "split_cores", lambda: (cores, cores * 3))  # all side by side
    monkeypatch.setenv("TRTRUN_CACHE", str(tmp_path / "cache"))
    (tmp_path / "polygraphy.py").write_text("raise ImportError")  # it would call the real CUDA
    monkeypatch.syspath_prepend(tmp_path)
    write_convolution(tmp_path / "deeplabv3_voc.onnx", channels=3)
    output = tmp_path / "run.json"
    names = ["faces", "deeplab", "startup"]
    arguments = ["--models", str(tmp_path), "--quick", "--json", str(output), "--only", *names]
    assert main(arguments) == 1
    found = json.loads(output.read_text())["sections"]
    assert "yunet_n_dynamic.onnx" in found["faces"]["failure"]
    ways = found["deeplab"]["ways"]
    assert len(ways) == 15
    assert [key for key in ways if not good_way(found["deeplab"], key)] == [
        "polygraphy_range",
        "polygraphy_exact",
    ]
    text = capsys.readouterr().out
    assert "The warm start built no plan and compiled no kernel." in text
    split = found["deeplab"]["stages"]["deeplab, on the range"]
    stages = ["host_copy", "upload", "compute", "download"]
    assert cells(text, "deeplab, on the range") == [f"{split[stage]:,.0f}" for stage in stages]
    # Exact profiles and the range once each, whoever used them; then the cold start's.
    assert len(standin.builds) == 3
    assert len(standin.compilations) == 9


@pytest.mark.parametrize("exact", [True, False])
def test_the_hand_written_loops(backend, model, exact):
    if backend.name == "cpu":
        pytest.skip("the CPU back end has no device")
    workload = Workload(model, [(1, 1, 8, 16), (1, 1, 16, 8)])
    calls, reference = [x for each in workload.rounds() for x in each], workload.reference()
    options = {"shapes": workload.shapes} if exact else {"profiles": [workload.span()]}
    loops = [rivals.graph_per_shape] + ([] if exact else [rivals.rebound_context])
    with on_gpu() as stack:
        engine = stack.enter_context(workload.open(**options))
        plan = rivals.RawPlan(rivals.save_plan(engine), stack)
        for infer in [loop(plan, workload.shapes) for loop in loops]:
            assert max(reference.error(infer(x), x) for x in calls) < 5e-3


def test_the_batch_by_hand_gives_each_thread_its_own_row(use_standin, model):
    use_standin("rtx")
    one, four = (1, 1, 8, 8), (4, 1, 8, 8)
    workload = Workload(model, [one] * 12)
    frames, reference = workload.rounds()[0], workload.reference()
    with on_gpu() as stack, ThreadPoolExecutor(4) as threads:
        engine = stack.enter_context(workload.open(shapes=[one, four]))
        infer = rivals.batch_by_hand(rivals.RawPlan(rivals.save_plan(engine), stack), four)
        answers = list(threads.map(infer, frames))
    assert max(map(reference.error, answers, frames)) < 1e-5


def test_a_section_that_outlasts_its_patience_is_stopped(tmp_path):
    results = dict(sections.run_sections(["shapes"], tmp_path, quick=True, patience=0))
    assert results == {"shapes": {"failure": "it took too long and was stopped."}}


def test_a_drift_is_shown():
    batching = timed(one_by_one=2998, batched=1000)
    batching["ways"]["batched"]["drift"] = 0.12
    text = page.render({"machine": {}, "quick": False, "sections": {"batching": batching}})
    assert "moved by over 10% during batching" in text


@pytest.mark.parametrize("flags", [["--only", "faces"], ["--json", "o.json"], ["--quick"]])
def test_flags_of_a_new_run_are_refused_with_load(saved, capsys, flags):
    assert main(["--load", saved, *flags]) == 2
    assert "not --load" in capsys.readouterr().err


def test_a_section_closes_its_engines_before_it_goes_on(use_standin, model):
    """Another thread's frees would meet the peers' own, and whatever is measured next."""
    standin, closers = use_standin("rtx"), []
    with on_gpu() as stack:
        engine = stack.enter_context(Engine(model, shapes=[(1, 1, 16, 16)]))
        engine.warmup()
        on_close(engine, lambda: closers.append(threading.current_thread()))
    assert closers == [threading.current_thread()]
    assert not any(standin.live().values())
