"""Systems written by hand, hydrogen mass repartitioning, and tiling."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cases
from cases import app, openmm
from force_field_helpers import ALPHA, energies_by_kind
from mlx_md import terms
from mlx_md.dispersion import dispersion_coefficient
from mlx_md.files.from_openmm import from_openmm
from mlx_md.forces.bonded.force import Bonded
from mlx_md.system import MixedLennardJones, Nonbonded, System, TabulatedLennardJones
from mlx_md.system.hydrogen_mass import repartition_hydrogen_mass
from mlx_md.system.sites import place_sites

REPLICATE = Path(__file__).parents[4] / "tools" / "replicate.py"


def nonbonded(**changes):
    lj = MixedLennardJones([0.3] * 5, [0.1] * 5)
    fields = {"charges": [0] * 5, "lennard_jones": lj, "exclusions": [], "cutoff": 0.9}
    return Nonbonded(**fields | changes)


def methane(**changes):
    fields = {
        "masses": [12.011] + [1.008] * 4,
        "box": [3, 3, 3],
        "nonbonded": nonbonded(),
        "constraint_pairs": [[0, h] for h in range(1, 5)],
        "constraint_lengths": [0.109] * 4,
        "molecules": [0] * 5,
        "remove_center_of_mass_motion": False,
    }
    return System(**fields | changes)


def test_a_system_written_with_lists():
    system = methane(bonds=terms.Bonds([[1, 2]], [0.2], [100]))
    assert (system.masses.dtype, system.bonds.atoms.dtype) == (np.float64, np.int32)
    assert (system.box.shape, system.nonbonded.exclusions.shape) == ((3, 3), (0, 2))
    energies = energies_by_kind(Bonded(system, ALPHA, True), np.outer(np.arange(5), [0.3, 0, 0]))
    assert energies == pytest.approx({"bonds": 0.5})


SITE = terms.OffsetSites([[4, 0, 1, 2]], [[0.1, 0.1, 0]])
FAULTS = {
    r"masses must have the shape \(5,\)": lambda: methane(masses=[1] * 4),
    r"masses\[2\] must be at least 0": lambda: methane(masses=[1, 1, -1, 1, 1]),
    "masses must hold plain numbers": lambda: methane(masses=["1"] * 5),
    r"box\[1, 1\] must be finite": lambda: methane(box=[3, np.nan, 3]),
    "no volume": lambda: methane(box=[[1, 0, 0], [0, 1, 0], [1, 1, 0]]),
    r"constraint_pairs\[0, 1\].*0 to 4, not 5": lambda: methane(constraint_pairs=[[0, 5]]),
    r"Bonds.atoms\[0, 0\].*not -1": lambda: terms.Bonds([[-1, 2]], [1], [1]),
    r"Bonds.atoms\[0, 1\].*not 1.5": lambda: terms.Bonds([[0, 1.5]], [1], [1]),
    r"Angles.atoms\[0, 2\].*not 5": lambda: methane(angles=terms.Angles([[0, 1, 5]], [1], [1])),
    r"Bonds.k must have the shape \(1,\)": lambda: terms.Bonds([[0, 1]], [1]),
    "Cmaps.map": lambda: terms.Cmaps([[0] * 8], [1], (np.zeros((4, 4)),)),
    "square grid": lambda: terms.Cmaps([[0] * 8], [0], (np.zeros((4, 5)),)),
    r"\[0, 4\] in constraints span two molecules": lambda: methane(molecules=[0, 0, 0, 0, 1]),
    "numbered from zero": lambda: methane(molecules=[1] * 5),
    r"\[1, 2\] is listed twice": lambda: nonbonded(exclusions=[[1, 2], [2, 1]]),
    "excluded from itself": lambda: nonbonded(exclusions=[[1, 1]]),
    "cutoff must be positive": lambda: nonbonded(cutoff=np.nan),
    "switching must start below": lambda: nonbonded(switch=0.9),
    "both the PME alpha and the grid": lambda: nonbonded(alpha=3.0),
    "c6 must be symmetric": lambda: TabulatedLennardJones([0], np.eye(2), [[1, 2], [3, 4]]),
    r"types\[0\]": lambda: TabulatedLennardJones([2], np.eye(2), np.eye(2)),
    "angles must be Angles, not CosineAngles": lambda: methane(angles=terms.CosineAngles()),
    "site 4 has a mass": lambda: methane(offset_sites=SITE),
    "site 4 is constrained": lambda: methane(offset_sites=SITE, masses=[1, 1, 1, 1, 0]),
    "sum to 1, 0 and 0": lambda: terms.FrameSites([[4, 0, 1, 2]], [np.eye(3)], [[0, 0, 1]]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(ValueError, match=message):
        FAULTS[message]()


def openmm_masses(system):
    return [system.getParticleMass(atom)._value for atom in range(system.getNumParticles())]


@pytest.mark.parametrize("named", [True, False], ids=["elements", "no topology"])
@pytest.mark.parametrize(
    "options",
    [{}, {"constraints": None}, {"rigidWater": False}, {"constraints": app.HAngles}],
    ids=["HBonds", "rigid water only", "flexible water", "HAngles"],
)
def test_hydrogen_mass_equals_openmm(options, named):
    source, topology, _ = cases.peptide(**options)
    system = from_openmm(source, topology if named else None)
    expected = openmm_masses(cases.peptide(**options, hydrogenMass=4 * openmm.unit.amu)[0])
    once = repartition_hydrogen_mass(system, 4)
    np.testing.assert_allclose(once.masses, expected, rtol=1e-12)
    assert once.masses.sum() == pytest.approx(system.masses.sum(), rel=1e-12)
    np.testing.assert_array_equal(repartition_hydrogen_mass(once, 4).masses, once.masses)


@pytest.mark.parametrize("name", ["ala3_charmm36", "opc_water", "peptide_ff14ipq"])
def test_hydrogen_mass_of_reference_cases(name):
    source, topology, _ = cases.load_case(name)
    expected = openmm_masses(cases.load_case(name, hydrogenMass=3 * openmm.unit.amu)[0])
    system = from_openmm(source, topology)
    for given in (system, replace(system, topology=None)):
        np.testing.assert_allclose(repartition_hydrogen_mass(given, 3).masses, expected, rtol=1e-12)


def test_hydrogens_held_by_gromacs_constraints_are_repartitioned():
    """OpenMM leaves these as they are, because its topology has no bond for them."""
    system = from_openmm(*cases.load_case("ionic_liquid")[:2])
    masses = repartition_hydrogen_mass(system, 3).masses
    assert set(masses[system.topology.atomic_numbers == 1]) == {3}
    before, after = (np.bincount(system.molecules, m) for m in (system.masses, masses))
    np.testing.assert_allclose(after, before, rtol=1e-12)


def test_hydrogen_mass_leaves_frozen_atoms_frozen():
    for masses in ([0, 1, 1, 1, 1], [12, 0, 0, 0, 0]):
        assert repartition_hydrogen_mass(methane(masses=masses), 3).masses.tolist() == masses


@pytest.mark.parametrize(
    ("mass", "message"), [(4, "leave atom 0 with 0.043"), (0, "positive"), (np.nan, "positive")]
)
def test_impossible_hydrogen_masses(mass, message):
    with pytest.raises(ValueError, match=message):
        repartition_hydrogen_mass(methane(), mass)


@pytest.mark.skipif(not REPLICATE.exists(), reason="the repository's tools are not here")
def test_tiling():
    source, topology, positions = cases.peptide(["amber19/protein.ff19SB.xml", "amber19/opc.xml"])
    small = from_openmm(source, topology)
    large, tiled = runpy.run_path(str(REPLICATE))["replicate"](small, positions, (1, 2, 3))
    np.testing.assert_allclose(large.box, np.diag([2.6, 5.2, 7.8]))
    np.testing.assert_allclose(tiled[-small.atoms :], positions + np.array([0, 2.6, 5.2]))
    np.testing.assert_allclose(place_sites(large, tiled), tiled, atol=1e-7)
    assert large.molecules.max() + 1 == 6 * (small.molecules.max() + 1)
    assert large.topology.to_openmm().getNumResidues() == 6 * topology.getNumResidues()
    lj = large.nonbonded.lennard_jones
    assert large.nonbonded.dispersion == pytest.approx(dispersion_coefficient(lj, 0.9, None))
    one = energies_by_kind(Bonded(small, ALPHA, True), positions)
    assert "cmap" in one
    six = energies_by_kind(Bonded(large, ALPHA, True), tiled)
    assert six == pytest.approx({name: 6 * energy for name, energy in one.items()}, rel=1e-6)
