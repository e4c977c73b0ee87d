"""What each search strategy, and each part of one, is worth: by replays against measured pools."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, product

from bench import strategy_tables
from bench.catalog import Model, named
from bench.process import BenchError
from bench.replays import Replayed, Variant
from bench.report import FAILED, Report
from bench.strategy_tables import LIVE, VARIANTS, Results
from bench.workspace import Row, Workspace


@dataclass(frozen=True)
class Settings:
    models: list[Model]  # the first also has the live runs
    seconds: int  # to measure one model's pools
    seeds: int
    tasks: int = 12
    threads: int = 2
    live_runs: int = 6


FULL = Settings(
    named("resnet50", "mobilenet_v2", "minilm_int8", "whisper_encoder", "kokoro"), 340, 30
)
QUICK = Settings(named("minilm"), seconds=12, seeds=3, tasks=4, live_runs=1)


def replay(subject: Replayed, variant: Variant) -> Row:
    name = subject.row_name(f"{variant.name}-{subject.seeds}")
    return subject.workspace.row(subject.benchmark, name, partial(subject.replay, variant))


def live(subject: Replayed, variant: Variant, seed: int) -> Row:
    name = subject.row_name(f"{variant.name}-live-{seed}")
    return subject.workspace.row(subject.benchmark, name, partial(subject.live, variant, seed))


def held_out(subject: Replayed) -> Row:
    return subject.workspace.row(subject.benchmark, subject.row_name("held-out"), subject.held_out)


def has_pools(subject: Replayed) -> bool:
    try:
        return bool(subject.pools)
    except BenchError as error:
        print(f"{subject.name}: {error}", file=sys.stderr)
        return False


def main(workspace: Workspace, settings: Settings) -> Report:
    sizes = (settings.threads, settings.tasks, settings.seconds, settings.seeds)
    subjects = [Replayed(workspace, "strategies", model, *sizes) for model in settings.models]
    if not (subjects := list(filter(has_pools, subjects))):
        return FAILED
    checks: dict[Variant, list[Row]] = {variant: [] for variant in LIVE}
    for seed, variant in product(range(settings.live_runs), LIVE):
        checks[variant].append(live(subjects[0], variant, seed))

    print("No more kernels are timed; the replays count only their CPU time", file=sys.stderr)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        replays = [threads.map(partial(replay, subject), VARIANTS) for subject in subjects]
        results = [
            Results(subject, dict(zip(VARIANTS, rows, strict=True)), accuracy)
            for subject, rows, accuracy in zip(
                subjects, replays, threads.map(held_out, subjects), strict=True
            )
        ]
    rows = [row for each in results for row in (*each.replays.values(), each.held_out)]
    if any("failure" in row for row in chain(rows, *checks.values())):
        return FAILED
    return Report(
        [*strategy_tables.sections(results, checks)], len(results) == len(settings.models)
    )
