"""Sizes that are left to run time.

A graph with such sizes is grown at several of them at once. Moves see a size as the number that it
is in the first of these trials, and whatever they compute from it is computed in the graph too.
"""

import operator

OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
}


class Size(int):
    """`compute(g)` gives the Value of shape [1] that holds it, if any input has it yet."""

    def __new__(cls, trials, compute=None):
        if len(set(trials)) == 1:
            return trials[0]
        size = super().__new__(cls, trials[0])
        size.trials, size.compute = tuple(trials), compute
        return size

    def __eq__(self, other):
        return isinstance(other, Size) and self.trials == other.trials

    def __ne__(self, other):
        return not self == other

    def __hash__(self):
        return hash(self.trials)

    def combine(self, kind, a, b):
        if not isinstance(a, int) or not isinstance(b, int):
            return NotImplemented
        trials = [OPERATORS[kind](in_trial(a, i), in_trial(b, i)) for i in range(len(self.trials))]
        return Size(trials, lambda g: g.op(kind, [a], [b]))

    def __add__(self, other):
        return self.combine("Add", self, other)

    def __sub__(self, other):
        return self.combine("Sub", self, other)

    def __rsub__(self, other):
        return self.combine("Sub", other, self)

    def __mul__(self, other):
        return self if other == 1 and isinstance(other, int) else self.combine("Mul", self, other)

    def __floordiv__(self, other):
        return self if other == 1 else self.combine("Div", self, other)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def name(self):
        return "n" + "_".join(map(str, self.trials))


def in_trial(size, trial):
    return size.trials[trial] if isinstance(size, Size) else size


def varies(sizes):
    return any(isinstance(size, Size) for size in sizes)
