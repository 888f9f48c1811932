"""The options of a run, and what can be refused from them alone."""

import itertools
from dataclasses import dataclass, fields
from typing import Annotated, Literal

import numpy as np
import typer

from ..dynamics.annealing import TemperatureSchedule
from ..dynamics.integrators import LONGEST_TIMESTEP
from ..jobs.settings import (
    BAROSTAT_MODES,
    MOST_ITERATIONS,
    MOST_REPLICAS,
    MOST_STEPS,
    RANGES,
)
from .arguments import flag, option

_SHORTEST_TIMESTEP_FS = 0.01  # anything shorter was meant in ps
_RANGES = {name: span for name, span in RANGES.items() if name != "temperatures"} | {
    "timestep_fs": (_SHORTEST_TIMESTEP_FS, 1000 * LONGEST_TIMESTEP),
    "minimize_iterations": (1, MOST_ITERATIONS),
    "replicas": (1, MOST_REPLICAS),
    "exchange_every": (1, MOST_STEPS),
}
# Options that mean nothing without another.
_NEEDS = {
    "minimize_tolerance": "minimize",
    "minimize_iterations": "minimize",
    "restraint_k": "restrain",
    "exchange_every": "temperatures",
}
MODE_OPTIONS = (*BAROSTAT_MODES, "isotropic")
_EITHER = [
    ("pressure", "constant_volume"),
    *itertools.combinations(MODE_OPTIONS, 2),
    *(("surface_tension", mode) for mode in MODE_OPTIONS if mode != "semi_isotropic"),
    ("temperatures", "temperature"),
    ("temperatures", "heat_from"),
    *(("temperature_schedule", other) for other in ("temperature", "temperatures", "heat_from")),
]
# What a run that only minimizes has no use for.
_OF_DYNAMICS = (
    *("integrator", "timestep_fs", "temperature", "friction", "heat_from"),
    *("pressure", *BAROSTAT_MODES, "surface_tension", "barostat_every"),
    *("constant_volume", "isotropic", "report_every", "log_pressure", "log_pressure_tensor"),
    *("log_conserved", "trajectory_format", "checkpoint_every"),
    *("temperature_schedule", "log_energy_terms", "save_velocities", "save_forces"),
)
OF_FRAMES = ("save", "trajectory_format", "save_velocities", "save_forces")
_KEPT = "as in the last stage, or "


@dataclass(frozen=True)
class Length:
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Length of the whole run, in steps.")
    ] = None
    time_ns: Annotated[
        float | None, typer.Option(metavar="T", help="Length of the whole run, in ns.")
    ] = None

    @property
    def given(self) -> bool:
        return self.steps is not None or self.time_ns is not None

    def in_steps(self, timestep: float) -> int | None:
        if self.time_ns is None:
            if self.steps is not None and not 0 <= self.steps < MOST_STEPS:
                raise ValueError(f"--steps must be from 0 to 2^62, not {self.steps}")
            return self.steps
        if self.steps is not None:
            raise ValueError("give --steps or --time-ns, not both")
        steps = 1000 * self.time_ns / timestep
        if not 0.5 < steps < MOST_STEPS:
            raise ValueError(f"--time-ns must be from one step to 2^62 steps, not {self.time_ns}")
        return round(steps)


@dataclass(frozen=True)
class RunOptions:
    """None or False stands for an option that was not given."""

    minimize: Annotated[
        bool, flag("Dynamics", "--minimize", "Minimize first; without a length, only that.")
    ] = False
    minimize_tolerance: Annotated[
        float | None, option("Dynamics", "F", "The RMS force to reach, in kJ/mol/nm.", "10")
    ] = None
    minimize_iterations: Annotated[
        int | None, option("Dynamics", "N", "The most iterations to minimize for.", "1000")
    ] = None
    integrator: Annotated[
        str | None,
        option(
            "Dynamics",
            "NAME",
            "langevin, verlet, rescale, or a splitting such as VRORV.",
            f"{_KEPT}langevin",
        ),
    ] = None
    timestep_fs: Annotated[float | None, option("Dynamics", "DT", "Time step.", f"{_KEPT}2")] = None
    temperature: Annotated[
        float | None,
        option("Dynamics", "K", "Of the thermostat, and of new velocities.", f"{_KEPT}300"),
    ] = None
    friction: Annotated[
        float | None, option("Dynamics", "G", "Coupling to the thermostat, in 1/ps.", f"{_KEPT}1")
    ] = None
    heat_from: Annotated[
        float | None,
        option("Dynamics", "K", "Draw velocities at this, and ramp to --temperature over the run."),
    ] = None
    temperature_schedule: Annotated[
        list[str] | None,
        option("Dynamics", "PS:K...", "Ramp through these points, such as 0:50 100:400 300:300."),
    ] = None
    new_velocities: Annotated[
        bool, flag("Dynamics", "--new-velocities", "Draw velocities even if the input has some.")
    ] = False
    seed: Annotated[int | None, option("Dynamics", "S", "Of all random numbers.", "drawn")] = None
    pressure: Annotated[
        float | None, option("Pressure", "BAR", "Use a Monte Carlo barostat.", f"{_KEPT}none")
    ] = None
    constant_volume: Annotated[
        bool, flag("Pressure", "--constant-volume", "End the pressure of the last stage.")
    ] = False
    semi_isotropic: Annotated[
        bool, flag("Pressure", "--semi-isotropic", "Scale z apart from x and y, for a membrane.")
    ] = False
    surface_tension: Annotated[
        float | None,
        option(
            "Pressure",
            "BAR_NM",
            "In the xy plane, summed over the interfaces. Implies --semi-isotropic.",
            f"{_KEPT}0",
        ),
    ] = None
    anisotropic: Annotated[
        bool, flag("Pressure", "--anisotropic", "Scale x, y and z of a rectangular box apart.")
    ] = False
    flexible_cell: Annotated[
        bool, flag("Pressure", "--flexible-cell", "Let the angles change too, for a crystal.")
    ] = False
    isotropic: Annotated[
        bool, flag("Pressure", "--isotropic", "Scale all alike, after a stage of another mode.")
    ] = False
    barostat_every: Annotated[
        int | None, option("Pressure", "N", "Steps between volume moves.", f"{_KEPT}25")
    ] = None
    restrain: Annotated[
        str | None, option("Restraints", "SELECTION", "Such as 'protein and heavy'.")
    ] = None
    restraint_k: Annotated[
        float | None, option("Restraints", "K", "k of k d^2 / 2, in kJ/mol/nm^2.", "1000")
    ] = None
    replicas: Annotated[
        int | None, option("Replicas", "N", "Run this many copies, each with its own noise.")
    ] = None
    temperatures: Annotated[
        list[str] | None,
        option(
            "Replicas",
            "K...",
            "Exchange these: one for each replica, or the two ends of a geometric ladder.",
        ),
    ] = None
    exchange_every: Annotated[
        int | None, option("Replicas", "N", "Steps between exchanges.", "up to 500")
    ] = None
    report_every: Annotated[
        int | None, option("Output", "N", "Steps between rows of log.csv.", "up to 1000")
    ] = None
    log_pressure: Annotated[
        bool, flag("Output", "--log-pressure", "Add the column pressure_bar.")
    ] = False
    log_pressure_tensor: Annotated[
        bool, flag("Output", "--log-pressure-tensor", "Add pressure_xx_bar and five more columns.")
    ] = False
    log_conserved: Annotated[
        bool,
        flag("Output", "--log-conserved", "Add conserved_kj_mol and the integrator's variables."),
    ] = False
    log_energy_terms: Annotated[
        bool, flag("Output", "--log-energy-terms", "Add a column for each term of the energy.")
    ] = False
    frame_every: Annotated[
        int | None, option("Output", "N", "Steps between frames; 0 for none.", "up to 5000")
    ] = None
    trajectory_format: Annotated[
        Literal["xtc", "dcd", "trr"] | None,
        option("Output", "FORMAT", "xtc, dcd or trr.", "xtc, or trr for velocities and forces"),
    ] = None
    save: Annotated[
        str | None, option("Output", "SELECTION", "Atoms of the trajectory.", "all")
    ] = None
    save_velocities: Annotated[
        bool, flag("Output", "--save-velocities", "Add velocities to each frame.")
    ] = False
    save_forces: Annotated[bool, flag("Output", "--save-forces", "Add forces to each frame.")] = (
        False
    )
    checkpoint_every: Annotated[
        int | None, option("Output", "N", "Steps between checkpoints.", "each minute")
    ] = None
    first_step: Annotated[
        int | None, option("Output", "N", "Where steps are counted from.", "0")
    ] = None

    @property
    def has_replicas(self) -> bool:
        return bool(self.replicas or self.temperatures)

    def given(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def refuse(self, names: tuple[str, ...], cause: str) -> None:
        """Raise ValueError if one of these options was given."""
        if name := next(filter(self.given, names), None):
            raise ValueError(f"{_flag_of(name)} {cause}")

    def check(self, length: Length, stated_length: bool = False) -> None:
        """All that does not depend on the input. An mdp file may have a `stated_length`."""
        for name, needed in _NEEDS.items():
            if not self.given(needed):
                self.refuse((name,), f"needs {_flag_of(needed)}")
        for one, other in _EITHER:
            if self.given(one) and self.given(other):
                raise ValueError(f"give {_flag_of(one)} or {_flag_of(other)}, not both")
        for name in (field.name for field in fields(self) if field.name in _RANGES):
            least, most = _RANGES[name]
            if self.given(name) and not least <= (value := getattr(self, name)) <= most:
                self.refuse((name,), f"must be from {least:g} to {most:g}, not {value}")
        for name in ("restrain", "save"):
            if getattr(self, name) == "":
                self.refuse((name,), "needs a selection, such as 'protein'")
        if self.trajectory_format not in (None, "trr"):
            cause = f"needs the format trr, as {self.trajectory_format} holds only positions"
            self.refuse(("save_velocities", "save_forces"), cause)
        self._check_length(length, stated_length)

    def schedule(self) -> TemperatureSchedule | None:
        if not self.temperature_schedule:
            return None
        words = " ".join(self.temperature_schedule).replace(",", " ").split()
        try:
            points = [(float(time), float(k)) for time, k in (word.split(":") for word in words)]
        except ValueError:
            points = []
        if len(points) < 2 or not all(0 <= t <= 1e15 and 0 <= k <= 1e6 for t, k in points):
            raise ValueError(
                "--temperature-schedule takes two or more points, each a time in ps and a "
                f"temperature in K, such as 0:50 100:300, not {' '.join(words)}"
            )
        return TemperatureSchedule(points)

    def ladder(self) -> list[float] | None:
        """The temperatures to exchange, one for each replica."""
        if not self.temperatures:
            return None
        words = " ".join(self.temperatures).replace(",", " ").split()
        try:
            ladder = [float(word) for word in words]
        except ValueError:
            raise ValueError(f"--temperatures takes numbers, not {' '.join(words)}") from None
        rising = all(a < b for a, b in itertools.pairwise([0, *ladder, 10**6]))
        if not (rising and 2 <= len(ladder) <= MOST_REPLICAS):
            raise ValueError(
                f"--temperatures takes 2 to {MOST_REPLICAS} values, each above the last and "
                f"between 0 and 1e+06, not {' '.join(words)}"
            )
        if self.replicas in (None, len(ladder)):
            return ladder
        if len(ladder) > 2 or self.replicas == 1:
            raise ValueError(f"{len(ladder)} --temperatures do not suit --replicas {self.replicas}")
        return [float(t) for t in np.geomspace(ladder[0], ladder[1], self.replicas or 0)]

    def integrator_name(self) -> str | None:
        """As RunSettings spells it."""
        if self.integrator is None:
            return None
        if self.integrator.lower() in ("langevin", "verlet", "rescale"):
            return self.integrator.lower()
        letters = "".join(self.integrator.upper().split())
        if not set("VR") <= set(letters) <= set("VRO"):
            raise ValueError(
                "--integrator takes langevin, verlet, rescale, or a splitting of V, R and O such "
                f"as 'V R O R V' (which is BAOAB), not {self.integrator!r}"
            )
        return " ".join(letters)

    def _check_length(self, length: Length, stated_length: bool) -> None:
        without_length = not (length.given or stated_length)
        if without_length and not self.minimize:
            raise ValueError("give the length of the run, with --steps or --time-ns")
        if without_length or length.steps == 0:
            if self.has_replicas:
                raise ValueError("replicas need a length: give --steps or --time-ns")
            ramps = "heat_from", "temperature_schedule"
            self.refuse(ramps, "needs a length: give --steps or --time-ns")
        if without_length:
            unused = (*_OF_DYNAMICS, "frame_every") if self.frame_every else _OF_DYNAMICS
            cause = "has no effect on a minimization; give it to the stage with the dynamics"
            self.refuse(unused, f"{cause}, or give this one --steps or --time-ns")
        elif self.frame_every == 0:
            self.refuse(OF_FRAMES, "has no effect with --frame-every 0")


def _flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
