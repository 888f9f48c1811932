"""The bonded terms of a prmtop, with those that CHAMBER adds for CHARMM's force fields."""

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices
from ...terms import MAX_PERIODICITY, Angles, Bonds, Cmaps, Impropers, PeriodicTorsions
from ..assembly import KCAL, cmap_grid, harmonic_bonds
from .sections import Sections

Flags = NDArray[np.bool_]

_NEARLY_PI = 1e-3  # sander takes a phase this close to π for π; tleap writes 3.141594


def _listed(
    file: Sections, kind: str, size: int, counts: dict[str, int], types: int
) -> tuple[Indices, Indices, Flags, Flags]:
    """Each term's atoms, its type, whether it has a hydrogen, and which atoms are marked negative.

    An atom is given as three times its index, the place of its x in a list of coordinates.
    """
    tables, marks = [], []
    for name in (f"{kind}_INC_HYDROGEN", f"{kind}_WITHOUT_HYDROGEN"):
        values = file.integers(name, counts[name] * (size + 1)).reshape(-1, size + 1)
        places = abs(values[:, :size])
        numbers = np.column_stack([np.where(places % 3, 0, places // 3 + 1), values[:, size]])
        tables.append(file.indices(name, numbers, [counts["atoms"]] * size + [types]))
        marks.append(values[:, :size] < 0)
    table = np.concatenate(tables)
    return table[:, :size], table[:, size], np.arange(len(table)) < len(tables[0]), np.vstack(marks)


def _numbered(file: Sections, name: str, count: int, size: int, atoms: int, types: int) -> Indices:
    """(terms, size + 1) the atoms and then the type of terms that count their atoms from 1."""
    values = file.integers(name, count * (size + 1)).reshape(-1, size + 1)
    return file.indices(name, values, [atoms] * size + [types])


def _parameters(file: Sections, count: int, *names: str) -> list[Floats]:
    return [file.floats(name, count) for name in names]


def read_bonds(file: Sections, counts: dict[str, int]) -> tuple[Bonds, Flags]:
    """The bonds, and whether each is to a hydrogen."""
    length, k = _parameters(file, counts["bond types"], "BOND_EQUIL_VALUE", "BOND_FORCE_CONSTANT")
    atoms, types, to_hydrogen, _ = _listed(file, "BONDS", 2, counts, len(k))
    return harmonic_bonds(atoms, length[types], k[types]), to_hydrogen


def read_angles(file: Sections, counts: dict[str, int]) -> Angles:
    angle, k = _parameters(file, counts["angle types"], "ANGLE_EQUIL_VALUE", "ANGLE_FORCE_CONSTANT")
    atoms, types, *_ = _listed(file, "ANGLES", 3, counts, len(k))
    return Angles(atoms, angle[types], 2 * KCAL * k[types])


def read_torsions(
    file: Sections, counts: dict[str, int]
) -> tuple[PeriodicTorsions, Indices, Flags]:
    """The torsions, the type of each, and whether its end atoms are a 1-4 pair."""
    names = "DIHEDRAL_PERIODICITY", "DIHEDRAL_PHASE", "DIHEDRAL_FORCE_CONSTANT"
    periodicity, phase, k = _parameters(file, counts["torsion types"], *names)
    atoms, types, _, marked = _listed(file, "DIHEDRALS", 4, counts, len(k))
    whole = np.rint(abs(periodicity))
    file.require(
        names[0],
        (abs(whole - abs(periodicity)) < 1e-3) & (whole <= MAX_PERIODICITY),
        f"is not a whole number up to {MAX_PERIODICITY}",
    )
    # A negative periodicity says that the next type is a further term of the same torsion.
    last_terms = np.flatnonzero(periodicity >= 0)
    file.require(names[0], np.arange(len(k)) <= last_terms.max(initial=-1), "ends with a negative")
    terms = last_terms[np.searchsorted(last_terms, types)] - types + 1
    rows = np.repeat(np.arange(len(types)), terms)
    types = types[rows] + np.arange(len(rows)) - (np.cumsum(terms) - terms)[rows]

    phase = np.where(abs(phase - np.pi) <= _NEARLY_PI, np.pi, phase)
    torsions = PeriodicTorsions(atoms[rows], whole[types], phase[types], KCAL * k[types])
    return torsions, types, ~(marked[rows, 2] | marked[rows, 3])


def read_urey_bradleys(file: Sections, atoms: int) -> Bonds:
    prefix = "CHARMM_UREY_BRADLEY"
    if f"{prefix}_COUNT" not in file:
        return Bonds()
    count, types = file.integers(f"{prefix}_COUNT", 2).tolist()
    length, k = _parameters(file, types, f"{prefix}_EQUIL_VALUE", f"{prefix}_FORCE_CONSTANT")
    table = _numbered(file, prefix, count, 2, atoms, types)
    return harmonic_bonds(table[:, :2], length[table[:, 2]], k[table[:, 2]])


def read_impropers(file: Sections, atoms: int) -> Impropers:
    if "CHARMM_NUM_IMPROPERS" not in file:
        return Impropers()
    (count,), (types,) = (file.integers(f"CHARMM_NUM_{n}", 1) for n in ("IMPROPERS", "IMPR_TYPES"))
    angle, k = _parameters(file, types, "CHARMM_IMPROPER_PHASE", "CHARMM_IMPROPER_FORCE_CONSTANT")
    # Old versions of ParmEd wrote degrees, which sander misreads.
    angle = np.where(abs(angle) > 2 * np.pi, np.radians(angle), angle)
    table = _numbered(file, "CHARMM_IMPROPERS", count, 4, atoms, types)
    return Impropers(
        table[:, :4], angle[table[:, 4]], KCAL * k[table[:, 4]], np.ones(count, np.int32)
    )


def read_cmaps(file: Sections, atoms: int) -> Cmaps:
    prefix = "CHARMM_CMAP" if "CHARMM_CMAP_COUNT" in file else "CMAP"
    if not any(name.startswith(("CMAP_", "CHARMM_CMAP_")) for name in file):
        return Cmaps()
    count, maps = file.integers(f"{prefix}_COUNT", 2).tolist()
    sizes = file.integers(f"{prefix}_RESOLUTION", maps)
    even = (sizes > 0) & (sizes % 2 == 0)
    file.require(f"{prefix}_RESOLUTION", even, "is not supported unless it is even")
    grids = tuple(
        cmap_grid(file.floats(f"{prefix}_PARAMETER_{number:02d}", size * size))
        for number, size in enumerate(sizes.tolist(), 1)
    )
    table = _numbered(file, f"{prefix}_INDEX", count, 5, atoms, maps)
    return Cmaps(table[:, [0, 1, 2, 3, 1, 2, 3, 4]], table[:, 5], grids)
