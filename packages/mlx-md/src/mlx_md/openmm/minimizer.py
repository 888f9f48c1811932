"""OpenMM's LocalEnergyMinimizer, for a context of ours."""

import math
import sys
from typing import Any

from ..dynamics.integrators import not_negative
from ..dynamics.minimizer import Minimization
from ..simulation import Simulation, checked_count
from .context import Context
from .quantities import number
from .runner import Failure


def minimize(
    context: Context, tolerance: Any = 10.0, maxIterations: int = 0, reporter: Any = None
) -> None:
    """Of the forces that the integrator takes. As in OpenMM, the velocities stay as they are."""
    tolerance = not_negative("tolerance", number(tolerance), "kJ/mol/nm")
    iterations = checked_count("number of iterations", maxIterations) or sys.maxsize
    runner = context.runner
    simulation = runner.integrated().simulation
    engine, minimizer = simulation.engine, simulation.engine.minimizer()

    def report(so_far: Minimization) -> bool:
        if reporter is None:
            return False
        engine.move_to(minimizer.point.snapshot)
        return bool(reporter.report(so_far.iterations - 1, *_for_reporter(simulation)))

    try:
        result = minimizer.minimize(tolerance, iterations, report)
    finally:
        if math.isfinite(minimizer.point.energy):
            engine.move_to(minimizer.point.snapshot)
            if simulation is not runner.simulation():
                runner.positions = simulation.positions
    if not math.isfinite(result.energy):
        raise Failure("the energy stays infinite: atoms overlap", runner.clock[0])


def _for_reporter(simulation: Simulation) -> tuple[Any, ...]:
    """Constraints are met all the way, and not replaced by restraints as in OpenMM."""
    positions, system = simulation.positions, simulation.system
    bonds = positions[system.constraint_pairs[:, 0]] - positions[system.constraint_pairs[:, 1]]
    errors = abs((bonds**2).sum(axis=1) ** 0.5 / system.constraint_lengths - 1)
    numbers = {
        "max constraint error": float(errors.max(initial=0)),
        "restraint energy": 0.0,
        "restraint strength": 0.0,
        "system energy": simulation.potential_energy(),
    }
    gradient = -simulation.forces() * (system.masses > 0)[:, None]
    return tuple(positions.ravel().tolist()), tuple(gradient.ravel().tolist()), numbers
