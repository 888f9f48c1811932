"""A small gas of methanes, whose hydrogens can be repartitioned, as a GROMACS topology."""

from pathlib import Path

import numpy as np

from mlx_md import files

_HYDROGENS = range(2, 6)
_SHAPE = 0.109 / 3**0.5 * np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


def write_methanes(along_edge=4):
    """As methanes.top and methanes.xml, on a grid of 0.5 nm. Returns the positions and box."""
    lines = ["[ defaults ]", "1 2 yes 0.5 0.8333", "[ atomtypes ]"]
    lines += ["C 6 12.011 0 A 0.34 0.45", "H 1 1.008 0 A 0.26 0.06", "[ moleculetype ]", "MTH 3"]
    lines += ["[ atoms ]", "1 C 1 MTH C 1 0", *(f"{n} H 1 MTH H{n} 1 0" for n in _HYDROGENS)]
    lines += ["[ bonds ]", *(f"1 {n} 1 0.109 280000" for n in _HYDROGENS), "[ angles ]"]
    lines += [f"{a} 1 {b} 1 109.47 290" for a in _HYDROGENS for b in _HYDROGENS if a < b]
    lines += ["[ system ]", "methanes", "[ molecules ]", f"MTH {along_edge**3}"]
    Path("methanes.top").write_text("\n".join(lines) + "\n")
    grid = 0.5 * np.array(list(np.ndindex(along_edge, along_edge, along_edge)))
    positions, box = (grid[:, None] + _SHAPE).reshape(-1, 3), [0.5 * along_edge] * 3
    files.write_state("methanes.xml", positions, None, box)
    return positions, box
