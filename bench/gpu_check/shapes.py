"""The operators that the CUDA target is timed on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Union

FTUNER_LENGTHS = (5, 24, 43, 62, 81, 100, 119, 128)

# An output is the sum of the dot products of such runs of the two flattened operands.
Terms = Iterator[tuple[slice, slice]]


def run_of(start: int, count: int, step: int = 1) -> slice:
    return slice(start, start + count * step, step)


@dataclass(frozen=True)
class Product:
    """[m, k] by constant [k, n] weights, or with a batch above 1, as many pairs of inputs."""

    group: str
    batch: int
    m: int
    n: int
    k: int

    @property
    def name(self) -> str:
        return f"{self.batch}x{self.m}x{self.k}x{self.n}"

    @property
    def arguments(self) -> tuple[object, ...]:
        return ("product", self.batch, self.m, self.n, self.k)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of both operands and the output."""
        lead = (self.batch,) if self.batch > 1 else ()
        return (*lead, self.m, self.k), (*lead, self.k, self.n), (*lead, self.m, self.n)

    @property
    def flops(self) -> float:
        return 2.0 * self.batch * self.m * self.n * self.k

    def terms(self, position: int) -> Terms:
        row, column = divmod(position, self.n)
        first = row // self.m * self.k * self.n + column
        yield run_of(row * self.k, self.k), run_of(first, self.k, self.n)


@dataclass(frozen=True)
class Convolution:
    """With channels last, as Kintune has them inside a model, and "same" padding."""

    group: str
    batch: int
    size: int
    channels: int
    filters: int
    taps: int
    stride: int

    @property
    def name(self) -> str:
        image = f"{self.batch}x{self.size}x{self.size}x{self.channels}"
        return f"{image}-{self.filters}k{self.taps}s{self.stride}"

    @property
    def arguments(self) -> tuple[object, ...]:
        return (
            "convolution",
            self.batch,
            self.size,
            self.channels,
            self.filters,
            self.taps,
            self.stride,
        )

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        reduced = (self.size - 1) // self.stride + 1
        return (
            (self.batch, self.size, self.size, self.channels),
            (self.filters, self.channels, self.taps, self.taps),
            (self.batch, reduced, reduced, self.filters),
        )

    @property
    def flops(self) -> float:
        return 2.0 * math.prod(self.shapes[2]) * self.taps**2 * self.channels

    def terms(self, position: int) -> Terms:
        reduced, area = self.shapes[2][1], self.taps**2
        pixel, number = divmod(position, self.filters)
        image, (row, column) = pixel // reduced**2, divmod(pixel % reduced**2, reduced)
        for tap in range(area):
            y = row * self.stride + tap // self.taps - self.taps // 2
            x = column * self.stride + tap % self.taps - self.taps // 2
            if 0 <= y < self.size and 0 <= x < self.size:
                seen = ((image * self.size + y) * self.size + x) * self.channels
                weights = number * self.channels * area + tap
                yield run_of(seen, self.channels), run_of(weights, self.channels, area)


Shape = Union[Product, Convolution]


def ftuner() -> list[Shape]:
    """BERT's products at batch 16, as in the paper."""
    return [
        *(Product("Dense", 1, 16 * t, 2304, 768) for t in FTUNER_LENGTHS),
        *(Product("BatchMatmul, scores", 192, t, t, 64) for t in FTUNER_LENGTHS),
        *(Product("BatchMatmul, values", 192, t, 64, t) for t in FTUNER_LENGTHS),
    ]


def resnet50(batch: int) -> list[Shape]:
    """Each distinct convolution, with the strides on the 3x3 layers."""
    layers = [(224, 3, 64, 7, 2)]
    size, channels = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        reduced = size // stride
        layers += [
            (size, channels, width, 1, 1),
            (size, width, width, 3, stride),
            (reduced, width, 4 * width, 1, 1),
            (size, channels, 4 * width, 1, stride),
            (reduced, 4 * width, width, 1, 1),
            (reduced, width, width, 3, 1),
        ]
        size, channels = reduced, 4 * width
    return [
        Convolution(f"ResNet-50, batch {batch}", batch, *layer) for layer in dict.fromkeys(layers)
    ]


def every_shape() -> list[Shape]:
    return [*ftuner(), *resnet50(1), *resnet50(16)]
