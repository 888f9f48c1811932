"""`mlx-md energy --compare`, and the OpenMM reference behind it."""

import copy
import json
from pathlib import Path

import numpy as np
import openmm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import erf, erfc

import cases
import mlx_md
from command_line import succeed
from mlx_md.cli.openmm_reference import openmm_reference

COULOMB, ALPHA, CUTOFF = 138.935457644, 3.0, 0.9
TILTS = st.sampled_from([-0.5, 0, 0.5]) | st.floats(-0.5, 0.5)
WIDTHS = st.sampled_from([2.5, 3, 4]) | st.floats(2.5, 7)  # in cutoffs


def pair_sums(positions, box, charges, excluded):
    """The Lennard-Jones and direct Coulomb energies of `cases.ions`, over all images in reach."""
    i, j = np.triu_indices(len(positions), 1)
    kept = ~np.isin(i * len(positions) + j, excluded @ [len(positions), 1])
    fractions = (positions[j] - positions[i])[kept] @ np.linalg.inv(box)
    images = np.indices((3, 3, 3)).reshape(3, -1).T[:, None] - 1
    r = np.linalg.norm((fractions - np.rint(fractions) + images) @ box, axis=-1)
    wells = 2 * ((0.3 / r) ** 12 - (0.3 / r) ** 6)
    direct = COULOMB * (charges[i] * charges[j])[kept] * erfc(ALPHA * r) / r
    return wells[r < CUTOFF].sum(), direct[r < CUTOFF].sum()


@settings(max_examples=25)
@given(st.tuples(WIDTHS, WIDTHS, WIDTHS), st.tuples(TILTS, TILTS, TILTS))
@example((3.5, 3.5, 2.5), (0, 0.5, 0.5))  # too thin for OpenMM's search
@example((4, 4, 4), (0, 0, 0))  # with atoms just outside a face
def test_the_reference_finds_every_pair_in_any_box(widths, tilts):
    (a, b, c), rng = CUTOFF * np.array(widths), np.random.default_rng(0)
    box = np.array([[a, 0, 0], [tilts[0] * a, b, 0], [tilts[1] * a, tilts[2] * b, c]])
    order = rng.permutation(216)
    sites = np.indices((6, 6, 6)).reshape(3, -1).T[order]
    positions = np.where(sites, sites + rng.uniform(-0.15, 0.15, sites.shape), -1e-17) / 6 @ box
    system, charges = cases.ions(positions, box), (-1.0) ** np.arange(216)
    excluded = np.sort(order.argsort()[[[1, 2], [6, 11], [7, 187]]])  # two are close across a face
    for i, j in excluded.tolist():
        system.getForce(0).addException(i, j, 0, 1, 0)

    energies = openmm_reference(system, positions, ALPHA, (6, 6, 6)).energies
    found = energies["lennard_jones"], energies["coulomb_direct"]
    assert found == pytest.approx(pair_sums(positions, box, charges, excluded), rel=1e-8)
    r = np.linalg.norm(positions[excluded[:, 0]] - positions[excluded[:, 1]], axis=1)
    correction = -COULOMB * (charges[excluded].prod(axis=1) * erf(ALPHA * r) / r).sum()
    assert energies["exclusion_correction"] == pytest.approx(correction, rel=1e-8)


def test_the_reference_finds_a_pair_across_the_corner_of_a_very_tilted_box():
    box = 4.5 * np.array([[1, 0, 0], [0.5, 1, 0], [0.5, 0, 1]])
    positions = np.array([[-0.1, 4.7, 4.7], [0.05, 4.4, 4.4]])
    energies = openmm_reference(cases.ions(positions, box), positions, ALPHA, (6, 6, 6)).energies
    assert energies["coulomb_direct"] == pytest.approx(-COULOMB * erfc(ALPHA * 0.45) / 0.45)


def test_in_a_cube_the_terms_add_up_to_openmms_own_result():
    system, _, positions = cases.peptide(("amber19/protein.ff19SB.xml", "amber19/opc.xml"))
    energies, forces = openmm_reference(system, positions, ALPHA, (24, 24, 24))
    by_class, expected = cases.reference(system, positions, ALPHA, (24, 24, 24))
    assert sum(energies.values()) == pytest.approx(sum(by_class.values()), rel=1e-10)
    np.testing.assert_allclose(forces, expected, rtol=1e-8, atol=1e-7)


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Compare a peptide in a dodecahedron, after `edit` has changed its OpenMM system."""
    monkeypatch.chdir(tmp_path)
    system, topology, positions = cases.peptide(shape="dodecahedron")

    def run(options="", edit=lambda _: None):
        edit(system)
        Path("system.xml").write_text(openmm.XmlSerializer.serialize(system))
        with open("at.pdb", "w") as stream:
            cases.app.PDBFile.writeFile(topology, 10 * positions, stream)
        return json.loads(succeed(f"energy system.xml at.pdb --json --compare {options}"))

    return run


def assert_agrees(result):
    comparison = result["comparison"]
    assert comparison["relative_rms_force_error"] < 5e-5
    assert comparison["relative_energy_error"] < 1e-5
    for name, row in comparison["terms"].items():
        assert row["mlx_md"] == pytest.approx(row["openmm"], rel=1e-4), name


def test_every_input_option_reaches_the_reference(compare):
    options = "--box-nm 2.7 2.7 2.7 60 60 90 --cutoff-nm 0.8 --switch-nm 0.6"
    usual, changed = compare(), compare(f"{options} --ewald-tolerance 1e-4 --hydrogen-mass 1.5")
    assert_agrees(usual)
    assert_agrees(changed)
    assert changed["pme"]["alpha"] == pytest.approx(np.sqrt(-np.log(2e-4)) / 0.8)
    assert abs(changed["terms"]["lennard_jones"] - usual["terms"]["lennard_jones"]) > 10


def test_force_groups_and_several_forces_of_a_class(compare):
    def edit(system):
        for group, force in enumerate(system.getForces()):
            force.setForceGroup(31 - group)
            if isinstance(force, openmm.NonbondedForce):
                force.setReciprocalSpaceForceGroup(0)
                force.setPMEParameters(3.1, 25, 27, 30)
            elif not isinstance(force, openmm.CMMotionRemover):
                system.addForce(copy.deepcopy(force))

    result = compare(edit=edit)
    assert_agrees(result)
    assert result["pme"] == {"alpha": 3.1, "grid": [25, 27, 30]}


def test_custom_forces_are_terms_of_their_own(compare):
    def edit(system):
        for name in "angles", "pull", "pull":
            force = openmm.CustomCentroidBondForce(2, "k*(x1-y2)^2")
            force.addGlobalParameter("k", 900)
            force.addBond([force.addGroup(range(9)), force.addGroup([20 + system.getNumForces()])])
            force.setName(name)
            system.addForce(force)

    result = compare(edit=edit)
    assert_agrees(result)
    assert result["comparison"]["terms"].keys() > {"angles", "angles 2", "pull", "pull 2"}


def test_a_wrong_force_and_a_wrong_term_still_show(compare, monkeypatch):
    def wrong_forces(simulation):
        return forces(simulation) + 50 * (np.arange(simulation.system.atoms) == 700)[:, None]

    def wrong_terms(simulation):
        return terms(simulation) | {"dispersion_correction": 0.0}

    forces, terms = mlx_md.Simulation.forces, mlx_md.Simulation.energy_terms
    monkeypatch.setattr(mlx_md.Simulation, "forces", wrong_forces)
    monkeypatch.setattr(mlx_md.Simulation, "energy_terms", wrong_terms)
    comparison = compare()["comparison"]
    assert comparison["worst_atom"] == 700
    assert comparison["worst_force_error"] == pytest.approx(50 * 3**0.5, rel=1e-3)
    row = comparison["terms"]["lennard_jones + dispersion_correction"]
    assert row["mlx_md"] - row["openmm"] > 10
