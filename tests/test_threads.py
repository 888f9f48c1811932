"""The CPU's thread pool, which the other tests leave idle when each worker has one thread."""

import ctypes
import os
import struct
import subprocess
import sys
import threading
import time

import numpy as np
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


def launched(work, count, grain, threads, summed=True):
    """Five floats after `work(begin, end, floats)` has been called in place of a kernel."""

    @ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def run(begin, end, arrays, _):
        own = ctypes.c_void_p.from_address(arrays).value
        work(begin, end, np.ctypeslib.as_array((ctypes.c_float * 5).from_address(own)))

    out = np.full(5, np.nan, np.float32)
    arrays, sums = struct.pack("q", out.ctypes.data), struct.pack("q", 5 * summed)
    address = ctypes.cast(run, ctypes.c_void_p)
    host.thread_pool().launch(address, count, grain, threads, 1, arrays, sums, b"")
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


def test_a_slow_thread_does_less_and_changes_no_sum():
    values = np.random.default_rng(0).normal(size=(1200, 5)).astype(np.float32)
    by_main_thread = []

    def work(begin, end, floats, slowness=1):
        floats += values[begin:end].sum(axis=0)
        is_main = threading.current_thread() is threading.main_thread()
        by_main_thread.append((end - begin) * is_main)
        time.sleep(1e-4 * (end - begin) * (slowness if is_main else 1))

    even = launched(work, 1200, 4, 4)
    by_main_thread.clear()
    uneven = launched(lambda *a: work(*a, slowness=30), 1200, 4, 4)
    np.testing.assert_array_equal(uneven, even)
    np.testing.assert_allclose(even, values.sum(axis=0, dtype=np.float64), atol=1e-4)
    assert sum(by_main_thread) < 1200 / 4 / 2
