"""The stand-in for `openmm.app.Simulation`."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

import openmm
from openmm import app

from .context import Context

# Against a deadline, the clock is read after so many steps.
STEPS_PER_LOOK = 100


class Simulation(app.Simulation):  # type: ignore[misc]
    """Takes the same objects as OpenMM's class, and runs on MLX's default device.

    Raises UnsupportedError, which names every cause, for whatever it would not reproduce.
    """

    def __init__(
        self,
        topology: Any,
        system: Any,
        integrator: Any,
        platform: Any = None,
        platformProperties: Any = None,
        state: Any = None,
    ) -> None:
        self.topology, self.system, self.integrator = topology, _loaded(system), _loaded(integrator)
        self.reporters: list[Any] = []
        self.context = Context(self.system, self.integrator, platform, platformProperties)
        self._usesPBC = self.system.usesPeriodicBoundaryConditions()  # which OpenMM's class has
        if state is not None:
            self.context.setState(_loaded(state))


def simulate(self: Any, endStep: int | None = None, endTime: datetime | None = None) -> None:
    """Behind `step` and `runForClockTime`. OpenMM's would drain the device every ten steps."""
    while endStep is None or self.currentStep < endStep:
        if endTime is not None and datetime.now() >= endTime:
            return
        requests = [(r, _request(r.describeNextReport(self))) for r in self.reporters]
        left = STEPS_PER_LOOK if endStep is None else int(endStep - self.currentStep)
        steps = min([left, *(asked["steps"] for _, asked in requests if asked["steps"] > 0)])
        self.integrator.step(int(steps))
        due = [(r, _wraps(self, asked), asked) for r, asked in requests if asked["steps"] == steps]
        # A reporter may change the context, and the others still get this step's state.
        wanted = {name: True for *_, asked in due for name in [*asked["include"], "parameters"]}
        groups = self.context.getIntegrator().getIntegrationForceGroups()
        states = {
            wraps: self.context.getState(**wanted, enforcePeriodicBox=wraps, groups=groups)
            for wraps in {wraps for _, wraps, _ in due}
        }
        for reporter, wraps, _ in due:
            reporter.report(self, states[wraps])


def _wraps(simulation: Any, request: dict[str, Any]) -> bool:
    periodic = request.get("periodic")
    return bool(simulation.context.runner.contents.periodic if periodic is None else periodic)


def _loaded(given: Any) -> Any:
    """An OpenMM object, from the name of its XML file if need be."""
    if isinstance(given, str | os.PathLike):
        return openmm.XmlSerializer.deserialize(Path(given).read_text(encoding="utf-8"))
    return given


def _request(described: Any) -> dict[str, Any]:
    """A reporter's next report. Many, such as MDTraj's, describe it as a tuple."""
    if isinstance(described, dict):
        return described
    steps, *flags = described
    names = ("positions", "velocities", "forces", "energy")
    include = [name for name, wanted in zip(names, flags, strict=False) if wanted]
    return {"steps": steps, "include": include, "periodic": flags[4] if flags[4:] else None}
