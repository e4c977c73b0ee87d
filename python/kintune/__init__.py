"""Kintune compiles an ONNX model into a small, fast native library.

import kintune
kintune.tune("model.onnx", "out", time="60s")
model = kintune.InferenceSession("out", threads=2)
outputs = model.run(None, {"input": array})
"""

from . import db
from ._build import compile, tune
from ._library import Error
from ._library import library as _load
from ._session import InferenceSession, NodeArg

__all__ = ["Error", "InferenceSession", "NodeArg", "compile", "db", "tune"]

__version__: str = _load().kintune_version().decode()
