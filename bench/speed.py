"""Kintune, untuned and tuned, beside its peers. A row is one model at one thread count."""

import shutil
import statistics
import sys
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from bench import timing
from bench.catalog import Files, Model
from bench.engines import PEERS, Engine
from bench.process import in_fresh_process
from bench.workspace import Row, Workspace

# On a machine with wider vectors, these models are also built for the portable target.
PORTABLE_TARGET, WIDER_TARGET = "x86-64-v3", "x86-64-v4"
PORTABLE_MODELS = ("resnet50", "bert_base")


@dataclass(frozen=True)
class Settings:
    threads: list[int]
    rounds: int
    tune_seconds: int  # with 0, only the untuned latency is measured
    short_tune_seconds: int  # for batches, and for the portable target

    @property
    def benchmark(self) -> str:
        return "speed" if self.tune_seconds else "quick"


@dataclass(frozen=True)
class Job:
    """One row in the making."""

    workspace: Workspace
    files: Files
    threads: int
    scratch: Path

    def build(self, command: str, name: str, *options: object) -> Row:
        """Every build of a row shares one database, which starts empty."""
        output = ("-o", self.scratch / name, "--db", self.scratch / "schedules.db")
        report, finished = self.workspace.kintune(
            command, self.files.onnx, *output, "--threads", self.threads, *options
        )
        usage = {"seconds": finished.seconds, "peak_megabytes": finished.peak_megabytes}
        return {**usage, "trials": report.get("trials", 0)}

    def tune(self, name: str, seconds: int, *options: object) -> Row:
        return {"budget": seconds, **self.build("tune", name, "--time", f"{seconds}s", *options)}

    def engine(self, name: str) -> Engine:
        if name in PEERS:
            return Engine(name, self.files.onnx, self.threads)
        return Engine("kintune", self.scratch / name, self.threads)

    def profile(self, name: str) -> Row:
        """The model's arithmetic, and the FMA peak of this many threads as it is now."""
        report, _ = self.workspace.kintune(
            "bench", self.scratch / name, "--profile", "--threads", self.threads
        )
        return {key: report[key] for key in ("target", "flops", "peak_gflops", "median_ms")}

    def start_ups(self) -> Row:
        def start(engine: Engine) -> Row:
            return asdict(in_fresh_process(timing.start_up, engine, self.files))

        results = {"kintune": start(self.engine("tuned"))}
        for peer in PEERS:
            results[peer] = start(self.engine(peer))
            cache = self.scratch / "cache"
            cache.mkdir()
            cached = replace(self.engine(peer), cache=cache)
            start(cached)  # fills the cache
            results[f"{peer} cached"] = start(cached)
            shutil.rmtree(cache)
        return results


def measure(workspace: Workspace, settings: Settings, model: Model, threads: int) -> Row:
    scratch = workspace.scratch(settings.benchmark, name(model, threads))
    job = Job(workspace, workspace.files(model), threads, scratch)
    builds = {"untuned": job.build("compile", "untuned")}
    if settings.tune_seconds:
        seconds = settings.tune_seconds if model.batch == 1 else settings.short_tune_seconds
        builds["tuned"] = job.tune("tuned", seconds)

    engines = {key: job.engine(key) for key in (*builds, *PEERS)}
    timings = in_fresh_process(
        timing.alternate, engines, job.files, model.tolerance, settings.rounds
    )
    row: Row = {"builds": builds, **asdict(timings)}
    medians = (f"{key} {statistics.median(ms):.2f}" for key, ms in timings.milliseconds.items())
    print(f"{name(model, threads)}, ms: {', '.join(medians)}", file=sys.stderr)
    if "tuned" not in builds:
        return row

    row["profiles"] = [job.profile("tuned")]
    if model.name in PORTABLE_MODELS and row["profiles"][0]["target"] == WIDER_TARGET:
        job.tune("portable", settings.short_tune_seconds, "--target", PORTABLE_TARGET)
        row["profiles"].append(job.profile("portable"))
    if model.batch == 1 and threads == max(settings.threads):
        row["start_ups"] = job.start_ups()
    return row


def name(model: Model, threads: int) -> str:
    return f"{model.name}-{threads}"


def measure_all(workspace: Workspace, settings: Settings, models: list[Model]) -> list[Row]:
    rows = []
    for model in models:
        for threads in settings.threads:
            action = partial(measure, workspace, settings, model, threads)
            row = workspace.row(settings.benchmark, name(model, threads), action)
            rows.append({"title": model.title, "batch": model.batch, "threads": threads, **row})
    return rows
