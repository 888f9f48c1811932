"""The command, for files that have no periodic box."""

import json

import numpy as np
import pytest

import cases
import mlx_md
from cases import app, openmm
from command_line import header_of, log_of, mdtraj, refusal, succeed
from mlx_md import files


@pytest.fixture
def droplet(tmp_path, monkeypatch):
    """Four-site water, as `drop.pdb`, and the whole block that it was cut from, as `block.pdb`."""
    monkeypatch.chdir(tmp_path)
    source, topology, positions = cases.water_box(2.0, "tip4pew")
    names = mlx_md.from_openmm(source, topology).topology
    files.write_pdb("block.pdb", names, positions, None)
    oxygens = positions[::4] - positions.mean(axis=0)
    kept = np.flatnonzero((np.linalg.norm(oxygens, axis=1) < 0.6).repeat(4))
    files.write_pdb("drop.pdb", names.subset(kept), positions[kept], None)
    return "drop.pdb --forcefield tip4pew.xml"


def test_a_run_its_files_and_its_next_stage_have_no_box(droplet):
    options = "--steps 20 --report-every 10 --frame-every 10 --trajectory-format dcd"
    header = header_of(succeed(f"run {droplet} --minimize {options} --out one"))
    assert header["box"].startswith("none")
    assert (header["cutoff"], header["electrostatics"]) == ("none", "all pairs")
    succeed("resume one --steps 30")
    log = log_of("one")
    assert np.isfinite(log["total_kj_mol"]).all()
    assert np.isnan([log["volume_nm3"], log["density_g_ml"]]).all()
    trajectory = mdtraj.load("one/trajectory.dcd", top="one/topology.pdb")
    assert trajectory.unitcell_lengths is None
    state = files.read_state("one")
    assert state.box is None
    np.testing.assert_allclose(trajectory.xyz[-1], state.positions, atol=1e-5)
    with open("one/state.xml") as stream:
        assert openmm.XmlSerializer.deserialize(stream.read()).getStepCount() == 30
    succeed("plot one")

    for line in "one", f"{droplet.replace('drop.pdb', 'drop.pdb one')}":
        assert mlx_md.read_input(*line.split()[:2], forcefield=line.split()[3:]).system.box is None
    succeed("run one --steps 10 --frame-every 5 --out two")
    assert mdtraj.load("two/trajectory.xtc", top="two/topology.pdb").unitcell_lengths is None


@pytest.mark.parametrize("cutoff", ["", "--cutoff-nm 0.9"])
def test_energies_agree_with_openmm(droplet, cutoff):
    comparison = json.loads(succeed(f"energy {droplet} {cutoff} --compare --json"))["comparison"]
    assert comparison["relative_rms_force_error"] < 5e-5
    assert comparison["relative_energy_error"] < 1e-5
    if not cutoff:
        pdb = app.PDBFile("drop.pdb")
        source = app.ForceField("tip4pew.xml").createSystem(pdb.topology)
        energies, _ = cases.reference(source, pdb.getPositions(asNumpy=True)._value)
        assert comparison["total"]["mlx_md"] == pytest.approx(sum(energies.values()), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--pressure 1", "barostat needs a periodic box"),
        ("--log-pressure", "no pressure"),
        ("--electrostatics pme", "pme needs a periodic box"),
        ("--tail-correction", "tail correction needs a periodic box"),
        ("--ewald-tolerance 1e-4", "no PME"),
        ("--switch-nm 0.8", "needs a cutoff"),
        ("--electrostatics coulomb --box-nm 3 3 3", "cannot be given a box"),
    ],
)
def test_options_that_need_a_box_are_refused(droplet, options, cause):
    assert cause in refusal(f"run {droplet} {options} --steps 1 --out run")


def test_a_block_of_solvent_has_lost_its_box(droplet):
    assert "its atoms fill one" in refusal("energy block.pdb --forcefield tip4pew.xml")
    block = mlx_md.read_input("block.pdb", forcefield="tip4pew.xml", electrostatics="coulomb")
    assert block.system.box is None
