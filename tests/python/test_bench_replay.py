"""The replay of searches against pools whose times are made up, and the statistics of its seeds."""

import json
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

import small_models
from conftest import BUILD, ROOT

sys.path.insert(0, str(ROOT))

from bench import seeds, strategy_tables
from bench.catalog import Files, Model
from bench.curves import Point
from bench.process import BenchError
from bench.replays import Replayed, Variant, pool_size
from bench.workspace import Workspace

WIDTHS = (64, 48, 8)


def falling(pace, floor=1.0):
    """Latency falls from 3 by 0.1 in each step, which takes 1 / pace seconds and one trial."""
    return [Point(step / pace, step, max(3 - step / 10, floor)) for step in range(1, 21)]


def test_sooner_is_the_ratio_of_the_times_at_which_mean_curves_arrive():
    ansor, rival = [falling(1)] * 4, [falling(2.5)] * 4
    for share in (0.8, 1):
        assert f"{seeds.sooner(ansor, rival, share):.2f}" == "2.50 (2.50-2.50)"
    assert seeds.sooner(ansor, rival, 1, "trials").value == 1
    assert seeds.final_speed(seeds.until(ansor, "trials", 10)).value == pytest.approx(0.5)


def test_a_rival_that_ends_behind_is_judged_at_its_own_end():
    slow = [Point(1, 1, 3), Point(20, 20, 2)]  # the other is there after 10 s
    assert seeds.sooner([falling(1)], [slow], 1).value == pytest.approx(0.5)
    assert [seeds.reaches([falling(1)], [slow], share) for share in (0.5, 0.51)] == [True, False]


def test_an_interval_is_as_wide_as_the_standard_error_says():
    logs = np.random.default_rng(1).normal(0, 0.1, 30)
    low, high = seeds.final_speed([[Point(1, 1, math.exp(x))] for x in logs]).interval
    assert math.log(high / low) == pytest.approx(2 * 1.96 * logs.std() / math.sqrt(30), rel=0.1)


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    """Real schedules of the two larger layers, whose times are then replaced: each takes twice as
    long as the analytic one, but for the first random one, which takes half as long."""
    folder, model = (
        tmp_path_factory.mktemp("replay"),
        Model("layers", "Layers", "", ranges=("n=1..96@48",)),
    )
    files = Files.of(model, folder)
    files.onnx.parent.mkdir()
    small_models.save(
        files.onnx,
        [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"y{n}"]) for n in WIDTHS],
        *([(f"{port}{n}", TensorProto.FLOAT, ["n", n]) for n in WIDTHS] for port in "xy"),
        {f"w{n}": small_models.floats(n, n) for n in WIDTHS},
    )
    files.expected.touch()
    workspace = Workspace(folder, BUILD / "kintune", True, "test")
    subject = Replayed(workspace, "replay", model, threads=1, tasks=2, seconds=600, seeds=2)
    pools = subject.tool("measure_pools", 22, 600)
    assert pool_size(pools) == 22 + 2 and 0.9 < pools["coverage"] < 1
    for task in pools["tasks"]:
        analytic, *others = task["schedules"]
        assert analytic["relative"] == 1 and all(each["relative"] > 0 for each in others)
        for each in others:
            each["relative"] = 2
        next(each for each in others if each["is_random"])["relative"] = 0.5
        task |= {"seconds": 1e-3, "noise": [0.01, -0.01, 0, 0.02, -0.02]}
    pools["build_seconds"] = 100
    subject.pools_path.parent.mkdir()
    subject.pools_path.write_text(json.dumps(pools))
    return subject


def replay(subject, tmp_path, **job):
    (database := tmp_path / "db").unlink(missing_ok=True)
    reply = subject.tool("replay", subject.pools_path, database, json.dumps({"seeds": [1], **job}))
    return reply["runs"][0]


@pytest.mark.parametrize("strategy", ["ansor", "family", "auto"])
def test_a_search_without_a_budget_finds_the_best_of_the_pool(subject, tmp_path, strategy):
    run = replay(subject, tmp_path, strategy=strategy, round=4)
    for task in run["tasks"]:
        assert subject.times.relative[task["digest"]][task["leaders"][-1]["schedule"]] == 0.5
    assert run["result"]["trials"] <= pool_size(subject.pools)
    assert run["searched_until"] > 100 * run["result"]["trials"]  # building is on its clock


def test_every_variant_keeps_to_the_pool_and_makes_the_tables(subject):
    one = replace(subject, seeds=1)
    one.pools_path.write_text(json.dumps(subject.pools | {"build_seconds": 0.1}))
    try:
        rows = {variant: one.replay(variant) for variant in strategy_tables.VARIANTS}
    finally:
        one.pools_path.write_text(json.dumps(subject.pools))
    assert all(row["trials"] == [6] for row in rows.values())  # a quarter of the pools
    starts = {v: row["curves"][0][0].latency for v, row in rows.items() if v.strategy == "auto"}
    assert [v.without for v, start in starts.items() if start != 1] == [("warm-start",)]
    assert rows[Variant("auto", ("learning",))]["training_seconds"] == [0]

    results = strategy_tables.Results(one, rows, {"picks": 0})
    checks = {variant: [rows[variant]] for variant in strategy_tables.LIVE}
    text = strategy_tables.sections([results], checks)[0].text
    assert all(f"| Without {title} " in text for title in strategy_tables.PARTS.values())


def test_a_survey_times_different_schedules_beside_their_cycles(subject):
    for task in subject.tool("survey", 4, 600, 1)["tasks"]:
        default, *others = task["schedules"]
        assert 1 <= len(others) <= 3 and all(each["text"] != default["text"] for each in others)
        assert all(each["seconds"] > 0 and each["cycles"] > 0 for each in task["schedules"])
    with pytest.raises(BenchError, match="numbers above 0"):
        subject.tool("survey", "many", 600, 1)


def test_unknown_parts_and_other_models_pools_are_refused(subject, tmp_path):
    with pytest.raises(BenchError, match="no part of a search"):
        replay(subject, tmp_path, strategy="auto", without=["luck"])
    other = replace(subject, model=replace(subject.model, ranges=("n=40",)))
    with pytest.raises(BenchError, match="must be measured again"):
        replay(other, tmp_path, strategy="auto")


def test_pools_from_a_busy_machine_are_not_kept(subject, monkeypatch):
    noisy = {"tasks": [{"schedules": [{"error": error} for error in (None, 0.01, 0.2, 0.4)]}]}
    monkeypatch.setattr(Replayed, "tool", lambda *_: noisy)
    fresh = replace(subject, seconds=1)
    with pytest.raises(BenchError, match=r"too busy.* 20%"):
        _ = fresh.pools
    assert not fresh.pools_path.exists()
