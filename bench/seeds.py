"""What the runs of many seeds say together, with intervals from resampling the seeds.

Runs are compared by their mean curve: at each moment, the geometric mean of their latencies.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bench.curves import Point

RESAMPLINGS = 1000
NOT_STARTED = 1e6  # as a logarithm; infinity would not vanish with a weight of 0
ROUNDING = 1e-9

Runs = list[list[Point]]  # a curve for each seed
Axis = Literal["seconds", "trials"]


@dataclass(frozen=True)
class Estimate:
    """A ratio. The logarithm of what was found comes first, and then each resampling's."""

    logs: NDArray[np.float64]

    @property
    def value(self) -> float:
        return float(np.exp(self.logs[0]))

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.exp(np.quantile(self.logs[1:], (0.025, 0.975)))
        return float(low), float(high)

    def __format__(self, form: str) -> str:
        low, high = self.interval
        return f"{self.value:{form}} ({low:{form}}-{high:{form}})"

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.logs - other.logs)


def geometric_mean(estimates: Iterable[Estimate]) -> Estimate:
    return Estimate(np.mean([estimate.logs for estimate in estimates], axis=0))


def weights(seeds: int) -> NDArray[np.float64]:
    """They are always the same, so that runs which share a seed are drawn together."""
    drawn = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLINGS)
    return np.asarray(np.vstack([np.ones(seeds), drawn]) / seeds, np.float64)


def until(runs: Runs, axis: Axis, end: float) -> Runs:
    return [[p for p in curve if getattr(p, axis) <= end] or curve[:1] for curve in runs]


def final_speed(runs: Runs) -> Estimate:
    """Over that of the analytic schedules."""
    return Estimate(weights(len(runs)) @ -np.log([curve[-1].latency for curve in runs]))


def mean_curves(runs: Runs, axis: Axis) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The moments at which a run changes, and for each resampling its logarithms then."""
    moments = np.unique([getattr(point, axis) for curve in runs for point in curve])
    logs = []
    for curve in runs:
        steps = np.array([NOT_STARTED, *np.log([point.latency for point in curve])])
        logs.append(steps[np.searchsorted([getattr(p, axis) for p in curve], moments, "right")])
    return moments, weights(len(runs)) @ np.array(logs)


def reaches(baseline: Runs, rival: Runs, share: float) -> bool:
    """Whether the rival ends with this share of the baseline's final speed."""
    return bool((final_speed(rival) / final_speed(baseline)).logs[0] + ROUNDING >= np.log(share))


def sooner(baseline: Runs, rival: Runs, share: float, axis: Axis = "seconds") -> Estimate:
    """How many times sooner the rival has this share of the baseline's final speed.

    If it never does, the goal is its own final speed. So a rival that is no better gets below 1 as
    often as above, where leaving such cases out would flatter it.
    """
    both = [mean_curves(runs, axis) for runs in (baseline, rival)]
    goal = np.maximum(both[0][1][:, -1] - np.log(share), both[1][1][:, -1]) + ROUNDING
    theirs, ours = (moments[np.argmax(logs <= goal[:, None], axis=1)] for moments, logs in both)
    return Estimate(np.log(theirs / ours))
