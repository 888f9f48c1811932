"""CustomIntegrator under our driver, beside OpenMM's Reference platform."""

import copy
import functools

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_md
import mlx_md.openmm
from cases import openmm
from integrator_cases import KT, WELL, Host, Pair, molecules, reference
from mlx_md import _simt
from mlx_md.dynamics.update import Updater
from mlx_md.expressions import evaluate_float64, parse
from mlx_md.openmm.integrators.custom.symbols import Symbols, Trait

PER_DOF = "x", "v", "x0", "x1", "v0", "w", "sigma"
HALF_KICK = "v := v+0.5*dt*f/m"
VERLET = f"{HALF_KICK} | x := x+dt*v | x1 := x | X | {HALF_KICK}+(x-x1)/dt | V"
BAOAB = (
    "v := v+dt*f/m | V | x := x+0.5*dt*v | v := a*v+b*sqrt(kT/m)*gaussian | x := x+0.5*dt*v"
    " | x1 := x | X | v := v+(x-x1)/dt"
)
HALF_DRIFT = "x := x+(dt/2)*v | x1 := x | X | v := v+(x-x1)/(dt/2) | V"
SPLIT = (
    f"if new = 1 | sigma := sqrt(kT/m) | new := 0 | end | {HALF_KICK} | V | {HALF_DRIFT}"
    f" | v := a*v+b*sigma*gaussian | V | {HALF_DRIFT} | {HALF_KICK} | V"
)
BATH = {"a": 0.8, "b": 0.6, "kT": KT, "new": 1}


def custom(text, timestep=0.002, **values):
    """Computations between bars. X and V constrain, U updates the context, and "+=" is a sum."""
    integrator = openmm.CustomIntegrator(timestep)
    for name, value in values.items():
        integrator.addGlobalVariable(name, value)
    for name in PER_DOF[2:]:
        integrator.addPerDofVariable(name, 0)
    integrator.addTabulatedFunction("table", openmm.Continuous1DFunction([0, 1, 0.5, 2], 0, 60))
    for line in text.split(" | "):
        match line.split(" ", 2):
            case ["X"]:
                integrator.addConstrainPositions()
            case ["V"]:
                integrator.addConstrainVelocities()
            case ["U"]:
                integrator.addUpdateContextState()
            case ["end"]:
                integrator.endBlock()
            case ["if" | "while" as word, *rest]:
                getattr(integrator, f"begin{word.title()}Block")(" ".join(rest))
            case [name, "+=", value]:
                integrator.addComputeSum(name, value)
            case [name, ":=", value] if name in PER_DOF:
                integrator.addComputePerDof(name, value)
            case [name, ":=", value]:
                integrator.addComputeGlobal(name, value)
            case _:
                raise ValueError(line)
    return integrator


def leapfrog():
    integrator = custom("x0 := x | v := v+dt*f/m | x := x+dt*v | X | v := (x-x0)/dt")
    integrator.setKineticEnergyExpression("m*v1*v1/2; v1=v+0.5*dt*f/m")
    return integrator


PROGRAMS = {
    "velocity verlet": lambda: custom(VERLET),
    "leapfrog": leapfrog,
    "cold baoab": lambda: custom(BAOAB, a=0.95, b=0.3, kT=0),
    "one formula": lambda: custom(
        "x0 := x | x := x+dt*v+dt^2*f/m | X | v := (x-x0)/dt | v0 := v | w := w+v0"
    ),
    "velocity in a variable": lambda: custom(
        "x0 := x | x := x+dt*w | X | v := (x-x0)/dt | w := v+dt*f/m"
    ),
    "scaling between drifts": lambda: custom(
        "v := v+dt*f/m | x := x+dt*v/2 | e += m*v^2/2 | v := v*(40/e)^0.05 | x := x+dt*v/2"
        " | x1 := x | X | v := v+(x-x1)/dt",
        e=0,
    ),
    "multiple time steps": lambda: openmm.MTSIntegrator(0.004, [(WELL, 1), (0, 2)]),
    "cold multiple time steps": lambda: openmm.MTSLangevinIntegrator(
        0, 5, 0.002, [(WELL, 1), (0, 1)]
    ),
    "accelerated": lambda: openmm.DualAMDIntegrator(0.002, WELL, 50, 100, 20, 60),
    "switching": lambda: custom(
        f"if n < 35 | old := energy | n := n+1 | shift := table(n)/10 | work := work+energy-old"
        f" | slope := 1000*deriv(energy0, stiffness) | end | {VERLET}",
        **dict.fromkeys(["n", "old", "work", "slope"], 0),
    ),
    "feedback": lambda: custom(f"k := 30+energy0/10 | {VERLET}"),
    "counted loop": lambda: custom(
        f"i := 0 | while i < n | {VERLET} | i := i+1 | end", 0.001, i=0, n=2
    ),
    "loop until slow": lambda: custom(
        f"{VERLET} | e += m*v*v/2 | while e > 25 | v := 0.97*v | e += m*v*v/2 | n := n+1 | end",
        e=0,
        n=0,
    ),
    "rejection": lambda: custom(
        f"x0 := x | v0 := v | old := energy | {VERLET} | if energy >= old+0.8 | x := x0 | v := -v0"
        " | n := n+1 | end",
        old=0,
        n=0,
    ),
    "mixture": lambda: custom(
        f"x0 := x | old := energy | {VERLET} | ok := step(old+0.8-energy) | x := ok*x+(1-ok)*x0"
        " | v := (2*ok-1)*v | V",
        old=0,
        ok=0,
    ),
    "vectors": lambda: custom(
        "w := cross(v, vector(1, 2, _x(v)))+dot(v, v)*_z(f)/100 | v := v+dt*w | e += _y(w)"
        f" | {VERLET}",
        e=0,
    ),
}
CASES = [(name, True) for name in PROGRAMS] + [("one formula", False), ("velocity verlet", False)]


@pytest.mark.usefixtures("plain_route")
@pytest.mark.parametrize(("name", "constrained"), CASES)
def test_it_follows_the_reference_platform(name, constrained):
    pair = Pair(PROGRAMS[name], constrained)
    pair.step(1)
    pair.step(49)
    for k in range(pair.ours.getNumGlobalVariables()):
        ours, theirs = (each.getGlobalVariable(k) for each in pair.integrators)
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-3)
    for k in range(pair.ours.getNumPerDofVariables()):
        if not (constrained and pair.ours.getPerDofVariableName(k) == "x1"):
            ours, theirs = (np.array(each.getPerDofVariable(k)) for each in pair.integrators)
            assert ours == pytest.approx(theirs, rel=1e-3, abs=2e-2)
    for parameter, value in pair.context.getParameters().items():
        assert pair.host.ours.parameters[parameter] == pytest.approx(value, rel=1e-4)
        assert pair.host.parameters[parameter] == pytest.approx(value, rel=1e-4)


def test_setters_take_effect_and_make_no_new_step():
    pair = Pair(lambda: custom(f"n := n+c | e := e+c*energy | v := v+w | {VERLET}", n=0, e=0, c=1))
    pair.step(5)
    step = pair.host.ours.engine.loop.stepper.step
    for integrator in pair.integrators:
        integrator.setGlobalVariableByName("c", 2)
        integrator.setGlobalVariableByName("n", 2**30)
        integrator.setGlobalVariableByName("e", 7)
        integrator.setPerDofVariableByName("w", [openmm.Vec3(0.01, 0, 0)] * 25)
        integrator.setStepSize(0.001)
    pair.step(5)
    assert pair.host.ours.engine.loop.stepper.step is step
    assert pair.ours.getGlobalVariableByName("n") == 2**30 + 10
    assert pair.ours.getGlobalVariable(1) == pytest.approx(pair.theirs.getGlobalVariable(1), 1e-4)
    pair.move_to_a_new_host()
    pair.ours.setStepSize(0.001)
    pair.step(5)
    with pytest.raises(mlx_md.UnsupportedError, match="'x1'"):
        pair.ours.getPerDofVariableByName("x1")
    with pytest.raises(openmm.OpenMMException, match="cannot be modified"):
        pair.ours.addComputeGlobal("n", "0")


@pytest.mark.parametrize(("text", "runs"), [(BAOAB, 1), (SPLIT, 2)], ids=["middle", "split"])
def test_langevin_is_fused_and_has_its_temperature(text, runs, monkeypatch):
    system, *start = molecules(100)
    integrator = custom(text, **BATH)
    host = Host(system, integrator, *start)
    integrator.step(2)
    step, applied, apply = host.ours.engine.loop.stepper.step, [], Updater.apply
    host.ours.engine.loop.stepper.recompile()  # or a GPU would run the step as it was traced before
    with monkeypatch.context() as patch:
        patch.setattr(Updater, "apply", lambda *a: applied.append(a[1]) or apply(*a))
        integrator.step(1)
    assert len(applied) == runs
    assert "set_velocities" not in {part.kind for parts in applied for part in parts}

    integrator.setGlobalVariableByName("kT", 2 * KT)
    integrator.setGlobalVariableByName("new", 1)
    integrator.step(30)
    energies = []
    for _ in range(30):
        integrator.step(5)
        velocities = host.ours.engine.along_constraints(host.ours.velocities)
        energies.append((host.system.masses @ velocities**2).sum() / 2)
    assert np.mean(energies) == pytest.approx(700 * KT, rel=0.04)
    assert host.ours.engine.loop.stepper.step is step


@pytest.mark.parametrize(
    ("text", "variance"),
    [
        ("v := sqrt(kT/m)*gaussian", lambda m: KT / m),
        ("v := 2*gaussian", lambda m: 4),  # no temperature gives this
        ("kT := kT+1 | v := sqrt(kT/m)*gaussian", lambda m: (KT + 3) / m),
        ("w := gaussian | v := w+w", lambda m: 4),
        ("v := uniform+uniform-1", lambda m: 1 / 3),
    ],
)
def test_noise_has_its_variance(text, variance):
    system, *start = molecules(300, constrained=False)
    integrator = custom(text, **BATH)
    host = Host(system, integrator, *start)
    integrator.step(3)
    moving = host.system.masses > 0
    scaled = host.ours.velocities[moving] ** 2 / variance(host.system.masses[moving, None])
    assert scaled.mean() == pytest.approx(1, rel=0.1)


def test_global_noise_has_its_moments():
    system, *start = molecules(1)
    integrator = custom("a := a+gaussian^2 | b := b+uniform", a=0, b=0)
    host = Host(system, integrator, *start)
    integrator.step(500)
    assert integrator.getGlobalVariable(0) / host.ours.step == pytest.approx(1, rel=0.2)
    assert integrator.getGlobalVariable(1) / host.ours.step == pytest.approx(0.5, rel=0.1)


def test_work_keeps_its_digits_beside_a_large_energy():
    system, *start = molecules()
    far = system.getForce(1)
    far.setEnergyFunction(f"select(step(x-30), 1e7, {far.getEnergyFunction()})")
    far.addParticle(24)
    start[0][24, 0] = 40
    integrator = custom("old := energy | k := k+0.01 | work := work+(energy-old)", old=0, work=0)
    host = Host(system, integrator, *start)
    integrator.step(1)
    held = host.ours.positions[:-1:4] - [20, 0, 0]
    assert integrator.getGlobalVariable(1) == pytest.approx(0.01 * (held**2).sum(), rel=1e-2)


def test_a_script_gets_the_derivative_of_the_forces_that_asked_for_it():
    system, *start = molecules()
    system.getForce(1).addGlobalParameter("stiffness", 4000)
    system.getForce(1).setEnergyFunction("stiffness*y^2")
    integrators = [custom("slope := deriv(energy, stiffness)", slope=0) for _ in range(2)]
    contexts = (
        mlx_md.openmm.Context(system, integrators[0]),
        reference(system, integrators[1], *start),
    )
    contexts[0].setPositions(start[0])
    ours, theirs = (each.step(1) or each.getGlobalVariable(0) for each in integrators)
    assert ours == pytest.approx(theirs, rel=1e-3)


def test_a_copy_has_the_present_variables():
    system, *start = molecules()
    integrator = custom("w := w+v", 0)
    host = Host(system, integrator, *start)
    integrator.step(2)
    values = copy.deepcopy(integrator).getPerDofVariableByName("w")
    assert np.array(values) == pytest.approx(2 * host.ours.velocities)


def test_moves_act_only_in_steps_that_update_the_context():
    class Count(mlx_md.Move):
        every = 1

        def variables(self, system):
            return {"count": 0.0}

        def apply(self, state):
            return state.with_variables(count=state.variables["count"] + 1)

    system, *start = molecules()
    integrator = custom("n := n+1 | if n > 7 | U | end", n=0)
    host = Host(system, integrator, *start)
    host.ours.moves = [Count()]
    integrator.step(10)
    assert host.ours.variables["count"] == 3


def test_work_between_steps_is_refused_beside_a_barostat():
    system, *start = molecules()
    text = f"work := work+energy-old | U | {VERLET} | old := energy"
    Host(system, custom(text, work=0, old=0), *start)
    with pytest.raises(mlx_md.UnsupportedError, match="beside a barostat"):
        Host(system, custom(text, work=0, old=0), *start, MonteCarloPressure=1)


def test_every_cause_of_a_refusal_is_named():
    system, *start = molecules()
    integrator = custom("dt := 2*dt | if n > 5 | x := x+dt*v | v := v+dt*f/m | X | end", n=0)
    with pytest.raises(mlx_md.UnsupportedError, match=r"changes dt.*\n.*reads a force between"):
        Host(system, integrator, *start)
    with pytest.raises(
        mlx_md.UnsupportedError, match=r"(?s)'q', which is no.*variable 'v'.*endBlock"
    ):
        Host(system, custom("q := 1 | n := v | if n = 1", n=0), *start)


@pytest.mark.usefixtures("plain_route")
def test_a_loop_without_an_end_stops_the_run():
    system, *start = molecules(1)
    integrator = custom("while energy > -1 | n := n+1 | end", n=0)
    host = Host(system, integrator, *start)
    with pytest.raises(mlx_md.SimulationError, match="has not ended"):
        integrator.step(1)
    assert (host.ours.step, integrator.getGlobalVariable(0)) == (0, 0)


_TEXTS = st.recursive(
    st.sampled_from(["a", "b", "c", "2", "0.5"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("({}/{})".format, inner, st.sampled_from(["a", "(b*c)", "(a+c)"]))
        | st.builds("{}({})".format, st.sampled_from(["-", "square", "sin"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(_TEXTS)
def test_terms_add_up_to_their_expression(text):
    symbols = Symbols()
    node = parse(text, {name: symbols.new(name, Trait.DEVICE) for name in "abc"})
    nodes = node, symbols.joined(symbols.terms(node))
    before, after = evaluate_float64(nodes, {"a": 1.3, "b": -0.7, "c": 0.4})
    assert after == pytest.approx(before, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("name", ["switching", "loop until slow", "rejection", "vectors", None])
def test_steps_can_be_traced_as_on_a_gpu(name, monkeypatch):
    """Kernels give zeros here, as the CPU's cannot be traced. Reading an array would raise."""
    system, *start = molecules()
    integrator = PROGRAMS[name]() if name else openmm.VariableLangevinIntegrator(300, 1, 0.001)
    host = Host(system, integrator, *start)
    engine = host.ours.engine

    def zeros(kernel, target, count, arguments):
        dtypes = _simt.kernel.DTYPES
        return [mx.zeros(arguments[p.name], dtypes[p.type]) for p in kernel.source.outputs]

    def trace(steps):
        stepper = engine.loop.stepper
        snapshot, lists = stepper.maker.build(engine.snapshot)
        monkeypatch.setattr(_simt.Kernel, "launch", zeros)
        chunk = mx.compile(functools.partial(stepper.steps, steps, ()))
        after = chunk(snapshot, lists, stepper.settings, []).snapshot.variables
        assert {k: v.shape for k, v in after.items()} == {
            k: v.shape for k, v in snapshot.variables.items()
        }
        raise StopIteration

    monkeypatch.setattr(engine, "run", trace)
    with pytest.raises(StopIteration):
        integrator.step(2)
