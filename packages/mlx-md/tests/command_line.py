"""Running mlx-md in the tests, and reading what it leaves."""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np
import pytest

import simulations
from mlx_md import files
from mlx_md.cli import main

mdtraj = pytest.importorskip("mdtraj")


class Result(NamedTuple):
    status: int
    out: str
    err: str


def attempt(line):
    out, err, device = io.StringIO(), io.StringIO(), mx.default_device()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(shlex.split(line))
    mx.set_default_device(device)
    return Result(status, out.getvalue(), err.getvalue())


def succeed(line):
    result = attempt(line)
    assert result.status == 0, result.err
    return result.out


def refusal(line):
    result = attempt(line)
    assert result.status != 0
    return result.err


def overridden(options, more):
    """Both lines of options, less those of the first that the second gives again."""
    again = set(re.findall(r"--[\w-]+", more))
    kept = [item for item in re.split(r" (?=--)", options) if item.split()[0] not in again]
    return " ".join([*kept, more])


def launch(line, first="", **options):
    """In a process of its own, which `first`, in Python, sets up."""
    command = [sys.executable, "-m", "mlx_md", *shlex.split(line)]
    if first:
        script = f"{first}\nimport os, sys\nos.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-c", script, *command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes | options)


def write_water(path):
    files.write_prepared(path, files.Input(*simulations.water()))


def contents(folder):
    found = Path(folder).rglob("*")
    return {file.relative_to(folder): file.is_file() and file.read_bytes() for file in found}


def header_of(text):
    """The lines of a run's header, by name."""
    return {line[:17].strip(): line[17:] for line in text.split("\n\n")[0].splitlines()}


def log_of(folder):
    return files.read_log(f"{folder}/log.csv")


def frame_steps(folder):
    with mdtraj.formats.XTCTrajectoryFile(f"{folder}/trajectory.xtc") as trajectory:
        return trajectory.read()[2].tolist()


def assert_same_run(folder, other):
    """Each step once in each file, and on the CPU the same bits."""
    log, expected = log_of(folder), log_of(other)
    assert frame_steps(folder) == frame_steps(other)
    assert files.read_state(folder).step == files.read_state(other).step
    on_cpu = mx.default_device() == mx.cpu
    for column in log.keys() - {"ns_per_day"} if on_cpu else ("step", "time_ps"):
        np.testing.assert_array_equal(log[column], expected[column], err_msg=column)
    for name in ("topology.pdb", "trajectory.xtc", "state.xml") if on_cpu else ():
        assert (folder / name).read_bytes() == (other / name).read_bytes(), name
