"""Checks and prepares what a user starts a simulation from."""

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats
from ..model.box import least_width
from ..model.units import in_units
from ..system import System
from ..system.sites import place_sites
from ..system.whole import whole_molecules


def checked_vectors(name: str, values: ArrayLike, atoms: int) -> Floats:
    """`name` is "positions" or "velocities"."""
    array = np.array(in_units(values, "nm/ps" if name == "velocities" else "nm"), np.float64)
    if array.shape != (atoms, 3):
        raise ValueError(f"{name} must have shape {(atoms, 3)}, not {array.shape}")
    for atom in np.flatnonzero(~(np.abs(array) < 1e8).all(axis=1))[:1]:
        raise ValueError(f"{name} must be finite and under 1e8, but atom {atom} has {array[atom]}")
    return array


def checked_box(box: ArrayLike, system: System) -> Floats:
    cell = np.array(in_units(box, "nm"), np.float64)
    cell = np.diag(cell) if cell.shape == (3,) else cell
    if cell.shape != (3, 3) or not np.isfinite(cell).all() or np.linalg.matrix_rank(cell) < 3:
        raise ValueError(f"the box must be three lengths or three row vectors, not {cell.tolist()}")
    cutoff = system.nonbonded.cutoff
    if least_width(cell) < 2 * cutoff:
        raise ValueError(
            f"the box is {least_width(cell):.3f} nm wide, under twice the cutoff of {cutoff:g} nm"
        )
    return cell


def whole_positions(positions: ArrayLike, system: System, box: Floats) -> Floats:
    """With no molecule split by the box, and the virtual sites placed."""
    whole = whole_molecules(system, checked_vectors("positions", positions, system.atoms), box)
    return place_sites(system, whole) if len(system.site_atoms) else whole
