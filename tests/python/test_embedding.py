"""A generated library inside somebody else's program: threads, forks, memory and older CPUs."""

import os
import platform
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

import small_models as models
from small_models import FLOAT, assert_close, floats

HOST = Path(__file__).with_name("host.c.in")


@pytest.fixture(scope="module")
def built(kintune, tmp_path_factory):
    """Two layers and a softmax, so that threads read what others wrote; and a product that shows
    whether denormals are flushed."""
    folder = tmp_path_factory.mktemp("embedding")
    w, v = floats(32, 48, seed=1) / 4, floats(48, 32, seed=2) / 4
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["hidden"]),
        helper.make_node("Softmax", ["hidden"], ["shares"], axis=0),
        helper.make_node("MatMul", ["shares", "v"], ["y"]),
        helper.make_node("Mul", ["x", "tiny"], ["denormal"]),
    ]
    ports = [("x", FLOAT, [40, 32])], [("y", FLOAT, [40, 32]), ("denormal", FLOAT, [40, 32])]
    weights = {"w": w, "v": v, "tiny": np.float32(2e-38)}
    model, out = models.save(folder / "m.onnx", nodes, *ports, weights), folder / "out"
    target = ["--target", "x86-64-v3"] if platform.machine() == "x86_64" else []
    kintune("compile", model, "-o", out, "--threads", 2, *target)
    link = [f"-L{out}", "-lmodel", "-Wl,-rpath,$ORIGIN", "-pthread", "-lm"]
    subprocess.run(["cc", "-xc", HOST, "-xnone", f"-I{out}", "-o", out / "host", *link], check=True)

    x = floats(40, 32).clip(-1, 1) / 2
    shares = np.exp(x.astype(np.float64) @ w)
    return SimpleNamespace(out=out, x=x, y=shares / shares.sum(0) @ v)


def host(built, *command, **keywords):
    return subprocess.run(
        command, input=built.x.tobytes(), capture_output=True, check=False, timeout=200, **keywords
    )


def result(built, *command, **keywords):
    process = host(built, *command, **keywords)
    assert (process.returncode, process.stderr.decode()) == (0, "")
    y, denormal = np.frombuffer(process.stdout, np.float32).reshape(2, 40, 32)
    assert_close(y, built.y)
    assert not denormal.any()
    return process.stdout


def test_every_way_of_running_gives_the_same_bits(built):
    scenes = ["alone", "concurrent", "fork", "mode", "shared"]
    assert len({result(built, built.out / "host", scene) for scene in scenes}) == 1


def test_the_default_thread_count_is_the_affinity_mask(built):
    one_cpu = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))
    result(built, *one_cpu, built.out / "host", "default-is-one")
    result(built, *one_cpu, built.out / "host", "concurrent")


def test_damage_is_noticed_after_the_file_has_passed(built, tmp_path):
    out = shutil.copytree(built.out, tmp_path / "out")
    time.sleep(0.2)  # a file that has just been written is checked every time anyway
    result(built, out / "host", "damage", cwd=out)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="every AArch64 CPU has NEON")
def test_an_older_cpu_is_told_what_it_lacks(built):
    process = host(built, "qemu-x86_64", "-cpu", "Nehalem", built.out / "host", "alone")
    assert process.returncode == 1
    assert b"compiled for x86-64-v3, which needs avx2" in process.stderr


def test_the_runtime_and_kernels_are_clean_under_thread_sanitizer(built, tmp_path):
    out = shutil.copytree(built.out, tmp_path / "out")
    flags = ["-fsanitize=thread", "-O1", "-g"]
    make = ["make", "-s", "-j2", "-C", out / "src", "static", f"CFLAGS={' '.join(flags)}"]
    subprocess.run(make, check=True)
    link = [out / "libmodel.a", "-pthread", "-lm"]
    subprocess.run(
        ["cc", *flags, "-xc", HOST, "-xnone", f"-I{out}", "-o", out / "host", *link], check=True
    )
    program = "setarch", "-R", out / "host"  # older sanitizers cannot bear a wide address range
    result(built, *program, "concurrent")
    assert b"data race" in host(built, *program, "misuse").stderr  # so it would have noticed
