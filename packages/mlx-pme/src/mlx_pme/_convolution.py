"""The plan of the fused convolution: radices, tiles and tables for kernels/tile.h and its users.

It takes three launches where a plane of constant x fits a team's scratch, and five where not.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._laws import DISPERSION, dispersion_fits
from ._plain import Grid, Mesh, frequencies, spline_moduli
from ._simt import Kernel, backend, lanes, to_device

FOLDER = Path(__file__).parent / "kernels"
# Floats of scratch that a team may have: Metal's 32 KB.
SCRATCH = 8192
# Floats after the end of an array, for loads that run over: the widest tile and a vector.
SLACK = 64
# A larger butterfly does not fit the registers.
MAX_RADIX = 16
# A longer axis would leave a tile under four columns wide.
MAX_SIZE = 600
# Groups in a team. Twice as many were no quicker on an H200, and may be more than Metal launches.
MEMBERS = 8
# Columns in a GPU's tile along x or z: half a cache line, which leaves a small mesh enough teams.
MAX_WIDTH = 16

Radices = tuple[int, int, int]


@functools.cache
def radices(size: int) -> Radices | None:
    """The fewest and then the most even factors of `size`, padded with ones."""
    for count in (1, 2, 3):
        choices = itertools.combinations_with_replacement(range(2, MAX_RADIX + 1), count)
        if found := [c for c in choices if math.prod(c) == size]:
            a, b, c = (*min(found, key=max), 1, 1)[:3]
            return a, b, c
    return None


def covers(grid: Grid, pitch: int) -> bool:
    """The padding of a line must wrap only once, and each size must have radices."""
    return pitch <= 2 * grid[2] and all(size <= MAX_SIZE and radices(size) for size in grid)


class Convolution:
    """From charges to potential, on a flat (nx, ny, pitch) mesh that is followed by SLACK.

    With `split` it takes five launches even where three would do.
    """

    def __init__(self, mesh: Mesh, pitch: int, split: bool = False) -> None:
        nx, ny, nz = mesh.grid
        self._x, self._y, self._z = (_Axis(size, mesh.order) for size in mesh.grid)
        self._dispersion = mesh.law is DISPERSION
        self._ky = ny // 2 + 1
        self._strip = lanes() if backend() == "host" else 1
        self._members = 1 if backend() == "host" else MEMBERS
        self._points = nx * nz * self._ky
        self._spectrum = (2 * self._points + SLACK,)
        self._mesh = (nx * ny * pitch + SLACK,)

        self.kernels: list[Kernel] = []  # those that a call launches
        parts = self._plan_planes(pitch, split)
        self._plane_teams = nx * parts
        self.split = parts > 1
        self._along_z = self._plan_z() if self.split else None
        self._plan_x(mesh)

    def __call__(self, density: mx.array, box: mx.array) -> mx.array:
        (spectrum,) = self._along_x(given=self._spectrum_of(density), box=box)
        return self._potential_of(spectrum)

    def with_virial(self, density: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        """The potential, and the (3, 3) virial of the charges' energy in it."""
        virials, spectrum = self._along_x_with_virial(given=self._spectrum_of(density), box=box)
        return self._potential_of(spectrum), virials.sum(axis=0)[:, :3]

    def _spectrum_of(self, density: mx.array) -> mx.array:
        """The transform along y and z."""
        teams, tables, shape = self._plane_teams, self._plane_tables, self._spectrum
        (spectrum,) = self._forward(teams, mesh=density, tables=tables, spectrum=shape)
        if self._along_z:
            (spectrum,) = self._along_z(given=spectrum, inverted=False)
        return spectrum

    def _potential_of(self, spectrum: mx.array) -> mx.array:
        teams, tables = self._plane_teams, self._plane_tables
        if self._along_z:
            (spectrum,) = self._along_z(given=spectrum, inverted=True)
        return self._backward(teams, spectrum=spectrum, tables=tables, mesh=self._mesh)[0]

    def _plan_planes(self, pitch: int, split: bool) -> int:
        """Set up the two plane kernels, and return the number of teams to a plane."""
        y, z, ky = self._y, self._z, self._ky
        pairs = -(-z.size // 2)
        row_of = np.argsort(y.order)
        rows = [row_of[:ky], row_of[-np.arange(ky)], np.zeros(self._strip)]
        for parts in range(1 + split, pairs + 1):
            width = -(-pairs // parts)
            tables = _joined([y.twiddles, z.twiddles if parts == 1 else [], *rows])
            lines, turned = self._pitch(width), self._pitch(ky)
            scratch = tables.size + max(2 * y.size * lines, 4 * width * turned)
            # The host has room for a tile one vector wide, however long.
            if scratch <= SCRATCH or width <= self._strip:
                break
        defines: dict[str, int | str] = {
            "NY": y.size,
            "NZ": z.size,
            "PITCH": pitch,
            "WIDTH": width,
            "LINES_PITCH": lines,
            "TURNED_PITCH": turned,
            "Y_RADICES": y.text,
            "Z_RADICES": z.text,
        }
        self._plane_tables = to_device(tables)
        self._forward, self._backward = (
            self._kernel(name, defines, tables, scratch)
            for name in ("planes_forward", "planes_backward")
        )
        return -(-pairs // width)

    def _plan_z(self) -> Callable[..., list[mx.array]]:
        tables = _joined([self._z.twiddles])
        return self._columns("along_z", self._z, self._ky, tables)

    def _plan_x(self, mesh: Mesh) -> None:
        x, y, z, ky = self._x, self._y, self._z, self._ky
        weight = x.weight * mesh.wave_factor
        rows = np.stack([x.plus, x.minus, weight], axis=1)[x.order]
        waves = np.broadcast_arrays(
            y.plus[:ky],
            z.plus[z.order, None],
            y.minus[:ky],
            z.minus[z.order, None],
            y.weight[:ky] * z.weight[z.order, None],
        )
        decay = (math.pi / mesh.alpha) ** 2 / math.log(2)
        tables = _joined([x.twiddles, rows, decay, np.square(mesh.inverse_longest)])
        table = to_device(_joined([*waves, np.zeros(SLACK)]))
        self._along_x, self._along_x_with_virial = (
            functools.partial(self._columns("along_x", x, z.size * ky, tables, virial), waves=table)
            for virial in (False, True)
        )

    def _columns(
        self,
        name: str,
        axis: "_Axis",
        columns: int,
        tables: NDArray[np.float64],
        virial: bool = False,
    ) -> Callable[..., list[mx.array]]:
        room = (SCRATCH - tables.size) // (2 * axis.size)
        width = self._strip if self._strip > 1 else min(MAX_WIDTH, 1 << room.bit_length() - 1)
        defines: dict[str, int | str] = {
            "LENGTH": axis.size,
            "COLUMNS": columns,
            "WIDTH": width,
            "RADICES": axis.text,
            "VIRIAL": virial,
        }
        if self._dispersion and name == "along_x":
            defines |= dispersion_defines()
        scratch = tables.size + 2 * axis.size * width
        kernel = self._kernel(name, defines, tables, scratch)
        teams = self._points // (axis.size * columns) * -(-columns // width)
        outputs = {"spectrum": self._spectrum, "virials": (teams * self._members, 3, 4)}
        return functools.partial(kernel, teams, tables=to_device(tables), **outputs)

    def _kernel(
        self,
        name: str,
        defines: Mapping[str, int | str],
        tables: NDArray[np.float64],
        scratch: int,
    ) -> Kernel:
        kernel = Kernel(
            FOLDER / f"{name}.h",
            defines={**defines, "SPECTRUM": self._points, "TABLES": tables.size},
            fragments={
                "roots": _roots(),
                "virial_output": "OUT(float) virials," if defines.get("VIRIAL") else "",
            },
            scratch=scratch,
            members=MEMBERS,
            grain=4,
        )
        if not defines.get("VIRIAL"):
            self.kernels.append(kernel)
        return kernel

    def _pitch(self, width: int) -> int:
        """Whole vectors on the host. Odd on a GPU, so that a column is spread over the banks."""
        return width | 1 if self._strip == 1 else -(-width // self._strip) * self._strip


class _Axis:
    def __init__(self, size: int, order: int) -> None:
        factors = radices(size)
        assert factors is not None
        self.size, self.radices = size, factors
        self.text = ", ".join(map(str, factors))
        # The frequency that the forward transform leaves in each row.
        self.order = np.arange(size).reshape(factors[::-1]).T.ravel()
        self.twiddles = _unit_roots(size).view(np.float64)
        self.plus, self.minus = frequencies(size, 1), frequencies(size, -1)
        self.weight = 1 / spline_moduli(size, order)


def _unit_roots(size: int) -> NDArray[np.complex128]:
    return np.exp(-2j * np.pi * np.arange(size) / size).round(15)


@functools.cache
def _roots() -> str:
    """The function `root<R>` of kernels/butterfly.h."""
    text = ""
    for size in range(3, MAX_RADIX + 1):
        cases = "".join(
            f"  if (k == {k}) return {{{w.real:.9e}f, {w.imag:.9e}f}};\n"
            for k, w in enumerate(_unit_roots(size))
        )
        text += f"template <> FN Two<float> root<{size}>(int k) {{\n{cases}  return {{}};\n}}\n"
    return text


def horner(coefficients: NDArray[np.float64]) -> str:
    """The source of a polynomial in `v`, from its coefficients with the lowest power first."""
    return " + v * (".join(f"{c:.9e}f" for c in coefficients) + ")" * (len(coefficients) - 1)


def dispersion_defines() -> dict[str, str]:
    """The two polynomials in `v` that the kernels need for that law."""
    weight, slope = dispersion_fits()
    return {"DISPERSION_WEIGHT": horner(weight), "DISPERSION_SLOPE": horner(slope)}


def _joined(parts: Iterable[ArrayLike]) -> NDArray[np.float64]:
    """One flat table, padded to whole vectors so that the tile after it is aligned."""
    flat = np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)
    return np.pad(flat, (0, -flat.size % 16))
