"""What a stage keeps of the one before it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from command_line import header_of, log_of, refusal, succeed
from methanes import write_methanes
from mlx_md import files
from mlx_md.jobs import RunFolder

FIRST = (
    "--temperature 340 --pressure 7 --semi-isotropic --barostat-every 3 --timestep-fs 1 "
    "--integrator vrorv --friction 4 --hydrogen-mass 2 --heat-from 330 --restrain 'index 0'"
)
KEPT = {
    "integrator": "splitting V R O R V, 1 fs",
    "thermostat": "340 K, friction 4/ps",
    "barostat": "Monte Carlo, semi-isotropic, 7 bar, every 3 steps",
    "restraints": "none",
    "velocities": "from the input",
    "kept": "from the last stage: temperature 340 K, pressure 7 bar, semi-isotropic, volume moves "
    "every 3 steps, time step 1 fs, integrator V R O R V, friction 4/ps, hydrogen mass 2 amu",
}


@pytest.fixture(scope="module")
def first_stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_methanes()
        succeed(f"run methanes.top methanes.xml --out first --steps 4 --checkpoint-every 2 {FIRST}")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(first_stage, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first_stage, tmp_path / "work"))


def stage(source, options="", out="next"):
    return header_of(succeed(f"run {source} --out {out} --steps 2 {options}"))


def assert_all_kept(header, folder="next"):
    assert {name: header[name] for name in KEPT} == KEPT
    assert log_of(folder)["time_ps"][-1] == pytest.approx(0.002)
    assert files.read_input(folder).system.masses[1] == 2


@pytest.mark.parametrize("topology", ["", "methanes.top"])
@pytest.mark.parametrize(
    "end", ["", "state.xml", "stopped.xml", "checkpoint.mlxmd", "checkpoint.mlxmd.previous"]
)
def test_every_form_keeps_the_settings(topology, end):
    shutil.copy("first/state.xml", "first/stopped.xml")
    header = stage(f"{topology} first/{end}")
    assert_all_kept(header)
    assert header["seed"].endswith("stage 2")
    if "previous" not in end:
        start, last = files.read_input("next/system.mlxmd"), files.read_state("first")
        np.testing.assert_array_equal(start.velocities, last.velocities)
        shifts = (start.positions - last.positions) @ np.linalg.inv(last.box)
        np.testing.assert_allclose(shifts, np.rint(shifts), atol=1e-6)


def test_they_pass_through_a_minimization_and_a_link():
    out = succeed("run methanes.top first --out minimized --minimize --minimize-iterations 2")
    assert header_of(out)["kept"] == KEPT["kept"]
    Path("link.xml").symlink_to("minimized/state.xml")
    assert_all_kept(stage("methanes.top link.xml"))


def test_a_checkpoint_needs_nothing_else_of_its_run():
    for name in ("run.json", "log.csv", "trajectory.xtc", "state.xml"):
        Path("first", name).unlink()
    assert_all_kept(stage("first/checkpoint.mlxmd"))
    assert "name first/checkpoint.mlxmd" in refusal("run first --out a --steps 2")
    Path("first/checkpoint.mlxmd").rename("saved")
    assert "give the topology first" in refusal("run saved --out a --steps 2")
    assert_all_kept(stage("methanes.top saved", out="a"), "a")


def test_a_checkpoint_is_not_taken_with_another_system_beside_it():
    Path("first/system.mlxmd").unlink()
    succeed("prepare methanes.top methanes.xml --cutoff-nm 0.8 --out first/system.mlxmd")
    assert "give the topology first" in refusal("run first/checkpoint.mlxmd --out a --steps 2")


@pytest.mark.parametrize(
    ("options", "name", "expected", "not_kept"),
    [
        ("--temperature 280", "thermostat", "280 K, friction 4/ps", "temperature"),
        ("--constant-volume", "barostat", "none", "pressure"),
        ("--pressure 1", "barostat", "Monte Carlo, semi-isotropic, 1 bar, every 3", "pressure"),
        ("--isotropic", "barostat", "Monte Carlo, isotropic, 7 bar, every 3", "isotropic"),
        ("--barostat-every 9", "barostat", "Monte Carlo, semi-isotropic, 7 bar, every 9", "moves"),
        ("--timestep-fs 2", "integrator", "splitting V R O R V, 2 fs", "time step"),
        ("--integrator verlet", "barostat", "none", "pressure"),
        ("--temperatures 300 310", "thermostat", "300, 310 K", "temperature"),
        ("--hydrogen-mass 1.008", "thermostat", "340 K", "hydrogen"),
    ],
)
def test_an_option_replaces_only_what_it_names(options, name, expected, not_kept):
    header = stage("first", options)
    assert header[name].startswith(expected)
    assert not_kept not in header["kept"]


def test_a_length_in_time_counts_the_kept_step():
    succeed("run first --out next --time-ns 0.000003")
    assert log_of("next")["step"][-1] == 3


def test_after_constant_energy():
    stage("first", "--integrator verlet", out="nve")
    assert stage("nve")["thermostat"] == "none"
    assert "keeps the integrator verlet" in refusal("run nve --out a --steps 2 --pressure 1")
    assert "has no effect" in refusal("run nve --out a --steps 2 --temperature 300")
    header = stage("nve", "--integrator langevin", out="a")
    assert (header["thermostat"], header["barostat"]) == (KEPT["thermostat"], "none")


def test_heavy_hydrogens_of_a_prepared_system_are_kept_and_take_precedence():
    succeed("prepare methanes.top first --hydrogen-mass 3 --out heavier.mlxmd")
    stage("heavier.mlxmd first", out="second")
    stage("methanes.top second")
    stage("second first", out="a")
    assert [files.read_input(run).system.masses[1] for run in ("second", "next", "a")] == [3, 3, 3]


def test_a_replica_hands_on_the_temperature_that_it_ended_at():
    # So close together, they swap at their one attempt.
    stage("first", "--temperatures 300 300.001 --exchange-every 2 --seed 1", out="job")
    assert json.loads(Path("job/completed.json").read_text())["final_temperatures"][0] == 300.001
    assert stage("job/replica-000", out="a")["thermostat"].startswith("300.001 K")
    assert RunFolder("a").read_settings().replicas == 0
    Path("job/replica-000/checkpoint.mlxmd").unlink()
    assert stage("job/replica-000", out="b")["thermostat"].startswith("300.001 K")
    Path("job/completed.json").unlink()
    assert "give --temperature" in refusal("run job/replica-000 --out c --steps 2")


@pytest.mark.parametrize("options", ["", "--new-velocities --integrator verlet"])
def test_branches_are_clones_only_with_the_same_seed(options):
    for out, seed in ("a", ""), ("b", ""), ("c", "--seed 5"), ("d", "--seed 5"):
        stage("first", f"{options} {seed}", out)
    a, b, c, d = (files.read_state(out).velocities for out in "abcd")
    assert abs(c - d).max() < 1e-3 < 0.05 < abs(a - b).max()
