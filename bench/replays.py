"""One model's pools of measured schedules, and searches that are replayed against them."""

import hashlib
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench import curves, machine
from bench.curves import KernelTimes
from bench.process import BenchError
from bench.runs import Subject
from bench.workspace import Row, save_row

PAPER_TRIALS, PAPER_ROUND = 900, 64  # for each task
POOL_FACTOR = 4  # a search that could try most of a pool would have nothing to be good at
ROUNDS_PER_TASK = 6
MOST_ERROR = 0.03  # beyond it, what differs between good schedules is mostly noise
AUTO_SECONDS = 45  # what the two builds leave of the default minute
RETIMING_SECONDS = 20

# Half a second of speech has the kernels of a sentence, and they are quicker to time.
SIZES = {"kokoro": ("sequence_length=12", "encoder_Range=1..2000@24")}

# In memory, since a database is synced after every trial.
DATABASES = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@dataclass(frozen=True)
class Variant:
    """A strategy, and the parts of it that are left out, by their names in tools/replay.c."""

    strategy: str
    without: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "-no-".join((self.strategy, *self.without))


@dataclass(frozen=True)
class Replayed(Subject):
    """Only its heaviest tasks, at fixed sizes."""

    tasks: int
    seconds: int  # to measure its pools
    seeds: int

    @property
    def tool_options(self) -> list[object]:
        model = self.model
        sizes = SIZES.get(model.name, model.ranges)
        if model.free_dims:
            sizes = tuple(
                f"{name}={size}" for name, size in zip(model.dimensions, (1, 128), strict=True)
            )
        return ["--heaviest", self.tasks, *(word for each in sizes for word in ("--dim", each))]

    @property
    def pools_path(self) -> Path:
        """Unlike rows, pools outlive a change to the search."""
        processor = hashlib.sha256(machine.processor().encode()).hexdigest()[:12]
        name = self.label(f"{self.tasks}-{self.seconds}s-{processor}.json")
        return self.workspace.folder / "pools" / name

    @cached_property
    def pools(self) -> Row:
        if self.workspace.resume and self.pools_path.exists():
            return dict(json.loads(self.pools_path.read_text()))
        pools = self.tool("measure_pools", POOL_FACTOR * PAPER_TRIALS * self.tasks, self.seconds)
        if (error := pool_error(pools)) > MOST_ERROR:
            raise BenchError(f"the machine is too busy: the pools' times are off by {error:.0%}")
        self.pools_path.parent.mkdir(parents=True, exist_ok=True)
        save_row(self.pools_path, pools)
        print(f"{self.name}: pools of {pool_size(pools)} schedules", file=sys.stderr)
        return pools

    @cached_property
    def times(self) -> KernelTimes:
        tasks = self.pools["tasks"]
        return KernelTimes(
            {task["digest"]: 1e3 * task["calls"] * task["seconds"] for task in tasks},
            {t["digest"]: {s["text"]: s["relative"] for s in t["schedules"]} for t in tasks},
        )

    @property
    def trials_a_task(self) -> int:
        share = pool_size(self.pools) // POOL_FACTOR // len(self.pools["tasks"])
        return max(1, min(share, PAPER_TRIALS))

    @property
    def trials(self) -> int:
        return self.trials_a_task * len(self.pools["tasks"])

    @property
    def round(self) -> int:
        """A multiple of 4 where it can be, so that a foresee round is a quarter of it."""
        size = max(self.trials_a_task // ROUNDS_PER_TASK // 4 * 4, 4)
        return min(size, PAPER_ROUND, self.trials_a_task)

    def search(self, variant: Variant, database: Path, seeds: range, is_live: bool) -> list[Row]:
        job: Row = {"strategy": variant.strategy, "without": variant.without, "trials": self.trials}
        job |= {"seconds": AUTO_SECONDS} if variant.strategy == "auto" else {"round": self.round}
        job |= {"seeds": list(seeds), "is_live": is_live}
        return list(self.tool("replay", self.pools_path, database, json.dumps(job))["runs"])

    def row_name(self, name: str) -> str:
        pools = hashlib.sha256(self.pools_path.read_bytes()).hexdigest()[:12]
        return self.label(f"{pools}-{name}")

    def replay(self, variant: Variant) -> Row:
        """A run is judged by the pools' times, and not by the noisy ones that it saw."""
        with tempfile.TemporaryDirectory(dir=DATABASES) as folder:
            runs = self.search(variant, Path(folder, "db"), range(1, self.seeds + 1), False)
        print(f"{self.name}: replayed {variant.name}", file=sys.stderr)
        return summary(runs, self.times)

    def live(self, variant: Variant, seed: int) -> Row:
        folder = self.workspace.scratch(self.benchmark, self.label("live"))
        (run,) = self.search(variant, folder / "schedules.db", range(seed, seed + 1), True)
        seconds = min(RETIMING_SECONDS, run["searched_until"] / 4)
        return summary([run], self.retime(curves.changes(run), seconds, KernelTimes({}, {})))

    def held_out(self) -> Row:
        """From one of Ansor's runs, whose trials no family's model chose."""
        with tempfile.TemporaryDirectory(dir=DATABASES) as folder:
            self.search(Variant("ansor"), Path(folder, "db"), range(1), False)
            return self.tool("held_out", Path(folder, "db"))


def pool_size(pools: Row) -> int:
    return sum(len(task["schedules"]) for task in pools["tasks"])


def pool_error(pools: Row) -> float:
    """The median standard error of the schedules that were timed with care."""
    schedules = (each for task in pools["tasks"] for each in task["schedules"])
    return float(
        statistics.median([s["error"] for s in schedules if s["error"] is not None] or [0])
    )


def summary(runs: list[Row], times: KernelTimes) -> Row:
    """Each member has an item for each run."""
    return {
        "curves": [curves.curve(run, times) for run in runs],
        "seconds": [run["searched_until"] for run in runs],
        "trials": [run["result"]["trials"] for run in runs],
        "training_seconds": [run["result"]["training_seconds"] for run in runs],
    }
