"""Compiles each model and compares its outputs with ONNX Runtime's."""

import shutil
import sys
from functools import partial

from bench import process
from bench.accuracy import file_error
from bench.catalog import Model
from bench.table import table
from bench.workspace import Row, Workspace, shape_options

HEADER = ("Model", "File, MB", "Error", "Bound", "Agrees", "Compile, s", "Peak, MB", "Peak / file")


def measure(workspace: Workspace, model: Model) -> Row:
    files = workspace.files(model)
    scratch = workspace.scratch("agreement", model.name)
    build, outputs = scratch / "out", scratch / "outputs.npz"
    options = ("--db", scratch / "empty.db", *shape_options(model, files))
    _, compiled = workspace.kintune("compile", files.onnx, "-o", build, *options)
    process.run(workspace.program, "run", build, "--inputs", files.inputs, "--outputs", outputs)
    error = process.in_fresh_process(file_error, outputs, files.expected)
    print(f"{model.name}: error {error:.1e}, compiled in {compiled.seconds:.1f} s", file=sys.stderr)
    if error <= model.tolerance:  # otherwise the build stays, to be looked into
        shutil.rmtree(scratch)
    return {
        "error": error,
        "megabytes": files.size() / 1e6,
        "seconds": compiled.seconds,
        "peak_megabytes": compiled.peak_megabytes,
    }


def agrees(model: Model, row: Row) -> bool:
    return "failure" not in row and row["error"] <= model.tolerance


def cells(model: Model, row: Row) -> list[str]:
    if "failure" in row:
        return [model.title, "", "", "", "FAILED"]
    return [
        model.title,
        f"{row['megabytes']:.0f}",
        f"{row['error']:.1e}",
        f"{model.tolerance:.0e}",
        "yes" if agrees(model, row) else "NO",
        f"{row['seconds']:.1f}",
        f"{row['peak_megabytes']:.0f}",
        f"{row['peak_megabytes'] / row['megabytes']:.2f}",
    ]


def main(workspace: Workspace, models: list[Model]) -> bool:
    rows = [
        (model, workspace.row("agreement", model.name, partial(measure, workspace, model)))
        for model in models
    ]
    text = table(HEADER, [cells(*row) for row in rows])
    workspace.result_path("agreement.md").write_text(text)
    print(text, end="")
    return all(agrees(*row) for row in rows)
