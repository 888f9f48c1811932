"""The order that AMBER's LEaP gives the atoms of impropers, which changes their angle.

grompp imitates it where a force field defines _FF_AMBER_LEAP_ATOM_REORDERING, as amber14sb and
amber19sb do.
"""

import numpy as np

from .force_field import WILDCARD, BondedType, ForceField, Key
from .forms import Form
from .lines import Integers


class LeapOrder:
    """Reorders the impropers of a topology, which it must be given in the order of the files.

    Each is first turned so that its type reads alphabetically. The first improper of a type is then
    left as it is. In later ones, the atoms around the third are sorted by their names in the type,
    with wildcards first.
    """

    def __init__(self, field: ForceField) -> None:
        # grompp takes the name of the nth atom type for the nth bonded type. In AMBER they are one.
        self._names = dict(zip(field.bonded_names, field.atom_types, strict=False))
        self._names[WILDCARD] = " "
        self._seen: set[tuple[Form, Key | tuple[int, ...]]] = set()

    def apply(
        self, form: Form, atoms: Integers, types: list[BondedType | None], kinds: Integers
    ) -> Integers:
        """The (impropers, 4) atoms in their new order.

        Args:
            form: Of the impropers.
            atoms: (impropers, 4) numbered within their molecule types.
            types: The types that fit them, with None where there is none.
            kinds: (impropers,) the index of each one's type.
        """
        ordered, turned, seen = atoms.tolist(), list(map(self._turned, types)), self._seen
        for improper, kind in zip(ordered, kinds.tolist(), strict=True):
            names, backwards = turned[kind]
            if not names:
                continue
            if backwards:
                improper.reverse()
            if (form, names) in seen or (form, tuple(improper)) in seen:
                outer = sorted((names[n], improper[n]) for n in (0, 1, 3))
                improper[0], improper[1], improper[3] = (atom for _, atom in outer)
            else:
                seen |= {(form, names), (form, tuple(improper))}
        return np.array(ordered, np.int64)

    def _turned(self, found: BondedType | None) -> tuple[Key, bool]:
        if found is None:
            return (), False
        names = tuple(self._names.get(name, name) for name in found.names)
        backwards = names > names[::-1] and found.lines[0][1] != 0
        return names[::-1] if backwards else names, backwards
