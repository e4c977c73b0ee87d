"""Running a model."""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._build import Shapes, import_settings
from ._library import Error, Options, Report, StrPath, check, encode, library, read_report

Array = NDArray[Any]
Form = tuple[tuple[int, ...], np.dtype[Any]]

_ALIGNMENT = 64
_LARGE = 4096  # bytes from which aligning an output is worth its cost
_ONNX_TYPES = {"float32": "float", "float64": "double"}
_Bytes = ctypes.c_char * 0


class NodeArg(NamedTuple):
    """An input or output, as in ONNX Runtime. A free dimension is its name or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(port: Report) -> NodeArg:
    kind = _ONNX_TYPES.get(port["type"], port["type"])
    return NodeArg(port["name"], f"tensor({kind})", port["shape"] or [])


def _dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        raise Error(f"NumPy has no {name} until the package ml_dtypes is imported") from None


def _dense(value: ArrayLike) -> Array:
    array = np.asarray(value, order="C")
    if array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _address(array: Any) -> int:
    try:
        return ctypes.addressof(_Bytes.from_buffer(array))  # a third of the cost of array.ctypes
    except (TypeError, ValueError):  # read-only, or of a type that a buffer cannot describe
        return int(array.ctypes.data)


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> Array:
    if size < _LARGE:
        return np.empty(shape, dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -_address(memory) % _ALIGNMENT)


def _is_fixed(port: Report) -> bool:
    return port["shape"] is not None and all(isinstance(size, int) for size in port["shape"])


def _close(handle: c_void_p, _options: Options) -> None:
    library().kintune_session_close(handle)  # the options had to live until now


class InferenceSession:
    """Runs an output folder, or an ONNX file that is compiled on the spot.

    An ONNX file is compiled for the shapes that `run` is given, and for the values of inputs that
    decide a shape; the last few builds are kept. Calls from several threads take turns: open a
    session for each to run at once. The keywords are those of `compile`, and a folder takes only
    `threads`.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        threads: int | None = None,
        shapes: Shapes | None = None,
        dims: Mapping[str, int] | None = None,
        constants: Mapping[str, StrPath] | None = None,
        target: str | None = None,
        db: StrPath | None = None,
    ) -> None:
        settings = [("threads", threads), ("target", target), ("db", db)]
        options = self._options = Options([*import_settings(shapes, dims, constants), *settings])
        self._library = library()
        self._handle = c_void_p()
        check(self._library.kintune_session_open(encode(path), options.handle, byref(self._handle)))
        self._finalizer = weakref.finalize(self, _close, self._handle, options)
        self._finalizer.atexit = False  # another thread may still be running it
        self._lock = threading.Lock()

        declared = self._describe()
        self._inputs = [_node_arg(port) for port in declared["inputs"]]
        self._outputs = [_node_arg(port) for port in declared["outputs"]]
        self._input_names = [port.name for port in self._inputs]
        self._output_numbers = {port.name: i for i, port in enumerate(self._outputs)}
        self._input_buffers = (c_void_p * len(self._inputs))()
        self._output_buffers = (c_void_p * len(self._outputs))()

        # Arrays of these forms can go straight to the build that is in use.
        self._ready_for: list[Form] | None = None
        self._output_forms: list[tuple[tuple[int, ...], np.dtype[Any], int]] = []
        if all(map(_is_fixed, declared["inputs"])):
            self._prepare_early()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """Returns the named outputs, or all of them in order, as new arrays."""
        try:
            arrays = [_dense(input_feed[name]) for name in self._input_names]
        except KeyError:
            arrays = []
        if not len(arrays) == len(input_feed) == len(self._input_names):
            raise ValueError(f"the model's inputs are {self._input_names}, not {list(input_feed)}")
        with self._lock:
            if not self._handle:
                raise ValueError("the session is closed")
            outputs = self._run(arrays)
        return [outputs[self._number(name)] for name in output_names] if output_names else outputs

    def close(self) -> None:
        """Frees the threads and memory now, without waiting for the session to be collected."""
        with self._lock:
            self._finalizer()
            self._handle = c_void_p()

    def __enter__(self) -> InferenceSession:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _number(self, name: str) -> int:
        if name not in self._output_numbers:
            raise ValueError(f"the model's outputs are {list(self._output_numbers)}, not {name!r}")
        return self._output_numbers[name]

    def _describe(self) -> Report:
        return read_report(self._library.kintune_session_describe(self._handle))

    def _compile(self) -> None:
        prepare = self._library.kintune_session_prepare
        self._options.run_job(lambda: prepare(self._handle), is_last=False)

    def _prepare_early(self) -> None:
        try:
            self._compile()
        except Error:
            if not any(port["decides_shape"] for port in self._describe()["inputs"]):
                raise

    def _prepare(self, arrays: list[Array]) -> None:
        self._ready_for = None
        for name, array in zip(self._input_names, arrays, strict=True):
            shape = (c_int64 * array.ndim)(*array.shape)
            described = encode(name), array.dtype.name.encode(), array.ndim, shape, _address(array)
            check(self._library.kintune_session_set_input(self._handle, *described), ValueError)
        self._compile()

        built = self._describe()
        forms = [(tuple(port["shape"]), _dtype(port["type"])) for port in built["outputs"]]
        self._output_forms = [(s, dtype, math.prod(s) * dtype.itemsize) for s, dtype in forms]
        if all(
            port["type"] == array.dtype.name and not port["decides_shape"]
            for port, array in zip(built["inputs"], arrays, strict=True)
        ):
            self._ready_for = [(array.shape, array.dtype) for array in arrays]

    def _run(self, arrays: list[Array]) -> list[Array]:
        inputs = None
        if [(array.shape, array.dtype) for array in arrays] == self._ready_for:
            inputs = self._input_buffers
            inputs[:] = [_address(array) for array in arrays]
        else:
            self._prepare(arrays)
        outputs = [_allocate(*form) for form in self._output_forms]
        self._output_buffers[:] = [_address(array) for array in outputs]
        check(self._library.kintune_session_run(self._handle, inputs, self._output_buffers))
        return outputs
