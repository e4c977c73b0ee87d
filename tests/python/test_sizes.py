"""One library at many sizes: its header, sessions and the commands that run it."""

import json
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

import small_models as models
from small_models import FLOAT, assert_close, floats

PAST = 'pa"st */\n@NAME@ %s\\'
RANGES = "--dim", "new=1..40", "--dim", f"{PAST}=0..100"
W = floats(20, 24, seed=1)

PROGRAM = r"""
#include "model.h"
#include <assert.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long memory_in_use(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    assert(file && fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages * 4096 + (long)mallinfo2().uordblks;
}

static int says(const model_context *context, const char *part) {
    return strstr(model_error(context), part) != NULL;
}

int main(void) {
    assert(model_dimension_count == 2 && !model_dimension(2));
    assert(strcmp(model_dimension(0)->name, "new") == 0 && model_dimension(1)->max == 100);
    assert(model_output(0)->shape[0] == 140 && model_output(0)->bytes == 140 * 24 * sizeof(float));
    static float x[40 * 20], bias[40 * 24], cache[100 * 24], y[140 * 24 + 1];
    for (int i = 0; i < 100 * 24; i++)
        cache[i] = (float)i, bias[i % (40 * 24)] = (float)-(i % (40 * 24));
    const void *inputs[] = {x, bias, cache};
    void *outputs[] = {y};
    model_context *context = model_open(NULL, 2, NULL, 0);
    assert(!model_sized_output(context, 0));
    assert(model_run(context, inputs, outputs) != 0 && says(context, "resize it first"));

    long memory = 0;
    for (int64_t past = 0; past <= 100; past++) {
        int64_t sizes[] = {1 + past * 7 % 40, past}, rows = sizes[0] + past;
        assert(model_resize(context, sizes) == 0);
        assert(model_sized_input(context, 2)->bytes == (size_t)past * 24 * sizeof(float));
        assert(model_sized_output(context, 0)->shape[0] == rows && !model_sized_output(context, 1));
        inputs[2] = past ? cache : NULL;
        y[rows * 24] = 0.5F;
        assert(model_run(context, inputs, outputs) == 0 && y[rows * 24] == 0.5F);
        assert(memcmp(y, cache, model_sized_input(context, 2)->bytes) == 0);
        for (int i = 0; i < sizes[0] * 24; i++)
            assert(y[past * 24 + i] == bias[i]);
        memory = past > 1 ? memory : memory_in_use();
    }
    assert(memory_in_use() == memory);

    int64_t beyond[] = {41, 0};
    assert(model_resize(context, beyond) != 0);
    assert(says(context, "'new' is 41, outside the range 1..40"));
    assert(model_run(context, inputs, outputs) != 0 && !model_sized_input(context, 0));
    model_close(context);
    return 0;
}
"""


def feed(new, past):
    return {
        "x": floats(new, 20),
        "bias": floats(new, 24, seed=2),
        "cache": floats(past, 24, seed=3),
    }


def expected(arrays):
    return np.concatenate([arrays["cache"], arrays["x"].astype(np.float64) @ W + arrays["bias"]])


@pytest.fixture(scope="module")
def built(kintune, tmp_path_factory):
    """y = concat(cache, x @ w + bias), as a decoder extends its cache."""
    folder = tmp_path_factory.mktemp("sizes")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["rows"]),
        helper.make_node("Concat", ["cache", "rows"], ["y"], axis=0),
    ]
    inputs = [("x", FLOAT, ["new", 20]), ("bias", FLOAT, ["new", 24]), ("cache", FLOAT, [PAST, 24])]
    model = models.save(folder / "m.onnx", nodes, inputs, [("y", FLOAT, ["all", 24])], {"w": W})
    kintune("compile", model, "-o", folder / "out", *RANGES)
    return SimpleNamespace(model=model, out=folder / "out")


@pytest.mark.parametrize("compiler", [("cc", "-std=c99", "-xc"), ("c++", "-xc++")])
def test_a_program_resizes_a_context_without_growing(built, tmp_path, compiler):
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = [f"{flag}{built.out}" for flag in ("-I", "-L", "-Wl,-rpath,")]
    strict = "-Wall", "-Wextra", "-pedantic", "-Werror"
    subprocess.run([*compiler, *strict, "main.c", *flags, "-lmodel"], cwd=tmp_path, check=True)
    subprocess.run(["./a.out"], cwd=tmp_path, check=True)


def test_the_manifest_states_ranges_and_formulas(built):
    manifest = json.loads((built.out / "manifest.json").read_text())
    assert manifest["format"] == 2
    ranges = [(entry["name"], entry["min"], entry["max"]) for entry in manifest["dimensions"]]
    assert ranges == [("new", 1, 40), (PAST, 0, 100)]
    assert manifest["outputs"][0]["shape"] == [f"new + {PAST}", 24]


def test_run_takes_the_size_from_the_arrays(kintune, built, tmp_path):
    files = "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"
    for path, arrays in [((built.out,), feed(3, 0)), ((built.model, *RANGES), feed(40, 7))]:
        np.savez(tmp_path / "in.npz", **arrays)
        report = kintune.json("run", *path, *files)
        assert report["sizes"] == {"new": len(arrays["x"]), PAST: len(arrays["cache"])}
        assert_close(np.load(tmp_path / "out.npz")["y"], expected(arrays))
    assert "takes [3, 20]" in kintune("run", built.out, *files, "--dim=new=3", status=1).stderr
    np.savez(tmp_path / "in.npz", **feed(41, 0))
    assert "range 1..40" in kintune("run", built.out, *files, status=1).stderr


def test_bench_counts_the_work_at_the_given_size(kintune, built):
    for size, new in [("--dim=new=33", 33), ("--shape=x:2x20", 2)]:
        report = kintune.json("bench", built.out, size, "--time=0.01s")
        assert report["sizes"]["new"] == new
        assert report["flops"] == new * 24 * (2 * 20 + 1)
    assert "new=5 of 1..40" in kintune("bench", built.out, "--dim=new=5", "--time=0.01s").stdout
    for options, message in [
        (["--dim=new=0"], "outside the range 1..40"),
        (["--dim=old=1"], "it has new=1..40"),
        (["--dim=new=1..9"], "give one size"),
        (["--shape=x:2x21"], "takes [new, 20]"),
        (["--shape=x:2"], "has 2 dimensions"),
        (["--shape=x:2x20", "--dim=new=3"], "two sizes"),
    ]:
        assert message in kintune("bench", built.out, *options, status=1).stderr


def test_a_session_follows_its_inputs(package, built, monkeypatch):
    from_file = package.InferenceSession(built.model, dims={"new": (1, 40), PAST: range(101)})
    from_file.run(None, feed(2, 2))
    monkeypatch.setenv("CC", "false")  # one build serves every size
    for session in package.InferenceSession(built.out), from_file:
        assert session.get_inputs()[0].shape == ["new", 20]
        for new, past in [(1, 0), (40, 100), (7, 0), (7, 0), (1, 13)]:
            arrays = feed(new, past)
            shapes = {name: array.shape for name, array in feed(new, past // 2).items()}
            assert session.get_output_shapes(shapes) == [(new + past // 2, 24)]
            assert_close(session.run(None, arrays)[0], expected(arrays))
            doubles = {name: array.astype(float) for name, array in arrays.items()}
            assert_close(session.run(None, doubles)[0], expected(arrays))


def test_a_wrong_size_is_a_value_error_that_names_the_range(package, built):
    session, good = package.InferenceSession(built.out), feed(5, 6)
    for arrays, message in [
        (feed(41, 0), "'new' is 41, outside the range 1..40"),
        (feed(1, 101), "outside the range 0..100"),
        (good | {"bias": floats(4, 24)}, "takes [new, 24], where new (1..40) is 5 in input 'x'"),
        (good | {"x": floats(5, 21)}, "takes [new, 20]"),
        (good | {"x": floats(100)}, "takes [new, 20]"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            session.run(None, arrays)
        assert_close(session.run(None, good)[0], expected(good))
    for size in (1, 2, 3), range(1, 9, 2), (9, 1):
        with pytest.raises(ValueError, match="range"):
            package.InferenceSession(built.model, dims={"new": size})


def test_a_batch_beside_a_range_comes_from_the_arrays(package, tmp_path):
    ports = [("x", FLOAT, ["batch", "n"])], [("y", FLOAT, ["batch", "n"])]
    model = models.save(tmp_path / "m.onnx", [helper.make_node("Neg", ["x"], ["y"])], *ports)
    backend = pytest.importorskip("kintune.backend")
    prepared = backend.prepare(model, dims={"n": (0, 50)})
    for shape in (2, 9), (2, 0), (3, 50), (2, 17):
        assert_close(prepared.run([floats(*shape)])[0], -floats(*shape))


def test_a_size_that_the_model_cannot_take_is_refused(package, tmp_path):
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"], name="fold")]
    ports = [("x", FLOAT, ["n"])], [("y", FLOAT, ["rows", 4])]
    model = models.save(tmp_path / "m.onnx", nodes, *ports, {"shape": np.array([-1, 4])})
    package.compile(model, tmp_path / "out", dims={"n": (4, 64)})
    session = package.InferenceSession(tmp_path / "out")
    assert_close(session.run(None, {"x": floats(12)})[0], floats(12).reshape(3, 4))
    with pytest.raises(ValueError, match="does not work with n=13: node 'fold'"):
        session.get_output_shapes({"x": [13]})


def test_shapes_that_values_decide_cannot_be_asked_for(package, tmp_path):
    session = package.InferenceSession(models.reshape(tmp_path / "m.onnx"))
    with pytest.raises(ValueError, match="values of 'shape'"):
        session.get_output_shapes({"x": [12], "shape": [2]})
