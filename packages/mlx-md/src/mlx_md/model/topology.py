"""Names of atoms, residues and chains, for selections and output. No force depends on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Indices

Names = NDArray[np.str_]

_SYMBOLS = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se
    Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb
    Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm
    Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
ELEMENTS = ("", *_SYMBOLS.split())  # by atomic number


@dataclass(frozen=True)
class Topology:
    """The names of atoms, residues and chains, and the chemical bonds. No force depends on them.

    The atoms of a residue are consecutive, and so are the residues of a chain. Indices count from
    zero.

    Attributes:
        atom_names: (atoms,) such as "CA".
        atomic_numbers: (atoms,) zero for a particle that is no element, such as a virtual site.
        atom_residues: (atoms,) the index of each atom's residue.
        residue_names: (residues,) such as "ALA".
        residue_ids: (residues,) the residue numbers that the input file gives, as text.
        residue_insertion_codes: (residues,) empty for none.
        residue_chains: (residues,) the index of each residue's chain.
        chain_ids: (chains,) such as "A".
        bonds: (bonds, 2) the atoms of each bond.
        groups: The name and the atoms of each index group, as from a GROMACS index file.
    """

    atom_names: Names
    atomic_numbers: Indices
    atom_residues: Indices
    residue_names: Names
    residue_ids: Names
    residue_insertion_codes: Names
    residue_chains: Indices
    chain_ids: Names
    bonds: Indices
    groups: tuple[tuple[str, Indices], ...] = ()

    @property
    def atoms(self) -> int:
        """The number of atoms."""
        return len(self.atom_names)

    @classmethod
    def from_openmm(cls, topology: Any) -> "Topology":
        """Copy the names and bonds of `topology`, an `openmm.app.Topology`."""
        atoms, residues = list(topology.atoms()), list(topology.residues())
        return cls(
            atom_names=_names([atom.name for atom in atoms]),
            atomic_numbers=_indices([a.element.atomic_number if a.element else 0 for a in atoms]),
            atom_residues=_indices([atom.residue.index for atom in atoms]),
            residue_names=_names([residue.name for residue in residues]),
            residue_ids=_names([str(residue.id).strip() for residue in residues]),
            residue_insertion_codes=_names([(r.insertionCode or "").strip() for r in residues]),
            residue_chains=_indices([residue.chain.index for residue in residues]),
            chain_ids=_names([str(chain.id).strip() for chain in topology.chains()]),
            bonds=_indices([(a.index, b.index) for a, b in topology.bonds()]).reshape(-1, 2),
        )

    @classmethod
    def generic(cls, molecules: ArrayLike, bonds: ArrayLike = ()) -> "Topology":
        """Stand-in names, for a system that has none.

        Consecutive atoms of one molecule form a residue UNK, with the atom names X1, X2 and so on.

        Args:
            molecules: (atoms,) each atom's molecule, as in `mlx_md.System.molecules`.
            bonds: (bonds, 2) the atoms of each bond.
        """
        molecules = np.asarray(molecules)
        starts = np.diff(molecules, prepend=-1) != 0
        residues = int(starts.sum())
        atom_residues = np.cumsum(starts) - 1
        places = np.arange(len(molecules)) - np.flatnonzero(starts)[atom_residues]
        return cls(
            atom_names=_names([f"X{n + 1}" for n in range(places.max(initial=0) + 1)])[places],
            atomic_numbers=np.zeros(len(molecules), np.int32),
            atom_residues=_indices(atom_residues),
            residue_names=np.full(residues, "UNK"),
            residue_ids=np.arange(1, residues + 1).astype(f"U{len(str(residues))}"),
            residue_insertion_codes=np.full(residues, ""),
            residue_chains=np.zeros(residues, np.int32),
            chain_ids=_names(["A"] if residues else []),
            bonds=_indices(bonds).reshape(-1, 2),
        )

    def to_openmm(self) -> Any:
        """An `openmm.app.Topology` with the same content, and no box."""
        from openmm import app

        result = app.Topology()
        chains = [result.addChain(name) for name in self.chain_ids.tolist()]
        residues = [
            result.addResidue(name, chains[chain], number, code)
            for name, chain, number, code in zip(
                self.residue_names.tolist(),
                self.residue_chains.tolist(),
                self.residue_ids.tolist(),
                self.residue_insertion_codes.tolist(),
                strict=True,
            )
        ]
        numbers = self.atomic_numbers.tolist()
        elements = {z: app.Element.getByAtomicNumber(z) if z else None for z in set(numbers)}
        atoms = [
            result.addAtom(name, elements[z], residues[residue])
            for name, z, residue in zip(
                self.atom_names.tolist(), numbers, self.atom_residues.tolist(), strict=True
            )
        ]
        for i, j in self.bonds.tolist():
            result.addBond(atoms[i], atoms[j])
        return result

    def subset(self, indices: ArrayLike) -> "Topology":
        """The topology of some of the atoms, with the bonds among them.

        Args:
            indices: (selected,) the atoms to keep, in increasing order.
        """
        kept = atom_indices(indices, self.atoms)
        residues, atom_residues = np.unique(self.atom_residues[kept], return_inverse=True)
        chains, residue_chains = np.unique(self.residue_chains[residues], return_inverse=True)
        renumbered = np.full(self.atoms, -1, np.int32)
        renumbered[kept] = np.arange(len(kept))
        bonds = renumbered[self.bonds]
        return Topology(
            atom_names=self.atom_names[kept],
            atomic_numbers=self.atomic_numbers[kept],
            atom_residues=_indices(atom_residues),
            residue_names=self.residue_names[residues],
            residue_ids=self.residue_ids[residues],
            residue_insertion_codes=self.residue_insertion_codes[residues],
            residue_chains=_indices(residue_chains),
            chain_ids=self.chain_ids[chains],
            bonds=bonds[(bonds >= 0).all(axis=1)],
            groups=tuple((n, renumbered[g][renumbered[g] >= 0]) for n, g in self.groups),
        )


def in_water_residue(atomic_numbers: Indices, atom_residues: Indices) -> NDArray[np.bool_]:
    """(atoms,) whether its residue is an oxygen and two hydrogens, perhaps with virtual sites."""
    kinds = atomic_numbers == 8, atomic_numbers == 1, atomic_numbers > 0
    counts = np.transpose([np.bincount(atom_residues, kind) for kind in kinds])
    is_water: NDArray[np.bool_] = (counts == [1, 2, 3]).all(axis=1)
    return is_water[atom_residues]


def atom_indices(indices: ArrayLike, atoms: int) -> Indices:
    """`indices` as an int32 array, if they increase and are from zero to below `atoms`."""
    given = np.asarray(indices)
    if given.ndim != 1 or not len(given) or given.dtype.kind not in "iu":
        raise ValueError("atom indices must be a list of one or more whole numbers")
    if given.min() < 0 or given.max() >= atoms:
        raise ValueError(f"atom indices must lie between 0 and {atoms - 1}")
    if (given[1:] <= given[:-1]).any():
        raise ValueError("atom indices must increase, with no atom twice")
    return _indices(given)


def _names(values: ArrayLike) -> Names:
    return np.asarray(values, dtype=np.str_)


def _indices(values: ArrayLike) -> Indices:
    return np.asarray(values, dtype=np.int32)
