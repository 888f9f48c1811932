"""A trial may jump any distance. It gets new lists, and is no instability."""

import functools
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
import openmm
import pytest

import mlx_md
from lattice import EDGE, SPACING, lattice, on_route, queued_ahead
from mlx_md.dynamics.integrators import langevin_middle
from simulations import on_cpu, peptide, same_state, start

STEPS, TRIALS, ATOMS = 10, 2, 375
GAP = SPACING * np.array([2.5, 1.5, -1.5])  # from a point of the lattice to between others
SHEAR = np.array([[1, 0, 0], [0.4, 1, 0], [0, -0.3, 1]])


class Script:
    """What each trial of each step does. It is data, so all cases share one step function."""

    def __init__(self):
        self.shifts = np.zeros((STEPS, TRIALS, ATOMS, 3))
        self.factors = np.tile(np.eye(3), (STEPS, TRIALS, 1, 1))
        self.accepted = np.zeros((STEPS, TRIALS), bool)

    def shift(self, steps, molecule, by, accepted, trial=0):
        self.shifts[steps, trial, 3 * molecule : 3 * molecule + 3] = by
        self.accepted[steps, trial] = accepted
        return self

    def scale(self, steps, factors, accepted, trial=0):
        self.factors[steps, trial] = factors if np.ndim(factors) else np.diag([factors] * 3)
        self.accepted[steps, trial] = accepted
        return self

    def variables(self):
        seen = {"x": (ATOMS, 3), "box": (3, 3), "energy": ()}
        return vars(self) | {k: np.zeros((STEPS, TRIALS + 1, *shape)) for k, shape in seen.items()}


def trials(state):
    """Follow the script, and note each trial and the outcome."""
    seen = []
    for k in range(TRIALS):
        shifts, factors, accepted = (state.variables[n][state.step][k] for n in vars(Script()))
        trial = mlx_md.scale_box(state.with_positions(state.positions + shifts), factors)
        seen.append((trial.positions, trial.box, trial.potential_energy()))
        state = mlx_md.choose(accepted, trial, state)
    seen.append((state.positions, state.box, state.potential_energy()))
    for name, values in zip(("x", "box", "energy"), zip(*seen, strict=True), strict=True):
        old = state.variables[name]
        now = mx.arange(STEPS).reshape(-1, *[1] * (old.ndim - 1)) == state.step
        state = state.with_variables(**{name: mx.where(now, mx.stack(list(values)), old)})
    return state


def trials_and_step(state):
    return langevin_middle(trials(state))


@dataclass(frozen=True)
class Trials(mlx_md.Move):
    every: int = 1

    def variables(self, system):
        return Script().variables()

    def apply(self, state):
        return trials(state)


def scripted(script, place="step", **options):
    if place == "step":
        integrator = mlx_md.Integrator(trials_and_step, 0.001, 300, variables=script.variables())
        return start(lattice(), integrator, **options)
    simulation = start(lattice(), mlx_md.Langevin(0.001, 300), moves=[Trials()], **options)
    simulation.variables.update(vars(script))
    return simulation


@functools.cache
def judge():
    return start(lattice())


def fresh_energy(positions, box):
    judge().set_positions(positions, box)
    return judge().potential_energy()


def assert_followed(simulation, script):
    """Each trial was where the script says, with the energy of a new simulation there."""
    x, boxes, energies = (simulation.variables[name] for name in ("x", "box", "energy"))
    box, masses = simulation.system.box, simulation.system.masses.reshape(-1, 3, 1)
    assert simulation.step == STEPS
    before = lattice()[1]
    for step in range(STEPS):
        for k in range(TRIALS + 1):
            wanted, wanted_box = before, box
            if k < TRIALS:
                factors, moved = script.factors[step, k], before + script.shifts[step, k]
                moved = np.where(np.isfinite(moved), moved, np.nan)
                centers = (masses * moved.reshape(-1, 3, 3)).sum(1) / masses.sum(1)
                wanted = moved + (centers @ factors - centers).repeat(3, axis=0)
                wanted_box = box @ factors
                if script.accepted[step, k]:
                    before, box = wanted, wanted_box
            if np.isfinite(wanted).all():
                # Each step of dynamics adds a little.
                np.testing.assert_allclose(x[step, k], wanted, atol=0.015)
                np.testing.assert_allclose(boxes[step, k], wanted_box, atol=1e-5)
                expected = fresh_energy(x[step, k], boxes[step, k])
                if expected < 1e6:
                    assert energies[step, k] == pytest.approx(expected, abs=0.1, rel=1e-4)
                    continue
            assert not energies[step, k] < 1e6
        before = x[step, TRIALS]


def swap(first, second):
    positions = lattice()[1].reshape(-1, 3, 3)
    way = positions[second, 0] - positions[first, 0]
    return Script().shift(3, first, way, True).shift(3, second, -way, True)


ALL = slice(None)
SCRIPTS = {
    "now and then": lambda: Script().shift(2, 5, GAP, True).shift(7, 9, GAP, False),
    "at every step": lambda: (
        Script().shift(slice(0, None, 2), 5, GAP, True).shift(slice(1, None, 2), 5, -GAP, True)
    ),
    "two in a step": lambda: (
        Script().shift(ALL, 5, GAP, False).shift(4, 60, GAP, True, 1).shift(6, 7, GAP, True)
    ),
    "box vectors": lambda: Script().shift(ALL, 5, [EDGE, 0, -2 * EDGE], True),
    "swap": lambda: swap(0, 62),
    "scalings rejected": lambda: (
        Script().scale(ALL, 0.8, False).scale(ALL, 1.3, False, 1).scale(5, SHEAR, False, 1)
    ),
    "scalings accepted": lambda: (
        Script().scale(1, 0.8, True).scale(3, 1.3, True).scale(4, 1.3, True).scale(8, 0.8, True)
    ),
    "shears": lambda: (
        Script()
        .scale(ALL, SHEAR, False)
        .scale(ALL, 2 * np.eye(3) - SHEAR, False, 1)
        .scale(4, SHEAR, True)
        .scale(5, 2 * np.eye(3) - SHEAR, True)
        .scale(5, 1, False, 1)
    ),
    "lost positions": lambda: (
        Script().shift(2, 5, np.nan, False).shift(5, 5, GAP, False).shift(5, 8, np.inf, False, 1)
    ),
    "lost boxes": lambda: (
        Script().scale(2, np.nan, False).scale(6, np.nan, False).scale(6, 0.8, True, 1)
    ),
    "overlap": lambda: Script().shift(ALL, 0, lattice()[1][186:189] - lattice()[1][:3], False),
}


@pytest.mark.parametrize("place", ["step", "move"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_trial_has_the_energy_of_a_new_simulation(name, place):
    script = SCRIPTS[name]()
    simulation = queued_ahead(scripted(script, place))
    simulation.run(STEPS)
    assert_followed(simulation, script)


@pytest.mark.parametrize(
    "name",
    [
        "two in a step",
        "shears",
        "lost positions",
        "lost boxes",
    ],
)
def test_trials_on_the_plain_route(name):
    script = SCRIPTS[name]()
    judge()
    with on_route("plain"):
        simulation = scripted(script)
    simulation.run(STEPS)
    assert simulation.route == "plain"
    assert_followed(simulation, script)


@pytest.mark.parametrize(
    ("place", "names"),
    [
        ("step", ["two in a step", "lost positions", "swap"]),
        ("move", ["scalings rejected", "shears", "lost boxes"]),
    ],
)
def test_stacked_replicas_jump_each_in_its_own_way(place, names):
    scripts = [SCRIPTS[name]() for name in names]
    replicas = [scripted(script, place) for script in scripts]
    mlx_md.Ensemble(replicas, stacked=True).run(STEPS)
    for replica, script in zip(replicas, scripts, strict=True):
        assert_followed(replica, script)
        assert replica.statistics()["rebuilds"] == 0, "it has left the stack"


@pytest.mark.parametrize("name", ["scalings rejected", "overlap"])
def test_rejected_trials_leave_no_trace(name):
    tried, left = scripted(SCRIPTS[name](), "move"), start(lattice(), mlx_md.Langevin(0.001, 300))
    tried.run(STEPS)
    left.run(STEPS)
    np.testing.assert_array_equal(tried.box, left.box)
    np.testing.assert_allclose(tried.positions, left.positions, atol=2e-6)
    np.testing.assert_allclose(tried.velocities, left.velocities, atol=1e-3)


@on_cpu
@pytest.mark.parametrize("name", ["two in a step", "scalings accepted"])
def test_batches_and_checkpoints_change_nothing(name, tmp_path):
    whole, first, second = (scripted(SCRIPTS[name]()) for _ in range(3))
    whole.run(STEPS)
    queued_ahead(first).run(5)
    first.save_checkpoint(tmp_path / "half")
    second.load_checkpoint(tmp_path / "half")
    queued_ahead(second).run(STEPS - 5)
    assert same_state(whole, second)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda script: script.shift(6, 5, np.nan, True), "step 7 failed"),
        (lambda script: script.scale(6, np.nan, True), "step 7 failed"),
        (lambda script: script.shift(6, 0, [SPACING, 0, 0], True), "step 7 failed"),
        (lambda script: script.scale(6, 0.2, False), "step 7 .* 0.460 nm wide"),
    ],
    ids=["positions", "box", "overlap", "no room"],
)
def test_a_real_failure_among_jumps_keeps_the_last_sound_step(spoil, message, stacked):
    sound = scripted(SCRIPTS["now and then"]())
    failing = queued_ahead(scripted(spoil(SCRIPTS["now and then"]())))
    replicas = [failing, scripted(Script())] if stacked else [failing]
    with pytest.raises(mlx_md.SimulationError, match=message):
        mlx_md.Ensemble(replicas, stacked=True).run(STEPS)
    sound.run(6)
    assert failing.step == 6
    np.testing.assert_allclose(failing.positions, sound.positions, atol=1e-5)


def step_then_jump(state):
    """Nothing is evaluated after the jump, so it is the next step that finds its lists expired."""
    state, now = langevin_middle(state), state.step % state.variables["every"] == 0
    moved = state.with_positions(state.positions + state.variables["shift"])
    moved = mlx_md.scale_box(moved, state.variables["factor"])
    return mlx_md.choose(now & (state.step >= state.variables["first"]), moved, state)


def jumping_last(made, shift=(0, 0, 0), factor=1.0, first=0, every=1):
    shifts = np.zeros((ATOMS, 3))
    shifts[:3] = shift
    variables = {"shift": shifts, "factor": factor, "first": first, "every": every}
    return start(made, mlx_md.Integrator(step_then_jump, 0.001, 300, variables=variables))


@pytest.mark.parametrize("factor", [np.nan, 0, 0.2])
def test_a_step_that_ends_in_a_useless_box_is_not_kept(factor):
    simulation = queued_ahead(jumping_last(lattice(), factor=factor, first=5))
    with pytest.raises(mlx_md.SimulationError, match=r"step 6 failed.*box"):
        simulation.run(6)
    assert simulation.step == 5
    assert np.isfinite(simulation.potential_energy())


def test_a_molecule_may_go_any_number_of_boxes_away_at_no_cost():
    """Left where it was put, it would soon be too far for float32 to find it in the box."""
    simulation, still = jumping_last(lattice(), [100 * EDGE, 0, 0]), jumping_last(lattice())
    simulation.run(7)
    still.run(7)
    way = simulation.positions - still.positions
    np.testing.assert_allclose(way[:3], [[700 * EDGE, 0, 0]] * 3, atol=2e-3)
    assert simulation.potential_energy() == pytest.approx(still.potential_energy(), abs=0.5)
    assert simulation.statistics()["replays"] == still.statistics()["replays"]


@pytest.mark.parametrize("every", [1, 16])
def test_regular_jumps_are_foreseen_and_spare_the_steps_between(every):
    """The way takes the molecule from gap to gap."""
    system, positions, velocities = lattice()
    positions = positions + GAP * (np.arange(ATOMS) < 3)[:, None]
    simulation = jumping_last((system, positions, 0 * velocities), [2 * SPACING, 0, 0], every=every)
    simulation.friction = 0
    simulation.timestep = 1e-4
    simulation.run(130)
    before = simulation.statistics()
    simulation.run(125)  # between two reviews of the plan
    after = simulation.statistics()
    assert after["replays"] - before["replays"] <= 2
    assert after["rebuilds"] - before["rebuilds"] <= 5 * 125 / every


def test_the_mesh_follows_a_box_that_has_jumped():
    made = lattice(fixed_mesh=False)
    simulation, single = (jumping_last(made, factor=1.3, first=1, every=10) for _ in range(2))
    queued_ahead(simulation).run(11)
    new = mlx_md.Simulation(made[0], mlx_md.Verlet(0.001), simulation.positions, box=simulation.box)
    assert simulation.long_range.grid == new.long_range.grid != single.long_range.grid
    assert simulation.potential_energy() == pytest.approx(new.potential_energy(), abs=0.02)


@on_cpu
def test_the_mesh_changes_at_the_same_step_in_any_batch():
    made = lattice(fixed_mesh=False)
    batched, single = (jumping_last(made, factor=1.3, first=1, every=10) for _ in range(2))
    queued_ahead(batched).run(15)
    single.run(15)
    assert same_state(batched, single)


def test_positions_that_were_kept_in_a_variable_come_back():
    """Meanwhile the whole lattice flies through the box, and is wrapped."""

    def step(state):
        kept = mx.where(state.step == 2, state.positions, state.variables["kept"])
        state = langevin_middle(state.with_variables(kept=kept))
        return mlx_md.choose(state.step == 39, state.with_positions(kept), state)

    system, positions, velocities = lattice()
    integrator = mlx_md.Integrator(step, 0.002, 300, 0, {"kept": np.zeros((ATOMS, 3))})
    simulation = queued_ahead(start((system, positions, None), integrator))
    simulation.run(1)
    simulation.velocities = velocities + np.array([40, 0, -20])
    simulation.run(1)
    early, energy = simulation.positions, simulation.potential_energy()
    simulation.run(37)
    assert np.abs(simulation.positions - early).max() > EDGE
    simulation.run(1)
    np.testing.assert_allclose(simulation.positions, early, atol=5e-6)
    assert simulation.potential_energy() == pytest.approx(energy, abs=0.05)
    simulation.run(2)


def test_a_force_with_a_cutoff_gets_new_pairs_too():
    def soft(positions, box, neighbors):
        return mx.square(mx.maximum(0.5 - neighbors.distances(positions, box), 0)).sum()

    script = SCRIPTS["lost positions"]().shift(1, 5, np.nan, False, 1).scale(7, 0.8, True)
    script.shift(1, 5, GAP, False).shift(3, 9, GAP, True)
    forces = [mlx_md.CustomForce(soft, cutoff=0.5)]
    simulation = queued_ahead(scripted(script, "move", custom_forces=forces))
    simulation.run(STEPS)
    x, boxes, energies = (simulation.variables[name] for name in ("x", "box", "energy"))
    other = start(lattice(), custom_forces=forces)
    for at in (1, 0), (3, 0), (3, 2), (5, 0), (5, 2), (7, 0), (9, 2):
        other.set_positions(x[at], boxes[at])
        assert energies[at] == pytest.approx(other.potential_energy(), abs=0.1, rel=1e-4)


def test_a_force_on_the_host_is_not_shown_lost_positions():
    def picky(positions, box):
        assert mx.isfinite(positions).all().item()
        return 0 * positions.sum()

    script = SCRIPTS["lost positions"]()
    simulation = scripted(script, custom_forces=[mlx_md.CustomForce(picky)])
    simulation.run(STEPS)
    assert_followed(simulation, script)


def hybrid(state):
    """A trajectory that is kept if its energy is near the start's."""
    trial = state.with_velocities(state.velocities * state.variables["boost"])
    for _ in range(4):
        trial = mlx_md.constrain_velocities(mlx_md.kick(mlx_md.drift(trial, 0.25), 0.25))
    sound = trial.kinetic_energy() < 2 * state.kinetic_energy()
    return mlx_md.choose(sound, trial, state)


@pytest.mark.parametrize("constraints", [openmm.app.HBonds, openmm.app.AllBonds])
def test_a_trajectory_that_blows_up_can_be_rejected(constraints):
    integrator = mlx_md.Integrator(hybrid, 0.004, variables={"boost": 1})
    simulation = queued_ahead(start(peptide(constraints=constraints), integrator))
    simulation.run(1)
    before = simulation.positions
    for boost in 30, 1e3, 1e20:
        simulation.variables["boost"] = boost
        simulation.run(2)
        np.testing.assert_allclose(simulation.positions, before, atol=1e-6)
    simulation.variables["boost"] = 1
    simulation.run(2)
    assert np.abs(simulation.positions - before).max() > 0.01
