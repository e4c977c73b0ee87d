"""How far a runtime's outputs are from the expected ones."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.catalog import Arrays, Files, Model, load_arrays
from bench.engines import EXACT_OPTION, Engine

PARTS, BANDS, LENGTH_SLACK = 16, 16, 0.06  # of sound_error
TIE = 1e-5  # scores this close may rank either way

Comparison = Callable[[Iterable[NDArray[Any]], Iterable[NDArray[Any]]], float]


def relative_error(actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    """The largest difference, as a share of its output's largest value.

    A wrong shape or a value that is not finite makes it infinite.
    """
    errors: list[float] = []
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape or not (np.isfinite(got).all() and np.isfinite(wanted).all()):
            return math.inf
        if difference := np.abs(got - wanted).max(initial=0):
            errors.append(float(difference / largest) if (largest := np.abs(wanted).max()) else 1)
    return max(errors, default=0)


def mean_error(actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    """The root mean square of the difference, over the output's.

    In int8 one outlier can change by its whole size, even between two modes of ONNX Runtime.
    """
    sides = list(actual), list(expected)
    if math.isinf(relative_error(*sides)):
        return math.inf
    pairs = zip(*sides, strict=True)
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)


def loudness(waveform: NDArray[Any]) -> NDArray[Any]:
    """The amplitude in each of some frequency bands, for each of some equal parts of the time."""
    spectra = (np.abs(np.fft.rfft(part)) for part in np.array_split(waveform.ravel(), PARTS))
    return np.array([list(map(np.linalg.norm, np.array_split(s, BANDS))) for s in spectra])


def sound_error(actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    """For one waveform whose phases are arbitrary: the median log ratio of its loudness.

    In int8 a phoneme's duration can round the other way, so the lengths may differ a little.
    """
    (got,), (wanted,) = actual, expected
    if abs(got.size - wanted.size) > LENGTH_SLACK * wanted.size or not np.isfinite(got).all():
        return math.inf
    return float(np.median(np.abs(np.log(loudness(got) / loudness(wanted)))))


def detection_error(
    actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]], score: int
) -> float:
    """For detections in the order of their scores, where rounding decides between near ties.

    So the scores must agree place by place, and each detection must be somewhere in the other
    list, unless it ties with the last one, which may have displaced it.
    """
    sides = [list(actual), list(expected)]
    if math.isinf(relative_error(*sides)):
        return math.inf
    count = sides[1][0].shape[-2 if sides[1][0].ndim > 1 else -1]
    got, wanted = (np.hstack([each.reshape(count, -1) for each in side]) for side in sides)
    apart = (np.abs(got[:, None] - wanted) / np.abs(wanted).max(0)).max(2)
    is_clear = wanted[:, score] > wanted[-1, score] + TIE
    unmatched = np.maximum(apart.min(0), apart.min(1))[is_clear].max(initial=0)
    return max(float(unmatched), relative_error([got[:, score]], [wanted[:, score]]))


def model_error(
    model: Model, actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]
) -> float:
    if model.score_column is not None:
        return detection_error(actual, expected, model.score_column)
    if model.original:
        return mean_error(actual, expected)
    return (sound_error if model.is_chaotic else relative_error)(actual, expected)


def file_error(actual: Path, expected: Path) -> float:
    got, wanted = load_arrays(actual), load_arrays(expected)
    return relative_error((got[name] for name in wanted), wanted.values())


def distances(engines: dict[str, Engine], samples: Path) -> dict[str, float]:
    """The root mean square of each engine's difference from the original, over the original's."""
    inputs, found = load_arrays(samples), {}
    original = inputs.pop("original")
    cases = [{port: stack[i] for port, stack in inputs.items()} for i in range(len(original))]
    for name, engine in engines.items():
        infer = engine.load()
        outputs = np.stack([infer(case)[0].copy() for case in cases])  # OpenVINO reuses its arrays
        found[name] = float(np.linalg.norm(outputs - original) / np.linalg.norm(original))
    return found


def write_case(files: Files, inputs: Arrays) -> None:
    """Saves the inputs, and then what ONNX Runtime makes of them."""
    import onnxruntime

    np.savez(files.inputs, allow_pickle=False, **inputs)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(EXACT_OPTION, "1")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(files.onnx, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    np.savez(files.expected, **dict(zip(names, session.run(None, inputs), strict=True)))
