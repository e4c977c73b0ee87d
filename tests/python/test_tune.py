"""`kintune tune` from end to end. faulty_cc.py decides the races, so no test depends on timing."""

import json
import os
import re
import signal
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tuning import (
    assert_computes_the_layer,
    compiled,
    model_of,
    on_a_busy_core,
    outcomes,
    processes_in,
    query,
    running,
    sources,
    tune_arguments,
    wait_until,
)

pytest_plugins = ["tuning"]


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
        assert shipped == analytic and report["gain"]["speedup"] is None
    else:
        assert report["shipped"] == "tuned" and report["tuned_ms"] < report["untuned_ms"]
        assert shipped != analytic
        gain = report["gain"]
        assert gain["finding"] != "faster" or 1 < gain["low"] < gain["speedup"] < gain["high"]
    assert compiled(kintune, model, "later") == shipped
    assert_computes_the_layer(kintune, model.with_name("out"))
    assert not list(temporary.iterdir()) and not processes_in(temporary)


@pytest.mark.parametrize(("earlier", "now_faster"), [("tuned", "untuned"), ("untuned", "tuned")])
def test_a_busy_machine_overturns_no_verdict(kintune, model, faults, database, earlier, now_faster):
    faults(f"slow-baselines slow-{now_faster}")
    assert kintune.json(*tune_arguments(model, "--trials", 3))["shipped"] == earlier
    query(database, "UPDATE verdicts SET finding = 'none'")
    verdicts = query(database, "SELECT * FROM verdicts")

    model.with_name("first").unlink()
    faults(f"slow-baselines slow-{earlier}")
    with on_a_busy_core() as launch:
        arguments = tune_arguments(model, "--time", "1ms")
        with running(kintune, arguments, launch) as process:
            report = json.loads(process.communicate()[0])
    assert (report["gain"]["finding"], report["shipped"]) == ("busy", earlier)
    assert query(database, "SELECT * FROM verdicts") == verdicts
    assert compiled(kintune, model, "later") == sources(model.with_name("out"))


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
        ("wrong", "element 99, is"),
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
    weights = np.random.default_rng(0).standard_normal((16, 16, 3, 3), dtype=np.float32)
    kernel = numpy_helper.from_array(weights, "w")
    conv = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1, 1, 1, 1])
    model = tmp_path / "conv.onnx"
    onnx.save(model_of(helper.make_graph([conv], "conv", [x], [y], [kernel])), model)
    faults("slow-baselines slow-untuned")
    report = kintune.json("tune", model, "-o", tmp_path / "out", "--trials", 4, "--threads", 2)
    assert (report["trials"], report["failed"]) == (4, 0) and "won" in outcomes(database)
    kintune("verify", tmp_path / "out")


def test_a_kernel_that_stays_is_compiled_once(kintune, faults, tmp_path):
    """Of two long kernels only one has a trial, and the tuned model has the other's object."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 16, 14, 14])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 40, 14, 14])
    random = np.random.default_rng(0)
    shapes = {"v": (24, 16, 3, 3), "w": (40, 24, 3, 3)}
    weights = [
        numpy_helper.from_array(random.standard_normal(shape, dtype=np.float32), name)
        for name, shape in shapes.items()
    ]
    nodes = [
        helper.make_node("Conv", ["x", "v"], ["h"], pads=[1, 1, 1, 1]),
        helper.make_node("Conv", ["h", "w"], ["y"], pads=[1, 1, 1, 1]),
    ]
    model = tmp_path / "convs.onnx"
    onnx.save(model_of(helper.make_graph(nodes, "convs", [x], [y], weights)), model)
    faults("slow-baselines slow-untuned")
    report = kintune.json(*tune_arguments(model, "--trials", 1))
    assert report["shipped"] == "tuned"

    log = (tmp_path / "compiled").read_text()
    builds = Counter(re.findall(r"^// Task (\w+) \(conv", log, re.MULTILINE))
    assert sorted(builds.values()) == [1, 2]
    assert not re.search(r"\bbaseline\d+_0\b", log)
    assert sources(tmp_path / "out") == compiled(kintune, model, "later")
    kintune("verify", tmp_path / "out")


def test_it_ends_when_nothing_is_left_to_try(kintune, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(model_of(graph), tmp_path / "relu.onnx")
    report = kintune.json(*tune_arguments(tmp_path / "relu.onnx", "--trials", 1000))
    assert report["trials"] < 10 and not report["interrupted"]


def test_a_budget_too_short_still_builds(kintune, model):
    process = kintune(*tune_arguments(model, "--time", "0.001s"))
    assert "no time for a trial" in process.stderr
    assert "ms: no faster build was found" in process.stdout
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
