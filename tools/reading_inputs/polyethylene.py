"""GROMACS files of polyethylene, of any size."""

from collections.abc import Iterator
from itertools import product

import numpy as np

FORCE_FIELD = """[ defaults ]
1 2 yes 0.5 0.8333
[ atomtypes ]
C 6 12.011 0 A 0.34 0.4
H 1 1.008 0 A 0.2 0.1
[ bondtypes ]
C C 1 0.15 2e5
C H 1 0.11 2e5
[ angletypes ]
C C C 1 110 400
C C H 1 110 400
H C H 1 110 400
[ dihedraltypes ]
X C C X 9 0 1 3
"""
NAMES, SHAPE = ("C", "H1", "H2"), np.array([[0, 0, 0], [0, 0.08, 0.07], [0, -0.08, 0.07]])
SHORT = 10  # carbons of a small molecule


def chain(carbons: int) -> str:
    """The sections of a chain of CH2 groups, with every angle, pair and dihedral."""

    def lines(function: int, *atoms: np.ndarray) -> Iterator[str]:
        pattern = " %6d" * len(atoms) + f" {function}"
        return (pattern % tuple(row) for row in np.column_stack(atoms).tolist())

    text = ["[ atoms ]"]
    text += [
        f"{n + 1:7} {NAMES[n % 3][0]:>6} {n // 3 + 1:6} PE {NAMES[n % 3]:>5} {n + 1:7} 0.0 ; qtot 0"
        for n in range(3 * carbons)
    ]
    c = 3 * np.arange(carbons) + 1
    a, b = c[:-1], c[1:]
    text += ["[ bonds ]", *lines(1, a, b), *lines(1, c, c + 1), *lines(1, c, c + 2), "[ angles ]"]
    text += [*lines(1, a[:-1], a[1:], b[1:]), *lines(1, c + 1, c, c + 2)]
    for h in (1, 2):
        text += [*lines(1, a + h, a, b), *lines(1, a, b, b + h)]
    a, b = c[1:-2], c[2:-1]
    for first, last in product((a - 3, a + 1, a + 2), (b + 3, b + 1, b + 2)):
        text += ["[ pairs ]", *lines(1, first, last), "[ dihedrals ]", *lines(9, first, a, b, last)]
    return "\n".join(text)


def topology(carbons: int, types: int, copies: int) -> str:
    sections = chain(carbons // (types * copies))
    text = [FORCE_FIELD, *(f"[ moleculetype ]\nP{n} 3\n{sections}" for n in range(types))]
    text += [
        "[ system ]",
        "polyethylene",
        "[ molecules ]",
        *(f"P{n} {copies}" for n in range(types)),
    ]
    return "\n".join(text)


def coordinates(carbons: int) -> str:
    """On a path that winds through a box of 22 nm."""
    row, x = np.divmod(np.arange(carbons), 140)
    z, y = np.divmod(row, 70)
    path = np.c_[np.where(row % 2, 139 - x, x) / 2, np.where(z % 2, 69 - y, y), z] * 0.3
    lines = [
        f"{n // 3 % 100000:5}PE   {NAMES[n % 3]:>5}{n % 100000:5}{x:8.3f}{y:8.3f}{z:8.3f}"
        for n, (x, y, z) in enumerate((path[:, None] + SHAPE).reshape(-1, 3).tolist())
    ]
    return "\n".join(["polyethylene", str(len(lines)), *lines, "22 22 22\n"])
