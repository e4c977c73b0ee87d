"""Whole models for the GPU targets: tuned and checked through OpenCL, and compiled for CUDA."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench import catalog, process
from bench.accuracy import file_error
from bench.catalog import Files, load_arrays
from bench.gpu import find_nvcc
from bench.table import table
from bench.workspace import Row, Workspace

ARCHITECTURES = ("sm_80", "sm_90")
REFUSE_SPILLS = ("-Xptxas", "-warn-spills,-warn-lmem-usage,-Werror")
HEADER = ("Model", "OpenCL trials", "Failed", "Error", "Bound", *ARCHITECTURES)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    model: catalog.Model
    lengths: tuple[int, ...] = ()  # with a range: those to check

    @property
    def options(self) -> tuple[str, ...]:
        ranges = ("--dim", "batch_size=1", "--dim", "sequence_length=1..512")
        return ranges if self.lengths else ()


CASES = [
    *(
        Case(name, catalog.BY_NAME[name].title, catalog.BY_NAME[name])
        for name in ("resnet18", "mobilenet_v2", "minilm")
    ),
    Case("minilm_range", "MiniLM-L6, 1..512", catalog.BY_NAME["minilm_xenova"], (1, 19, 128, 509)),
]


def save_at_length(files: Files, length: int, inputs: Path, expected: Path) -> None:
    """The sample's first sequence, cut or repeated, and ONNX Runtime's outputs for it."""
    import onnxruntime

    given = {
        name: np.resize(value[0], (1, length)) for name, value in load_arrays(files.inputs).items()
    }
    session = onnxruntime.InferenceSession(str(files.onnx))
    names = [output.name for output in session.get_outputs()]
    np.savez(inputs, allow_pickle=False, **given)
    np.savez(expected, **dict(zip(names, session.run(names, given), strict=True)))


def error_of(workspace: Workspace, build: Path, inputs: Path, expected: Path) -> float:
    outputs = build.with_name("outputs.npz")
    process.run(workspace.program, "run", build, "--inputs", inputs, "--outputs", outputs)
    return file_error(outputs, expected)


def tune_for_opencl(workspace: Workspace, case: Case, seconds: int) -> Row:
    files, scratch = workspace.files(case.model), workspace.scratch("gpu-models", case.name)
    build = scratch / "out"
    options = ("--target", "opencl", "--time", f"{seconds}s", "--db", scratch / "schedules.db")
    report, _ = workspace.kintune("tune", files.onnx, "-o", build, *options, *case.options)
    errors = [] if case.lengths else [error_of(workspace, build, files.inputs, files.expected)]
    for length in case.lengths:
        inputs, expected = scratch / "inputs.npz", scratch / "expected.npz"
        process.in_fresh_process(save_at_length, files, length, inputs, expected)
        errors.append(error_of(workspace, build, inputs, expected))
    print(f"{case.name}: {report['trials']} trials, error {max(errors):.1e}", file=sys.stderr)
    return {"trials": report["trials"], "failed": report["failed"], "error": max(errors)}


def compile_for_cuda(workspace: Workspace, case: Case, architecture: str) -> Row:
    """Fails if a kernel spills, or keeps anything else in local memory."""
    scratch = workspace.scratch("gpu-models", f"{case.name}-{architecture}")
    nvcc = shlex.join([*find_nvcc(), *REFUSE_SPILLS])
    options = ("--target", f"cuda:{architecture}", "--db", scratch / "empty.db", *case.options)
    command = (
        workspace.program,
        "compile",
        workspace.files(case.model).onnx,
        "-o",
        scratch / "out",
    )
    return {"seconds": process.run("env", f"NVCC={nvcc}", *command, *options).seconds}


def measure(workspace: Workspace, case: Case, seconds: int) -> tuple[list[str], bool]:
    tuned = workspace.row(
        "gpu-models", case.name, partial(tune_for_opencl, workspace, case, seconds)
    )
    cells = (
        ["FAILED", "", ""]
        if "failure" in tuned
        else [str(tuned["trials"]), str(tuned["failed"]), f"{tuned['error']:.1e}"]
    )
    builds = [
        workspace.row(
            "gpu-models", f"{case.name}-{each}", partial(compile_for_cuda, workspace, case, each)
        )
        for each in ARCHITECTURES
    ]
    verdicts = ["FAILED" if "failure" in build else "no spills" for build in builds]
    is_well = (
        "failure" not in tuned
        and tuned["error"] <= case.model.tolerance
        and "FAILED" not in verdicts
    )
    return [case.title, *cells, f"{case.model.tolerance:.0e}", *verdicts], is_well


def main(workspace: Workspace, pattern: str, seconds: int) -> bool:
    # Each command gets an empty cache folder, where PoCL would compile every kernel again.
    os.environ.setdefault("POCL_CACHE_DIR", str(workspace.folder / "builds" / "pocl"))
    rows = [measure(workspace, case, seconds) for case in CASES if re.search(pattern, case.name)]
    text = table(HEADER, [cells for cells, _ in rows])
    workspace.result_path("gpu-models.md").write_text(text)
    print(text, end="")
    return all(is_well for _, is_well in rows)
