"""What goes wrong on real GPUs: devices that fail, differ or lack something, and odd weights."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from gpus import EMULATING_NVCC, STAND_IN, run
from operator_cases import declare, difference, make_model, run_onnxruntime, run_program
from small_models import FLOAT, dense, floats, save
from test_import import floats as float_port
from test_import import tensor
from tuning import query

IDLE_NVCC = str(STAND_IN / "idle_nvcc")


@pytest.fixture(scope="module")
def tuned(kintune, stand_in, tmp_path_factory):
    """A run on the second of two unlike GPUs, each of which allows one process."""
    folder = tmp_path_factory.mktemp("tuned")
    dense(folder / "model.onnx")
    env = {
        "LD_LIBRARY_PATH": str(stand_in("driver.cpp", "libcuda.so.1").parent),
        "STAND_IN_LOG": str(folder / "calls"),
        "STAND_IN_DEVICES": "2",
        "STAND_IN_OLD": "0",
        "STAND_IN_EXCLUSIVE": str(folder),
        "NVCC": EMULATING_NVCC,
    }
    options = ("--target", "cuda", "--devices", "1,", "--trials", 1, "--db", folder / "db")
    files = (folder / "model.onnx", "-o", folder / "out", "--report", folder / "report.json")
    kintune("tune", *files, *options, env=env)
    return SimpleNamespace(
        folder=folder,
        env=env,
        report=json.loads((folder / "report.json").read_text()),
        calls=[line.split() for line in (folder / "calls").read_text().splitlines()],
    )


def test_only_the_worker_is_on_a_gpu_and_on_the_chosen_one(tuned):
    assert tuned.report["result"]["target"] == "cuda:sm_80"
    assert tuned.report["result"]["failed"] == 0
    assert {call[1] for call in tuned.calls if call[0] == "cuDeviceGet"} == {"1"}
    assert all(task["profile"]["ms"] > 0 for task in tuned.report["tasks"])


def test_the_stand_in_keeps_a_second_process_off_an_exclusive_gpu(kintune, tuned):
    holding = (
        "import ctypes, subprocess, sys; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0);"
        "cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 101);"
        "subprocess.run(sys.argv[1:])"
    )
    command = [sys.executable, "-S", "-c", holding, kintune.path, "bench", tuned.folder / "out"]
    env = os.environ | tuned.env | {"KINTUNE_DEVICE": "1"}
    said = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
    assert re.search("cuDevicePrimaryCtxRetain failed.*CUDA error 46", said)


def test_bench_does_not_blame_its_inputs_for_the_device(kintune, tuned):
    env = tuned.env | {"KINTUNE_DEVICE": "1", "STAND_IN_FAIL": "Launch"}
    said = kintune("bench", tuned.folder / "out", status=1, env=env).stderr
    assert "out of memory" in said
    assert "--inputs" not in said


def test_samples_and_profiles_are_queued_before_they_start(tuned):
    letters = {"cuLaunchHostFunc": "H", "cuEventRecord": "e", "cuLaunchKernel": "k"}
    last_load = max(i for i, call in enumerate(tuned.calls) if call[0].endswith("CtxRetain"))
    for calls in (tuned.calls[:last_load], tuned.calls[last_load:]):
        story = "".join(letters.get(call[0], ".") for call in calls)
        starts = [calls[sample.start() + 1] for sample in re.finditer("He[k.]*ke", story)]
        assert 2 * len(starts) == story.count("e") > 0
        held = starts.count(["cuEventRecord", "held"])
        assert 2 * held > len(starts)  # a hold also ends by itself, if the machine is busy


def test_records_name_nvcc(tuned):
    version = subprocess.check_output(["nvcc", "--version"], text=True)
    ((identity,),) = query(tuned.folder / "db", "SELECT identity FROM compilers")
    assert identity.startswith("nvcc")
    assert re.search(r"release [\d.]+, V[\d.]+", version)[0] in identity


@pytest.fixture
def on_cuda(kintune, driver, tmp_path):
    """Runs a command on a small model, with kernels that do nothing."""
    dense(tmp_path / "model.onnx")

    def command(*arguments, status=1, **env):
        files = (tmp_path / "model.onnx", "-o", tmp_path / "out")
        return kintune(*arguments, *files, status=status, env={"NVCC": IDLE_NVCC, **env})

    return command


TUNE = ("tune", "--target", "cuda", "--trials", 1)


def test_tuning_fails_if_the_model_cannot_be_launched(on_cuda, tmp_path):
    said = on_cuda(*TUNE, STAND_IN_FAIL="Launch").stderr
    assert re.search(r"does not run on .*Launch\w* failed: out of memory", said)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_a_schedule_is_blamed_for_its_own_faults_alone(on_cuda, database):
    """Only the timing of kernels calls this function, so the whole model still runs."""
    said = on_cuda(*TUNE, STAND_IN_FAIL="cuLaunchHostFunc").stderr
    assert "cannot go on: cuLaunchHostFunc failed: out of memory" in said
    assert not query(database, "SELECT outcome FROM records")
    on_cuda(*TUNE, status=0, STAND_IN_FAIL="cuLaunchHostFunc", STAND_IN_ERROR="700")
    assert set(query(database, "SELECT outcome FROM records")) == {("crashed",)}


def test_gpus_must_be_there_and_alike(on_cuda):
    said = on_cuda(*TUNE, "--devices", "all", STAND_IN_DEVICES="2", STAND_IN_OLD="1").stderr
    assert "it has the GPU 'Old stand-in', and the model is tuned for 'Stand-in'" in said
    assert "there is no GPU 3; the last is number 0" in on_cuda(*TUNE, "--devices", "3,").stderr


def test_nvcc_says_which_architectures_exist(on_cuda):
    known = {"ARCHITECTURES": "sm_75\nsm_80\nsm_90"}
    for target, capability in (("cuda:sm_70", "80"), ("cuda", "70")):
        said = on_cuda("compile", "--target", target, STAND_IN_CAPABILITY=capability, **known)
        assert re.search(r"V1\.2\.3.* does not build for sm_70.* sm_75 sm_80 sm_90", said.stderr)
    newer = {"STAND_IN_CAPABILITY": "120", **known}
    built = on_cuda("compile", "--target", "cuda", "--json", status=0, **newer)
    assert json.loads(built.stdout)["target"] == "cuda:sm_90"


def errors_without_float64(folder: Path) -> str:
    """What an OpenCL compiler says of the kernels for a device that lacks cl_khr_fp64."""
    flags = ["-x", "cl", "-cl-std=CL1.2", "-Xclang", "-cl-ext=-cl_khr_fp64", "-fsyntax-only", "-w"]
    sources = list(folder.glob("src/kernels_*.c"))
    assert sources
    command = ["clang", "--target=spir64", "-D__OPENCL_VERSION__=120", *flags, *sources]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.usefixtures("pocl")
def test_float32_models_need_no_float64(kintune, tmp_path):
    symmetric = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "floor"}
    nodes = [
        make_node("Shape", ["like"], ["size"]),
        make_node("Resize", ["x", "", "", "size"], ["nearest"], **symmetric),
        make_node("Resize", ["x", "", "", "size"], ["resized"], mode="cubic", axes=[0, 1]),
        make_node("Gather", ["size", "one"], ["length"]),
        make_node("HannWindow", ["length"], ["window"]),
        make_node("TopK", ["updates", "two"], ["best", "places"]),
        make_node("ScatterElements", ["start", "bins", "updates"], ["sums"], reduction="add"),
    ]
    start = np.array([0, 0, 1e-30, 1, 0, -3.5], np.float32)
    bins, updates = np.arange(400) % 4, floats(400)
    updates[bins == 1], updates[bins == 2], updates[3] = 1, 1e-30, np.inf
    constants = [tensor("one", 1), tensor("two", [2]), tensor("start", start)]
    inputs = [float_port("x", 1, "old"), float_port("like", 1, "new")]
    inputs += [declare("bins", bins), declare("updates", updates)]
    model = make_model(nodes, inputs, ["nearest", "resized", "window", "best", "sums"], constants)
    onnx.save(model, tmp_path / "model.onnx")
    out, ranges = tmp_path / "out", ("--dim", "old=1..64", "--dim", "new=2..64")
    kintune("compile", tmp_path / "model.onnx", "-o", out, "--target", "opencl", *ranges)
    assert not errors_without_float64(out)

    feed = {"x": floats(1, 14), "like": floats(1, 42), "bins": bins, "updates": updates}
    actual = run_program(kintune, tmp_path, out, feed)
    for name, expected in run_onnxruntime(model, feed).items():
        assert not difference(actual[name], expected), name
    exact = start + np.bincount(bins, updates.astype(np.float64), len(start))
    np.testing.assert_array_equal(actual["sums"], exact.astype(np.float32))


@pytest.mark.usefixtures("pocl")
def test_a_float64_model_names_what_it_needs(kintune, tmp_path):
    """PoCL has the extension, so the source is made to ask for one that does not exist."""
    ports = [[(name, onnx.TensorProto.DOUBLE, [3])] for name in "xy"]
    model, out = (
        save(tmp_path / "m.onnx", [make_node("Neg", ["x"], ["y"])], *ports),
        tmp_path / "out",
    )
    kintune("compile", model, "-o", out, "--target", "opencl")
    assert "float64_needs_cl_khr_fp64" in errors_without_float64(out)
    library = out / "libmodel.so"
    library.write_bytes(library.read_bytes().replace(b"ifdef cl_khr_fp64", b"ifdef cl_khr_none"))
    assert "the device lacks cl_khr_fp64" in run(kintune, out, status=1, x=np.zeros(3))


@pytest.mark.usefixtures("pocl")
def test_opencl_asks_for_the_limits_of_a_device(kintune, tmp_path):
    """PoCL allows one allocation a quarter of its memory."""
    ports = [("x", FLOAT, ["n"])], [("y", FLOAT, ["n"])]
    model = save(tmp_path / "model.onnx", [make_node("Neg", ["x"], ["y"])], *ports)
    out, x = tmp_path / "out", floats(100)
    building = ("compile", model, "-o", out, "--target", "opencl", "--dim", "n=1..40000000")
    narrow, small = {"POCL_MAX_WORK_GROUP_SIZE": "8"}, {"POCL_MEMORY_LIMIT": "1"}
    kintune(*building)
    assert "and the device allows it 8 and" in run(kintune, out, 1, narrow, x=x)
    assert f"in one piece, and the device allows {2**28}" in run(kintune, out, 1, small, x=x)
    kintune(*building, env=narrow)
    np.testing.assert_array_equal(run(kintune, out, env=narrow, x=x), -x)


def convolve_inside(x, w):
    """Three taps along a line, in groups, with no term where the window leaves the input."""
    (filters, channels, _), length = w.shape, x.shape[-1]
    y = np.zeros((1, filters, length))
    for k, at, tap in np.ndindex(filters, length, 3):
        first = k // (filters * channels // x.shape[1]) * channels
        if 0 <= at + tap - 1 < length:
            y[0, k, at] += (x[0, first : first + channels, at + tap - 1] * w[k, :, tap]).sum()
    return y.astype(np.float32)


@pytest.mark.usefixtures("pocl")
def test_padding_adds_nothing_under_an_infinite_weight(kintune, tmp_path):
    weights = {"dense": floats(8, 4, 3), "depthwise": floats(4, 1, 3), "given": floats(8, 4, 3)}
    for w in weights.values():
        w[1, 0, 0], w[2, 0, 2] = np.inf, np.nan
    nodes = [
        make_node("Conv", ["x", name], [f"y {name}"], pads=[1, 1], group=4 // w.shape[1])
        for name, w in weights.items()
    ]
    feed = {"x": floats(1, 4, 9), "given": weights["given"]}
    inputs = [declare(name, array) for name, array in feed.items()]
    constants = [tensor(name, w) for name, w in weights.items() if name not in feed]
    model = make_model(nodes, inputs, [node.output[0] for node in nodes], constants)
    actual = run_program(kintune, tmp_path, model, feed, "--target", "opencl")
    for name, w in weights.items():
        assert not difference(actual[f"y {name}"], convolve_inside(feed["x"], w)), name
