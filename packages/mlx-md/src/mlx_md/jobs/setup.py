"""From the settings of a run to its Simulation."""

from ..files import Input
from ..model.arrays import Floats
from ..simulation import Simulation
from ..system.restraints import Restraints
from .settings import RunSettings


def make_simulation(settings: RunSettings, start: Input, reference: Floats | None) -> Simulation:
    """`reference` holds other positions for `settings.restrain` than those of `start`."""
    if start.system.box is None and (settings.log_pressure or settings.log_pressure_tensor):
        raise ValueError("the system has no periodic box, and so no pressure to log")
    restraints = None
    if settings.restrain:
        restraints = Restraints(start.select(settings.restrain), settings.restraint_k, reference)
    simulation = Simulation(
        start.system,
        settings.make_integrator(),
        start.positions,
        start.velocities,
        seed=settings.noise_seed,
        barostat=settings.make_barostat(),
        restraints=restraints,
        custom_forces=method.forces if (method := settings.make_method()) else (),
        moves=settings.make_moves(),
        step=settings.first_step,
        time=settings.time_at(settings.first_step),
    )
    drawn = settings.has_thermostat and settings.drawing_temperature == settings.start_temperature
    if start.velocities is None and not drawn:
        simulation.set_velocities_to_temperature(settings.drawing_temperature)
    if settings.heat_from is not None:
        simulation.ramp_temperature(settings.temperature, settings.heat_steps)
    simulation.temperature_schedule = settings.make_schedule()
    return simulation
