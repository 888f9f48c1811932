"""CHARMM's coordinate and restart files."""

from pathlib import Path

import numpy as np

from ...model.arrays import Floats
from ..reading import Coordinates, LineError, columns, read_text

_AKMA_TIME = 0.04888821  # ps
_LONGEST_STEP = 0.1  # nm; no atom moves so far in one


def read_crd(path: Path) -> Coordinates:
    """Read by columns, as numbers may touch."""
    every = read_text(path).split("\n")
    first, *numbers = (n for n, line in enumerate(every, 1) if line.lstrip()[:1] not in "*")
    count = every[first - 1]
    atoms = int(count.split()[0])
    if len(numbers) < atoms:
        raise LineError(len(every), f"it is cut off after {len(numbers)} atoms of {atoms}")
    extended = "EXT" in count or atoms >= 100_000
    name, start, width = (slice(32, 40), 40, 20) if extended else (slice(16, 20), 20, 10)
    lines = [every[n - 1] for n in numbers[: atoms or None]]  # zero means all that follow
    positions = columns(lines, start, width, numbers)
    return Coordinates(positions / 10, atom_names=np.array([line[name].strip() for line in lines]))


def read_restart(path: Path) -> Coordinates:
    lines = read_text(path).split("\n")
    headings = {
        line.split()[0].partition(",")[0]: number
        for number, line in enumerate(lines, 1)
        if "!" in line[:4]
    }

    def block(heading: str, rows: int) -> Floats:
        if heading not in headings or len(lines) < headings[heading] + rows:
            raise LineError(len(lines), f"it is cut off before the end of {heading}")
        start = headings[heading]
        texts = [line.replace("D", "E") for line in lines[start : start + rows]]
        return columns(texts, 0, 22, range(start + 1, len(lines) + 1))

    try:
        atoms = int(lines[headings["!NATOM"]].split()[0])
    except (LookupError, ValueError):
        raise LineError(headings.get("!NATOM", 0) + 1, "expected the number of atoms") from None
    positions = block("!X", atoms) / 10
    # The leapfrog integrator keeps its positions in XOLD, and the last step's displacement in X.
    if abs(positions).max(initial=0) < _LONGEST_STEP:
        positions = block("!XOLD", atoms) / 10
    box = None
    if "!CRYSTAL" in headings:
        # The lower triangle of a symmetric matrix, whose rows are the box vectors.
        xx, xy, yy, xz, yz, zz = block("!CRYSTAL", 2).flat
        box = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) / 10
    return Coordinates(positions, block("!VX", atoms) / 10 / _AKMA_TIME, box)
