"""uKernels from the command line: what inspect shows, and that tuning keeps every size right."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from operator_cases import make_model, run_program

WEIGHTS = np.random.default_rng(0).standard_normal((96, 80), np.float32)
RANGE = ("--dim", "rows=0..90", "--threads", 2)


@pytest.fixture
def layer(tmp_path):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 96])
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = make_model([node], [x], ["y"], [numpy_helper.from_array(WEIGHTS, "w")], 17)
    onnx.save(model, tmp_path / "layer.onnx")
    return tmp_path / "layer.onnx"


def test_inspect_shows_how_a_size_is_covered(kintune, layer):
    options = (*RANGE, "--target", "x86-64-v3", "--at", "rows=77")
    digest = kintune.json("inspect", layer, *options)["tasks"][0]["digest"]
    tile = "columns=80 height=6 width=2 depth=96 unroll=4"
    schedule = f"direct | rows=8 {tile} @ 4:1000 64:0; direct | rows=64 {tile} @ 4:0 64:1000"
    options += ("--schedule", f"{digest}={schedule}")
    report = kintune.json("inspect", layer, *options)
    assert report["at"] == [{"name": "rows", "size": 77}]
    assert [ukernel["chosen"] for ukernel in report["tasks"][0]["ukernels"]] == [False, True]
    text = kintune("inspect", layer, *options).stdout
    assert "1 x 39 (4 x 6 + 3 x 5) + 1 x 38 (3 x 6 + 4 x 5)" in text


@pytest.mark.parametrize(
    ("size", "status", "message"),
    [("rows=91", 1, "0..90"), ("columns=3", 1, "no dimension"), ("rows=1..5", 2, "NAME=SIZE")],
)
def test_inspect_refuses_a_size_that_the_model_cannot_have(kintune, layer, size, status, message):
    assert message in kintune("inspect", layer, *RANGE, "--at", size, status=status).stderr


def test_a_tuned_library_is_right_at_every_sort_of_size(kintune, layer, tmp_path):
    report = kintune.json("tune", layer, *RANGE, "-o", tmp_path / "out", "--trials", 4)
    assert 1 <= report["trials"] <= 4
    assert report["failed"] == report["training_seconds"] == 0
    for rows in (0, 1, 5, 23, 90):
        x = np.random.default_rng(rows).standard_normal((rows, 96), np.float32)
        y = run_program(kintune, tmp_path, tmp_path / "out", {"x": x})["y"]
        np.testing.assert_allclose(y, x @ WEIGHTS, atol=1e-4)
