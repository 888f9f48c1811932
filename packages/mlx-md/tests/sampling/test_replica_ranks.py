"""Two real ranks, started by mlx.launch, on a ring over loopback."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from argon import assert_same_job, write_argon
from command_line import contents, succeed
from mlx_md.free_energy import read_samples
from simulations import on_cpu

OPTIONS = (
    "--seed 3 --temperatures 200 215 230 --pressure 1500 --barostat-every 5 --timestep-fs 10 "
    "--exchange-every 6 --report-every 4 --frame-every 5 --checkpoint-every 17"
)
# What `python -m mlx_md` does, but each rank says which process it is, and is less patient.
RANK = """
import os, pathlib, sys
from mlx_md.cli import main
from mlx_md.jobs import ranks
pathlib.Path("pid" + os.environ["MLX_RANK"]).write_text(str(os.getpid()))
ranks.PATIENCE = float(os.environ.get("PATIENCE", ranks.PATIENCE))
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def free_ports():
    """The first of two in a row."""
    while True:
        with socket.socket() as first, socket.socket() as second, contextlib.suppress(OSError):
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
            second.bind(("127.0.0.1", min(port + 1, 65535)))
            return port


@contextlib.contextmanager
def job(line, ranks=2, script=RANK):
    launcher = "from mlx._distributed_utils.launch import main; main()"  # mlx.launch, if off PATH
    command = [sys.executable, "-c", launcher, "--backend", "ring", "--hosts", "127.0.0.1"]
    command += ["-n", str(ranks), "-p", str(free_ports()), "--", sys.executable, "-c", script]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*command, *shlex.split(line)], **pipes, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def ended(process):
    """What it printed."""
    process.wait(timeout=300)
    return process.stdout.read(), process.stderr.read()


def checkpoint_step():
    with contextlib.suppress(FileNotFoundError):
        return json.loads(Path("a/checkpoint.json").read_text())["step"]
    return -1


def signal_after(step, process, rank, number):
    while checkpoint_step() <= step:
        assert process.poll() is None, ended(process)
        time.sleep(0.005)
    os.kill(int(Path(f"pid{rank}").read_text()), number)


def exits(rank):
    for _ in range(6000):
        try:
            os.kill(int(Path(f"pid{rank}").read_text()), 0)
        except ProcessLookupError:
            return True
        time.sleep(0.01)
    return False


def test_two_ranks_equal_one_process():
    with job(f"run argon.mlxmd --out a --steps 60 {OPTIONS}") as process:
        out, err = ended(process)
    assert "error" not in err
    assert (out.count("Ranks: 2"), out.count("Finished"), out.count("thermostat")) == (1, 1, 1)
    succeed(f"run argon.mlxmd --out b --steps 60 {OPTIONS}")
    assert_same_job(Path("a"), Path("b"))


@on_cpu
def test_two_ranks_exchange_windows_as_one_process_does():
    options = "--steps 40 --seed 3 --umbrella --distance 'index 0' 'index 1' --range 0.4 0.5"
    with job(f"run argon.mlxmd --out a {options}") as process:
        assert "Ranks: 2" in ended(process)[0]
    succeed(f"run argon.mlxmd --out b {options}")
    assert Path("a/samples.csv").read_text() == Path("b/samples.csv").read_text()
    assert np.ptp(read_samples("a").states[:, 1])


def test_a_loss_on_one_rank_stops_both_and_a_refusal_there_changes_nothing():
    with job(f"run argon.mlxmd --out a --steps 1000000000 {OPTIONS}") as process:
        signal_after(0, process, 1, 0)
        Path("a/replica-001/log.csv").unlink()
        out, err = ended(process)
    assert "Finished" not in out
    assert err.count("error: a/replica-001/log.csv: it was moved or deleted") == 2
    before = contents("a")
    with job("resume a --steps 2000000000") as process:
        assert "on rank 1: a/replica-001/log.csv: cannot be continued" in ended(process)[1]
    assert contents("a") == before


def test_a_job_ends_when_a_rank_does_and_resumes_on_any_number(monkeypatch):
    with job(f"run argon.mlxmd --out a --steps 1000000000 {OPTIONS}") as process:
        signal_after(0, process, 1, signal.SIGKILL)
        _, err = ended(process)
    assert "error: rank 0 stops, as another rank has died" in err
    assert "To go on: mlx-md resume a" in err

    # A signal to one rank stops both at the same step.
    with job("resume a") as process:
        signal_after(checkpoint_step(), process, 1, signal.SIGINT)
        out, err = ended(process)
    assert f"Stopped by SIGINT, with a checkpoint at step {checkpoint_step():,}" in out
    assert "error" not in err

    # A frozen peer is what a dead one looks like to a back end that does not notice.
    monkeypatch.setenv("PATIENCE", "1")
    with job("resume a") as process:
        signal_after(checkpoint_step(), process, 0, signal.SIGSTOP)
        signal_after(0, process, 1, signal.SIGTERM)
        assert exits(rank=1)
        signal_after(0, process, 0, signal.SIGKILL)
        assert "rank 1 has had no answer" in ended(process)[1]
    assert not Path("a/completed.json").exists()

    steps = checkpoint_step() + 20
    succeed(f"resume a --steps {steps}")
    with job(f"resume a --steps {steps + 20}", ranks=1) as process:
        assert "Ranks: 1" in ended(process)[0]
    succeed(f"run argon.mlxmd --out b --steps {steps + 20} {OPTIONS}")
    assert_same_job(Path("a"), Path("b"))


def test_numbers_and_errors_cross_whole():
    script = """
import math, pathlib, sys
from mlx_md.cli import main
from mlx_md.jobs.ranks import Ranks
ranks = Ranks(distributed=True)
values = [[-math.pi * 1e7, 5e-324], [math.nextafter(k, 0) for k in range(1, 200)]]
assert ranks.each(lambda: values[ranks.rank]) == values
try:
    ranks.each(lambda: ranks.rank and open("nowhere"))
except (OSError, RuntimeError) as error:
    pathlib.Path(f"error{ranks.rank}").write_text(str(error))
main(sys.argv[1:])
"""
    with job("run argon.mlxmd --out a --steps 5 --replicas 1", script=script) as process:
        _, err = ended(process)
    assert Path("error0").read_text() == "on rank 1: nowhere: No such file or directory"
    assert err.count("2 ranks are too many") == 2
    assert not Path("a").exists()
