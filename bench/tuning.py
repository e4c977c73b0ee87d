"""What `tune` gains over `compile`, timed again in a fresh process, and how soon it gains that."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench.accuracy import model_error
from bench.catalog import Files, Model, load_arrays
from bench.contest import Contest
from bench.engines import Engine
from bench.process import BenchError, in_fresh_process
from bench.ratios import latency, mean_ratio, ratio
from bench.report import FAILED, Report, Section
from bench.table import table
from bench.timing import take_turns
from bench.workspace import Row, Workspace, shape_options

UNTUNED, TUNED = "untuned", "tuned"

# A share of a smaller gain than this would be mostly noise.
LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Settings:
    models: list[Model]
    threads: int
    seconds: int
    rounds: int
    section: str = "tuning"


@dataclass(frozen=True)
class Budgets(Settings):
    """Short runs beside a long one, which has the `seconds`."""

    short_seconds: int = 15
    transfer_seconds: int = 10
    donor_seconds: int = 60
    donors: dict[Model, list[Model]] = field(default_factory=dict)


def race(engines: dict[str, Engine], model: Model, files: Files, rounds: int) -> Row:
    inputs, expected = load_arrays(files.inputs), load_arrays(files.expected)
    loaded = {name: engine.load() for name, engine in engines.items()}
    errors = {
        name: model_error(model, infer(inputs), expected.values()) for name, infer in loaded.items()
    }
    if not all(error <= model.tolerance for error in errors.values()):
        raise BenchError(f"the outputs are off: {errors}")
    return {"errors": errors, "milliseconds": take_turns(loaded, inputs, rounds)}


def label(settings: Settings, model: Model, seconds: int) -> str:
    return f"{model.name}-{settings.threads}-{seconds}s-{settings.rounds}"


def database_of(workspace: Workspace, name: str) -> Path:
    """What the run of a row has stored. It stays with the row, for others to take from."""
    return workspace.result_path("tuning", f"{name}.db")


def measure(
    workspace: Workspace,
    settings: Settings,
    model: Model,
    name: str,
    seconds: int,
    donors: Sequence[Path],
) -> Row:
    files = workspace.files(model)
    contest = Contest(workspace, "tuning", model.name, files.onnx, settings.threads)
    sizes = [word for each in model.ranges for word in ("--dim", each)]
    sizes = sizes or shape_options(model, files)
    contest.build("compile", UNTUNED, *sizes)
    budget = ["--time", f"{seconds}s", *(["--transfer", "only"] if donors else [])]
    build = contest.build("tune", TUNED, *sizes, *budget, donors=donors)
    engines = {each: contest.engine(each) for each in (UNTUNED, TUNED)}
    row: Row = in_fresh_process(race, engines, model, files, settings.rounds)
    shutil.copy(contest.folder(TUNED, "schedules.db"), database_of(workspace, name))
    contest.discard()
    return {"build": build, **row}


def tuned_row(
    workspace: Workspace, settings: Settings, model: Model, seconds: int, donors: Sequence[str] = ()
) -> Row:
    """`donors` are the labels of other rows. With any, the run only transfers."""
    name = "+".join([label(settings, model, seconds), *donors])
    databases = [database_of(workspace, donor) for donor in donors]
    action = partial(measure, workspace, settings, model, name, seconds, databases)
    return workspace.row("tuning", name, action)


def reported(build: Row) -> str:
    """What `tune` itself said. Where it kept the untuned build, the race shows only noise."""
    gain = build["gain"]
    if build["shipped"] == UNTUNED:
        return "kept untuned"
    return f"{gain['speedup']:.2f}" if gain["finding"] == "faster" else str(gain["finding"])


def gain_table(settings: Settings, rows: dict[str, Row]) -> str:
    lines = [
        [
            title,
            str(settings.threads),
            f"{row['build']['seconds']:.0f}",
            str(row["build"]["trials"]),
            row["build"]["plan"],
            f"{latency(row, UNTUNED):.3g}",
            reported(row["build"]),
            ratio(row, TUNED, UNTUNED).with_spread(),
        ]
        for title, row in rows.items()
    ]
    mean = mean_ratio(rows.values(), TUNED, UNTUNED)
    least = min(ratio(row, TUNED, UNTUNED).median for row in rows.values())
    lines.append(["**Geometric mean**", *[""] * 6, f"{mean:.3f}"])
    lines.append(["Least", *[""] * 6, f"{least:.3f}"])
    header = ["Model", "Threads", "Tune, s", "Trials", "Plan", "Untuned, ms", "Reported", "Gain"]
    return table(header, lines)


def main(workspace: Workspace, settings: Settings) -> Report:
    rows = {}
    for model in settings.models:
        row = tuned_row(workspace, settings, model, settings.seconds)
        if "failure" not in row:
            rows[model.title + (", int8" if model.original else "")] = row
    if not rows:
        return FAILED
    section = Section(settings.section, "What tuning gains", gain_table(settings, rows))
    return Report([section], len(rows) == len(settings.models))


# Short budgets beside a long one ------------------------------------------------------------------


def budget_table(settings: Budgets, rows: dict[str, list[Row]]) -> str:
    """Each model has the rows of its long run, its short one and its transfer."""

    def cells(row: Row, whole: float) -> list[str]:
        gain = ratio(row, TUNED, UNTUNED)
        share = f"{(gain.median - 1) / whole:.0%}" if whole >= LEAST_GAIN else "no gain to share"
        return [gain.with_spread(), share]

    lines = []
    for title, (long, *short) in rows.items():
        gain = ratio(long, TUNED, UNTUNED)
        shares = (cell for row in short for cell in cells(row, gain.median - 1))
        lines.append([title, gain.with_spread(), *shares])
    header = ["Model", f"Gain in {settings.seconds} s", f"In {settings.short_seconds} s", "Share"]
    return table([*header, f"Transfer only, {settings.transfer_seconds} s", "Share"], lines)


def budget_rows(workspace: Workspace, settings: Budgets, model: Model) -> list[Row]:
    row = partial(tuned_row, workspace, settings)
    donors = settings.donors[model]
    if failed := [each for d in donors if "failure" in (each := row(d, settings.donor_seconds))]:
        return failed
    labels = [label(settings, donor, settings.donor_seconds) for donor in donors]
    return [
        row(model, settings.seconds),
        row(model, settings.short_seconds),
        row(model, settings.transfer_seconds, labels),
    ]


def compare_budgets(workspace: Workspace, settings: Budgets) -> Report:
    rows = {}
    for model in settings.models:
        if model not in settings.donors:
            raise SystemExit(f"suite.py names no related models for {model.name}")
        runs = budget_rows(workspace, settings, model)
        if not any("failure" in row for row in runs):
            rows[model.title + (", int8" if model.original else "")] = runs
    if not rows:
        return FAILED
    section = Section(settings.section, "How soon tuning gains", budget_table(settings, rows))
    return Report([section], len(rows) == len(settings.models))
