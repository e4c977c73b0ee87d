"""The default suite's tables on made-up rows, and how benchmarks resume and write the docs."""

import sys

import numpy as np
import pytest

from conftest import BUILD, ROOT

sys.path.insert(0, str(ROOT))

from bench import __main__ as program
from bench import accuracy, commands, quantised, speed, suite, tuning
from bench.engines import EXACT, PEERS
from bench.process import BenchError
from bench.report import Report, Section
from bench.workspace import Workspace

PAGE = """Before.

<!-- bench:made-up -->
stale
<!-- /bench:made-up -->

<!-- bench:made-up-too -->
another's
<!-- /bench:made-up-too -->
"""


def cells(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]


def test_a_row_is_set_against_its_faster_peer_round_by_round():
    def row(title, ours, onnxruntime, openvino):
        times = {"kintune": ours, "onnxruntime": onnxruntime, "openvino": openvino}
        figures = {"milliseconds": times, "flops": 1e9, "peak_gflops": 100}
        return {"title": title, "threads": 1, **figures}

    rows = [
        row("Won", [10, 20, 40], [20, 80, 160], [90, 180, 360]),  # the machine slows down
        row("Lost", [20, 20, 20], [40, 40, 40], [5, 5, 5]),
    ]
    assert cells(speed.speed_table(rows)) == [
        ["Won", "20.0", "80.0", "180.0", "50%", "4.00 (3.00-4.00)"],
        ["Lost", "20.0", "40.0", "5.0", "50%", "0.25 (0.25-0.25)"],
        ["**Geometric mean**", "", "", "", "", "1.00"],
    ]
    assert cells(speed.headline_table(rows)) == [
        ["Geometric mean of 2 models", "1.00x"],
        ["Best", "4.00x (Won)"],
        ["Worst", "0.25x (Lost)"],
    ]


@pytest.mark.parametrize(
    ("bar", "title", "figure"),
    [([EXACT], "vs ONNX Runtime, exact", "3.00"), (list(PEERS), "vs faster peer", "0.50")],
)
def test_an_int8_row_is_set_against_the_peers_that_do_not_saturate(bar, title, figure):
    times = {"kintune": 10, "float32": 15, EXACT: 30, "onnxruntime": 20, "openvino": 5}
    rounds = {name: [time, time] for name, time in times.items()}
    row = {"title": "Net", "threads": 1, "bar": bar, "milliseconds": rounds}
    text = quantised.speed_table([row], [])
    assert title in text
    assert cells(text) == [
        ["Net", "1", "10.0", f"{figure} ({figure}-{figure})", "2.00", "0.50", "1.50"],
        ["**Geometric mean**", "1", "", figure, "2.00", "0.50", "1.50"],
    ]


def test_short_runs_are_set_against_the_long_one_and_resume(tmp_path, monkeypatch):
    gains, runs = {300: 1.2, 15: 1.15, 10: 1.1, 60: 1.0}, []

    def measure(_workspace, _settings, model, _name, seconds, donors):
        runs.append((model.name, seconds, [donor.name.split("-")[0] for donor in donors]))
        gain = 1.01 if model.name == "minilm" else gains[seconds]
        return {"milliseconds": {"untuned": [gain, gain], "tuned": [1, 1]}}

    monkeypatch.setattr(tuning, "measure", measure)
    for _ in range(2):
        report = tuning.compare_budgets(Workspace(tmp_path, BUILD, True, "one"), suite.BUDGETS)
    assert len(runs) == 3 * (2 + 3)
    assert ("resnet50", 10, ["resnet18", "googlenet"]) in runs
    resnet, minilm, _ = cells(report.parts[0].text)
    assert resnet[1::2] == ["1.20 (1.20-1.20)", "75%", "50%"]
    assert minilm[3] == "no gain to share"


def test_resuming_keeps_only_finished_rows_of_the_same_build(tmp_path):
    def row(name, value, resume=True, fingerprint="one"):
        def measure():
            if value is None:
                raise BenchError("no luck")
            return {"value": value}

        return Workspace(tmp_path, BUILD, resume, fingerprint).row("study", name, measure)

    assert (row("a", 1), row("b", None)) == ({"value": 1}, {"failure": "no luck"})
    assert (row("a", 2), row("b", 2)) == ({"value": 1}, {"value": 2})
    assert row("a", 3, fingerprint="other") == {"value": 3}
    assert row("a", 4, resume=False) == {"value": 4}


@pytest.mark.parametrize(
    ("words", "is_whole", "is_written"),
    [
        ([], True, True),
        (["made-up"], True, True),
        (["made-up"], False, False),
        (["made-up", "--quick"], True, False),
        (["made-up", "--quick", "--publish"], True, True),
    ],
)
def test_only_a_whole_standard_run_writes_the_docs(
    tmp_path, monkeypatch, words, is_whole, is_written
):
    def run(workspace, _arguments):
        workspace.row("made-up", "row", dict)
        return Report([Section("made-up", "Title", "| \\1 fresh |\n")], is_whole)

    command = commands.Command("", {"--quick": commands.switch("")}, run)
    monkeypatch.setitem(commands.COMMANDS, "made-up", command)
    monkeypatch.setattr(program, "SUITE", ["made-up"])
    monkeypatch.setenv("KINTUNE_LIBRARY", "")  # the program sets it
    where = ["--folder", tmp_path, "--root", tmp_path, "--build", BUILD]
    monkeypatch.setattr(sys, "argv", ["run", *words, *map(str, where)])
    (tmp_path / "docs").mkdir()
    pages = [tmp_path / "README.md", tmp_path / "docs/page.md"]
    for page in pages:
        page.write_text(PAGE)

    for _ in range(2):  # the second run replaces what the first wrote
        assert program.main() == (0 if is_whole else 1)
    assert "fresh" in (tmp_path / "results/made-up.md").read_text()
    for text in (page.read_text() for page in pages):
        before, after = PAGE.split("stale\n")
        assert text.startswith(before) and text.endswith(after)
        assert text.count("| \\1 fresh |") == is_written != ("stale" in text)
        assert ("commit" in text and "CPUs of" in text) == is_written
        assert ("--quick" in text) == ("--publish" in words)


def test_only_tied_detections_may_change_places():
    boxes = np.arange(1, 21, dtype="f").reshape(5, 4)
    scores = np.array([0.9, 0.5, 0.499999, 0.3, 0.2], "f")

    def error(order, moved=None):
        actual = boxes[order] + 10 * (np.arange(5) == moved)[:, None]
        return accuracy.detection_error([actual, scores[order]], [boxes, scores], score=4)

    assert error([0, 2, 1, 3, 4]) < 1e-5
    assert error([0, 1, 2, 3, 4], moved=4) == 0  # another may tie with the last
    assert error([1, 0, 2, 3, 4]) > 0.1
    assert error([0, 1, 1, 3, 4]) > 0.1
    assert error([0, 1, 2, 3, 4], moved=3) > 0.1


def test_in_int8_one_outlier_passes_and_other_outputs_do_not():
    model, wanted = suite.QUANTISED.models[0], np.ones(100)
    outlier = np.array([2, *wanted[1:]])
    assert accuracy.model_error(model, [outlier], [wanted]) == pytest.approx(0.1)
    for wrong in (-wanted, 0 * wanted, wanted[1:], np.nan * wanted):
        assert accuracy.model_error(model, [wrong], [wanted]) > model.tolerance
