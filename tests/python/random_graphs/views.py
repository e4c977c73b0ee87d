"""Moves that only move data."""

import itertools
import math

import numpy as np

from .builder import require
from .elementwise import activation, some_axes, unary
from .sizes import in_trial


def reshape(g, x):
    """Regroups a run of axes."""
    start = g.random.randint(0, x.rank)
    end = g.random.randint(start, x.rank)
    middle = g.factors(math.prod(x.shape[start:end]), g.choose(1, 1, 2, 3))
    require(x.rank - (end - start) + len(middle) <= 6)
    if start > 0 and g.chance(0.3):  # as exporters compute shapes
        lead = g.op("Slice", g.op("Shape", x), [0], [start])
        return g.op("Reshape", x, g.op("Concat", lead, [-1, *middle[1:], *x.shape[end:]], axis=0))
    return g.op("Reshape", x, [*x.shape[:start], *middle, *x.shape[end:]])


def transpose(g, x):
    require(x.rank > 1)
    return g.op("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


def unit_axis(g, x):
    if 1 in x.shape and g.chance(0.6):
        return g.op("Squeeze", x, [x.shape.index(1)])
    require(x.rank < 6)
    return g.op("Unsqueeze", x, [g.random.randint(-x.rank - 1, x.rank)])


def slice_(g, x):
    axes, bounds = some_axes(g, x), []
    for axis in axes:
        size = x.shape[axis]
        low = g.choose(0, 0, size // 2, g.random.randrange(size), g.random.randrange(size))
        high = g.choose(size, 2**62, g.random.randint(low + 1, size))
        step = g.choose(1, 1, 1, 2, 3, -1, -2)
        bounds.append((low, high, step) if step > 0 else (high - 1, low - 1 - size, step))
    starts, ends, steps = zip(*bounds, strict=True)
    return g.op("Slice", x, starts, ends, axes, steps)


def concat(g, x):
    """Joins x with itself, what is computed from it, relatives, operands and empty tensors."""
    axis = g.axis(x)

    def sized(size):
        shape = list(x.shape)
        shape[axis] = size
        return tuple(shape)

    def fits(value):
        return value.rank == x.rank and value.shape == sized(value.shape[axis])

    makers = (
        *[lambda: g.choose(*filter(fits, [x, *g.published]))] * 4,
        *[lambda: g.choose(activation, unary)(g, x)] * 3,
        *[lambda: g.operand(sized(g.free(g.choose(1, 2, 5, 8), 0.3, least=0)))] * 2,
        lambda: g.filled(sized(0), np.zeros, is_input=False),
    )
    parts = [x, *(g.choose(*makers)() for _ in range(g.choose(0, 1, 1, 1, 2, 2, 4)))]
    g.random.shuffle(parts)
    return g.op("Concat", *parts, axis=axis)


def split(g, x):
    axis = g.axis(x)
    size = x.shape[axis]
    require(size > 1)
    cuts = sorted(g.random.sample(range(1, size), min(size - 1, g.choose(1, 1, 2))))
    lengths = [end - start for start, end in itertools.pairwise([0, *cuts, size])]
    parts = g.ops("Split", len(cuts) + 1, x, lengths, axis=axis)
    g.random.shuffle(parts)
    if g.chance(0.5):
        return parts
    parts = [activation(g, part) if g.chance(0.4) else part for part in parts]
    return g.op("Concat", *parts, axis=axis)


def pad(g, x):
    mode, axes = g.choose("constant", "constant", "reflect", "edge", "wrap"), some_axes(g, x)
    most = [3 if mode == "constant" else min(3, x.shape[axis] - 1) for axis in axes * 2]
    pads = [g.random.randint(0, limit) for limit in most]
    if mode == "constant" and x.shape[axes[0]] > 1 and g.chance(0.2):
        pads[0] = -1
    value = g.choose(None, None, g.given(-1.5)) if mode == "constant" else None
    return g.op("Pad", x, pads, value, axes, mode=mode)


def repeat(g, x):
    require(x.rank)
    if g.chance(0.5):
        return g.op("Tile", x, [g.choose(1, 1, 2, 3) for _ in x.shape])
    shape = [g.choose(1, 3, 8) if size == 1 else g.choose(1, size) for size in x.shape]
    return g.op("Expand", x, g.choose([], [2]) * (x.rank < 5) + shape)


def indices(g, size, shape):
    least, kind = min(in_trial(size, trial) for trial in g.trials), g.choose("i4", "i8", "i8")
    return g.filled(shape, lambda shape: g.numbers.integers(-least, least, shape).astype(kind))


def gather(g, x):
    axis = g.axis(x)
    size = x.shape[axis]
    if g.chance(0.3):
        shape = list(x.shape)
        shape[axis] = g.choose(1, 3, 8)
        return g.op("GatherElements", x, indices(g, size, shape), axis=axis)
    require(x.rank < 6)
    if g.chance(0.2):  # evenly spaced, as a slice would be
        bounds = g.choose((0, size, 1), (0, size, 2), (size - 1, -1, -1))
        return g.op("Gather", x, g.op("Range", *bounds), axis=axis)
    return g.op("Gather", x, indices(g, size, g.choose((), (1,), (5,), (size,), (2, 3))), axis=axis)


def scatter(g, x):
    """x must survive for its other readers."""
    require(x.rank)
    rows = g.random.sample(range(x.shape[0]), g.random.randint(1, x.shape[0]))
    updates = g.operand([len(rows), *x.shape[1:]])
    places = g.given([[row] for row in rows])
    return g.op("ScatterND", x, places, updates, reduction=g.choose("none", "add"))


def triangle(g, x):
    require(x.rank > 1)
    return g.op("Trilu", x, g.choose(-1, 0, 2), upper=g.choose(0, 1))


MOVES = {
    reshape: 7,
    transpose: 7,
    unit_axis: 2,
    slice_: 5,
    concat: 7,
    split: 4,
    pad: 4,
    repeat: 2,
    gather: 3,
    scatter: 1,
    triangle: 1,
}
