"""A GROMACS topology of one small molecule, for tests to fill in."""

import re
from pathlib import Path

import numpy as np
import pytest

from mlx_md import read_input

DEFAULTS = "1 2 yes 0.5 0.8"
ATOM_TYPES = "A 6 12.011 0 A 0.3 0.4\nB 6 12.011 0 A 0.2 0.9\nH 1 1.008 0 A 0.1 0.1"
ATOMS = """1 A 1 MOL C1 1 0.3
2 B 1 MOL C2 1 -0.1
3 B 1 MOL C3 1 -0.4
4 A 1 MOL C4 1 0.2
5 B 1 MOL C5 1 0"""
CHAIN = "[ bonds ]\n1 2 1 0.15 1e5\n2 3 1 0.15 1e5\n3 4 1 0.15 1e5\n4 5 1 0.15 1e5\n"


def topology(terms="", types="", *, defaults=DEFAULTS, atoms=ATOMS, nrexcl=3, end="MOL 1"):
    return f"""[ defaults ]
{defaults}
[ atomtypes ]
{ATOM_TYPES}
{types}
[ moleculetype ]
MOL {nrexcl}
[ atoms ]
{atoms}
{terms}
[ system ]
toy
[ molecules ]
{end}
"""


def helix(atoms):
    turn = 1.7 * np.arange(atoms)
    return (1 + np.c_[0.08 * np.cos(turn), 0.08 * np.sin(turn), 0.05 * turn]).round(3)


def gro(positions, names=None):
    names = names or ["X"] * len(positions)
    lines = [
        f"    1MOL  {name:>5}{n:5}{x:8.3f}{y:8.3f}{z:8.3f}\n"
        for n, (name, (x, y, z)) in enumerate(zip(names, positions, strict=True), 1)
    ]
    return f"toy\n{len(lines)}\n{''.join(lines)}   3.00000   3.00000   3.00000\n"


def load(text, atoms=5, *, positions=None, names=None, **options):
    """From a.top and a.gro in the working folder."""
    Path("a.top").write_text(text)
    Path("a.gro").write_text(gro(helix(atoms) if positions is None else positions, names))
    return read_input("a.top", "a.gro", **options)


def read(*arguments, **options):
    return load(*arguments, **options).system


def assert_refused(text, cause, atoms=5, **options):
    """At the line that ends with the comment `; here`."""
    line = text[: text.index("; here")].count("\n") + 1
    with pytest.raises(ValueError, match=rf"^a\.top, line {line}: .*{re.escape(cause)}"):
        read(text, atoms, **options)
