"""The searches that `bench/run strategies` compares, and its tables."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench import seeds
from bench.curves import Point
from bench.replays import AUTO_SECONDS, Replayed, Variant, pool_error, pool_size
from bench.report import Section
from bench.seeds import Estimate, Runs
from bench.table import table
from bench.workspace import Row

PAPER_SOONER = {0.8: 1.53, 0.9: 1.66, 1.0: 2.49}  # by the share of Ansor's final performance
NEARLY = 0.99  # level curves reach 100% at times that a thousandth of their speed decides
SHARES = sorted({*PAPER_SOONER, NEARLY})
DOMINANT_FAMILY = 0.75  # of a model's time

# What each leaves out of `ansor` and `family` alike, and then out of `family`.
FEATURES = {"analytic": (), "counts only": ("estimates",)}
HALVES = {"Both": (), "Family models": ("foresee",), "Foresee rounds": ("families",)}

PARTS = {
    "warm-start": "the analytic start",
    "guide": "the cost model's analytic guide",
    "learning": "its trees",
    "families": "families",
    "foresee": "foresee rounds",
    "runners-up": "runners-up",
    "siblings": "siblings",
    "playoffs": "playoffs",
}

AUTO = Variant("auto")
LIVE = [Variant("ansor"), Variant("family"), AUTO]
VARIANTS = [
    *(Variant("ansor", features) for features in FEATURES.values()),
    *(Variant("family", (*f, *half)) for f in FEATURES.values() for half in HALVES.values()),
    AUTO,
    *(Variant("auto", (part,)) for part in PARTS),
]

# The ways to rank held-out trials, by their names in tools/held_out.c.
RANKINGS = {
    "shared": "One model",
    "task": "One a subgraph",
    "core": "Core operator",
    "sequence": "Operator sequence",
    "count": "Operator count",
    "analytic": "Analytic model",
    "random": "By chance",
}
PAPER_ACCURACY = {"core": 0.994, "sequence": 0.991, "count": 0.974}


def runs_of(row: Row) -> Runs:
    return [[Point(*point) for point in curve] for curve in row["curves"]]


@dataclass(frozen=True)
class Results:
    subject: Replayed
    replays: dict[Variant, Row]
    held_out: Row

    @property
    def title(self) -> str:
        model = self.subject.model
        return f"{model.title}, int8" if model.original else model.title

    @property
    def family_shares(self) -> list[float]:
        seconds: dict[str, float] = defaultdict(float)
        for task in self.subject.pools["tasks"]:
            seconds[task["family"]] += task["calls"] * task["seconds"]
        return [each / sum(seconds.values()) for each in seconds.values()]

    def runs(self, strategy: str, *without: str) -> Runs:
        return runs_of(self.replays[Variant(strategy, without)])

    def against_ansor(self, features: str, half: str) -> tuple[Runs, Runs]:
        without = FEATURES[features]
        return self.runs("ansor", *without), self.runs("family", *without, *HALVES[half])


def pool_table(everything: list[Results]) -> str:
    def line(results: Results) -> list[str]:
        subject, shares = results.subject, results.family_shares
        tasks, times = subject.pools["tasks"], subject.times
        bests = {digest: min(each, key=each.__getitem__) for digest, each in times.relative.items()}
        return [
            results.title,
            f"{len(tasks)} ({subject.pools['coverage']:.0%})",
            f"{len(shares)} ({max(shares):.0%})",
            str(pool_size(subject.pools)),
            f"{pool_error(subject.pools):.1%}",
            f"{1 / times.latency(bests):.3f}",
            f"{subject.trials_a_task} ({subject.round})",
        ]

    header = ["Model", "Tasks (of the time)", "Families (largest)", "Schedules", "Error"]
    header += ["Best / untuned", "Trials a task (a round)"]
    return table(header, [*map(line, everything)])


def sooner_table(everything: list[Results]) -> str:
    goals = [*(("analytic", share) for share in SHARES), ("counts only", 1)]

    def figures(results: Results) -> list[Estimate]:
        ansor, family = results.against_ansor("analytic", "Both")
        times = [seeds.sooner(*results.against_ansor(f, "Both"), share) for f, share in goals]
        return [*times, seeds.final_speed(family) / seeds.final_speed(ansor)]

    def line(title: str, group: list[Results]) -> list[str]:
        *times, final = map(seeds.geometric_mean, zip(*map(figures, group), strict=True))
        marks = (
            ""
            if all(seeds.reaches(*each.against_ansor(f, "Both"), share) for each in group)
            else "†"
            for f, share in goals
        )
        return [title, *(f"{x:.2f}{m}" for x, m in zip(times, marks, strict=True)), f"{final:.3f}"]

    several = [each for each in everything if max(each.family_shares) < DOMINANT_FAMILY]
    groups = {results.title: [results] for results in everything}
    groups |= {
        "**Geometric mean**": everything,
        f"**No family has {DOMINANT_FAMILY:.0%}**": several,
    }
    lines = [line(title, group) for title, group in groups.items() if group]
    paper = (str(PAPER_SOONER.get(share, "")) for share in SHARES)
    lines.append(["FamilySeer's paper", *paper, "", "1.00-1.17"])
    shares = [f"To {share:.0%}" for share in SHARES]
    return table(["Model", *shares, "To 100%, counts only", "Final speed / Ansor's"], lines)


def conditions_table(everything: list[Results]) -> str:
    def figures(results: Results, features: str, half: str) -> list[Estimate]:
        ansor, family = both = results.against_ansor(features, half)
        early = [seeds.until(runs, "trials", results.subject.trials / 2) for runs in both]
        return [
            seeds.sooner(ansor, family, 1),
            seeds.sooner(ansor, family, 1, "trials"),
            seeds.sooner(early[0], early[1], 1),
            seeds.sooner(ansor, family, NEARLY),
            seeds.final_speed(ansor),
        ]

    lines = []
    for features in FEATURES:
        for half in HALVES:
            each = [figures(results, features, half) for results in everything]
            *sooner, final = map(seeds.geometric_mean, zip(*each, strict=True))
            lines.append([half, features, *(f"{x:.2f}" for x in sooner), f"{final.value:.3f}"])
    header = ["With", "Features", "In time", "In trials", "In time, half the budget"]
    return table([*header, f"In time, to {NEARLY:.0%}", "Ansor / untuned"], lines)


def parts_table(everything: list[Results]) -> str:
    def speeds(end: float, *without: str) -> list[Estimate]:
        each = (results.runs("auto", *without) for results in everything)
        return [seeds.final_speed(seeds.until(runs, "seconds", end)) for runs in each]

    def line(title: str, late: list[Estimate], early: list[Estimate]) -> list[str]:
        means = (f"{seeds.geometric_mean(each):.3f}" for each in (late, early))
        return [title, *(f"{speed.value:.3f}" for speed in late), *means]

    ends = (np.inf, AUTO_SECONDS / 3)
    whole = [speeds(end) for end in ends]
    lines = [line("`auto` over untuned", *whole)]
    for part, title in PARTS.items():
        ratios = [
            [ours / theirs for ours, theirs in zip(speeds(end, part), usual, strict=True)]
            for end, usual in zip(ends, whole, strict=True)
        ]
        lines.append(line(f"Without {title}", *ratios))
    titles = (results.title for results in everything)
    return table(["Speed", *titles, "Geometric mean", f"After {ends[1]:.0f} s"], lines)


def live_table(results: Results, checks: dict[Variant, list[Row]]) -> str:
    def speeds(share: float, row: Row) -> list[float]:
        return [
            1 / seeds.until([curve], "trials", share * trials)[0][-1].latency
            for curve, trials in zip(runs_of(row), row["trials"], strict=True)
        ]

    columns: dict[str, tuple[str, Callable[[Row], list[float]]]] = {
        "Trials": (".0f", lambda row: row["trials"]),
        "Seconds": (".0f", lambda row: row["seconds"]),
        "Of those, training": (".1f", lambda row: row["training_seconds"]),
        "Speed / untuned, half-way": (".3f", partial(speeds, 0.5)),
        "At the end": (".3f", partial(speeds, 1)),
    }

    def cell(form: str, values: Callable[[Row], list[float]], variant: Variant) -> str:
        found = [x for row in checks[variant] for x in values(row)]
        both = (found, values(results.replays[variant]))
        live, replayed = (
            "-".join(dict.fromkeys(f"{end(x):{form}}" for end in (min, max))) for x in both
        )
        return f"{live} ({replayed})"

    lines = [
        [f"`{variant.name}`", *(cell(*column, variant) for column in columns.values())]
        for variant in checks
    ]
    return table([results.title, *columns], lines)


def live_sooner_table(results: Results, checks: dict[Variant, list[Row]]) -> str:
    ansor, family = (
        [curve for row in checks[Variant(name)] for curve in runs_of(row)]
        for name in ("ansor", "family")
    )
    marks = ("" if seeds.reaches(ansor, family, share) else "†" for share in SHARES)
    times = [f"{seeds.sooner(ansor, family, share):.2f}" for share in SHARES]
    cells = [time + mark for time, mark in zip(times, marks, strict=True)]
    final = seeds.final_speed(family) / seeds.final_speed(ansor)
    header = ["Live", *(f"To {share:.0%}" for share in SHARES), "Final speed / Ansor's"]
    return table(header, [[results.title, *cells, f"{final:.3f}"]])


def accuracy_table(everything: list[Results]) -> str:
    def line(title: str, rows: list[Row]) -> list[str]:
        if not (rows := [row for row in rows if row["picks"]]):
            return [title, "0"]
        means = (statistics.mean(row["accuracy"][key] for row in rows) for key in RANKINGS)
        return [title, str(sum(row["picks"] for row in rows)), *(f"{mean:.1%}" for mean in means)]

    lines = [line(results.title, [results.held_out]) for results in everything]
    lines.append(line("**Mean**", [results.held_out for results in everything]))
    paper = (f"{PAPER_ACCURACY[key]:.1%}" if key in PAPER_ACCURACY else "" for key in RANKINGS)
    lines.append(["FamilySeer's paper", "", *paper])
    return table(["Model", "Picks", *RANKINGS.values()], lines)


def sections(everything: list[Results], checks: dict[Variant, list[Row]]) -> list[Section]:
    parts = [
        "The pools, with the median standard error of their fast schedules:",
        pool_table(everything),
        "How many times sooner `family` reaches a share of the speed that `ansor` ends with. The "
        f"brackets are 95% intervals\nover {everything[0].subject.seeds} seeds. With "
        '"counts only", no analytic estimate is among the cost model\'s features. At a †,\n'
        "`family` ends short of the goal on some model, and there the goal is its own final speed.",
        sooner_table(everything),
        "The same for 100%, with FamilySeer's two ideas apart, as geometric means:",
        conditions_table(everything),
        f"`auto` for up to {AUTO_SECONDS} s, and its speed without one part over that with all:",
        parts_table(everything),
        f"The range of {len(checks[AUTO])} live runs of each, in the whole space, with that of the "
        "replays in brackets:",
        live_table(everything[0], checks),
        "How many times sooner `family` is in those. So few seeds make the intervals too narrow.",
        live_sooner_table(everything[0], checks),
    ]
    return [
        Section("strategies", "Replayed searches", "\n".join(p.rstrip() + "\n" for p in parts)),
        Section("strategies-ranking", "Held-out top-1 accuracy", accuracy_table(everything)),
    ]
