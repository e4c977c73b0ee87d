"""Array files as NumPy and ONNX really write them, passed through a model that copies them."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from operator_cases import TYPES, declare, difference, make_model

CUBE = np.arange(-7, 17).reshape(2, 3, 4)
ARRAYS = {kind: CUBE.astype(kind) for kind in TYPES} | {
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((2, 0), np.int64),
    "a/b ü.npy": np.arange(3, dtype=np.int32),
}


@pytest.fixture(scope="module")
def copier(kintune, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copier")
    nodes = [helper.make_node("Identity", [name], [f"{name}!"]) for name in ARRAYS]
    inputs = [declare(name, array) for name, array in ARRAYS.items()]
    onnx.save(make_model(nodes, inputs, [f"{name}!" for name in ARRAYS]), folder / "model.onnx")
    kintune("compile", folder / "model.onnx", "-o", folder / "out")
    return folder / "out"


@pytest.fixture
def copy(kintune, copier, tmp_path):
    """Runs the model, checks that ARRAYS came out unless it is to fail, and returns the notes."""

    def run(*options, status=0):
        process = kintune("run", copier, *options, "--outputs", tmp_path / "out.npz", status=status)
        if status == 0:
            with np.load(tmp_path / "out.npz") as outputs:
                assert not [n for n, a in ARRAYS.items() if difference(outputs[f"{n}!"], a, 0)]
        return process.stderr

    return run


def write_members(path, arrays, version=None):
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version)


def write_zip64(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)  # the directory of an archive over 4 GB
        write_members(path, ARRAYS, (2, 0))
    assert b"PK\6\6" in path.read_bytes()


def transformed(change):
    return lambda path: np.savez(path, **{name: change(a) for name, a in ARRAYS.items()})


WRITERS = {
    "plain": transformed(np.asarray),
    "compressed": lambda path: np.savez_compressed(path, **ARRAYS),
    "fortran": transformed(lambda array: array.copy(order="F")),
    "big_endian": transformed(lambda array: array.astype(array.dtype.newbyteorder(">"))),
    "zip64": write_zip64,
    "version_3": lambda path: write_members(path, ARRAYS, (3, 0)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_npz(copy, tmp_path, writer):
    WRITERS[writer](tmp_path / "in.npz")
    copy("--inputs", tmp_path / "in.npz")


@pytest.mark.parametrize("suffix", ["npy", "pb"])
def test_one_file_for_each_input(copy, tmp_path, suffix):
    options = []
    for i, (name, array) in enumerate(ARRAYS.items()):
        path = tmp_path / f"{i}.{suffix}"
        if suffix == "npy":
            np.save(path, array)
        else:
            onnx.save_tensor(numpy_helper.from_array(array), path)
        options += ["--input", f"{name}={path}"]
    copy(*options)


def test_other_types_are_converted_with_a_note(copy, tmp_path):
    others = {"float32": CUBE.astype(np.float64), "int64": CUBE.astype(np.int32)}
    np.savez(tmp_path / "in.npz", **(ARRAYS | others))
    notes = copy("--inputs", tmp_path / "in.npz")
    assert "float64" in notes
    assert "int32" in notes


@pytest.mark.parametrize(
    ("name", "array"),
    [("int32", CUBE + 2**31), ("uint64", CUBE), ("int64", CUBE / 2), ("bool", CUBE)],
)
def test_a_conversion_may_not_change_a_value(copy, tmp_path, name, array):
    np.savez(tmp_path / "in.npz", **(ARRAYS | {name: array}))
    assert name in copy("--inputs", tmp_path / "in.npz", status=1)


def saved(array, save=np.save):
    stream = io.BytesIO()
    save(stream, array)
    return stream.getvalue()


BAD_FILES = {
    "its shape needs 192": saved(CUBE)[:-1],
    "truncated inside its header": saved(CUBE)[:40],
    "damaged .npz": saved(CUBE, np.savez)[:-30],
    "its data is damaged": saved(CUBE, np.savez).replace(CUBE.tobytes(), (CUBE + 1).tobytes()),
    "'<c8' is not supported": saved(CUBE.astype(np.complex64)),
    "'|O' is not supported": saved(np.array([None])),
    "records": saved(np.zeros(2, [("shape", "f4")])),
    "11 dimensions": saved(np.zeros((1,) * 11)),
    "too large": saved(np.zeros((1, 1))).replace(
        b"(1, 1), }" + b" " * 20, b"(9999999999, 99999999999), }"
    ),
    "not a .npy, .npz or ONNX tensor": b"1,2,3\n",
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_bad_file(copy, tmp_path, words):
    (tmp_path / "bad").write_bytes(BAD_FILES[words])
    assert words in copy("--input", f"int64={tmp_path / 'bad'}", status=1)
