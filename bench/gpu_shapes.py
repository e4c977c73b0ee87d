"""The operators that the CUDA target is timed on, as models, operands and right answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Floats = NDArray[Any]

FTUNER_LENGTHS = (5, 24, 43, 62, 81, 100, 119, 128)


def make_model(
    nodes: list[onnx.NodeProto],
    inputs: dict[str, Floats],
    weights: dict[str, Floats],
    output: tuple[int, ...],
) -> onnx.ModelProto:
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape)
        for name, value in inputs.items()
    ]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, output)
    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "operator", ports, [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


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

    def model(self, a: Floats, b: Floats) -> onnx.ModelProto:
        nodes = [helper.make_node("MatMul", ["a", "b"], ["y"])]
        if self.batch > 1:
            return make_model(nodes, {"a": a, "b": b}, {}, self.shapes[2])
        return make_model(nodes, {"a": a}, {"b": b}, self.shapes[2])

    def other_layout(self, a: Floats, b: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        return a, b.swapaxes(-1, -2), y

    def answer(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(a.astype(np.float64) @ b)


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
            (self.filters, self.taps, self.taps, self.channels),
            (self.batch, reduced, reduced, self.filters),
        )

    @property
    def flops(self) -> float:
        return 2.0 * float(np.prod(self.shapes[2])) * self.taps**2 * self.channels

    def model(self, a: Floats, b: Floats) -> onnx.ModelProto:
        pads, strides = [self.taps // 2] * 4, [self.stride] * 2
        nodes = [
            helper.make_node("Transpose", ["a"], ["x"], perm=[0, 3, 1, 2]),
            helper.make_node("Conv", ["x", "b"], ["sums"], pads=pads, strides=strides),
            helper.make_node("Transpose", ["sums"], ["y"], perm=[0, 2, 3, 1]),
        ]
        return make_model(nodes, {"a": a}, {"b": b.transpose(0, 3, 1, 2)}, self.shapes[2])

    def other_layout(self, a: Floats, b: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        return a.transpose(0, 3, 1, 2), b.transpose(0, 3, 1, 2), y.transpose(0, 3, 1, 2)

    def answer(self, a: Floats, b: Floats) -> Floats:
        margin = (self.taps // 2, self.taps // 2)
        padded = np.pad(a.astype(np.float64), ((0, 0), margin, margin, (0, 0)))
        total = np.zeros(self.shapes[2])
        for y, x in np.ndindex(self.taps, self.taps):
            seen = padded[:, y : y + self.size : self.stride, x : x + self.size : self.stride]
            total += np.tensordot(seen, b[:, y, x], (3, 1))
        return total


Shape = Product | Convolution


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
