"""The named solvents beside OpenMM's, which are written otherwise."""

import functools

import numpy as np
import pytest
from openmm import app, unit

import cases
import mlx_md
from command_line import refusal, succeed
from mlx_md import _simt
from mlx_md.engine import engine
from random_pair_forces import LIMIT, errors, reference_context

MODELS = ("HCT", "OBC1", "OBC2", "GBn", "GBn2")


@pytest.fixture(scope="module")
def villin(tmp_path_factory):
    """Without its water, and still with its box. It has a sulfur, which GBn2 scales below zero."""
    pdb = app.PDBFile(str(cases.DATA / "test.pdb"))
    model = app.Modeller(pdb.topology, pdb.positions)
    model.delete([each for each in model.topology.residues() if len(each) < 4])
    path = tmp_path_factory.mktemp("implicit") / "villin.pdb"
    app.PDBFile.writeFile(model.topology, model.positions, str(path))
    return path


@functools.cache
def force_field(solvent):
    return app.ForceField("amber99sb.xml", solvent)


def assert_agrees(path, loaded, solvent, **options):
    topology = app.PDBFile(str(path)).topology
    stated = force_field(solvent).createSystem(topology, constraints=app.HBonds, **options)
    simulation = mlx_md.Simulation(loaded.system, mlx_md.Verlet(0.001), loaded.positions)
    found = errors(simulation, reference_context(stated, loaded.positions))
    assert loaded.system.box is None
    assert all(error < LIMIT / 5 for error in found.values()), found


@pytest.mark.parametrize("model", MODELS)
def test_each_model_with_salt_and_a_cutoff(model, villin, plain_route):
    solvent = mlx_md.ImplicitSolvent(model.lower(), salt_molar=0.15)
    loaded = mlx_md.read_input(villin, forcefield="amber99sb.xml", implicit=solvent, cutoff=1.0)
    kappa = 367.434915 * np.sqrt(0.15 / 78.5 / 298.15)  # as OpenMM's guide has it
    options = {"nonbondedMethod": app.CutoffNonPeriodic, "nonbondedCutoff": 1 * unit.nanometer}
    xml = f"implicit/{model.lower()}.xml"
    assert_agrees(villin, loaded, xml, implicitSolventKappa=kappa, **options)


def test_the_kernels_of_gbn2(villin):
    loaded = mlx_md.read_input(villin, forcefield="amber99sb.xml", implicit="GBn2")
    assert_agrees(villin, loaded, "implicit/gbn2.xml")


def test_the_first_pass_joins_the_merged_launch(villin, monkeypatch):
    loaded = mlx_md.read_input(villin, forcefield="amber99sb.xml", implicit="GBn2")
    apart, merged = (
        mlx_md.Simulation(loaded.system, mlx_md.Verlet(0.001), loaded.positions) for _ in range(2)
    )
    monkeypatch.setattr(engine, "is_undecided", lambda *_: False)
    apart.run(3)
    roles, real = [], _simt.merge._launch
    monkeypatch.setattr(engine, "is_undecided", lambda field, _: not field.merges)
    monkeypatch.setattr(_simt.merge, "_launch", lambda each: roles.append(len(each)) or real(each))
    merged.run(3)
    assert set(roles) == {3}
    np.testing.assert_allclose(merged.velocities, apart.velocities, atol=1e-4)


@pytest.mark.parametrize("solvent", ["amber99_obc.xml", "implicit/gbn.xml"])
def test_a_force_field_may_bring_its_solvent(solvent, villin, plain_route):
    loaded = mlx_md.read_input(villin, forcefield=["amber99sb.xml", solvent], cutoff=1.0)
    options = {"nonbondedMethod": app.CutoffNonPeriodic, "nonbondedCutoff": 1 * unit.nanometer}
    assert_agrees(villin, loaded, solvent, **options)


def test_the_command_runs_and_keeps_the_solvent(villin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = f"{villin} --forcefield amber99sb.xml"
    succeed(f"run {source} --implicit gbn2 --steps 4 --out run")
    assert "implicit solvent GBn2" in (tmp_path / "run/header.txt").read_text()
    (force,) = mlx_md.read_input("run").system.forces
    assert force.name == "implicit_solvent"
    for options, message in {
        f"{source} --implicit OBC3": "must be one of HCT",
        f"{source} --salt-molar 0.1": "goes with --implicit",
        f"{source} --implicit HCT --salt-molar -1": "at least 0",
        f"{source} --implicit HCT --electrostatics pme": "takes the place of PME",
        f"{source} --implicit HCT --box-nm 5 5 5": "cannot be given a box",
        f"{source} implicit/hct.xml --implicit HCT": "has an implicit solvent already",
        "run --implicit HCT": "keeps the solvent that it has",
    }.items():
        assert message in refusal(f"energy {options}")


def test_explicit_water_is_refused():
    with pytest.raises(ValueError, match="2761 water molecules"):
        mlx_md.read_input(
            cases.DATA / "test.pdb", forcefield=["amber99sb.xml", "tip3p.xml"], implicit="OBC2"
        )
