"""Sorts atoms into cells, and lists the cells within reach of each. Empty cells are never stored.

This runs on the host in float64, and leaves each atom relative to the corner of its own cell. So
float32 distances are equally exact in any box, and at any distance from the origin.
"""

from typing import Literal, NamedTuple

import numpy as np

from ._lattice import Floats, Ints, times
from ._structure import Structure

Method = Literal["auto", "dense", "cells"]

# Distance tests in one search: about what the longest list takes.
MAX_TESTS = 2e10
# Images of a box within reach of it.
MAX_IMAGES = 2_000_000
# Up to this many atoms a system, sorting takes longer than the tests that it saves.
DENSE_ATOMS = 256
# Unsorted atoms share one corner, so their rounding grows with the system. In cutoffs:
DENSE_EXTENT = 8


class Bins(NamedTuple):
    """Atoms in slots, sorted by system and then by cell."""

    atoms: Ints  # (slots,): ascending within a cell
    local: Floats  # (3, slots): from the corner of the cell
    images: Floats  # (3, slots): the multiples of the caller's box that wrapped each atom
    starts: Ints  # (cells + 1,): the first slot of each occupied cell
    keys: Ints  # (cells,): ascending
    index: Ints  # (3, cells): where each is along the three axes
    system: Ints  # (cells,)
    counts: Ints  # (systems, 3): cells along each axis, empty ones included
    edges: Floats  # (systems, 3, 3): of one cell


class Runs(NamedTuple):
    """Each run is the slots of one occupied cell, in one image, as seen from another cell."""

    of_cell: Ints  # (cells, 2): each cell's first run, and the end of its runs
    slots: Ints  # (runs, 2): begin and end
    shifts: Ints  # (runs, 3): in the caller's box
    offsets: Floats  # (runs, 3): from corner to corner


def bin_atoms(structure: Structure, reach: float, method: Method = "cells") -> Bins:
    """Cells that are at least `reach` wide, unless the box is narrower. `dense` makes just one."""
    lattice, system = structure.lattice, structure.system
    fractions, images, extents = wrapped_fractions(structure)
    counts = np.floor(extents * lattice.widths / (reach * (1 + 1e-6)))
    if method == "auto" and counts.max(initial=0) <= DENSE_EXTENT:
        method = "dense" if np.bincount(system).max(initial=0) <= DENSE_ATOMS else "cells"
    most = 1 if method == "dense" else int((2**62 / len(counts)) ** (1 / 3))
    counts = counts.clip(1, most).astype(np.int64)
    sizes = np.maximum(extents, reach * ~lattice.periodic) / counts

    scaled = fractions / per_atom(sizes, system)
    along = per_atom(counts, system)
    index = np.minimum(scaled.astype(np.int64), along - 1)
    edges = lattice.cell * sizes[:, :, None]
    local = times(scaled - index, edges, system)
    keys = (index[0] * along[1] + index[1]) * along[2] + index[2]
    if len(counts) > 1:
        keys += _first_keys(counts)[system]
    # NumPy sorts short integers in linear time.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    first = order[starts]
    return Bins(
        order,
        local.take(order, axis=1),
        times(images, lattice.steps, system).take(order, axis=1),
        np.append(starts, len(order)),
        keys[starts],
        index[:, first],
        system[first],
        counts,
        edges,
    )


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


def list_runs(structure: Structure, bins: Bins, reach: float) -> Runs:
    lattice = structure.lattice
    spans = np.where(bins.counts > 1, 1, np.ceil(reach / lattice.widths) * lattice.periodic)
    images = (2 * spans + 1).prod(axis=1).max()
    if images > MAX_IMAGES:
        raise ValueError(
            f"a cutoff of {reach:g} reaches {images:.1e} images of the box, and the limit is "
            f"{MAX_IMAGES:.0e}. Are both in the same unit?"
        )
    if np.abs(bins.images).max(initial=0) >= 2**29:
        atom = bins.atoms[np.abs(bins.images).max(axis=0).argmax()]
        raise ValueError(f"positions: atom {atom} is too many boxes away for 32-bit shifts")
    of_cell, parts, listed = np.empty((len(bins.keys), 2), np.int64), [], 0
    kinds = spans[bins.system] @ [MAX_IMAGES, 1, 0] * 1j + spans[bins.system, 2]
    for kind in np.unique(kinds):
        cells = np.flatnonzero(kinds == kind)
        span = spans[bins.system[cells[0]]].astype(np.int64)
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


def per_atom(values: np.ndarray, system: Ints) -> np.ndarray:
    """(systems, 3) values in a shape that broadcasts against (3, atoms)."""
    return values.T if len(values) == 1 else values.T.take(system, axis=1)


def _first_keys(counts: Ints) -> Ints:
    cells = counts.prod(axis=1)
    return np.asarray(np.cumsum(cells) - cells)


def _runs_within(
    span: Ints, cells: Ints, structure: Structure, bins: Bins
) -> tuple[Ints, Ints, Ints, Floats]:
    """How many runs each of `cells` has, and their slots, shifts and offsets."""
    system = bins.system[cells]
    counts, periodic = bins.counts[system], structure.lattice.periodic[system]
    keys, exists, images = np.zeros((len(cells), 1), np.int64), np.ones((len(cells), 1), bool), []
    for axis in range(3):
        along = counts[:, axis, None]
        moved = bins.index[axis, cells, None] + np.arange(-span[axis], span[axis] + 1)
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
        np.column_stack([bins.starts[other], bins.starts[other + 1]]),
        times(whole, structure.lattice.steps, system[cell]).T.astype(np.int64),
        times(np.stack(steps) - span[:, None], bins.edges, system[cell]).T,
    )
