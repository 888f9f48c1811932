"""Sorts atoms into cells, and lists the cells within reach of each. Empty cells are never stored.

This runs on the host in float64, and leaves each atom relative to the corner of its own cell. So
float32 distances are equally exact in any box, and at any distance from the origin.
"""

from typing import Literal, NamedTuple

import numpy as np

from ._lattice import Floats, Ints, Lattice, times
from ._structure import Structure

Method = Literal["auto", "dense", "cells"]

# Distance tests in one search: about what the longest list takes.
MAX_TESTS = 2e10
# Runs beyond each cell's 27, which a cutoff longer than the box adds.
MAX_IMAGES = 1e7
# `auto` leaves a molecule unsorted up to this many atoms. With periodic images to test, that never
# pays. `tools/benchmark_neighbor.py --methods` measures both.
DENSE_ATOMS = 256
# Unsorted atoms share one corner, so their rounding grows with the molecule's width, in cutoffs.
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
    images: Floats  # (3, slots): the multiples of the caller's box that wrapped each atom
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
    fitting = extents * lattice.widths / (reach * (1 + 1e-6))
    # Keys are 64-bit integers.
    most = int((2**62 / len(fitting)) ** (1 / 3))
    if fitting.max() > WIDEST_CELL * most:
        raise ValueError(
            f"box or positions span {fitting.max():.1e} cutoffs, and the limit is "
            f"{WIDEST_CELL * most:.1e}. For open space, pass periodic=False"
        )
    if method == "dense":
        fitting[:] = 1
    elif method == "auto":
        few = np.bincount(system, minlength=len(fitting)) <= DENSE_ATOMS
        fitting[few & ~lattice.periodic.any(axis=1) & (fitting.max(axis=1) < DENSE_EXTENT)] = 1
    extents = np.maximum(extents, reach * ~lattice.periodic)

    for widenings in range(MAX_WIDENINGS + 1):
        counts = fitting.clip(1, most).astype(np.int64)
        scaled = fractions * _per_atom(counts / extents, system)
        along = _per_atom(counts, system)
        index = np.minimum(scaled.astype(np.int64), along - 1)
        keys = (index[0] * along[1] + index[1]) * along[2] + index[2]
        if len(counts) > 1:
            keys += _first_keys(counts)[system]
        # NumPy sorts short integers in linear time.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
        if widenings == MAX_WIDENINGS or len(starts) < MANY_CELLS:
            break
        # Judged by the cells that atoms are in, so a droplet in a void keeps its small cells.
        mates = cell_mates(np.diff(starts)) / len(keys)
        if mates > CELL_ATOMS / 2:
            break
        fitting = fitting * ((mates + 0.3) / CELL_ATOMS) ** (1 / 3)

    edges = lattice.cell * (extents / counts)[:, :, None]
    first = order[starts[:-1]]
    return Bins(
        order,
        times(scaled - index, edges, system).take(order, axis=1),
        times(images, lattice.steps, system).take(order, axis=1),
        starts,
        keys[starts[:-1]],
        index[:, first],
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
    images = -np.floor(fractions)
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
    if max(bins.images.max(), -bins.images.min()) >= 2**29:
        atom = bins.atoms[np.abs(bins.images).max(axis=0).argmax()]
        raise ValueError(f"positions: atom {atom} is too many boxes away for 32-bit shifts")
    of_cell, parts, listed = np.empty((len(bins.keys), 2), np.int64), [], 0
    stencils = np.ravel_multi_index(spans.T.astype(np.int64), spans.max(axis=0).astype(int) + 1)
    for stencil in np.unique(stencils):
        cells = np.flatnonzero(stencils == stencil)
        span = spans[cells[0]].astype(np.int64)
        sizes, *part = _runs_within(span, cells, structure, bins)
        ends = listed + np.cumsum(sizes)
        of_cell[cells, 0], of_cell[cells, 1], listed = ends - sizes, ends, ends[-1]
        parts.append(part)
    runs = Runs(of_cell, *map(np.concatenate, zip(*parts, strict=True)))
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
    cell, *steps = np.nonzero(exists.reshape(len(cells), *(2 * span + 1)))
    other = other[exists]
    whole = np.stack([image[cell, step] for image, step in zip(images, steps, strict=True)])
    return (
        exists.sum(axis=1),
        other,
        np.column_stack([bins.starts[other], bins.starts[other + 1]]),
        times(whole, structure.lattice.steps, system[cell]).T.astype(np.int64),
        times(np.stack(steps) - span[:, None], bins.edges, system[cell]).T,
    )
