"""The caller's atoms and boxes on the host in float64, with their values checked.

A search on the device comes here only to say what is wrong. Tiles and schedules are planned here.
"""

import math
from typing import NamedTuple

import numpy as np

from ._given import FURTHEST, LONGEST, Cutoffs, Given, Values
from ._lattice import Flags, Floats, Ints, Lattice, lattice_of
from ._transfer import download

# In cutoffs. A count of bins must be a whole number that float32 holds.
WIDEST_BOX = 2e7


class Structure(NamedTuple):
    positions: Floats  # (3, atoms)
    box: Floats  # (systems, 3, 3)
    system: Ints  # (atoms,)
    lattice: Lattice

    @property
    def atoms(self) -> int:
        return len(self.system)

    @property
    def boxes(self) -> int:
        """None in open space, and one if all systems have the same."""
        boxes = len(self.box) if (self.box != self.box[:1]).any() else 1
        return boxes if self.lattice.periodic.any() else 0


def structure_of(given: Given, cutoffs: Cutoffs) -> Structure:
    """An atom that is left out is put at the origin of the first system."""
    real = np.ones(given.atoms, bool) if given.roles is None else download(given.roles) > 0
    coordinates = _coordinates(given.positions, real, cutoffs.longest)
    boxes = _boxes(given.box)
    system, systems = _systems(given.batch, real, given.systems)
    if systems == 3 and boxes.ndim == 2 and (boxes > 0).all():
        raise ValueError(
            "with three systems, this (3, 3) box is ambiguous: it may be one cell, or three "
            "lengths for each system. Pass (3, 3, 3) row vectors"
        )
    largest = max(np.abs(coordinates).max(initial=0), np.abs(boxes).max(initial=0))
    if min(cutoffs.longest, largest) > LONGEST:
        raise ValueError(f"distances over {LONGEST:g} are beyond float32: choose another unit")
    if cutoffs.table is not None:
        kinds = math.inf if cutoffs.open_ended else len(cutoffs.table)
        _labels(
            given.species, real, kinds, "species gives atom {} the species {}, which has no cutoff"
        )

    bits = given.periodic
    flags = bits >> np.arange(3) & 1 if isinstance(bits, int) else download(bits)
    boxes = np.broadcast_to(boxes, (systems, 3, 3))
    lattice = lattice_of(boxes, np.broadcast_to(flags.astype(bool), (systems, 3)))
    widest = (lattice.widths * lattice.periodic).max(initial=0) / cutoffs.longest
    if widest > WIDEST_BOX:
        raise ValueError(
            f"box or positions span {widest:.1e} cutoffs, and the limit is {WIDEST_BOX:.0e}. "
            "For open space, pass periodic=False"
        )
    return Structure(coordinates, boxes, system, lattice)


def _coordinates(positions: Values, real: Flags, cutoff: float) -> Floats:
    given = download(positions)
    coordinates = np.array(given.T, np.float64, order="C")
    coordinates[:, ~real] = 0
    limit = FURTHEST * cutoff
    if not -limit <= coordinates.min(initial=0) <= coordinates.max(initial=0) <= limit:
        atom = (np.abs(coordinates) <= limit).all(axis=0).argmin()
        raise ValueError(
            f"positions: atom {atom} is at {given[atom].tolist()}, but coordinates must be finite "
            f"and within {FURTHEST:.0e} cutoffs of the origin"
        )
    return coordinates


def _boxes(box: Values) -> Floats:
    if box is None:
        return np.zeros((3, 3))
    given = download(box).astype(np.float64)
    if not (np.abs(given) < 1e30).all():
        raise ValueError(f"box must be finite and under 1e30, but holds {np.abs(given).max()}")
    return np.diag(given) if given.ndim == 1 else given


def _labels(labels: Values, real: Flags, count: float, complaint: str) -> Ints:
    given = np.where(real, download(labels), 0)
    outside = (given < 0) | (given >= count)
    if outside.any():
        raise ValueError(complaint.format(outside.argmax(), given[outside.argmax()]))
    return given.astype(np.int64)


def _systems(batch: Values, real: Flags, systems: int | None) -> tuple[Ints, int]:
    if batch is None:
        return np.zeros(len(real), np.int64), 1
    complaint = "batch puts atom {} in system {}, which does not exist"
    given = _labels(batch, real, math.inf if systems is None else systems, complaint)
    if systems is None:
        labels, given = np.unique(given, return_inverse=True)
        systems = max(len(labels), 1)
    return given, systems
