"""Tuning on several cores, behind launchers and over MPI. Everything stays on this machine."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

from conftest import BUILD
from tuning import (
    assert_computes_the_layer,
    outcomes,
    processes_in,
    query,
    running,
    tune_arguments,
    wait_until,
)

pytest_plugins = ["tuning"]

CORES = sorted(os.sched_getaffinity(0))[:2]
QEMU = "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu"
RECORDS = "SELECT id, schedule, outcome, samples FROM records"

needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="there is only one core")

# As ssh does: it greets, and joins its words for a shell that has other files. Calls are counted,
# and refused once there is a file `down`.
LOGIN = """#!/bin/sh
echo >> "$1/logins"
[ -e "$1/down" ] && echo "no route to the board" >&2 && exit 255
echo "Welcome to the board"
export TMPDIR="$1/files"; shift
exec sh -c "$*"
"""


def board(folder):
    """Returns a launcher."""
    (folder / "files").mkdir(parents=True)
    (folder / "login").write_text(LOGIN)
    return shlex.join(["sh", str(folder / "login"), str(folder)])


def workers_in(folder):
    """The process ids of the workers that this test's tuner has started."""
    found = []
    for command in processes_in(folder):
        with suppress(OSError):
            if b"/kintune-worker" in command.read_bytes().split(b"\0")[0]:
                found.append(int(command.parent.name))
    return found


def have_cores_of_their_own(*folders):
    """Whether there are two workers, and they share no core."""
    with suppress(ProcessLookupError):
        cores = [os.sched_getaffinity(worker) for each in folders for worker in workers_in(each)]
        return len(cores) == 2 and not cores[0] & cores[1]
    return False


def kill(ids):
    for process_id in ids:
        with suppress(ProcessLookupError):
            os.kill(process_id, signal.SIGKILL)


def finish(process):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return json.loads(output)


@needs_two_cores
def test_killing_the_workers_loses_nothing(kintune, model, faults, database, temporary, tmp_path):
    faults("none none none stall-once")
    devices = ",".join(map(str, CORES))
    with running(kintune, tune_arguments(model, "--devices", devices, "--trials", 6)) as process:
        wait_until(lambda: (tmp_path / "stalled").exists() and have_cores_of_their_own(temporary))
        before = query(database, RECORDS)
        kill(workers_in(temporary))
        report = finish(process)
    assert before and query(database, RECORDS)[: len(before)] == before
    schedules = {record[1] for record in query(database, RECORDS)}  # a playoff repeats some
    assert (report["trials"], report["failed"], len(schedules)) == (6, 0, 7)
    names = [f"core {core} of this machine" for core in CORES]
    assert [device["name"] for device in report["devices"]] == names
    assert all(device["matches"] and not device["lost"] for device in report["devices"])
    assert sum(device["replaced"] for device in report["devices"]) >= 1
    assert_computes_the_layer(kintune, model.with_name("out"))
    assert not list(temporary.iterdir()) and not processes_in(temporary)


@needs_two_cores
def test_a_board_that_goes_away_leaves_its_work_to_the_other(kintune, model, database, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second board"]
    launchers = [word for folder in folders for word in ("--launcher", board(folder))]
    arguments = tune_arguments(model, *launchers, "--strategy", "ansor", "--time", "1h")
    with running(kintune, arguments) as process:
        wait_until(lambda: outcomes(database) and have_cores_of_their_own(*folders))
        (folders[0] / "down").touch()
        kill(workers_in(folders[0]))
        wait_until(lambda: len((folders[0] / "logins").read_text()) >= 5)  # 2 starts, 3 attempts
        count = len(outcomes(database))
        wait_until(lambda: len(outcomes(database)) > count)
        process.send_signal(signal.SIGINT)
        report = finish(process)
    assert [device["lost"] for device in report["devices"]] == [True, False]
    assert report["failed"] == 0
    assert_computes_the_layer(kintune, model.with_name("out"))

    # The board has this machine's hardware, so its records hold here too.
    kintune("compile", model, "-o", tmp_path / "again", "--threads", 1, "--strict")
    wait_until(lambda: not processes_in(folders[1]))
    assert not [file for folder in folders for file in (folder / "files").iterdir()]


def test_an_arm_worker_under_qemu_that_stalls_is_replaced(
    kintune, model, faults, database, tmp_path, monkeypatch
):
    faults("slow-baselines slow-untuned stall-once")
    monkeypatch.setenv("FAULTS_CC", "aarch64-linux-gnu-gcc")
    where = ("--target", "armv8-a", "--launcher", QEMU)
    report = kintune.json(*tune_arguments(model, *where, "--trials", 2))
    assert (report["trials"], report["failed"], report["target"]) == (2, 0, "armv8-a")
    assert report["devices"][0]["replaced"] >= 1
    assert set(outcomes(database)) <= {"baseline", "lost", "won"}
    assert report["untuned_ms"] > 0
    aarch64 = (183).to_bytes(2, "little")
    assert (tmp_path / "out" / "libmodel.so").read_bytes()[18:20] == aarch64
    again = ("compile", model, "-o", tmp_path / "again", "--threads", 1, *where)
    assert kintune.json(*again)["stored"] == 1


def test_what_cannot_be_measured_on_is_refused(kintune, model, tmp_path):
    def refusal(*options, status=1):
        arguments = ("tune", model, "-o", tmp_path / "out", "--time", "1h", *options)
        return kintune(*arguments, status=status).stderr

    launcher = board(tmp_path / "board")
    twice = ("--launcher", launcher, "--launcher", "env")
    assert "overlap" in refusal(*twice, "--devices", f"{CORES[0]},")
    assert "no core 1023" in refusal("--devices", "1023,")
    assert "cannot time 2 threads" in refusal("--devices", f"{CORES[0]},", "--threads", 2)
    assert "overlap" in refusal("--devices", "0-1,1", status=2)
    if os.uname().machine == "x86_64":
        no_avx2 = ("--launcher", "qemu-x86_64 -cpu Nehalem", "--target", "x86-64-v3")
        assert "needs avx2" in refusal(*no_avx2)
    (tmp_path / "board" / "down").touch()
    assert "no route to the board" in refusal("--launcher", launcher)
    assert not (tmp_path / "out").exists()


@pytest.fixture
def mpirun(monkeypatch, tmp_path_factory):
    """The start of a command. Open MPI leaks, and would leave files in $TMPDIR."""
    if not (BUILD / "libkintune-mpi.so").exists():
        pytest.skip("built without MPI")
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0")
    monkeypatch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path_factory.mktemp("m")))
    monkeypatch.setenv("OMPI_MCA_btl", "self,vader")
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    return ["mpirun", "--host", "localhost:3", "--oversubscribe", "--bind-to", "none"]


@needs_two_cores
def test_an_interrupted_mpi_job_resumes(kintune, model, mpirun, database, temporary):
    job = [*mpirun, "-n", "3"]
    endless = tune_arguments(model, "--strategy", "ansor", "--time", "1h")
    with running(kintune, endless, job) as process:
        wait_until(lambda: len(outcomes(database)) > 1 and have_cores_of_their_own(temporary))
        process.send_signal(signal.SIGINT)
        process.wait(timeout=200)
    wait_until(lambda: not processes_in(temporary) and not processes_in(model))
    before = query(database, RECORDS)

    with running(kintune, tune_arguments(model, "--trials", 4), job) as process:
        report = finish(process)  # one object, from rank 0
    assert (report["stored"], report["trials"], report["failed"]) == (1, 4, 0)
    assert [device["name"][-6:] for device in report["devices"]] == ["rank 1", "rank 2"]
    assert all(device["matches"] for device in report["devices"])
    after = query(database, RECORDS)
    assert after[: len(before)] == before
    assert len({schedule for _, schedule, _, _ in after}) == len({r[1] for r in before}) + 4
    assert_computes_the_layer(kintune, model.with_name("out"))


def test_ranks_with_different_hardware_are_refused(kintune, model, mpirun):
    tune = [kintune.path, *map(str, tune_arguments(model, "--time", "1h"))]
    other = "HWLOC_SYNTHETIC=pack:1 l3:1(size=1MB) l2:1(size=128KB) l1:1(size=8KB) pu:1"
    command = [*mpirun, "-n", "1", *tune, ":", "-n", "1", "env", other, *tune]
    process = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert process.returncode == 1
    assert process.stderr.count("the ranks have different hardware") == 1


def test_only_an_mpi_job_needs_mpi(kintune, model, tmp_path):
    for path in (kintune.path, *BUILD.glob("libkintune.so*")):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    program = tmp_path / "kintune"
    program.chmod(0o700)
    assert "libmpi" not in subprocess.check_output(["ldd", program], text=True)
    command = [program, *map(str, tune_arguments(model, "--trials", 1))]
    under_srun = {**os.environ, "SLURM_STEP_NUM_TASKS": "4"}
    process = subprocess.run(command, env=under_srun, capture_output=True, text=True, check=False)
    assert process.returncode == 1 and "built without MPI" in process.stderr
    subprocess.run([*command, "--mpi", "off"], env=under_srun, check=True)
