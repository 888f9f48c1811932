"""Whatever ends a run, it can go on, and then each step is in each file once."""

import errno
import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import mlx.core as mx
import pytest

from command_line import (
    assert_same_run,
    attempt,
    contents,
    launch,
    log_of,
    overridden,
    refusal,
    succeed,
    write_water,
)
from mlx_md import files
from mlx_md.jobs import Run

# Checkpoints fall between rows and frames.
OPTIONS = (
    "--seed 3 --pressure 1 --barostat-every 5 --restrain 'index 0 to 8' "
    "--report-every 10 --frame-every 15"
)


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_water("water.mlxmd")


def run(name, steps, more=""):
    succeed(f"run water.mlxmd --out {name} --steps {steps} {overridden(OPTIONS, more)}")
    return Path(name)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


def rows(folder):
    return (
        (folder / "log.csv").read_bytes().count(b"\n") - 1 if (folder / "log.csv").exists() else 0
    )


def test_a_moved_run_is_extended_as_if_unbroken():
    moved = run("short", 43).rename("moved elsewhere")
    before = contents(moved)
    assert "has finished" in succeed("resume 'moved elsewhere'")
    assert "never shortened" in refusal("resume 'moved elsewhere' --steps 42")
    assert contents(moved) == before
    succeed("resume 'moved elsewhere' --time-ns 0.0002")
    assert_same_run(moved, run("unbroken", 100))
    assert json.loads((moved / "run.json").read_text())["settings"]["steps"] == 100


def test_a_kill_before_any_rename_is_recoverable(monkeypatch, tmp_path):
    """A copy of the folder at that moment is what the kill would leave."""
    copies, rename = [], os.replace
    more = "--heat-from 200 --checkpoint-every 37 --restraint-reference reference.xml"
    start = files.read_input("water.mlxmd")
    files.write_state("reference.xml", start.positions + 0.01, None, start.system.box)

    def copy_then_rename(old, new):
        if Path(new).absolute().parent.name == "unbroken":
            copies.append(shutil.copytree(tmp_path / "unbroken", tmp_path / f"copy-{len(copies)}"))
        rename(old, new)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_then_rename)
        patch.setattr(Path, "replace", copy_then_rename)
        unbroken = run("unbroken", 50, more)
    assert len(copies) > 10
    for folder in copies:
        if (folder / "run.json").exists():
            succeed(f"resume {folder}")
        else:
            run(folder, 50, more)
        assert_same_run(folder, unbroken)
        assert not list(folder.glob(".*.partial"))


def test_signals_stop_a_run_and_one_process_writes_at_a_time():
    folder = Path("a")
    line = f"run water.mlxmd --out a --steps 1000000000 {OPTIONS} --checkpoint-every 137"
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        wanted = rows(folder) + 16
        with launch(line) as process:
            try:
                wait_for(lambda: rows(folder) >= wanted, process)  # noqa: B023
                assert "another process" in refusal("resume a")
                process.send_signal(number)
                out, err = process.communicate(timeout=60)
            finally:
                process.kill()
        line = "resume a"
        if number != signal.SIGKILL:
            assert (process.returncode, err) == (128 + number, "")
            step = int(out.split("checkpoint at step ")[1].split(".")[0].replace(",", ""))
            assert step // 10 == rows(folder)
    succeed(f"resume a --steps {step + 20}")
    assert_same_run(folder, run("unbroken", step + 20))


def test_a_failed_write_stops_a_run_that_can_then_go_on():
    unbroken = run("unbroken", 120, "--frame-every 1 --checkpoint-every 37")
    folder = run("a", 40, "--frame-every 1 --checkpoint-every 37")
    limit = (unbroken / "trajectory.xtc").stat().st_size * 0.8
    assert limit > (unbroken / "checkpoint.mlxmd").stat().st_size
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), before[1]))
    try:
        error = refusal("resume a --steps 120")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert f"trajectory.xtc: {os.strerror(errno.EFBIG)}" in error
    assert "checkpoint of step 74 is kept in a. To go on: mlx-md resume a" in error
    succeed("resume a")
    assert_same_run(folder, unbroken)


def test_damage_is_refused_by_name_and_changes_nothing():
    sound, other = run("sound", 50, "--checkpoint-every 37"), run("other", 50, "--seed 4")
    sound.joinpath("state.xml").unlink()
    sound.joinpath("checkpoint.mlxmd.previous").replace(sound / "checkpoint.mlxmd")
    succeed("prepare water.mlxmd --out finer.mlxmd --ewald-tolerance 1e-4")
    settings, checkpoint = ((sound / n).read_bytes() for n in ("run.json", "checkpoint.mlxmd"))
    flipped = checkpoint[:9000] + bytes([checkpoint[9000] ^ 1]) + checkpoint[9001:]
    for number, (name, content, cause) in enumerate(
        [
            ("checkpoint.mlxmd", flipped, "checkpoint.mlxmd: the checkpoint is damaged"),
            ("checkpoint.mlxmd", None, "checkpoint.mlxmd: it is missing"),
            ("checkpoint.mlxmd", (other / "checkpoint.mlxmd").read_bytes(), "with seed 4"),
            ("trajectory.xtc", (other / "trajectory.xtc").read_bytes(), "trajectory.xtc: cannot"),
            ("trajectory.xtc", None, "trajectory.xtc: cannot"),
            ("log.csv", (other / "log.csv").read_bytes(), "log.csv: cannot"),
            ("system.mlxmd", Path("finer.mlxmd").read_bytes(), "another system"),
            ("run.json", settings.replace(b"0.002", b"0.001"), "another time step"),
            ("run.json", settings.replace(b"300.0", b"310.0"), "with temperature 300"),
            ("run.json", settings.replace(b'"version": 1', b'"version": 2'), "upgrade mlx-md"),
            ("run.json", settings[:50], "run.json: cannot be read"),
        ]
    ):
        folder = Path(shutil.copytree(sound, f"damaged-{number}"))
        (folder / name).unlink()
        if content:
            (folder / name).write_bytes(content)
        before = contents(folder)
        assert cause in refusal(f"resume {folder} --steps 60")
        assert contents(folder) == before


def test_the_previous_checkpoint_replaces_a_damaged_one():
    folder = run("a", 50, "--checkpoint-every 37")
    (folder / "checkpoint.mlxmd").write_bytes(b"")
    assert "remove it to go on from checkpoint.mlxmd.previous" in refusal("resume a --steps 60")
    (folder / "checkpoint.mlxmd").unlink()
    succeed("resume a --steps 60")
    assert_same_run(folder, run("unbroken", 60))


def test_a_plain_run_joins_no_other_process(monkeypatch):
    monkeypatch.setattr(mx.distributed, "init", lambda: pytest.fail("mx.distributed was started"))
    run("a", 2)
    succeed("resume a --steps 3")
    assert files.read_state("a").step == 3


@pytest.mark.parametrize("more", ["", "--replicas 2"])
def test_a_signal_during_a_checkpoint_lets_no_further_step_run(more, monkeypatch):
    checkpoint = Run.checkpoint

    def signalled(run):
        checkpoint(run)
        if run.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Run, "checkpoint", signalled)
    result = attempt(f"run water.mlxmd --out a --steps 9 --checkpoint-every 3 {more}")
    assert result.status == 128 + signal.SIGTERM
    assert "with a checkpoint at step 3." in result.out


def test_checkpoints_go_by_the_clock_unless_told_otherwise(monkeypatch):
    run("a", 10)
    with Run.open("a", 20) as opened:
        opened.begin(lambda _: False)
        assert not opened.checkpoint_due
        monkeypatch.setattr("mlx_md.jobs.run.monotonic", lambda: time.monotonic() + 61)
        assert opened.checkpoint_due
        opened.checkpoint()
        assert not opened.checkpoint_due
    assert log_of("a")["step"].tolist() == [10]
