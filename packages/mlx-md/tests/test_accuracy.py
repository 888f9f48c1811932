"""The forces of the run loop against OpenMM's Reference platform, at the same alpha and mesh."""

import numpy as np
import openmm
import pytest
from scipy.spatial import cKDTree

import cases
import mlx_md
import mlx_neighbor

BONDED = {
    "HarmonicBondForce": "bonds",
    "HarmonicAngleForce": "angles",
    "CustomTorsionForce": "impropers",
    "CMAPTorsionForce": "cmap",
}


def near_the_cutoff(simulation, band=3e-6):
    """Atoms with a partner so near the cutoff that float32 may put it on the other side."""
    box, cutoff = simulation.box, simulation.system.nonbonded.cutoff
    inside = simulation.positions @ np.linalg.inv(box) % 1 @ box
    images = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ box
    tree = cKDTree((inside + images[:, None]).reshape(-1, 3))
    counts = [tree.query_ball_point(inside, cutoff + s * band, return_length=True) for s in (-1, 1)]
    return counts[0] != counts[1]


def errors(source, positions):
    system = mlx_md.from_openmm(source)
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions)
    mesh = simulation.long_range
    energies, forces = cases.reference(source, positions, mesh.alpha, mesh.grid)
    terms = simulation.energy_terms()
    expected = {name: energies.pop(force, 0) for force, name in BONDED.items()}
    expected["torsions"] = sum(energies.pop(f"{k}TorsionForce", 0) for k in ("Periodic", "RB"))
    expected["coulomb_reciprocal"] = energies.pop("reciprocal")
    found = {name: terms.pop(name, 0) for name in expected}
    expected["direct"], found["direct"] = sum(energies.values()), sum(terms.values())
    # The mesh and direct parts each hold the self energy, which cancels and so does not count.
    nonbonded = expected["direct"] + expected["coulomb_reciprocal"]
    scale = abs(nonbonded) + sum(abs(expected[name]) for name in [*BONDED.values(), "torsions"])
    off = [found[name] - expected[name] for name in expected]
    off.append(simulation.potential_energy() - sum(expected.values()))

    difference = np.linalg.norm(simulation.forces() - forces, axis=1)
    clear = ~near_the_cutoff(simulation) if difference.max() > 1 else slice(None)
    relative = np.sqrt((difference**2).sum() / (forces**2).sum())
    return simulation.route, np.abs(off).max() / scale, relative, difference[clear].max()


def assert_accurate(source, positions, route="kernels"):
    used, energy, relative, worst = errors(source, positions)
    print(f"energy {energy:.1e}, RMS force {relative:.1e}, worst atom {worst:.2f}")
    assert used == route
    assert energy < 1e-5
    assert relative < 5e-5
    assert worst < 1


@pytest.mark.parametrize("name", cases.NAMES)
def test_reference_cases(name):
    source, _, positions = cases.load_case(name)
    assert_accurate(source, positions)


@pytest.mark.parametrize("name", ["villin_charmm36", "trpzip_octahedron"])
def test_switched_reference_cases(name):
    source, _, positions = cases.load_case(name, switchDistance=0.75)
    assert_accurate(source, positions)


@pytest.mark.parametrize("route", ["kernels", "plain"])
@pytest.mark.parametrize(
    "build",
    [
        cases.peptide,
        lambda: cases.peptide(("charmm36.xml", "charmm36/water.xml"), switchDistance=0.7),
        lambda: cases.water_box(1.9, "tip5p"),
    ],
    ids=["amber", "charmm", "tip5p"],
)
def test_built_systems(build, route, monkeypatch):
    source, _, positions = build()
    # A box as it is filled has overlaps, with forces at which one ulp is 0.1 kJ/mol/nm.
    relaxed = mlx_md.Simulation(mlx_md.from_openmm(source), mlx_md.Verlet(0.001), positions)
    relaxed.minimize(max_iterations=5)
    if route == "plain":
        monkeypatch.setattr(mlx_md.check, "use_kernels", lambda: False)
    assert_accurate(source, relaxed.positions, route)


def test_molecules_far_away_or_split_by_the_box():
    source, _, positions = cases.peptide()
    system, rng = mlx_md.from_openmm(source), np.random.default_rng(0)
    far = positions + rng.integers(-1000, 1001, (system.atoms, 3))[system.molecules] @ system.box
    split = positions @ np.linalg.inv(system.box) % 1 @ system.box
    here, *others = (
        mlx_md.Simulation(system, mlx_md.Verlet(0.001), x) for x in (positions, far, split)
    )
    np.testing.assert_allclose(others[0].positions, far, atol=1e-9, rtol=0)
    for other in others:
        assert other.potential_energy() == pytest.approx(here.potential_energy(), abs=0.1)
        np.testing.assert_allclose(other.forces(), here.forces(), atol=1, rtol=1e-4)


def ions(count):
    """Charged Lennard-Jones particles on the sites of a lattice, shaken a little."""
    rng, source = np.random.default_rng(count), openmm.System()
    source.setDefaultPeriodicBoxVectors(*2.0 * np.eye(3))
    force = openmm.NonbondedForce()
    force.setNonbondedMethod(force.PME)
    force.setCutoffDistance(0.9)
    for k in range(count):
        source.addParticle(20)
        force.addParticle((-1) ** k, 0.3, 0.5)
    source.addForce(force)
    sites = 0.5 * np.indices((4, 4, 4)).reshape(3, -1).T[:count]
    return source, sites + rng.uniform(-0.08, 0.08, (count, 3))


@pytest.mark.parametrize("count", [2, 31, 32, 33])
def test_a_few_atoms(count):
    assert_accurate(*ions(count))


def test_one_atom_runs():
    source, positions = ions(1)
    simulation = mlx_md.Simulation(
        mlx_md.from_openmm(source), mlx_md.Verlet(0.002), positions, [[1, 0, 0]]
    )
    simulation.run(50)
    np.testing.assert_allclose(simulation.positions - positions, [[0.1, 0, 0]], atol=1e-3)


def test_the_comparison_notices_one_missing_pair(monkeypatch):
    source, positions = ions(33)
    every = mlx_neighbor.Exclusions
    monkeypatch.setattr(mlx_md.simulation, "Exclusions", lambda atoms, _: every(atoms, [[0, 1]]))
    assert errors(source, positions)[3] > 1
