"""A bias as a description, and the self-check of its kernels."""

from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...system import System
from ..interface import Configuration, Lists, Setup, Wanted
from ..transfer import as_array, rows_of
from .force import ON_GRID, BiasForce, Well
from .grid import Grid

LIMIT = 1e-4


@dataclass(frozen=True)
class Bias:
    wells: tuple[Well, ...]
    grid: Grid | None = None

    def build(self, setup: Setup) -> BiasForce:
        return BiasForce(self.wells, self.grid, setup.system, setup.kernels and ROUTE.use_kernels())


def compare() -> Comparison:
    fused = _results(kernels=True)
    with mx.stream(mx.cpu):
        plain = _results(kernels=False)
    return {
        f"bias: {name}": (_simt.disagreement(fused[name], plain[name]), LIMIT) for name in fused
    }


ROUTE = _simt.Route("mlx-md", compare)


def _results(kernels: bool) -> dict[str, np.ndarray]:
    """Each kind of coordinate in a skewed box, with groups of several molecules and spans."""
    random, cell = np.random.default_rng(0), np.array([[2.0, 0, 0], [1, 1.8, 0], [0.9, 0.6, 1.6]])
    nothing, molecules = np.empty((0, 2), np.int32), np.arange(50, dtype=np.int32) // 5
    system = System(random.uniform(1, 16, 50), cell, None, nothing, np.empty(0), molecules, False)
    near_box, box = rows_of(random.random((50, 3)) @ cell), _simt.to_device(cell)
    groups = [40, 41], [43], range(38), [47]
    wells = [Well(groups[:n], 0.1 * n, 30, 0.05, 0.4 * (5 - n)) for n in (4, 3, 2)]
    grid, results = Grid(-np.pi, np.pi / 16, 33, 2 * np.pi), {}
    for label, force in (
        ("wells", BiasForce(wells, None, system, kernels)),
        ("grid", BiasForce(wells[:1], grid, system, kernels)),
    ):
        given = {name: as_array(value) for name, value in force.parameters.items()}
        results[f"{label}, coordinates"] = values = force.values(near_box, box)
        for shift in (0.3, -0.1) if ON_GRID in given else ():
            center = _simt.to_device(_simt.to_host(values) + shift)
            given[ON_GRID], hill = grid.with_hill(given[ON_GRID], center, 0.4, 5, 9, kernels)
            results["hill"] = hill
        given |= force.derive(given)
        at = Configuration(box, given, None, near_box, near_box, box, near_box, Lists((), {}, {}))
        found = force.evaluate(at, Wanted(energies=True, virial=True))
        assert found.energies is not None
        assert found.virial is not None
        results[f"{label}, forces"], results[f"{label}, virial"] = found.forces[:, :3], found.virial
        results[f"{label}, energy"] = found.energies[:, 3].sum()
    return {name: _simt.to_host(array) for name, array in results.items()}
