"""Potentials written in MLX, on padded lists of a fixed size."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111
from ase.calculators.morse import MorsePotential
from ase.md.verlet import VelocityVerlet

import mlx_md
import mlx_neighbor
import mlx_pme
from mlx_md import _simt
from mlx_md.ase import to_ase
from mlx_md.engine.pace import Pace
from simulations import gas, on_cpu, same_state, start

EV, CUTOFF = units.mol / units.kJ, 0.5


def morse(positions, box, neighbors):
    """ASE's, with its cutoff function from 0.4 to 0.5 nm, for each atom."""
    r = neighbors.distances(positions, box)
    decay, s = mx.exp(4 * (1 - r / 0.25)), mx.clip((CUTOFF - r) / 0.1, 0, 1)
    pairs = 0.15 * EV * decay * (decay - 2) * s**3 * (6 * s * s - 15 * s + 10)
    return mx.zeros(len(positions)).at[neighbors.i].add(pairs)


def soft(positions, box, neighbors):
    """It reads only the pairs, and so would not notice a list that has failed."""
    d = positions[neighbors.j] - positions[neighbors.i]
    d = d + (neighbors.shifts[:, :, None] * box).sum(axis=1)
    return mx.where(neighbors.mask, mx.maximum(CUTOFF**2 - (d * d).sum(axis=1), 0) ** 2, 0)


def soft_energy(simulation):
    d, edge = simulation.positions[:, None] - simulation.positions, simulation.box[0, 0]
    squares = np.square(d - edge * np.rint(d / edge)).sum(axis=2)[~np.eye(len(d), dtype=bool)]
    return (np.maximum(CUTOFF**2 - squares, 0) ** 2).sum()


def simulated(atoms, energy, integrator=None, velocities=None, **options):
    loaded, force = mlx_md.from_ase(atoms), mlx_md.CustomForce(energy, cutoff=CUTOFF)
    made = loaded.system, loaded.positions, velocities
    return start(made, integrator, custom_forces=[force], **options)


SLAB = fcc111("Cu", (2, 2, 2), vacuum=0.5)  # which would touch its image


@pytest.mark.parametrize(
    ("atoms", "route"),
    [(bulk("Cu") * (2, 1, 1), "kernels"), (SLAB, "kernels"), (SLAB, "plain")],
    indirect=["route"],
)
def test_a_narrow_cell_and_a_slab_follow_ases_integrator(atoms, route):
    simulation = simulated(atoms, morse, mlx_md.Verlet(0.004))
    simulation.set_velocities_to_temperature(2000)
    atoms = to_ase(simulation)
    atoms.calc = MorsePotential(epsilon=0.3, r0=2.5, rho0=4, rcut1=1.6, rcut2=2.0)
    simulation.run(20)
    VelocityVerlet(atoms, 4 * units.fs).run(20)
    assert simulation.statistics()["rebuilds"] > 1
    np.testing.assert_allclose(10 * simulation.positions, atoms.positions, atol=5e-5)


def falling_together(beside_a_force_field):
    """All fly towards one point, so that the pairs grow a hundredfold."""
    system, positions, _ = gas()
    if not beside_a_force_field:
        system = dataclasses.replace(system, nonbonded=None)
    centers = positions[::3].repeat(3, axis=0)
    force = mlx_md.CustomForce(soft, cutoff=CUTOFF)
    return start(
        (system, positions, 8 * (2 - centers)), mlx_md.Verlet(0.002), custom_forces=[force]
    )


class Checked:
    """Compares the energy that the last step has used with the true one."""

    def __init__(self, simulation):
        def step(state):
            state = mlx_md.drift(mlx_md.kick(state))
            return state.with_variables(used=state.potential_energy("custom"))

        self.simulation = simulation
        simulation.integrator = mlx_md.Integrator(step, 0.002, variables={"used": 0.0})

    def run(self, steps):
        self.simulation.run(steps)
        assert self.simulation.variables["used"] == pytest.approx(
            soft_energy(self.simulation), 1e-4
        )


@pytest.mark.parametrize(("beside", "queued"), [(False, True), (True, False)])
def test_a_list_that_overflows_grows_and_later_shrinks(beside, queued):
    simulation, sizes = falling_together(beside), []
    checked, loop = Checked(simulation), simulation.engine.loop
    if queued:
        loop.pace = Pace(chunk=4, batch=20, ahead=4)
    for _ in range(13):
        checked.run(10)
        sizes.append(loop.maker.padded_pairs)
    assert simulation.statistics()["replays"] > 1
    assert not loop.stepper.maker_within.planned  # which would take an overflow for a jump
    assert sizes[-1] < max(sizes) / 3 > sizes[0]


def test_steps_lists_and_volume_moves_read_nothing(monkeypatch):
    barostat = mlx_md.MonteCarloBarostat(every=5)
    simulation = simulated(bulk("Cu", cubic=True) * 2, morse, barostat=barostat)
    simulation.run(65)
    before, reads = simulation.statistics(), []
    with monkeypatch.context() as patch:
        for copy in _simt, mlx_neighbor._simt:
            patch.setattr(copy, "to_host", reads.append)
        patch.setattr(mlx_neighbor._simt, "read_staged", reads.append)
        simulation.engine.loop.plan = simulation.engine.loop.plan._replace(outer_life=2)
        simulation.run(30)
    after = simulation.statistics()
    assert (reads, after["replays"]) == ([], before["replays"])
    assert after["rebuilds"] >= before["rebuilds"] + 5
    if mx.default_device() == mx.cpu:  # where a pair costs far more than its search
        assert after["outer_skin"] < 0.3 * CUTOFF


def test_shares_keep_the_digits_of_a_volume_move():
    """With the energy of its free atom in each share, a float32 total is good to 2 kJ/mol."""

    def step(state):
        trial = mlx_md.scale_box(state, 1.00051)
        return state.with_variables(change=trial.potential_energy_change(state))

    atoms, changes = bulk("Cu", a=3.45, cubic=True) * 4, []
    atoms.rattle(0.05)
    for free_atom in 0, -1e5:
        integrator = mlx_md.Integrator(step, 0.001, variables={"change": 0.0})
        simulation = simulated(atoms, lambda *a, e=free_atom: morse(*a) + e, integrator)
        simulation.run(1)
        changes.append(simulation.variables["change"])
    assert changes[1] == pytest.approx(changes[0], abs=0.25)  # the shares' own rounding is 0.05


@on_cpu
def test_a_checkpoint_keeps_the_size_of_the_list(tmp_path):
    first, second = falling_together(False), falling_together(False)
    first.run(45)
    first.save_checkpoint(tmp_path / "saved")
    second.load_checkpoint(tmp_path / "saved")
    assert second.engine.loop.maker.padded_pairs == first.engine.loop.maker.padded_pairs
    for each in first, second:
        each.run(15)
    assert same_state(first, second)


def test_a_jump_to_more_pairs_than_there_is_room_for():
    def step(state):
        state = state.with_positions(0.7 * state.positions)
        return state.with_variables(used=state.potential_energy())

    atoms = Atoms("Ar60", np.random.default_rng(0).uniform(0, 40, (60, 3)), cell=[40] * 3, pbc=True)
    simulation = simulated(atoms, soft, mlx_md.Integrator(step, 0.001, variables={"used": 0.0}))
    for _ in range(5):
        simulation.run(1)
        assert simulation.variables["used"] == pytest.approx(soft_energy(simulation), rel=1e-4)


def test_stacked_replicas_have_room_for_the_densest():
    loaded, force = (
        mlx_md.from_ase(bulk("Cu", cubic=True)),
        mlx_md.CustomForce(morse, cutoff=CUTOFF),
    )

    def replicas():
        return [
            mlx_md.Simulation(
                loaded.system,
                mlx_md.Langevin(0.002, 300),
                scale * loaded.positions,
                box=scale * loaded.system.box,
                seed=1,
                custom_forces=[force],
            )
            for scale in (1.2, 0.9)
        ]

    stacked, alone = replicas(), replicas()
    ensemble = mlx_md.Ensemble(stacked, stacked=True)
    ensemble.run(12)
    for one, other in zip(stacked, alone, strict=True):
        other.run(12)
        assert one.statistics()["rebuilds"] == 0  # as the stack has made them all
        np.testing.assert_allclose(one.positions, other.positions, atol=1e-6)


def test_a_stack_makes_lists_within_a_step():
    def step(state):
        state = state.with_positions(state.positions * state.variables["factor"])
        return state.with_variables(used=state.potential_energy())

    atoms = Atoms("Ar30", np.random.default_rng(0).uniform(0, 20, (30, 3)), cell=[20] * 3, pbc=True)
    loaded, force = mlx_md.from_ase(atoms), mlx_md.CustomForce(soft, cutoff=CUTOFF)
    replicas = [
        start(
            (loaded.system, loaded.positions, None),
            mlx_md.Integrator(step, 0.001, variables={"used": 0.0, "factor": factor}),
            custom_forces=[force],
        )
        for factor in (0.8, 0.6)
    ]
    mlx_md.Ensemble(replicas, stacked=True).run(3)
    for each in replicas:
        assert each.statistics()["rebuilds"] == 0
        assert each.variables["used"] == pytest.approx(soft_energy(each), rel=1e-4)


def test_mlx_pme_in_a_potential_is_spared_the_positions_after_a_failed_list():
    atoms = bulk("NaCl", "rocksalt", 5.6)
    pme, charges = mlx_pme.PME.from_tolerance(atoms.cell[:] / 10, CUTOFF), mx.array([1.0, -1.0])

    def salt(positions, box, neighbors):
        return soft(positions, box, neighbors).sum() + pme.energy(positions, charges, box)

    simulation = simulated(atoms, salt, mlx_md.Verlet(0.001))
    simulation.run(1)
    loop = simulation.engine.loop
    loop.maker.plan_search(loop.maker.planned._replace(pairs={"custom": 8}))
    loop.progress = loop.progress.unlisted()
    simulation.run(2)
    assert (simulation.step, simulation.statistics()["replays"]) == (3, 1)
