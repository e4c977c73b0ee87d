"""`kintune tune` from end to end. faulty_cc.py decides the races, so no test depends on timing."""

import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

ROWS, WIDTH = 48, 96
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), dtype=np.float32)


def model_of(graph):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture
def model(tmp_path):
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [ROWS, WIDTH])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [ROWS, WIDTH])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    path = tmp_path / "layer.onnx"
    onnx.save(model_of(graph), path)
    return path


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary files"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def faults(tmp_path, monkeypatch):
    script = Path(__file__).with_name("faulty_cc.py")
    monkeypatch.setenv("CC", shlex.join([sys.executable, "-S", str(script)]))
    monkeypatch.setenv("FAULTS_STATE", str(tmp_path))
    return lambda words: monkeypatch.setenv("FAULTS", words)


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


def outcomes(database):
    try:
        rows = query(database, "SELECT outcome FROM records") if database.exists() else []
    except sqlite3.OperationalError:  # it is still being made
        rows = []
    return [outcome for (outcome,) in rows]


def assert_computes_the_layer(kintune, folder):
    x = np.random.default_rng(1).standard_normal((ROWS, WIDTH), dtype=np.float32)
    inputs, outputs = folder.with_name("in.npz"), folder.with_name("out.npz")
    np.savez(inputs, x=x)
    kintune("run", folder, "--inputs", inputs, "--outputs", outputs)
    np.testing.assert_allclose(np.load(outputs)["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-4)


def sources(folder):
    return {path.name: path.read_text() for path in (folder / "src").glob("*.c")}


def compiled(kintune, model, name, *options):
    folder = model.with_name(name)
    kintune("compile", model, "-o", folder, "--threads", 1, *options, env={"CC": "cc"})
    return sources(folder)


def tune_arguments(model, *options):
    return ["tune", model, "-o", model.with_name("out"), "--threads", 1, *options]


@contextmanager
def running(kintune, arguments):
    command = [kintune.path, *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes_in(folder):
    """Those whose command line names the folder."""
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # it has just ended
            found += [command] if os.fsencode(folder) in command.read_bytes() else []
    return found


@pytest.mark.parametrize("slower", ["untuned", "tuned"])
def test_the_faster_build_ships_and_compile_agrees(kintune, model, faults, temporary, slower):
    analytic = compiled(kintune, model, "analytic")
    faults(f"slow-baselines slow-{slower}")
    report = kintune.json(*tune_arguments(model, "--trials", 3))
    assert (report["trials"], report["tasks"], report["stored"]) == (3, 1, 0)
    assert (report["failed"], report["transferred"], report["interrupted"]) == (0, 0, False)

    shipped = sources(model.with_name("out"))
    if slower == "tuned":
        assert report["shipped"] == "untuned" and report["tuned_ms"] == report["untuned_ms"]
        assert shipped == analytic
    else:
        assert report["shipped"] == "tuned" and report["tuned_ms"] < report["untuned_ms"]
        assert shipped != analytic
    assert compiled(kintune, model, "later") == shipped
    assert_computes_the_layer(kintune, model.with_name("out"))
    assert not list(temporary.iterdir()) and not processes_in(temporary)


def test_bad_candidates_are_recorded_and_skipped(kintune, model, faults, database):
    faults("slow-baselines unbuilt crash hang lazy wrong overrun")
    process = kintune(*tune_arguments(model, "--trials", 6, "--json"))
    report = json.loads(process.stdout)
    assert (report["trials"], report["failed"], report["shipped"]) == (6, 6, "untuned")
    assert "is skipped" in process.stderr

    records = query(database, "SELECT outcome, note FROM records WHERE outcome != 'baseline'")
    for outcome, words in [
        ("unbuilt", "the C compiler failed"),
        ("crashed", "Segmentation fault"),
        ("hung", "not done after"),
        ("wrong", "was not written"),
        ("wrong", ", not "),
        ("wrong", "outside its buffers"),
    ]:
        assert sum(found == outcome and words in note for found, note in records) == 1, records
    assert_computes_the_layer(kintune, model.with_name("out"))


def test_ctrl_c_writes_the_best_so_far(kintune, model, faults, database, temporary):
    faults("slow-baselines slow-untuned")
    with running(kintune, tune_arguments(model, "--time", "1h")) as process:
        wait_until(lambda: "won" in outcomes(database))
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        report = json.loads(process.communicate(timeout=120)[0])
    assert process.returncode == 0
    assert report["interrupted"] and report["shipped"] == "tuned"
    assert_computes_the_layer(kintune, model.with_name("out"))
    assert not list(temporary.iterdir()) and not processes_in(temporary)


def test_it_carries_on_after_kill_9(kintune, model, faults, database, temporary, tmp_path):
    faults("none none hang none")
    arguments = tune_arguments(model, "--trials", 4)
    with running(kintune, arguments) as process:
        wait_until((tmp_path / "hanging").exists)
        process.kill()
    wait_until(lambda: not processes_in(temporary))
    assert query(database, "PRAGMA integrity_check") == [("ok",)]
    earlier = len(outcomes(database)) - 1
    assert earlier > 0

    faults("")
    report = kintune.json(*arguments)
    assert (report["stored"], report["trials"]) == (1, 4)
    assert query(database, "SELECT count(DISTINCT schedule) FROM records") == [(1 + earlier + 4,)]
    assert not list(temporary.iterdir()) and not list(tmp_path.glob(".kintune*"))


def test_right_candidates_of_several_phases_pass_their_checks(kintune, faults, database, tmp_path):
    shapes = {"x": [1, 16, 14, 14], "y": [1, 16, 14, 14]}
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
    kernel = numpy_helper.from_array(WEIGHTS.ravel()[: 16 * 16 * 9].reshape(16, 16, 3, 3), "w")
    conv = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1, 1, 1, 1])
    model = tmp_path / "conv.onnx"
    onnx.save(model_of(helper.make_graph([conv], "conv", [x], [y], [kernel])), model)
    faults("slow-baselines slow-untuned")
    report = kintune.json("tune", model, "-o", tmp_path / "out", "--trials", 4, "--threads", 2)
    assert (report["trials"], report["failed"]) == (4, 0) and "won" in outcomes(database)
    kintune("verify", tmp_path / "out")


def test_it_ends_when_nothing_is_left_to_try(kintune, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(model_of(graph), tmp_path / "relu.onnx")
    report = kintune.json(*tune_arguments(tmp_path / "relu.onnx", "--trials", 1000))
    assert report["trials"] < 10 and not report["interrupted"]


def test_a_budget_too_short_still_builds(kintune, model):
    assert "no time for a trial" in kintune(*tune_arguments(model, "--time", "0.001s")).stderr
    assert_computes_the_layer(kintune, model.with_name("out"))


def test_what_cannot_work_is_refused_at_once(kintune, model, database):
    arguments = tune_arguments(model, "--time", "1h")
    assert "C compiler" in kintune(*arguments, env={"CC": "no-such-cc"}, status=1).stderr
    foreign = "x86-64-v3" if os.uname().machine == "aarch64" else "armv8-a"
    assert "cannot run" in kintune(*arguments, "--target", foreign, status=1).stderr
    database.write_text("my notes\n" * 100)
    assert "not a Kintune database" in kintune(*arguments, status=1).stderr
    assert database.read_text() == "my notes\n" * 100
    assert not model.with_name("out").exists()
