"""Restraint references that come from another stage or file."""

from dataclasses import replace

import numpy as np

from ..files import Input, read_state
from ..files.boxes import box_like
from ..files.coordinates import read_positions
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike
from ..forces.restraints.reference import carried
from ..model.arrays import Floats
from ..system import System
from ..system.restraints import Restraints
from .folder import RunFolder


def with_reference(
    start: Input, source: PathLike, selection: str | None = None
) -> tuple[Input, Floats | None]:
    """`start` with the reference of `source` for its position restraints, and for `selection`.

    That is coordinates, or the folder of a restrained run for those that it was held to. They are
    carried to the box of `start` as the restraints would carry them.
    """
    system = start.system
    own = [each for each in system.restraints if isinstance(each, Restraints)]
    # A protocol names the same reference in each stage, even once its force constants are zero.
    if not (own or selection or start.mdp or start.origin.defines):
        raise ValueError(
            "--restraint-reference needs --restrain, or a topology with position restraints"
        )
    positions, box = _read_reference(source, system)
    if not (own or selection):
        return start, None
    chosen = [Restraints(start.select(selection))] if selection else []
    references = [positions] * len(own + chosen)
    if box is not None and system.box is not None:
        references = carried(system, own + chosen, positions, box_like(box, system.box), system.box)
    each = iter(references)
    sets = [
        replace(r, reference=next(each)) if isinstance(r, Restraints) else r
        for r in system.restraints
    ]
    return replace(start, system=replace(system, restraints=tuple(sets))), references[-1]


def _read_reference(source: PathLike, system: System) -> tuple[Floats, Floats | None]:
    """Positions and their box."""
    folder, found = RunFolder(source), None
    if folder.reference.exists():
        state = read_state(folder.reference)
        found = state.positions, state.box
    elif folder.settings.exists():
        earlier = read_prepared(folder.system)
        sets = [each for each in earlier.system.restraints if isinstance(each, Restraints)]
        if sets or folder.read_settings().restrain:
            given = sets[0].reference if sets else None
            found = earlier.positions if given is None else np.asarray(given), earlier.system.box
    positions, box = found or read_positions(source, system)
    if len(positions) != system.atoms:
        raise FileError(source, f"it has {len(positions)} atoms, but the system has {system.atoms}")
    return positions, box
