"""Parameters and variables: what an assignment changes, and what checkpoints hold of them."""

from dataclasses import dataclass
from types import MappingProxyType

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from mlx_md import CustomForce, drift, kick
from simulations import on_cpu, same_state, start
from springs import SpringForce, Springs, Trap, ideal_gas, soft_spheres, well

X = ideal_gas()[1]


def a_well(depth=1.0, center=0.0, name="well"):
    return CustomForce(well, name, parameters={"depth": depth, "center": center})


def counting(state):
    state = state.with_variables(count=state.variables["count"] + 1)
    return drift(kick(state))


COUNTING = mlx_md.Integrator(counting, 0.002, 300, variables={"count": 0})


@dataclass(frozen=True)
class Pull(mlx_md.Move):
    """Moves the well by a random part of `stride`, and sums how far."""

    every: int = 3
    stride: tuple = (0.1,)

    def variables(self, system):
        return {"pulled": np.zeros(len(self.stride))}

    def saved(self):
        return {"stride": self.stride}

    def apply(self, state):
        by = self.stride[0] * state.uniform()
        state = state.with_variables(pulled=state.variables["pulled"] + by)
        return state.with_parameters(center=state.parameters["center"] + by)


def test_an_assignment_compiles_nothing():
    simulation = start(
        ideal_gas(Springs()), COUNTING, custom_forces=[a_well()], restraints=mlx_md.Restraints([0])
    )
    engine, traces = simulation.engine, []
    compilation = engine.loop.stepper.compilation
    read = mx.compile(lambda *trees: traces.append(1) or trees)  # as a step on a GPU does
    for value in 0.5, 2, np.float64(3), mx.array(4), np.float16(5):
        simulation.parameters.update(depth=value, k=value, restraint_force_constant=value)
        simulation.variables["count"] = value
        read(engine.snapshot.parameters, engine.snapshot.variables, engine.snapshot.forces)
        simulation.run(1)
        assert simulation.variables["count"] == value + 1
    assert len(traces) == 1
    assert engine.loop.stepper.compilation is compilation


@pytest.mark.parametrize("through", ["simulation", "force", "reporter"])
def test_a_kept_force_expires(through):
    def deepen(simulation):
        (force if through == "force" else simulation).parameters["depth"] = 900

    force = a_well()
    simulation = start(ideal_gas(), mlx_md.Verlet(0.002), custom_forces=[force])
    if through == "reporter":
        simulation.reporters = [type("", (), {"every": 3, "report": staticmethod(deepen)})()]
    simulation.run(3)
    if through != "reporter":
        deepen(simulation)
    made = simulation.system, simulation.positions, simulation.velocities
    fresh = start(made, mlx_md.Verlet(0.002), custom_forces=[a_well(900.0)])
    for each in simulation, fresh:
        each.run(1)
    np.testing.assert_allclose(simulation.velocities, fresh.velocities, atol=1e-5)


@pytest.mark.parametrize("array", [np.array, mx.array])
def test_the_latest_change_holds(array):
    force = a_well(array(1.0))
    simulation, other = (start(ideal_gas(), custom_forces=[force]) for _ in range(2))

    def depths():
        return pytest.approx([s.potential_energy() / (X**2).sum() for s in (simulation, other)])

    force.parameters["depth"] = array(2.0)
    assert depths() == [2, 2]
    simulation.parameters["depth"] = given = array(3.0)
    given += 1  # the simulation has a copy
    assert depths() == [3, 2]
    force.parameters["depth"] += 3  # in place
    assert depths() == [5, 5]
    force.parameters = {"depth": 6, "center": 0}
    assert depths() == [6, 6]
    simulation.parameters["depth"] = 7
    simulation.integrator, simulation.restraints = COUNTING, mlx_md.Restraints([0])
    simulation.custom_forces = [force, a_well(0.0, name="flat")]
    assert depths() == [7, 6]


def test_a_shared_name_stands_for_all_its_forces():
    simulation = start(ideal_gas(), custom_forces=[a_well(name="a"), a_well(2.0, name="b")])
    assert list(simulation.parameters) == ["a.depth", "a.center", "b.depth", "b.center"]
    assert "depth" in simulation.parameters
    assert "width" not in simulation.parameters
    with pytest.raises(KeyError, match="differ in it"):
        simulation.parameters["depth"]
    simulation.parameters["depth"] = 3
    assert simulation.parameters["depth"] == simulation.parameters["b.depth"] == 3
    assert simulation.energy_derivative("depth") == pytest.approx(2 * (X**2).sum())
    simulation.moves = [Pull()]
    simulation.run(1)
    assert simulation.parameters["center"] == simulation.variables["pulled"] > 0
    simulation.parameters["b.center"] = 1
    with pytest.raises(KeyError, match="'center', and differ in it"):  # which would Pull read?
        simulation.run(3)


def polynomial(x, box, terms):
    return terms["sign"]() * (terms["linear"] * x + terms["higher"][0] * x**2).sum()


def test_trees_and_their_derivatives():
    terms = {"linear": np.array([1.0, 2, 3]), "higher": [2], "sign": lambda: -1}
    force = CustomForce(polynomial, parameters={"terms": terms})
    simulation = start(ideal_gas(), custom_forces=[force])
    derivative = simulation.energy_derivative("terms")
    np.testing.assert_allclose(derivative["linear"], -X.sum(axis=0), rtol=1e-5)
    assert derivative["higher"] == [pytest.approx(-(X**2).sum())]
    simulation.run(1)
    for parameters in simulation.parameters, force.parameters:  # in another order
        parameters["terms"] = {"sign": terms["sign"], "higher": [0], "linear": np.array([0, 0, 4])}
        assert simulation.potential_energy() == pytest.approx(-4 * simulation.positions[:, 2].sum())
    simulation.parameters["terms"] = terms | {"linear": [1, 0, 0], "higher": [0]}
    assert simulation.potential_energy() == pytest.approx(-simulation.positions[:, 0].sum())
    with pytest.raises(ValueError, match="read-only"):
        simulation.parameters["terms"]["linear"][0] = 5


@pytest.mark.parametrize(
    ("view", "values", "error", "message"),
    [
        ("parameters", {"depth": 5, "width": 1}, KeyError, "no parameter 'width'"),
        ("parameters", {"depth": 5, "center": "1"}, ValueError, "takes numbers"),
        ("parameters", {"depth": 5, "restraint_offsets": np.ones(3)}, ValueError, r"\(16, 4\)"),
        ("variables", {"count": 5, "drag": 1}, KeyError, "no variable 'drag'"),
        ("variables", {"count": [1, 2]}, ValueError, "has the shape"),
    ],
)
def test_a_refused_assignment_changes_nothing(view, values, error, message):
    options = {"custom_forces": [a_well()], "restraints": mlx_md.Restraints([0])}
    simulation = start(ideal_gas(), COUNTING, **options)
    with pytest.raises(error, match=message):
        getattr(simulation, view).update(values)
    assert (simulation.parameters["depth"], simulation.variables["count"]) == (1, 0)


def test_variables_go_with_their_integrator_or_move():
    simulation = start(ideal_gas(), COUNTING, custom_forces=[a_well()], moves=[Pull()])
    simulation.run(4)
    pulled = simulation.variables["pulled"]
    simulation.custom_forces += (Trap(),)
    assert simulation.variables["count"] == 4
    simulation.integrator = mlx_md.VelocityRescale(0.002, 300)
    assert simulation.variables == {"pulled": pulled, "heat": 0}
    assert simulation.parameters["center"] == pytest.approx(pulled)
    with pytest.raises(ValueError, match="'pulled' of Pull is already another's"):
        simulation.moves = [Pull(), Pull(2)]
    simulation.moves = [Pull(stride=(0.1, 0.2))]
    assert simulation.variables["pulled"].tolist() == [0, 0]


def test_a_reporter_may_replace_all_parts():
    def replace(simulation):
        simulation.reporters = []
        simulation.integrator, simulation.restraints = COUNTING, mlx_md.Restraints([0, 1])
        simulation.custom_forces, simulation.moves = [a_well()], [Pull()]

    reporter = type("", (), {"every": 4, "report": staticmethod(replace)})()
    reported, direct = start(ideal_gas(), reporters=[reporter]), start(ideal_gas())
    reported.run(10)
    direct.run(4)
    replace(direct)
    direct.run(6)
    assert reported.variables["count"] == 6
    np.testing.assert_allclose(reported.positions, direct.positions, atol=1e-6)


def everything(**options):
    spheres = CustomForce(soft_spheres, "spheres", 1.0, {"height": 30.0})
    parts = {"custom_forces": [a_well(), spheres], "moves": [Pull()], "integrator": COUNTING}
    barostat = mlx_md.MonteCarloBarostat(20, every=4)
    return start(ideal_gas(Springs()), barostat=barostat, **parts | options)


@on_cpu
@pytest.mark.parametrize("steps", [0, 7, 12])
def test_a_checkpoint_holds_parameters_variables_and_moves(tmp_path, steps):
    first, second = everything(), everything()
    first.parameters["k"], first.custom_forces[1].parameters["height"] = 70, 40.0
    first.run(steps)
    first.save_checkpoint(tmp_path / "checkpoint")
    second.parameters.update(depth=9, length=9)
    second.run(5)
    second.load_checkpoint(tmp_path / "checkpoint")
    assert second.custom_forces[1].parameters["height"] == 40
    for simulation in first, second:
        simulation.run(25)
    assert same_state(first, second)
    assert first.parameters == second.parameters
    assert first.variables == second.variables


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moves": [Pull(stride=(0.2,))]}, "another Pull"),
        ({"moves": []}, "another Pull"),
        ({"integrator": mlx_md.VelocityRescale(0.002, 300)}, "another integrator"),
        ({"integrator": mlx_md.Integrator(counting, 0.002, 9, 1, {"count": [0, 0]})}, "shape"),
        ({"custom_forces": [a_well()]}, "the force 'spheres'"),
    ],
)
def test_a_refused_checkpoint_changes_nothing(tmp_path, options, message):
    first, second = everything(), everything(**options)
    first.parameters["k"], first.custom_forces[0].parameters["depth"] = 70, 3.0
    first.save_checkpoint(tmp_path / "checkpoint")
    before = dict(second.parameters)
    with pytest.raises(ValueError, match=message):
        second.load_checkpoint(tmp_path / "checkpoint")
    assert second.parameters == before


def test_a_parameter_of_a_fixed_shape_refuses_another(tmp_path):
    def with_lengths(lengths):
        force = SpringForce(MappingProxyType({"k": 1.0, "length": lengths}))
        return start(ideal_gas(), custom_forces=[type("", (), {"build": lambda *_: force})()])

    with_lengths(np.ones(8)).save_checkpoint(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match=r"'springs.length' has the shape \(\), not \(8,\)"):
        with_lengths(1.0).load_checkpoint(tmp_path / "checkpoint")


def test_replicas_that_share_a_force_each_get_their_own_values_back(tmp_path):
    def replicas(depth):
        force = a_well(depth)
        return [start(ideal_gas(), custom_forces=[force]) for _ in range(2)]

    saved, loading = replicas(2.0), replicas(1.0)
    saved[0].parameters["depth"] = 5
    for k in range(2):
        saved[k].save_checkpoint(tmp_path / str(k))
        loading[k].load_checkpoint(tmp_path / str(k))
    assert [simulation.parameters["depth"] for simulation in loading] == [5, 2]


def test_a_checkpoint_holds_a_dictionary_with_any_keys(tmp_path):
    def with_factor(factor):
        parameters = {"by": {(0, 1): factor}}
        force = CustomForce(lambda x, box, by: by[0, 1] * x.sum(), parameters=parameters)
        return start(ideal_gas(), custom_forces=[force])

    with_factor(2.0).save_checkpoint(tmp_path / "checkpoint")
    (simulation := with_factor(1.0)).load_checkpoint(tmp_path / "checkpoint")
    assert simulation.potential_energy() == pytest.approx(2 * X.sum())
