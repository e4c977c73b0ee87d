"""Builds of one ONNX file, timed beside each other and beside the peers."""

import math
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import timing
from bench.accuracy import Comparison, relative_error, write_case
from bench.catalog import Arrays, Files
from bench.engines import EXACT, PEERS, Engine
from bench.process import in_fresh_process
from bench.ratios import latency
from bench.workspace import Row, Workspace


@dataclass(frozen=True)
class Contest:
    """An entrant is a peer, or a build by the name that it was given."""

    workspace: Workspace
    benchmark: str
    label: str
    onnx: Path
    threads: int
    keeps_subnormals: bool = False  # as in Engine

    def folder(self, *name: str) -> Path:
        return self.workspace.folder.joinpath("builds", self.benchmark, self.label, *name)

    def output(self, name: str) -> Path:
        return self.folder(name, "out")

    def build(self, command: str, name: str, *options: object, donors: Sequence[Path] = ()) -> Row:
        """The database is new, and holds just what `donors` do."""
        scratch = self.workspace.scratch(self.benchmark, self.label, name)
        if donors:
            self.workspace.kintune("db", "merge", "--db", scratch / "schedules.db", *donors)
        return self.workspace.build(
            command, self.onnx, scratch, "--threads", self.threads, *options
        )

    def engine(self, name: str) -> Engine:
        if name == EXACT:
            return Engine("onnxruntime", self.onnx, self.threads, is_exact=True)
        if name in PEERS:
            return Engine(name, self.onnx, self.threads, keeps_subnormals=self.keeps_subnormals)
        return Engine("kintune", self.output(name), self.threads)

    def case(self, inputs: Arrays) -> Files:
        """Other inputs than the model's own sample, with the outputs to expect."""
        scratch = self.workspace.scratch(self.benchmark, self.label, "case")
        files = Files(self.onnx, scratch / "inputs.npz", scratch / "expected.npz")
        in_fresh_process(write_case, files, inputs)
        return files

    def race(
        self,
        entrants: Iterable[str],
        files: Files,
        tolerance: float,
        rounds: int,
        excused: Sequence[str] = (),
        compare: Comparison = relative_error,
    ) -> Row:
        """Each entrant's "errors", and its "milliseconds" in each round.

        Those that are `excused` are timed however large their error is.
        """
        engines = {name: self.engine(name) for name in entrants}
        bounds = {name: math.inf if name in excused else tolerance for name in engines}
        row = asdict(in_fresh_process(timing.alternate, engines, files, bounds, rounds, compare))
        medians = ", ".join(f"{name} {latency(row, name):.3g}" for name in engines)
        print(f"{self.label}, ms: {medians}", file=sys.stderr)
        return row

    def discard(self, *name: str) -> None:
        """One build, or all. Those of a row that failed stay, to be looked into."""
        shutil.rmtree(self.folder(*name))
