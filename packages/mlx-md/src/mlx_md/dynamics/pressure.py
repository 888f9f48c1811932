"""The virial and the pressure, for molecules that move rigidly with their centres of mass.

That leaves every bonded term and constraint as it is.
"""

import mlx.core as mx

from ..forces.geometry import sum_of_outer, volume
from ..forces.interface import Wanted
from ..model.units import BAR
from .lazy_state import LazyState


def virial(state: LazyState) -> mx.array:
    """(3, 3) in kJ/mol: minus the energy's derivative by the strain of `scale_box`."""
    state.require_box("the virial or the pressure")
    field = state.dynamics.forces
    groups = tuple(name for name, force in field.forces.items() if not force.within_molecules)
    results = state.contributions(groups, Wanted(virial=True))
    total = field.times_volume(field.groups) / volume(state.snapshot.box) * mx.eye(3)
    for result in results.values():
        assert result.virial is not None
        total = total + result.virial
    forces = field.sum_forces({group: r.forces for group, r in results.items()}, state.lists)
    return total - sum_of_outer(state.dynamics.molecules.unstrained(state.snapshot), forces)


def atomic_virial(state: LazyState) -> mx.array:
    """(3, 3) in kJ/mol, for a strain that carries each atom along, as a crystal's stress has it.

    Constraints add nothing to it.
    """
    total = virial(state)
    forces = state.dynamics.forces.total_force(state.forces(()), state.configuration())
    return total + sum_of_outer(state.dynamics.molecules.unstrained(state.snapshot), forces)


def pressure_tensor(state: LazyState) -> mx.array:
    """(3, 3) in bar, and symmetric. Its mean is what a barostat holds."""
    snapshot, dynamics = state.settled(), state.dynamics
    masses, velocities = dynamics.masses, dynamics.molecules.center_velocities(snapshot)
    twice_kinetic = sum_of_outer(masses * velocities, velocities)
    if dynamics.stops_center_of_mass:
        # A volume move counts the whole system's motion too, so kT stands in for that.
        momentum = mx.contiguous((masses * velocities).T).sum(axis=1)[None]
        of_drift = sum_of_outer(momentum, momentum) / masses.sum()
        thermal = (masses * mx.square(snapshot.velocities[:, :3])).sum() - mx.trace(of_drift)
        kt = thermal / max(dynamics.degrees_of_freedom, 1)
        twice_kinetic = twice_kinetic - of_drift + kt * mx.eye(3)
    total = twice_kinetic + virial(state)
    return (total + total.T) / (2 * BAR * volume(snapshot.box))
