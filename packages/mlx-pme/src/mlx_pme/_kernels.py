"""The reciprocal sum on the kernels: spread, convolve and interpolate."""

import functools
import math

import mlx.core as mx

from ._convolution import FOLDER, SLACK, Convolution, covers
from ._plain import Mesh
from ._simt import Kernel, backend, build_together, lanes

# Sixteen atoms in spatial order fill about 4 x 4 x 8 mesh spacings. A brick holds their stencils,
# with room for the atoms to have moved since they were sorted.
BRICK_ATOMS, BRICK_SIDE, BRICK_LINE = 16, 11, 20


class MeshKernels:
    """One mesh on the default device. Its arrays are flat: see kernels/stencil.h.

    The `fused` convolution is built for each grid, where MLX's FFT is ready at once. With `split`
    it takes five launches even where three would do.
    """

    def __init__(self, mesh: Mesh, split: bool = False, fused: bool = True) -> None:
        self.mesh = mesh
        nx, ny, nz = mesh.grid
        self._share = 1 if backend() == "host" else _rows(mesh.order)
        pitch = 4 * (-(-nz // 4) + _rows(mesh.order) - 1)
        self._shape = (nx, ny, pitch)
        self._sizes = {"nx": nx, "ny": ny, "nz": nz, "pitch": pitch}
        self.size = math.prod(self._shape) + SLACK
        self.fused = fused and covers(mesh.grid, pitch)
        self._convolution = Convolution(mesh, pitch, split) if self.fused else None
        self.split = self._convolution is not None and self._convolution.split

    def build(self) -> None:
        """Compile its kernels side by side, all but the virial's."""
        order = self.mesh.order
        kernels = [_stencil_kernel(name, order) for name in ("spread", "interpolate")]
        if backend() != "host":
            kernels.append(_brick_kernel(order))
        build_together(*kernels, *(self._convolution.kernels if self._convolution else ()))

    def forces(self, rows: mx.array, box: mx.array) -> mx.array:
        """From rows of position and charge, rows of force and energy."""
        density = self.spread(rows, box, bricks=backend() != "host")
        return self.interpolate(rows, box, self.convolve(density, box))

    def forces_and_virial(self, rows: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        """The rows of `forces`, and the (3, 3) virial."""
        density = self.spread(rows, box, bricks=backend() != "host")
        potential, virial = self.convolve_with_virial(density, box)
        return self.interpolate(rows, box, potential), virial

    def spread(self, rows: mx.array, box: mx.array, bricks: bool = False) -> mx.array:
        """`bricks` save atomic additions, so they pay on a GPU, for atoms in spatial order."""
        mesh = (self.size,)
        if not bricks:
            return self._launch("spread", rows, box=box, mesh=mesh)
        kernel, atoms = _brick_kernel(self.mesh.order), rows.shape[0]
        groups = -(-atoms // min(BRICK_ATOMS, lanes()))
        return kernel(groups, rows=rows, box=box, mesh=mesh, atoms=atoms, **self._sizes)[0]

    def convolve(self, density: mx.array, box: mx.array) -> mx.array:
        if self._convolution is None:
            return self.extended(self.mesh.convolve(self.folded(density), box))
        return self._convolution(density, box)

    def convolve_with_virial(self, density: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        if self._convolution is None:
            return self.convolve(density, box), self.mesh.virial_of(self.folded(density), box)
        return self._convolution.with_virial(density, box)

    def interpolate(self, rows: mx.array, box: mx.array, potential: mx.array) -> mx.array:
        return self._launch("interpolate", rows, box=box, mesh=potential, result=rows.shape)

    def folded(self, density: mx.array) -> mx.array:
        """The (nx, ny, nz) charges, with those past nz put back where they belong."""
        nx, ny, nz = self.mesh.grid
        lines = density[:-SLACK].reshape(self._shape)
        whole = mx.pad(lines, [(0, 0), (0, 0), (0, -self._shape[2] % nz)])
        return whole.reshape(nx, ny, -1, nz).sum(axis=2)

    def extended(self, potential: mx.array) -> mx.array:
        """The (nx, ny, nz) potential, continued past nz and made flat."""
        pitch = self._shape[2]
        return mx.tile(potential, (1, 1, -(-pitch // potential.shape[2])))[:, :, :pitch].flatten()

    def _launch(self, name: str, rows: mx.array, **arguments: object) -> mx.array:
        kernel, atoms = _stencil_kernel(name, self.mesh.order), rows.shape[0]
        return kernel(atoms * self._share, rows=rows, atoms=atoms, **self._sizes, **arguments)[0]


def _rows(order: int) -> int:
    """The aligned rows of four that `order` points can touch, as a power of 2."""
    return 2 if order <= 5 else 4


def _spline_defines(order: int) -> dict[str, float]:
    return {"ORDER": order, "FACTORIAL": float(math.factorial(order - 1))}


@functools.cache
def _stencil_kernel(name: str, order: int) -> Kernel:
    defines = _spline_defines(order) | {"ROWS": _rows(order)}
    return Kernel(FOLDER / f"{name}.h", defines=defines, even=True)


@functools.cache
def _brick_kernel(order: int) -> Kernel:
    # With these strides, the lines that one atom adds to lie in different banks of the scratch.
    y_stride = BRICK_LINE + 1
    x_stride = BRICK_SIDE * y_stride + (order - BRICK_SIDE) * y_stride % 32
    defines = _spline_defines(order) | {"MOST": BRICK_ATOMS, "SIDE": BRICK_SIDE, "LINE": BRICK_LINE}
    defines |= {"X_STRIDE": x_stride, "Y_STRIDE": y_stride}
    # The weights, the brick, and a vector for the zeros that run over.
    scratch = 3 * order * BRICK_ATOMS + BRICK_SIDE * x_stride + 32
    return Kernel(FOLDER / "spread_bricks.h", defines=defines, scratch=scratch, members=2)
