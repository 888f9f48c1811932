"""The minimization that a run may start with."""

from collections.abc import Callable

from ..dynamics.minimizer import Minimization
from ..simulation import Simulation
from .settings import RunSettings

# Is given the minimization so far after each iteration, and returns true to interrupt it.
Watch = Callable[[Minimization], bool]


def minimize(
    simulation: Simulation, settings: RunSettings, done: int, watch: Watch
) -> tuple[Minimization, bool]:
    """Go on after `done` iterations. Returns the result, and whether it was interrupted."""
    interrupted = False

    def in_all(part: Minimization) -> Minimization:
        return part._replace(iterations=done + part.iterations)

    def report(part: Minimization) -> bool:
        nonlocal interrupted
        interrupted = watch(in_all(part))
        return interrupted

    left = settings.minimize_iterations - done
    tolerance, each_atom = settings.minimize_tolerance, settings.minimize_each_atom
    result = in_all(simulation.minimize(tolerance, left, report, each_atom=each_atom))
    ended = result.converged or result.iterations >= settings.minimize_iterations
    return result, interrupted and not ended


def describe_result(result: Minimization, settings: RunSettings) -> str:
    reached = (
        f"Minimized to {result.energy:,.1f} kJ/mol in {result.iterations:,} iterations, with an "
        f"RMS force of {result.rms_force:.3g} kJ/mol/nm"
    )
    if result.converged:
        return f"{reached}: converged."
    goal = f"{settings.minimize_tolerance:g}" + " on every atom" * settings.minimize_each_atom
    return f"{reached}: not converged to {goal} ({result.outcome})."
