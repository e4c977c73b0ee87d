"""Each fuzz target on its seeds and on seeded mutants of them. `make fuzz` looks for longer."""

import subprocess

import pytest

from fuzz_seeds import SEEDS, write_seeds

RUNS = 800


@pytest.mark.parametrize("target", SEEDS)
def test_replay(kintune, tmp_path, target):
    seeds = write_seeds(kintune.path, target, tmp_path / "seeds")
    program = kintune.path.parent / "tests" / f"fuzz_{target}"
    command = [program, str(RUNS // len(seeds)), *seeds]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, f"{process.stderr[-3000:]}\nSee {tmp_path / 'mutant'}"
