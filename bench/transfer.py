"""What a new model gains from the schedules of others, and how long Ansor needs for as much."""

import math
import statistics
from dataclasses import asdict, dataclass
from functools import partial

from bench import curves, timing
from bench.catalog import Model, named
from bench.curves import Factor, KernelTimes
from bench.engines import Engine
from bench.process import in_fresh_process
from bench.runs import Subject, command_seconds
from bench.table import table
from bench.workspace import Row, Workspace

MODES = {"best": "One donor", "all": "All donors"}  # by the value of --donor

PAPER_DONORS = {
    "resnet18": "resnet50",
    "resnet50": "googlenet",
    "alexnet": "vgg16",
    "vgg16": "googlenet",
    "mobilenet_v2": "efficientnet_b4",
    "efficientnet_b0": "efficientnet_b4",
    "efficientnet_b4": "efficientnet_b0",
    "googlenet": "resnet50",
    "mnasnet": "googlenet",
    "bert_base": "mobilebert",
    "mobilebert": "bert_base",
}
PAPER_SHARE, PAPER_LONGER = 0.49, 6.5

RETIMING_SHARE = 0.06  # of a model's own tuning
OVERSHOOT = 0.99  # Ansor stops by its own times, which flatter it, so it must go a little further


@dataclass(frozen=True)
class Settings:
    benchmark: str
    models: list[Model]
    seconds: int  # of a model's own tuning
    patience: int  # Ansor is cut off after so many times the transfer's search
    rounds: int  # of timing whole models
    threads: int = 2

    @property
    def own(self) -> str:
        return f"own-{self.seconds}s"


FULL = Settings("transfer", named(*PAPER_DONORS), seconds=180, patience=11, rounds=15)
QUICK = Settings("transfer-quick", named("minilm", "mobilebert"), seconds=15, patience=2, rounds=3)


def tune_alone(subject: Subject, settings: Settings) -> Row:
    return subject.tune(settings.own, "--transfer", "off", "--time", f"{settings.seconds}s")


def time_whole_models(subject: Subject, settings: Settings) -> Row:
    subject.build("compile", "untuned")
    names = {"untuned": "untuned", "own": settings.own} | {mode: mode for mode in MODES}
    engines = {
        key: Engine("kintune", subject.output(name), subject.threads) for key, name in names.items()
    }
    files, tolerance = subject.workspace.files(subject.model), subject.model.tolerance
    return asdict(in_fresh_process(timing.alternate, engines, files, tolerance, settings.rounds))


def race_ansor(subject: Subject, settings: Settings, runs: list[Row], goal: float) -> Row:
    searching = settings.patience * max(run["searched_until"] for run in runs)
    finishing = 1.5 * max(run["seconds"] - run["searched_until"] for run in runs)
    budget = ("--time", f"{math.ceil(searching + finishing)}s")
    stop = ("--latency", f"{100 * OVERSHOOT * goal:.2f}%")
    return subject.tune("ansor", "--strategy", "ansor", *budget, *stop)


def measure(subject: Subject, settings: Settings, own: Row, donors: list[Subject]) -> Row:
    databases = [donor.database(settings.own) for donor in donors]
    runs = {
        mode: subject.tune(mode, "--transfer", "only", "--donor", mode, donors=databases)
        for mode in MODES
    }
    retiming = RETIMING_SHARE * settings.seconds
    finals = [change for run in (own, *runs.values()) for change in curves.final_changes(run)]
    times = subject.retime(finals, retiming, KernelTimes({}, {}))
    latencies = {key: curves.final_latency(run, times) for key, run in {"own": own, **runs}.items()}
    whole = time_whole_models(subject, settings)

    goal = min(latencies[mode] for mode in MODES)
    ansor = race_ansor(subject, settings, list(runs.values()), goal)
    curve = curves.curve(ansor, subject.retime(curves.changes(ansor), retiming, times))
    for name in ("untuned", "ansor", *MODES):
        subject.discard_output(name)
    row: Row = {"latencies": latencies, "whole": whole}
    row["ansor"] = {"searched_until": ansor["searched_until"], "curve": curve}
    for mode, run in runs.items():
        row[mode] = {"searched_until": run["searched_until"], "seconds": command_seconds(run)}
        row[mode] |= run["result"]
    return row


def whole_ratio(row: Row, slower: str, faster: str) -> float:
    """The median over the rounds, so that drifts of the machine cancel."""
    rounds = zip(*(row["whole"]["milliseconds"][key] for key in (slower, faster)), strict=True)
    return float(statistics.median(a / b for a, b in rounds))


def ansor_seconds(row: Row, mode: str) -> Factor:
    points = (curves.Point(*point) for point in row["ansor"]["curve"])
    match = curves.first_at(points, row["latencies"][mode])
    if match == curves.NEVER:
        return Factor(row["ansor"]["searched_until"], ">")
    return Factor(match.seconds)


def ansor_longer(row: Row, mode: str) -> Factor:
    seconds = ansor_seconds(row, mode)
    return Factor(seconds.value / row[mode]["searched_until"], seconds.sign)


def share(speedup: float, own_speedup: float) -> str:
    """The paper's measure. It means nothing where tuning gains next to nothing."""
    return f"{(speedup - 1) / (own_speedup - 1):.0%}" if own_speedup > 1.005 else "-"


def gain_cells(rows: list[Row], mode: str) -> list[str]:
    """Of one model, or of the geometric means of several."""

    def speedup(key: str) -> float:
        return statistics.geometric_mean(1 / row["latencies"][key] for row in rows)

    def whole(slower: str, faster: str) -> float:
        return statistics.geometric_mean(whole_ratio(row, slower, faster) for row in rows)

    by_kernels = (speedup("own"), speedup(mode))
    as_wholes = (whole("untuned", "own"), whole("untuned", mode))
    return [
        cell
        for (own, ours), behind in (
            (by_kernels, by_kernels[0] / by_kernels[1]),
            (as_wholes, whole(mode, "own")),
        )
        for cell in (f"{own:.3f}", f"{ours:.3f}", share(ours, own), f"{behind - 1:+.1%}")
    ]


def gain_table(rows: dict[Model, Row], mode: str) -> str:
    lines = [[model.title, *gain_cells([row], mode)] for model, row in rows.items()]
    lines.append(["**Geometric mean**", *gain_cells(list(rows.values()), mode)])
    lines.append(["Transfer-Tuning's paper", *[""] * 6, f"{PAPER_SHARE:.0%}"])
    columns = ["Transfer", "Share", "Behind"]
    return table(["Model", "Kernels: own", *columns, "Whole: own", *columns], lines)


def time_table(rows: dict[Model, Row], mode: str) -> str:
    def line(model: Model, row: Row) -> list[str]:
        result, ansor = row[mode], ansor_seconds(row, mode)
        return [
            model.title,
            result["transfer"]["donor"] or "none",
            PAPER_DONORS.get(model.name, ""),
            f"{result['transferred']} + {result['stored']} of {result['tasks']}",
            f"{result['searched_until']:.1f}",
            f"{result['seconds']:.1f}",
            f"{ansor.sign} {ansor.value:.0f}".strip(),
            str(ansor_longer(row, mode)),
        ]

    lines = [line(model, row) for model, row in rows.items()]
    seconds = (
        f"{statistics.geometric_mean(row[mode][key] for row in rows.values()):.1f}"
        for key in ("searched_until", "seconds")
    )
    longer = curves.mean_factor([ansor_longer(row, mode) for row in rows.values()])
    lines.append(["**Geometric mean**", "", "", "", *seconds, "", str(longer)])
    lines.append(["Transfer-Tuning's paper", *[""] * 6, str(PAPER_LONGER)])
    header = ["Model", "Donor", "Paper's donor", "Tasks transferred + shared", "Search, s"]
    return table([*header, "Command, s", "Ansor, s", "Ansor / search"], lines)


def markdown(settings: Settings, rows: dict[Model, Row]) -> str:
    text = f"Seconds of a model's own tuning: {settings.seconds}. Threads: {settings.threads}.\n"
    for mode, title in MODES.items():
        text += f"\n### {title}: time\n\n{time_table(rows, mode)}"
        text += f"\n### {title}: speed over the untuned model's\n\n{gain_table(rows, mode)}"
    return text


def main(workspace: Workspace, settings: Settings) -> bool:
    subjects = [
        Subject(workspace, settings.benchmark, m, settings.threads) for m in settings.models
    ]
    tuned = {}
    for subject in subjects:
        action = partial(tune_alone, subject, settings)
        run = workspace.row(settings.benchmark, subject.label(settings.own), action)
        if "failure" not in run:
            tuned[subject] = run

    rows = {}
    for subject, own in tuned.items():
        donors = [other for other in tuned if other != subject]
        label = subject.label(f"{settings.seconds}s-{len(donors)}-donors")
        row = workspace.row(
            settings.benchmark, label, partial(measure, subject, settings, own, donors)
        )
        if "failure" not in row:
            rows[subject.model] = row
    if rows:
        text = markdown(settings, rows)
        workspace.result_path(f"{settings.benchmark}.md").write_text(text)
        print(text, end="")
    return len(rows) == len(subjects)
