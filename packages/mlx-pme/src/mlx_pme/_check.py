"""The comparisons with plain MLX that admit the kernels of `mesh` on a device.

Spreading and interpolation are built for each spline order, and are checked when a `PME` of that
order is first made. The convolution is built for each grid, so the very kernels that a `PME` will
launch are checked before their first use, which builds nothing more.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from ._kernels import MeshKernels
from ._laws import DISPERSION
from ._plain import ORDERS, Mesh
from ._simt import Route, backend, disagreement, vmappable
from ._terms import mesh_rows

LIMIT = 5e-5
SMALL = Mesh(alpha=3.0, grid=(18, 20, 21), order=5, prefactor=1.0)
# On more mesh points than this, plain MLX would take seconds and much memory.
MAX_POINTS = 1 << 21
_SHAPE = np.array([[1.0, 0.0, 0.0], [0.19, 0.98, 0.0], [-0.21, 0.26, 0.94]])  # unit box vectors

Comparison = dict[str, tuple[float, float]]


def every_kernel() -> Comparison:
    found = _stencils(SMALL.order)
    for order in set(ORDERS) - {SMALL.order}:
        found |= {f"{name}, order {order}": pair for name, pair in _stencils(order).items()}
    whole, dispersion = MeshKernels(SMALL), MeshKernels(dataclasses.replace(SMALL, law=DISPERSION))
    return found | {
        "convolve": _convolution(whole, mapped=False),
        "convolve in parts": _convolution(MeshKernels(SMALL, split=True), mapped=False),
        "convolve by MLX's FFT": _convolution(MeshKernels(SMALL, fused=False), mapped=False),
        "mesh under vmap": _forces(whole, mapped=True),
        "virial": _virial(whole, mapped=False),
        "convolve, r^-6": _convolution(dispersion, mapped=False),
        "virial, r^-6": _virial(dispersion, mapped=False),
    }


def admitted(kernels: MeshKernels, mapped: bool) -> bool:
    """Whether these kernels agree with plain MLX, alone or, if `mapped`, under `mx.vmap`."""

    def compare() -> Comparison:
        tried = _small_enough(kernels)
        if not mapped:
            tried.build()
        return {"convolve": _convolution(tried, mapped), "mesh": _forces(tried, mapped)}

    return Route("mlx-pme", compare).use_kernels()


def virial_admitted(kernels: MeshKernels, mapped: bool) -> bool:
    """The same for the virial, whose kernel is built only once it is asked for."""
    route = Route("mlx-pme", lambda: {"virial": _virial(_small_enough(kernels), mapped)})
    return not kernels.fused or route.use_kernels()


def _small_enough(kernels: MeshKernels) -> MeshKernels:
    if math.prod(kernels.mesh.grid) <= MAX_POINTS:
        return kernels
    small = dataclasses.replace(SMALL, order=kernels.mesh.order, law=kernels.mesh.law)
    return MeshKernels(small, kernels.split, kernels.fused)


def _stencils(order: int) -> Comparison:
    mesh = dataclasses.replace(SMALL, order=order)
    kernels, (rows, box) = MeshKernels(mesh, fused=False), _atoms_and_box(mesh)
    kernels.build()
    with mx.stream(mx.cpu):
        density = mesh.spread(rows[:, :3], rows[:, 3], box)
        potential = kernels.extended(mesh.convolve(density, box))
        forces = mesh_rows(mesh.energy, rows, box)
    mx.eval(potential)
    spread = {"spread": kernels.spread(rows, box)}
    if backend() != "host":
        spread["bricks"] = kernels.spread(rows, box, bricks=True)
    interpolated = kernels.interpolate(rows, box, potential)
    mx.eval(spread, interpolated)
    with mx.stream(mx.cpu):
        compared = {name: (kernels.folded(found), density) for name, found in spread.items()}
    compared["interpolate"] = interpolated, forces
    return {name: (disagreement(*pair), LIMIT) for name, pair in compared.items()}


def _convolution(kernels: MeshKernels, mapped: bool) -> tuple[float, float]:
    """Of a random charge at every mesh point, which holds every frequency."""
    density = np.random.default_rng(0).standard_normal(kernels.size, np.float32)
    box = _atoms_and_box(kernels.mesh)[1]
    with mx.stream(mx.cpu):
        folded = kernels.folded(mx.array(density))
        expected = kernels.extended(kernels.mesh.convolve(folded, box))
    found = _launched(kernels.convolve, mx.array(density), box, mapped)
    with mx.stream(mx.cpu):
        return disagreement(found[: expected.size], expected), LIMIT


def _forces(kernels: MeshKernels, mapped: bool) -> tuple[float, float]:
    rows, box = _atoms_and_box(kernels.mesh)
    with mx.stream(mx.cpu):
        expected = mesh_rows(kernels.mesh.energy, rows, box)
    return disagreement(_launched(kernels.forces, rows, box, mapped), expected), LIMIT


def _virial(kernels: MeshKernels, mapped: bool) -> tuple[float, float]:
    """The worse of the virial and the forces that come with it."""
    mesh, (rows, box) = kernels.mesh, _atoms_and_box(kernels.mesh)
    with mx.stream(mx.cpu):
        # In float32, MLX's sums over a large mesh would use up most of the limit.
        virial = mesh.virial_of(mesh.spread(rows[:, :3], rows[:, 3], box), box.astype(mx.float64))
        expected = mesh_rows(mesh.energy, rows, box), virial
    found = _launched(kernels.forces_and_virial, rows, box, mapped)
    return max(map(disagreement, found, expected)), LIMIT


def _launched(
    function: Callable[[mx.array, mx.array], Any], given: mx.array, box: mx.array, mapped: bool
) -> Any:
    """`function(given, box)`, if `mapped` as the second of two copies under `mx.vmap`."""
    if not mapped:
        found = function(given, box)
        mx.eval(found)
        return found
    with mx.stream(mx.cpu):
        stacks = [mx.stack([0.5 * array, array]) for array in (given, box)]
    mx.eval(stacks)
    with vmappable():
        found = mx.vmap(function)(*stacks)
    mx.eval(found)
    with mx.stream(mx.cpu):
        return tree_map(lambda stack: stack[1, ...], found)


def _atoms_and_box(mesh: Mesh) -> tuple[mx.array, mx.array]:
    """A skewed box, so large for the mesh that the highest frequencies count."""
    spacing = np.array(mesh.grid) / mesh.alpha
    lengths = spacing / np.maximum(1, 1.1 * spacing * mesh.inverse_longest)
    random = np.random.default_rng(0)
    # Within 10 mesh points of the corner, where float32 places them alike on any mesh.
    points = random.uniform(-10, 10, (40, 3))
    points[:24] *= 0.15  # a cluster whose stencils overlap
    box = lengths[:, None] * _SHAPE
    rows = np.column_stack([points / mesh.grid @ box, random.uniform(-1, 1, len(points))])
    return mx.array(rows.astype(np.float32)), mx.array(box.astype(np.float32))


ROUTES = {order: Route("mlx-pme", functools.partial(_stencils, order)) for order in ORDERS}
