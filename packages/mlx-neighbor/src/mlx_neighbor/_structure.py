"""The caller's atoms and boxes, checked, and copied to the host in float64."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._exclusions import Exclusions
from ._lattice import Floats, Ints, Lattice, lattice_of, nearest_shifts
from ._simt.arguments import as_number
from ._transfer import download

# MLX or NumPy arrays, or nested sequences.
Values = Any

# In cutoffs from the origin. Further out, neighboring float32 numbers are a cutoff apart.
FURTHEST = 1e7
# Distances are squared in float32, so those that matter must lie between these.
SHORTEST, LONGEST = 1e-15, 1e18


class Structure(NamedTuple):
    positions: Floats  # (3, atoms)
    box: Floats  # (systems, 3, 3)
    system: Ints  # (atoms,)
    lattice: Lattice

    @property
    def atoms(self) -> int:
        return len(self.system)


class Excluded(NamedTuple):
    """Atom a does not meet `rows[starts[a] : starts[a + 1]]`, each a shift and then an atom."""

    starts: Ints
    rows: Ints


def checked_lengths(cutoff: float, skin: float = 0.0) -> tuple[float, float]:
    cutoff, skin = as_number("cutoff", cutoff), as_number("skin", skin)
    if not 0 < cutoff < math.inf:
        raise ValueError(f"cutoff must be positive and finite, not {cutoff}")
    if not 0 <= skin < math.inf:
        raise ValueError(f"skin must be finite and not negative, not {skin}")
    if not SHORTEST <= cutoff <= cutoff + skin < 1e38:
        raise ValueError(f"a cutoff of {cutoff:g} is beyond float32: choose another unit of length")
    return cutoff, skin


def check_positions(positions: Values) -> None:
    if positions.ndim != 2 or positions.shape[1] != 3 or not _is_real(positions):
        raise ValueError(
            "positions must be numbers of shape (atoms, 3), "
            f"not {positions.dtype} {positions.shape}"
        )


def check_box(box: Values) -> None:
    if box.shape != (3,) and (box.shape[-2:] != (3, 3) or box.ndim > 3):
        raise ValueError(f"box must have shape (3,), (3, 3) or (systems, 3, 3), not {box.shape}")
    if not _is_real(box):
        raise ValueError(f"box must hold numbers, not {box.dtype}")


def structure_of(
    positions: Values, box: Values, periodic: Values, batch: Values, cutoff: float
) -> Structure:
    coordinates = _coordinates(positions, cutoff)
    boxes, flags = _boxes(box), download(periodic, "periodic")
    if flags.dtype.kind not in "biu" or flags.ndim > 2 or flags.shape[-1:] not in ((), (3,)):
        raise ValueError(f"periodic must be one flag, three, or three a system, not {periodic}")
    counts = {len(a) for a, stacked in ((boxes, 3), (flags, 2)) if a.ndim == stacked}
    if len(counts) > 1:
        raise ValueError(f"box has {len(boxes)} systems, but periodic has {len(flags)}")
    system, systems = _systems(batch, coordinates.shape[1], counts.pop() if counts else None)
    if systems == 3 and boxes.ndim == 2 and (boxes > 0).all():
        raise ValueError(
            "with three systems, this (3, 3) box is ambiguous: it may be one cell, or three "
            "lengths for each system. Pass (3, 3, 3) row vectors"
        )
    if cutoff > LONGEST and max(np.abs(coordinates).max(initial=0), np.abs(boxes).max()) > LONGEST:
        raise ValueError(f"distances over {LONGEST:g} are beyond float32: choose another unit")
    boxes = np.broadcast_to(boxes, (systems, 3, 3))
    flags = np.broadcast_to(flags.astype(bool) & (box is not None), (systems, 3))
    return Structure(coordinates, boxes, system, lattice_of(boxes, flags))


def exclusions_of(exclusions: Values, atoms: int) -> Exclusions | None:
    if exclusions is None:
        return None
    if not isinstance(exclusions, Exclusions):
        return Exclusions(atoms, exclusions)
    if exclusions.atoms != atoms:
        raise ValueError(f"exclusions are for {exclusions.atoms} atoms, but there are {atoms}")
    return exclusions


def excluded_images(structure: Structure, exclusions: Exclusions | None) -> Excluded | None:
    if exclusions is None or exclusions.most == 0:
        return None
    starts, j = exclusions.offsets[1:], exclusions.partners
    i = np.repeat(np.arange(structure.atoms), np.diff(starts))
    # Both directions take the lower atom's choice, which may be between two equally near images.
    low, high = np.minimum(i, j), np.maximum(i, j)
    separations = structure.positions.take(high, axis=1) - structure.positions.take(low, axis=1)
    shifts = nearest_shifts(separations, structure.lattice, structure.system[low]) * np.sign(j - i)
    return Excluded(starts, np.column_stack([shifts.T.astype(np.int64), j]))


def _is_real(array: Values) -> bool:
    """For NumPy and MLX alike."""
    return "float" in str(array.dtype) or "int" in str(array.dtype)


def _coordinates(positions: Values, cutoff: float) -> Floats:
    given = download(positions, "positions")
    check_positions(given)
    coordinates = np.array(given.T, np.float64, order="C")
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
    given = download(box, "box")
    check_box(given)
    given = given.astype(np.float64)
    if not (np.abs(given) < 1e30).all():
        raise ValueError(f"box must be finite and under 1e30, but holds {np.abs(given).max()}")
    return np.diag(given) if given.ndim == 1 else given


def _systems(batch: Values, atoms: int, systems: int | None) -> tuple[Ints, int]:
    if batch is None:
        if systems not in (None, 1):
            raise ValueError(f"{systems} systems need batch, the system of each atom")
        return np.zeros(atoms, np.int64), 1
    given = download(batch, "batch")
    if given.shape != (atoms,) or (atoms and given.dtype.kind not in "iu"):
        raise ValueError(f"batch must be {atoms} integers, not {given.dtype} {given.shape}")
    outside = (given < 0) | (given >= (math.inf if systems is None else systems))
    if outside.any():
        atom = outside.argmax()
        raise ValueError(f"batch puts atom {atom} in system {given[atom]}, which does not exist")
    if systems is None:
        labels, given = np.unique(given, return_inverse=True)
        systems = max(len(labels), 1)
    return given.astype(np.int64), systems
