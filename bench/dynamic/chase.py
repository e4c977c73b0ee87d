"""How long Ansor needs, at one shape of an operator, to match a library for all of them."""

from dataclasses import dataclass
from pathlib import Path

from bench import curves, ratios
from bench.curves import Factor, KernelTimes, Point
from bench.dynamic.subjects import Subject
from bench.runs import Tunable
from bench.workspace import Row, Workspace

ANALYTIC = "analytic"  # the untuned library for the one shape
RETIMING_SECONDS = 1.5


@dataclass(frozen=True)
class FixedOperator(Tunable):
    workspace: Workspace
    benchmark: str
    operator: Subject
    threads: int

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def onnx(self) -> Path:
        return self.operator.onnx(self.workspace)

    def run_ansor(self, seconds: int) -> Row:
        """To the cut-off: by its own times, which flatter it, it would stop before it matches."""
        run = self.tune("ansor", "--strategy", "ansor", "--time", f"{seconds}s")
        self.discard_output("ansor")
        times = self.retime(curves.changes(run), RETIMING_SECONDS, KernelTimes({}, {}))
        return {
            "searched_until": run["searched_until"],
            "curve": curves.curve(run, times),
            "analytic_ms": sum(times.milliseconds.values()),
        }


def seconds_to_match(row: Row, library: str) -> Factor:
    """Ansor's kernel may take as much longer than the analytic kernel as the library's call does.

    A ratio of calls would hold their overhead, which is most of the time at a small shape.
    """
    ansor = row["ansor"]
    behind = 1 / ratios.ratio(row, library, ANALYTIC).median - 1
    latency = 1 + behind * ratios.latency(row, ANALYTIC) / ansor["analytic_ms"]
    match = curves.first_at((Point(*point) for point in ansor["curve"]), latency)
    return Factor(ansor["searched_until"], ">") if match == curves.NEVER else Factor(match.seconds)
