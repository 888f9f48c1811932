"""Sorts atoms into cells on the host in float64, for tiles and schedules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._lattice import Floats, Ints, Lattice, times
from ._structure import Structure

# Where there are many cells, they are widened to about this many atoms, up to so many times.
MANY_CELLS = 256
CELL_ATOMS = 20
MAX_WIDENINGS = 2


class Bins(NamedTuple):
    """Atoms in slots, sorted by system and then by cell."""

    atoms: Ints  # (slots,): ascending within a cell
    local: Floats  # (3, slots): from the corner of the cell
    images: NDArray[np.int32]  # (3, slots): the box vectors that wrapped each atom
    starts: Ints  # (cells + 1,): the first slot of each occupied cell
    edges: Floats  # (systems, 3, 3): of one cell


def bin_atoms(structure: Structure, reach: float) -> Bins:
    """Cells that are at least `reach` wide, unless the box is narrower."""
    lattice, system = structure.lattice, structure.system
    fractions, images, extents = wrapped_fractions(structure)
    shifts = _whole_boxes(images, structure)
    fitting = extents * lattice.widths / (reach * (1 + 1e-6))
    # Keys are 64-bit integers.
    most = int((2**62 / len(fitting)) ** (1 / 3))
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
    fractions *= scales
    fractions -= index
    local = times(fractions, edges, system, out=images)
    return Bins(
        order,
        local.take(order, axis=1, out=fractions, mode="clip"),
        shifts.take(order, axis=1),
        starts,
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
