"""What the options change in a system of any format: its index groups, scheme and masses."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..model.arrays import Floats
from ..model.topology import Topology
from ..model.units import in_units
from ..system import System
from ..system.hydrogen_mass import repartition_hydrogen_mass
from .formats import Format
from .gromacs import read_index
from .mdp import Mdp
from .mdp.system import frozen_atoms, repartitioned_masses
from .origin import Origin
from .parameterised import ForceFieldOptions
from .reading import Coordinates, PathLike, blame
from .request import FINISHED
from .scheme import with_scheme


def with_groups(topology: Topology, saved: Coordinates, index: PathLike | None) -> Topology:
    """Those of the index file, or else of the run that the coordinates come from."""
    if index is None:
        earlier = saved.topology
        keeps = earlier and earlier.groups and earlier.atoms == topology.atoms
        return replace(topology, groups=earlier.groups) if earlier and keeps else topology
    with blame(index):
        return replace(topology, groups=tuple(read_index(Path(index), topology.atoms)))


def with_chosen_scheme(
    system: System,
    box: Floats | None,
    origin: Origin,
    options: ForceFieldOptions,
    kind: Format,
    mdp: Mdp | None,
    given: ForceFieldOptions,
) -> tuple[System, str]:
    """The system in `box` and with its nonbonded scheme, and the reason for that."""
    if mdp is None:
        system, reason = with_scheme(system, box, options, kind)
        return system, origin.scheme or reason
    # An mdp file states a whole scheme, so it replaces even that of a prepared system.
    system, _ = with_scheme(system, box, options, Format.SYSTEM if kind in FINISHED else kind)
    alone = replace(given, constraints=None, flexible_water=False) == ForceFieldOptions()
    return system, ("" if alone else "as given, and otherwise ") + f"as {mdp.path.name} states"


def with_masses(
    system: System, origin: Origin, hydrogen_mass: float | None, mdp: Mdp | None
) -> tuple[System, Origin]:
    """Repartitioned, and then with no mass on frozen atoms."""
    frozen = system.masses == 0
    system = origin.thawed(system)
    if hydrogen_mass is not None:
        system = repartition_hydrogen_mass(system, in_units(hydrogen_mass, "amu"))
    elif mdp and (masses := repartitioned_masses(mdp, system)) is not None:
        origin = replace(origin, light_masses=system.masses)
        system = replace(system, masses=masses)
    if mdp:
        frozen |= frozen_atoms(mdp, system)
    if not system.masses[frozen].any():
        return system, origin
    origin = replace(origin, thawed_masses=system.masses)
    return replace(system, masses=np.where(frozen, 0, system.masses)), origin
