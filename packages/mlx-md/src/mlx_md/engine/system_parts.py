"""What an engine takes from its system, wherever the atoms are."""

import weakref
from dataclasses import dataclass

import mlx.core as mx

from .. import _simt
from ..dynamics.update import Updater
from ..forces.interface import Force
from ..forces.libraries import ConstraintSolver, Libraries
from ..model.arrays import Floats
from ..system import System
from .checks import report
from .system_forces import forces_of_system


@dataclass(frozen=True, eq=False)
class SystemParts:
    system: System
    libraries: Libraries
    constraints: ConstraintSolver
    forces: tuple[Force, ...]  # all but `System.forces`, which may read the first positions
    kernels: bool
    updater: Updater
    masses: mx.array  # (atoms, 1)


# Those in use. Each holds its system and its libraries, so their ids are no others'.
_SHARED: "weakref.WeakValueDictionary[object, SystemParts]" = weakref.WeakValueDictionary()


def parts_of(system: System, box: Floats | None, libraries: Libraries) -> SystemParts:
    """Without a box, none of them ever changes, so all replicas of a system have the same."""
    if box is not None:
        return _made(system, box, libraries)
    key = id(system), id(libraries), _simt.backend(), report.use_kernels()
    if (parts := _SHARED.get(key)) is None:
        parts = _SHARED[key] = _made(system, box, libraries)
    return parts


def _made(system: System, box: Floats | None, libraries: Libraries) -> SystemParts:
    constraints = libraries.constraints(system)
    forces, kernels = forces_of_system(system, box, libraries, constraints)
    updater, masses = Updater(system, constraints, kernels), _simt.to_device(system.masses[:, None])
    return SystemParts(system, libraries, constraints, tuple(forces), kernels, updater, masses)
