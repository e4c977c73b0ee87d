"""However a command is ended, no temporary file or child of it stays."""

import os
import signal
import subprocess
import time

import pytest

import small_models as models

# Answers questions, and then compiles until its parent has gone.
STUCK_COMPILER = """#!/bin/sh
case $1 in --version | -dumpmachine) exec cc "$1" ;; esac
echo $$ >> "$(dirname "$0")/started"
while kill -0 $PPID; do sleep 0.05; done
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def end_while_compiling(kintune, folder, number, *arguments):
    """Returns the folders for temporary files and for the output, and the compilers' ids."""
    compiler, started, temporary, work = (
        folder / n for n in ("cc", "started", "it's $tmp", "work")
    )
    compiler.write_text(STUCK_COMPILER)
    compiler.chmod(0o755)
    temporary.mkdir()
    work.mkdir()
    models.dense(folder / "model.onnx")
    command = [kintune.path, arguments[0], folder / "model.onnx", *arguments[1:], "--cc", compiler]
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=env, cwd=work) as process:
        wait_until(lambda: started.exists() or process.poll() is not None)
        assert list(temporary.iterdir()) or list(work.iterdir())
        process.send_signal(number)
    assert process.returncode == -number
    return temporary, work, started.read_text().split()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_count_as_ctrl_c(kintune, tmp_path, number):
    temporary, work, compilers = end_while_compiling(
        kintune, tmp_path, number, "compile", "-o", "out"
    )
    assert not list(temporary.iterdir()) and not list(work.iterdir())
    assert not [pid for pid in compilers if os.path.exists(f"/proc/{pid}")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_temporary_folder_goes_with_its_process(kintune, tmp_path, number):
    temporary, _, _ = end_while_compiling(kintune, tmp_path, number, "verify")
    wait_until(lambda: not list(temporary.iterdir()))
