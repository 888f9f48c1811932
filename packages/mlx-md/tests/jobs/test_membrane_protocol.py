"""A protocol in CHARMM-GUI's form, from its own mdp files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mlx_md
from command_line import assert_same_run, header_of, log_of, refusal, succeed
from membrane import CONSTANTS, LIPID_ATOMS, LIPIDS, SOLUTE_ATOMS, STAGES, write_membrane
from mlx_md import files
from mlx_md.selection import select

HEADS = SOLUTE_ATOMS + LIPID_ATOMS * np.arange(LIPIDS)
REFERENCE = "--restraint-reference step5_input.gro"


@pytest.fixture(scope="module")
def protocol(tmp_path_factory):
    """Only the first stage is given the index file."""
    folder = tmp_path_factory.mktemp("protocol")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_membrane()
        last = "step5_input.gro --index index.ndx"
        for n, stage in enumerate(STAGES):
            succeed(f"run topol.top {last} --mdp {stage}.mdp {REFERENCE} --out {n} --seed 1")
            last = n
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(protocol, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(protocol, tmp_path / "work"))


def header(folder):
    return header_of(Path(folder, "header.txt").read_text())


def restraint_energies(start):
    terms = mlx_md.Simulation(start.system, mlx_md.Verlet(0.001), start.positions).energy_terms()
    return terms.get("restraints", 0), terms.get("dihedral_restraints", 0)


def by_formula(start, reference, constants):
    backbone, side_chain, head, dihedral = constants
    x, lengths = start.positions, np.diag(start.system.box)
    d = x - reference
    d -= lengths * np.round(d / lengths)
    positional = (
        backbone * d[0] @ d[0] + side_chain * d[2] @ d[2] + head * d[HEADS, 2] @ d[HEADS, 2]
    )
    a, b, c = (x[HEADS + n + 1] - x[HEADS + n] for n in range(3))
    sine = np.linalg.norm(b, axis=1) * (a * np.cross(b, c)).sum(axis=1)
    angles = np.degrees(np.arctan2(sine, (np.cross(a, b) * np.cross(b, c)).sum(axis=1)))
    beyond = np.maximum(abs((angles - 170 + 180) % 360 - 180) - 2.5, 0)
    return positional / 2, dihedral * (np.radians(beyond) ** 2).sum() / 2


@pytest.mark.parametrize("stage", [2, 3])
def test_a_stage_has_its_own_constants_and_the_first_reference(stage):
    start = files.read_input(f"{stage}/system.mlxmd")
    reference = files.read_input("topol.top", "step5_input.gro").positions
    expected = by_formula(start, reference, CONSTANTS[stage])
    assert min(expected) > 0.1
    assert restraint_energies(start) == pytest.approx(expected, rel=1e-3)


def test_each_stage_does_what_its_file_says():
    assert "to a largest force of 1000 " in header("0")["minimization"]
    assert header("1")["velocities"] == "drawn at 303.15 K"
    for n in range(1, 8):
        said, log = header(str(n)), log_of(n)
        assert (
            said["Lennard-Jones"]
            == f"force switch from 1 nm (GROMACS's), as {STAGES[n]}.mdp states"
        )
        assert said["thermostat"] == "303.15 K, friction 1/ps, every 25 steps"
        assert said["barostat"].startswith("Monte Carlo, semi-isotropic" if n > 2 else "none")
        assert (said["velocities"] == "from the input") == (n > 1)
        assert (said["restraints"] == "none") == (n == 7)
        assert log["step"].tolist() == [5, 10, 15, 20, 25, 30]
        assert log["time_ps"][-1] == pytest.approx(0.03 if n < 4 else 0.06)
    text = Path("7/header.txt").read_text()
    for key in "pcoupl = C-rescale", "tc_grps = SOLU MEMB SOLV", "comm_grps = SOLU_MEMB SOLV":
        assert f"{key}: " in text


def test_emtol_bounds_the_force_on_each_atom():
    Path("flexible.mdp").write_text(
        "define = -DFLEXIBLE\nintegrator = cg\nemtol = 300\nnsteps = -1"
    )
    assert ": converged" in succeed("run topol.top 0 --mdp flexible.mdp --out minimum")
    end = files.read_input("minimum")
    forces = mlx_md.Simulation(end.system, mlx_md.Verlet(0.001), end.positions).forces()
    assert np.linalg.norm(forces, axis=1).max() < 301
    assert "in 3 iterations" in succeed("run topol.top 0 --mdp flexible.mdp --steps 3 --out few")


def test_index_groups_stay_with_the_runs():
    topology = files.read_input("7").system.topology
    lipids = np.arange(SOLUTE_ATOMS, SOLUTE_ATOMS + LIPIDS * LIPID_ATOMS)
    np.testing.assert_array_equal(select(topology, "MEMB"), lipids)
    np.testing.assert_array_equal(select(topology, "group memb and name C1"), HEADS)
    said = header_of(succeed("run 7 --steps 2 --save SOLU_MEMB --restrain 'group SOLU' --out next"))
    assert said["trajectory"].startswith("195 atoms")
    assert said["restraints"].startswith("3 atoms")


def test_production_follows_from_the_folder_alone():
    succeed(f"run 6 --mdp {STAGES[7]}.mdp --out alone --seed 1")
    assert header("alone") == header("7")
    assert_same_run(Path("alone"), Path("7"))


@pytest.mark.parametrize("source", ["5", "5/checkpoint.mlxmd", "topol.top 5"])
def test_restraints_end_with_their_stage(source):
    assert header_of(succeed(f"run {source} --steps 2 --out next"))["restraints"] == "none"
    assert not files.read_input("next/system.mlxmd").system.restraints


def test_the_folder_alone_serves_for_the_same_macros_and_no_others():
    succeed(f"run 2 --mdp {STAGES[2]}.mdp --restraint-reference 2 --steps 2 --out again")
    start = files.read_input("again/system.mlxmd")
    reference = files.read_input("topol.top", "step5_input.gro").positions
    assert restraint_energies(start) == pytest.approx(
        by_formula(start, reference, CONSTANTS[2]), rel=1e-3
    )
    message = refusal(f"run 2 --mdp {STAGES[3]}.mdp --out other")
    assert "POSRES_FC_BB=1000.0" in message
    assert "give the topology first" in message
    assert not Path("other").exists()


def test_macros_that_change_more_than_restraints_need_the_topology():
    succeed("run topol.top 0 --define FLEXIBLE --minimize --minimize-iterations 1 --out flexible")
    assert "built with FLEXIBLE; give the topology" in refusal(
        f"run flexible --mdp {STAGES[7]}.mdp --out next"
    )


def test_restraints_outside_any_macro_last():
    solute = Path("toppar/PROA.itp")
    solute.write_text(solute.read_text().replace("#ifdef NOE", "#ifndef NOE"))
    succeed("run topol.top 1 --define DIHRES --define DIHRES_FC=10 --steps 0 --out both")
    kinds = [type(each) for each in files.read_input("both").system.restraints]
    assert kinds == [mlx_md.DistanceRestraints]


def test_a_stopped_stage_resumes_with_its_restraints():
    succeed(f"run topol.top 3 --mdp {STAGES[4]}.mdp {REFERENCE} --steps 10 --out part --seed 1")
    shutil.rmtree("toppar")
    assert "dihedrals, k = 200" in succeed("resume part --steps 30")
    assert_same_run(Path("part"), Path("4"))


def test_a_stage_from_python_is_that_of_the_command():
    start = mlx_md.read_input("topol.top", "3", mdp=f"{STAGES[4]}.mdp")
    stage = mlx_md.Stage(start, restraint_reference="step5_input.gro", seed=1)
    said = header("4")
    assert header_of(stage.header) | {"seed": said["seed"]} == said
    terms = stage.simulation.energy_terms()
    expected = restraint_energies(files.read_input("4/system.mlxmd"))
    assert (terms["restraints"], terms["dihedral_restraints"]) == pytest.approx(expected, rel=1e-4)
    stage.run()
    assert stage.simulation.step == stage.steps == 30
