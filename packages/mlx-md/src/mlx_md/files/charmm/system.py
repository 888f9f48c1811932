"""A PSF and its parameter files as a System."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices
from ...system import System
from ...terms import Angles, Bonds, Cmaps, Impropers, PeriodicTorsions, Table
from ..assembly import KCAL, Unconstrained, assemble, cmap_grid, harmonic_bonds
from ..chemistry import find_water, guess_elements
from ..names import named_topology
from ..parameterised import ForceFieldOptions
from ..reading import read_text
from .lone_pairs import lone_pair_sites
from .nonbonded import nonbonded_terms
from .parameters import Entry, Parameters
from .psf import Psf

Flags = NDArray[np.bool_]

_MOST_PARTNERS = 32  # of an atom; its exclusions grow with the cube of this
# For each section of parameters: that of the PSF, the atoms of a term, and what it is called.
_TERMS = {
    "BOND": ("NBOND", 2, "bond"),
    "ANGL": ("NTHETA", 3, "angle"),
    "DIHE": ("NPHI", 4, "dihedral"),
    "IMPR": ("NIMPHI", 4, "improper"),
    "CMAP": ("NCRTERM", 8, "CMAP"),
}


def read_psf(path: Path, params: Sequence[Path], box: Floats, options: ForceFieldOptions) -> System:
    """The system, before its cutoff scheme is chosen."""
    psf, parameters = Psf(read_text(path)), Parameters(params)
    atoms = psf.atoms
    sites, owners = lone_pair_sites(psf.lone_pairs(), atoms.masses)
    listed = psf.terms("NBOND", 2)
    partners = (
        np.bincount(listed.ravel(), minlength=len(psf))
        + np.bincount(owners, minlength=len(psf))
        - 1
    )
    if partners.max() > _MOST_PARTNERS:
        cause = f"has {partners.max()} bonds and lone pairs, and the limit is {_MOST_PARTNERS}"
        raise psf.atom_fault(int(partners.argmax()), cause)
    is_site = owners != np.arange(len(psf))
    masses = np.where(is_site, 0, atoms.masses)
    matcher = _Matcher(psf, parameters, is_site)

    real = ~is_site[listed].any(axis=1)
    numbers = guess_elements(masses, atoms.names, listed[real])
    water_hydrogen = np.isin(np.arange(len(psf)), find_water(numbers, listed[real])[:, 1:])
    across_water = water_hydrogen[listed[:, 0]] & water_hydrogen[listed[:, 1]]
    # The bond between the hydrogens of water is there for SHAKE, and its angle serves as well.
    pairs, entries, which = matcher.match("BOND", listed, real, across_water)
    k, length = _columns(entries, which, 2)
    angles, urey_bradleys = _angles(matcher)
    nonbonded, pairs_14 = nonbonded_terms(
        psf, parameters, matcher.names, matcher.types, listed[real], owners
    )
    terms = Unconstrained(
        masses=masses,
        topology=named_topology(
            atoms.names,
            atoms.residue_names,
            atoms.residue_ids,
            numbers,
            listed[real],
            chain_ids=atoms.segments,
            insertion_codes=atoms.insertion_codes,
        ),
        nonbonded=nonbonded,
        bonds=harmonic_bonds(pairs, length, k),
        to_hydrogen=(numbers[pairs] == 1).any(axis=1),
        angles=angles,
        urey_bradleys=urey_bradleys,
        others={**_torsions(matcher), "cmaps": _cmaps(matcher), "pairs_14": pairs_14, **sites},
    )
    return assemble(terms, box, options, keep_constrained=True)


class _Matcher:
    """Finds the parameters of the terms of a PSF, once for each combination of atom types."""

    def __init__(self, psf: Psf, parameters: Parameters, is_site: Flags) -> None:
        self.psf, self._parameters, self._is_site = psf, parameters, is_site
        given, types = np.unique(psf.atoms.types, return_inverse=True)
        self.types: Indices = types.astype(np.int32)
        names = [self._name(place, text) for place, text in enumerate(given.tolist())]
        distinct, which = np.unique(names, return_inverse=True)
        self.names: list[str] = distinct.tolist()
        self.types = which[self.types].astype(np.int32)

    def _name(self, place: int, text: str) -> str:
        """CHARMM's own format gives each type as the number that its MASS line has."""
        if not (text.isascii() and text.isdigit()) or text in self._parameters.declared:
            return text.upper()
        names = sorted(self._parameters.type_names.get(int(text), ()))
        if len(names) != 1:
            found = f"give to {' and '.join(names)}" if names else "do not have"
            raise self.psf.atom_fault(
                int((self.types == place).argmax()),
                f"has the type number {text}, which the MASS lines {found}; give the topology "
                "files that built it, or write it in the XPLOR format",
            )
        return names[0]

    def match(
        self,
        section: str,
        listed: Indices,
        wanted: Flags | bool = True,
        optional: Flags | bool = False,
    ) -> tuple[Indices, list[Entry], Indices]:
        """The atoms of each term, the entries that are in use, and which of them each term has.

        A dihedral with several entries becomes as many terms. One that is `optional`, or has a
        lone pair, is left out if it has none.
        """
        rows = np.flatnonzero(np.broadcast_to(wanted, len(listed)))
        kinds = np.zeros(len(rows), np.int64)
        for column in self.types[listed[rows]].T:
            if kinds.max(initial=0) > 2**39:  # number them anew, before they overflow
                kinds = np.unique(kinds, return_inverse=True)[1]
            kinds = kinds * len(self.names) + column
        _, firsts, kinds = np.unique(kinds, return_index=True, return_inverse=True)
        types = [tuple(self.names[t] for t in row) for row in self.types[listed[rows[firsts]]]]
        found = [self._parameters.find(section, each) for each in types]
        sizes = np.array(list(map(len, found)), np.intp)
        counts = sizes[kinds]
        has_site = np.count_nonzero(self._is_site[listed], axis=1) > 0
        missing = (counts == 0) & ~(has_site | optional)[rows]
        if missing.any():
            (name, size, noun), row = _TERMS[section], rows[missing][0]
            raise self.psf.fault(
                name,
                row * size,
                f"its parameter files are incomplete: they have no {noun} for the types "
                f"{' '.join(types[kinds[missing][0]])}, of atoms {(listed[row] + 1).tolist()}",
            )
        starts = (np.cumsum(sizes) - sizes)[kinds] - (np.cumsum(counts) - counts)
        which = np.repeat(starts, counts) + np.arange(counts.sum(), dtype=np.int32)
        return listed[np.repeat(rows, counts)], [e for entries in found for e in entries], which


def _columns(entries: list[Entry], which: Indices, count: int) -> Floats:
    """(count, terms) their numbers, with zero for those that a line leaves out."""
    table = [(*entry.values, 0, 0)[:count] for entry in entries]
    return np.array(table, np.float64).reshape(-1, count)[which].T


def _angles(matcher: _Matcher) -> tuple[Angles, Bonds]:
    """The angles, and their Urey-Bradley terms."""
    atoms, entries, which = matcher.match("ANGL", matcher.psf.terms("NTHETA", 3))
    for entry in entries:
        if entry.values[1] < 0:
            raise entry.line.fault("a negative angle, for an energy in cosines, is not supported")
    k, angle, k_across, across = _columns(entries, which, 4)
    has = k_across != 0
    return (
        Angles(atoms, np.radians(angle), 2 * KCAL * k),
        harmonic_bonds(atoms[has][:, ::2], across[has], k_across[has]),
    )


def _torsions(matcher: _Matcher) -> dict[str, Table]:
    """A dihedral or improper is harmonic if its multiplicity is zero, and else periodic."""
    periodic, harmonic = [], []
    for section in ("DIHE", "IMPR"):
        listed = matcher.psf.terms(_TERMS[section][0], 4)
        # X-PLOR lists a dihedral once for each of its terms, and CHARMM passes over the repeats.
        is_new = np.count_nonzero(np.diff(listed, axis=0, prepend=-1), axis=1) > 0
        atoms, entries, which = matcher.match(section, listed, is_new | (section == "IMPR"))
        k, n, angle = _columns(entries, which, 3) * [[KCAL], [1], [np.pi / 180]]
        periodic.append(PeriodicTorsions(atoms[n > 0], n[n > 0], angle[n > 0], k[n > 0]))
        harmonic.append(Impropers(atoms[n == 0], angle[n == 0], k[n == 0], n[n == 0] + 1))
    return {"torsions": PeriodicTorsions.joined(periodic), "impropers": Impropers.joined(harmonic)}


def _cmaps(matcher: _Matcher) -> Cmaps:
    atoms, entries, which = matcher.match("CMAP", matcher.psf.terms("NCRTERM", 8))
    return Cmaps(atoms, which, tuple(cmap_grid(np.array(entry.values)) for entry in entries))
