"""Forces that are written outside the package, against float64 and closed forms."""

import dataclasses
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from mlx_md import Contribution, Term, drift, kick
from mlx_md.engine import tuner
from mlx_md.engine.checks import steps
from simulations import on_cpu, same_state, start
from springs import ATOMS, EDGE, KT, MASS, Springs, Trap, ideal_gas, outer_sum

BAR = 0.0602214076  # in kJ/mol/nm^3


@dataclass(frozen=True)
class Made:
    """A force from a function, with any other attributes of a `Force`."""

    evaluate: object
    attributes: dict = dataclasses.field(default_factory=dict)

    def build(self, setup):
        members = {"name": "made", "evaluate": staticmethod(self.evaluate), **self.attributes}
        return type("MadeForce", (mlx_md.Force,), members)()


def spring_energy(x, k=50.0, length=1.0):
    return k * ((np.linalg.norm(np.subtract(*np.split(x, 2)), axis=1) - length) ** 2).sum() / 2


def slopes(function, at, step=1e-6):
    """By central differences in float64."""
    moves = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([function(at + e) - function(at - e) for e in moves], at.shape) / (2 * step)


def virial_of(energy, x, box):
    return -slopes(lambda strain: energy(x + x @ strain, box + box @ strain), np.zeros((3, 3)))


def measured_virial(simulation):
    simulation.velocities = np.zeros((ATOMS, 3))
    return simulation.pressure_tensor() * BAR * simulation.volume()


def host_springs(at, wanted):
    mx.eval(at.positions)
    x = np.array(at.positions, np.float64)
    assert np.isfinite(x).all()
    d = np.subtract(*np.split(x, 2))
    pull = -50 * d * (1 - 1 / np.linalg.norm(d, axis=1, keepdims=True))
    return Contribution(np.vstack([pull, -pull]), spring_energy(x), outer_sum(d, pull))


HOST = Made(host_springs, {"name": "springs", "on_host": True, "conserves_momentum": True})


@pytest.fixture(params=["in the system", "custom", "on the host"])
def with_springs(request):
    own = {"in the system": [], "custom": [Springs()], "on the host": [HOST]}[request.param]
    made = ideal_gas() if own else ideal_gas(Springs())
    return lambda *args, **options: start(made, *args, custom_forces=own, **options)


def test_dynamics_follows_velocity_verlet_in_float64(with_springs):
    simulation, (_, x, v) = with_springs(mlx_md.Verlet(0.01)), ideal_gas()
    assert simulation.degrees_of_freedom == 3 * ATOMS - 3
    simulation.run(50)
    force = -slopes(spring_energy, x)
    for _ in range(50):
        x = x + 0.01 * (v := v + 0.005 * force / MASS)
        v = v + 0.005 * (force := -slopes(spring_energy, x)) / MASS
    np.testing.assert_allclose(simulation.positions, x, atol=1e-5)
    np.testing.assert_allclose(simulation.forces(), force, atol=1e-3)
    assert simulation.energy_terms()["springs"] == pytest.approx(spring_energy(x), rel=1e-5)


def test_minimization_brings_springs_to_their_length(with_springs):
    simulation = with_springs()
    assert simulation.minimize(tolerance=0.01).converged
    lengths = np.linalg.norm(np.subtract(*np.split(simulation.positions, 2)), axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-3)


def test_the_pressure_has_its_virial(with_springs):
    simulation = with_springs()
    expected = virial_of(lambda x, box: spring_energy(x), simulation.positions, simulation.box)
    np.testing.assert_allclose(measured_virial(simulation), expected, atol=2e-3)


@on_cpu
def test_a_run_resumes_bit_for_bit(with_springs, tmp_path):
    first, second = (with_springs(barostat=mlx_md.MonteCarloBarostat(20, 3)) for _ in range(2))
    if "k" in first.parameters:
        first.parameters["k"] = 80
    first.run(17)
    first.save_checkpoint(tmp_path / "checkpoint")
    second.load_checkpoint(tmp_path / "checkpoint")
    for simulation in first, second:
        simulation.run(20)
    assert same_state(first, second)
    assert first.volume() != EDGE**3


def test_volume_moves_feel_it():
    """With no velocity or thermostat only the box moves, and V has the weight V^N exp(-H / kT)."""
    _, x, _ = ideal_gas()
    still = mlx_md.Integrator(lambda state: state, 0.002, 300)
    simulation = start(
        ideal_gas(Springs(500, 1.9)), still, barostat=mlx_md.MonteCarloBarostat(30, every=1)
    )
    simulation.run(150)
    volumes = [simulation.run(5) or simulation.volume() for _ in range(120)]
    grid = np.linspace(5, 80, 2000)
    energies = np.array([spring_energy(x * np.cbrt(v) / EDGE, 500, 1.9) for v in grid])
    logs = ATOMS * np.log(grid) - (energies + 30 * BAR * grid) / KT
    expected = np.average(grid, weights=np.exp(logs - logs.max()))
    assert abs(expected / ((ATOMS + 1) * KT / (30 * BAR)) - 1) > 0.15  # from the ideal gas
    assert np.mean(volumes) == pytest.approx(expected, rel=0.04)


def test_energy_derivatives():
    simulation = start(ideal_gas(Springs()))
    expected = slopes(lambda p: spring_energy(simulation.positions, *p), np.array([50.0, 1.0]))
    found = [simulation.energy_derivative(name) for name in ("k", "length")]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    simulation.custom_forces = [Trap()]
    with pytest.raises(ValueError, match="'trap' gave no derivative by 'centers'"):
        simulation.energy_derivative("centers")


def test_a_trap_holds_atoms_that_cross_the_box_many_times():
    system, x, v = ideal_gas()
    simulation = start((system, x, 20 * v), mlx_md.Verlet(0.005), custom_forces=[Trap()])
    assert simulation.degrees_of_freedom == 3 * ATOMS  # as the trap pushes the centre of mass
    for time in 1.5, 3.0, 4.5:  # the angular frequency is 1/ps
        simulation.run(300)
        np.testing.assert_allclose(simulation.positions, x + 20 * v * np.sin(time), atol=3e-4)
    moved = simulation.positions - x
    assert np.abs(moved).max() > 3 * EDGE
    assert simulation.potential_energy() == pytest.approx(10 * (moved**2).sum(), rel=1e-5)


def overlaps(at, wanted):
    """(2 - r)^2 for each pair within 2 nm, which is over half of the box."""
    d = at.neighbors.vectors(at.positions, at.box)
    r = mx.sqrt((d * d).sum(axis=1))
    overlap = mx.maximum(2 - r, 0)
    push = (2 * overlap / r)[:, None] * d
    forces = mx.zeros((ATOMS, 3)).at[at.neighbors.j].add(push)
    return Contribution(forces, overlap**2 / 2, outer_sum(d, push) / 2)


def overlap_energy(x, box):
    d = x[:, None] - x
    images = np.stack(np.meshgrid(*[[-1, 0, 1]] * 3), axis=-1).reshape(-1, 1, 1, 3)
    r = np.linalg.norm(d + (images - np.rint(d @ np.linalg.inv(box))) @ box, axis=-1)
    return (np.maximum(2 - r[r > 0], 0) ** 2).sum() / 2


def test_a_force_with_a_cutoff_gets_every_pair():
    barostat, force = mlx_md.MonteCarloBarostat(200, every=2), Made(overlaps, {"cutoff": 2.0})
    stored = mlx_md.Integrator(
        lambda s: drift(kick(s.with_variables(energy=s.potential_energy()))),
        0.01,
        300,
        variables={"energy": 0},
    )
    simulation = start(ideal_gas(), stored, custom_forces=[force], barostat=barostat)
    for _ in range(5):
        simulation.run(11)
        expected = overlap_energy(simulation.positions, simulation.box)
        simulation.run(1)  # which has no volume move, and uses the lists of the run
        assert simulation.variables["energy"] == pytest.approx(expected, rel=1e-5)
    x, box = simulation.positions, simulation.box
    assert simulation.volume() < 0.9 * EDGE**3
    forces = -slopes(lambda x: overlap_energy(x, box), x)
    np.testing.assert_allclose(simulation.forces(), forces, atol=1e-4)
    virial = virial_of(overlap_energy, x, box)
    np.testing.assert_allclose(measured_virial(simulation), virial, atol=2e-3)


@on_cpu
def test_a_force_on_the_host_is_spared_what_follows_an_expired_list(monkeypatch):
    system, x, v = ideal_gas()
    twice = mlx_md.Integrator("V R V R V", 0.02)
    expected = start((system, x, 5 * v), twice, custom_forces=[Springs()])
    expected.run(20)
    monkeypatch.setattr(tuner.Tuner, "plan", lambda *_: tuner.Plan(0.2, 50))
    simulation = start((system, x, 5 * v), twice, custom_forces=[HOST])
    simulation.run(20)
    assert simulation.statistics()["replays"]
    np.testing.assert_allclose(simulation.positions, expected.positions, atol=1e-5)


def test_terms_are_reported_by_name():
    def evaluate(at, wanted):
        return Contribution(mx.zeros((ATOMS, 3), mx.float16), at.positions, mx.zeros((3, 3)))

    terms = {"x": Term(0), "z": Term(2, constant=5.0), "tail": Term(None, times_volume=54.0)}
    simulation = start(ideal_gas(), custom_forces=[Made(evaluate, {"terms": terms})])
    x, _, z = simulation.positions.sum(axis=0)
    found = simulation.energy_terms()
    assert [found[name] for name in terms] == pytest.approx([x, z + 5, 2])
    np.testing.assert_allclose(measured_virial(simulation), 2 * np.eye(3), atol=1e-5)


def test_the_stand_in_forces_of_the_self_check_have_one_move_accepted_and_one_rejected():
    histories = steps._others(True)["volume move"].reshape(2, -1)[:, -24:]
    assert 100 * histories[:, 2] == pytest.approx([1, 0])


def test_fifteen_forces_take_part_in_volume_moves():
    def evaluate(at, wanted):
        volume = at.box[0, 0] * at.box[1, 1] * at.box[2, 2]
        return Contribution(mx.zeros((ATOMS, 3)), 4 * BAR * volume, -4 * BAR * volume * mx.eye(3))

    forces = [Made(evaluate, {"name": f"part{k}", "conserves_momentum": True}) for k in range(15)]
    pushed = start(ideal_gas(), barostat=mlx_md.MonteCarloBarostat(0, 1), custom_forces=forces)
    plain = start(ideal_gas(), barostat=mlx_md.MonteCarloBarostat(60, 1))
    for simulation in pushed, plain:
        simulation.run(30)
    assert pushed.volume() == pytest.approx(plain.volume(), rel=1e-5)
    assert pushed.volume() < 0.95 * EDGE**3
    assert pushed.pressure() == pytest.approx(plain.pressure() - 60, abs=1e-3)


def giving(**fields):
    sound = Contribution(np.zeros((ATOMS, 3)), 0.0, np.zeros((3, 3)), {"k": 0.0})
    return Made(lambda at, wanted: sound._replace(**fields), {"parameters": {"k": 1.0}})


@pytest.mark.parametrize(
    ("force", "message"),
    [
        (giving(forces=np.zeros((3, ATOMS))), r"forces of 'made' have shape \(3, 16\)"),
        (giving(energies=None), "'made' gave no energy"),
        (giving(virial=None), "'made' gave no virial"),
        (giving(virial=1.0), r"virial of 'made' has shape \(\)"),
        (giving(derivatives={"k": np.ones(2)}), "derivative of 'made' by 'k' has shapes"),
        (Made(giving().evaluate, {"terms": {"a": Term(2)}}), "a column for each of its `terms`"),
        (Made(lambda at, wanted: at.positions), "must return an mlx_md.Contribution"),
        (Made(None, {"name": "mesh"}), "'mesh' is taken"),
        (Made(None, {"name": "springs"}), "'springs' is taken"),
        (Made(None, {"terms": {"springs": Term()}}), "'springs' is taken"),
        (Made(None, {"name": None}), "needs a name"),
        (Made(None, {"cutoff": -1}), "cutoff of 'made' must be positive"),
        (type("Wrong", (), {"build": lambda *_: 1})(), "Wrong.build must return an mlx_md.Force"),
        (Springs, "or have `build`, not type"),
    ],
)
def test_a_faulty_force_is_named(force, message):
    simulation = start(ideal_gas(Springs()))

    def use():
        simulation.custom_forces = [force]
        simulation.pressure()
        simulation.energy_derivative("made.k")

    with pytest.raises(ValueError, match=message):
        use()
    simulation.custom_forces = []
    assert simulation.potential_energy() == pytest.approx(spring_energy(simulation.positions))


def test_a_description_that_was_changed_is_built_again():
    description = type("Loose", (), {"build": lambda self, setup: Springs(self.k).build(setup)})()
    description.k = 50
    simulation = start(ideal_gas(), custom_forces=[description])
    description.k = 100
    simulation.custom_forces = [description]
    assert simulation.potential_energy() == pytest.approx(spring_energy(simulation.positions, 100))
