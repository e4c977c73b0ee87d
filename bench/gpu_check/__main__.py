"""Tries Kintune's CUDA target on this machine's GPU, and writes the results to one JSON file.

The file is up to date at every moment. It has no user name, host name or serial number, so it can
go with a bug report. The exit status is 1 if a check failed. $KINTUNE_DEVICE chooses the GPU.
"""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.gpu_check.journal import GRACE_SECONDS, Journal
from bench.gpu_check.parts import PARTS, Checks
from bench.gpu_check.plans import EVERY_SHAPE, FULL, SMALL

PACK = Path(__file__).resolve().parents[2]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run", description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("gpu-check.json"), help="default: %(default)s")
    add("--seconds", type=int, default=480, help="for the whole run; default: %(default)s")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="these parts have all of it")
    size = partial(
        parser.add_mutually_exclusive_group().add_argument, action="store_const", dest="plan"
    )
    size("--small", const=SMALL, help="tiny sizes, as for a stand-in of the driver")
    size("--every-shape", const=EVERY_SHAPE, help="all the operators of `bench/run gpu`")
    arguments = parser.parse_args()
    if not arguments.output.parent.is_dir() or arguments.output.is_dir():
        parser.error(f"{arguments.output} cannot be a file")
    if arguments.seconds < 10:
        parser.error("--seconds must be at least 10")
    return arguments


def isolate(work: Path) -> None:
    """Keeps the commands from the user's schedules and caches, and their files in one place."""
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "TMPDIR"):
        os.environ[name] = str(work)
    os.environ.update(KINTUNE_DB=str(work / "empty.db"), KINTUNE_CACHE="off")


def run_parts(checks: Checks, names: list[str], end: float) -> None:
    journal = checks.journal
    for number, name in enumerate(names):
        share = PARTS[name][1] / sum(PARTS[later][1] for later in names[number:])
        journal.deadline = time.monotonic() + share * (end - time.monotonic())
        PARTS[name][0](checks, name)
    journal.is_complete = not journal.is_stopped
    journal.save()


def main() -> int:
    arguments = parse()
    packed = json.loads((PACK / "pack.json").read_text())
    if packed["machine"] != platform.machine():
        sys.exit(f"This pack is for {packed['machine']}; make one on {platform.machine()}")
    plan = arguments.plan or FULL
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        work = Path(folder).resolve()
        isolate(work)
        private = {Path.home(): "~", PACK: "PACK", work: "WORK"}
        header = {"format": 1, "commit": packed["commit"], "sizes": plan.name}
        journal = Journal(arguments.output, private, header)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: journal.stop())
        names = [name for name in PARTS if name == "machine" or name in arguments.only]
        end = journal.start + arguments.seconds - 2 * GRACE_SECONDS
        run_parts(Checks(journal, plan, PACK, work, packed), names, end)
    counts = ", ".join(f"{count} {status}" for status, count in journal.counts().items())
    print(f"{counts}. The results are in {arguments.output}")
    return 1 if "failed" in journal.counts() or journal.is_stopped else 0


if __name__ == "__main__":
    sys.exit(main())
