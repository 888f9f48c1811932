"""A random force field that exercises grompp's tables of types, and their overriding."""

from itertools import combinations_with_replacement, product
from random import Random

BONDED = ("CA", "cb", "N*")  # the case of a type counts
TYPES = ("t1", "t2", "T2", "t4", *BONDED)
RESIDUES = ("ALA", "GLY")

# The range of each parameter of each function, and whether it has a state B.
LENGTH, ANGLE, DIHEDRAL, SOFT = (0.13, 0.16), (100, 125), (-180, 180), (-8, 8)
FUNCTIONS = {
    "bonds": {
        1: ([LENGTH, (1e4, 1e5)], True),
        2: ([LENGTH, (1e5, 1e6)], True),
        3: ([LENGTH, (100, 400), (5, 15)], True),
        4: ([LENGTH, (1e4, 5e4), (-9, 9)], False),
        5: ([], False),
        6: ([LENGTH, (1e3, 1e4)], True),
        7: ([(0.3, 0.4), (500, 2000)], False),
        10: ([(0.1, 0.155), (0.155, 0.16), (0.16, 0.17), (1e3, 1e4)], True),
    },
    "angles": {
        1: ([ANGLE, (100, 500)], True),
        2: ([ANGLE, (100, 500)], True),
        3: ([LENGTH, LENGTH, (-1e4, 1e4)], False),
        4: ([LENGTH, LENGTH, (0.2, 0.3), (-1e4, 1e4)], False),
        5: ([ANGLE, (100, 500), (0.2, 0.3), (1e3, 1e4)], True),
        6: ([ANGLE, SOFT, SOFT, (100, 300), (-90, 90), (0, 90)], False),
        9: ([(0.2, 0.8), (100, 2000)], True),
        10: ([ANGLE, (100, 500)], True),
    },
    "dihedrals": {
        1: ([DIHEDRAL, SOFT, range(-2, 7)], True),
        2: ([DIHEDRAL, (1, 20)], True),
        3: ([SOFT] * 6, True),
        4: ([DIHEDRAL, SOFT, range(1, 4)], True),
        5: ([SOFT] * 4, True),
        9: ([DIHEDRAL, SOFT, range(7)], True),
        10: ([DIHEDRAL, (1, 5)], True),
        11: ([(1, 3), *[SOFT] * 5], True),
    },
    "constraints": {1: ([LENGTH], True), 2: ([LENGTH], True)},
}


def line(*words: object) -> str:
    return " ".join(f"{word:.6g}" if isinstance(word, float) else str(word) for word in words)


def parameters(random: Random, section: str, function: int) -> str:
    """At times with those of a state B, which must have no effect."""
    ranges, has_b = FUNCTIONS[section][function]
    a = [random.choice(r) if isinstance(r, range) else random.uniform(*r) for r in ranges]
    b = [value if isinstance(value, int) else 1.01 * value for value in a]
    return line(*a, *(b if has_b and random.random() < 0.1 else []))


class ForceField:
    """`lines` has types for all bonds, angles and constraints, and for most kinds of dihedral."""

    def __init__(self, random: Random) -> None:
        self.random, self.rule = random, random.randint(1, 3)
        generates = random.random() < 0.7
        defaults = [1, self.rule, "yes" if generates else "no", random.random(), random.random()]
        self.lines = ["[ defaults ]", line(*defaults[: random.choice((3, 4, 5, 5, 5))])]
        if random.random() < 0.4:
            self.lines.append("#define _FF_AMBER_LEAP_ATOM_REORDERING")
        self._atom_types()
        pairs = list(combinations_with_replacement(TYPES, 2))
        for section, listed in (
            ("nonbond_params", random.choices(pairs, k=random.choice((0, 6)))),
            ("pairtypes", random.choices(pairs, k=6) + ([] if generates else pairs)),
        ):
            self.lines.append(f"[ {section} ]")
            self.lines += [line(*self._turned(p), 1, self.lennard_jones()) for p in listed]
        for section, atoms in (("bonds", 2), ("angles", 3), ("constraints", 2)):
            self.lines.append(f"[ {section[:-1]}types ]")
            keys = [key for key in product(BONDED, repeat=atoms) if key <= key[::-1]]
            for function, key in product(FUNCTIONS[section], keys + random.choices(keys, k=3)):
                if values := parameters(random, section, function):
                    self.lines.append(line(*self._turned(key), function, values))
        self._dihedral_types()
        self._cmap_types()

    def lennard_jones(self) -> str:
        """Small enough for atoms that are bonded and not excluded."""
        sigma, epsilon = self.random.uniform(0.09, 0.14), self.random.uniform(0.5, 5)
        if self.rule == 1:
            return line(4 * epsilon * sigma**6, 4 * epsilon * sigma**12)
        return line(-sigma if self.random.random() < 0.03 else sigma, epsilon)

    def _turned(self, key: tuple[str, ...]) -> tuple[str, ...]:
        return key[:: self.random.choice((1, -1))]

    def _atom_types(self) -> None:
        random = self.random
        self.lines.append("[ atomtypes ]")
        for name in (*TYPES, *random.choices(TYPES, k=2)):
            bonded = [] if name in BONDED else [random.choice(BONDED)]
            number = [random.choice((0, 6))] if random.random() < 0.5 else []
            mass, charge = random.uniform(10, 20), random.uniform(-0.4, 0.4)
            self.lines.append(line(name, *bonded, *number, mass, charge, "A", self.lennard_jones()))

    def _dihedral_types(self) -> None:
        random = self.random
        self.lines.append("[ dihedraltypes ]")
        blocks, propers = [], set()
        for function in (1, 2, 3, 4, 9):
            keys = [tuple(random.choices((*BONDED, "X", "X"), k=4)) for _ in range(12)]
            for key in (*keys, ("X",) * 4):
                repeats = random.randint(1, 3) if function == 9 else 1
                if function == 9 and min(key, key[::-1]) in propers:
                    continue  # grompp refuses a second block
                propers |= {min(key, key[::-1])} if function in (1, 9) else set()
                wild, named = (key[1:3], key[::3]) if function == 2 else (key[::3], key[1:3])
                names = named if wild == ("X", "X") and random.random() < 0.7 else key
                values = [parameters(random, "dihedrals", function) for _ in range(repeats)]
                blocks.append([line(*names, function, each) for each in values])
        for key in random.sample(sorted(propers), 2):  # these override blocks of function 9 too
            blocks.append([line(*self._turned(key), 1, parameters(random, "dihedrals", 1))])
        self.lines += [each for block in blocks for each in block]

    def _cmap_types(self) -> None:
        """For the types CA cb CA cb N*, in any residue or in the first or second of `RESIDUES`."""
        random = self.random
        self.lines.append("[ cmaptypes ]")
        residues = random.sample([*RESIDUES, "*"], 3) if random.random() < 0.5 else [""]
        for residue in residues + residues[:1] * (random.random() < 0.1):
            names = CMAP_TYPES
            if residue:
                names = [f"{n}-{r}" for n, r in zip(names, ("*", *[residue] * 3, "*"), strict=True)]
            self.lines.append(line(*names, 1, 24, 24) + "\\")
            rows = [line(*(random.uniform(-9, 9) for _ in range(24))) for _ in range(24)]
            self.lines.append("\\\n".join(rows))


CMAP_TYPES = ["CA", "cb", "CA", "cb", "N*"]
