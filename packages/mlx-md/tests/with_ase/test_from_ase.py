"""Structures and calculators from ASE, against ASE's own results and integrators."""

import dataclasses

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule, nanotube
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixBondLengths, FixCom, FixedPlane, Hookean
from ase.md.verlet import VelocityVerlet

import mlx_md
from mlx_md.ase import CalculatorForce, to_ase
from mlx_md.engine.tuner import Plan
from simulations import start, water

EV = units.mol / units.kJ


def simulated(atoms, integrator=None, **options):
    loaded = mlx_md.from_ase(atoms)
    made = loaded.system, loaded.positions, loaded.velocities
    return start(made, integrator or mlx_md.Verlet(0.002), **options)


def warm(atoms, calculator=None, *constraints):
    random = np.random.default_rng(0)
    atoms.positions += random.normal(0, 0.04, (len(atoms), 3))
    atoms.calc, atoms.constraints = calculator or EMT(), list(constraints)
    spread = np.sqrt(units.kB * 600 * atoms.get_masses())[:, None]
    atoms.set_momenta(spread * random.normal(size=(len(atoms), 3)))
    return atoms


def turned():
    atoms = bulk("Au") * (2, 1, 1)
    atoms.rotate(70, (1, 2, 3), rotate_cell=True)
    atoms.cell = atoms.cell[[1, 0, 2]]  # left-handed
    atoms.positions += [[-40, 3, 25], [-40, 3, 25] + 3 * atoms.cell[1]]
    return warm(atoms)


def wire():
    atoms = nanotube(3, 0, length=1)
    atoms.cell[:2] = np.eye(3)[:2]  # thinner than the tube
    return warm(atoms, LennardJones(sigma=1.25, epsilon=0.3, rc=3.5, smooth=True))


def adsorbate():
    atoms = fcc111("Cu", (2, 2, 1), vacuum=4) + Atoms("N2", [[0.3, 0.2, 6], [4.4, 0.2, 6.5]])
    return warm(atoms, None, FixBondLengths([(4, 5)]))  # through the cell's face


STRUCTURES = {
    "a cell narrower than the cutoff": turned,
    "one atom": lambda: warm(bulk("Al")),
    "a slab with a fixed layer": lambda: warm(fcc111("Pt", (2, 1, 3)), None, FixAtoms([0, 1])),
    "a wire": wire,
    "a molecule": lambda: warm(molecule("N2"), None, Hookean(0, (0, 0, 2.0), 3.0, 0.1)),
    "a held bond": adsorbate,
    "a held centre": lambda: warm(bulk("Cu", cubic=True), None, FixCom()),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_run_follows_ases_velocity_verlet(name):
    atoms = STRUCTURES[name]()
    given = atoms.copy()
    simulation = simulated(atoms)
    shifts = 10 * simulation.positions - atoms.positions
    assert np.abs(shifts).max() < 1e-5 or name == "a held bond"
    assert simulation.potential_energy() == pytest.approx(
        EV * atoms.get_potential_energy(), abs=2e-3
    )
    simulation.run(25)
    assert atoms == given
    VelocityVerlet(atoms, 2 * units.fs).run(25)
    np.testing.assert_allclose(10 * simulation.positions - shifts, atoms.positions, atol=2e-5)
    velocities = 100 * units.fs * atoms.get_velocities()
    np.testing.assert_allclose(simulation.velocities, velocities, atol=1e-4)
    assert simulation.degrees_of_freedom == atoms.get_number_of_degrees_of_freedom()


def test_atoms_are_not_wrapped_along_an_open_axis():
    atoms = warm(fcc111("Cu", (1, 1, 2), vacuum=1))
    atoms.positions += [30, 0, -30]
    simulation = simulated(atoms)
    simulation.run(10)
    wrapped = simulation.wrapped_positions
    np.testing.assert_allclose(wrapped[:, 2], simulation.positions[:, 2], atol=1e-9)
    assert np.abs(wrapped[:, 0]).max() < 0.5


class Springs(Calculator):
    """Ties each atom to where it starts, computes only what is asked, and records each call."""

    implemented_properties = ("energy", "forces")

    def __init__(self, atoms, offset=0.0):
        super().__init__()
        self.anchors, self.offset, self.calls = atoms.positions.copy(), offset, []

    def calculate(self, atoms, properties, changes):
        super().calculate(atoms, properties, changes)
        self.calls.append((*properties, atoms.positions.copy()))
        moves = atoms.positions - self.anchors
        found = {"energy": self.offset + (moves**2).sum() / 20, "forces": -moves / 10}
        self.results |= {name: found[name] for name in properties}

    def seen(self):
        return np.array([x for name, x in self.calls if name == "forces"])


class Recorder:
    every = 1

    def __init__(self, simulation):
        self.positions, simulation.reporters = [10 * simulation.positions], [self]

    def report(self, simulation):
        self.positions.append(10 * simulation.positions)
        if simulation.step % 7 == 0:
            simulation.potential_energy(), simulation.forces()


@pytest.mark.parametrize("integrator", [mlx_md.Verlet(0.002), mlx_md.Langevin(0.002, 300)])
def test_one_call_for_each_step_through_wrapping_and_reports(integrator):
    atoms = warm(bulk("Cu", cubic=True))
    atoms.set_velocities(50 * atoms.get_velocities())
    atoms.calc = Springs(atoms)
    simulation = simulated(atoms, integrator)
    recorder = Recorder(simulation)
    simulation.run(35)
    assert np.array(simulation.engine.snapshot.images).any()
    np.testing.assert_allclose(atoms.calc.seen(), recorder.positions, atol=1e-5)
    assert len(atoms.calc.calls) == 36 + 5


def test_beside_a_force_field_no_call_is_for_a_step_that_is_run_again():
    simulation, rows = start(water(), mlx_md.Verlet(0.002)), [3, 4, 5, 30]
    simulation.run(1)
    atoms = Atoms("OH2O", 10 * simulation.positions[rows])
    atoms.calc = Springs(atoms)
    simulation.custom_forces = [CalculatorForce(atoms, rows, "springs")]
    recorder, loop = Recorder(simulation), simulation.engine.loop
    for _ in range(3):  # lists that expire in mid-life
        loop.plan, loop._review_at = Plan(0.03, 50), 10**6
        loop.maker.prepare(loop.box, 0.03)
        loop.progress = loop.progress.unlisted()
        simulation.run(8)
    assert simulation.statistics()["replays"] >= 3
    np.testing.assert_allclose(atoms.calc.seen(), np.array(recorder.positions)[:, rows], atol=1e-5)
    moves = 10 * simulation.positions[rows] - atoms.positions
    assert simulation.energy_terms()["springs"] == pytest.approx(EV * (moves**2).sum() / 20, 1e-4)


def test_a_large_energy_keeps_its_digits_and_the_free_energy_is_taken():
    class Smeared(Springs):
        def calculate(self, atoms, properties, changes):
            super().calculate(atoms, ["energy", "forces"], changes)
            self.results["free_energy"] = self.results["energy"] - 0.25

    atoms = molecule("H2O")
    atoms.calc = Smeared(atoms, offset=-2e6 - 0.125)
    assert simulated(atoms).potential_energy() / mlx_md.model.units.EV == pytest.approx(
        -2e6 - 0.375, abs=1e-6
    )


def test_the_pressure_is_that_of_the_calculators_stress():
    atoms = turned()
    stress = atoms.get_stress(voigt=False, include_ideal_gas=True)
    found = simulated(atoms).pressure_tensor()
    np.testing.assert_allclose(found, -stress / units.bar, atol=2)


def test_volume_moves_find_the_lattice_constant_of_a_crystal_and_of_a_sheet():
    def lennard_jones():
        return LennardJones(sigma=2.3, epsilon=0.4, rc=3.4, ro=3.0, smooth=True)

    for atoms, options in (
        (bulk("Cu", a=3.5), {}),
        (fcc111("Cu", (1, 1, 1), a=3.8, vacuum=5), {"semi_isotropic": True, "fixed_axes": "z"}),
    ):
        atoms.calc = lennard_jones()
        barostat = mlx_md.MonteCarloBarostat(0, every=1, **options)
        simulation = simulated(atoms, mlx_md.Langevin(0.002, 1), barostat=barostat)
        simulation.run(60)
        assert np.linalg.norm(simulation.box[0]) == pytest.approx(0.23 * 2 ** (1 / 6), rel=3e-3)
    assert simulation.box[2, 2] == pytest.approx(1.0)
    with pytest.raises(ValueError, match="open axis"):
        simulation.barostat = mlx_md.MonteCarloBarostat()


def test_minimizing_and_checkpoints(tmp_path):
    atoms = STRUCTURES["a slab with a fixed layer"]()
    simulation, twin = simulated(atoms), simulated(atoms)
    simulation.minimize(tolerance=1.0)
    relaxed = to_ase(simulation)
    relaxed.calc = EMT()
    assert np.abs(relaxed.get_forces()).max() < 3e-3 < np.abs(atoms.get_forces()).max()
    np.testing.assert_allclose(relaxed.positions[:2], atoms.positions[:2], atol=1e-6)
    simulation.save_checkpoint(tmp_path / "saved")
    twin.load_checkpoint(tmp_path / "saved")
    for each in simulation, twin:
        each.run(3)
    np.testing.assert_allclose(twin.positions, simulation.positions, atol=1e-7)
    masses = atoms.get_masses()
    atoms.symbols[2] = "Au"
    atoms.set_masses(masses)
    with pytest.raises(ValueError, match="other atoms or elements"):
        simulated(atoms).load_checkpoint(tmp_path / "saved")


def test_a_calculators_error_leaves_the_last_step():
    atoms = warm(bulk("Cu", cubic=True))
    simulation, calculate = simulated(atoms), atoms.calc.calculate
    simulation.run(2)
    atoms.calc.calculate = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        simulation.run(2)
    atoms.calc.calculate = calculate
    simulation.run(2)
    VelocityVerlet(atoms, 2 * units.fs).run(4)
    np.testing.assert_allclose(10 * simulation.positions, atoms.positions, atol=1e-5)


def changed(**attributes):
    atoms = bulk("Cu", cubic=True)
    for name, value in attributes.items():
        setattr(atoms, name, value)
    return atoms


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        ([bulk("Cu")], "one ase.Atoms, not a list"),
        (Atoms(), "no atoms"),
        (changed(constraints=FixedPlane(0, (0, 0, 1))), "FixedPlane is not supported"),
        (changed(constraints=[FixCom(), FixAtoms([0])]), "FixCom .* beside fixed atoms"),
        (changed(constraints=Hookean(0, 1, 1.0, 1.0)), "no calculator"),
        (changed(calc=SinglePointCalculator(bulk("Cu"), energy=0)), "stored results"),
        (changed(cell=[3, 3, 0]), "no vector along each"),
        (changed(cell=[[3, 0, 0], [6, 0, 0], [0, 0, 3]]), "no volume"),
        (changed(positions=np.nan), "positions"),
    ],
)
def test_refusals(atoms, message):
    with pytest.raises(ValueError, match=message):
        mlx_md.from_ase(atoms)


def test_what_a_calculator_cannot_do_is_named():
    atoms = bulk("Cu")
    atoms.calc = Springs(atoms)
    with pytest.raises(ValueError, match="gives no stress"):
        simulated(atoms).pressure()
    with pytest.raises(ValueError, match="has 1 atoms, not 4"):
        simulated(changed(), custom_forces=[CalculatorForce(atoms)])
    with pytest.raises(ValueError, match="have pbc"):
        simulated(changed(pbc=False), custom_forces=[CalculatorForce(atoms, [2])])


def test_an_open_axis_is_refused_for_pairs_that_would_cross_it():
    system = mlx_md.from_ase(changed(pbc=[True, True, False], cell=[30] * 3)).system
    force = mlx_md.CustomNonbondedForce("1/r", cutoff=1.0, periodic=True)
    with pytest.raises(ValueError, match="has an open axis"):
        start((system, np.eye(4, 3), None), custom_forces=[force])
    with pytest.raises(ValueError, match="along all box vectors or along none"):
        dataclasses.replace(water()[0], open_axes=[2])
    for axes in [3], [0, 1, 2]:
        with pytest.raises(ValueError, match="one or two of"):
            dataclasses.replace(system, open_axes=axes)
