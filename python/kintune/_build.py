"""Building an output folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ._library import Options, Progress, Report, StrPath, encode, library
from ._settings import Dims, Shapes, import_settings


def _launchers(launcher: str | Sequence[str] | None) -> list[tuple[str, str]]:
    commands = [launcher] if isinstance(launcher, str) else launcher or []
    return [("launcher", command) for command in commands]


def compile(
    model: StrPath,
    output: StrPath,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, StrPath] | None = None,
    threads: int | None = None,
    target: str | None = None,
    cc: str | None = None,
    launcher: str | Sequence[str] | None = None,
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
    settings += _launchers(launcher)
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
    transfer: str | None = None,
    donor: StrPath | None = None,
    seed: int | None = None,
    devices: int | str | None = None,
    mpi: bool = False,
    report: StrPath | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, StrPath] | None = None,
    threads: int | None = None,
    target: str | None = None,
    cc: str | None = None,
    launcher: str | Sequence[str] | None = None,
    db: StrPath | None = None,
    name: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Tunes for `time` (seconds, or text such as "5m") or `trials`, then builds as `compile` does.

    Ctrl-C builds the best so far and then raises KeyboardInterrupt. A list of launchers is one
    command for each board. With `mpi`, every rank calls this, and all but rank 0 get `{}`.
    """
    budget = [("time", time), ("trials", trials), ("latency", latency), ("seed", seed)]
    method = [("strategy", strategy), ("families", families), ("foresee", foresee)]
    reuse = [("transfer", transfer), ("donor", donor)]
    settings = [("threads", threads), ("target", target), ("cc", cc), ("db", db), ("name", name)]
    settings += _launchers(launcher)
    settings += [("devices", devices), ("mpi", "on" if mpi else None), ("report", report)]
    options = Options(
        [*import_settings(shapes, dims, constants), *settings, *budget, *method, *reuse], progress
    )
    return options.report_of(library().kintune_tune, encode(model), encode(output)) or {}
