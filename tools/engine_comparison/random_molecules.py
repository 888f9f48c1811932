"""Random molecule types, with every kind of term and virtual site that we read."""

from collections import defaultdict
from itertools import combinations, pairwise, product
from random import Random

import numpy as np

from mlx_md.model.arrays import Floats

from .random_force_field import CMAP_TYPES, FUNCTIONS, RESIDUES, TYPES, ForceField, line, parameters

WEIGHT, DISTANCE = (0.2, 0.6), (0.04, 0.1)
# The section and function of each kind of virtual site, and the ranges of its parameters.
SITES = {
    (1, 1): [],
    (2, 1): [WEIGHT],
    (2, 2): [DISTANCE],
    (3, 1): [WEIGHT, WEIGHT],
    (3, 2): [WEIGHT, (-0.1, 0.1)],
    (3, 3): [(0, 360), DISTANCE],
    (3, 4): [WEIGHT, WEIGHT, (-4, 4)],
    (4, 1): [(0.2, 0.4), (0.2, 0.4), (-0.1, 0.1)],
    (4, 2): [(0.8, 1.2), (0.8, 1.2), DISTANCE],
}
_DERIVED = ((3, 2), (3, 3), (3, -3), (3, 4), (3, -4), (4, 1), (4, 2))


def _direction(random: Random) -> Floats:
    vector = np.array([random.gauss(0, 1) for _ in range(3)])
    return vector / np.linalg.norm(vector)


class Molecule:
    """A chain of five atoms with two branches. Atoms count from 1, as in the file.

    Attributes:
        names: Of the atoms.
        positions: (atoms, 3) in nm. Those of virtual sites are only near them.
        sections: The lines of each section.
    """

    def __init__(self, random: Random, field: ForceField, first: bool, plain: bool) -> None:
        """The `first` has each of the rarer forms, so that few kernels have to be compiled. It
        also has the distance restraints, as mdrun takes none in a molecule that has copies.

        A `plain` one has harmonic bonds and no sites, so that grompp can constrain its angles.
        """
        self.random, self.field, self.first, self.plain = random, field, first, plain
        self._with_length: set[tuple[int, ...]] = set()  # the bonds that grompp knows one of
        self.sections: dict[str, list[str]] = defaultdict(list)
        self.names: list[str] = []
        self.bonds = [*pairwise(range(1, 6)), (2, 6), (4, 7)]
        self.positions = self._shape()
        self._residue = random.choice(RESIDUES)
        has_cmap = random.random() < 0.4
        for n in range(7):
            atom_type = CMAP_TYPES[n] if has_cmap and n < 5 else random.choice(TYPES)
            extras = [random.uniform(-0.4, 0.4), random.uniform(5, 20)]
            self._atom(
                random.choice("CO" if first else "CCOHh"),
                atom_type,
                extras[: random.choice((0, 1, 2, 2))],
            )
        if has_cmap:
            self.sections["cmap"].append("1 2 3 4 5 1")
        self._terms()
        self._pairs()
        self._restraints()
        for _ in range(0 if plain else random.randint(0, 3)):
            self._site()
        if not plain and random.random() < 0.15:
            self._sites_on_sites()

    def _shape(self) -> Floats:
        """With no atoms close together, and no flat angle or dihedral."""
        positions = [np.zeros(3)]
        while len(positions) < 7:
            parent = self.bonds[len(positions) - 1][0] - 1
            new = positions[parent] + self.random.uniform(0.13, 0.17) * _direction(self.random)
            others = [p for n, p in enumerate(positions) if n != parent]
            spans = [np.linalg.norm(new - other) for other in others]
            if not spans or 0.2 < min(spans) < 0.26:
                positions.append(new)
            if len(positions) >= 4 and abs(np.linalg.det(np.diff(positions[:4], axis=0))) < 8e-4:
                positions = positions[:1]
        return np.array(positions)

    def _atom(self, letter: str, atom_type: str, extras: list[object]) -> int:
        number = len(self.names) + 1
        self.names.append(f"{letter}{number}")
        fields = number, atom_type, 1, self._residue, self.names[-1], number, *extras
        self.sections["atoms"].append(line(*fields))
        return number

    def _term(self, section: str, atoms: tuple[int, ...], functions: list[int]) -> None:
        random = self.random
        function = random.choice(functions)
        typed = random.random() < 0.6 and (section != "dihedrals" or function in (1, 2, 3, 4, 9))
        ending = [function, "" if typed else parameters(random, section, function)]
        if section == "constraints" or (section == "bonds" and function <= 4):
            self._with_length |= {atoms, atoms[::-1]}
        if typed and function == 1 and random.random() < 0.5:
            ending = []
        self.sections[section].append(line(*atoms[:: random.choice((1, -1))], *ending))

    def _terms(self) -> None:
        random = self.random
        for bond, rare in zip(self.bonds, random.sample((1, 2, 3, 4, 7, 10), 6), strict=True):
            if self.plain or self.first:
                self._term("bonds", bond, [1 if self.plain else rare])
            elif random.random() < 0.2:
                self._term("constraints", bond, [1, 1, 2])
            else:
                self._term("bonds", bond, [1, 1, 1, 1, 2, 2, *FUNCTIONS["bonds"]])
        angles = (1, 2, 3), (2, 3, 4), (3, 4, 5), (1, 2, 6), (3, 2, 6), (5, 4, 7)
        for angle, rare in zip(angles, random.sample((2, 3, 4, 6, 9, 10), 6), strict=True):
            others = [rare] if self.first else [1, 1, 5, *FUNCTIONS["angles"]]
            if not self.plain:
                self._term("angles", angle, others)
            elif angle != (3, 2, 6):  # three random angles at one atom may be impossible
                self._term("angles", angle, [1, 5])
        self._term("dihedrals", (1, 2, 3, 4), [10])
        self._term("dihedrals", (2, 3, 4, 5), [11])
        for dihedral in ((1, 2, 3, 4), (2, 3, 4, 5), (6, 2, 3, 4), (2, 3, 4, 7)):
            self._term("dihedrals", dihedral, [1, 3, 5, 9, 9])
        for improper in random.choices(
            ((1, 3, 2, 6), (6, 1, 2, 3), (3, 5, 4, 7), (7, 5, 4, 3)), k=4
        ):
            self._term("dihedrals", improper, [2, 4, 4])

    def _pairs(self) -> None:
        random, pairs = self.random, list(combinations(range(1, 8), 2))
        for pair in random.choices(pairs, k=4):
            own, charges = self.field.lennard_jones(), line(random.random(), -random.random())
            endings = ["", "1", "1", f"1 {own}", f"2 0.7 {charges} {own}", "2"]
            self.sections["pairs"].append(line(*pair, random.choice(endings)))
        if random.random() < 0.15:
            self.sections["pairs_nb"].append(line(*random.choice(pairs), 1, charges, own))
        for _ in range(random.randint(0, 2)):
            self.sections["exclusions"].append(line(*random.sample(range(1, 8), 3)))

    def _restraints(self) -> None:
        random, add = self.random, self.sections
        for atom in random.choices(range(1, 8), k=random.choice((0, 3))):
            ks = [random.choice((0.0, random.uniform(100, 2000))) for _ in range(3)]
            add["position_restraints"].append(line(atom, 1, *ks))
            shape = random.randint(1, 8), random.uniform(-0.2, 0.1), random.uniform(500, 5000)
            add["position_restraints"].append(line(atom, 2, *shape))
        for first in random.choices((1, 2), k=random.choice((0, 2))):
            values = random.uniform(-180, 360), random.uniform(0, 60), random.uniform(5, 50)
            add["dihedral_restraints"].append(line(*range(first, first + 4), 1, *values))
        for label in range(random.choice((0, 3)) if self.first else 0):
            bounds = sorted(random.uniform(0.05, 0.4) for _ in range(3))
            values = label, random.choice((1, 2)), *bounds, random.uniform(0.5, 3)
            for pair in random.sample(list(combinations(range(1, 8), 2)), random.randint(1, 3)):
                add["distance_restraints"].append(line(*pair, 1, *values))

    def _site(self) -> None:
        random, add = self.random, self.sections
        parents = random.choice(([2, 1, 3, 6], [2, 3, 6, 1], [4, 3, 5, 7]))
        site = self._add_site(parents[0])
        choice = random.random()
        if choice < 0.25:
            function = random.randint(1, 3)
            parents = random.sample(range(1, 8), random.randint(1, 6))
            words = [line(p, random.random()) if function == 3 else p for p in parents]
            add["virtual_sitesn"].append(line(site, function, *words))
            return
        count, function = random.choice(list(SITES) if choice < 0.7 else _DERIVED)
        parents = [1, 2, 3] if (count, abs(function)) == (3, 3) else parents[:count]
        values = [random.uniform(*r) for r in SITES[count, function]] if choice < 0.7 else []
        add[f"virtual_sites{count}"].append(line(site, *parents, function, *values))
        # grompp derives the parameters from these terms, and then drops some of them.
        if not values and count > 1:
            add["bonds"].append(line(site, parents[0], 1, random.uniform(0.09, 0.11), 1e4))
            geometry = [(site, parents[0], other) for other in parents[1:]]
            geometry += [(parents[1], parents[0], other) for other in parents[2:]]
            geometry = geometry[:1] if abs(function) == 3 else geometry
            add["angles"][:0] = [
                line(*atoms, 1, random.uniform(105, 115), 90) for atoms in geometry
            ]
            for bond in product(parents[:1], parents[1:]):
                if bond not in self._with_length:
                    self._term("bonds", bond, [1])
        elif count > 1:
            self._term("bonds", (site, random.choice(parents[:1] * 5 + parents)), [1, 2, 6, 6])
            if (count, function) in ((3, 4), (4, 2)):  # these are out of their parents' plane
                self._term("angles", (site, *random.sample(parents, 2)), [1, 2, 5])
                self._term("dihedrals", (site, *random.sample(parents, 3)), [1, 2, 3, 4])
            if count > 2 and parents[0] != 1 and random.random() < 0.3:
                add["constraints"].append(line(*parents[1:3], 2, 0.24))

    def _sites_on_sites(self) -> None:
        """Three centres with an angle, as in Martini, and sites that are built on a site."""
        add = self.sections
        low, high, *centers = (self._add_site(1) for _ in range(5))
        add["virtual_sites2"].append(line(low, 1, 6, 1, 0.4))
        add["virtual_sites3"].append(line(high, low, 3, 4, 2, 0.3, 0.1))
        for site, parents in zip(centers, ((high, 2, 6), (2, 3), (4, 5, 7)), strict=True):
            add["virtual_sitesn"].append(line(site, self.random.choice((1, 2)), *parents))
        self._term("angles", (*centers[:2], self.random.choice((5, centers[2]))), [1, 2])
        self._term("bonds", (centers[0], centers[2]), [6])

    def _add_site(self, near: int) -> int:
        """It is excluded from the whole molecule, as it may lie on an atom."""
        site = self._atom("X", self.random.choice(TYPES), [self.random.uniform(-0.4, 0.4), 0])
        self.positions = np.vstack([self.positions, self.positions[near - 1]])
        self.sections["exclusions"].append(line(site, *range(1, site)))
        return site
