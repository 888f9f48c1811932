"""Molecules that a structure repeats, so that a force field need not be applied to each copy."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..model.arrays import Indices
from ..model.topology import Topology
from ..system import MixedLennardJones, System, find_molecules
from ..terms import Table
from .gromacs.lines import Integers, ranges


class Repeats:
    """A structure as stretches of whole residues, with no bond between one stretch and another.

    A stretch is nearly always one molecule. Those with the same names, elements and bonds are
    copies of one kind. The sample has the first and the last copy of each kind.

    Attributes:
        sample: (atoms of the sample,) their indices in the structure, in increasing order.
    """

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._starts = _stretch_starts(topology)
        sizes = np.diff(self._starts)
        stretches = np.arange(len(sizes))
        firsts = _first_copies(topology, self._starts)
        lasts = stretches.copy()
        np.maximum.at(lasts, firsts, stretches)
        sampled = (stretches == firsts) | (stretches == lasts[firsts])
        self.sample = ranges(self._starts[:-1][sampled], sizes[sampled])
        # The stretch of each atom of the sample, and the sampled one that each is made from.
        self._owners = np.repeat(stretches[sampled], sizes[sampled])
        self._models = np.where(sampled, stretches, firsts)

    def whole_system(self, system: System) -> System | None:
        """From that of the sample, or None if it has terms that cannot be repeated."""
        if system.forces or system.nonbonded is None:
            return None
        nonbonded, lj = system.nonbonded, system.nonbonded.lennard_jones
        by_formula = replace(nonbonded, dispersion=bool(nonbonded.dispersion)).dispersion
        if not math.isclose(nonbonded.dispersion, by_formula, rel_tol=1e-6):
            return None
        originals, _ = self._terms(np.arange(system.atoms, dtype=np.int32)[:, None])
        if isinstance(lj, MixedLennardJones):
            lj = MixedLennardJones(lj.sigma[originals], lj.epsilon[originals])
        else:
            lj = replace(lj, types=lj.types[originals])
        nonbonded = replace(
            nonbonded,
            charges=nonbonded.charges[originals],
            lennard_jones=lj,
            exclusions=self._terms(nonbonded.exclusions)[1],
        )
        constraints, pairs = self._terms(system.constraint_pairs)
        tables: dict[str, Any] = {name: self._table(t) for name, t in system.tables.items() if t}
        groups = [pairs, nonbonded.exclusions, *(table.atoms for table in tables.values())]
        return replace(
            system,
            masses=system.masses[originals],
            nonbonded=nonbonded,
            constraint_pairs=pairs,
            constraint_lengths=system.constraint_lengths[constraints],
            molecules=find_molecules(len(originals), groups),
            topology=self._topology,
            **tables,
        )

    def _table(self, table: Table) -> Table:
        rows, atoms = self._terms(table.atoms)
        columns = {n: c[rows] for n, c in vars(table).items() if isinstance(c, np.ndarray)}
        return replace(table, **columns | {"atoms": atoms})

    def _terms(self, atoms: Indices) -> tuple[Integers, Indices]:
        """Each term of the structure: its row in the sample's (terms, n) `atoms`, and its atoms.

        OpenMM goes through the molecules several times for one table, as for proper and then for
        improper torsions. With the last copies in the sample, those passes can be told apart, and
        the terms get the order that OpenMM would have given them.
        """
        owners = self._owners[atoms[:, 0]]
        passes = np.cumsum(np.diff(owners, prepend=0) < 0)
        counts = np.bincount(owners, minlength=len(self._models))
        sources = ranges((np.cumsum(counts) - counts)[self._models], counts[self._models])
        rows = np.argsort(owners, kind="stable")[sources]
        shifts = np.repeat(self._starts[:-1] - self._starts[self._models], counts[self._models])
        order = np.argsort(passes[rows], kind="stable")
        rows, shifts = rows[order], shifts[order]
        return rows, (self.sample[atoms][rows] + shifts[:, None]).astype(np.int32)


def _stretch_starts(topology: Topology) -> Integers:
    """(stretches + 1,) the first atom of each, and then the number of atoms."""
    reach = np.arange(topology.atoms)
    np.maximum.at(reach, topology.bonds.min(axis=1), topology.bonds.max(axis=1))
    unbridged = np.maximum.accumulate(reach)[:-1] < np.arange(1, topology.atoms)
    return np.flatnonzero(np.r_[True, unbridged & (np.diff(topology.atom_residues) > 0), True])


def _first_copies(topology: Topology, starts: Integers) -> Integers:
    """(stretches,) the first stretch with the same content."""
    residues = topology.atom_residues
    atoms = np.rec.fromarrays(
        [
            topology.atom_names,
            topology.atomic_numbers,
            topology.residue_names[residues],
            np.diff(residues, prepend=-1),
        ]
    )
    owners = np.searchsorted(starts, topology.bonds[:, 0], side="right") - 1
    bonds = (topology.bonds - starts[owners, None])[np.argsort(owners, kind="stable")]
    bond_starts = np.r_[0, np.cumsum(np.bincount(owners, minlength=len(starts) - 1))]
    seen: dict[tuple[bytes, bytes], int] = {}
    contents = zip(_pieces(atoms, starts), _pieces(bonds, bond_starts), strict=True)
    return np.array([seen.setdefault(content, n) for n, content in enumerate(contents)])


def _pieces(rows: Any, starts: Integers) -> list[bytes]:
    whole, cuts = rows.tobytes(), (starts * rows[:1].nbytes).tolist()
    return [whole[start:end] for start, end in pairwise(cuts)]
