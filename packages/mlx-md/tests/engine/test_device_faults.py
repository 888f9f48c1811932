"""A kernel that is wrong is not used, and a computation that failed is never taken for a result."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest

from mlx_md import _simt
from mlx_md.dynamics import update
from mlx_md.engine import status
from mlx_md.engine.checks import steps
from mlx_md.engine.checks.sample_liquid import Variant, sample_liquid
from mlx_md.engine.pace import Pace
from mlx_md.forces.nonbonded import pair_function
from mlx_md.forces.nonbonded.direct import Direct
from mlx_md.forces.transfer import column_sums
from mlx_md.system import TabulatedLennardJones
from simulations import gas, on_cpu, peptide, start, water


def failing(array):
    """`array` itself, by way of a computation that fails after it has been sent off."""
    slow = mx.random.normal((300, 300), key=mx.random.key(0))
    for _ in range(5):
        slow = mx.tanh(slow @ slow)
    inverse = mx.linalg.inv(mx.zeros((2, 2)) * slow[0, 0])
    result = mx.where(inverse[0, 0] == 12345, 0, array)
    mx.async_eval(result)
    return result


@on_cpu
def test_a_sum_raises_the_error_of_its_computation():
    with pytest.raises(RuntimeError, match="LU factorization"):
        column_sums(failing(mx.ones((8, 4))))


@on_cpu
def test_a_step_whose_computation_failed_is_not_kept(monkeypatch):
    def damaged(self, *arguments):
        made(self, *arguments)
        if simulation.step == 6:
            self.arrays = [failing(array) for array in self.arrays]

    simulation, unbroken, made = start(water()), start(water()), status.Status.__init__
    simulation.engine.loop.pace = Pace(3, 3, 0)
    with monkeypatch.context() as patch:
        patch.setattr(status.Status, "__init__", damaged)
        simulation.run(6)
        with pytest.raises(RuntimeError, match="LU factorization"):
            simulation.run(6)
    assert simulation.step == 6
    simulation.run(6)
    unbroken.run(12)
    np.testing.assert_allclose(simulation.positions, unbroken.positions, atol=1e-5)


@pytest.fixture
def fresh_checks():
    caches = pair_function.pair_kernel, update._kernel, steps.route, steps.virial_route
    start(gas())  # so that the checks which all systems share have passed
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def tabulated(made):
    system, lj = made[0], made[0].nonbonded.lennard_jones
    c6 = np.diag([4 * lj.epsilon[0] * lj.sigma[0] ** 6, 0])
    table = TabulatedLennardJones(lj.epsilon == 0, c6 * lj.sigma[0] ** 6, c6)
    nonbonded = dataclasses.replace(system.nonbonded, lennard_jones=table)
    return dataclasses.replace(system, nonbonded=nonbonded), *made[1:]


def switched(made):
    nonbonded = dataclasses.replace(made[0].nonbonded, switch=0.7)
    return dataclasses.replace(made[0], nonbonded=nonbonded), *made[1:]


@pytest.mark.usefixtures("fresh_checks")
@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (lambda: tabulated(water()), "(repulsion - c.y)", "(repulsion - 1.01f * c.y)"),
        (lambda: switched(water()), "(30.f /", "(0.f /"),
    ],
    ids=["table", "switch"],
)
def test_a_fault_in_the_pair_kernel_of_one_kind_of_system_is_found(make, old, new, monkeypatch):
    assert old in pair_function.PAIR
    monkeypatch.setattr(Direct, "_function", pair_function.PAIR.replace(old, new))
    with pytest.warns(_simt.KernelsUnavailable, match="pair forces"):
        assert start(make()).route == "plain"
    assert start(water()).route == "kernels"


@pytest.mark.usefixtures("fresh_checks")
def test_a_fault_in_the_update_of_shake_clusters_is_found(monkeypatch):
    def damaged(part, *arrays):
        skip = part.kind == "constrain_velocities"
        return "if (KIND != 4) " * skip + line(part, *arrays)

    line, made = update._line, peptide()
    monkeypatch.setattr(update, "_line", damaged)
    steps.route.cache_clear()
    with pytest.warns(_simt.KernelsUnavailable, match="update of velocities"):
        assert start(made).route == "plain"
    found = steps.compare_step(steps.VARIANTS["tabulated, SHAKE"])
    assert found["update of velocities"][0] > 0.01


@pytest.mark.usefixtures("fresh_checks")
def test_a_fault_in_the_impulse_gives_no_pressure(monkeypatch):
    monkeypatch.setattr(pair_function, "_IMPULSE", pair_function._IMPULSE.replace("4.f -", "5.f -"))
    warned = pytest.warns(_simt.KernelsUnavailable, match="pair virial")
    with warned, pytest.raises(RuntimeError, match="virial's kernel is wrong"):
        start(water()).pressure()


@pytest.mark.parametrize(
    "kinds", [(0, 6), *(tuple(range(least, most + 1)) for least in (0, 1) for most in range(1, 6))]
)
def test_no_pair_of_a_self_check_is_decided_by_rounding(kinds):
    system, positions = sample_liquid(Variant(kinds=kinds))
    d = positions[:, None] - positions
    distances = np.linalg.norm(d - np.rint(d @ np.linalg.inv(system.box)) @ system.box, axis=2)
    for edge in 0.9, 0.9 * (1 - pair_function.IMPULSE_SHELL):
        assert np.abs(distances - edge).min() > 2e-5
