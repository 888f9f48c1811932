"""A search with the arguments and results of ASE's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._find import find_pairs
from ._lattice import Floats, Ints
from ._transfer import download

# The search goes this much further than its own rounding, and float64 then decides as ASE does.
WIDER = 1 + 2e-5


def neighbor_list(
    quantities: str, a: Any, cutoff: Any, self_interaction: bool = False, max_nbins: float = 1e6
) -> Any:
    """A drop-in for `ase.neighborlist.neighbor_list`: the same pairs, in NumPy arrays.

    They are sorted by `i`. As in ASE, the order of an atom's neighbors is unspecified.

    Args:
        quantities: A letter for each array to return: "i" and "j" for the atoms, "d" for their
            distance, "D" for the vector from `i` to `j`, and "S" for the shift in cell vectors.
        a: An `ase.Atoms`.
        cutoff: In angstroms: one number; a dictionary by pairs of symbols or atomic numbers, such
            as `{("H", 8): 1.2}`; or a radius for each atom, for atoms whose spheres overlap.
        self_interaction: Whether each atom is also its own neighbor, at a distance of zero.
        max_nbins: ASE's limit on the memory of its bins, on which no result depends. Here memory
            follows the atoms, whatever this is.

    Returns:
        A tuple of int64 and float64 arrays, or the array itself if there is one letter.
    """
    if unknown := set(quantities) - set("ijdDS"):
        raise ValueError(f"unsupported quantity {min(unknown)!r}: choose from i, j, d, D and S")
    positions, cell = a.positions, np.asarray(a.get_cell(complete=True))
    kinds, table, radii = np.zeros(len(a), np.int64), np.zeros((1, 1)), np.zeros(len(a))
    if isinstance(cutoff, Mapping):
        kinds, table = _table_of(cutoff, a.numbers)
    elif np.ndim(cutoff) == 0:
        table[0, 0] = cutoff
    elif np.shape(cutoff) == (len(a),):
        radii = np.asarray(cutoff, np.float64)
    else:
        raise ValueError(
            f"cutoff must have a radius for each of {len(a)} atoms, not {np.shape(cutoff)}"
        )

    reach = np.maximum(table + 2 * radii.max(initial=0), 0) * WIDER
    i, j, shifts = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
    if reach.any():
        by_species = len(table) > 1
        found = find_pairs(positions, reach, cell, a.pbc, species=kinds if by_species else None)
        i, j, shifts = (download(array).astype(np.int64, order="C") for array in found)
    if self_interaction:
        atoms = np.arange(len(a))
        at = np.searchsorted(i, atoms)
        i, j, shifts = np.insert(i, at, atoms), np.insert(j, at, atoms), np.insert(shifts, at, 0, 0)

    vectors = positions.take(j, axis=0) - positions.take(i, axis=0) + shifts.astype(float) @ cell
    x, y, z = vectors.T
    distances = np.sqrt(x * x + y * y + z * z)
    limits = table[kinds[i], kinds[j]] if len(table) > 1 else table.sum()
    near = distances < (radii[i] + radii[j] if radii.any() else limits)
    arrays: dict[str, NDArray[Any]] = {"i": i, "j": j, "d": distances, "D": vectors, "S": shifts}
    results = tuple(arrays[letter].compress(near, axis=0) for letter in quantities)
    return results[0] if len(results) == 1 else results


def _table_of(cutoffs: Mapping[Any, float], numbers: Ints) -> tuple[Ints, Floats]:
    """Each atom's row, and the cutoffs between the elements that are present."""
    from ase.data import atomic_numbers

    elements, kinds = np.unique(numbers, return_inverse=True)
    table = np.zeros((len(elements),) * 2)
    for pair, cutoff in cutoffs.items():
        if unknown := [key for key in pair if isinstance(key, str) and key not in atomic_numbers]:
            raise ValueError(f"cutoff names {unknown[0]!r}, which is not an element")
        first, second = (elements == atomic_numbers.get(key, key) for key in pair)
        table[np.outer(first, second) | np.outer(second, first)] = cutoff
    return kinds, table
