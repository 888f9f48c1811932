"""The order that AMBER's LEaP gives the atoms of impropers, which changes their angle.

grompp imitates it where a force field defines _FF_AMBER_LEAP_ATOM_REORDERING, as amber14sb and
amber19sb do.
"""

import numpy as np

from .force_field import WILDCARD, BondedType, Key
from .lines import Integers


def in_leap_order(atoms: Integers, types: list[BondedType | None], kinds: Integers) -> Integers:
    """Reorder impropers of one function.

    Each is first turned so that its type reads alphabetically. The first improper of a type is
    then left as it is. In later ones, the atoms around the third are sorted by their names in the
    type, with wildcards first.

    Args:
        atoms: (impropers, 4) numbered within their molecule types, in the order of the files.
        types: The types that fit them, with None where there is none.
        kinds: (impropers,) the index of each one's type.
    """
    ordered = atoms.tolist()
    turned = [_turned(each) for each in types]
    seen_types: set[Key] = set()
    seen_atoms: set[tuple[int, ...]] = set()
    for improper, kind in zip(ordered, kinds.tolist(), strict=True):
        names, backwards = turned[kind]
        if backwards:
            improper.reverse()
        if names in seen_types or (names and tuple(improper) in seen_atoms):
            outer = sorted((names[n], improper[n]) for n in (0, 1, 3))
            improper[0], improper[1], improper[3] = (atom for _, atom in outer)
        elif names:
            seen_types.add(names)
            seen_atoms.add(tuple(improper))
    return np.array(ordered, np.int64)


def _turned(found: BondedType | None) -> tuple[Key, bool]:
    if found is None:
        return (), False
    names = tuple(" " if name == WILDCARD else name for name in found.names)
    backwards = names > names[::-1] and found.lines[0][1] != 0
    return names[::-1] if backwards else names, backwards
