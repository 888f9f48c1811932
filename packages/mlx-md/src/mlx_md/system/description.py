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

from ..dispersion import tail_correction
from ..model.arrays import Floats, Indices, floats, indices, pair_keys, pairs_of
from ..model.lennard_jones import MixedLennardJones, TabulatedLennardJones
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


@dataclass(frozen=True)
class Nonbonded:
    charges: Floats
    lennard_jones: MixedLennardJones | TabulatedLennardJones
    exclusions: Indices  # (pairs, 2), each once; 1-4 pairs are among them
    cutoff: float
    switch: float | None = None  # where Lennard-Jones starts to be switched off
    ewald_tolerance: float = 5e-4
    alpha: float | None = None  # with `grid`, overrides the tolerance
    grid: tuple[int, int, int] | None = None
    dispersion: float = 0.0  # the tail correction times the volume; `replace` keeps it in step

    def __post_init__(self) -> None:
        for name, unit in ("cutoff", "nm"), ("switch", "nm"), ("alpha", "1/nm"):
            object.__setattr__(self, name, in_units(getattr(self, name), unit))
        lj = self.lennard_jones
        floats(self, "charges", (lj.sigma if isinstance(lj, MixedLennardJones) else lj.types).shape)
        indices(self, "exclusions", (None, 2), len(self.charges))
        keys = np.sort(pair_keys(self.exclusions))
        for pair in pairs_of(keys[1:][keys[1:] == keys[:-1]][:1]):
            raise ValueError(f"the exclusion {pair.tolist()} is listed twice")
        for atom, _ in self.exclusions[self.exclusions[:, 0] == self.exclusions[:, 1]][:1]:
            raise ValueError(f"atom {atom} is excluded from itself")
        if not 0 < self.cutoff < np.inf:
            raise ValueError(f"the cutoff must be positive, not {self.cutoff}")
        if self.switch is not None and not 0 <= self.switch < self.cutoff:
            raise ValueError(f"switching must start below the cutoff, not at {self.switch} nm")
        if not 0 < self.ewald_tolerance < 0.5:
            raise ValueError(f"the Ewald tolerance must be in (0, 0.5), not {self.ewald_tolerance}")
        if (self.alpha is None) != (self.grid is None):
            raise ValueError("give both the PME alpha and the grid, or neither")
        if self.alpha is not None and not 0 < self.alpha < np.inf:
            raise ValueError(f"the PME alpha must be positive, not {self.alpha}")
        if self.grid is not None and not (len(self.grid) == 3 and min(self.grid) > 0):
            raise ValueError(f"the PME grid must be three positive sizes, not {self.grid}")
        if not np.isfinite(self.dispersion):
            raise ValueError(f"the dispersion coefficient must be finite, not {self.dispersion}")
        tail = tail_correction(self.dispersion, lj, self.cutoff, self.switch)
        object.__setattr__(self, "dispersion", tail)


@dataclass(frozen=True)
class System:
    """No term, constraint or exclusion may join two molecules: none of them sees the box."""

    masses: Floats  # zero for frozen atoms and virtual sites
    box: Floats  # (3, 3) row vectors
    nonbonded: Nonbonded
    constraint_pairs: Indices  # (constraints, 2)
    constraint_lengths: Floats
    molecules: Indices  # (atoms,) the molecule of each, numbered from zero by first atom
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

    def __post_init__(self) -> None:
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
        return len(self.masses)

    @property
    def tables(self) -> dict[str, Table]:
        """The bonded terms and virtual sites, by the name of their field."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Table)}

    @property
    def site_atoms(self) -> Indices:
        """The virtual sites, in ascending order."""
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
            owners = self.molecules[atoms]
            for row in np.nonzero(owners != owners[:, :1])[0][:1]:
                raise ValueError(f"the atoms {atoms[row].tolist()} in {name} span two molecules")

    def _check_sites(self) -> None:
        uses = np.bincount(self.site_atoms, minlength=self.atoms)
        parents = [table.atoms[:, 1:].ravel() for table in (self.offset_sites, self.frame_sites)]
        faults: dict[str, NDArray[Any]] = {
            "is defined twice": np.flatnonzero(uses > 1),
            "has a mass": np.flatnonzero(self.masses),
            "is constrained": self.constraint_pairs.ravel(),
            "is the parent of a virtual site": np.concatenate(parents),
        }
        for fault, suspects in faults.items():
            for site in suspects[uses[suspects] > 0][:1]:
                raise ValueError(f"the virtual site {site} {fault}")


def find_molecules(atoms: int, groups: Iterable[Indices]) -> Indices:
    """Number the connected components by first atom. Each row of each group joins its atoms."""
    edges = [group[:, [0, k]] for group in groups for k in range(1, group.shape[1])]
    first, second = np.concatenate([np.empty((0, 2), np.int32), *edges]).T
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(atoms, atoms))
    labels = connected_components(graph, directed=False)[1]
    first_atoms = np.unique(labels, return_index=True)[1]
    molecules: Indices = np.argsort(np.argsort(first_atoms))[labels].astype(np.int32)
    return molecules
