"""GRO files."""

from pathlib import Path

import numpy as np

from ...model.arrays import Floats
from ..reading import Coordinates, LineError, columns, quoted, read_text
from .lines import Fault, number, whole_number

_NAMES_END = 20  # the column of the first number; those of residues and atoms are not used


def read_gro(path: Path) -> Coordinates:
    """The first frame, at any precision."""
    lines = read_text(path).split("\n")
    try:
        atoms = whole_number((lines[1].split() if len(lines) > 1 else [""])[0], 2)
        if not 0 < atoms < len(lines) - 2:
            raise LineError(2, f"it is cut off: there is no room for {atoms} atoms and a box")
        box = _box(lines[atoms + 2], atoms + 3, ended=len(lines) > atoms + 3)
    except Fault as fault:
        raise LineError(fault.place, str(fault)) from None
    lines, numbers = lines[2 : atoms + 2], range(3, atoms + 3)
    # The distance between decimal points gives the width.
    points = [place for place, character in enumerate(lines[0][_NAMES_END:]) if character == "."]
    width = points[1] - points[0] if len(points) > 1 else 8
    positions = columns(lines, _NAMES_END, width, numbers)
    # Solvent added to a frame with velocities has none, and then the rest are of no use.
    end = _NAMES_END + 3 * width
    moving = all(len(line.rstrip()) > end for line in lines)
    velocities = columns(lines, end, width, numbers) if moving else None
    return Coordinates(
        positions, velocities, box, np.array([line[10:15].strip() for line in lines])
    )


def _box(line: str, place: int, ended: bool) -> Floats:
    words = line.split()
    if len(words) not in (3, 9) and len(line) in (30, 90):  # numbers that fill their columns touch
        words = [line[start : start + 10].strip() for start in range(0, len(line), 10)]
    if len(words) not in (3, 9):
        raise LineError(place, f"a box must follow the last atom, and not {quoted(line)}")
    ax, by, cz, *tilts = (number(word, place) for word in words)
    decimals = [len(word.partition(".")[2]) for word in words]
    if not ended and decimals[-1] < min(decimals[:-1]):
        raise LineError(place, "the line of the box is cut off")
    ay, az, bx, bz, cx, cy = tilts or [0.0] * 6
    return np.array([[ax, ay, az], [bx, by, bz], [cx, cy, cz]])
