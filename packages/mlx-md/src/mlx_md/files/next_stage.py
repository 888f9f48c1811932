"""A system that was built before, for a stage that has no topology to build it anew from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..model.arrays import pair_keys
from ..system import System
from ..system.restraints import DistanceRestraints, Restraints
from .chemistry import find_water
from .mdp import Mdp
from .origin import Origin, spelled
from .reading import FileError
from .request import Request


def for_next_stage(
    path: Path, system: System, origin: Origin, request: Request, mdp: Mdp | None, of_run: bool
) -> tuple[System, Origin]:
    """As its topology would give it for `request` and `mdp`. Refuses if that cannot be known.

    Restraints and frozen groups end with a run, but a file that was prepared for one keeps them.
    """
    if not (of_run or mdp or request.defines):
        return system, origin
    way_on = "give the topology first, and " + ("the run" if of_run else "this file's coordinates")
    way_on += " after it"
    system, origin = origin.thawed(system), replace(origin, thawed_masses=None, notes=())
    defines = spelled(request.defines)
    if defines and defines == origin.defines:
        if of_run:
            sets = [
                replace(each, reference=None) if isinstance(each, Restraints) else each
                for each in system.restraints
            ]
            system = replace(system, restraints=tuple(sets))
    elif defines or (mdp and not origin.defines_only_restrain):
        built = " ".join(origin.defines or ()) or ("none" if origin.defines == () else "others")
        cause = f"this stage has the macros {' '.join(defines) or 'none'}, and the system was built"
        raise FileError(path, f"{cause} with {built}; {way_on}")
    elif of_run or origin.defines:
        if origin.lasting_restraints is None and system.restraints:
            raise FileError(path, f"nothing tells which restraints end with its stage; {way_on}")
        system = replace(system, restraints=origin.lasting_restraints or ())
        origin = replace(origin, defines=() if origin.defines_only_restrain else None)
    if mdp is None:
        return system, origin

    wanted = request.constraints
    if wanted != origin.constraints and not _has_constraints(system, wanted):
        mdp.refuse("constraints", f"{path} was built with other constraints; {way_on}")
    k, has_any = request.distance_restraint_k, DistanceRestraints in map(type, system.restraints)
    if k != origin.distance_restraint_k and (has_any or (k and not origin.distance_restraint_k)):
        mdp.refuse("disre", f"{path} was built with other distance restraints; {way_on}")
    if origin.light_masses is not None:
        system = replace(system, masses=origin.light_masses)
    return system, replace(origin, light_masses=None)


def _has_constraints(system: System, wanted: str) -> bool:
    """Whether just those bonds are constrained, water's aside. `wanted` is an mdp file's word."""
    if (topology := system.topology) is None or not topology.atomic_numbers.any():
        return True  # nothing tells, and the header counts the constraints
    water = find_water(topology.atomic_numbers, topology.bonds)
    bonds = topology.bonds[~np.isin(topology.bonds[:, 0], water)]
    with_hydrogen = (topology.atomic_numbers[bonds] == 1).any(axis=1)
    expected = {"none": False, "h-bonds": with_hydrogen, "all-bonds": True}.get(wanted)
    constrained = np.isin(pair_keys(bonds), pair_keys(system.constraint_pairs))
    return expected is not None and bool((constrained == expected).all())
