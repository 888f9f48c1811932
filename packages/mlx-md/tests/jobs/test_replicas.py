"""Replicas in one process: their folders, threads, checkpoints and refusals."""

import functools
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from argon import assert_same_job, write_argon
from command_line import log_of, overridden, refusal, succeed, write_water
from mlx_md import Ensemble, Minimization, Simulation, SimulationError, files
from mlx_md.engine.engine import Engine
from mlx_md.jobs import RunSettings, driver
from mlx_md.replicas import read_exchanges

# Checkpoints, rows, frames and exchanges all fall apart from each other.
EXCHANGE = (
    "--seed 3 --temperatures 300,302 --pressure 1500 --barostat-every 5 --restrain 'index 0 to 8' "
    "--exchange-every 3 --report-every 4 --frame-every 5 --checkpoint-every 7"
)


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def run(name, steps, options=EXCHANGE, source="argon.mlxmd"):
    succeed(f"run {source} --out {name} --steps {steps} {options}")
    return Path(name)


@pytest.mark.parametrize("integrator", ["langevin", "verlet"])
def test_replicas_are_unrelated_also_between_seeds(integrator):
    start = files.read_input("argon.mlxmd")
    moving = np.random.default_rng(0).normal(0, 0.25, start.positions.shape)
    files.write_prepared("moving.mlxmd", files.Input(start.system, start.positions, moving))
    finals = []
    for seed in (42, 43):
        options = f"--replicas 2 --seed {seed} --integrator {integrator}"
        folder = run(f"seed-{seed}", 5, options, "moving.mlxmd")
        assert json.loads((folder / "completed.json").read_text())["step"] == 5
        finals += [files.read_state(r).velocities.ravel() for r in folder.glob("replica-*")]
    assert len(finals) == 4
    for a, b in itertools.combinations(finals, 2):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.4  # four standard deviations


def test_stacked_replicas_follow_those_that_take_turns(monkeypatch):
    write_water("water.mlxmd")
    options, ensembles = overridden(EXCHANGE, "--replicas 3 --pressure 1"), []

    def ensemble(simulations, stacked):
        ensembles.append(Ensemble(simulations, stacked))
        return ensembles[-1]

    monkeypatch.setattr(driver, "Ensemble", functools.partial(ensemble, stacked=False))
    in_turn = read_exchanges(run("in-turn", 12, options, "water.mlxmd"))
    monkeypatch.setattr(driver, "Ensemble", functools.partial(ensemble, stacked=True))
    run("stacked", 7, options, "water.mlxmd")
    succeed("resume stacked --steps 12")
    assert [made.stacked for made in ensembles] == [False, True, True]
    stacked = read_exchanges("stacked")
    np.testing.assert_array_equal(stacked.replicas, in_turn.replicas)
    np.testing.assert_allclose(stacked.potentials, in_turn.potentials, rtol=1e-4)


def test_the_logs_agree_on_each_replicas_temperature_and_energy():
    found = read_exchanges(run("a", 48, overridden(EXCHANGE, "--replicas 3 --report-every 3")))
    np.testing.assert_allclose(found.temperatures, [300, (300 * 302) ** 0.5, 302])
    assert len(np.unique(found.replicas, axis=0)) > 2
    for replica in range(3):
        log, (_, states) = log_of(f"a/replica-00{replica}"), np.nonzero(found.replicas == replica)
        np.testing.assert_allclose(log["thermostat_k"], found.temperatures[states], rtol=1e-11)
        there = found.replicas == replica
        np.testing.assert_allclose(log["potential_kj_mol"], found.potentials[there], atol=1e-3)

    log = Path("a/exchange.csv")
    log.write_bytes(log.read_bytes()[:-3])  # as while it is being written
    assert read_exchanges("a").steps.tolist() == found.steps.tolist()[:-1]


def test_a_kill_before_any_rename_is_recoverable(monkeypatch, tmp_path):
    """A copy of the folder at that moment is what the kill would leave."""
    copies, rename = [], os.replace

    def copy_then_rename(old, new):
        if Path(new).absolute().is_relative_to(tmp_path / "unbroken"):
            copies.append(shutil.copytree(tmp_path / "unbroken", tmp_path / f"copy-{len(copies)}"))
        rename(old, new)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_then_rename)
        patch.setattr(Path, "replace", copy_then_rename)
        unbroken = run("unbroken", 10)
    assert len(copies) > 25
    for folder in copies:
        assert not (folder / "completed.json").exists()
        if (folder / "run.json").exists():
            succeed(f"resume {folder}")
        else:
            run(folder, 10)
        assert_same_job(folder, unbroken)


def test_a_damaged_checkpoint_is_refused_and_the_previous_one_serves():
    folder, unbroken = run("a", 18), run("unbroken", 25)
    assert "has finished" in succeed("resume a")
    assert "never shortened" in refusal("resume a --steps 17")
    assert "resume the folder that holds them" in refusal("resume a/replica-001 --steps 25")
    log = (folder / "exchange.csv").read_bytes()
    (folder / "exchange.csv").write_bytes(log.replace(b"300.0", b"301.0"))
    assert "exchange.csv: cannot be continued" in refusal("resume a --steps 25")
    assert (folder / "completed.json").exists()

    (folder / "exchange.csv").write_bytes(log)
    (folder / "replica-001/checkpoint.mlxmd").write_bytes(b"damaged")
    error = refusal("resume a --steps 25")
    assert "no sound checkpoint of step 18" in error
    assert "Remove a/checkpoint.json" in error
    (folder / "checkpoint.json").unlink()
    succeed("resume a --steps 25")
    assert_same_job(folder, unbroken)


def test_a_failed_replica_stops_all_without_a_completion_record(monkeypatch):
    ordinary = Engine.run
    monkeypatch.setattr(driver, "Ensemble", functools.partial(Ensemble, stacked=False))

    def failing(simulation, steps):
        if simulation.step > 8 and simulation.seed == RunSettings(0, 3).of_replica(1).noise_seed:
            raise SimulationError("it blew up", simulation.step)
        ordinary(simulation, steps)

    monkeypatch.setattr(Engine, "run", failing)
    error = refusal(f"run argon.mlxmd --out a --steps 20 {EXCHANGE}")
    assert error.startswith("error: replica 1: ")
    assert "it blew up\nThe checkpoint of step 7 is kept" in error
    assert not Path("a/completed.json").exists()


def test_one_replica_starts_the_next_stage():
    run("a", 4, "--replicas 2")
    for line in ("run a --out b --steps 1", "energy a"):
        assert "name one, such as a/replica-000" in refusal(line)
    assert "stage 2" in succeed("run a/replica-001 --out b --steps 1")
    assert "never overwritten" in refusal("run argon.mlxmd --out a --steps 4 --replicas 2")
    with pytest.raises(ValueError, match="--temperatures"):
        read_exchanges("a")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--replicas 0", "--replicas must be from 1"),
        ("--replicas 2 --steps 0", "need a length"),
        ("--temperatures 300", "2 to 1000 values"),
        ("--temperatures 310 300", "each above the last"),
        ("--temperatures 0 300", "between 0 and"),
        ("--temperatures 300,nan", "each above the last"),
        ("--temperatures hot", "takes numbers"),
        ("--temperatures 300 310 320 --replicas 4", "do not suit --replicas 4"),
        ("--temperatures 300 310 --replicas 1", "do not suit --replicas 1"),
        ("--temperatures 300 310 --temperature 300", "not both"),
        ("--temperatures 300 310 --heat-from 10", "not both"),
        ("--temperatures 300 310 --integrator verlet", "with a thermostat"),
        ("--temperatures 300 310 --friction 0", "--friction above 0"),
        ("--replicas 2 --exchange-every 5", "needs --temperatures"),
        ("--replicas 2 --save protein", "protein"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(options, cause):
    assert cause in refusal(f"run argon.mlxmd --out a {overridden('--steps 5', options)}")
    assert not Path("a").exists()


def test_replicas_that_do_not_fit_or_start_leave_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files.limits, "device_memory", lambda: 100 * files.limits.BYTES_PER_ATOM)
        assert "4 replicas on one rank" in refusal("run argon.mlxmd --out a --steps 5 --replicas 4")

    def minimize(simulation, *_, **options):
        if simulation.target_temperature > 301:
            raise SimulationError("it is stuck", 0)
        return Minimization(True, 0, 0.0, 0.0, "")

    monkeypatch.setattr(Simulation, "minimize", minimize)
    assert "stuck" in refusal(f"run argon.mlxmd --out a/b --steps 5 {EXCHANGE} --minimize")
    assert not Path("a").exists()
