"""What the pack tries, at full size and at one that a driver's stand-in can get through."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from bench.gpu_check.operators import FLOAT16, FLOAT32, MODES, TF32, Mode, Operator
from bench.gpu_check.shapes import Convolution, Product, Shape, every_shape, ftuner, resnet50

PLAIN_FLOAT16 = Mode("float16 without tensor cores", "float16", "", FLOAT16.tolerance)


@dataclass(frozen=True)
class Case:
    """A whole model, which bench/gpu_graphs.py makes, and the sizes that it is run at."""

    network: str
    mode: Mode
    options: tuple[str, ...] = ()
    sizes: tuple[int, ...] = (1, 1, 1, 1)

    @property
    def name(self) -> str:
        return f"{self.network}, {self.mode.name}"

    @property
    def stem(self) -> str:
        return f"{self.network}-{self.mode.kind}"

    @property
    def tolerance(self) -> float:
        """Rounding to 11 bits adds up over the layers."""
        return self.mode.tolerance * (5 if self.mode.tensor_cores else 1)


class Batch(NamedTuple):
    """Random schedules, by the arguments of tests/tools/try_schedules.c."""

    seed: int
    first: int
    step: int
    sizes: str
    family: str

    @property
    def name(self) -> str:
        return " ".join(map(str, ["try_schedules cuda", *self]))


@dataclass(frozen=True)
class Plan:
    name: str
    cases: tuple[Case, ...]  # the first is tuned too
    shapes: tuple[Shape, ...]
    batches: tuple[Batch, ...]
    sanitized: tuple[Batch, ...]
    timed_runs: int
    rounds: int
    tuning: tuple[object, ...]  # limits besides the time

    @property
    def operators(self) -> list[Operator]:
        return [Operator(shape, mode) for shape in self.shapes for mode in MODES]


def encoder(mode: Mode, longest: int) -> Case:
    sizes = (longest, longest, 5, 1, longest - 1, longest)
    return Case("encoder", mode, ("--dim", f"length=1..{longest}"), sizes)


def decoder(longest: int) -> Case:
    ranges = ("--dim", f"length=1..{longest}", "--dim", "past=0..256")
    options = ("--state", "present.*=past.*", *ranges)
    return Case("decoder", FLOAT32, options, (longest, 1, 1, 3, 1, 1))


def chosen_shapes() -> tuple[Shape, ...]:
    """Products and convolutions take turns, so that a run which is cut off has some of each."""
    products, alone, batched = ftuner(), resnet50(1), resnet50(16)
    pairs = zip(
        [products[i] for i in (7, 12, 21, 0, 3)],
        [batched[2], alone[8], batched[15], alone[0], batched[-1]],
    )
    return tuple(shape for pair in pairs for shape in pair)


FULL = Plan(
    "full",
    (
        Case("residual", FLOAT32),
        encoder(FLOAT32, 128),
        decoder(16),
        Case("residual", FLOAT16),
        encoder(FLOAT16, 128),
        Case("mobile", FLOAT32),
        Case("residual", TF32),
        encoder(PLAIN_FLOAT16, 128),
    ),
    chosen_shapes(),
    tuple(
        Batch(seed, first, step, sizes, family)
        for seed in (1, 2)
        for sizes in ("fixed", "ranged")
        for family, step in (("tensor", 2), ("attention", 1), ("plain", 6))
        for first in range(step)
    ),
    (
        Batch(3, 0, 6, "ranged", "plain"),
        Batch(3, 1, 6, "fixed", "plain"),
        Batch(3, 0, 3, "ranged", "tensor"),
        Batch(3, 0, 1, "ranged", "attention"),
    ),
    timed_runs=50,
    rounds=5,
    tuning=(),
)

EVERY_SHAPE = replace(FULL, shapes=tuple(every_shape()))

SMALL = Plan(
    "small",
    (Case("residual", FLOAT32), decoder(4), encoder(FLOAT16, 8)),
    (Product("Dense", 1, 20, 24, 32), Convolution("Convolutions", 1, 6, 8, 16, 3, 2)),
    (Batch(1, 4, 99, "fixed", "plain"), Batch(1, 4, 99, "ranged", "tensor")),
    (Batch(3, 7, 99, "ranged", "plain"),),
    timed_runs=1,
    rounds=1,
    tuning=("--trials", 2),
)
