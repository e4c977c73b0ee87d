"""Models in int8, beside the peers on the same file and beside Kintune's float32 build."""

from dataclasses import dataclass, replace
from functools import cache, partial

from bench import machine
from bench.accuracy import distances, mean_error
from bench.catalog import Files, Model, load_arrays, sentences
from bench.contest import Contest
from bench.engines import EXACT, PEERS
from bench.process import BenchError, in_fresh_process
from bench.ranges import Subject
from bench.ratios import FASTER, OURS, latency, mean_ratio, ratio
from bench.report import FAILED, Report, Section
from bench.speed import by_threads
from bench.table import table
from bench.workspace import Row, Workspace, shape_options

FLOAT = "float32"
JUDGED = {OURS: "Kintune", EXACT: "ONNX Runtime, exact", **PEERS}

# A build that is this many times as far from the original as ONNX Runtime is wrong, and not timed.
WRONG = 2


@dataclass(frozen=True)
class Settings:
    models: list[Model]
    threads: tuple[int, ...]
    rounds: int
    ranged: list[Subject]  # each at the most threads
    seconds: int = 0  # of tuning; the float32 build is never tuned


def build_both(contest: Contest, model: Model, shapes: list[str], seconds: int) -> Row:
    assert model.original
    original = replace(contest, onnx=contest.workspace.files(model.original).onnx)
    command, *budget = ("tune", "--time", f"{seconds}s") if seconds else ("compile",)
    return {
        OURS: contest.build(command, OURS, *shapes, *budget),
        FLOAT: original.build("compile", FLOAT, *shapes),
    }


def race(contest: Contest, model: Model, case: Files, rounds: int) -> Row:
    """Where the peers' defaults saturate, the one to beat is ONNX Runtime's exact mode."""
    bar = [EXACT] if machine.peers_saturate() else list(PEERS)
    entrants = dict.fromkeys([OURS, FLOAT, *bar, *PEERS])
    excused = [FLOAT, *PEERS]
    return {"bar": bar} | contest.race(entrants, case, model.tolerance, rounds, excused, mean_error)


def measure(workspace: Workspace, settings: Settings, model: Model, threads: int) -> Row:
    files = workspace.files(model)
    contest = Contest(workspace, "quantised", f"{model.name}-{threads}", files.onnx, threads)
    row = {"builds": build_both(contest, model, shape_options(model, files), settings.seconds)}
    if threads == max(settings.threads):
        engines = {name: contest.engine(name) for name in JUDGED}
        row["distances"] = found = in_fresh_process(distances, engines, files.samples)
        if not found[OURS] <= WRONG * found[EXACT]:
            raise BenchError(f"the outputs are too far from the original's: {found}")
    row |= race(contest, model, files, settings.rounds)
    contest.discard()
    return row


def measure_ranged(workspace: Workspace, settings: Settings, subject: Subject) -> list[Row]:
    model, threads = subject.model, max(settings.threads)

    @cache  # the libraries are built once, and only if a row is still to be measured
    def start() -> Contest:
        onnx, (batch, sequence) = workspace.files(model).onnx, model.dimensions
        contest = Contest(workspace, "quantised", f"{model.name}-ranged", onnx, threads)
        shapes = ["--dim", f"{batch}=1", "--dim", f"{sequence}=1..{subject.longest}"]
        build_both(contest, model, shapes, settings.seconds)
        return contest

    def at(length: int) -> Row:
        case = start().case(sentences(load_arrays(workspace.files(model).inputs), 1, length))
        return race(start(), model, case, settings.rounds)

    name = f"{model.name}-{subject.longest}-{threads}-{settings.seconds}s-{settings.rounds}"
    return [
        {"title": f"{model.title}, {length} of 1..{subject.longest}", "threads": threads}
        | workspace.row("quantised", f"{name}-at-{length}", partial(at, length))
        for length in subject.lengths
    ]


def speed_table(rows: list[Row], ranged: list[Row]) -> str:
    others = [*PEERS, FLOAT]

    def cells(row: Row) -> list[str]:
        figures = [f"{latency(row, OURS):.1f}", ratio(row, OURS, FASTER).with_spread()]
        figures += [f"{ratio(row, OURS, other).median:.2f}" for other in others]
        return [row["title"], str(row["threads"]), *figures]

    lines = []
    for threads, group in by_threads(rows).items():
        means = (f"{mean_ratio(group, OURS, other):.2f}" for other in (FASTER, *others))
        lines += [*map(cells, group), ["**Geometric mean**", str(threads), "", *means]]
    bar = JUDGED[EXACT] if rows[0]["bar"] == [EXACT] else "faster peer"
    versus = (f"vs {title}" for title in (bar, *PEERS.values(), FLOAT))
    return table(["Model", "Threads", "Kintune, ms", *versus], [*lines, *map(cells, ranged)])


def distance_table(rows: list[Row]) -> str:
    lines = [
        [
            row["title"],
            *(f"{row['distances'][name]:.3f}" for name in JUDGED),
            *(f"{row['builds'][name]['seconds']:.1f}" for name in (OURS, FLOAT)),
        ]
        for row in rows
        if "distances" in row
    ]
    return table(["Model", *JUDGED.values(), "Build, s", "In float32, s"], lines)


def main(workspace: Workspace, settings: Settings) -> Report:
    rows = []
    for model in settings.models:
        for threads in settings.threads:
            name = f"{model.name}-{threads}-of-{max(settings.threads)}"
            name += f"-{settings.seconds}s-{settings.rounds}"
            measurement = partial(measure, workspace, settings, model, threads)
            row = workspace.row("quantised", name, measurement)
            rows.append({"title": model.title, "threads": threads, **row})
    subjects = [subject for subject in settings.ranged if subject.model in settings.models]
    ranged = [row for each in subjects for row in measure_ranged(workspace, settings, each)]
    if not (measured := [row for row in rows if "failure" not in row]):
        return FAILED
    speeds = speed_table(measured, [row for row in ranged if "failure" not in row])
    name, state = ("quantised-tuning", "tuned") if settings.seconds else ("quantised", "untuned")
    sections = [
        Section(name, f"Speed in int8, {state}", speeds),
        Section(f"{name}-distance", "Distance from float32", distance_table(measured)),
    ]
    return Report([*sections], not any("failure" in row for row in rows + ranged))
