"""Each of these forces' kernels against its twin, on a sample in a skewed box."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...expressions import TabulatedFunction
from ...system import System
from ..checking import configuration_for, on_both_routes
from ..interface import Setup, Wanted
from .centroids import CustomCentroidBondForce
from .collective import CustomCVForce
from .hbonds import CustomHbondForce
from .listed import CustomCompoundBondForce
from .rmsd import RGForce, RMSDForce

ATOMS = 40  # more than one span
BOX = np.array([[2.0, 0, 0], [0.8, 1.8, 0], [-0.9, 0.6, 1.6]])
LIMIT = 2e-5

_RUNS = np.arange(ATOMS - 2)[:, None] + np.arange(3)
_TABLE = {"f": TabulatedFunction([0, 1, 0.5, -1, 0], (0, 1.5), periodic=True)}
_GLOBAL = {"g": 0.7}
_EVERY_FUNCTION = (
    "k*f(r) + g*(sin(t) + log(t)*exp(-r) + r^g + tanh(z1) + erfc(r)) + select(step(r-1), r, 0);"
    "r=distance(p1,p2); t=angle(p1,p2,p3)"
)


def _centroids(terms: int) -> CustomCentroidBondForce:
    groups, bonds = [range(ATOMS - 3), [39], [38, 2, 37]], np.resize([0, 1, 2, 1], (terms, 2))
    own = {"k": np.linspace(1, 2, terms)}
    return CustomCentroidBondForce("k*g*(x1-y2)^2", groups, bonds, own, parameters=_GLOBAL)


SAMPLES: dict[str, Callable[[], Any]] = {
    "listed terms": lambda: CustomCompoundBondForce(
        _EVERY_FUNCTION,
        _RUNS,
        {"k": _RUNS[:, 0] / 9},
        parameters=_GLOBAL,
        functions=_TABLE,
        periodic=True,
    ),
    "centroids": lambda: _centroids(2),
    "many centroids": lambda: _centroids(ATOMS),
    "hydrogen bonds": lambda: CustomHbondForce(
        "g*u*v*distance(d2,a1)^2",
        _RUNS[:3, :2],
        _RUNS[3:, :1],
        {"u": [1, 2, 3]},
        {"v": _RUNS[3:, 0]},
        exclusions=[[1, k] for k in range(0, ATOMS - 5, 2)],
        cutoff=0.7,
        parameters=_GLOBAL,
        periodic=True,
    ),
    "RMSD": lambda: RMSDForce(np.random.default_rng(1).random((ATOMS, 3)), range(1, ATOMS)),
    "collective variables": lambda: CustomCVForce(
        "g*f(a)+a*b^2",
        {"a": RGForce(), "b": RGForce([3, 4, 9])},
        parameters=_GLOBAL,
        functions=_TABLE,
    ),
}


@functools.cache
def route(sample: str) -> _simt.Route:
    return _simt.Route("mlx-md", functools.partial(compare, sample))


def compare(sample: str) -> Comparison:
    return on_both_routes(sample, functools.partial(_results, sample), LIMIT)


def _results(sample: str, kernels: bool) -> dict[str, np.ndarray]:
    random, molecules = np.random.default_rng(0), np.arange(ATOMS, dtype=np.int32) // 3
    system = System(
        np.linspace(1, 16, ATOMS),
        BOX,
        None,
        np.empty((0, 2), np.int32),
        np.empty(0),
        molecules,
        False,
    )
    positions = random.random((ATOMS, 3)) @ BOX
    force = SAMPLES[sample]().build(Setup(system, positions, BOX, kernels))
    force.kernels = kernels  # whatever an earlier check has found
    at = configuration_for(force, positions, BOX, random.integers(-1, 2, (ATOMS, 3))[molecules])
    # Those forces would need MLX's own operations for more, which a GPU is slow to compile.
    extras = sample not in ("RMSD", "collective variables")
    result = force.evaluate(at, Wanted(True, extras, ("g",) * extras))
    rows = _simt.to_host(result.forces).astype(np.float64)
    found = {"forces": rows[:, :3], "energy": rows[:, 3].sum(keepdims=True)}
    if extras:
        found["virial"] = _simt.to_host(result.virial)
        found["derivative"] = _simt.to_host(result.derivatives["g"])
    return found
