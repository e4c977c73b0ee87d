"""The checks, in parts that each have a share of the time."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Optional

from bench.gpu_check import Failure
from bench.gpu_check.journal import Check, Journal, OutOfTime, Row, Skipped, contents, scratch_file
from bench.gpu_check.operators import Mode, Operator, find_in_toolkit, find_nvcc, timer_command
from bench.gpu_check.plans import Batch, Case, Plan

MOST_JOBS = 16
TENSOR_CAPABILITY = 80
OPERATOR_TUNING_SECONDS = 30  # or less, where so many cores build that they have...
OPERATOR_CORE_SECONDS = 96
COMPARE = (sys.executable, Path(__file__).with_name("compare.py"))
DRIVER_FACTS = "name,driver_version,compute_mode,memory.total,clocks.max.sm,power.limit"

Timer = Callable[[Sequence[object]], Row]


def glibc_version() -> tuple[int, ...]:
    text = os.confstr("CS_GNU_LIBC_VERSION") or "glibc 0"
    return tuple(int(number) for number in text.split()[1].split(".")[:2])


def loader_command(pack: Path, packed: Row) -> list[object]:
    """Starts a packed program with the packed libraries, which its children do not inherit.

    The newer glibc is used, since the process also loads what this machine's compiler builds.
    """
    loader, folders = Path(packed["loader"]), [str(pack / "lib")]
    if glibc_version() < tuple(packed["glibc"]):
        loader = pack / "glibc" / loader.name
        folders.append(str(pack / "glibc"))
    folders += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return [loader, "--library-path", ":".join(folders)]


def check_trials(report: Row) -> None:
    if report["failed"]:
        raise Failure(f"{report['failed']} of {report['trials']} trials failed: {report}")
    if not report["trials"]:
        raise OutOfTime("its time ran out before the first trial")


class Checks:
    def __init__(self, journal: Journal, plan: Plan, pack: Path, work: Path, packed: Row) -> None:
        self.journal, self.plan, self.pack, self.work = journal, plan, pack, work
        self.loader = loader_command(pack, packed)
        self.build_jobs = self.gpu_jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS)
        self.capability: Optional[int] = None
        self.native_timer: Optional[Path] = None
        self.has_sought_timer = False

    def program(self, name: str) -> list[object]:
        return [*self.loader, self.pack / "bin" / name]

    def kintune(self, *arguments: object) -> Row:
        return dict(json.loads(self.journal.run(*self.program("kintune"), *arguments, "--json")))

    def need_tensor_cores(self) -> None:
        if self.capability is not None and self.capability < TENSOR_CAPABILITY:
            raise Skipped(f"tensor cores are used from sm_{TENSOR_CAPABILITY} on")

    def build(self, command: str, onnx: Path, out: Path, mode: Mode, *options: object) -> Row:
        """With a database of its own, so that no tuning changes another build's schedules."""
        if mode.tensor_cores:
            self.need_tensor_cores()
        where = ("-o", out, "--db", out.with_name(f"{out.name}.db"))
        return self.kintune(command, onnx, *where, *mode.options, *options)

    @contextmanager
    def share_of_time(self, share: float) -> Iterator[None]:
        deadline = self.journal.deadline
        self.journal.deadline -= (1 - share) * self.journal.seconds_left()
        yield
        self.journal.deadline = deadline

    # The machine ---------------------------------------------------------------------------------

    def machine(self, part: str) -> None:
        run = self.journal.run
        checks: dict[str, Check] = {
            "host": lambda: {
                "system": f"{platform.system()} {platform.release()} {platform.machine()}",
                "cpus": len(os.sched_getaffinity(0)),
                "glibc": ".".join(map(str, glibc_version())),
                "uses_packed_glibc": self.pack in Path(str(self.loader[0])).parents,
                "python": platform.python_version(),
            },
            "kintune": lambda: {"version": run(*self.program("kintune"), "--version").strip()},
            "nvcc": lambda: {"version": run(*find_nvcc(), "--version").splitlines()[-2:]},
            "gcc": lambda: {"version": run("gcc", "--version").splitlines()[0]},
            "gpu": lambda: dict(json.loads(run(*COMPARE))),
            "driver": self.describe_driver,
        }
        rows = self.journal.attempt_all(part, checks, self.build_jobs)
        self.capability = rows.get("gpu", {}).get("capability")
        if "Exclusive" in str(rows.get("driver")):
            self.gpu_jobs = 1

    def describe_driver(self) -> Row:
        if not shutil.which("nvidia-smi"):
            raise Skipped("there is no nvidia-smi")
        text = self.journal.run("nvidia-smi", f"--query-gpu={DRIVER_FACTS}", "--format=csv")
        return {"gpus": text.splitlines()}

    # Random schedules ----------------------------------------------------------------------------

    def try_batch(self, batch: Batch, tool: Sequence[object] = ()) -> Row:
        if batch.family == "tensor":
            self.need_tensor_cores()
        self.journal.run(*tool, *self.program("try_schedules"), "cuda", *batch)
        return {}

    def schedules(self, part: str) -> None:
        checks = {batch.name: partial(self.try_batch, batch) for batch in self.plan.batches}
        self.journal.attempt_all(part, checks, self.gpu_jobs)

    # Whole models --------------------------------------------------------------------------------

    def onnx_of(self, case: Case) -> Path:
        return self.pack / "models" / self.plan.name / f"{case.stem}.onnx"

    def folder_of(self, case: Case, side: str) -> Path:
        return self.work / f"{case.name} {side}".replace(",", "").replace(" ", "-")

    def build_for_cpu(self, case: Case) -> None:
        if not (out := self.folder_of(case, "cpu")).exists():
            self.kintune("compile", self.onnx_of(case), "-o", out, *case.options)

    def build_case(self, case: Case) -> Row:
        out = self.folder_of(case, "gpu")
        report = self.build("compile", self.onnx_of(case), out, case.mode, *case.options)
        self.build_for_cpu(case)
        return {"tasks": report["tasks"]}

    def compare(self, case: Case, side: str, runs: int, tool: Sequence[object] = ()) -> Row:
        folders = (self.folder_of(case, "cpu"), self.folder_of(case, side))
        lines = self.journal.run(*tool, *COMPARE, *folders, runs, *case.sizes).splitlines()
        row = dict(json.loads(next(line for line in lines if line.startswith("{"))))
        if max(row["errors"]) > case.tolerance:
            raise Failure(f"at sizes {case.sizes} it differs from the CPU's by {row['errors']}")
        return {"sizes": case.sizes, "tolerance": case.tolerance, **row}

    def models(self, part: str) -> None:
        cases = {f"build {case.name}": case for case in self.plan.cases}
        with self.share_of_time(0.75):
            builds = {name: partial(self.build_case, case) for name, case in cases.items()}
            built = self.journal.attempt_all(part, builds, max(1, self.build_jobs // 3))
        for case in map(cases.__getitem__, built):
            check = partial(self.compare, case, "gpu", self.plan.timed_runs)
            self.journal.attempt(part, case.name, check)

    def sanitizer(self, part: str) -> None:
        def under(tool: str, check: Callable[[Sequence[object]], Row]) -> Row:
            if not (program := find_in_toolkit("compute-sanitizer")):
                raise Skipped("there is no compute-sanitizer")
            options = ("--error-exitcode", 1, "--target-processes", "application-only")
            return check([program, "--tool", tool, *options])

        def stateful(tool: Sequence[object]) -> Row:
            case = next(case for case in self.plan.cases if "--state" in case.options)
            if not all(self.folder_of(case, side).exists() for side in ("cpu", "gpu")):
                self.build_case(case)
            return self.compare(case, "gpu", 0, tool)

        checks: dict[str, Check] = {"memcheck, decoder": partial(under, "memcheck", stateful)}
        for tool in ("memcheck", "racecheck"):
            for batch in self.plan.sanitized:
                checks[f"{tool}, {batch.name}"] = partial(
                    under, tool, partial(self.try_batch, batch)
                )
        self.journal.attempt_all(part, checks, self.gpu_jobs)

    def tune_case(self, case: Case) -> Row:
        budget = ("--time", f"{max(1, int(0.7 * self.journal.seconds_left()))}s")
        options = (*case.options, *budget, *self.plan.tuning)
        report = self.build(
            "tune", self.onnx_of(case), self.folder_of(case, "tuned"), case.mode, *options
        )
        check_trials(report)
        return {"report": report}

    def tune(self, part: str) -> None:
        case = self.plan.cases[0]
        out = self.folder_of(case, "tuned")

        def compare() -> Row:
            self.build_for_cpu(case)
            return self.compare(case, "tuned", self.plan.timed_runs)

        def profile() -> Row:
            return {"report": self.kintune("bench", out, "--profile", "--time", "200ms")}

        self.journal.attempt(part, f"tune {case.name}", partial(self.tune_case, case))
        if out.exists():
            self.journal.attempt(part, case.name, compare)
            self.journal.attempt(part, f"profile {case.name}", profile)

    # Operators beside cuBLAS and cuDNN -----------------------------------------------------------

    def build_timer(self) -> Row:
        program = self.work / "gpu_peers"
        self.has_sought_timer = True
        try:
            self.journal.run(*timer_command(program))
        except Failure as fault:
            raise Skipped(f"PyTorch takes its place: {str(fault)[:300]}") from fault
        self.native_timer = program
        return {}

    @contextmanager
    def timer(self) -> Iterator[Timer]:
        if self.native_timer:
            yield lambda arguments: json.loads(self.journal.run(self.native_timer, *arguments))
            return
        servers: list[subprocess.Popen[str]] = []

        def ask(arguments: Sequence[object]) -> Row:
            if not servers:
                command = (sys.executable, Path(__file__).with_name("torch_timer.py"))
                servers.append(self.journal.begin(command, subprocess.PIPE, log))
            (server,) = servers
            assert server.stdin and server.stdout
            with suppress(BrokenPipeError):
                print(json.dumps(list(map(str, arguments))), file=server.stdin, flush=True)
            if not (line := server.stdout.readline()):
                if "No module named 'torch'" in contents(log):
                    raise Skipped("there are neither cuDNN's headers nor PyTorch")
                raise self.journal.fault_of(server, contents(log))
            if "failure" in (row := dict(json.loads(line))):
                raise Failure(row["failure"])
            return row

        with scratch_file() as log:
            yield ask
            for server in servers:
                with suppress(BrokenPipeError):
                    server.communicate()

    def build_operator(self, operator: Operator, command: str, *options: object) -> Row:
        folder = self.work / operator.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shutil.copy(self.pack / "models" / f"{operator.name}.onnx", folder / "model.onnx")
        operator.write_operands(folder)
        return self.build(command, folder / "model.onnx", folder / "out", operator.mode, *options)

    def time_operator(self, timer: Timer, operator: Operator) -> Row:
        folder = self.work / operator.name
        timed = timer([folder, self.plan.rounds, *operator.arguments])
        error = operator.check(folder, timed)
        kernels = json.loads((folder / "out" / "manifest.json").read_text())["kernels"]
        shutil.rmtree(folder)
        ours, theirs = map(statistics.median, zip(*timed["rounds"]))
        return {
            "ratio": statistics.median(peer / own for own, peer in timed["rounds"]),
            "kintune_us": 1e6 * ours,
            "peer_us": 1e6 * theirs,
            "peer": timed["peer"],
            "tflops": 1e-12 * operator.shape.flops / ours,
            "error": error,
            "difference": timed["difference"],
            "schedules": [kernel["schedule"] for kernel in kernels],
        }

    def operators(self, part: str) -> None:
        """All are built first, so that nothing runs beside the timing."""

        def build(operator: Operator) -> Row:
            return {"tasks": self.build_operator(operator, "compile")["tasks"]}

        builds: dict[str, Check] = {"build gpu_peers": self.build_timer}
        builds |= {f"build {each.title}": partial(build, each) for each in self.plan.operators}
        with self.share_of_time(0.4):
            built = self.journal.attempt_all(part, builds, self.build_jobs)
        with self.timer() as timer:
            for each in self.plan.operators:
                if f"build {each.title}" in built:
                    self.journal.attempt(part, each.title, partial(self.time_operator, timer, each))

    def tuned_operators(self, part: str) -> None:
        """As many as there is time for."""
        seconds = min(OPERATOR_TUNING_SECONDS, OPERATOR_CORE_SECONDS // self.build_jobs)

        def tune_and_time(timer: Timer, operator: Operator) -> Row:
            if self.journal.seconds_left() < 1.3 * seconds:
                raise Skipped("there was no time")
            budget = ("--time", f"{seconds}s", *self.plan.tuning)
            check_trials(report := self.build_operator(operator, "tune", *budget))
            return self.time_operator(timer, operator) | {"trials": report["trials"]}

        if not self.has_sought_timer:
            self.journal.attempt(part, "build gpu_peers", self.build_timer)
        with self.timer() as timer:
            for each in self.plan.operators[: 1 if self.plan.tuning else None]:
                self.journal.attempt(part, each.title, partial(tune_and_time, timer, each))


# Each part's weight in sharing out the time that is left. Right answers come before speed.
PARTS: dict[str, tuple[Callable[[Checks, str], None], int]] = {
    "machine": (Checks.machine, 30),
    "schedules": (Checks.schedules, 90),
    "models": (Checks.models, 90),
    "sanitizer": (Checks.sanitizer, 70),
    "tune": (Checks.tune, 70),
    "operators": (Checks.operators, 160),
    "tuned-operators": (Checks.tuned_operators, 10),
}
