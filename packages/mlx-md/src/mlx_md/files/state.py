"""OpenMM's State XML, written and read without OpenMM."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, atom_vectors
from ..model.box import standard_form, upright_box
from ..model.units import in_units
from .formats import Format
from .reading import FileError, PathLike, blame, open_input
from .run_files import CHECKPOINT_NAME, STATE_NAME
from .writing import whole_file

_CHUNK = 1 << 14  # atoms formatted at once


@dataclass(frozen=True)
class State:
    """The content of a State XML file.

    Attributes:
        positions: (atoms, 3), in nm.
        velocities: (atoms, 3), in nm/ps, or None if the file has none.
        box: (3, 3) row vectors, in nm, or None if it was written without one.
        time: In ps.
        step: The count of steps, or zero if the file has none.
        parameters: The values of global parameters that it has, by name.
    """

    positions: Floats
    velocities: Floats | None
    box: Floats | None
    time: float
    step: int
    parameters: Mapping[str, float] = field(default_factory=dict)


def write_state(
    path: PathLike,
    positions: ArrayLike,
    velocities: ArrayLike | None,
    box: ArrayLike | None,
    *,
    time: float = 0.0,
    step: int = 0,
    replace: bool = False,
) -> None:
    """Write what `Simulation.loadState` of OpenMM reads, with every digit.

    Args:
        path: The file, or a folder for its state.xml.
        positions: (atoms, 3), in nm.
        velocities: (atoms, 3), in nm/ps, or None to leave them out.
        box: Three lengths in nm, those and three angles in degrees, or (3, 3) row vectors with a
            along +x and b in the xy plane. The same lattice is written in OpenMM's reduced form.
            For None, OpenMM finds the cube of 2 nm that it has when no box was set.
        time: In ps.
        step: The count of steps.
        replace: Whether a file that is there may be replaced. Otherwise that is a ValueError.
    """
    positions, time = atom_vectors(positions, "positions"), in_units(time, "ps")
    sections = [("Positions", "Position", positions)]
    if velocities is not None:
        checked = atom_vectors(velocities, "velocities", len(positions))
        sections.append(("Velocities", "Velocity", checked))
    vectors = 2 * np.eye(3) if box is None else standard_form(upright_box(box))[0]
    mark = ' periodic="0"' * (box is None)  # which OpenMM overlooks
    a, b, c = np.split(vectors, 3)
    with whole_file(_file(path), replace=replace) as stream:
        head = (
            '<?xml version="1.0" ?>\n'
            f'<State{mark} stepCount="{int(step)}" time="{float(time)!r}" type="State" '
            'version="1">\n'
            "\t<PeriodicBoxVectors>\n"
            f"{_elements('A', a)}{_elements('B', b)}{_elements('C', c)}"
            "\t</PeriodicBoxVectors>\n"
        )
        stream.write(head.encode())
        for section, tag, values in sections:
            stream.write(f"\t<{section}>\n".encode())
            for start in range(0, len(values), _CHUNK):
                stream.write(_elements(tag, values[start : start + _CHUNK]).encode())
            stream.write(f"\t</{section}>\n".encode())
        stream.write(b"</State>\n")


def read_state(path: PathLike) -> State:
    """Read a State XML file, or the final state in the folder of a run.

    Args:
        path: The file, or the folder of a finished run.

    Returns:
        Its positions, velocities, box, time, step and parameters.

    Raises:
        ValueError: The file is missing or damaged, or holds no positions.
    """
    file = _file(path)
    if Path(path).is_dir() and not file.exists():
        cause = f"the folder has no {STATE_NAME}, so it holds no finished run"
        if (checkpoint := Path(path, CHECKPOINT_NAME)).exists():
            cause += f"; to start from where it got, name {checkpoint}"
        raise FileError(path, f"{cause}; 'mlx-md resume' finishes one that was stopped")
    numbers = {tag: array("d") for tag in ("A", "B", "C", "Position", "Velocity")}
    root: dict[str, str] = {}
    parameters: dict[str, float] = {}

    def element(tag: str, attributes: dict[str, str]) -> None:
        if tag in numbers:
            numbers[tag].extend([float(attributes[axis]) for axis in "xyz"])
        elif tag == "State":
            root.update(attributes)
        elif tag == "Parameters":
            parameters.update({name: float(value) for name, value in attributes.items()})

    with blame(file, Format.STATE), open_input(file) as stream:
        parser = expat.ParserCreate()
        parser.StartElementHandler = element
        parser.ParseFile(stream)
        a, b, c, positions, velocities = (np.reshape(n, (-1, 3)) for n in numbers.values())
        if not len(positions):
            raise ValueError("it holds no positions")
        return State(
            atom_vectors(positions, "positions"),
            atom_vectors(velocities, "velocities", len(positions)) if len(velocities) else None,
            None if root.get("periodic") == "0" else np.array([a[0], b[0], c[0]]),
            float(root["time"]),
            int(root.get("stepCount", 0)),
            parameters,
        )


def _file(path: PathLike) -> Path:
    return Path(path, STATE_NAME) if Path(path).is_dir() else Path(path)


def _elements(tag: str, values: Floats) -> str:
    return f'\t\t<{tag} x="%r" y="%r" z="%r"/>\n' * len(values) % tuple(values.ravel().tolist())
