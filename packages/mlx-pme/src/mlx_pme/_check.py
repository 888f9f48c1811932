"""The comparison that admits the kernels on a device."""

from collections.abc import Mapping

import mlx.core as mx
import numpy as np

from ._kernels import MeshKernels
from ._plain import Mesh
from ._simt import Route, backend, disagreement
from ._terms import mesh_rows

LIMIT = 5e-5


def self_check() -> Mapping[str, tuple[float, float]]:
    """Each kernel's largest relative difference from plain MLX on a small case, and its limit."""
    random = np.random.default_rng(0)
    atoms = random.uniform(-1, [3, 3, 3, 1], (40, 4))
    atoms[:24, :3] *= 0.15  # a cluster across the corner, whose stencils overlap
    rows = mx.array(atoms.astype(np.float32))
    box = mx.array([[2.0, 0.0, 0.0], [0.4, 2.1, 0.0], [-0.5, 0.6, 2.2]])
    mesh = Mesh(alpha=3.0, grid=(18, 20, 21), order=5, prefactor=1.0)
    kernels = MeshKernels(mesh, split=True)  # five launches, so that every kernel runs
    with mx.stream(mx.cpu):
        density = mesh.spread(rows[:, :3], rows[:, 3], box)
        potential = kernels.extended(mesh.convolve(density, box))
        forces = mesh_rows(mesh.energy, rows, box)
    mx.eval(potential)
    spread = kernels.spread(rows, box)
    convolved, interpolated = (
        kernels.convolve(spread, box),
        kernels.interpolate(rows, box, potential),
    )
    mx.eval(spread, convolved, interpolated)
    with mx.stream(mx.cpu):
        compared = {
            "spread": (kernels.folded(spread), density),
            "convolve": (convolved[: potential.size], potential),
            "interpolate": (interpolated, forces),
        }
    if backend() != "host":
        compared["bricks"] = (kernels.folded(kernels.spread(rows, box, bricks=True)), density)
    return {name: (disagreement(*pair), LIMIT) for name, pair in compared.items()}


ROUTE = Route("mlx-pme", self_check)
