"""Restraint references that come from another stage or file."""

from ..files import Input, read_state
from ..files.boxes import box_like
from ..files.input import read_positions
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike
from ..forces.restraints.reference import carried
from ..model.arrays import Floats
from .folder import RunFolder


def read_reference(source: PathLike, start: Input, selection: str) -> Floats:
    """Positions from coordinates, or from the folder of a restrained run those it was held to.

    They are carried to the box of `start` as the restraints on `selection` would carry them.
    """
    system, folder = start.system, RunFolder(source)
    if folder.reference.exists():
        state = read_state(folder.reference)
        positions, box = state.positions, state.box
    elif folder.settings.exists() and folder.read_settings().restrain:
        earlier = read_prepared(folder.system)
        positions, box = earlier.positions, earlier.system.box
    else:
        positions, box = read_positions(source, system)
    if len(positions) != system.atoms:
        raise FileError(source, f"it has {len(positions)} atoms, but the system has {system.atoms}")
    return carried(system, selection, positions, box_like(box, system.box), system.box)
