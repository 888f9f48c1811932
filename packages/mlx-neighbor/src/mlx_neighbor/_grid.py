"""Sorts atoms into cells, and lists the cells within reach of each. Empty cells are never stored.

This runs on the host in float64, and leaves each atom relative to the corner of its own cell. So
float32 distances are equally exact in any box, and at any distance from the origin.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _simt
from ._lattice import Flags, Floats, Ints, Lattice, times
from ._structure import Structure

Method = Literal["auto", "dense", "cells"]

# Distance tests in one search: about what the longest list takes.
MAX_TESTS = 2e10
# Runs beyond each cell's 27, which a cutoff longer than the box adds.
MAX_IMAGES = 1e7
# `auto` leaves a system unsorted up to this many atoms; `tools/benchmark_neighbor.py --methods`
# measures both. A CPU gains only in open space. A GPU, given a small batch, gains in a box too.
DENSE_ATOMS = 256
GPU_DENSE_ATOMS = 1024
GPU_DENSE_BATCH = 16_384
# Unsorted atoms share one corner, so their rounding grows with the system's width, in cutoffs.
DENSE_EXTENT = 8
# Where there are many cells, they are widened to about this many atoms, which fill the lanes.
MANY_CELLS = 256
CELL_ATOMS = 20
# Each is by up to four times, and rounding grows with a cell's width.
MAX_WIDENINGS = 2
WIDEST_CELL = 16


class Bins(NamedTuple):
    """Atoms in slots, sorted by system and then by cell."""

    atoms: Ints  # (slots,): ascending within a cell
    local: Floats  # (3, slots): from the corner of the cell
    images: NDArray[
        np.int32
    ]  # (3, slots): the multiples of the caller's box that wrapped each atom
    starts: Ints  # (cells + 1,): the first slot of each occupied cell
    keys: Ints  # (cells,): ascending
    places: Ints  # (3, cells): where each is along the three axes
    system: Ints  # (cells,)
    counts: Ints  # (systems, 3): cells along each axis, empty ones included
    edges: Floats  # (systems, 3, 3): of one cell


class Runs(NamedTuple):
    """Each run is the slots of one occupied cell, in one image, as seen from another cell."""

    of_cell: Ints  # (cells, 2): each cell's first run, and the end of its runs
    cells: Ints  # (runs,): the cell that is seen
    slots: Ints  # (runs, 2): begin and end
    shifts: Ints  # (runs, 3): in the caller's box
    offsets: Floats  # (runs, 3): from corner to corner


def bin_atoms(structure: Structure, reach: float, method: Method = "cells") -> Bins:
    """Cells that are at least `reach` wide, unless the box is narrower. `dense` makes just one."""
    lattice, system = structure.lattice, structure.system
    fractions, images, extents = wrapped_fractions(structure)
    shifts = _whole_boxes(images, structure)
    fitting = extents * lattice.widths / (reach * (1 + 1e-6))
    # Keys are 64-bit integers.
    most = int((2**62 / len(fitting)) ** (1 / 3))
    if fitting.max() > WIDEST_CELL * most:
        raise ValueError(
            f"box or positions span {fitting.max():.1e} cutoffs, and the limit is "
            f"{WIDEST_CELL * most:.1e}. For open space, pass periodic=False"
        )
    if method != "cells":
        fitting[(method == "dense") | _suits_dense(structure, fitting)] = 1
    extents = np.maximum(extents, reach * ~lattice.periodic)

    # Fresh pages cost more than arithmetic, so large arrays are few, narrow and changed in place.
    index = np.empty(fractions.shape, np.int32)
    for widenings in range(MAX_WIDENINGS + 1):
        counts = fitting.clip(1, most).astype(np.int64)
        scales, along = _per_atom(counts / extents, system), _per_atom(counts, system)
        np.multiply(fractions, scales, out=index, casting="unsafe")
        np.minimum(index, along.astype(np.int32) - 1, out=index)
        keys = (index[0] * along[1] + index[1]) * along[2] + index[2]
        if len(counts) > 1:
            keys += _first_keys(counts)[system]
        # NumPy sorts short integers in linear time.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(
            np.concatenate([[True], keys[1:] != keys[:-1], [True]])[: len(keys) + 1]
        )
        if widenings == MAX_WIDENINGS or len(starts) < MANY_CELLS:
            break
        # Judged by the cells that atoms are in, so a droplet in a void keeps its small cells.
        mates = cell_mates(np.diff(starts)) / len(keys)
        if mates > CELL_ATOMS / 2:
            break
        fitting = fitting * ((mates + 0.3) / CELL_ATOMS) ** (1 / 3)

    edges = lattice.cell * (extents / counts)[:, :, None]
    first = order[starts[:-1]]
    fractions *= scales
    fractions -= index
    local = times(fractions, edges, system, out=images)
    return Bins(
        order,
        local.take(order, axis=1, out=fractions, mode="clip"),
        shifts.take(order, axis=1),
        starts,
        keys[starts[:-1]],
        index[:, first].astype(np.int64),
        system[first],
        counts,
        edges,
    )


def cell_mates(sizes: Ints) -> float:
    """For cells of these sizes, how many others share a cell with each atom, summed."""
    return float(sizes @ (sizes - 1))


def wrapped_fractions(structure: Structure) -> tuple[Floats, Floats, Floats]:
    """(3, atoms) coordinates along the cell's rows and whole images, and (systems, 3) extents.

    Coordinates run from zero to the extent, which is one along a periodic axis.
    """
    lattice, system = structure.lattice, structure.system
    fractions = times(structure.positions, lattice.inverse, system)
    images = np.floor(fractions)
    images *= -1
    extents = np.ones(lattice.periodic.shape)
    for axis in np.flatnonzero(~lattice.periodic.all(axis=0)):
        is_open = ~lattice.periodic[:, axis]
        least, greatest = np.full(len(extents), np.inf), np.full(len(extents), -np.inf)
        np.minimum.at(least, system, fractions[axis])
        np.maximum.at(greatest, system, fractions[axis])
        extents[is_open, axis] = np.maximum(greatest - least, 0)[is_open]
        fractions[axis] -= np.where(is_open, least, 0)[system]
        images[axis] *= ~is_open[system]
    fractions += images
    return fractions, images, extents


def spans_of(lattice: Lattice, reach: float) -> Floats:
    """(systems, 3): how many boxes `reach` goes into along each axis."""
    return np.asarray(np.ceil(reach / lattice.widths) * lattice.periodic)


def list_runs(structure: Structure, bins: Bins, reach: float) -> Runs:
    spans = np.where(bins.counts > 1, 1, spans_of(structure.lattice, reach))[bins.system]
    images = np.maximum((2 * spans + 1).prod(axis=1) - 27, 0).sum()
    if images > MAX_IMAGES:
        raise ValueError(
            f"a cutoff of {reach:g} reaches {images:.1e} images of the box's cells, and the limit "
            f"is {MAX_IMAGES:.0e}. Are cutoff and box in the same unit?"
        )
    of_cell, parts, listed = np.empty((len(bins.keys), 2), np.int64), [], 0
    stencils = np.ravel_multi_index(spans.T.astype(np.int64), spans.max(axis=0).astype(int) + 1)
    for stencil in np.unique(stencils):
        cells = np.flatnonzero(stencils == stencil)
        span = spans[cells[0]].astype(np.int64)
        sizes, *part = _runs_within(span, cells, structure, bins)
        ends = listed + np.cumsum(sizes)
        of_cell[cells, 0], of_cell[cells, 1], listed = ends - sizes, ends, ends[-1]
        parts.append(part)
    columns = map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
    runs = Runs(of_cell, *columns)
    tests = candidates(runs) @ np.diff(bins.starts).astype(np.float64)
    if tests > MAX_TESTS:
        raise ValueError(
            f"a cutoff of {reach:g} needs {tests:.1e} distance tests for these atoms, and the "
            f"limit is {MAX_TESTS:.0e}. Are cutoff and positions in the same unit?"
        )
    return runs


def candidates(runs: Runs) -> Ints:
    """For each cell, how many atoms its runs hold."""
    through = np.append(0, np.cumsum(runs.slots[:, 1] - runs.slots[:, 0]))
    return np.asarray(through[runs.of_cell[:, 1]] - through[runs.of_cell[:, 0]])


def _suits_dense(structure: Structure, widths: Floats) -> Flags:
    """For each system, given its (systems, 3) `widths` in cutoffs."""
    atoms = np.bincount(structure.system, minlength=len(widths))
    if _simt.backend() != "host" and structure.atoms <= GPU_DENSE_BATCH:
        few = atoms <= GPU_DENSE_ATOMS
    else:
        few = (atoms <= DENSE_ATOMS) & ~structure.lattice.periodic.any(axis=1)
    return np.asarray(few & (widths.max(axis=1) < DENSE_EXTENT))


def _whole_boxes(images: Floats, structure: Structure) -> NDArray[np.int32]:
    """Multiples of the reduced cell as multiples of the caller's box."""
    steps = structure.lattice.steps
    if (steps * ~np.eye(3, dtype=bool)).any():
        images = times(images, steps, structure.system)
    if max(images.max(initial=0), -images.min(initial=0)) >= 2**29:
        atom = np.abs(images).max(axis=0).argmax()
        raise ValueError(f"positions: atom {atom} is too many boxes away for 32-bit shifts")
    return images.astype(np.int32)


def _per_atom(values: np.ndarray, system: Ints) -> np.ndarray:
    """(systems, 3) values in a shape that broadcasts against (3, atoms)."""
    return values.T if len(values) == 1 else values.T.take(system, axis=1)


def _first_keys(counts: Ints) -> Ints:
    cells = counts.prod(axis=1)
    return np.asarray(np.cumsum(cells) - cells)


def _runs_within(
    span: Ints, cells: Ints, structure: Structure, bins: Bins
) -> tuple[Ints, Ints, Ints, Ints, Floats]:
    """How many runs each of `cells` has, and their cells, slots, shifts and offsets."""
    system = bins.system[cells]
    counts, periodic = bins.counts[system], structure.lattice.periodic[system]
    keys, exists, images = np.zeros((len(cells), 1), np.int64), np.ones((len(cells), 1), bool), []
    for axis in range(3):
        along = counts[:, axis, None]
        moved = bins.places[axis, cells, None] + np.arange(-span[axis], span[axis] + 1)
        image, index = np.divmod(moved, along)
        inside = periodic[:, axis, None] | (image == 0)
        keys = ((keys * along)[:, :, None] + index[:, None]).reshape(len(cells), -1)
        exists = (exists[:, :, None] & inside[:, None]).reshape(len(cells), -1)
        images.append(image)
    keys += _first_keys(bins.counts)[system, None]
    other = np.searchsorted(bins.keys, keys)
    exists &= bins.keys.take(other, mode="clip") == keys
    chosen = np.flatnonzero(exists)
    other, (cell, row) = other.take(chosen), np.divmod(chosen, keys.shape[1])
    steps = np.indices(tuple(2 * span + 1)).reshape(3, -1).take(row, axis=1)
    whole = np.stack([a.take(cell * a.shape[1] + s) for a, s in zip(images, steps, strict=True)])
    return (
        exists.sum(axis=1),
        other,
        np.column_stack([bins.starts[other], bins.starts[other + 1]]),
        times(whole, structure.lattice.steps, system[cell]).T.astype(np.int64),
        times(steps - span[:, None], bins.edges, system[cell]).T,
    )
