"""Random graphs: the optimised build against the unoptimised evaluator and ONNX Runtime.

KINTUNE_SEED is the first seed and KINTUNE_GRAPHS the number of graphs. A graph that fails is cut
down to the least part that still does, which is printed and left in the test's folder.
"""

import json
import os

import numpy as np
import pytest
from onnx.helper import make_node

from random_graphs import random_graph
from random_graphs.case import Case
from random_graphs.fenced import run_fenced
from small_models import FLOAT, floats, save

FIRST_SEED = int(os.environ.get("KINTUNE_SEED", 0))
COUNT = int(os.environ.get("KINTUNE_GRAPHS", 24))
TOLERANCE = 2e-4  # of each output's largest value


def mismatches(actual_file, expected_file):
    with np.load(actual_file) as actual, np.load(expected_file) as expected:
        for name, wanted in expected.items():
            got = actual[name]
            if (wrong := ~(np.abs(got - wanted) <= TOLERANCE * np.abs(wanted).max())).any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                yield f"{name} has {wrong.sum()} wrong; at {at} it is {got[at]}, not {wanted[at]}"


def find_fault(kintune, case, folder, options):
    """What is wrong with the build of this case, if anything."""
    case.write(folder)
    build, inputs, outputs = folder / "out", folder / "inputs.npz", folder / "outputs.npz"
    try:
        kintune("compile", folder / "model.onnx", "-o", build, *options)
        manifest = json.loads((build / "manifest.json").read_text())
        shapes = [tuple(output["shape"]) for output in manifest["outputs"]]
        assert shapes == [value.shape for value in case.outputs], f"the shapes are {shapes}"
        kintune("verify", build, "--inputs", inputs)
        run_fenced(case, build, 2, outputs)  # whatever the thread count it was built for
    except AssertionError as failure:
        return str(failure)
    return "\n".join(mismatches(outputs, folder / "expected.npz"))


def options_for(seed):
    """Three threads split unevenly. The oldest x86 target has the narrowest vectors."""
    options = ["--threads", str(1 + seed % 3)]
    if seed % 4 == 3 and os.uname().machine == "x86_64":
        options += ["--target", "x86-64-v2"]
    return options


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + COUNT))
def test_random_graph(kintune, tmp_path, seed):
    graph, options = random_graph(seed), options_for(seed)
    case = Case(graph, tuple(graph.outputs))
    if fault := find_fault(kintune, case, tmp_path / "whole", options):
        least = case.shrink(lambda part: find_fault(kintune, part, tmp_path / "part", options))
        fault = find_fault(kintune, least, tmp_path / "least", options) or fault
        where = f"{tmp_path / 'least'}, built with {' '.join(options)}"
        pytest.fail(f"{fault}\n\nThe least part that fails is in {where}:\n{least}", pytrace=False)


def test_weights_broadcast_along_the_columns(kintune, tmp_path):
    nodes = [make_node("Expand", ["w", "shape"], ["wide"])]
    nodes += [make_node("MatMul", ["x", "wide"], ["y"])]
    inputs = [("x", FLOAT, [40, 4096]), ("w", FLOAT, [4096, 1])]
    shape = {"shape": np.array([4096, 64])}
    model = save(tmp_path / "model.onnx", nodes, inputs, [("y", FLOAT, None)], shape)
    kintune("compile", model, "-o", tmp_path / "out")
    kintune("verify", tmp_path / "out")


def test_an_epilogue_that_uses_each_value_twice(kintune, tmp_path):
    nodes = [make_node("Conv", ["x", "w"], ["y0"], pads=[1] * 4)]
    for i in range(34):
        nodes += [make_node("Neg", [f"y{i}"], [f"n{i}"])]
        nodes += [make_node("Max", [f"y{i}", f"n{i}"], [f"y{i + 1}"])]
    ports = [("x", FLOAT, [1, 32, 13, 13])], [("y34", FLOAT, None)]
    model = save(tmp_path / "model.onnx", nodes, *ports, {"w": floats(32, 32, 3, 3)})
    kintune("compile", model, "-o", tmp_path / "out")
    kintune("verify", tmp_path / "out")


def test_a_chain_through_unrelated_shapes(kintune, tmp_path):
    shapes = {f"s{i}": np.array(shape) for i, shape in enumerate([[10, 21], [14, 15], [6, 35]])}
    nodes = []
    for i in range(24):
        nodes += [make_node("Reshape", [f"y{i}", f"s{i % 3}"], [f"r{i}"])]
        nodes += [make_node("Transpose", [f"r{i}"], [f"t{i}"])]
        nodes += [make_node("Neg", [f"t{i}"], [f"y{i + 1}"])]
    ports = [("y0", FLOAT, [6, 35])], [("y24", FLOAT, None)]
    model = save(tmp_path / "model.onnx", nodes, *ports, shapes)
    kintune("compile", model, "-o", tmp_path / "out")
    kintune("verify", tmp_path / "out")
