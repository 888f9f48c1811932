"""AMBER topologies and restarts."""

from pathlib import Path
from typing import Any

import numpy as np

from ..model.arrays import Floats
from ..model.box import box_vectors
from ..model.topology import Topology
from .parameterised import STAND_IN_BOX, ForceFieldOptions, names_for
from .reading import Coordinates, in_md_units, open_input, plain_copy, read_text

_PER_ATOM = ("CHARGE", "MASS", "ATOMIC_NUMBER", "JOIN_ARRAY", "IROTAT", "RADII", "SCREEN")
_OCTAHEDRON = 109.4712206  # degrees


def read_prmtop(
    path: Path, box: Floats | None, options: ForceFieldOptions
) -> tuple[Any, Topology, Floats]:
    """The System, its names, and `box` or else the file's own."""
    from openmm import app

    with plain_copy(read_text(path), path) as copy:
        prmtop = app.AmberPrmtopFile(copy)
    # OpenMM has no public way to the sections that it leaves unread.
    sections = prmtop._prmtop._raw_data  # noqa: SLF001
    _check(sections, prmtop.topology.getNumAtoms())
    if box is None:
        box = _own_box(sections)
    prmtop.topology.setUnitCellDimensions(STAND_IN_BOX)
    system = prmtop.createSystem(**options.for_openmm())
    return system, names_for(prmtop.topology, system), box


def _check(sections: dict[str, list[str]], atoms: int) -> None:
    """Refuse what OpenMM would pass over in silence."""
    lengths = {name: atoms for name in _PER_ATOM if name in sections}
    for prefix in ("", "CHARMM_"):
        if count := sections.get(f"{prefix}CMAP_COUNT"):
            lengths[f"{prefix}CMAP_INDEX"] = 6 * int(count[0])
    for name, length in lengths.items():
        if (found := len(sections.get(name, ()))) != length:
            raise ValueError(f"it is cut off: {name} has {found} values of {length}")
    if any(int(flag) for flag in sections.get("IPOL", ())) or "AMOEBA_FORCEFIELD" in sections:
        raise ValueError("polarisable force fields are not supported")


def _own_box(sections: dict[str, list[str]]) -> Floats:
    if "BOX_DIMENSIONS" not in sections:
        raise ValueError("neither it nor the coordinates have a periodic box; give one")
    angle, *lengths = (float(value) for value in sections["BOX_DIMENSIONS"])
    if angle != 90 and abs(angle - _OCTAHEDRON) > 0.01:
        raise ValueError("it holds one angle of a skewed box, and the coordinates none; give a box")
    return box_vectors([*np.divide(lengths, 10), angle, angle, angle])


def read_text_restart(path: Path) -> Coordinates:
    from openmm import app

    text = read_text(path)
    for number, line in enumerate(text.split("\n")[2:], 3):
        if "*" in line:
            raise ValueError(f"line {number} has asterisks for a number that did not fit")
        if len(line.rstrip()) % 36:
            raise ValueError(f"line {number} is cut off, or its columns are not 12 wide")
    with plain_copy(text, path) as copy:
        restart = app.AmberInpcrdFile(copy)
    box = in_md_units(restart.boxVectors) if restart.boxVectors else None
    velocities = in_md_units(restart.velocities) if restart.velocities else None
    return Coordinates(in_md_units(restart.positions), velocities, box)


def read_netcdf_restart(path: Path) -> Coordinates:
    """Read with SciPy, as OpenMM does; but a scale factor is optional, and any variable's."""
    from scipy.io import netcdf_file

    try:
        with open_input(path, seekable=True) as stream, netcdf_file(stream, mmap=False) as file:
            is_trajectory = "frame" in file.dimensions
            values = {
                name: np.array(variable.data, np.float64) * getattr(variable, "scale_factor", 1)
                for name, variable in file.variables.items()
                if name in ("coordinates", "velocities", "cell_lengths", "cell_angles")
                and not is_trajectory
            }
    except (ValueError, TypeError) as error:
        raise ValueError(f"it is cut off or damaged ({error})") from error
    if is_trajectory:
        raise ValueError("it is a trajectory; save the frame that you want as a restart")
    box = None
    if "cell_lengths" in values and values["cell_lengths"].any():
        box = box_vectors(np.r_[values["cell_lengths"] / 10, values["cell_angles"]])
    velocities = values["velocities"] / 10 if "velocities" in values else None
    return Coordinates(values["coordinates"] / 10, velocities, box)
