"""A part of a random graph as a model of its own, and the search for the least part that fails."""

import time
from dataclasses import dataclass, replace

import numpy as np
import onnx

from .builder import Graph, ancestors, make_model
from .sizes import Size

SHRINK_SECONDS = 30


@dataclass(frozen=True)
class Case:
    graph: Graph
    outputs: tuple
    cuts: frozenset = frozenset()  # computed values that are given as inputs instead

    def values(self):
        needed = ancestors(self.outputs, self.cuts)
        return [value for value in self.graph.values if value in needed]

    def computed(self):
        return [value for value in self.values() if value.node and value not in self.cuts]

    def inputs(self):
        return [value for value in self.values() if value.is_input or value in self.cuts]

    def model(self):
        nodes = {value.node.name: value.node for value in self.computed()}
        constants = [value for value in self.values() if not value.node and not value.is_input]
        outputs = [value.info() for value in self.outputs]
        model = make_model(list(nodes.values()), self.inputs(), outputs, constants)
        onnx.checker.check_model(model, full_check=True)
        return model

    def dimensions(self):
        """The run-time sizes of the inputs, by name."""
        sizes = (size for value in self.inputs() for size in value.shape)
        return {size.name: size for size in sizes if isinstance(size, Size)}

    def write(self, folder):
        """Writes model.onnx, and inputsN.npz and expectedN.npz for each trial."""
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model(), folder / "model.onnx")
        for trial in self.graph.trials:
            for name, values in (("inputs", self.inputs()), ("expected", self.outputs)):
                np.savez(folder / f"{name}{trial}", **{v.name: v.arrays[trial] for v in values})

    def __str__(self):
        def show(value):
            if value.array.dtype == np.int64 and value.array.size <= 8 and not value.node:
                return f"{value.name}={value.array.tolist()}"
            return f"{value.name}{[getattr(size, 'trials', size) for size in value.shape]}"

        lines = []
        for value in self.computed():
            read = {operand.name: show(operand) for operand in value.operands}
            words = [read.get(name, "_") for name in value.node.input]
            words += [
                f"{a.name}={onnx.helper.get_attribute_value(a)}" for a in value.node.attribute
            ]
            lines.append(f"{show(value)} = {value.node.op_type}({', '.join(words)})")
        return "\n".join([*lines, "outputs: " + ", ".join(value.name for value in self.outputs)])

    def smaller(self):
        """Cases of fewer nodes, boldest first."""
        computed = [value for value in self.computed() if value in self.graph.published]
        sparse = computed[len(computed) // 2 :: -1]
        for value in (*sorted(self.outputs, key=self.graph.values.index), *sparse):
            if self.outputs != (value,):
                yield replace(self, outputs=(value,))
        if len(self.outputs) > 2:
            for dropped in self.outputs:
                yield replace(self, outputs=tuple(v for v in self.outputs if v is not dropped))
        for value in reversed(self.computed()):
            movable = value.array.dtype == np.float32 and len(value.node.output) == 1
            if movable and value not in self.outputs:
                yield replace(self, cuts=self.cuts | {value})
        if len(self.outputs) == 1:
            for value in self.outputs[0].operands:
                if value.node and value not in self.cuts and value.array.dtype == np.float32:
                    yield replace(self, outputs=(value,))

    def shrink(self, fails):
        deadline = time.monotonic() + SHRINK_SECONDS
        case, candidates = self, self.smaller()
        while (candidate := next(candidates, None)) and time.monotonic() < deadline:
            if fails(candidate):
                case, candidates = candidate, candidate.smaller()
        return case
