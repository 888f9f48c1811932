"""From the settings of a run to its Simulation."""

from ..dynamics.annealing import Annealing
from ..files import Input
from ..model.arrays import Floats
from ..simulation import Simulation
from ..system.restraints import Restraints
from .settings import MOST_STEPS, RunSettings


def make_simulation(settings: RunSettings, start: Input, reference: Floats | None) -> Simulation:
    """`reference` holds other positions for `settings.restrain` than those of `start`."""
    if start.system.box is None and (settings.log_pressure or settings.log_pressure_tensor):
        raise ValueError("the system has no periodic box, and so no pressure to log")
    restraints = None
    if settings.restrain:
        restraints = Restraints(settings.restrain, settings.restraint_k, reference)
    simulation = Simulation(
        start.system,
        settings.make_integrator(),
        start.positions,
        start.velocities,
        seed=settings.noise_seed,
        barostat=settings.make_barostat(),
        restraints=restraints,
        moves=settings.make_moves(),
        step=settings.first_step,
        time=settings.time_origin + settings.first_step * settings.timestep,
    )
    drawn = settings.has_thermostat and settings.drawing_temperature == settings.start_temperature
    if start.velocities is None and not drawn:
        simulation.set_velocities_to_temperature(settings.drawing_temperature)
    if settings.heat_from is not None:
        simulation.ramp_temperature(settings.temperature, settings.heat_steps)
    if annealing := settings.make_annealing():
        simulation.reporters.append(ramps := _Ramps(annealing, simulation))
        ramps.report(simulation)
    return simulation


class _Ramps:
    """A reporter that starts each ramp as the last one ends. A checkpoint restores all it needs."""

    def __init__(self, annealing: Annealing, simulation: Simulation) -> None:
        self._annealing, self._engine = annealing, simulation.engine

    @property
    def every(self) -> int:
        end = self._engine.ramp_end  # which a temperature that the user sets leaves behind
        return end if end >= max(self._engine.step, 1) else MOST_STEPS

    def report(self, simulation: Simulation) -> None:
        ramp = self._annealing.ramp_from(simulation.step)
        simulation.target_temperature = ramp.start
        simulation.ramp_temperature(ramp.end, ramp.steps)
