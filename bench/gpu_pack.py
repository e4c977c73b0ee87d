"""Packs a build, the libraries that it needs, some models and gpu_check/, for scripts/gpu-check."""

import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import onnx

from bench.gpu_check.parts import glibc_version
from bench.gpu_check.plans import EVERY_SHAPE, SMALL
from bench.gpu_graphs import network_model, operator_model

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 50_000_000
PROGRAMS = ("kintune", "tests/try_schedules")
SOURCES = ("LICENSE", "bench/__init__.py", "bench/tools/gpu_peers.cu")

# These go with the loader. NVIDIA's libraries, and those built beside an old glibc, name them too.
GLIBC = ("c.so.6", "m.so.6", "dl.so.2", "pthread.so.0", "rt.so.1", "resolv.so.2", "util.so.1")

LAUNCHER = """#!/bin/sh
# Tries Kintune on this machine's GPU; see `run --help`. $PYTHON names the interpreter.
pack=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$pack${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1
exec "${PYTHON:-python3}" "$pack/bench/gpu_check/__main__.py" "$@"
"""


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True).strip()


def needed_by(file: Path) -> dict[str, Path]:
    """The libraries, by the names that they are asked for. The loader has its path for a name."""
    lines = re.findall(r"^\s*(?:(\S+) => )?(/.*) \(0x", output_of("ldd", file), re.MULTILINE)
    return {name or path: Path(path) for name, path in lines}


def add_binaries(build: Path, pack: Path) -> str:
    """Returns the loader's path."""
    cache = (build / "CMakeCache.txt").read_text()
    xgboost = Path(re.findall(r"^XGBOOST_LIBRARY:\w+=(.*)", cache, re.MULTILINE)[0])
    libraries = {"libkintune-xgboost.so": xgboost, **needed_by(xgboost)}
    for folder in ("bin", "lib", "glibc"):
        (pack / folder).mkdir()
    for program in PROGRAMS:
        shutil.copy(build / program, pack / "bin")
        libraries |= needed_by(build / program)
    loader = next(name for name in libraries if name.startswith("/"))
    shutil.copy(libraries.pop(loader), pack / "glibc")
    home = libraries["libc.so.6"].parent
    for name in (f"lib{each}" for each in GLIBC):
        shutil.copy(libraries.pop(name, home / name), pack / "glibc" / name)
    for name, path in libraries.items():
        shutil.copy(path, pack / "lib" / name)
    return loader


def add_models(folder: Path) -> None:
    for plan in (EVERY_SHAPE, SMALL):
        (folder / plan.name).mkdir(parents=True)
        for stem, case in {case.stem: case for case in plan.cases}.items():
            model = network_model(case.network, case.mode.kind, plan is SMALL)
            onnx.save(model, folder / plan.name / f"{stem}.onnx")
        for operator in plan.operators:
            onnx.save(operator_model(operator), folder / f"{operator.name}.onnx")


def add_sources(pack: Path) -> None:
    for path in [*(ROOT / name for name in SOURCES), *ROOT.glob("bench/gpu_check/*.py")]:
        copy = pack / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (pack / "run").write_text(LAUNCHER)
    (pack / "run").chmod(0o755)


def commit() -> str:
    try:
        return output_of("git", "-C", ROOT, "describe", "--always", "--dirty")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(build: Path, archive: Path) -> None:
    if missing := [name for name in PROGRAMS if not (build / name).exists()]:
        sys.exit(f"{build / missing[0]} is not built: run `make test-build`")
    with tempfile.TemporaryDirectory() as folder:
        pack = Path(folder)
        pack.chmod(0o755)
        facts = {"commit": commit(), "machine": platform.machine(), "glibc": glibc_version()}
        facts["loader"] = add_binaries(build, pack)
        (pack / "pack.json").write_text(json.dumps(facts))
        add_models(pack / "models")
        add_sources(pack)
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(pack, "gpu-check", filter=anonymous)
    size = archive.stat().st_size
    if size >= MOST_BYTES:
        sys.exit(f"{archive} has {size / 1e6:.0f} MB, but must stay under {MOST_BYTES / 1e6:.0f}")
    print(f"{archive} has {size / 1e6:.1f} MB. On the machine with the GPU:")
    print(f"    tar -xf {archive.name} && gpu-check/run")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
