"""The self-check, the plain route taking over, and the examples."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import pytest

import mlx_neighbor
from mlx_neighbor import _check, _simt
from mlx_neighbor._kernel_search import Counted

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_every_kernel_is_checked_and_agrees(monkeypatch):
    launched, launch = set(), _simt.Kernel.launch

    def recording(kernel, *arguments):
        launched.add(kernel.path)
        return launch(kernel, *arguments)

    monkeypatch.setattr(_simt.Kernel, "launch", recording)
    assert all(error <= limit for error, limit in mlx_neighbor.self_check().values())
    sources = mlx_neighbor._schedule.KERNELS.glob("*.h")
    assert launched == {path for path in sources if "\nKERNEL " in path.read_text()}
    assert mlx_neighbor.route() == "kernels"


def test_the_first_use_checks_the_pair_kernel_without_energies(monkeypatch):
    """That is the variant which a simulation launches at nearly every step."""
    faulty = _check._SOURCE.replace("return 4.f", "return (ENERGY ? 4.f : 4.01f)")
    monkeypatch.setattr(_check, "_SOFT", _check.PairVariants(faulty))
    monkeypatch.setattr(_check.SCHEDULE, "_usable", {})
    with pytest.warns(RuntimeWarning, match="forces of a built schedule is off"):
        assert mlx_neighbor.route() == "plain"


def test_a_kernel_that_loses_one_pair_is_replaced(monkeypatch):
    written = Counted.written

    def faulty(counted, capacity):
        return [mx.roll(column, -1, axis=0) for column in written(counted, capacity)]

    monkeypatch.setattr(Counted, "written", faulty)
    monkeypatch.setattr(_check.SEARCH, "_usable", {})
    with pytest.warns(RuntimeWarning, match="plain-MLX route"):
        assert len(mlx_neighbor.find_pairs([[0, 0, 0], [0, 0, 1]], 2.0).i) == 2
    assert mlx_neighbor.route() == "plain"


def test_without_a_compiler():
    script = """
import mlx.core as mx, mlx_neighbor
mx.set_default_device(mx.cpu)
neighbors = mlx_neighbor.NeighborList(1.1, skin=0.1).build([[0, 0, 0]], [1, 1, 1])
print(len(neighbors.pairs.i), neighbors.tiles.mask.sum().item(), mlx_neighbor.route())
neighbors.schedule
"""
    environment = os.environ | {"CXX": "no-such-compiler"}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, text=True, capture_output=True
    )
    assert run.stdout == "6 6 plain\n"
    assert "no C++ compiler" in run.stderr
    assert "a schedule needs kernels" in run.stderr


def test_the_radial_distribution_example():
    example = runpy.run_path(str(EXAMPLES / "radial_distribution.py"))
    assert example["coordination"] == pytest.approx(12, abs=0.01)
    assert example["r"][example["g"].argmax()] == pytest.approx(0.5**0.5, abs=0.02)


def test_the_neural_potential_example():
    pytest.importorskip("ase")
    example = runpy.run_path(str(EXAMPLES / "neural_potential.py"))
    assert example["energies"][-1] < example["energies"][0]
    assert 1 < example["neighbors"].generation < 10
