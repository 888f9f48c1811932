"""The CPU's thread pool, which the other tests leave idle when each worker has one thread."""

import os
import subprocess
import sys

import numpy as np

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
