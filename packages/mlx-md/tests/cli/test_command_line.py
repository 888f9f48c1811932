"""The commands, as a user gives them."""

import json
import os
import pty
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

import cases
import input_samples as samples
import simulations
from command_line import (
    attempt,
    contents,
    frame_steps,
    header_of,
    launch,
    log_of,
    mdtraj,
    refusal,
    succeed,
    write_water,
)
from mlx_md import files
from mlx_md.cli import COMMANDS, application
from mlx_md.cli.arguments import spread_lists
from mlx_md.cli.run_options import Length, RunOptions
from mlx_md.cli.run_settings import make_settings
from mlx_md.engine.checks import report as check
from mlx_md.jobs import RunFolder
from mlx_md.jobs.reference import with_reference


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_water("water.mlxmd")
    samples.save(".", "gas.pdb", samples.pdb())


def test_energy_agrees_with_openmm_term_by_term():
    system, topology, positions = cases.peptide()
    Path("system.xml").write_text(cases.openmm.XmlSerializer.serialize(system))
    files.write_state("at.xml", positions, None, np.eye(3) * 2.6)
    result = json.loads(succeed("energy system.xml at.xml --json --compare --forces forces.npy"))
    energies, forces = cases.reference(system, positions, **result["pme"])
    scale = sum(map(abs, energies.values()))
    assert result["total"] == pytest.approx(sum(energies.values()), abs=1e-5 * scale)
    assert result["total"] == pytest.approx(sum(result["terms"].values()))
    assert (result["route"], result["atoms"]) == ("kernels", topology.getNumAtoms())
    error = np.linalg.norm(np.load("forces.npy") - forces) / np.linalg.norm(forces)
    assert error < 5e-5

    comparison = result["comparison"]
    assert comparison["total"]["openmm"] == pytest.approx(sum(energies.values()), abs=1e-5)
    assert comparison["relative_rms_force_error"] == pytest.approx(error, rel=0.5)
    assert len(comparison["terms"]) == 7
    for name, row in comparison["terms"].items():
        assert row["mlx_md"] == pytest.approx(row["openmm"], rel=1e-4), name


def test_energy_prints_tables_and_overwrites_nothing():
    assert "coulomb_reciprocal" in succeed("energy water.mlxmd --forces f.npy")
    assert "f.npy: exists already" in refusal("energy water.mlxmd --forces f.npy")
    assert "force error" in succeed("energy gas.pdb --forcefield tip3p.xml --compare")
    assert "needs the original topology" in refusal("energy water.mlxmd --compare")


def test_input_options_reach_the_prepared_system():
    samples.save("my files", "a.psf", samples.psf())
    samples.save("my files", "a.crd", samples.charmm_crd())
    samples.save("my files", "a.rtf", samples.RTF)
    samples.save("my files", "a.prm", samples.PRM)
    succeed(
        "prepare --box-nm 2.1 2.2 2.3 90 90 90 'my files/a.psf' 'my files/a.crd' --out a.mlxmd "
        "--params 'my files/a.rtf' 'my files/a.prm' --cutoff-nm 1 --switch-nm 0.8 "
        "--ewald-tolerance 1e-4 --constraints allbonds"
    )
    system = files.read_input("a.mlxmd").system
    np.testing.assert_allclose(system.box, np.diag([2.1, 2.2, 2.3]), atol=1e-12)
    nonbonded = system.nonbonded
    assert (nonbonded.cutoff, nonbonded.switch, nonbonded.ewald_tolerance) == (1, 0.8, 1e-4)

    samples.save("shared", "water.itp", samples.FORCEFIELD_ITP + samples.WATER_ITP)
    samples.save(".", "b.top", '#include "water.itp"\n' + samples.MOLECULES)
    samples.save(".", "b.gro", samples.gro())
    assert "water.itp" in refusal("prepare b.top b.gro --out b.mlxmd")
    succeed("prepare b.top b.gro --include shared --out b.mlxmd")


def test_list_options_take_the_words_up_to_the_next_option():
    line = "x --forcefield=a b --out c d --box-nm 1 -2 3e0 y --params p"
    expected = "x --forcefield=a --forcefield b --out c d --box-nm 1 --box-nm -2 --box-nm 3e0 y"
    assert spread_lists(line.split()) == [*expected.split(), "--params", "p"]


def test_a_run_says_what_it_does_and_leaves_files_that_others_read():
    out = succeed(
        "run water.mlxmd --out a/b --time-ns 0.0002 --pressure 1 --barostat-every 5 --seed 7 "
        "--report-every 20 --frame-every 25 --log-pressure"
    )
    header = Path("a/b/header.txt").read_text()
    assert out.startswith(header)
    said = header_of(header)
    assert {"device", "cutoff", "Lennard-Jones", "PME", "tail correction"} < said.keys()
    assert [said[name] for name in ("ensemble", "barostat", "seed")] == [
        "NPT",
        "Monte Carlo, isotropic, 1 bar, every 5 steps",
        "7",
    ]
    assert "ns/day  0:00:00 left" in out

    log, state = log_of("a/b"), files.read_state("a/b")
    assert log["step"].tolist() == [20, 40, 60, 80, 100]
    assert np.isfinite(log["pressure_bar"]).all()
    assert abs(log["temperature_k"] - 300).max() < 60
    assert log["volume_nm3"][-1] == pytest.approx(np.linalg.det(state.box))
    energy = json.loads(succeed("energy a/b --json"))["total"]
    assert log["potential_kj_mol"][-1] == pytest.approx(energy, abs=2)

    trajectory = mdtraj.load("a/b/trajectory.xtc", top="a/b/topology.pdb")
    np.testing.assert_allclose(trajectory.time, [0.05, 0.1, 0.15, 0.2], rtol=1e-6)
    np.testing.assert_allclose(trajectory.xyz[-1], state.positions, atol=6e-4)
    np.testing.assert_allclose(trajectory.unitcell_vectors[-1], state.box, atol=1e-5)
    pairs = simulations.water()[0].constraint_pairs.copy()  # MDTraj wants it writable
    assert mdtraj.compute_distances(trajectory, pairs, periodic=False).max() < 0.16
    assert Path(succeed("plot a/b").strip()).read_bytes().startswith(b"\x89PNG")


def test_a_selection_is_saved_with_a_topology_to_match():
    succeed("run water.mlxmd --out a --steps 10 --save 'name O' --trajectory-format dcd")
    trajectory = mdtraj.load("a/trajectory.dcd", top="a/topology.pdb")
    assert trajectory.n_frames == 10
    np.testing.assert_allclose(trajectory.xyz[-1], files.read_state("a").positions[::3], atol=1e-5)
    succeed("run a --out b --steps 1 --frame-every 0")
    assert not list(Path("b").glob("trajectory*"))


@pytest.mark.parametrize("integrator", ["verlet", "rescale", "vrorv"])
def test_integrators(integrator):
    out = succeed(f"run water.mlxmd --out a --steps 40 --integrator {integrator} --new-velocities")
    assert "drawn at 300 K" in out
    log = log_of("a")
    assert abs(log["temperature_k"] - 300).max() < 60
    assert (np.ptp(log["total_kj_mol"]) < 10) == (integrator == "verlet")


def test_stages_follow_each_other():
    succeed("run water.mlxmd --out first --minimize --new-velocities --seed 1")
    assert files.read_state("first").velocities is None
    held = "--restrain 'index 0 to 29' --restraint-k 50000 --friction 50 --seed 1"
    succeed(f"run first --out heat --steps 200 --heat-from 50 {held}")
    log = log_of("heat")
    assert abs(log["temperature_k"] - (50 + 250 * log["step"] / 200)).max() < 50
    out = succeed(f"run heat --out next --steps 500 --restraint-reference heat {held}")
    assert "from the input" in out

    first, heat, last = map(files.read_state, ("first", "heat", "next"))
    start = files.read_input("next/system.mlxmd")
    np.testing.assert_allclose(start.positions, heat.positions, atol=1e-12)
    np.testing.assert_array_equal(start.velocities, heat.velocities)
    reference = files.read_state("next/restraint-reference.xml").positions
    np.testing.assert_allclose((reference - first.positions + 1) % 2, 1, atol=1e-12)
    moved = np.linalg.norm((last.positions - first.positions + 1) % 2 - 1, axis=1)
    assert moved[:30].max() < 0.04 < moved[30:].mean()
    seeds = {RunFolder(name).read_settings().noise_seed for name in ("first", "heat", "next")}
    assert len(seeds) == 3

    Path("system.xml").write_text(cases.openmm.XmlSerializer.serialize(cases.water_box(2.0)[0]))
    succeed("run system.xml next --out again --steps 1 --save 'name O'")
    np.testing.assert_array_equal(
        files.read_input("again/system.mlxmd").velocities, last.velocities
    )


def test_a_reference_moves_with_the_box_as_one_body():
    start = files.read_input("water.mlxmd")
    distances = np.linalg.norm(start.positions[::3] - 1, axis=1)
    held = (3 * np.argsort(distances)[:4, None] + np.arange(3)).ravel()
    files.write_state("old.xml", start.positions, None, start.system.box)
    grown = replace(start, system=replace(start.system, box=1.1 * start.system.box))
    old = start.positions[held]
    new = with_reference(grown, "old.xml", "index " + " ".join(map(str, held)))[1][held]
    np.testing.assert_allclose(new - new[0], old - old[0], atol=1e-12)
    np.testing.assert_allclose(new.mean(axis=0), 1.1 * old.mean(axis=0), atol=0.005)


@given(st.integers(1, 10**12))
def test_default_intervals_give_every_run_rows_and_frames(steps):
    settings = make_settings(RunOptions(), Length(steps))
    assert steps // settings.report_every >= min(steps, 20)
    assert steps // settings.frame_every >= min(steps, 10)
    assert steps < 50_000 or (settings.report_every, settings.frame_every) == (1000, 5000)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("water.mlxmd", "--steps or --time-ns"),
        ("water.mlxmd --steps 1 --time-ns 1", "not both"),
        ("water.mlxmd --steps -1", "--steps must be"),
        ("water.mlxmd --time-ns nan", "--time-ns must be"),
        ("water.mlxmd --steps 1 --temprature 300", "No such option"),
        ("water.mlxmd --steps 1 --timestep-fs 0.002", "--timestep-fs must be"),
        ("water.mlxmd --steps 1 --temperature -5", "--temperature must be"),
        ("water.mlxmd --steps 1 --report-every 0", "--report-every must be"),
        ("water.mlxmd --steps 1 --integrator langevine", "--integrator takes"),
        ("water.mlxmd --steps 1 --integrator verlet --pressure 1", "with a thermostat"),
        ("water.mlxmd --steps 1 --integrator VRV --heat-from 0", "with a thermostat"),
        ("water.mlxmd --steps 1 --semi-isotropic", "needs --pressure"),
        ("water.mlxmd --steps 1 --isotropic", "needs --pressure"),
        ("water.mlxmd --steps 1 --pressure 1 --constant-volume", "not both"),
        ("water.mlxmd --steps 1 --pressure 1 --isotropic --semi-isotropic", "not both"),
        ("water.mlxmd --steps 1 --integrator verlet --temperature 310", "has no effect"),
        ("water.mlxmd --steps 1 --friction 0 --temperature 310", "has no effect"),
        ("water.mlxmd --steps 1 --friction 0 --heat-from 10", "--friction above 0"),
        ("water.mlxmd --steps 0 --heat-from 10", "needs a length"),
        ("water.mlxmd --steps 1 --frame-every 0 --save all", "--save has no effect"),
        ("water.mlxmd --steps 1 --frame-every 0 --trajectory-format xtc", "has no effect"),
        ("water.mlxmd --minimize --temperature 300", "--temperature has no effect"),
        ("water.mlxmd --minimize --timestep-fs 2", "--timestep-fs has no effect"),
        ("water.mlxmd --minimize --frame-every 5", "--frame-every has no effect"),
        ("water.mlxmd --steps 1 --minimize-tolerance 5", "needs --minimize"),
        ("water.mlxmd --minimize --minimize-iterations 0", "must be from 1"),
        ("water.mlxmd --minimize --minimize-tolerance nan", "must be from 0"),
        ("water.mlxmd --steps 1 --restraint-k 0", "needs --restrain"),
        ("water.mlxmd --steps 1 --restrain protein", "matches no atom"),
        ("water.mlxmd --steps 1 --restrain all --restraint-reference gas.pdb", "has 81 atoms"),
        ("water.mlxmd --steps 1 --save watter", "did you mean 'water'"),
        ("water.mlxmd --steps 1 --cutoff-nm 0.8", "is fixed"),
        ("water.mlxmd --steps 1 --box-nm 3 3", "3, 6 or 9 numbers"),
        ("water.mlxmd --steps 1 --ewald-tolerance 1e-9", "float32"),
        ("gas.pdb --steps 1", "needs force-field XML"),
        ("missing.pdb --steps 1", "missing.pdb: No such file"),
        (". --steps 1", "holds no run"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(line, cause):
    result = attempt(f"run {line} --out new/run")
    assert result.status != 0
    assert cause in result.err
    assert result.err.lower().count("error") == 1
    assert not Path("new").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_any_option_given_twice_is_refused(command):
    parameters = get_command(application([command])).commands[command].params
    options = [p for p in parameters if p.opts[0].startswith("--")]
    names = {p.opts[0]: p for p in options if not p.multiple or p.name == "box_nm"}
    assert names
    for name, option in names.items():
        more = " 3" * (option.nargs - 1)
        twice = f"{name} {name}" if option.is_flag else f"{name} 3{more} {name}=3{more}"
        result = attempt(f"{command} {twice}")
        assert (result.status, f"{name} is given twice" in result.err) == (2, True)


def test_a_repeated_list_is_joined():
    out = succeed("run water.mlxmd --out a --steps 1 --temperatures 300 301 --temperatures 302")
    assert header_of(out)["thermostat"].startswith("300, 301, 302 K")


@pytest.mark.skipif(mx.is_available(mx.gpu), reason="there is a GPU")
def test_a_missing_gpu_is_refused():
    assert "finds no GPU" in refusal("run water.mlxmd --out a --steps 1 --device gpu")


def test_nothing_is_overwritten():
    Path("a").mkdir()
    succeed("run water.mlxmd --out a --steps 2")
    before = contents(Path("a"))
    assert "holds a run already" in refusal("run water.mlxmd --out a --steps 2")
    assert contents(Path("a")) == before
    assert "not empty" in refusal("run water.mlxmd --out . --steps 2")
    assert "not a folder" in refusal("run water.mlxmd --out gas.pdb --steps 2")
    assert "exists already" in refusal("prepare water.mlxmd --out gas.pdb")
    assert "no run here" in refusal("resume .")


def test_overlapping_atoms_stop_a_run_by_name():
    start = files.read_input("water.mlxmd")
    start.positions[3:6] = start.positions[:3]
    files.write_prepared("clash.mlxmd", start)
    assert "overlap" in refusal("energy clash.mlxmd")
    error = refusal("run clash.mlxmd --out a --steps 10")
    assert all(words in error for words in ("step 1", "atoms 0", "checkpoint of step 0 is kept"))
    assert not len(log_of("a")["step"])
    assert not Path("a/trajectory.xtc").stat().st_size
    assert "holds no finished run" in refusal("run a --out b --steps 1")


def test_a_box_under_two_cutoffs_leaves_a_state_to_go_on_from():
    line = "gas.pdb --forcefield tip3p.xml"
    error = refusal(f"run {line} --out a --steps 20000 --pressure 2000 --barostat-every 1 --seed 1")
    assert "under twice the cutoff" in error
    assert f"checkpoint of step {files.read_state('a/stopped.xml').step:,} is kept" in error
    assert "start anew from" in refusal("resume a")
    out = succeed(f"run {line} --cutoff-nm 0.7 a/stopped.xml --out b --steps 10")
    assert "pressure 2000 bar" in header_of(out)["kept"]


def test_steps_past_32_bits_are_written_and_resumed():
    first = 2**32 - 16
    succeed(f"run water.mlxmd --out a --first-step {first} --steps 20 --frame-every 8")
    succeed("resume a --steps 32")
    log = log_of("a")
    assert log["step"].tolist() == list(range(first + 1, first + 33))
    np.testing.assert_allclose(log["time_ps"], 0.002 * log["step"], rtol=0, atol=1e-5)
    assert frame_steps("a") == [2**31 - 8, 0, 8, 16]
    assert files.read_state("a").step == first + 32


def test_check_fails_if_a_kernel_does(monkeypatch):
    monkeypatch.setattr(check, "CHECKS", {"mlx-md": lambda: {"a kernel": (0.0, 1e-6)}})
    assert "All kernels agree" in succeed("check")
    monkeypatch.setattr(check, "CHECKS", {"mlx-md": lambda: {"a kernel": (1.0, 1e-6)}})
    result = attempt("check")
    assert (result.status, "FAILED" in result.out) == (1, True)


def test_the_demo_takes_a_new_folder():
    Path("mlx-md-demo").mkdir()
    succeed("demo")
    assert log_of("mlx-md-demo-2")["temperature_k"][-10:].mean() == pytest.approx(300, abs=8)


def test_prepared_systems_run_without_openmm():
    lines = ["run water.mlxmd --out a --steps 2", "resume a --steps 4", "run a --out b --steps 2"]
    script = f"""
import sys
from mlx_md.cli import main
for line in {[shlex.split(line) for line in lines]}:
    assert main(line) == 0
assert not {{"openmm", "matplotlib"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with launch("run water.mlxmd --out a --steps 20", stdout=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        while b"Finished" not in shown and (more := os.read(ours, 1 << 16)):
            shown += more
    os.close(ours)
    assert process.returncode == 0
    assert b"\x1b[" in shown
    assert b"ns/day" in shown


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_has_its_own_name_for_its_value(name):
    """Typer 0.27 would name the option after that, in capitals."""
    for each in get_command(application([name])).commands[name].params:
        assert each.param_type_name != "option" or (each.metavar or "").lower() != each.name
