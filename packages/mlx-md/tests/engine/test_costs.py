"""A device's costs are measured once, and a checkpoint keeps those that its run had."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlx_md import _simt
from mlx_md.engine import costs
from simulations import on_cpu, same_state, start, water

EXPECTED = costs.COSTS["metal"]
LISTS = (3_000, 300_000), (60_000, 900_000), (60_000, 6_000_000)


@pytest.fixture
def measuring(monkeypatch, tmp_path):
    """The default device measures its costs, and keeps them in `tmp_path`."""

    def cached(*arguments):
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path))
            return real(*arguments)

    water()
    real = _simt.cached
    monkeypatch.setattr(_simt, "cached", cached)
    monkeypatch.setattr(costs, "MEASURING", {_simt.backend()})
    # Each call is then as the first of a process.
    monkeypatch.setattr(costs, "_kept_costs", costs._kept_costs.__wrapped__)


def twice_the_table():
    return costs.Costs(*(2 * each for each in costs.COSTS[_simt.backend()]))


def timing(true, unit, atoms, entries, waiting=0.0):
    """On a device with the `true` costs, which takes `unit` seconds for an entry."""
    return costs.Timing(
        atoms,
        entries,
        waiting + unit * (entries + 70 * atoms + 1e5),
        waiting + unit * (true.prune * entries + true.prune_launch),
        waiting + unit * (true.build * entries + true.sort * atoms + true.build_launch),
    )


def device_that_takes(monkeypatch, unit, waiting=0.0):
    """Returns a list, which gets the atoms of each timing."""

    def pretend(atoms, skin):
        timed.append(atoms)
        return timing(twice_the_table(), unit, atoms, int(100 * atoms * skin), waiting)

    timed = []
    monkeypatch.setattr(costs, "_timing", pretend)
    return timed


@given(st.tuples(*[st.floats(0.4, 2.5)] * 5), st.floats(1e-11, 1e-8))
def test_the_fit_finds_the_costs_behind_the_times(factors, unit):
    true = costs.Costs(*np.multiply(EXPECTED, factors))
    timings = [timing(true, unit, *sizes) for sizes in LISTS]
    np.testing.assert_allclose(costs.fitted(*timings, EXPECTED), true, rtol=1e-6)


@given(st.lists(st.floats(1e-6, 1), min_size=9, max_size=9))
def test_disturbed_times_give_usable_costs(times):
    timings = [costs.Timing(*sizes, *times[3 * k :][:3]) for k, sizes in enumerate(LISTS)]
    timings[2] = timings[2]._replace(pairs=3 * timings[0].pairs + timings[1].pairs)
    ratios = np.divide(costs.fitted(*timings, EXPECTED), EXPECTED)
    assert (np.abs(np.log(ratios)) <= np.log(costs.FURTHEST_OFF) + 1e-9).all()


@pytest.mark.usefixtures("measuring")
def test_the_device_is_timed_once(monkeypatch):
    timed = device_that_takes(monkeypatch, 1e-9)
    assert costs.costs_of_device(False) == costs.COSTS[_simt.backend()]
    first, second = (costs.costs_of_device(True) for _ in range(2))
    assert first == second == pytest.approx(twice_the_table())
    assert timed == 2 * [costs.FEW_ATOMS, costs.MANY_ATOMS, costs.MANY_ATOMS]


def test_a_quick_device_is_timed_on_more_atoms(monkeypatch):
    timed = device_that_takes(monkeypatch, 5e-12)
    assert costs.measured_costs() == pytest.approx(twice_the_table())
    assert timed[-2:] == [costs.MOST_ATOMS] * 2


@pytest.mark.usefixtures("measuring")
def test_the_times_of_a_busy_device_are_neither_used_nor_kept(monkeypatch):
    device_that_takes(monkeypatch, 5e-12, waiting=5e-4)
    assert costs.costs_of_device(True) == costs.COSTS[_simt.backend()]
    device_that_takes(monkeypatch, 5e-12)
    assert costs.costs_of_device(True) == pytest.approx(twice_the_table())


@pytest.mark.usefixtures("measuring")
def test_costs_that_do_not_repeat_are_not_used(monkeypatch):
    table = costs.COSTS[_simt.backend()]
    found = iter([table, table._replace(sort=2 * table.sort)])
    monkeypatch.setattr(costs, "_measured_once", lambda: next(found))
    assert costs.costs_of_device(True) == table


def test_a_negligible_launch_need_not_repeat(monkeypatch):
    found = iter([EXPECTED._replace(prune_launch=each) for each in (2e4, 8e4)])
    monkeypatch.setattr(costs, "_measured_once", lambda: next(found))
    assert costs.measured_costs() == pytest.approx(EXPECTED._replace(prune_launch=5e4))


def test_the_timed_lists_differ_enough_for_a_fit(monkeypatch):
    monkeypatch.setattr(costs, "REPEATS", 1)
    narrow, wide = (costs._timing(6000, skin) for skin in (costs.NARROW_SKIN, costs.WIDE_SKIN))
    assert wide.entries > 3 * narrow.entries > 0


@on_cpu
@pytest.mark.usefixtures("measuring")
def test_a_run_resumes_bit_for_bit_where_other_costs_are_measured(monkeypatch, tmp_path):
    monkeypatch.setattr(costs, "measured_costs", lambda: costs.Costs(0.01, 100, 0, 0, 0))
    unbroken = start(water())
    unbroken.run(20)
    unbroken.save_checkpoint(tmp_path / "run.chk")
    unbroken.run(60)

    for path in tmp_path.glob("mlx-md/costs-*"):
        path.unlink()
    monkeypatch.setattr(costs, "measured_costs", lambda: costs.Costs(100, 0.01, 0, 0, 0))
    resumed, other = start(water()), start(water())
    resumed.load_checkpoint(tmp_path / "run.chk")
    resumed.run(60)
    other.run(80)
    assert same_state(resumed, unbroken)
    assert not same_state(other, unbroken)
