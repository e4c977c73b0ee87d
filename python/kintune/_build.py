"""Building an output folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ._library import Options, Progress, Report, StrPath, encode, library

Shapes = Mapping[str, Sequence[int]]


def import_settings(
    shapes: Shapes | None, dims: Mapping[str, int] | None, constants: Mapping[str, StrPath] | None
) -> Iterator[tuple[str, object]]:
    for name, shape in (shapes or {}).items():
        yield "shape", f"{name}:[{','.join(map(str, shape))}]"
    for name, size in (dims or {}).items():
        yield "dim", f"{name}={size}"
    for name, path in (constants or {}).items():
        yield "const", f"{name}={encode(path).decode(errors='surrogateescape')}"


def compile(
    model: StrPath,
    output: StrPath,
    *,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, StrPath] | None = None,
    threads: int | None = None,
    target: str | None = None,
    cc: str | None = None,
    db: StrPath | None = None,
    name: str | None = None,
    strict: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Builds an ONNX file into the folder `output`, with stored schedules or else analytic ones.

    The keywords are the options of `kintune compile`, and the result is its JSON report.
    `progress(fraction, text)` is called from another thread.
    """
    settings = [("threads", threads), ("target", target), ("cc", cc), ("db", db), ("name", name)]
    options = Options(
        [*import_settings(shapes, dims, constants), *settings, ("strict", strict)], progress
    )
    return options.report_of(library().kintune_compile, encode(model), encode(output))


def tune(
    model: StrPath,
    output: StrPath,
    *,
    time: str | float | None = None,
    trials: int | None = None,
    latency: str | None = None,
    strategy: str | None = None,
    families: str | None = None,
    foresee: float | None = None,
    seed: int | None = None,
    report: StrPath | None = None,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, StrPath] | None = None,
    threads: int | None = None,
    target: str | None = None,
    cc: str | None = None,
    db: StrPath | None = None,
    name: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Tunes for `time` (seconds, or text such as "5m") or `trials`, then builds as `compile` does.

    Ctrl-C builds the best so far and then raises KeyboardInterrupt.
    """
    budget = [("time", time), ("trials", trials), ("latency", latency), ("seed", seed)]
    method = [("strategy", strategy), ("families", families), ("foresee", foresee)]
    settings = [("threads", threads), ("target", target), ("cc", cc), ("db", db), ("name", name)]
    settings.append(("report", report))
    options = Options(
        [*import_settings(shapes, dims, constants), *settings, *budget, *method], progress
    )
    return options.report_of(library().kintune_tune, encode(model), encode(output))
