"""Whether the names in a coordinate file show that its atoms are not those of the topology.

Programs name the same atom differently, as OW and OH2, or NA and SOD. So a name that differs is
not enough.
"""

import numpy as np
from numpy.typing import NDArray

from ..model.arrays import Floats
from ..model.topology import ELEMENTS, Names, Topology

_NUMBERS = {symbol.upper(): number for number, symbol in enumerate(ELEMENTS) if symbol}
# Names that do not start with their element's symbol: CHARMM's ions, and deuterium.
_ALIASES = {"SOD": "NA", "POT": "K", "CES": "CS", "RUB": "RB", "CAD": "CD", "D": "H"}


def misplaced_atom(topology: Topology, masses: Floats, names: Names) -> int | None:
    """The first atom that cannot have the name which `names` gives it, if there is one."""
    ours = topology.atom_names
    here, there = _named_h(ours), _named_h(names)
    if (here & ~there).any() and (there & ~here).any():
        return int((here != there).argmax())
    rows = np.flatnonzero(ours != names)
    # Beads have no element, but show it if they have taken each other's names.
    beads = (topology.atomic_numbers[rows] == 0) & (masses[rows] > 0)
    own, given = ours[rows], names[rows]
    swapped = beads & np.isin(given, own[beads]) & np.isin(own, given[beads])
    keys = list(
        zip(own.tolist(), given.tolist(), topology.atomic_numbers[rows].tolist(), strict=True)
    )
    wrong = {key for key in set(keys) if _is_another_element(*key)}
    misplaced = swapped | np.array([key in wrong for key in keys], bool)
    return int(rows[misplaced.argmax()]) if misplaced.any() else None


def _named_h(names: Names) -> NDArray[np.bool_]:
    return np.strings.startswith(np.strings.lstrip(names, "0123456789"), "H")


def _is_another_element(own: str, name: str, element: int) -> bool:
    return element in _elements(own) and element not in (_elements(name) or {element})


def _elements(name: str) -> set[int]:
    """Those that an atom of this name may be."""
    name = name.lstrip("0123456789").upper()
    symbols = name[:1], name[:2], _ALIASES.get(name[:1]), _ALIASES.get(name[:3])
    return {_NUMBERS[symbol] for symbol in symbols if symbol in _NUMBERS}
