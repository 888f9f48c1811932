"""What is simulated: particles and force-field terms, as NumPy arrays.

Units are nm, ps, amu, e, kJ/mol and radians. The arrays are read-only copies, so that nothing
derived from them can go stale: `dataclasses.replace` makes a system that differs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .. import terms
from ..model.arrays import Floats, Indices, floats, indices
from ..model.topology import Topology
from ..model.units import in_units
from .nonbonded import Nonbonded
from .restraints import AnyRestraints, sets_of

# Each level of sites that are built on sites takes launches of its own.
MOST_SITE_LEVELS = 16


@dataclass(frozen=True)
class System:
    """The atoms, their force field and the box, if any: all but positions and velocities.

    Arrays may be given as lists, and are kept as read-only copies: `dataclasses.replace` makes a
    system that differs. Atoms are numbered from zero, and the tables of terms are empty by default.

    The atoms of each bonded term, constraint, exclusion and virtual site must be in one molecule.
    Only `periodic_terms` take a periodic image.

    Attributes:
        masses: (atoms,) in amu. Zero for frozen atoms and virtual sites.
        box: (3, 3) the box vectors as rows, in nm. Three lengths give a rectangular box. None is
            open space, with no periodic images.
        nonbonded: Charges, Lennard-Jones terms, exclusions and the cutoff. None if it has none.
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
        restraints: Sets of restraints that come with the system, as from a topology. They act in
            every simulation of it. Any sequence becomes a tuple.
        quartic_bonds: GROMOS's bonds.
        morse_bonds: Morse bonds.
        cubic_bonds: Cubic bonds.
        fene_bonds: Finitely extensible bonds.
        flat_bottomed_bonds: Bonds with no energy over a range of lengths.
        cosine_angles: The angles of GROMOS and Martini.
        restricted_angles: Angles that cannot become straight.
        quartic_angles: Polynomials in an angle.
        linear_angles: Angles that hold three atoms in line.
        bond_bond_terms: Cross terms of two bonds.
        bond_angle_terms: Cross terms of two bonds and their angle.
        restricted_torsions: Dihedrals that cannot become flat.
        bending_torsions: Torsions that fade as a bond angle straightens.
        center_sites: Virtual sites at a weighted mean of any number of parents.
        bisector_sites: Virtual sites in a frame that bisects an angle.
        periodic_terms: Tables of bonded terms or 1-4 pairs, at most one of each class, in which
            each atom is taken in the image nearest to the one before it. They may join a molecule
            to its own image, as in an infinite polymer or sheet. Any sequence becomes a tuple.
        further_nonbonded: Nonbonded terms that act beside `nonbonded`, each with its own scheme.
        open_axes: One or two box vectors, counted from zero, along which there are no periodic
            images, as for a slab or a wire. Such a system has no `nonbonded`.

    Raises:
        ValueError: If a shape, an index or a value is wrong. The message names it.
    """

    masses: Floats
    box: Floats | None
    nonbonded: Nonbonded | None
    constraint_pairs: Indices
    constraint_lengths: Floats
    molecules: Indices
    remove_center_of_mass_motion: bool
    topology: Topology | None = None
    bonds: terms.Bonds = field(default_factory=terms.Bonds)
    angles: terms.Angles = field(default_factory=terms.Angles)
    torsions: terms.PeriodicTorsions = field(default_factory=terms.PeriodicTorsions)
    rb_torsions: terms.RyckaertBellemansTorsions = field(
        default_factory=terms.RyckaertBellemansTorsions
    )
    impropers: terms.Impropers = field(default_factory=terms.Impropers)
    cmaps: terms.Cmaps = field(default_factory=terms.Cmaps)
    pairs_14: terms.Pairs = field(default_factory=terms.Pairs)
    offset_sites: terms.OffsetSites = field(default_factory=terms.OffsetSites)
    frame_sites: terms.FrameSites = field(default_factory=terms.FrameSites)
    forces: tuple[Any, ...] = ()
    restraints: tuple[AnyRestraints, ...] = ()
    quartic_bonds: terms.QuarticBonds = field(default_factory=terms.QuarticBonds)
    morse_bonds: terms.MorseBonds = field(default_factory=terms.MorseBonds)
    cubic_bonds: terms.CubicBonds = field(default_factory=terms.CubicBonds)
    fene_bonds: terms.FeneBonds = field(default_factory=terms.FeneBonds)
    flat_bottomed_bonds: terms.FlatBottomedBonds = field(default_factory=terms.FlatBottomedBonds)
    cosine_angles: terms.CosineAngles = field(default_factory=terms.CosineAngles)
    restricted_angles: terms.RestrictedAngles = field(default_factory=terms.RestrictedAngles)
    quartic_angles: terms.QuarticAngles = field(default_factory=terms.QuarticAngles)
    linear_angles: terms.LinearAngles = field(default_factory=terms.LinearAngles)
    bond_bond_terms: terms.BondBondTerms = field(default_factory=terms.BondBondTerms)
    bond_angle_terms: terms.BondAngleTerms = field(default_factory=terms.BondAngleTerms)
    restricted_torsions: terms.RestrictedTorsions = field(default_factory=terms.RestrictedTorsions)
    bending_torsions: terms.BendingTorsions = field(default_factory=terms.BendingTorsions)
    center_sites: terms.CenterSites = field(default_factory=terms.CenterSites)
    bisector_sites: terms.BisectorSites = field(default_factory=terms.BisectorSites)
    periodic_terms: tuple[terms.Table, ...] = ()
    further_nonbonded: tuple[Nonbonded, ...] = ()
    open_axes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in "forces", "periodic_terms", "further_nonbonded", "open_axes":
            object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "restraints", sets_of(self.restraints))
        shape = self.nonbonded.charges.shape if self.nonbonded else (None,)
        floats(self, "masses", shape, minimum=0)
        if not self.atoms:
            raise ValueError("the system has no atoms")
        self._check_box()
        indices(self, "constraint_pairs", (None, 2), self.atoms)
        floats(self, "constraint_lengths", (len(self.constraint_pairs),), minimum=0)
        self._check_kinds()
        for table in (*self.tables.values(), *self.periodic_terms):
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
    def cutoff(self) -> float:
        """The longest of the nonbonded terms, in nm. Zero if none has a cutoff."""
        return max((each.cutoff for each in self.all_nonbonded if each.has_cutoff), default=0.0)

    @property
    def all_nonbonded(self) -> tuple[Nonbonded, ...]:
        """`nonbonded`, if there is one, and then `further_nonbonded`."""
        return (self.nonbonded, *self.further_nonbonded) if self.nonbonded else ()

    @property
    def tables(self) -> dict[str, terms.Table]:
        """The bonded terms and virtual sites, by the name of their field."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, terms.Table)}

    @property
    def site_atoms(self) -> Indices:
        """(sites,) the atoms that are virtual sites, in ascending order."""
        tables = self.offset_sites, self.frame_sites, self.bisector_sites
        centers = np.unique(self.center_sites.atoms[:, 0])
        return np.sort(np.concatenate([centers, *(table.atoms[:, 0] for table in tables)]))

    @property
    def site_parents(self) -> Indices:
        """(pairs, 2) each virtual site with each of its parents. A pair may be listed twice."""
        tables = self.offset_sites, self.frame_sites, self.bisector_sites, self.center_sites
        return _with_first_atoms(table.atoms for table in tables)

    @property
    def harmonic_bonds(self) -> terms.Bonds:
        """`bonds`, and harmonic likenesses of the quartic, Morse, cubic and FENE bonds."""
        others = self.quartic_bonds, self.morse_bonds, self.cubic_bonds, self.fene_bonds
        return terms.Bonds.joined([self.bonds, *(table.harmonic() for table in others)])

    @property
    def has_frozen_atoms(self) -> bool:
        """Whether any particle but a virtual site has no mass."""
        return int((self.masses == 0).sum()) > len(self.site_atoms)

    @property
    def periodic(self) -> tuple[bool, ...]:
        """For each of the three box vectors, whether there are periodic images along it."""
        return tuple(self.box is not None and axis not in self.open_axes for axis in range(3))

    def _check_box(self) -> None:
        if self.open_axes and not (set(self.open_axes) < {0, 1, 2} and self.box is not None):
            raise ValueError("open_axes are one or two of 0, 1 and 2, and need a box")
        if self.open_axes and self.nonbonded:
            raise ValueError("nonbonded terms are periodic along all box vectors or along none")
        for nonbonded in self.all_nonbonded:
            nonbonded.check_boundaries(periodic=self.box is not None)
        if self.box is None:
            if self.periodic_terms:
                raise ValueError("periodic_terms need a periodic box, and the system has none")
            return
        box = in_units(self.box, "nm")
        object.__setattr__(self, "box", np.diag(box) if np.shape(box) == (3,) else box)
        floats(self, "box", (3, 3))
        if not abs(np.linalg.det(self.box)) > 1e-9 * np.linalg.norm(self.box, axis=1).prod():
            raise ValueError(f"the box {self.box.tolist()} has no volume")

    def with_only(self, nonbonded: Nonbonded, pairs: terms.Pairs) -> "System":
        """The same atoms with this scheme and its 1-4 pairs, and with no other table of terms."""
        tables: dict[str, Any] = {name: type(table)() for name, table in self.tables.items()}
        tables["periodic_terms"] = (pairs,) if nonbonded.periodic_exclusions and len(pairs) else ()
        if not nonbonded.periodic_exclusions:
            tables["pairs_14"] = pairs
        return replace(self, nonbonded=nonbonded, further_nonbonded=(), **tables)

    def _check_kinds(self) -> None:
        """Many tables have the same columns, and one in another's field would go unread."""
        for each in fields(self):
            kind, found = each.default_factory, type(getattr(self, each.name))
            if isinstance(kind, type) and issubclass(kind, terms.Table) and found is not kind:
                raise ValueError(f"{each.name} must be {kind.__name__}, not {found.__name__}")
        kinds = [type(table) for table in self.periodic_terms]
        bonded = {type(t) for name, t in self.tables.items() if not name.endswith("_sites")}
        if not set(kinds) <= bonded or len(set(kinds)) < len(kinds):
            raise ValueError("periodic_terms must be tables of bonded terms, each of another class")
        for further in self.further_nonbonded:
            if not self.nonbonded or len(further.charges) != self.atoms:
                raise ValueError("further_nonbonded must follow a nonbonded, and have its atoms")

    def _check_molecules(self) -> None:
        indices(self, "molecules", (self.atoms,), self.atoms)
        if (np.diff(np.maximum.accumulate(self.molecules), prepend=-1) > 1).any():
            raise ValueError("molecules must be numbered from zero, in order of their first atoms")
        groups = {name: table.atoms for name, table in self.tables.items()}
        groups["constraints"] = self.constraint_pairs
        others = [("periodic_terms", table.atoms) for table in self.periodic_terms]
        others += [("exclusions", each.exclusions) for each in self.all_nonbonded]
        for name, atoms in (*groups.items(), *others):
            molecules = self.molecules[atoms]
            if (apart := molecules != molecules[:, :1]).any():
                spanning = atoms[apart.any(axis=1)][0]
                raise ValueError(f"the atoms {spanning.tolist()} in {name} span two molecules")

    def _check_sites(self) -> None:
        definitions = np.bincount(self.site_atoms, minlength=self.atoms)
        faults: dict[str, NDArray[Any]] = {
            "is defined twice": np.flatnonzero(definitions > 1),
            "has a mass": np.flatnonzero(self.masses),
            "is constrained": self.constraint_pairs.ravel(),
        }
        for fault, atoms in faults.items():
            sites = atoms[definitions[atoms] > 0]
            if len(sites):
                raise ValueError(f"the virtual site {sites[0]} {fault}")
        site_levels(self.atoms, self.site_parents)


def site_levels(atoms: int, site_parents: Indices) -> Indices:
    """(atoms,) 0 for a real atom, and for a virtual site one more than its highest parent has."""
    sites, parents = site_parents.T
    levels = np.zeros(atoms, np.int32)
    for level in range(MOST_SITE_LEVELS + 1):
        higher = sites[levels[parents] == level]
        if not len(higher):
            return levels
        levels[higher] = level + 1
    raise ValueError(
        f"the virtual site {higher[0]} is built on itself, or on a chain of more than "
        f"{MOST_SITE_LEVELS - 1} other sites"
    )


def _with_first_atoms(groups: Iterable[Indices]) -> Indices:
    """(pairs, 2) the first atom of each term with each of its others."""
    pairs = [group[:, [0, k]] for group in groups for k in range(1, group.shape[1])]
    return np.concatenate([np.empty((0, 2), np.int32), *pairs])


def find_molecules(atoms: int, groups: Iterable[Indices]) -> Indices:
    """Find the molecules that bonded terms, constraints, exclusions and virtual sites make.

    Args:
        atoms: The number of atoms.
        groups: Arrays of atom indices, each (terms, atoms of one term), such as `bonds.atoms` and
            `constraint_pairs`. The atoms of one term are in one molecule.

    Returns:
        (atoms,) each atom's molecule, numbered from zero in order of the molecules' first atoms.
    """
    first, second = _with_first_atoms(groups).T
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(atoms, atoms))
    labels = connected_components(graph, directed=False)[1]
    first_atoms = np.unique(labels, return_index=True)[1]
    molecules: Indices = np.argsort(np.argsort(first_atoms))[labels].astype(np.int32)
    return molecules
