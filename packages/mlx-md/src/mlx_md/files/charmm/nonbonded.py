"""The Lennard-Jones terms, exclusions and 1-4 pairs that a parameter set gives a PSF."""

import re

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices, pair_keys
from ...model.lennard_jones import MAX_TYPES
from ...system import Nonbonded, TabulatedLennardJones
from ...terms import Pairs
from ..assembly import ANGSTROM, KCAL, exclusions_with_sites, with_sites
from ..chemistry import bonded_neighbours
from .parameters import Entry, Parameters
from .psf import Psf

_WILDCARDS = {"*": ".*", "%": ".", "#": r"\d*", "+": r"\d"}
_MOST_WILDCARDS = 4  # in a name; more could be slow to match


def nonbonded_terms(
    psf: Psf,
    parameters: Parameters,
    names: list[str],
    types: Indices,
    bonds: Indices,
    owners: Indices,
) -> tuple[Nonbonded, Pairs]:
    """Before the cutoff scheme is chosen.

    Args:
        psf: The structure.
        parameters: Its force field.
        names: Of the atom types.
        types: (atoms,) each atom's place in `names`.
        bonds: (bonds, 2) without those of lone pairs.
        owners: (atoms,) the atom whose exclusions each has.
    """
    mode, charges = parameters.exclusion_mode, psf.atoms.charges
    explicit = psf.exclusions()[: None if mode > 0 else 0]
    explicit = explicit[(owners[explicit] == explicit).all(axis=1)]
    shells = bonded_neighbours(len(psf), bonds, min(abs(mode) - 1, 3))
    exclusions = exclusions_with_sites(np.concatenate([explicit, *shells]), owners)
    ends = shells[2] if abs(mode) == 5 else bonds[:0]
    pairs, _ = with_sites(ends[~np.isin(pair_keys(ends), pair_keys(explicit))], owners)

    (c12, c12_14), (c6, c6_14) = _tables(psf, parameters, names, types)
    table, (a, b) = TabulatedLennardJones(types, c12, c6).simplified(), types[pairs].T
    products = parameters.coulomb_14 * charges[pairs].prod(axis=1)
    return (
        Nonbonded(charges, table, exclusions, cutoff=0.9),
        Pairs(pairs, products, c12_14[a, b], c6_14[a, b]),
    )


def _tables(
    psf: Psf, parameters: Parameters, names: list[str], types: Indices
) -> tuple[Floats, Floats]:
    """c12 and c6 in kJ/mol and nm, each (2, types, types): for other pairs, and for 1-4 pairs."""
    if len(names) > MAX_TYPES:
        raise ValueError(f"it has {len(names)} atom types, and the limit is {MAX_TYPES}")
    places = {name: place for place, name in enumerate(names)}

    def matching(pattern: str) -> NDArray[np.intp]:
        """A name such as NA+ or C* is no pattern if an atom type has it."""
        is_name = pattern in places or pattern in parameters.declared
        if is_name or not 0 < sum(map(pattern.count, _WILDCARDS)) <= _MOST_WILDCARDS:
            return np.array([places[pattern]] if pattern in places else [], np.intp)
        form = re.compile("".join(_WILDCARDS.get(letter, re.escape(letter)) for letter in pattern))
        return np.flatnonzero([form.fullmatch(name) is not None for name in names])

    own = {place: entry for entry in parameters.lennard_jones for place in matching(entry.types[0])}
    wells = []
    for place, name in enumerate(names):
        if place not in own:
            cause = f"is of the type {name}, which has no NONBONDED line"
            raise psf.atom_fault(
                int((types == place).argmax()), f"{cause}: its parameter files are incomplete"
            )
        wells.append(_wells(own[place], (*own[place].values[1:3], *own[place].values[4:6])))
    depth, radius = np.transpose(wells, (2, 1, 0))[..., None]
    depths = np.sqrt(depth * depth.mT)
    distances = 2 * np.sqrt(radius * radius.mT) if parameters.geometric else radius + radius.mT
    for entry in parameters.nbfixes:
        a, b = (matching("*" if name == "X" else name) for name in entry.types)
        if len(a) and len(b):
            for kind, well in enumerate(_wells(entry, entry.values)):
                for pairs in np.ix_(a, b), np.ix_(b, a):
                    depths[kind][pairs], distances[kind][pairs] = well
    sixth = (distances * ANGSTROM) ** 6
    return KCAL * depths * sixth**2, 2 * KCAL * depths * sixth


def _wells(entry: Entry, values: tuple[float, ...]) -> list[tuple[float, float]]:
    """The depth and size of the well for other pairs, and for 1-4 pairs: by default the same."""
    wells = [(-values[0], values[1]), (-values[-2], values[-1])]
    if np.min(wells) < 0:
        raise entry.line.fault(
            "the energy of a well must be negative, and its size positive (to CHARMM a positive "
            "energy asks for the Slater-Kirkwood formula, which is not supported)"
        )
    return wells
