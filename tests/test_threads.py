"""The CPU's thread pool, which the other tests leave idle when each worker has one thread."""

import ctypes
import os
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlx_md._simt import host

RUN = """
import sys, mlx.core as mx, numpy as np, openmm.app, mlx_md

mx.set_default_device(mx.cpu)
water = mlx_md.read_input(openmm.app.__path__[0] + "/data/tip3p.pdb", forcefield="tip3p.xml")
simulation = mlx_md.Simulation(water.system, mlx_md.Langevin(0.002, 300), water.positions, seed=1)
simulation.run(20)
assert mlx_md._simt.host.threads() == int(sys.argv[1])
np.save(sys.argv[2], simulation.positions)
"""


def test_a_threaded_run_repeats_bit_for_bit_and_agrees_with_one_thread(tmp_path):
    def positions(threads):
        path, environment = tmp_path / "positions.npy", {"OMP_NUM_THREADS": str(threads)}
        command = [sys.executable, "-W", "error::RuntimeWarning", "-c", RUN, str(threads), path]
        subprocess.run(command, env=os.environ | environment, check=True)
        return np.load(path)

    threaded, alone = positions(3), positions(1)
    np.testing.assert_array_equal(positions(3), threaded)
    np.testing.assert_allclose(threaded, alone, rtol=0, atol=1e-4)
    assert (threaded != alone).any(), "threads sum in another order, so they cannot have run"


def launched(work, count, grain, threads, summed=True, even=False, size=5):
    """So many floats after `work(begin, end, floats)` has been called in place of a kernel."""

    @ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def run(begin, end, arrays, _):
        own = ctypes.c_void_p.from_address(arrays).value
        work(begin, end, np.ctypeslib.as_array((ctypes.c_float * size).from_address(own)))

    out = np.full(size, np.nan, np.float32)
    arrays, sums = struct.pack("q", out.ctypes.data), struct.pack("q", size * summed)
    address = ctypes.cast(run, ctypes.c_void_p)
    host.thread_pool().launch(address, count, grain, even, threads, 1, arrays, sums, b"")
    return out


@settings(max_examples=60)
@given(st.integers(0, 3000), st.integers(1, 64), st.integers(1, 6), st.booleans())
def test_each_item_is_run_once(count, grain, threads, summed):
    runs = []

    def work(begin, end, floats):
        runs.append((begin, end))
        floats += end - begin

    total = launched(work, count, grain, threads, summed)
    assert [k for run in sorted(runs) for k in range(*run)] == list(range(count))
    assert all(begin % grain == 0 for begin, _ in runs)
    assert not summed or (total == count).all()


@settings(max_examples=30)
@given(st.integers(0, 3000), st.integers(1, 64), st.integers(2, 6), st.integers(70_000, 90_000))
def test_even_items_add_to_their_own_parts_of_a_large_sum(count, grain, threads, size):
    """Each call finds in the pool what the one before has left in other places."""
    places = np.arange(count) * size // max(count, 1)

    def work(begin, end, floats):
        floats[places[begin:end]] += 1
        floats[-1] += end - begin

    expected = np.bincount(places, minlength=size)
    expected[-1] += count
    np.testing.assert_array_equal(launched(work, count, grain, threads, True, True, size), expected)


@pytest.mark.parametrize("layout", [{}, {"even": True, "size": 70_000}], ids=["uneven", "even"])
def test_a_slow_thread_does_less_and_changes_no_sum(layout):
    values = np.random.default_rng(0).normal(size=(1200, 5)).astype(np.float32)
    by_main_thread = []

    def work(begin, end, floats, slowness=1):
        floats[:5] += values[begin:end].sum(axis=0)
        is_main = threading.current_thread() is threading.main_thread()
        by_main_thread.append((end - begin) * is_main)
        time.sleep(1e-4 * (end - begin) * (slowness if is_main else 1))

    even = launched(work, 1200, 4, 4, **layout)
    by_main_thread.clear()
    uneven = launched(lambda *a: work(*a, slowness=30), 1200, 4, 4, **layout)
    np.testing.assert_array_equal(uneven, even)
    np.testing.assert_allclose(even[:5], values.sum(axis=0, dtype=np.float64), atol=1e-4)
    assert sum(by_main_thread) < 1200 / 4 / 2
    by_main_thread.clear()
    launched(lambda *a: work(*a, slowness=30), 1200, 4, 4, summed=False)
    assert sum(by_main_thread) < 1200 / 4 / 2
