"""The packages' copies of the launcher act as one, though none imports another."""

import itertools
import os
import subprocess
import sys

import pytest

import gpu_sources

# Each copy has a cache of its own, as the system would load one file only once in any case.
COUNT_THREADS = """
import importlib, os, pathlib, sys, mlx.core as mx

mx.set_default_device(mx.cpu)
folder, counts = pathlib.Path(sys.argv[1]), []
(folder / "fill.h").write_text("KERNEL fill(Item i, OUT(int) out) {\\n  out[i] = i;\\n}\\n")
for package in "mlx_pme", "mlx_neighbor":
    os.environ["XDG_CACHE_HOME"] = str(folder / package)
    simt = importlib.import_module(package)._simt
    (out,) = simt.Kernel(folder / "fill.h")(4096, out=(4096,))
    assert out.tolist() == list(range(4096))
    counts.append(len(os.listdir("/proc/self/task")))
print(*counts)
"""


def test_one_switch_serves_every_copy():
    for ours, theirs in itertools.permutations(gpu_sources.launchers(), 2):
        with ours.vmappable():
            assert theirs.is_vmappable()
        assert not theirs.is_vmappable()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_second_copy_starts_no_threads(tmp_path):
    command = [sys.executable, "-c", COUNT_THREADS, tmp_path]
    output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "3"}, text=True)
    first, second = map(int, output.split())
    assert first == second >= 3
