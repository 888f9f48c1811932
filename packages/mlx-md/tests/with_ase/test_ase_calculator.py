"""Systems as ASE's calculators, and trajectories that ASE reads."""

import copy
import dataclasses

import ase.io
import mlx.core as mx
import numpy as np
import pytest
from ase import units
from ase.build import bulk, fcc111
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_stress
from ase.calculators.lj import LennardJones
from ase.filters import FrechetCellFilter
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS

import mlx_md
from mlx_md.ase import Calculator, XYZReporter, to_ase
from mlx_md.terms import Bonds, OffsetSites
from simulations import start, water

EV = units.mol / units.kJ
SIGMA, EPSILON, CUTOFF = 2.3, 0.4, 6.0


def lennard_jones(positions, box, neighbors, depth):
    """Shifted, as ASE's is, and for each atom."""
    r = mx.minimum(neighbors.distances(positions, box), CUTOFF / 10)
    inside, edge = (SIGMA / 10 / r) ** 6, (SIGMA / CUTOFF) ** 6
    pairs = 2 * EV * depth * (inside * (inside - 1) - edge * (edge - 1))
    return mx.zeros(len(positions)).at[neighbors.i].add(pairs)


def with_ours(atoms, **parameters):
    force = mlx_md.CustomForce(lennard_jones, cutoff=CUTOFF / 10, parameters={"depth": EPSILON})
    atoms = atoms.copy()
    atoms.calc = Calculator(mlx_md.from_ase(atoms).system, [force], **parameters)
    return atoms


@pytest.mark.parametrize("shape", ["crystal", "slab", "cluster"])
def test_energy_forces_and_stress_are_those_of_ases_lennard_jones(shape):
    theirs = bulk("Cu") * (2, 1, 1) if shape == "crystal" else fcc111("Cu", (2, 1, 2), vacuum=0.5)
    theirs.pbc &= shape != "cluster"
    ours, random = with_ours(theirs), np.random.default_rng(0)
    theirs.calc = LennardJones(sigma=SIGMA, epsilon=EPSILON, rc=CUTOFF)
    for _ in range(3):
        strain, moves = (
            np.eye(3) + random.normal(0, 0.03, (3, 3)),
            random.normal(0, 0.05, (len(ours), 3)),
        )
        for atoms in ours, theirs:
            atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
            atoms.positions += moves
        assert ours.get_potential_energy() == pytest.approx(theirs.get_potential_energy(), abs=1e-4)
        np.testing.assert_allclose(ours.get_forces(), theirs.get_forces(), atol=3e-4)
        if shape != "cluster":
            np.testing.assert_allclose(ours.get_stress(), theirs.get_stress(), atol=2e-5)
    ours = copy.deepcopy(ours)
    ours.calc.set(depth=2 * EPSILON)
    assert ours.get_potential_energy() == pytest.approx(2 * theirs.get_potential_energy(), abs=2e-4)
    if shape == "cluster":
        with pytest.raises(PropertyNotImplementedError):
            ours.get_stress()


def test_ase_relaxes_a_cell_with_it():
    atoms = with_ours(bulk("Cu", a=3.6))
    assert BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-3, steps=20)
    atoms.calc = LennardJones(sigma=SIGMA, epsilon=EPSILON, rc=CUTOFF)
    assert np.abs(atoms.get_stress()).max() < 1e-4


def flexible_molecules():
    """Stretched dimers with a virtual site and a frozen atom, and a smooth force between all."""
    random, first = np.random.default_rng(0), 3 * np.arange(8)
    positions = random.uniform(0, 1, (8, 3)).repeat(3, axis=0) + random.normal(0, 0.08, (24, 3))
    system = mlx_md.System(
        masses=[0, 12, 0, *[16, 12, 0] * 7],
        box=[[1, 0, 0], [0.2, 1, 0], [0.1, -0.3, 1]],
        nonbonded=None,
        constraint_pairs=[],
        constraint_lengths=[],
        molecules=np.arange(24) // 3,
        remove_center_of_mass_motion=False,
        bonds=Bonds(np.column_stack([first, first + 1]), [0.12] * 8, [4e4] * 8),
        offset_sites=OffsetSites(
            np.column_stack([first + 2, first, first + 1, first + 1]), [[0.7, 0.0, 0.0]] * 8
        ),
    )

    def soft(x, box, neighbors):
        return 3e3 * (mx.maximum(0.5 - neighbors.distances(x, box), 0) ** 3).sum()

    system = dataclasses.replace(system, forces=[mlx_md.CustomForce(soft, cutoff=0.5)])
    return mlx_md.files.Input(system, positions)


def test_the_stress_has_bonds_and_virtual_sites():
    loaded = flexible_molecules()
    atoms = to_ase(loaded)
    assert (len(atoms), atoms.constraints[0].index.tolist()) == (16, [0])
    atoms.calc, atoms.constraints = Calculator(loaded.system), []
    atoms.wrap()
    expected = calculate_numerical_stress(atoms, 3e-3)
    np.testing.assert_allclose(atoms.get_stress(), expected, atol=1e-3 * np.abs(expected).max())


def test_ases_integrator_follows_ours_for_water_with_pme():
    simulation = start(water(), mlx_md.Verlet(0.001))
    simulation.run(1)
    atoms = to_ase(simulation, constraints=False)
    assert atoms.get_kinetic_energy() * EV == pytest.approx(simulation.kinetic_energy(), rel=1e-3)
    system = dataclasses.replace(
        simulation.system,
        constraint_pairs=[],
        constraint_lengths=[],
        remove_center_of_mass_motion=False,
    )
    free = start((system, simulation.positions, simulation.velocities), mlx_md.Verlet(0.0005))
    atoms.calc = Calculator(simulation.system)
    free.run(4)
    VelocityVerlet(atoms, 0.5 * units.fs).run(4)
    np.testing.assert_allclose(atoms.positions, 10 * free.positions, atol=2e-5)
    held = to_ase(simulation).constraints[0]
    np.testing.assert_allclose(
        held.bondlengths[:6], held.initialize_bond_lengths(to_ase(simulation))[:6], 1e-4
    )


def test_other_atoms_are_refused():
    atoms = with_ours(bulk("Cu", cubic=True))
    with pytest.raises(ValueError, match="there are 8 atoms"):
        atoms.calc.get_forces(atoms * (2, 1, 1))
    with pytest.raises(ValueError, match="atom 0 has the atomic number 79"):
        atoms.calc.get_forces(bulk("Au", cubic=True))
    with pytest.raises(KeyError, match="width"):
        with_ours(atoms, width=1).get_forces()
    atoms.pbc = False
    with pytest.raises(ValueError, match="pbc is"):
        atoms.get_forces()


def test_ase_reads_the_trajectory_of_a_resumed_run(tmp_path):
    atoms, path = fcc111("Cu", (2, 1, 2), vacuum=4), tmp_path / "run.extxyz"
    atoms.calc = LennardJones(sigma=SIGMA, epsilon=EPSILON, rc=CUTOFF)
    atoms.constraints = [ase.constraints.FixAtoms([1])]
    loaded = mlx_md.from_ase(atoms)
    for steps in 5, 3:
        checkpoints = mlx_md.CheckpointReporter(tmp_path / "saved", 3)
        reporters = [XYZReporter(path, 2), checkpoints]
        simulation = start((loaded.system, loaded.positions, None), reporters=reporters)
        checkpoints.resume(simulation)
        simulation.run(steps)
    with pytest.raises(ValueError, match="exists"):
        XYZReporter(path, 2).report(simulation)
    frames = ase.io.read(path, ":")
    assert [frame.info["step"] for frame in frames] == [2, 4, 6]
    last, atoms.positions = frames[-1], 10 * simulation.positions
    assert last.info["time_ps"] == pytest.approx(0.012)
    assert (last.pbc.tolist(), str(last.symbols)) == ([True, True, False], "Cu4")
    np.testing.assert_allclose(last.cell[:], atoms.cell[:], atol=1e-6)
    np.testing.assert_allclose(last.positions, atoms.positions, atol=1e-7)
    np.testing.assert_allclose(last.get_forces(), atoms.get_forces(), atol=1e-4)
    assert last.get_potential_energy() == pytest.approx(atoms.get_potential_energy(), abs=1e-4)
    assert EV * last.get_kinetic_energy() == pytest.approx(simulation.kinetic_energy(), rel=1e-5)
    with pytest.raises(ValueError, match="must end in"):
        XYZReporter(tmp_path / "run.xtc", 2)


def test_a_structure_comes_back_with_its_spins_and_tags():
    atoms = bulk("Fe", cubic=True)
    atoms.set_initial_magnetic_moments([2, -2])
    atoms.set_tags([1, 2])
    atoms.calc = LennardJones()
    again = to_ase(mlx_md.from_ase(atoms))
    assert again.get_initial_magnetic_moments().tolist() == [2, -2]
    assert again.get_tags().tolist() == [1, 2]
