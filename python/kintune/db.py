"""Looking after the schedule database, as `kintune db` does.

Each function returns the command's JSON report. `db` is the database, and `model` a name or the
start of a digest, as `list` gives them.
"""

from __future__ import annotations

from ctypes import c_char_p

from ._library import Options, Report, StrPath, encode, library

__all__ = ["export", "list", "merge", "prune"]


def list(*, db: StrPath | None = None, model: StrPath | None = None) -> Report:
    """The tuned models, and with `model` that one's tasks and their schedules."""
    return Options([("db", db), ("model", model)]).report_of(library().kintune_db_list)


def merge(*files: StrPath, db: StrPath | None = None) -> Report:
    """Adds exports or other databases. If any has an invalid line, nothing is merged."""
    paths = (c_char_p * len(files))(*map(encode, files))
    return Options([("db", db)]).report_of(library().kintune_db_merge, paths, len(files))


def export(
    output: StrPath | None = None, *, db: StrPath | None = None, model: StrPath | None = None
) -> Report:
    """Writes the best schedules as sorted text to `output`, or else to the report's "text"."""
    path = None if output is None else encode(output)
    return Options([("db", db), ("model", model)]).report_of(library().kintune_db_export, path)


def prune(
    *,
    db: StrPath | None = None,
    model: StrPath | None = None,
    stale: bool = False,
    dry_run: bool = False,
) -> Report:
    """Drops the trials that lost; or else a `model`, or what older generators measured."""
    options = Options([("db", db), ("model", model), ("stale", stale), ("dry-run", dry_run)])
    return options.report_of(library().kintune_db_prune)
