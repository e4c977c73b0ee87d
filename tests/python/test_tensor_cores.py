"""Tensor cores: compiled by nvcc, and run in the stand-in's emulation of their instructions."""

import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

from conftest import BUILD
from gpus import EMULATING_NVCC, REFUSING_SPILLS, STAND_IN, run
from small_models import FLOAT, floats, save

HALF = TensorProto.FLOAT16


def halves(*shape, seed=0):
    return floats(*shape, seed=seed).astype(np.float16)


def product(path, kind=FLOAT):
    w = floats(72, 20, seed=1).astype(helper.tensor_dtype_to_np_dtype(kind))
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return save(path, nodes, [("x", kind, [19, 72])], [("y", kind, [19, 20])], {"w": w}), w


@pytest.mark.usefixtures("driver")
def test_random_schedules_match_the_evaluator(monkeypatch):
    monkeypatch.delenv("STAND_IN_LOG")
    env = {**os.environ, "NVCC": EMULATING_NVCC, "KINTUNE_GPU": "cuda"}
    command = [BUILD / "tests" / "test_gpu_schedules", "tensor_schedules_match_the_evaluator"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert "[  PASSED  ] 1 test" in done.stdout + done.stderr, done.stdout + done.stderr


@pytest.mark.usefixtures("driver")
def test_float16_is_rounded_only_where_the_model_declares_it_and_a_product_reads_it(
    kintune, tmp_path
):
    """The last product is of float32. Rounding either of its operands would show a hundredfold."""
    weights = {"a": halves(24, 40, seed=1), "b": halves(40, 9, seed=2), "c": floats(9, 16, seed=3)}
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["first"]),
        helper.make_node("Relu", ["first"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "b"], ["second"]),
        helper.make_node("Cast", ["second"], ["wide"], to=FLOAT),
        helper.make_node("MatMul", ["wide", "c"], ["y"]),
    ]
    ports = [("x", HALF, [37, 24])], [("y", FLOAT, [37, 16])]
    model, out = save(tmp_path / "model.onnx", nodes, *ports, weights), tmp_path / "out"
    options = ["--target", "cuda", "--tensor-cores", "float16"]
    tasks = kintune.json("inspect", model, *options)["tasks"]
    options += [f"--schedule={task['digest']}=tensor" for task in tasks[:2]]
    kintune("compile", model, "-o", out, *options, env={"NVCC": EMULATING_NVCC})
    x = halves(37, 24)
    hidden = np.maximum(x.astype(np.float64) @ weights["a"], 0).astype(np.float16)
    expected = hidden.astype(np.float64) @ weights["b"] @ weights["c"]
    errors = abs(run(kintune, out, x=x) - expected).max(axis=1) / abs(expected).max()
    assert np.median(errors) < 2e-6  # a row of the others has a tie in `hidden`
    assert errors.max() < 5e-4


@pytest.mark.usefixtures("driver")
def test_tf32_keeps_its_bound_and_verify_allows_for_it(kintune, tmp_path):
    """The input and the weights are just under ties, so three roundings go as far as they can."""
    worst = np.float32(1 + 2**-11 - 2**-23)
    w = worst * np.eye(16, dtype=np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["first"]),
        helper.make_node("MatMul", ["first", "w"], ["y"]),
    ]
    ports = [("x", FLOAT, [16, 16])], [("y", FLOAT, [16, 16])]
    model, out = save(tmp_path / "model.onnx", nodes, *ports, {"w": w}), tmp_path / "out"
    options = ["--target", "cuda", "--tensor-cores", "tf32"]
    tasks = kintune.json("inspect", model, *options)["tasks"]
    options += [f"--schedule={task['digest']}=tensor" for task in tasks]
    kintune("compile", model, "-o", out, *options, env={"NVCC": EMULATING_NVCC})
    x = np.full((16, 16), worst)
    x[8:] = 1 + 2**-11  # a tie, which goes up
    assert run(kintune, out, x=x).tolist() == [[1] * 16] * 8 + [[1 + 2**-10] * 16] * 8
    (kernel,) = kintune.json("bench", out, "--profile", "--time", "1ms")["kernels"]
    assert kernel["computes"] == "tf32"
    inputs = ("--inputs", tmp_path / "inputs.npz")
    assert kintune.json("verify", out, *inputs)["tolerance"] == pytest.approx(2e-3 * 2**0.5)
    assert "does not agree" in kintune("verify", out, *inputs, "--tolerance", 1e-3, status=1).stderr


@pytest.mark.usefixtures("driver")
def test_the_emulation_notices_a_wait_that_is_too_short(kintune, tmp_path):
    spoiler = tmp_path / "spoil.py"
    spoiler.write_text(
        "import pathlib, runpy, sys\n"
        "if '-include' in sys.argv:\n"
        "    path = pathlib.Path(sys.argv[sys.argv.index('-include') + 1])\n"
        "    path.write_text(path.read_text().replace('await_copies<1>', 'await_copies<2>'))\n"
        f"runpy.run_path({str(STAND_IN / 'emulate.py')!r}, run_name='__main__')\n"
    )
    model, _ = product(tmp_path / "model.onnx", HALF)
    options = ("--target", "cuda", "--tensor-cores", "float16")
    digest = kintune.json("inspect", model, *options)["tasks"][0]["digest"]
    text = "tensor | rows=32 columns=32 split=1 height=1 width=1 depth=16 unroll=1 prefetch=2"
    env = {"NVCC": f"{sys.executable} {spoiler}"}
    refusal = kintune("verify", model, *options, f"--schedule={digest}={text}", env=env, status=1)
    assert "does not agree" in refusal.stderr and "nan" in refusal.stderr


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize("architecture", [80, 90])
def test_defaults_hold_the_instructions_and_do_not_spill(kintune, tmp_path, architecture):
    nodes = [
        helper.make_node("Conv", ["x", "point"], ["a"]),
        helper.make_node("Conv", ["a", "window"], ["b"], pads=[1] * 4),
        helper.make_node("Cast", ["b"], ["wide"], to=FLOAT),
        helper.make_node("Conv", ["wide", "last"], ["y"]),
    ]
    weights = {"point": halves(128, 64, 1, 1), "window": halves(128, 128, 3, 3)}
    weights["last"] = floats(256, 128, 1, 1)
    ports = [("x", HALF, [16, 64, 56, 56])], [("y", FLOAT, [16, 256, 56, 56])]
    model = save(tmp_path / "model.onnx", nodes, *ports, weights)
    options = ("--target", f"cuda:sm_{architecture}", "--tensor-cores", "tf32")
    env = {"NVCC": f"{REFUSING_SPILLS} -no-compress", "STAND_IN_DEVICES": "0"}
    kintune("compile", model, "-o", tmp_path / "out", *options, "--threads", 1, env=env)
    ptx = (tmp_path / "out" / "libmodel.so").read_text(errors="replace")
    for words in (
        "m16n8k16.row.col.f32.f16",
        "m16n8k8.row.col.f32.tf32",
        ("cvt.rn.tf32" if architecture == 90 else "cvt.rna.tf32"),
        "x4.trans",
    ):
        assert words in ptx
    assert "cp.async.cg" in ptx and "fma.rn.f32" not in ptx


@pytest.mark.usefixtures("driver")
def test_the_option_is_off_by_default_and_keys_the_tasks_that_it_changes(kintune, tmp_path):
    def schedules(model, *options):
        arguments = ("inspect", model, "--target", "cuda:sm_80", "--dump", "schedules")
        return kintune(*arguments, *options).stdout

    wide, half = product(tmp_path / "wide.onnx")[0], product(tmp_path / "half.onnx", HALF)[0]
    assert "tensor" not in schedules(wide) + schedules(half)
    assert schedules(wide, "--tensor-cores", "float16") == schedules(wide)
    for model, level in (wide, "tf32"), (half, "float16"):
        assert schedules(model, "--tensor-cores", level).split("=")[0] not in schedules(model)


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(("kind", "level"), [(HALF, "float16"), (FLOAT, "tf32")])
def test_inspect_names_the_arithmetic_of_the_schedule(kintune, tmp_path, kind, level):
    model, _ = product(tmp_path / "model.onnx", kind)
    arguments = ("inspect", model, "--target", "cuda:sm_80", "--tensor-cores", level)
    (task,) = kintune.json(*arguments)["tasks"]
    assert task["computes"] == level
    (task,) = kintune.json(*arguments, f"--schedule={task['digest']}=direct")["tasks"]
    assert task["computes"] == "float32"


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(("weight", "status"), [(1, 0), (np.inf, 1)])
def test_padding_meets_no_infinite_weight(kintune, tmp_path, weight, status):
    """Tensor cores take padding for zeros, which would give NaN."""
    w = halves(16, 8, 3, 3)
    w[3, 2, 0, 0] = weight
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    ports = [("x", HALF, [1, 8, 6, 6])], [("y", HALF, [1, 16, 6, 6])]
    model = save(tmp_path / "model.onnx", nodes, *ports, {"w": w})
    arguments = ("inspect", model, "--target", "cuda:sm_80", "--tensor-cores", "float16")
    digest = kintune.json(*arguments)["tasks"][0]["digest"]
    done = kintune(*arguments, f"--schedule={digest}=tensor", "--dump", "schedules", status=status)
    assert ("not an algorithm for this task" in done.stderr) == bool(status)


@pytest.mark.usefixtures("driver")
def test_the_option_is_refused_where_it_cannot_be_met(kintune, package, tmp_path):
    model, _ = product(tmp_path / "model.onnx")
    for target in ("x86-64-v3", "x86-64", "cuda:sm_75"):
        arguments = ("-o", tmp_path / "out", "--target", target, "--tensor-cores", "tf32")
        assert "sm_80 or later" in kintune("compile", model, *arguments, status=1).stderr
    with pytest.raises(package.Error, match=r"tensor_cores=.* needs a CUDA GPU"):
        package.compile(model, tmp_path / "out", tensor_cores="tf32")
    with pytest.raises(ValueError, match="off, float16 or tf32"):
        package.compile(model, tmp_path / "out", tensor_cores="fp8")
