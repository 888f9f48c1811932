"""The stand-in for `openmm.app.Simulation`."""

import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import openmm
from openmm import app

from ..files.from_openmm import UnsupportedError
from .context import Context

# Against a deadline, the clock is read after so many steps.
STEPS_PER_LOOK = 100


class Simulation(app.Simulation):  # type: ignore[misc]
    """Takes the same objects as OpenMM's class, and runs on MLX's default device.

    Raises UnsupportedError, which names the cause, for whatever it would not reproduce.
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
        for name, given in ("platform", platform), ("platformProperties", platformProperties):
            if given:
                raise UnsupportedError(
                    f"the argument {name} is not supported: leave it out, as mlx-md runs in "
                    "float32 on MLX's default device"
                )
        self.topology, self.system, self.integrator = topology, _loaded(system), _loaded(integrator)
        self.reporters: list[Any] = []
        self.context = Context(self.system, self.integrator)
        if state is not None:
            self.context.setState(_loaded(state))

    def minimizeEnergy(
        self, tolerance: Any = 10.0, maxIterations: int = 0, reporter: Any = None
    ) -> None:
        if reporter is not None:
            raise UnsupportedError("a MinimizationReporter is not supported")
        self.context.minimize(tolerance, maxIterations or sys.maxsize)

    def _simulate(self, endStep: int | None = None, endTime: datetime | None = None) -> None:
        """Behind `step` and `runForClockTime`. OpenMM's would drain the device every ten steps."""
        while endStep is None or self.currentStep < endStep:
            if endTime is not None and datetime.now() >= endTime:
                return
            requests = [(r, _request(r.describeNextReport(self))) for r in self.reporters]
            left = STEPS_PER_LOOK if endStep is None else int(endStep - self.currentStep)
            steps = min([left, *(asked["steps"] for _, asked in requests if asked["steps"] > 0)])
            self.integrator.step(steps)
            # A reporter may change the context, and the others still get this step's state.
            due = [(r, self._state_for(asked)) for r, asked in requests if asked["steps"] == steps]
            for reporter, state in due:
                reporter.report(self, state)

    def _state_for(self, request: dict[str, Any]) -> Any:
        wanted = dict.fromkeys([*request["include"], "parameters"], True)
        periodic = request.get("periodic")
        return self.context.getState(**wanted, enforcePeriodicBox=periodic is None or periodic)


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
