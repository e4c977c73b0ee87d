"""Moves that work element by element, and reductions."""

import numpy as np
from onnx import TensorProto

from .builder import require

ACTIVATIONS = ("Relu", "Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu")
UNARY = ("Neg", "Abs", "Exp", "Erf", "Elu", "Softplus", "Softsign", "HardSigmoid", "Mish", "Sin")
REDUCTIONS = ("Sum", "Mean", "Mean", "Max", "Min", "SumSquare", "L1", "L2", "LogSumExp")


def either_order(g, kind, a, b):
    return g.op(kind, *g.choose((a, b), (b, a)))


def gelu(g, x):
    if g.chance(0.5):
        gate = g.op("Erf", g.op("Div", x, 2**0.5))
    else:
        cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, 3.0), 0.044715))
        gate = g.op("Tanh", g.op("Mul", cubic, 0.7978845608))
    half = g.choose(0.5, 0.5, 0.4)  # a near miss must not be taken for the real thing
    return g.op("Mul", either_order(g, "Mul", x, g.op("Add", gate, 1.0)), half)


def activation(g, x):
    return g.choose(
        lambda: g.op(g.choose(*ACTIVATIONS), x),
        lambda: g.op(g.choose(*ACTIVATIONS), x),
        lambda: g.op("Clip", x, g.choose(None, 0.0, -0.5), g.choose(None, 1.0, 6.0)),
        lambda: either_order(g, "Mul", x, g.op("Sigmoid", x)),
        lambda: g.op("PRelu", x, g.broadcast_operand(x)),
        lambda: gelu(g, x),
    )()


def unary(g, x):
    return g.op(g.choose(*UNARY, "Identity"), x)


def positive_only(g, x):
    """Operators that give NaN or infinity on the zeros of padding or of a vector's tail."""
    positive = g.op("Add", g.op("Abs", x), 0.5)
    return g.choose(
        lambda: g.op(g.choose("Sqrt", "Log", "Reciprocal"), positive),
        lambda: g.op("Div", g.broadcast_operand(x), positive),
        lambda: g.op("Pow", positive, g.choose(-1.0, -0.5, 0.5, 1.5, 2.0)),
    )()


def arithmetic(g):
    return g.choose("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min")


def binary(g, x):
    return either_order(g, arithmetic(g), x, g.broadcast_operand(x))


def outer(g, x):
    """A broadcast that makes x larger."""
    shape = [g.choose(2, 3, 8) if size == 1 else g.choose(1, size) for size in x.shape]
    return either_order(g, arithmetic(g), x, g.operand(g.choose([], [2]) * (x.rank < 5) + shape))


def rejoin(g, x):
    """Combines two branches, through a view where their shapes differ."""
    other = g.choose(*(value for value in g.published if value.array.size == x.array.size))
    if sorted(other.shape) == sorted(x.shape) and x.rank > 1 and g.chance(0.5):
        axes = g.random.sample(range(x.rank), x.rank)
        order = []
        for size in x.shape:
            order.append(next(a for a in axes if other.shape[a] == size and a not in order))
        other = g.op("Transpose", other, perm=order)
    other = g.reshape(other, x.shape)
    if g.chance(0.15):
        return g.op(g.choose("Sum", "Mean", "Max"), x, other, g.broadcast_operand(x))
    return either_order(g, arithmetic(g), x, other)


def threshold(x):
    """A number near the middle of x that no element is close to."""
    levels = np.unique(np.concatenate([array.ravel() for array in x.arrays]))
    levels = levels[len(levels) // 4 : len(levels) * 3 // 4 + 1]
    require(len(levels) > 1)
    widest = np.diff(levels).argmax()
    require(levels[widest + 1] - levels[widest] > 2e-4 * np.abs(x.array).max())
    return float(levels[widest : widest + 2].mean())


def select(g, x):
    if g.chance(0.5):
        mask = g.op(g.choose("Greater", "Less", "LessOrEqual"), x, threshold(x))
    else:
        shape = [g.choose(1, size) for size in x.shape]
        mask = g.filled(shape, lambda shape: g.numbers.random(shape) < 0.5)
    if g.chance(0.3):
        mask = g.op("Not", mask)
    if g.chance(0.3):
        return g.op("Mul", x, g.op("Cast", mask, to=TensorProto.FLOAT))
    return g.op("Where", mask, *g.random.sample([x, g.broadcast_operand(x)], 2))


def other_types(g, x):
    """Mixes element sizes within what could be one kernel."""
    if g.chance(0.3):
        wide = g.op("Cast", x, to=TensorProto.DOUBLE)
        return g.op("Cast", g.op("Mul", wide, wide), to=TensorProto.FLOAT)
    shape = [g.choose(1, size) for size in x.shape]
    kind = g.choose("i1", "i4", "i8")
    whole = g.filled(shape, lambda shape: g.numbers.integers(-5, 6, shape).astype(kind))
    if whole.array.itemsize > 1:
        whole = g.op(g.choose("Div", "Mod", "Mul"), whole, np.array(3, whole.array.dtype))
    return either_order(g, arithmetic(g), x, g.op("Cast", whole, to=TensorProto.FLOAT))


def some_axes(g, x):
    require(x.rank)
    axes = g.random.sample(range(x.rank), g.choose(1, 1, g.random.randint(1, x.rank)))
    return [axis - g.choose(0, x.rank) for axis in axes]


def reduce(g, x):
    return g.op("Reduce" + g.choose(*REDUCTIONS), x, some_axes(g, x), keepdims=g.choose(0, 1))


def reduce_and_spread(g, x):
    """Sometimes the result is spread along other axes than it was reduced over."""
    reduced = g.op("Reduce" + g.choose(*REDUCTIONS), x, some_axes(g, x), keepdims=g.choose(0, 1, 1))
    ends = zip(reduced.shape[::-1], x.shape[::-1], strict=False)
    require(all(size in (1, full) for size, full in ends))
    return either_order(g, arithmetic(g), x, reduced)


def running_sum(g, x):
    return g.op("CumSum", x, g.axis(x), exclusive=g.choose(0, 1), reverse=g.choose(0, 1))


def largest(g, x):
    axis = g.axis(x)
    for array in x.arrays:
        require(array.shape[axis] > 2)
        top = np.sort(np.moveaxis(array, axis, 0), axis=0)[-3:]
        require(np.diff(top, axis=0).min() > 2e-4 * np.abs(array).max())
    if g.chance(0.5):
        return g.op("GatherElements", g.operand(x.shape), g.op("ArgMax", x, axis=axis), axis=axis)
    values, places = g.ops("TopK", 2, x, [2], axis=axis)
    return [g.op("Cast", places, to=TensorProto.FLOAT), values]


MOVES = {
    activation: 5,
    unary: 2,
    positive_only: 2,
    binary: 5,
    outer: 2,
    rejoin: 6,
    select: 2,
    other_types: 1,
    reduce: 3,
    reduce_and_spread: 3,
    running_sum: 1,
    largest: 1,
}
