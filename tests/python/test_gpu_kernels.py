"""Half weights and attention on the GPU targets, against NumPy."""

import json
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest

from gpus import EMULATING_NVCC, REFUSING_SPILLS
from operator_cases import difference, run_program
from small_models import floats
from test_attention import SPELLINGS, expected, masked_inputs, softmax


@pytest.fixture(params=["opencl", "cuda"])
def target(request, monkeypatch):
    request.getfixturevalue("pocl" if request.param == "opencl" else "driver")
    monkeypatch.setenv("NVCC", EMULATING_NVCC)
    return request.param


def build(kintune, folder, text, *options, weights=None, env=None):
    """Compiles a graph in ONNX's syntax into `folder`/out, and returns its manifest."""
    header = "" if "ir_version" in text else '<ir_version: 10, opset_import: ["": 23]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in (weights or {}).items()
    )
    onnx.save(model, folder / "model.onnx")
    kintune("compile", folder / "model.onnx", "-o", folder / "out", *options, env=env)
    return json.loads((folder / "out/manifest.json").read_text())


# `shifted` starts off a vector's boundary.
HALVES = """
g (int64[256] rows, float[9, 64] x)
  => (float[] halves, float[] brains, float[] shifted, float[] product)
<int64[1] one = {1}, int64[1] end = {253}> {
    h = Gather(every_half, rows)   halves = Cast<to = 1>(h)
    b = Gather(every_brain, rows)  brains = Cast<to = 1>(b)
    s = Gather(every_half, rows)   cut = Slice(s, one, end, one)  shifted = Cast<to = 1>(cut)
    m = Cast<to = 1>(matrix)       product = MatMul(x, m)
}"""


def test_half_weights_stay_narrow_and_widen_exactly(kintune, tmp_path, target):
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    weights = {
        "every_half": bits.view(np.float16),
        "every_brain": bits.view(ml_dtypes.bfloat16),
        "matrix": floats(64, 96).astype(np.float16),
    }
    manifest = build(kintune, tmp_path, HALVES, "--target", target, weights=weights)
    assert manifest["weight_bytes"] <= sum(w.nbytes for w in weights.values()) + 1024
    source = "".join(path.read_text() for path in (tmp_path / "out/src").glob("kernels_*.c"))
    assert "= kt_vwiden_float16(*" in source
    assert "= kt_vwiden_bfloat16(*" in source

    feed = {"rows": np.arange(256), "x": floats(9, 64)}
    actual = run_program(kintune, tmp_path, tmp_path / "out", feed)
    halves, brains, matrix = (w.astype(np.float32) for w in weights.values())
    for name, wanted in {"halves": halves, "brains": brains, "shifted": halves[:, 1:253]}.items():
        np.testing.assert_array_equal(actual[name], wanted)
        assert (np.signbit(actual[name]) == np.signbit(wanted))[~np.isnan(wanted)].all()
    assert not difference(actual["product"], feed["x"] @ matrix)


EMULATED = {"NVCC": EMULATING_NVCC}


def schedules(manifest):
    return [kernel["schedule"] for kernel in manifest["kernels"]]


def test_hidden_keys_keep_their_meaning_in_one_launch(kintune, driver, tmp_path):
    """A row that is all hidden is NaN, cleared of its NaNs, or kept from them by a floor."""
    spellings = "chosen", "guarded", "grouped"
    options = ["--target", "cuda", "--dim", "n=10", "--dim", "m=45"]
    options += [word for name in spellings for word in ("--cut", name)]
    manifest = build(kintune, tmp_path, SPELLINGS, *options, env=EMULATED)
    assert sum(text.startswith("attention |") for text in schedules(manifest)) == 3

    feed = masked_inputs(10, 45)
    used = {port["name"]: feed[port["name"]] for port in manifest["inputs"]}
    actual = run_program(kintune, tmp_path, tmp_path / "out", used)
    with np.errstate(invalid="ignore", over="ignore"):
        wanted = expected(**feed)
    for name in spellings:
        assert not (fault := difference(actual[name], wanted[name])), (name, fault)


def test_a_decoder_shares_its_cache_among_heads_and_blocks(kintune, driver, tmp_path):
    """Its keys lie transposed. At the end come equal terms, the worst case for rounding."""
    text = """
        g (float[2, 3, 1, 6] q, float[2, 1, 6, m] k, float[2, 1, m, 5] v) => (float[] y)
        { s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    options = "--target", "cuda", "--dim", "m=0..200000"
    manifest = build(kintune, tmp_path, text, *options, env=EMULATED)
    (schedule,) = schedules(manifest)
    assert schedule.startswith("attention |")
    assert {1} < {int(parts) for parts in re.findall(r"split=(\d+)", schedule)}
    assert manifest["workspace_bytes"] + manifest["shared_bytes"] < 20_000

    for keys in 0, 1, 5003:
        q, k, v = floats(2, 3, 1, 6), floats(2, 1, 6, keys), floats(2, 1, keys, 5, seed=1)
        wanted = softmax(np.float64(q) @ k) @ v if keys else np.zeros((2, 3, 1, 5))
        y = run_program(kintune, tmp_path, tmp_path / "out", {"q": q, "k": k, "v": v})["y"]
        assert not difference(y, np.float32(wanted))
    feed = {"q": q, "k": np.zeros((2, 1, 6, 200000), np.float32)}
    feed["v"] = np.full((2, 1, 200000, 5), 0.1, np.float32)
    y = run_program(kintune, tmp_path, tmp_path / "out", feed)["y"]
    np.testing.assert_allclose(y, 0.1, rtol=3e-6)


@pytest.mark.usefixtures("toolkit")
@pytest.mark.parametrize("architecture", [80, 90])
def test_a_long_attention_builds_without_spills_or_scores(kintune, tmp_path, architecture):
    text = """
        g (float[1, 32, 2048, 128] q, float[1, 8, 2048, 128] k, float[1, 8, 2048, 128] v)
          => (float[] y) { y = Attention<is_causal = 1>(q, k, v) }"""
    options = "--target", f"cuda:sm_{architecture}"
    manifest = build(kintune, tmp_path, text, *options, env={"NVCC": REFUSING_SPILLS})
    assert [kernel["phases"] for kernel in manifest["kernels"]] == [1]
    assert manifest["workspace_bytes"] + manifest["shared_bytes"] == 0


@pytest.mark.usefixtures("toolkit")
@pytest.mark.parametrize(
    ("batch", "side", "depth", "algorithm"), [(1, 7, 512, "direct"), (16, 28, 128, "winograd")]
)
def test_winograd_must_pay_for_its_mending(kintune, tmp_path, batch, side, depth, algorithm):
    """As timed on an H200, where the mending's two launches outweigh what a small layer saves."""
    text = f"""g (float[{batch}, {depth}, {side}, {side}] x) => (float[] y)
        {{ y = Conv<pads = [1, 1, 1, 1]>(x, w) }}"""
    weights = {"w": floats(depth, depth, 3, 3)}
    options = "--target", "cuda:sm_90"
    manifest = build(kintune, tmp_path, text, *options, weights=weights)
    (schedule,) = (each["schedule"] for each in manifest["kernels"] if each["family"] == "conv")
    assert schedule.startswith(algorithm)


FAULTY_KERNELS = """
#define KT_KERNEL(threads) extern "C" void
KT_KERNEL(64) unwritten() {
    KT_LOCAL_ARRAY(vectors, 1);
    float *memory = (float *)vectors;
    memory[0] = 1;
    __syncthreads();
    if (threadIdx.x == 0)
        printf("%d %d\\n", isnan(memory[0]), isnan(memory[1]));
    memory[1] = threadIdx.x == 0 ? 1 : memory[1];
}
KT_KERNEL(64) divergent() {
    if (threadIdx.x < 32)
        __syncthreads();
    else
        __syncthreads();
}
"""


@pytest.mark.usefixtures("toolkit")
def test_the_emulation_shows_unwritten_shared_memory_and_divergent_barriers(tmp_path):
    source, image = tmp_path / "kernels.cu", tmp_path / "kernels.so"
    source.write_text(FAULTY_KERNELS)
    subprocess.run(
        [*EMULATING_NVCC.split(), "-fatbin", "-o", image, "-include", source], check=True
    )
    image.write_bytes(image.read_bytes()[8:])  # after its size

    def launch(kernel):
        script = f"import ctypes; ctypes.CDLL({str(image)!r}).run_{kernel}(2, 64, 16, None)"
        command = [sys.executable, "-c", script]
        return subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)

    assert launch("unwritten").stdout == "0 1\n" * 2
    assert "stand-in: __syncthreads" in launch("divergent").stderr
