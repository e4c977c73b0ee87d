"""Runs a generated library on buffers that touch forbidden pages.

Sanitizers do not see into generated code. Here one byte read or written outside a buffer, or
written to an input, is a crash.
"""

import ctypes
import json
import mmap
import multiprocessing

import numpy as np

PAGE = mmap.PAGESIZE
libc = ctypes.CDLL(None)


def protect(pages, protection):
    address, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    assert libc.mprotect(address, size, protection) == 0


def fenced_copy(array, at_end, writable):
    """A copy that ends, or starts, exactly at a forbidden page."""
    room = -(-array.nbytes // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    start = PAGE + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect(memory, 0)
    protect(memory[PAGE:-PAGE], mmap.PROT_READ | mmap.PROT_WRITE * writable)
    return copy


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def run_twice(library, context, case, trial):
    runs = []
    for at_end in (False, True):
        inputs = [fenced_copy(value.arrays[trial], at_end, False) for value in case.inputs()]
        outputs = [fenced_copy(v.arrays[trial] * np.nan, at_end, True) for v in case.outputs]
        assert library.model_run(context, pointers(inputs), pointers(outputs)) == 0
        runs.append(outputs)
    np.testing.assert_equal(*runs, "a second inference differs from the first")
    return {value.name: array for value, array in zip(case.outputs, outputs, strict=True)}


def run_trials(case, build, threads, folder):
    library = ctypes.CDLL(str(build / "libmodel.so"))
    library.model_open.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.model_open(None, threads, None, ctypes.c_size_t(0)))
    assert context
    dimensions = json.loads((build / "manifest.json").read_text()).get("dimensions", [])
    for trial in case.graph.trials:
        if sizes := [case.dimensions()[each["name"]].trials[trial] for each in dimensions]:
            assert library.model_resize(context, (ctypes.c_int64 * len(sizes))(*sizes)) == 0
        np.savez(folder / f"outputs{trial}", **run_twice(library, context, case, trial))


def run_fenced(case, build, threads, folder):
    """Writes the outputs of each trial to outputsN.npz. One context runs them all."""
    child = multiprocessing.get_context("fork").Process(
        target=run_trials, args=(case, build, threads, folder)
    )
    child.start()
    child.join()
    assert child.exitcode == 0, f"the library ended with status {child.exitcode}"
