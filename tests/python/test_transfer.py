"""Transfer from end to end. faulty_cc.py decides the races, so no test depends on timing."""

import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from small_models import assert_close, dense, floats


@pytest.fixture
def tune(kintune, tmp_path_factory):
    """Tunes with a compiler that makes a task's first candidate win, and then the whole model."""

    def run(model, *options):
        script = Path(__file__).with_name("faulty_cc.py")
        env = {
            "CC": shlex.join([sys.executable, "-S", str(script)]),
            "FAULTS": "slow-baselines slow-untuned",
            "FAULTS_STATE": str(tmp_path_factory.mktemp("faults")),
        }
        return kintune.json("tune", model, "-o", model.with_suffix(""), *options, env=env)

    return run


def test_a_new_model_starts_from_an_exported_one(kintune, tune, database, tmp_path):
    donor, new, theirs = tmp_path / "donor.onnx", tmp_path / "new.onnx", tmp_path / "theirs.db"
    dense(donor, rows=200)
    function = dense(new, rows=260)
    first = tune(donor, "--threads", 1, "--trials", 1, "--db", theirs, "--transfer", "off")
    assert first["transferred"] == 0 and "transfer" not in first
    with closing(sqlite3.connect(theirs)) as connection, connection:
        connection.execute(
            "UPDATE records SET outcome = 'won', relative = 0.9, schedule = ? WHERE id = 2",
            ["direct | rows=16 columns=24 height=3 width=1 depth=20 unroll=2"],
        )
        connection.execute("UPDATE bests SET record = 2")
    kintune("db", "export", "--db", theirs, "-o", tmp_path / "text")
    kintune("db", "merge", tmp_path / "text")

    report = tune(new, "--threads", 1, "--trials", 9, "--transfer", "only", "--donor", "best")
    assert (report["stored"], report["transferred"], report["shipped"]) == (0, 1, "tuned")
    step = report["transfer"]
    assert (step["donor"], step["trials"], step["hints"]) == ("donor", report["trials"], 0)
    assert [(row["model"], row["score"], row["won"]) for row in step["donors"]] == [("donor", 1, 1)]

    x = floats(260, 20)
    np.savez(tmp_path / "in.npz", x=x)
    files = ("--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz")
    kintune("run", new.with_suffix(""), *files)
    assert_close(np.load(tmp_path / "out.npz")["y"], function(x))
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT accepted FROM verdicts").fetchall()[-1] == (1,)


def test_options_that_are_at_odds_are_refused_before_tuning(kintune, tmp_path):
    dense(tmp_path / "new.onnx")
    for options, status, reason in [
        (("--donor", "nobody"), 1, "has no model named nobody"),
        (("--transfer", "sometimes"), 2, "expected auto, only or off"),
        (("--transfer", "off", "--donor", "best"), 2, "takes no donor"),
        (("--transfer", "only", "--strategy", "ansor"), 2, "starts cold"),
    ]:
        arguments = ("tune", tmp_path / "new.onnx", "-o", tmp_path / "out", *options)
        assert reason in kintune(*arguments, status=status).stderr
        assert not (tmp_path / "out").exists()
