"""`cmake --install`, used from where it was moved to, and the Python package's command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import small_models as models

PROGRAM = """
#include <kintune.h>
#include <stdio.h>
int main(void) { return printf("kintune %s\\n", kintune_version()) < 0; }
"""

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user C)
find_package(kintune 0.1 REQUIRED)
add_executable(user main.c)
target_link_libraries(user kintune::kintune)
"""


def output(*command, **env):
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | env, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def prefix(kintune, tmp_path_factory):
    if kintune.is_sanitized:
        pytest.skip("other programs cannot link a library that is built with sanitizers")
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", kintune.path.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_program_uses_the_installed_library(prefix, tmp_path):
    program = prefix / "bin" / "kintune"
    assert re.search(r"libkintune\S+ => (.*) \(", output("ldd", program))[1].startswith(str(prefix))
    models.dense(tmp_path / "model.onnx")
    output(program, "verify", tmp_path / "model.onnx")


def test_pkg_config_and_cmake_find_the_library(kintune, prefix, tmp_path):
    version = kintune("--version").stdout
    (tmp_path / "main.c").write_text(PROGRAM)
    folder = next(prefix.rglob("kintune.pc")).parent
    flags = output("pkg-config", "--cflags", "--libs", "kintune", PKG_CONFIG_PATH=str(folder))
    output("cc", tmp_path / "main.c", "-o", tmp_path / "a.out", *shlex.split(flags))
    assert output(tmp_path / "a.out", LD_LIBRARY_PATH=str(folder.parent)) == version

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    build = tmp_path / "build"
    output("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", build)
    assert output(build / "user") == version


def test_the_man_page_says_all_that_the_help_does(kintune, prefix):
    command = ["groff", "-man", "-Tascii", "-P-cbou", "-ww", "-rLL=300n"]
    page = subprocess.run(
        [*command, prefix / "share/man/man1/kintune.1"], capture_output=True, text=True, check=True
    )
    assert not page.stderr
    words = " ".join(page.stdout.split())
    names = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", kintune("--help").stdout, re.MULTILINE)
    assert {"compile", "tune", "db merge"} < set(names)
    for name in names:
        text = kintune(*name.split(), "--help").stdout.replace("Usage:", "").replace("Options:", "")
        assert " ".join(text.split()) in words


@pytest.mark.usefixtures("package")
def test_the_python_command_is_the_program(kintune):
    command = [sys.executable, "-m", "kintune"]
    package = str(Path(__file__).resolve().parents[2] / "python")
    assert output(*command, "--version", PYTHONPATH=package) == kintune("--version").stdout
    env = os.environ | {"PYTHONPATH": package}
    assert subprocess.run([*command, "no"], env=env, capture_output=True).returncode == 2
