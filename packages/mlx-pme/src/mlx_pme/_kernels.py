"""The reciprocal sum on the kernels: spread, convolve and interpolate."""

import functools
import math
from pathlib import Path

import mlx.core as mx

from ._plain import Mesh
from ._simt import Kernel

FOLDER = Path(__file__).parent / "kernels"


class MeshKernels:
    """One mesh on the default device. Its arrays are (nx, ny, pitch): see kernels/stencil.h."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        nx, ny, nz = mesh.grid
        self._share = _share(mesh.order)
        pitch = 4 * (-(-nz // 4) + self._share - 1)
        self._shape = (nx, ny, pitch)
        self._sizes = {"nx": nx, "ny": ny, "nz": nz, "pitch": pitch}

    def spread(self, rows: mx.array, box: mx.array) -> mx.array:
        n = rows.shape[0]
        kernel = _stencil_kernel("spread", self._mesh.order)
        return kernel(
            n * self._share, rows=rows, box=box, mesh=self._shape, atoms=n, **self._sizes
        )[0]

    def convolve(self, density: mx.array, box: mx.array) -> mx.array:
        return self.extended(self._mesh.convolve(self.folded(density), box))

    def interpolate(self, rows: mx.array, box: mx.array, potential: mx.array) -> mx.array:
        n = rows.shape[0]
        kernel = _stencil_kernel("interpolate", self._mesh.order)
        return kernel(
            n * self._share,
            rows=rows,
            box=box,
            mesh=potential,
            result=(n, 4),
            atoms=n,
            **self._sizes,
        )[0]

    def folded(self, density: mx.array) -> mx.array:
        """The (nx, ny, nz) charges, with those past nz put back where they belong."""
        nx, ny, nz = self._mesh.grid
        whole = mx.pad(density, [(0, 0), (0, 0), (0, -self._shape[2] % nz)])
        return whole.reshape(nx, ny, -1, nz).sum(axis=2)

    def extended(self, potential: mx.array) -> mx.array:
        """The (nx, ny, nz) potential, continued past nz."""
        pitch = self._shape[2]
        return mx.tile(potential, (1, 1, -(-pitch // potential.shape[2])))[:, :, :pitch]


def _share(order: int) -> int:
    """Lanes to an atom: the aligned rows of four that `order` points can touch, as a power of 2."""
    return 2 if order <= 5 else 4


@functools.cache
def _stencil_kernel(name: str, order: int) -> Kernel:
    defines = {
        "ORDER": order,
        "SHARE": _share(order),
        "FACTORIAL": float(math.factorial(order - 1)),
    }
    return Kernel(FOLDER / f"{name}.h", defines=defines, grain=2048)
