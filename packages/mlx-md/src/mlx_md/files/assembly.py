"""What a prmtop and a PSF share on their way to a System: constraints, water and molecules."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..model.arrays import Floats, Indices, pair_keys
from ..model.topology import Topology
from ..system import Nonbonded, System, find_molecules
from ..terms import Angles, Bonds, Table
from .chemistry import find_water, unique_pairs
from .parameterised import ForceFieldOptions

Flags = NDArray[np.bool_]
T = TypeVar("T", bound=Table)

KCAL = 4.184  # kJ
ANGSTROM = 0.1  # nm


@dataclass(frozen=True)
class Unconstrained:
    """A force field's terms, before any becomes a constraint.

    Attributes:
        bonds: The chemical bonds, and any between the hydrogens of water.
        to_hydrogen: (bonds,) which of those the option "hbonds" constrains.
        others: The rest of the System's tables, by the names of its fields.
    """

    masses: Floats
    topology: Topology
    nonbonded: Nonbonded
    bonds: Bonds
    to_hydrogen: Flags
    angles: Angles
    urey_bradleys: Bonds
    others: dict[str, Table]


def harmonic_bonds(atoms: Indices, length: Floats, k: Floats) -> Bonds:
    """From the energy k (r - length)² in kcal/mol and angstroms, as AMBER and CHARMM write it."""
    return Bonds(atoms, length * ANGSTROM, 2 * k * KCAL / ANGSTROM**2)


def cmap_grid(values: Floats) -> Floats:
    """From (n * n,) energies in kcal/mol, whose two dihedrals each start at -180 degrees."""
    size = round(len(values) ** 0.5)
    return np.roll(values.reshape(size, size), size // 2, axis=(0, 1)) * KCAL


def assemble(
    terms: Unconstrained, box: Floats, options: ForceFieldOptions, keep_constrained: bool
) -> System:
    """The system, with rigid or flexible water and with the constraints that `options` ask for.

    Args:
        terms: The force field.
        box: (3, 3) row vectors, in nm.
        options: Only `constraints` and `flexible_water` count here.
        keep_constrained: Whether constrained bonds and angles still have their energy, which is
            zero once the constraints are met. They do in CHARMM, and do not in AMBER.
    """
    bonds, angles, topology = terms.bonds, terms.angles, terms.topology
    water = find_water(topology.atomic_numbers, bonds.atoms)
    in_water = np.zeros(topology.atoms, bool)
    in_water[water] = True
    lengths, held = _water_shapes(water, bonds, angles, terms.urey_bradleys)
    if (unknown := ~held if options.flexible_water else np.isnan(lengths[:, 2])).any():
        raise ValueError(
            f"nothing holds the angle of the water molecule at atom {water[unknown][0, 0] + 1}"
            + (", so it cannot be flexible" if options.flexible_water else "")
        )

    choice = options.constraints or "hbonds"
    fixed = terms.to_hydrogen if choice == "hbonds" else np.full(len(bonds), choice == "allbonds")
    water_bond = in_water[bonds.atoms].all(axis=1)
    fixed = fixed & ~water_bond
    rigid = slice(0 if options.flexible_water else None)
    sides = water[rigid][:, [0, 1, 0, 2, 1, 2]].reshape(-1, 2)
    pairs = np.concatenate([bonds.atoms[fixed], sides])
    distances = np.concatenate([bonds.length[fixed], lengths[rigid].ravel()])

    dropped = water_bond & (bonds.k == 0)  # it only gave the distance of the hydrogens
    if not keep_constrained:
        dropped |= fixed
        if not options.flexible_water:
            dropped |= water_bond
            angles = without(angles, in_water[angles.atoms[:, 1]])
    bonds = Bonds.joined([without(bonds, dropped), terms.urey_bradleys])
    tables: dict[str, Any] = {"bonds": bonds, "angles": angles, **terms.others}
    groups = [pairs, terms.nonbonded.exclusions, *(table.atoms for table in tables.values())]
    system = System(
        masses=terms.masses,
        box=box,
        nonbonded=terms.nonbonded,
        constraint_pairs=pairs,
        constraint_lengths=distances,
        molecules=find_molecules(topology.atoms, groups),
        remove_center_of_mass_motion=True,
        topology=topology,
        **tables,
    )
    if system.has_frozen_atoms:
        atom = np.setdiff1d(np.flatnonzero(system.masses == 0), system.site_atoms)[0]
        raise ValueError(
            f"atom {atom + 1} ({topology.atom_names[atom]}) has no mass, and nothing in the file "
            "makes it a virtual site"
        )
    return system


def without(table: T, dropped: Flags) -> T:
    """`table`, whose columns each have a value for each term, less some of its terms."""
    return replace(table, **{name: column[~dropped] for name, column in vars(table).items()})


def _water_shapes(
    water: Indices, bonds: Bonds, angles: Angles, urey_bradleys: Bonds
) -> tuple[Floats, Flags]:
    """(waters, 3) the distances O-H, O-H and H-H or NaN, and whether a force holds the last."""

    def look_up(pairs: Indices, among: Indices, values: Floats) -> Floats:
        keys, wanted = np.append(pair_keys(among), np.iinfo(np.int64).max), pair_keys(pairs)
        order = np.argsort(keys)
        found = order[np.searchsorted(keys[order], wanted)]
        return np.where(keys[found] == wanted, np.append(values, np.nan)[found], np.nan)

    sides, hydrogens = ([0, 1], [0, 2], [1, 2]), water[:, 1:]
    a, b, across = (look_up(water[:, side], bonds.atoms, bonds.length) for side in sides)
    ends = angles.atoms[:, ::2]
    by_angle = np.sqrt(a * a + b * b - 2 * a * b * np.cos(look_up(hydrogens, ends, angles.angle)))
    springs = (bonds.atoms, bonds.k), (ends, angles.k), (urey_bradleys.atoms, urey_bradleys.k)
    held = np.any([look_up(hydrogens, *spring) > 0 for spring in springs], axis=0)
    return np.column_stack([a, b, np.where(np.isnan(across), by_angle, across)]), held


def with_sites(pairs: Indices, hosts: Indices) -> tuple[Indices, NDArray[np.intp]]:
    """Give each virtual site the exclusions or 1-4 partners of the atom that carries it.

    Args:
        pairs: (pairs, 2) of atoms that are no sites.
        hosts: (atoms,) the atom that carries each site, and for any other atom, itself.

    Returns:
        Every pair of the first atom or one of its sites with the second or one of its sites, and
        for each of those the row of `pairs` that it comes from.
    """
    members, sizes = np.argsort(hosts, kind="stable"), np.bincount(hosts, minlength=len(hosts))
    starts = np.cumsum(sizes) - sizes
    counts = sizes[pairs].prod(axis=1)
    rows = np.repeat(np.arange(len(pairs)), counts)
    first, second = pairs[rows].T
    i, j = np.divmod(np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows], sizes[second])
    return members[np.column_stack([starts[first] + i, starts[second] + j])].astype(np.int32), rows


def exclusions_with_sites(pairs: Indices, hosts: Indices) -> Indices:
    """As `with_sites`, with each pair once, and with those of an atom and its own sites."""
    carriers = np.flatnonzero(np.bincount(hosts) > 1).astype(np.int32)
    excluded, _ = with_sites(np.concatenate([pairs, np.column_stack([carriers, carriers])]), hosts)
    return unique_pairs(excluded[excluded[:, 0] != excluded[:, 1]])
