"""The execution provider for ONNX Runtime, whose own CPU provider gives the expected values."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from conftest import BUILD
from small_models import floats

PLUGIN, PROVIDER = BUILD / "libkintune-ort.so", "KintuneExecutionProvider"
HEADER = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1, "ai.onnx.ml": 3]>'
FALLBACK = "ONNX Runtime runs Kintune's nodes"

# With micromamba `make test` fetches the headers, so a missing plugin is then a fault.
pytestmark = pytest.mark.skipif(
    not PLUGIN.exists() and not shutil.which("micromamba"),
    reason="ONNX Runtime's headers are missing",
)


def model(text, **weights):
    parsed = onnx.parser.parse_model(HEADER + text)
    parsed.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return parsed.SerializeToString()


@pytest.fixture(scope="module")
def registered(package):
    assert package.ort.register() == package.ort.register() == PROVIDER
    yield
    onnxruntime.unregister_execution_provider_library(PROVIDER)


@pytest.fixture
def compare(registered, capfd):
    """Checks the outputs for each feed, and returns what the plugin logged."""

    def check(source, *feeds, **settings):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 1, 1
        onnxruntime.set_default_logger_severity(1)
        session = onnxruntime.InferenceSession(source, options, [(PROVIDER, settings)])
        onnxruntime.set_default_logger_severity(2)
        options = onnxruntime.SessionOptions()  # or it would round the data of quantised products
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        plain = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        assert session.get_providers()[0] == PROVIDER
        for feed in feeds:
            for ours, theirs in zip(session.run(None, feed), plain.run(None, feed), strict=True):
                ours, theirs = np.asarray(ours), np.asarray(theirs)
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                if theirs.dtype.kind == "f":
                    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
                else:
                    np.testing.assert_array_equal(ours, theirs)
        return "\n".join(re.findall(r"Kintune\] ([^\x1b\n]*)", capfd.readouterr().err))

    return check


def left(log):
    return sorted(re.findall(r"leaves the node '.*?' \((\w+)\)", log))


def test_a_c_program_runs_a_model_with_an_unsupported_node_in_the_middle(kintune, tmp_path):
    text = """m (float[n, 2, 2] x) => (float[n, 2, 2] y)
        <float one = {1}, float two = {2}, float three = {3}> {
        raised = Add(x, one)  upper = com.microsoft.Trilu(raised)
        twice = Mul(upper, two)  y = Add(twice, three)
    }"""
    (tmp_path / "model.onnx").write_bytes(model(text))
    [library] = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)
    for module in library.parent.glob("libonnxruntime_*.so"):
        (tmp_path / module.name).symlink_to(module)
    headers = re.search(r"^ort_headers:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]
    flags = [
        "-std=c11",
        "-Wall",
        "-Werror",
        "-pthread",
        "-isystem",
        headers,
        f"-Wl,-rpath,{tmp_path}",
    ]
    flags += ["-fsanitize=address,undefined"] if kintune.is_sanitized else []
    shutil.copy(Path(__file__).with_name("plugin_host.c.in"), tmp_path / "host.c")
    subprocess.run(["cc", *flags, "host.c", library], cwd=tmp_path, check=True)
    subprocess.run(["./a.out", PLUGIN, "model.onnx"], cwd=tmp_path, check=True)


def test_a_supported_model_is_one_part(compare):
    """With each kind of attribute, a sub-graph, a found size and an input with an initializer."""
    text = """m (float[1, 3, 8, 8] x, float[4, 1, 1] shift, bool flip, int64[1] length) => (
                 float[1, 4, 8, 8] y,
                 int64[4, found] places, float[1, 1, 2] last, float16[1, 4, 8, 8] half,
                 float[3, 64] moved, float[3] sevens) {
        c = Conv<auto_pad = "SAME_UPPER", strides = [1, 1]>(x, w)
        a = LeakyRelu<alpha = 0.25>(c)
        s = Add(a, shift)
        y = If(flip) <then_branch = t () => (float[1, 4, 8, 8] r) { r = Mul(s, gain) },
                      else_branch = e () => (float[1, 4, 8, 8] r) { r = Neg(s) }>
        positive = Relu(y)
        places = NonZero(positive)
        half = Cast<to = 10>(x_four)
        x_four = Floor(scaled)
        scaled = Concat<axis = 1>(x, first)
        first = ReduceMax(x, one)
        steps = Reshape(x, as_steps)
        rows = Squeeze(steps, one)
        moved = ai.onnx.ml.Scaler<offset = [0.5], scale = [3.0]>(rows)
        sums = ReduceSum<keepdims = 0>(rows, one)
        sevens = Add(sums, filled)
        filled = ConstantOfShape<value = float[1] {7}>(length)
        all, last = RNN<hidden_size = 2, activations = ["Relu"]>(steps, rw, rr)
    }"""
    weights = {"w": floats(4, 3, 3, 3), "shift": floats(4, 1, 1), "gain": floats(8, seed=2)}
    weights |= {"one": np.array([1]), "as_steps": np.array([3, 1, 64])}
    weights |= {"rw": floats(1, 2, 64) / 8, "rr": floats(1, 2, 2)}
    feed = {"x": floats(1, 3, 8, 8, seed=1), "flip": np.array(True), "length": np.array([3])}
    other = feed | {"flip": np.array(False), "shift": floats(4, 1, 1, seed=3)}
    log = compare(model(text, **weights), feed, other)
    assert re.search(r"takes (\d+) of \1 nodes, in 1 part$", log, re.M)
    assert FALLBACK not in log


def test_unsupported_types_attributes_and_sub_graphs_stay_with_onnx_runtime(compare):
    text = """m (int32[4] n, float[1, 2, 4, 4] x, bool flip) => (string[4] words, int32[4] back,
                 float[1, 2, 2, 2] pooled, float[1, 2, 4, 4] chosen, seq(float) pieces) {
        doubled = Add(n, n)
        words = Cast<to = 8>(doubled)
        read = Cast<to = 6>(words)
        back = Neg(read)
        soft = Sigmoid(x)
        plain = AveragePool<kernel_shape = [1, 1]>(soft)
        pooled = AveragePool<kernel_shape = [2, 2], dilations = [2, 2], strides = [2, 2],
                             ceil_mode = 1, count_include_pad = 1>(plain)
        chosen = If(flip) <then_branch = t () => (float[1, 2, 4, 4] r) { r = Neg(soft) },
            else_branch = e () => (float[1, 2, 4, 4] r) { r = com.microsoft.Trilu(x) }>
        pieces = SplitToSequence<axis = 1>(soft)
    }"""
    feed = {"n": np.arange(4, dtype=np.int32), "x": floats(1, 2, 4, 4), "flip": np.array(True)}
    log = compare(model(text), feed)
    assert left(log) == ["AveragePool", "Cast", "Cast", "If", "SplitToSequence"]
    assert FALLBACK not in log


def test_free_sizes_and_shapes_that_cross_an_unsupported_node(compare):
    """The weights' decoding and the shape are needed after it, so they go in the later part."""
    text = """m (float[n, 2, 2] x) => (float[n, 2, 2] y) {
        w = DequantizeLinear(levels, scale)
        shape = Shape(x)
        upper = com.microsoft.Trilu(x)
        column = Flatten(upper)
        wide = MatMul(column, w)
        y = Reshape(wide, shape)
    }"""
    weights = {"levels": np.arange(16, dtype=np.int8).reshape(4, 4), "scale": np.float32(0.5)}
    log = compare(model(text, **weights), *({"x": floats(n, 2, 2)} for n in (3, 5, 1, 3)))
    assert left(log) == ["Trilu"]
    assert "in 1 part" in log
    assert FALLBACK not in log


def test_an_annotation_that_held_only_for_the_exported_example(compare):
    text = """m (float[4] x) => (float[1, found] y) <float[1, 3] upper> {
        places = NonZero(x)  numbers = Cast<to = 1>(places)
        upper = com.microsoft.Trilu(numbers)  y = Neg(upper)
    }"""
    log = compare(model(text), *({"x": np.float32([1, 1, each, 1])} for each in (0, 1, 0)))
    assert re.search(rf"{FALLBACK}.*'upper' has the shape \[1, 4\]", log)


def test_a_branch_with_more_weights_than_a_model_can_hold(compare, tmp_path):
    text = """m (bool flip, int64[2] ids) => (float[2] y) {
        bytes = If(flip) <then_branch = t () => (uint8[2] r) { r = Gather(table, ids) },
                          else_branch = e () => (uint8[2] r) { r = Cast<to = 2>(ids) }>
        y = Cast<to = 1>(bytes)
    }"""
    source, size = onnx.parser.parse_model(HEADER + text), 2**31 + 4096
    table = source.graph.node[0].attribute[0].g.initializer.add(name="table", dims=[size])
    table.data_type, table.data_location = table.UINT8, table.EXTERNAL
    table.external_data.add(key="location", value="table")
    with open(tmp_path / "table", "wb") as file:
        file.write(bytes(range(1, 9)))
        file.truncate(size)  # the rest is a hole, which nothing reads
    (path := tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    log = compare(path, {"flip": np.array(True), "ids": np.array([5, 2])})
    assert re.search(r"\(If\) to ONNX Runtime: its weights are larger", log)
    assert "takes 1 of 2 nodes" in log


def test_a_branch_that_reads_a_constant_of_an_unsupported_type(compare):
    text = """m (bool flip, int64[2] ids) => (float[2] y) {
        read = If(flip) <then_branch = t () => (float[2] r) { w = Gather(words, ids)
                                                              r = Cast<to = 1>(w) },
                         else_branch = e () => (float[2] r) { r = Cast<to = 1>(ids) }>
        y = Neg(read)
    }"""
    source = model(text, words=np.array(["1.5", "2", "7"], object))
    log = compare(source, {"flip": np.array(True), "ids": np.array([2, 0])})
    assert "leaves the node 'read' (If) to ONNX Runtime: 'words' has the element type" in log


@pytest.mark.parametrize(
    ("rows", "settings"), [("3", {}), ("n", {}), ("3", {"cc": "/nonexistent/cc"})]
)
def test_weights_that_a_session_replaces(registered, rows, settings):
    text = f"""m (float[{rows}, 64] x) => (float[{rows}, 8] y)
        {{ p = MatMul(x, w)  q = Sin(p)  y = Mul(q, s) }}"""
    x, w, s = floats(3, 64), floats(64, 8), floats(8)
    source = model(text, w=w, s=s)
    for replaced in ({"w": w / 2}, {"s": s + 1}, {"w": w.copy()}, {}):
        options = onnxruntime.SessionOptions()
        values = {k: onnxruntime.OrtValue.ortvalue_from_numpy(v) for k, v in replaced.items()}
        for name, value in values.items():
            options.add_initializer(name, value)
        session = onnxruntime.InferenceSession(source, options, [(PROVIDER, settings)])
        assert session.get_providers()[0] == PROVIDER
        expected = np.sin(x @ replaced.get("w", w)) * replaced.get("s", s)
        for _ in range(2):
            np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)


def test_a_replaced_weight_that_only_a_branch_reads(registered):
    text = """m (bool flip, float[4] x) => (float[4] y) {
        y = If(flip) <then_branch = t () => (float[4] r) { r = Mul(x, w) },
                      else_branch = e () => (float[4] r) { r = Neg(x) }>
    }"""
    x, w = floats(4), floats(4, seed=1)
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(w)
    options.add_initializer("w", value)
    session = onnxruntime.InferenceSession(model(text, w=2 * w), options, [PROVIDER])
    np.testing.assert_array_equal(session.run(None, {"flip": np.array(True), "x": x})[0], x * w)


def test_an_output_that_is_bound_to_the_buffer_of_an_input(registered):
    """As a recurrent state is. ONNX Runtime's own last node is element-wise, so it allows that."""
    text = """m (float[40, 40] h) => (float[40, 40] next, float[40, 40] negated) {
        turned = Transpose(h)  negated = Neg(h)  next = Add(turned, negated)
    }"""
    session = onnxruntime.InferenceSession(model(text), providers=[(PROVIDER, {"threads": 1})])
    h, binding = floats(40, 40), session.io_binding()
    state = onnxruntime.OrtValue.ortvalue_from_numpy(h.copy())
    binding.bind_ortvalue_input("h", state)
    binding.bind_ortvalue_output("next", state)
    binding.bind_output("negated")
    for _ in range(2):
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [h.T - h, -h])
        h = h.T - h


def test_dim_names_an_unnamed_axis_by_its_place_and_warns_of_a_misspelling(compare):
    source = model("m (float[?, 2] x) => (float[?, 2] y) { y = Neg(x) }")
    log = compare(source, {"x": floats(2, 2)}, {"x": floats(3, 2)}, dim="x.0=1..4;bach=8")
    assert re.findall("compiling.* with (.*)", log) == ["x.0=1..4"]
    assert re.findall(r"ignores dim (\S+):", log) == ["bach=8"]


def test_without_a_compiler_onnx_runtime_runs_the_model_and_says_why(compare):
    text = "m (float[SIZE] x) => (float[SIZE] y) { y = Softsign(x) }"
    for size in ("5", "n"):
        log = compare(model(text.replace("SIZE", size)), {"x": floats(5)}, cc="/no/such/cc")
        assert re.search(f"{FALLBACK}.*/no/such/cc", log)


def test_bad_inputs_fail_a_run_and_not_the_session(registered):
    text = "m (int64[SIZE] ids) => (float[SIZE, 2] y) { y = Gather(table, ids) }"
    table = floats(4, 2)
    for size in ("3", "n"):
        source = model(text.replace("SIZE", size), table=table)
        session = onnxruntime.InferenceSession(source, providers=[PROVIDER])
        with pytest.raises(Exception, match=r"out of (range|data bounds)"):
            session.run(None, {"ids": np.array([0, 9, 1])})
        [y] = session.run(None, {"ids": np.array([3, 0, 1])})
        np.testing.assert_array_equal(y, table[[3, 0, 1]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"cut": "y"}, "no provider option 'cut'"), ({"threads": "many"}, "threads")],
)
def test_wrong_provider_options_are_refused(registered, settings, message):
    source = model("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(Exception, match=message):
        onnxruntime.InferenceSession(source, providers=[(PROVIDER, settings)], enable_fallback=0)


def test_the_threads_follow_onnx_runtimes(registered):
    source = model("m (float[262144] x) => (float[262144] y) { y = Neg(x) }")
    sessions, started = [], []
    for settings in ({"threads": 1}, {}):
        before, options = set(os.listdir("/proc/self/task")), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 5
        sessions.append(onnxruntime.InferenceSession(source, options, [(PROVIDER, settings)]))
        sessions[-1].run(None, {"x": floats(1 << 18)})
        started.append(len(set(os.listdir("/proc/self/task")) - before))
    assert started == [4, 4 + 4]


def test_versions_that_take_a_plugin_only_by_its_device(registered, package):
    source = model("m (float[n] x) => (float[n] y) { y = Neg(x) }")
    options, choose = onnxruntime.SessionOptions(), package.ort._choose_by_device
    with pytest.warns(match=f"cannot use {PROVIDER} after CPU"):
        named = choose(onnxruntime, options, {"CPUExecutionProvider": {}, PROVIDER: {}})
    assert named == {"CPUExecutionProvider": {}} and not options.has_providers()
    with pytest.warns(match="cannot use Missing after Kintune"):
        assert choose(onnxruntime, options, {"Missing": {}, PROVIDER: {"threads": 1}}) == {}
    assert onnxruntime.InferenceSession(source, options).get_providers()[0] == PROVIDER
    choose(onnxruntime, options, {PROVIDER: {"threads": "many"}})  # the same options again
    with pytest.raises(Exception, match=r"threads.*many"):
        onnxruntime.InferenceSession(source, options, enable_fallback=0)


def test_the_calls_of_optimum_and_sentence_transformers(registered, package, tmp_path):
    assert os.path.samefile(package.ort.get_library_path(), PLUGIN)
    assert PROVIDER in onnxruntime.get_available_providers()
    (path := tmp_path / "model.onnx").write_bytes(
        model("m (int64[n] ids) => (float[n, 2] y) { y = Gather(table, ids) }", table=floats(4, 2))
    )
    session = onnxruntime.InferenceSession(
        path, providers=[PROVIDER], provider_options=[{}], sess_options=None
    )
    assert session.get_providers()[0] == PROVIDER
    assert PROVIDER in session.get_provider_options()
    [y] = session.run(None, {"ids": np.array([3, 0, 1])})
    np.testing.assert_array_equal(y, floats(4, 2)[[3, 0, 1]])
