"""AMBER's coordinate and restart files, as text and as NetCDF."""

import io
from pathlib import Path

import numpy as np

from ...model.box import box_vectors
from ..reading import Coordinates, LineError, columns, open_input, quoted, read_text

_VELOCITY = 2.0455  # nm/ps in one angstrom per AMBER's unit of time
_TRIPLE = 36  # columns; a line has two


def read_text_restart(path: Path) -> Coordinates:
    """Positions, and then perhaps velocities and a box: only the number of lines tells which."""
    lines = [line.rstrip() for line in read_text(path).split("\n")]
    atoms = int(lines[1].split()[0])
    numbers = [number for number, line in enumerate(lines, 1) if line and number > 2]
    triples, places = [], []
    for number in numbers:
        line = lines[number - 1]
        if len(line) not in (_TRIPLE, 2 * _TRIPLE):
            cause = "it is cut off, or its columns are not 12 wide"
            raise LineError(number, f"{cause}: {quoted(line)}")
        for start in range(0, len(line), _TRIPLE):
            triples.append(line[start : start + _TRIPLE])
            places.append(number)
    values = columns(triples, 0, _TRIPLE // 3, places)

    block = -(-atoms // 2)  # lines
    rest, further_lines = values[atoms:], len(numbers) - block
    # With two atoms, one more line holds either velocities or a box, whose angles are far larger.
    moving = further_lines >= block and len(rest) >= atoms
    if moving and further_lines == 1:
        moving = len(rest) == atoms and rest.max() < 20
    cell = rest[atoms * moving :].ravel()
    if len(values) < atoms or further_lines - block * moving != bool(len(cell)):
        raise LineError(
            numbers[-1],
            f"it is cut off, or has lines to spare: {len(numbers)} lines are not the positions of "
            f"{atoms} atoms, with or without velocities and a box",
        )
    box = None
    if cell[:3].any():  # old files leave out the angles of a rectangular box
        try:
            box = box_vectors(np.r_[cell[:3] / 10, cell[3:]])
        except ValueError as error:
            raise LineError(numbers[-1], f"it is cut off, or {error}") from None
    return Coordinates(values[:atoms] / 10, rest[:atoms] * _VELOCITY if moving else None, box)


def read_netcdf_restart(path: Path) -> Coordinates:
    """Any variable may have a scale factor, and none needs one."""
    from scipy.io import netcdf_file

    try:
        with (
            open_input(path, seekable=True) as stream,
            netcdf_file(stream, mmap=not isinstance(stream, io.BytesIO)) as file,
        ):
            is_trajectory = "frame" in file.dimensions
            values = {
                name: np.array(variable.data, np.float64) * getattr(variable, "scale_factor", 1)
                for name, variable in file.variables.items()
                if name in ("coordinates", "velocities", "cell_lengths", "cell_angles")
                and not is_trajectory
            }
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"it is cut off or damaged ({error})") from error
    if is_trajectory:
        raise ValueError("it is a trajectory; save the frame that you want as a restart")
    if "coordinates" not in values:
        raise ValueError("it has no coordinates")
    box = None
    if "cell_lengths" in values and "cell_angles" in values and values["cell_lengths"].any():
        box = box_vectors(np.r_[values["cell_lengths"] / 10, values["cell_angles"]])
    velocities = values["velocities"] / 10 if "velocities" in values else None
    return Coordinates(values["coordinates"] / 10, velocities, box)
