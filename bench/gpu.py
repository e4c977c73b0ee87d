"""The CUDA target beside cuBLAS and cuDNN, one operator at a time, in float32, TF32 and float16.

tools/gpu_peers.cu does the timing, and gpu_check/operators.py checks the outputs.
"""

import json
import re
import shutil
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import onnx

from bench import process
from bench.gpu_check import Failure
from bench.gpu_check.operators import MODES, Operator, timer_command
from bench.gpu_check.shapes import every_shape
from bench.gpu_graphs import operator_model
from bench.ratios import Ratio
from bench.report import FAILED, Report, Section
from bench.table import table
from bench.workspace import Row, Workspace

HEADER = ("Shape", "Kintune, us", "TFLOP/s", "Peer, us", "Peer", "Ratio", "Error")


@dataclass(frozen=True)
class Settings:
    seconds: int  # of tuning for each shape; 0 keeps the default schedules
    rounds: int


def build_timer(workspace: Workspace) -> Path:
    program = workspace.scratch("gpu", "timer") / "gpu_peers"
    process.run(*timer_command(program))
    return program


def build(workspace: Workspace, operator: Operator, seconds: int) -> Path:
    folder = workspace.scratch("gpu", operator.name)
    operator.write_operands(folder)
    onnx.save(operator_model(operator), folder / "model.onnx")
    command, *budget = ("tune", "--time", f"{seconds}s") if seconds else ["compile"]
    workspace.build(command, folder / "model.onnx", folder, *operator.mode.options, *budget)
    return folder


def measure(workspace: Workspace, timer: Path, settings: Settings, operator: Operator) -> Row:
    folder = build(workspace, operator, settings.seconds)
    row: Row = json.loads(process.run(timer, folder, settings.rounds, *operator.arguments).output)
    try:
        row["error"] = operator.check(folder, row)
    except Failure as fault:
        raise process.BenchError(f"{fault}; the files are in {folder}") from fault
    shutil.rmtree(folder)
    print(f"{operator.title}: {speedup(row).median:.2f}x {row['peer']}", file=sys.stderr)
    return row


def speedup(row: Row) -> Ratio:
    return Ratio.of_rounds((theirs, ours) for ours, theirs in row["rounds"])


def cells(operator: Operator, row: Row) -> list[str]:
    shape = operator.shape
    if "failure" in row:
        return [shape.name, "FAILED"]
    ours, theirs = map(statistics.median, zip(*row["rounds"], strict=True))
    return [
        shape.name,
        f"{1e6 * ours:.1f}",
        f"{1e-12 * shape.flops / ours:.2f}",
        f"{1e6 * theirs:.1f}",
        row["peer"],
        speedup(row).with_spread(),
        f"{row['error']:.0e}",
    ]


def markdown(rows: list[tuple[Operator, Row]]) -> str:
    text = ""
    for group, members in groupby(rows, lambda entry: entry[0].group):
        entries = list(members)
        text += f"#### {group}\n\n{table(HEADER, [cells(*entry) for entry in entries])}\n"
        if measured := [row for _, row in entries if "failure" not in row]:
            mean = statistics.geometric_mean(speedup(row).median for row in measured)
            text += f"Geometric mean on {measured[0]['device']}: {mean:.2f}x"
            if target := entries[0][0].mode.target:
                text += f", which {'meets' if mean >= target else 'misses'} the target of {target}x"
            text += ".\n\n"
    return text


def lacks_device(workspace: Workspace, operator: Operator) -> str | None:
    """Kintune's own words for it, if so."""
    try:
        build(workspace, operator, 0)
    except process.BenchError as error:
        return str(error)
    return None


def main(workspace: Workspace, settings: Settings, pattern: str) -> Report:
    every = [Operator(shape, mode) for mode in MODES for shape in every_shape()]
    if not (operators := [each for each in every if re.search(pattern, each.title)]):
        print(f"No shape matches {pattern!r}", file=sys.stderr)
        return FAILED
    try:
        timer = build_timer(workspace)
    except (process.BenchError, Failure) as error:
        print(f"Cannot build the timer, which needs cuBLAS and cuDNN: {error}", file=sys.stderr)
        return FAILED
    if reason := lacks_device(workspace, operators[0]):
        print(f"The timer is built, but nothing can be timed: {reason}", file=sys.stderr)
        return FAILED
    benchmark, time = f"gpu-{settings.seconds}s", partial(measure, workspace, timer, settings)
    rows = [(each, workspace.row(benchmark, each.name, partial(time, each))) for each in operators]
    text = markdown(rows)
    return Report(
        [Section("gpu", "CUDA beside cuBLAS and cuDNN", text)],
        not any("failure" in row for _, row in rows),
    )
