"""What is simulated: particles and force-field terms, as NumPy arrays.

Units are nm, ps, amu, e, kJ/mol and radians. The arrays are read-only copies, so that nothing
derived from them can go stale: `dataclasses.replace` makes a system that differs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..model.arrays import Floats, Indices, floats, indices
from ..model.topology import Topology
from ..model.units import in_units
from ..terms import (
    Angles,
    Bonds,
    Cmaps,
    FrameSites,
    Impropers,
    OffsetSites,
    Pairs,
    PeriodicTorsions,
    RyckaertBellemansTorsions,
    Table,
)
from .nonbonded import Nonbonded


@dataclass(frozen=True)
class System:
    """The atoms, their force field and the periodic box: all but positions and velocities.

    Arrays may be given as lists, and are kept as read-only copies: `dataclasses.replace` makes a
    system that differs. Atoms are numbered from zero, and the tables of terms are empty by default.

    Bonded terms, constraints, exclusions and virtual sites take no periodic image, so the atoms
    of each must be in one molecule.

    Attributes:
        masses: (atoms,) in amu. Zero for frozen atoms and virtual sites.
        box: (3, 3) the box vectors as rows, in nm. Three lengths give a rectangular box.
        nonbonded: Charges, Lennard-Jones terms, exclusions and the cutoff.
        constraint_pairs: (constraints, 2) the atoms that are held at a fixed distance.
        constraint_lengths: (constraints,) those distances, in nm.
        molecules: (atoms,) each atom's molecule. Molecules are numbered from zero in order of
            their first atoms, as by `mlx_md.system.find_molecules`.
        remove_center_of_mass_motion: Whether dynamics holds the total momentum at zero.
        topology: Names of atoms, residues and chains, for selections and output.
        bonds: Harmonic bonds, and Urey-Bradley terms.
        angles: Harmonic angles.
        torsions: Periodic torsions, proper or improper.
        rb_torsions: Ryckaert-Bellemans torsions.
        impropers: Harmonic improper torsions.
        cmaps: CMAP corrections.
        pairs_14: The scaled Coulomb and Lennard-Jones terms of 1-4 pairs.
        offset_sites: Virtual sites at a weighted average of their parents, or out of their plane.
        frame_sites: Virtual sites that are fixed in a local coordinate frame.
        forces: Further forces: frozen descriptions, each with a `build` method (see
            `mlx_md.Force`). Any sequence becomes a tuple.

    Raises:
        ValueError: If a shape, an index or a value is wrong. The message names it.
    """

    masses: Floats
    box: Floats
    nonbonded: Nonbonded
    constraint_pairs: Indices
    constraint_lengths: Floats
    molecules: Indices
    remove_center_of_mass_motion: bool
    topology: Topology | None = None
    bonds: Bonds = field(default_factory=Bonds)
    angles: Angles = field(default_factory=Angles)
    torsions: PeriodicTorsions = field(default_factory=PeriodicTorsions)
    rb_torsions: RyckaertBellemansTorsions = field(default_factory=RyckaertBellemansTorsions)
    impropers: Impropers = field(default_factory=Impropers)
    cmaps: Cmaps = field(default_factory=Cmaps)
    pairs_14: Pairs = field(default_factory=Pairs)
    offset_sites: OffsetSites = field(default_factory=OffsetSites)
    frame_sites: FrameSites = field(default_factory=FrameSites)
    forces: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "forces", tuple(self.forces))
        floats(self, "masses", self.nonbonded.charges.shape, minimum=0)
        if not self.atoms:
            raise ValueError("the system has no atoms")
        box = in_units(self.box, "nm")
        object.__setattr__(self, "box", np.diag(box) if np.shape(box) == (3,) else box)
        floats(self, "box", (3, 3))
        if not abs(np.linalg.det(self.box)) > 1e-9 * np.linalg.norm(self.box, axis=1).prod():
            raise ValueError(f"the box {self.box.tolist()} has no volume")
        indices(self, "constraint_pairs", (None, 2), self.atoms)
        floats(self, "constraint_lengths", (len(self.constraint_pairs),), minimum=0)
        for table in self.tables.values():
            indices(table, "atoms", (None, None), self.atoms)
        if self.topology is not None and self.topology.atoms != self.atoms:
            count = self.topology.atoms
            raise ValueError(f"the topology has {count} atoms, but the system has {self.atoms}")
        self._check_molecules()
        self._check_sites()

    @property
    def atoms(self) -> int:
        """The number of atoms, virtual sites included."""
        return len(self.masses)

    @property
    def tables(self) -> dict[str, Table]:
        """The bonded terms and virtual sites, by the name of their field."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Table)}

    @property
    def site_atoms(self) -> Indices:
        """(sites,) the atoms that are virtual sites, in ascending order."""
        return np.sort(
            np.concatenate([self.offset_sites.atoms[:, 0], self.frame_sites.atoms[:, 0]])
        )

    @property
    def has_frozen_atoms(self) -> bool:
        """Whether any particle but a virtual site has no mass."""
        return int((self.masses == 0).sum()) > len(self.site_atoms)

    def _check_molecules(self) -> None:
        indices(self, "molecules", (self.atoms,), self.atoms)
        if (np.diff(np.maximum.accumulate(self.molecules), prepend=-1) > 1).any():
            raise ValueError("molecules must be numbered from zero, in order of their first atoms")
        groups = {name: table.atoms for name, table in self.tables.items()}
        groups |= {"constraints": self.constraint_pairs, "exclusions": self.nonbonded.exclusions}
        for name, atoms in groups.items():
            molecules = self.molecules[atoms]
            spanning = atoms[(molecules != molecules[:, :1]).any(axis=1)]
            if len(spanning):
                raise ValueError(f"the atoms {spanning[0].tolist()} in {name} span two molecules")

    def _check_sites(self) -> None:
        definitions = np.bincount(self.site_atoms, minlength=self.atoms)
        parents = [table.atoms[:, 1:].ravel() for table in (self.offset_sites, self.frame_sites)]
        faults: dict[str, NDArray[Any]] = {
            "is defined twice": np.flatnonzero(definitions > 1),
            "has a mass": np.flatnonzero(self.masses),
            "is constrained": self.constraint_pairs.ravel(),
            "is the parent of a virtual site": np.concatenate(parents),
        }
        for fault, atoms in faults.items():
            sites = atoms[definitions[atoms] > 0]
            if len(sites):
                raise ValueError(f"the virtual site {sites[0]} {fault}")


def find_molecules(atoms: int, groups: Iterable[Indices]) -> Indices:
    """Find the molecules that bonded terms, constraints, exclusions and virtual sites make.

    Args:
        atoms: The number of atoms.
        groups: Arrays of atom indices, each (terms, atoms of one term), such as `bonds.atoms` and
            `constraint_pairs`. The atoms of one term are in one molecule.

    Returns:
        (atoms,) each atom's molecule, numbered from zero in order of the molecules' first atoms.
    """
    edges = [group[:, [0, k]] for group in groups for k in range(1, group.shape[1])]
    first, second = np.concatenate([np.empty((0, 2), np.int32), *edges]).T
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(atoms, atoms))
    labels = connected_components(graph, directed=False)[1]
    first_atoms = np.unique(labels, return_index=True)[1]
    molecules: Indices = np.argsort(np.argsort(first_atoms))[labels].astype(np.int32)
    return molecules
