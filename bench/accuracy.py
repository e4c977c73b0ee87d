"""How far a runtime's outputs are from the expected ones."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.catalog import load_arrays


def relative_error(actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    """The largest difference, as a share of its output's largest value.

    A wrong shape or a value that is not finite makes it infinite.
    """
    errors = []
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape or not (np.isfinite(got).all() and np.isfinite(wanted).all()):
            return math.inf
        errors.append(float(np.abs(got - wanted).max() / np.abs(wanted).max()))
    return max(errors)


def file_error(actual: Path, expected: Path) -> float:
    got, wanted = load_arrays(actual), load_arrays(expected)
    return relative_error((got[name] for name in wanted), wanted.values())
