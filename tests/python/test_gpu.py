"""The GPU targets from the command line: OpenCL on PoCL, and CUDA against a stand-in driver."""

import subprocess

import pytest

from conftest import ROOT
from gpus import EMULATING_NVCC, REFUSING_SPILLS, layers, oddities, run
from small_models import assert_close, dense, floats
from tuning import query


@pytest.mark.usefixtures("pocl")
def test_opencl_tunes_a_range_and_its_folder_rebuilds(kintune, database, tmp_path):
    out = tmp_path / "out"
    expected = dense(tmp_path / "model.onnx", rows="rows")
    options = ("-o", out, "--target", "opencl", "--dim", "rows=0..7")
    report = kintune.json("tune", tmp_path / "model.onnx", *options, "--trials", 3)
    assert report["target"] == "opencl"
    assert report["trials"] > 0
    assert report["failed"] == 0
    assert query(database, "SELECT identity FROM compilers")[0][0].startswith("OpenCL driver ")
    (out / "libmodel.so").unlink()
    subprocess.run(["make", "-s", "-C", out / "src", "CFLAGS=-O0"], check=True)
    for rows in (0, 7):
        assert_close(run(kintune, out, x=floats(rows, 20)), expected(floats(rows, 20)))


@pytest.mark.usefixtures("pocl")
def test_opencl_runs_every_kind_of_stage_and_reports_a_bad_index(kintune, tmp_path):
    inputs, expected = oddities(tmp_path / "model.onnx")
    out = tmp_path / "out"
    kintune("compile", tmp_path / "model.onnx", "-o", out, "--target", "opencl")
    assert_close(run(kintune, out, **inputs), expected)
    inputs["row"] += 2
    assert "an index is out of range" in run(kintune, out, status=1, **inputs)

    nothing = {"OCL_ICD_VENDORS": str(tmp_path)}
    assert "no OpenCL device" in run(kintune, out, status=1, env=nothing, **inputs)
    assert "KINTUNE_DEVICE is '99'" in run(kintune, out, 1, {"KINTUNE_DEVICE": "99"}, **inputs)
    tuned = kintune(
        "tune", tmp_path / "model.onnx", "-o", out, "--target", "opencl", status=1, env=nothing
    )
    assert "no OpenCL device" in tuned.stderr


def test_the_opencl_declarations_are_those_of_its_header():
    check_declarations(
        "CL/cl.h",
        "opencl_driver.c",
        "KT_OPENCL_FUNCTIONS",
        "KtOpenCl",
        "-DCL_TARGET_OPENCL_VERSION=120",
    )


def test_the_cuda_declarations_are_those_of_its_header(toolkit):
    exported = "-D__CUDA_API_VERSION_INTERNAL"  # or the header would keep only the newest names
    check_declarations(
        "cuda.h", "cuda_driver.c", "KT_CUDA_FUNCTIONS", "KtCuda", f"-I{toolkit}/include", exported
    )


def check_declarations(header, driver, functions, state, *flags):
    """Compiles a driver after the real header, whose functions and constants must fit it."""
    text = (ROOT / "runtime" / driver).read_text()
    constants = text[text.index("enum {") + 6 : text.index("};")].rstrip(", \n").split(",")
    source = f'#include <{header}>\n#include "{driver}"\n#define BIND(f, ...) state->api.f = f;\n'
    source += f"void bind({state} *state) {{ {functions}(BIND) }}\n"
    for name, value in (constant.split("=") for constant in constants):
        source += f'_Static_assert({name} == ({value}), "");\n'
    command = ["gcc", "-x", "c", "-fsyntax-only", "-Werror", f"-I{ROOT}/runtime", *flags, "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize("architecture", [80, 90])
def test_cuda_builds_without_a_device_or_spills_and_launches_in_order(
    kintune, driver, tmp_path, architecture
):
    out = tmp_path / "out"
    building = {"NVCC": REFUSING_SPILLS, "STAND_IN_DEVICES": "0"}
    kintune(
        "compile",
        layers(tmp_path / "model.onnx"),
        "-o",
        out,
        "--target",
        f"cuda:sm_{architecture}",
        env=building,
    )
    driver()
    kintune("bench", out, "--time", "0.05s", env={"STAND_IN_DEVICES": "2", "KINTUNE_DEVICE": "1"})
    calls = driver()
    names = [call[0] for call in calls]
    assert ["cuModuleLoadData", "fatbin"] in calls
    assert ["cuDevicePrimaryCtxRetain", "1"] in calls
    assert calls[-1] == ["cuDevicePrimaryCtxRelease_v2", "0", "left"]

    # Once a model is open, an inference copies its input and output, and allocates nothing.
    start = len(names) - 1 - names[::-1].index("cuModuleGetFunction")
    weights = ["cuMemcpyAsync", "host", "device", str((out / "model.weights").stat().st_size)]
    assert calls[:start].count(weights) == 1
    assert weights not in calls[start:]
    assert not {"cuMemAlloc_v2", "cuModuleLoadData"} & set(names[start:])
    first = calls.index(["cuMemcpyAsync", "host", "device", str(16 * 64 * 112 * 112 * 4)])
    inference = calls[first + 1 : names.index("cuStreamSynchronize", first)]
    launches = [call[1] for call in inference if call[0] == "cuLaunchKernel"]
    assert launches == [call[1] for call in calls if call[0] == "cuModuleGetFunction"]
    assert inference[-1] == ["cuMemcpyAsync", "device", "host", str(16 * 64 * 56 * 56 * 4)]
    assert ["cuGraphLaunch", str(len(launches))] in calls


def test_cuda_source_computes_the_same_and_names_each_failure(kintune, driver, tmp_path):
    inputs, expected = oddities(tmp_path / "model.onnx")
    out = tmp_path / "out"
    arguments = ("compile", tmp_path / "model.onnx", "-o", out, "--target", "cuda")
    report = kintune.json(*arguments, env={"NVCC": EMULATING_NVCC, "STAND_IN_CAPABILITY": "87"})
    assert report["target"] == "cuda:sm_86"
    assert_close(run(kintune, out, **inputs), expected)

    for function in (
        "cuStreamCreate",
        "cuMemAlloc_v2",
        "cuMemHostAlloc",
        "cuModuleLoadData",
        "cuFuncSetAttribute",
        "cuLaunchKernel",
    ):
        message = run(kintune, out, status=1, env={"STAND_IN_FAIL": function}, **inputs)
        assert f"{function} failed: out of memory" in message
        assert driver()[-1] == ["cuDevicePrimaryCtxRelease_v2", "0", "left"]
    none = {"STAND_IN_DEVICES": "0"}
    assert "no CUDA device" in run(kintune, out, status=1, env=none, **inputs)
    assert "--target cuda:sm_80" in kintune(*arguments, status=1, env=none).stderr
    assert "named by NVCC" in kintune(*arguments, status=1, env={"NVCC": "missing"}).stderr


def test_cuda_tunes_with_one_worker_on_each_device(kintune, driver, tmp_path):
    expected = dense(tmp_path / "model.onnx")
    env = {"NVCC": EMULATING_NVCC, "STAND_IN_DEVICES": "2"}
    options = ("-o", tmp_path / "out", "--target", "cuda", "--devices", "all", "--trials", 2)
    report = kintune.json("tune", tmp_path / "model.onnx", *options, env=env)
    assert (report["trials"], report["failed"]) == (2, 0)
    assert {call[1] for call in driver() if call[0] == "cuDevicePrimaryCtxRetain"} == {"0", "1"}
    assert_close(run(kintune, tmp_path / "out", x=floats(3, 20)), expected(floats(3, 20)))
