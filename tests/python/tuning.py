"""A model of one layer, and the means to tune it with faulty_cc.py and to watch that."""

import os
import shlex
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

# A task at its limit gets no more trials. The tanh keeps so short a product far from it on any CPU.
ROWS, DEPTH, WIDTH = 48, 12, 96
WEIGHTS = np.random.default_rng(0).standard_normal((DEPTH, WIDTH), dtype=np.float32) / 4


def model_of(graph):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture
def model(tmp_path):
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Tanh", ["h"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [ROWS, DEPTH])],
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
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql).fetchall()


def outcomes(database):
    try:
        rows = query(database, "SELECT outcome FROM records") if database.exists() else []
    except sqlite3.OperationalError:  # it is still being made
        rows = []
    return [outcome for (outcome,) in rows]


def assert_computes_the_layer(kintune, folder):
    x = np.random.default_rng(1).standard_normal((ROWS, DEPTH), dtype=np.float32)
    inputs, outputs = folder.with_name("in.npz"), folder.with_name("out.npz")
    np.savez(inputs, x=x)
    kintune("run", folder, "--inputs", inputs, "--outputs", outputs)
    np.testing.assert_allclose(np.load(outputs)["y"], np.tanh(x @ WEIGHTS), atol=1e-4)


def sources(folder):
    return {path.name: path.read_text() for path in (folder / "src").glob("*.c")}


def compiled(kintune, model, name, *options):
    folder = model.with_name(name)
    kintune("compile", model, "-o", folder, "--threads", 1, *options, env={"CC": "cc"})
    return sources(folder)


def tune_arguments(model, *options):
    return ["tune", model, "-o", model.with_name("out"), "--threads", 1, *options]


@contextmanager
def running(kintune, arguments, launch=()):
    command = [*launch, kintune.path, *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def on_a_busy_core():
    """Gives the words that start a command there."""
    launch = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    command = [*launch, "sh", "-c", "while kill -0 $PPID; do :; done"]
    with subprocess.Popen(command, start_new_session=True) as loop:
        try:
            yield launch
        finally:
            loop.kill()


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
