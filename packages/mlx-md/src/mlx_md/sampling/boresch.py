"""Boresch restraints, which hold a decoupled ligand at its site, and the cost of releasing it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..forces.bias.force import Well
from ..forces.restraints.links import links_of
from ..forces.restraints.sets import atoms_of
from ..model.arrays import Floats, Indices
from ..model.distances import nearest_distances
from ..model.units import thermal_energy
from ..selection import matching
from ..simulation import Simulation
from ..system import System
from ..system.hydrogen_mass import HEAVIEST_HYDROGEN
from ..system.restraints import DistanceRestraints, Restraints, sets_of
from .method import as_group, set_numbers

STANDARD_VOLUME = 1.66053906717  # nm^3 for a molecule at 1 mol/L
# Which of the six atoms each coordinate has: the distance, two angles and three dihedrals.
_PARTS = (slice(2, 4), slice(1, 4), slice(2, 5), slice(0, 4), slice(1, 5), slice(2, 6))
# A dihedral whose atoms come into line has unbounded forces. So the angles of atoms that are chosen
# stay this many degrees from that, and those of atoms that are given start so far from it.
CHOSEN_BEND, GIVEN_BEND = 30, 15
# How many atoms of the ligand and of the receptor are tried, and how far apart at least, in nm.
LIGAND_ANCHORS, RECEPTOR_ANCHORS, LEAST_DISTANCE = 4, 24, 0.4
# No atom is tried that is so many nm further than the nearest: its angles would hold nothing.
FURTHER = 0.7
FRAMES = 50
# A ligand touches its receptor within this many nm. A host that is no protein or nucleic acid has
# at least so many heavy atoms, as a calix[4]arene does.
CONTACT, LEAST_HOST = 0.45, 30


@dataclass(frozen=True)
class Boresch:
    """Harmonic restraints, each k (x - centre)² / 2, on a ligand's position and orientation.

    Args:
        atoms: Three atoms c, b, a of the receptor and three, A, B, C, of the ligand, by index. Or
            only a and A, which restrains their distance alone.
        centers: The distance aA in nm, and in radians the angles baA and aAB and the dihedrals
            cbaA, baAB and aABC. For two atoms, only the first.
        force_constants: Of the distance in kJ/mol/nm², and of the others in kJ/mol/rad².
    """

    atoms: Sequence[int]
    centers: Sequence[float]
    force_constants: Sequence[float] = (4000.0, 80.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "atoms", as_group(list(self.atoms)))
        set_numbers(self, "centers")
        set_numbers(self, "force_constants", least=1e-6)
        if len(set(self.atoms)) != len(self.atoms) or len(self.atoms) not in (2, 6):
            raise ValueError(
                f"Boresch restraints take six different atoms or two, not {self.atoms}"
            )
        if len(self.centers) != len(_parts(self.atoms)) or len(self.force_constants) != 2:
            due = "six centres" if len(self.atoms) == 6 else "one centre"
            raise ValueError(f"these Boresch restraints take {due} and two force constants")
        if self.centers[0] < 0:
            raise ValueError(f"Boresch's distance cannot be negative, as {self.centers[0]:g} is")
        self._check_bent(self.centers[1:3], first=1)

    @classmethod
    def from_run(
        cls,
        simulation: Simulation,
        ligand: str | ArrayLike,
        receptor: str | ArrayLike = "protein",
        steps: int = 10_000,
        atoms: Sequence[int] | None = None,
    ) -> Self:
        """Run the bound complex, and choose the atoms whose six coordinates vary least.

        The centres are the means over the run's second half. A ligand or receptor that has no
        three atoms out of line gets a distance alone.

        Args:
            simulation: Of the complex. It is advanced by `steps`.
            ligand: A selection, or indices. Of several molecules, such as a ligand and its
                counter-ion, the heaviest is restrained.
            receptor: The same. Of a protein, only the backbone is considered.
            steps: The length of the run.
            atoms: If given, these are kept, and only their centres are found.
        """
        system = simulation.system
        selected = atoms_of(ligand, system)
        own = _heaviest_molecule(system, selected)
        if atoms is None:
            others = np.setdiff1d(atoms_of(receptor, system), selected)
            if not len(others):
                raise ValueError("the receptor has no atom that is not the ligand's")
        else:
            own = atoms_of(list(atoms), system)[len(atoms) // 2 :]
        simulation.run(steps // 2)
        frames = []
        for _ in range(FRAMES):
            simulation.run(steps // (2 * FRAMES))
            frames.append(_around(simulation, own[0]))
        paths = np.array(frames)
        if atoms is None:
            atoms = _steadiest(system, paths, own, others)
        return cls(atoms, _means(_coordinates(paths[:, list(atoms)])).tolist())

    @property
    def wells(self) -> tuple[Well, ...]:
        """One for each coordinate."""
        return tuple(
            Well([(atom,) for atom in self.atoms[part]], center, self.force_constants[n > 0])
            for n, (part, center) in enumerate(zip(_parts(self.atoms), self.centers, strict=True))
        )

    def check(self, simulation: Simulation) -> None:
        """Refuse atoms that are in line, and a ligand that something else holds too."""
        system, ligand = simulation.system, self.atoms[-1]
        self._check_bent(_angles(_around(simulation, ligand)[list(self.atoms)]).tolist(), first=0)
        own = system.molecules == system.molecules[ligand]
        held = [own[np.setdiff1d(np.flatnonzero(system.masses == 0), system.site_atoms)].any()]
        for each in *system.restraints, *sets_of(simulation.restraints):
            if isinstance(each, Restraints):
                held.append(own[atoms_of(each.atoms, system)].any() & np.any(each.force_constant))
            else:
                ends = own[links_of(each, 2 if isinstance(each, DistanceRestraints) else 4, system)]
                held.append((ends != ends[:, :1]).any())
        if any(held):
            raise ValueError(
                "the ligand is also frozen or held by other restraints, and the standard state "
                "would count only Boresch's: take the others off it"
            )

    def release_energy(self, temperature: float) -> float:
        """The free energy, in kJ/mol, of freeing the decoupled ligand to 1 mol/L.

        It is a product of one integral for each coordinate, with its Jacobian. For stiff
        restraints it becomes Boresch's closed form.

        Args:
            temperature: In K.
        """
        kt = thermal_energy(temperature)

        def integral(well: Well) -> float:
            kind, reach = len(well.groups) - 2, 12 * math.sqrt(kt / well.k)
            low, high = ((0, math.inf), (0, math.pi), well.center + np.pi * np.r_[-1, 1])[kind]
            jacobian = (np.square, np.sin, np.ones_like)[kind]
            limits = max(low, well.center - reach), min(high, well.center + reach)
            value, _ = scipy.integrate.quad(
                lambda x: jacobian(x) * np.exp(-well.energy(x) / kt), *limits
            )
            return float(value)

        free = STANDARD_VOLUME * (8 * math.pi**2 if len(self.atoms) == 6 else 1 / (4 * math.pi))
        return float(-kt * math.log(free / math.prod(map(integral, self.wells))))

    def describe(self) -> str:
        """For the header of a run."""
        text = f"atoms {' '.join(map(str, self.atoms))}: {self.centers[0]:.4f} nm"
        text += f", k = {self.force_constants[0]:g} kJ/mol/nm^2"
        if angles := " ".join(f"{math.degrees(angle):.1f}" for angle in self.centers[1:]):
            text += f"; {angles} degrees, k = {self.force_constants[1]:g} kJ/mol/rad^2"
        return text

    def _check_bent(self, angles: Sequence[float], first: int) -> None:
        """`angles` are at one atom after another, and the `first` atom starts the first."""
        for start, angle in enumerate(map(math.degrees, angles), first):
            if not GIVEN_BEND <= angle <= 180 - GIVEN_BEND:
                raise ValueError(
                    f"Boresch's angle of the atoms {self.atoms[start : start + 3]} is {angle:.0f} "
                    f"degrees, and must be from {GIVEN_BEND} to {180 - GIVEN_BEND}, as a dihedral "
                    "of atoms in line has unbounded forces: choose other atoms"
                )


def receptor_of(system: System, positions: Floats, solute: Indices) -> Indices:
    """The atoms of the proteins, nucleic acids and hosts, if the solute touches one. Or none.

    A host is a large molecule, heavier than the solute, and no solvent: it has no like in the box.
    """
    ligand, molecules = _heaviest_molecule(system, solute), system.molecules
    heavy_atoms = np.bincount(molecules, system.masses > HEAVIEST_HYDROGEN).astype(int)
    alone = np.bincount(heavy_atoms)[heavy_atoms] == 1
    least = max(LEAST_HOST, heavy_atoms[molecules[ligand[0]]] + 1)
    large = (alone & (heavy_atoms >= least))[molecules]
    if system.topology is not None:
        large |= matching(system.topology, "protein or nucleic")
    atoms = np.setdiff1d(np.flatnonzero(large), solute)
    if not len(atoms):
        return atoms
    distances = nearest_distances(positions[ligand], positions[atoms], system.box, CONTACT)
    return atoms if np.isfinite(distances).any() else atoms[:0]


def _heaviest_molecule(system: System, atoms: Indices) -> Indices:
    molecules = system.molecules[atoms]
    heaviest = max(np.unique(molecules), key=lambda m: system.masses[atoms[molecules == m]].sum())
    return np.asarray(atoms[molecules == heaviest])


def _parts(atoms: Sequence[int]) -> tuple[slice, ...]:
    return _PARTS if len(atoms) == 6 else (slice(0, 2),)


def _around(simulation: Simulation, atom: int) -> Floats:
    """(atoms, 3), each in its image nearest to this one."""
    d, box = simulation.positions - simulation.positions[atom], simulation.box
    return np.asarray(d if box is None else d - np.rint(d @ np.linalg.inv(box)) @ box)


def _angles(x: Floats) -> Floats:
    """(..., atoms - 2) along a chain of (..., atoms, 3) positions."""
    d = np.diff(x, axis=-2)
    u, v = -d[..., :-1, :], d[..., 1:, :]
    return np.asarray(np.arctan2(np.linalg.norm(np.cross(u, v), axis=-1), (u * v).sum(axis=-1)))


def _stays_bent(paths: Floats) -> bool:
    return bool(np.sin(_angles(paths)).min() > math.sin(math.radians(CHOSEN_BEND)))


def _coordinates(x: Floats) -> Floats:
    """(frames, 1 or 6), from the (frames, 2 or 6, 3) positions of the restrained atoms."""
    d = np.diff(x, axis=1)
    lengths = np.linalg.norm(d, axis=2)
    if x.shape[1] == 2:
        return np.asarray(lengths)
    normals = np.cross(d[:, :-1], d[:, 1:])
    sines = lengths[:, 1:4] * (d[:, :3] * normals[:, 1:]).sum(axis=2)
    dihedrals = np.arctan2(sines, (normals[:, :3] * normals[:, 1:]).sum(axis=2))
    return np.column_stack([lengths[:, 2], _angles(x)[:, 1:3], dihedrals])


def _means(values: Floats) -> Floats:
    return np.append(values[:, :3].mean(axis=0), np.angle(np.exp(1j * values[:, 3:]).mean(axis=0)))


def _steadiest(system: System, paths: Floats, ligand: Indices, receptor: Indices) -> list[int]:
    x, topology = paths[-1], system.topology
    if topology is not None:
        steady = np.isin(topology.atom_names, ("N", "CA", "C")) | ~matching(topology, "protein")
        receptor = receptor[steady[receptor]] if steady[receptor].sum() >= 9 else receptor
    ligand, receptor = (_heavy(system, atoms) for atoms in (ligand, receptor))
    firsts = _nearest(x, ligand, x[ligand].mean(axis=0))[:LIGAND_ANCHORS]
    near = _nearest(x, receptor, x[firsts[0]])
    distances = np.linalg.norm(x[near] - x[firsts[0]], axis=1)
    fitting = near[(distances > LEAST_DISTANCE) & (distances < distances[0] + FURTHER)]
    seconds = (fitting if len(fitting) else near)[:RECEPTOR_ANCHORS]
    chains = [
        [*theirs[::-1], *ours]
        for ours in _triples(paths, ligand, firsts)
        for theirs in _triples(paths, receptor, seconds)
    ]
    chains = [chain for chain in chains if _stays_bent(paths[:, chain])]

    def strain(chain: list[int]) -> float:
        """The mean energy that the default restraints would have."""
        values = _coordinates(paths[:, chain])
        wells = Boresch(chain, _means(values).tolist()).wells
        return float(
            sum(well.energy(each).mean() for well, each in zip(wells, values.T, strict=True))
        )

    return min(chains or [[int(a), int(firsts[0])] for a in seconds], key=strain)


def _heavy(system: System, atoms: Indices) -> Indices:
    """Those that are no hydrogens, or else the heaviest."""
    masses = system.masses[atoms]
    return np.asarray(atoms[(masses > HEAVIEST_HYDROGEN) | (masses == masses.max())])


def _nearest(x: Floats, atoms: Indices, point: Floats) -> Indices:
    return atoms[np.argsort(np.linalg.norm(x[atoms] - point, axis=1), kind="stable")]


def _triples(paths: Floats, atoms: Indices, firsts: Indices) -> list[list[int]]:
    """For each of `firsts`, it and two atoms near it that stay out of line, if there are such."""
    found: list[list[int]] = []
    for first in firsts.tolist():
        others = _nearest(paths[-1], atoms, paths[-1, first])[1:5].tolist()
        triples = ([first, *two] for two in itertools.permutations(others, 2))
        bent = (t for t in triples if _stays_bent(paths[:, t]))
        found += itertools.islice(bent, 2)
    return found
