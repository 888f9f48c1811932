"""Each term and the forces against OpenMM's Reference platform, at the same alpha and mesh."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial import cKDTree

import cases
import mlx_md
import mlx_neighbor
from mlx_md.cli.openmm_reference import openmm_reference
from mlx_md.engine.checks import report


def near_the_cutoff(simulation, band=3e-6):
    """Atoms with a partner so near the cutoff that float32 may put it on the other side."""
    box, cutoff = simulation.box, simulation.system.nonbonded.cutoff
    inside = simulation.positions @ np.linalg.inv(box) % 1 @ box
    images = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ box
    tree = cKDTree((inside + images[:, None]).reshape(-1, 3))
    counts = [tree.query_ball_point(inside, cutoff + s * band, return_length=True) for s in (-1, 1)]
    return counts[0] != counts[1]


class Errors(NamedTuple):
    route: str
    of_total: dict  # each energy's error, over the summed magnitudes of the terms
    of_term: dict  # each energy's error, over its own magnitude
    rms_force: float  # relative
    worst_force: float  # kJ/mol/nm


def errors(source, positions):
    simulation = mlx_md.Simulation(mlx_md.from_openmm(source), mlx_md.Verlet(0.001), positions)
    mesh = simulation.long_range
    expected, forces = openmm_reference(source, positions, mesh.alpha, mesh.grid)
    found = simulation.energy_terms()
    off = {name: abs(found.get(name, 0) - expected.get(name, 0)) for name in found | expected}
    # The mesh and the exclusions each hold the self energy, which cancels and so does not count.
    bonded = [expected[name] for name in ("bonds", "angles", "torsions", "impropers", "cmap")]
    scale = abs(sum(expected.values()) - sum(bonded)) + np.abs(bonded).sum()
    total = abs(simulation.potential_energy() - sum(expected.values()))

    difference = np.linalg.norm(simulation.forces() - forces, axis=1)
    clear = ~near_the_cutoff(simulation) if difference.max() > 1 else slice(None)
    return Errors(
        simulation.route,
        {name: error / scale for name, error in (off | {"total": total}).items()},
        {name: error / max(abs(expected.get(name, 0)), 1) for name, error in off.items()},
        np.linalg.norm(difference) / np.linalg.norm(forces),
        difference[clear].max(),
    )


def assert_accurate(source, positions, route="kernels"):
    found = errors(source, positions)
    energy = max(found.of_total.values())
    print(f"energy {energy:.1e}, RMS force {found.rms_force:.1e}, worst {found.worst_force:.2f}")
    assert found.route == route
    assert {name: error for name, error in found.of_total.items() if not error < 1e-5} == {}
    assert {name: error for name, error in found.of_term.items() if not error < 1e-4} == {}
    assert found.rms_force < 5e-5
    assert found.worst_force < 1


@pytest.mark.parametrize("name", cases.NAMES)
def test_reference_cases(name):
    source, _, positions = cases.load_case(name)
    assert_accurate(source, positions)


@pytest.mark.parametrize("name", ["villin_charmm36", "trpzip_octahedron"])
def test_switched_reference_cases(name):
    source, _, positions = cases.load_case(name, switchDistance=0.75)
    assert_accurate(source, positions)


CHARMM = "charmm36.xml", "charmm36/water.xml"
BUILT = {
    "amber": cases.peptide,
    "charmm": lambda: cases.peptide(CHARMM, switchDistance=0.7),
    "tip5p": lambda: cases.water_box(1.9, "tip5p"),
}
ALSO_BUILT = {
    "villin": cases.villin,
    "amber in a dodecahedron": lambda: cases.peptide(shape="dodecahedron"),
    "charmm in an octahedron": lambda: cases.peptide(CHARMM, "octahedron", switchDistance=0.7),
    "ff19SB with four-site water in a hexagonal dodecahedron": lambda: cases.peptide(
        ("amber19/protein.ff19SB.xml", "amber19/opc.xml"), "hexagonal dodecahedron"
    ),
}


@pytest.mark.parametrize(
    ("name", "route"),
    [*((name, "kernels") for name in BUILT | ALSO_BUILT), *((name, "plain") for name in BUILT)],
)
def test_built_systems(name, route, monkeypatch):
    source, _, positions = (BUILT | ALSO_BUILT)[name]()
    # A box as it is filled has overlaps, with forces at which one ulp is 0.1 kJ/mol/nm.
    relaxed = mlx_md.Simulation(mlx_md.from_openmm(source), mlx_md.Verlet(0.001), positions)
    relaxed.minimize(max_iterations=5)
    if route == "plain":
        monkeypatch.setattr(report, "use_kernels", lambda: False)
    assert_accurate(source, relaxed.positions, route)


@pytest.mark.parametrize("shape", cases.SHAPES)
@pytest.mark.parametrize(("side", "spacing"), [(8, 0.37), (10, 0.41)])
def test_atoms_on_faces_edges_and_cell_borders(shape, side, spacing):
    """A lattice that fits the box, with some sites left empty and each atom in any nearby image."""
    rng, box = np.random.default_rng(side), side * spacing * cases.SHAPES[shape]
    sites = rng.permutation(np.indices((side,) * 3).reshape(3, -1).T)[: side**3 * 4 // 5]
    positions = (sites / side + rng.integers(-1, 2, sites.shape)) @ box
    assert_accurate(cases.ions(positions, box), positions)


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
    sites = 0.5 * np.indices((4, 4, 4)).reshape(3, -1).T[:count]
    positions = sites + np.random.default_rng(count).uniform(-0.08, 0.08, (count, 3))
    return cases.ions(positions, 2.0 * np.eye(3)), positions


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
    report.use_kernels()  # now, as the self-checks have exclusions too
    exclude = mlx_neighbor.Exclusions.__init__
    monkeypatch.setattr(
        mlx_neighbor.Exclusions, "__init__", lambda self, atoms, _: exclude(self, atoms, [[0, 1]])
    )
    assert errors(source, positions).worst_force > 1


def test_the_comparison_notices_errors_that_cancel(monkeypatch):
    def shifted(simulation):
        terms = right(simulation)
        terms["lennard_jones"] += terms.pop("dispersion_correction")
        return terms

    right = mlx_md.Simulation.energy_terms
    monkeypatch.setattr(mlx_md.Simulation, "energy_terms", shifted)
    with pytest.raises(AssertionError, match="dispersion_correction"):
        assert_accurate(*ions(33))
