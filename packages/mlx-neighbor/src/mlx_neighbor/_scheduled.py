"""A schedule for any boundaries, and pair functions over it in the caller's atom order.

A schedule wants a periodic box that its atoms fill. So it gets one of our own: the reduced cell,
closed along open axes, and with every wide empty layer cut out.
"""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from . import _simt
from ._builder import ScheduleBuilder
from ._exclusions import Exclusions
from ._given import Values
from ._grid import bin_atoms, cell_mates, wrapped_fractions
from ._lattice import Floats, times
from ._pair_kernel import PairKernel
from ._schedule import Schedule
from ._simt.arguments import as_array
from ._structure import Structure
from ._transfer import upload

# Empty layers keep this many reaches. Over two, an exclusion's nearest image stays the same one.
GAP = 2.1
# In reaches. In a longer box, float32 rounds distances by over 1e-4 of the cutoff.
LONGEST = 2000
# A schedule's grid has about as many cells as atoms, however they cluster. Pairs of atoms that
# share a cell are all tested, and may outnumber those that are really close by this many.
MAX_CROWDING = 2e9
# A pair function that reads a table which it was not given finds this many NaN.
MISSING_TABLE = 1 << 14
NO_DERIVATIVE = "a schedule cannot be differentiated: use the distances of pairs, padded or tiles"


class Scheduled(NamedTuple):
    """The schedule of a `NeighborList`, and the positions that go with it.

    Attributes:
        schedule: It has a periodic box of its own, `schedule.box`.
        positions: (atoms, 3), the latest positions as placed in that box, to `pack` into it.
    """

    schedule: Schedule
    positions: mx.array


class PairResult(NamedTuple):
    """The sums of a pair function over every pair within the cutoff, in the function's units.

    Attributes:
        energy: A scalar, with each pair counted once.
        forces: (atoms, 3).
        virial: A scalar: the sum over pairs of r . f, which is positive for repulsion.
        terms: (3,), the energies that the function sets, which add up to `energy`.
    """

    energy: mx.array
    forces: mx.array
    virial: mx.array
    terms: mx.array


class PlacedSchedule:
    """The schedule of one build. `earlier` lends its plan and capacity, where they still suit."""

    def __init__(
        self,
        built: Structure,
        cutoff: float,
        skin: float,
        exclusions: Exclusions | None,
        earlier: ScheduleBuilder | None,
    ) -> None:
        if len(built.box) > 1:
            raise ValueError("a schedule holds one system, not a batch: use padded or tiles")
        self._built, reach = built, cutoff + skin
        fractions, self._scales = _compacted(built, reach)
        self._moves = fractions - times(built.positions, built.lattice.inverse, built.system)
        positions, box = self._placed(built)
        length = np.linalg.norm(box, axis=1).max()
        if length > LONGEST * reach:
            raise ValueError(
                f"these atoms spread over {length:g}, and a schedule takes {LONGEST} times "
                "cutoff + skin: use pairs, padded or tiles"
            )
        bins = bin_atoms(built, reach)
        close = cell_mates(np.diff(bins.starts))
        if earlier is not None and earlier.atoms == built.atoms and earlier.covers(box):
            self.builder = earlier
        else:
            seen = close / max(built.atoms, 1) / abs(np.linalg.det(bins.edges[0]))
            density = max(seen, built.atoms / abs(np.linalg.det(box)))
            self.builder = ScheduleBuilder(built.atoms, box, cutoff, skin, exclusions, density)
        _check_crowding(fractions / self._scales[:, None], self.builder, close)

        at, weights, cell = upload(positions, np.zeros(built.atoms), box)
        self._schedule, _ = self.builder.build(at, weights, cell)
        needed = int(_simt.to_host(self._schedule.needed))
        if not 0 <= needed <= self.builder.capacity:
            self.builder = self.builder.with_room_for(needed)
            self._schedule, _ = self.builder.build(at, weights, cell)

    def at(self, now: Structure, traced: list[mx.array]) -> Scheduled:
        """`traced` are the arrays that `now` was read from."""
        positions, box = _simt.no_derivative(NO_DERIVATIVE, upload(*self._placed(now)), traced)
        return Scheduled(self._schedule.in_box(box), positions)

    def _placed(self, now: Structure) -> tuple[Floats, Floats]:
        cell = self._built.lattice.in_box(now.box)
        positions = now.positions + times(self._moves, cell, now.system)
        return positions.T, self._scales[:, None] * cell[0]


def evaluate(
    scheduled: Scheduled, kernel: PairKernel, weights: Values, parameters: Values, table: Values
) -> PairResult:
    schedule, positions = scheduled
    atoms = len(positions)
    weights = mx.ones(atoms) if weights is None else _floats(weights, "weights", (atoms,))
    if parameters is None:
        parameters = mx.zeros((atoms, 2))
    parameters = _floats(parameters, "parameters", (atoms, 2))
    table = mx.full(MISSING_TABLE, mx.nan) if table is None else _floats(table, "table", None)
    if atoms == 0:
        return PairResult(mx.zeros(()), mx.zeros((0, 3)), mx.zeros(()), mx.zeros(3))
    rows = schedule.pack(positions, weights)
    sums = kernel(schedule, rows, schedule.to_slots(parameters), table, energy=True)
    assert sums.energies is not None
    totals = sums.energies.sum(axis=0)
    forces = schedule.to_atoms(sums.forces, atoms)[:, :3]
    result = PairResult(totals[:3].sum(), forces, totals[3], totals[:3])
    return _simt.no_derivative(NO_DERIVATIVE, result, positions, weights, parameters, table)


def _floats(values: Values, name: str, shape: tuple[int, ...] | None) -> mx.array:
    values = as_array(name, values)
    if not isinstance(values, mx.array):
        (values,) = upload(values.astype(np.float32))
    if shape is not None and values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}")
    return values.astype(mx.float32)  # type: ignore[no-any-return]


def _compacted(structure: Structure, reach: float) -> tuple[Floats, Floats]:
    """(3, atoms) coordinates along the cell's rows, and the length of our box in each row."""
    fractions, _, _ = wrapped_fractions(structure)
    lattice = structure.lattice
    widest = GAP * reach / lattice.widths[0]
    scales = np.where(lattice.periodic[0], np.minimum(widest, 1), widest)
    for axis in range(3 if structure.atoms else 0):
        order = np.argsort(fractions[axis])
        along = fractions[axis, order]
        cut = np.cumsum(np.maximum(np.diff(along, prepend=along[0]) - widest[axis], 0))
        around = 1 - (along[-1] - along[0]) if lattice.periodic[0, axis] else np.inf
        scales[axis] = along[-1] - along[0] - cut[-1] + min(around, widest[axis])
        fractions[axis, order] = along - along[0] - cut
    return fractions, scales


def _check_crowding(fractions: Floats, builder: ScheduleBuilder, close: float) -> None:
    counts = builder.grid
    index = (fractions * np.array(counts)[:, None]).astype(np.int64)
    cells = np.ravel_multi_index(tuple(index), counts, mode="clip")
    if cell_mates(np.bincount(cells)) - close > MAX_CROWDING:
        raise ValueError(
            "a schedule cannot search a large cluster among far-flung atoms: use pairs, padded "
            "or tiles"
        )
