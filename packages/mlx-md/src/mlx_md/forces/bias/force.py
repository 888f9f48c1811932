"""The force of umbrella windows, of a ligand's restraints and of metadynamics, in one launch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ... import _simt
from ...model.arrays import Floats
from ...system import System
from ..bonded.coordinates import bond_angle, dihedral, flat_bottom, norm
from ..geometry import inverse, times
from ..interface import Configuration, Contribution, Force, Term, Wanted
from ..restraints.sets import atoms_of, digest_of, to_nearest_image
from .grid import Grid

# A selection, or the indices of atoms. It stands for their centre of mass.
Group = str | Sequence[int]
# The parameters: the wells' centres, a factor on their energies, and the array on the grid.
CENTERS, STRENGTH, ON_GRID = "bias_centers", "lambda_restraints", "bias_grid"
_SETTINGS = "strength and centres"  # among the derived parameters
_ALWAYS = 1e9  # how far a well is harmonic, if it never becomes linear

_KERNEL = _simt.Kernel(Path(__file__).parent / "bias.h", members=1)


class Well(NamedTuple):
    """k x² / 2, where x is how far the distance, angle or dihedral of two to four groups is beyond
    `center` ± `half_width`. Past an x of `harmonic_for`, the force stays the same."""

    groups: Sequence[Group]
    center: float
    k: float
    half_width: float = 0.0
    harmonic_for: float = _ALWAYS

    def energy(self, values: Floats) -> Floats:
        """In kJ/mol, on the host."""
        off = values - self.center
        if len(self.groups) == 4:
            off = off - 2 * np.pi * np.rint(off / (2 * np.pi))
        x = np.maximum(np.abs(off) - self.half_width, 0)
        capped = np.minimum(x, self.harmonic_for)
        return np.asarray(self.k * capped * (x - capped / 2))


class BiasForce(Force):
    """With a `grid`, there is one well, and the energy also has a function of its coordinate."""

    name = "bias"
    conserves_momentum = True

    def __init__(
        self, wells: Sequence[Well], grid: Grid | None, system: System, kernels: bool
    ) -> None:
        self._grid, self._periodic, self.kernels = grid, system.box is not None, kernels
        self._stretch = _simt.to_device(stretch_of(system)) if system.open_axes else None
        self.merges = self._stretch is None
        self._groups = [[_members(g, system) for g in well.groups] for well in wells]
        table, start = np.zeros((len(wells), 12), np.int32), 0
        for own, groups in zip(table, self._groups, strict=True):
            molecules = [system.molecules[rows[:, 0].astype(int)] for rows in groups]
            own[0], starts = len(groups), start + np.cumsum([0, *map(len, groups)])
            own[4 : 4 + len(starts)], start = starts, starts[-1]
            for k in range(1, len(groups)):
                if np.array_equal(groups[k - 1], groups[k]):
                    raise ValueError("two neighboring groups of a coordinate have the same atoms")
                own[k] = self._periodic and np.ptp(np.concatenate(molecules[k - 1 : k + 1])) > 0
        members = np.concatenate([rows for groups in self._groups for rows in groups])
        self._apart = table[:, 1:4] != 0
        self.within_molecules = self._periodic and not self._apart.any()
        self._table, self._members = _simt.to_device(table, np.int32), _simt.to_device(members)
        shapes = [[w.half_width, w.k, w.harmonic_for, 0] for w in wells]
        self._shapes = _simt.to_device(np.pad(shapes, [(0, 1), (0, 0)]))
        first = {CENTERS: np.array([float(w.center) for w in wells]), STRENGTH: 1.0}
        first |= {ON_GRID: np.zeros((grid.nodes, 2))} if grid else {}
        self.parameters = MappingProxyType(first)
        self.identity = self.fingerprint = digest_of(table, members, shapes, grid or ())

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        joined = mx.concatenate([parameters[STRENGTH].reshape(1), parameters[CENTERS]])
        return {_SETTINGS: mx.pad(joined, (0, 7))}

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        settings, grid = at.parameters[_SETTINGS], at.parameters.get(ON_GRID)
        if not self.kernels or wanted.derivatives:
            return self._plain(at, wanted)
        atoms = len(at.near_box)
        rows = self._launch(at.near_box, at.box, atoms + 3 * wanted.virial, settings, grid)
        if wanted.virial:
            return Contribution(rows[:atoms], rows[:atoms], rows[atoms:, :3])
        return Contribution(rows, rows if wanted.energies else None)

    @property
    def terms(self) -> Mapping[str, Term]:
        return {self.name: Term(3)}

    def values(self, near_box: mx.array, box: mx.array) -> mx.array:
        """(wells + 1, 4), whose first column has the coordinates in nm or radians."""
        if self.kernels:
            return self._launch(near_box, box, len(self._shapes), None, None)
        values = [_value(steps) for steps in self._steps(near_box[:, :3], box)]
        return mx.pad(mx.stack(values)[:, None], [(0, 1), (0, 3)])

    def _for_images(self, box: mx.array) -> mx.array:
        return box if self._stretch is None else box * self._stretch

    def _launch(
        self,
        near_box: mx.array,
        box: mx.array,
        rows: int,
        settings: mx.array | None,
        on_grid: mx.array | None,
    ) -> mx.array:
        """Without `settings`, it gives only the coordinates."""
        grid = self._grid or Grid(0, 1, 0)
        (out,) = _KERNEL(
            len(self._groups),
            positions=near_box,
            table=self._table,
            members=self._members,
            wells=self._shapes,
            settings=self._shapes if settings is None else settings,
            grid=self._shapes if on_grid is None else on_grid,
            box=self._for_images(box),
            out=(rows, 4),
            periodic=self._periodic,
            only_values=settings is None,
            virial_at=len(near_box) * (rows > len(near_box)),
            nodes=grid.nodes,
            low=grid.low,
            spacing=grid.spacing,
        )
        return out

    def _plain(self, at: Configuration, wanted: Wanted) -> Contribution:
        def energy(x: mx.array, strain: mx.array, given: dict[str, Any]) -> mx.array:
            total = mx.array(0.0)
            for n, steps in enumerate(self._steps(x, at.box)):
                half, k, reach, _ = self._shapes[n]
                value = _value(steps + times(steps, strain))
                off = value - given[CENTERS][n]
                if len(steps) == 3:
                    off = off - 2 * math.pi * mx.stop_gradient(mx.round(off / (2 * math.pi)))
                total += flat_bottom(
                    mx.abs(off), -half - 1, half, half + reach, k * given[STRENGTH]
                )
                total += self._grid.at(given[ON_GRID], value) if self._grid else 0
            return total

        given = {name: at.parameters[name] for name in self.parameters}
        arguments = at.near_box[:, :3], mx.zeros((3, 3)), given
        total, (slopes, by_strain, derivatives) = mx.value_and_grad(energy, (0, 1, 2))(*arguments)
        return Contribution(-slopes, total * mx.array([[0, 0, 0, 1]]), -by_strain, derivatives)

    def _steps(self, positions: mx.array, box: mx.array) -> list[mx.array]:
        """For each coordinate, (groups - 1, 3) the vectors from each centre to the next."""
        box = self._for_images(box)

        def center(members: Floats) -> mx.array:
            x, anchors = (positions[mx.array(members[:, k].astype(np.int32))] for k in (0, 1))
            if self._periodic:
                images = mx.round(times(anchors - x[:1], inverse(box)))
                x = x - mx.stop_gradient(times(images, box))
            return (x * mx.array(members[:, 2:3].astype(np.float32))).sum(axis=0)

        found = []
        for groups, apart in zip(self._groups, self._apart, strict=True):
            centers = mx.stack([center(members) for members in groups])
            steps = centers[1:] - centers[:-1]
            if apart.any():
                shifts = to_nearest_image(mx.stop_gradient(steps), box, mx.zeros(steps.shape) > 0)
                steps = steps + mx.stop_gradient(shifts) * mx.array(apart[: len(steps), None])
            found.append(steps)
        return found


def stretch_of(system: System) -> Floats:
    """(3, 1) factors on the box vectors, after which no image along an open one is the nearest."""
    return np.where(system.periodic, 1.0, 2.0**12)[:, None]


def _value(steps: mx.array) -> mx.array:
    if len(steps) == 3:
        return dihedral(steps[None])[0]
    return bond_angle(-steps[0], steps[1]) if len(steps) == 2 else norm(steps[0])


def _members(group: Group, system: System) -> Floats:
    """(atoms, 4), as bias.h has them. A group with no mass has equal weights."""
    atoms = np.unique(atoms_of(group, system))
    _, firsts, owners = np.unique(system.molecules[atoms], return_index=True, return_inverse=True)
    masses = system.masses[atoms] if system.masses[atoms].any() else np.ones(len(atoms))
    return np.column_stack([atoms, atoms[firsts][owners], masses / masses.sum(), 0 * masses])
