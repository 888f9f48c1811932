"""The options of a run, and how they become its settings."""

import itertools
import math
import secrets
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from ..integrators import LONGEST_TIMESTEP
from ..runs import RunSettings
from .arguments import option

_SHORTEST_TIMESTEP_FS = 0.01  # anything shorter was meant in ps
_MOST_STEPS = 2**62
_MOST_REPLICAS = 1000
_EXCHANGE_EVERY = 500
# Options that mean nothing without another.
_NEEDS = {
    "semi_isotropic": "pressure",
    "barostat_every": "pressure",
    "restraint_k": "restrain",
    "restraint_reference": "restrain",
    "exchange_every": "temperatures",
}


def _flag(panel: str, name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


@dataclass(frozen=True)
class Length:
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Length of the whole run, in steps.")
    ] = None
    time_ns: Annotated[
        float | None, typer.Option(metavar="T", help="Length of the whole run, in ns.")
    ] = None

    def in_steps(self, timestep: float) -> int | None:
        if self.time_ns is None:
            if self.steps is not None and not 0 <= self.steps < _MOST_STEPS:
                raise ValueError(f"--steps must be from 0 to 2^62, not {self.steps}")
            return self.steps
        if self.steps is not None:
            raise ValueError("give --steps or --time-ns, not both")
        steps = 1000 * self.time_ns / timestep
        if not 0.5 < steps < _MOST_STEPS:
            raise ValueError(f"--time-ns must be from one step to 2^62 steps, not {self.time_ns}")
        return round(steps)


@dataclass(frozen=True)
class RunOptions:
    """A field that RunSettings has too goes there as it is, unless it is None."""

    minimize: Annotated[
        bool, _flag("Dynamics", "--minimize", "Minimize first; without a length, only that.")
    ] = False
    integrator: Annotated[
        str,
        option(
            "Dynamics",
            "NAME",
            "langevin, verlet, rescale, or a splitting such as VRORV.",
            "langevin",
        ),
    ] = "langevin"
    timestep_fs: Annotated[float, option("Dynamics", "DT", "Time step.", "2")] = 2.0
    temperature: Annotated[
        float | None, option("Dynamics", "K", "Of the thermostat, and of new velocities.", "300")
    ] = None
    friction: Annotated[
        float | None, option("Dynamics", "G", "Coupling to the thermostat, in 1/ps.", "1")
    ] = None
    heat_from: Annotated[
        float | None,
        option("Dynamics", "K", "Draw velocities at this, and ramp to --temperature over the run."),
    ] = None
    new_velocities: Annotated[
        bool, _flag("Dynamics", "--new-velocities", "Draw velocities even if the input has some.")
    ] = False
    seed: Annotated[int | None, option("Dynamics", "S", "Of all random numbers.", "drawn")] = None
    pressure: Annotated[
        float | None, option("Pressure", "BAR", "Use a Monte Carlo barostat.", "constant volume")
    ] = None
    semi_isotropic: Annotated[
        bool, _flag("Pressure", "--semi-isotropic", "Scale z apart from x and y, for a membrane.")
    ] = False
    barostat_every: Annotated[
        int | None, option("Pressure", "N", "Steps between volume moves.", "25")
    ] = None
    restrain: Annotated[
        str | None, option("Restraints", "SELECTION", "Such as 'protein and heavy'.")
    ] = None
    restraint_k: Annotated[
        float | None, option("Restraints", "K", "k of k d^2 / 2, in kJ/mol/nm^2.", "1000")
    ] = None
    restraint_reference: Annotated[
        Path | None,
        option(
            "Restraints",
            "PATH",
            "Coordinates to restrain to, or a restrained run whose reference to keep.",
            "where this run starts",
        ),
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
        bool, _flag("Output", "--log-pressure", "Add the column pressure_bar, which is slow.")
    ] = False
    frame_every: Annotated[
        int | None, option("Output", "N", "Steps between frames; 0 for none.", "up to 5000")
    ] = None
    trajectory_format: Annotated[
        Literal["xtc", "dcd"], option("Output", "FORMAT", "xtc or dcd.", "xtc")
    ] = "xtc"
    save: Annotated[
        str | None, option("Output", "SELECTION", "Atoms of the trajectory.", "all")
    ] = None
    checkpoint_every: Annotated[
        int | None, option("Output", "N", "Steps between checkpoints.", "each minute")
    ] = None
    first_step: Annotated[int, option("Output", "N", "Where steps are counted from.", "0")] = 0

    def settings(self, length: Length) -> RunSettings:
        self._check()
        timestep = self.timestep_fs / 1000
        steps = length.in_steps(timestep)
        if steps is None and not self.minimize:
            raise ValueError("give the length of the run, with --steps or --time-ns")
        steps = steps or 0
        defaults = {
            "seed": secrets.randbits(31),
            "report_every": _interval(steps, 20, RunSettings.report_every),
            "frame_every": _interval(steps, 10, RunSettings.frame_every),
        }
        values = {field.name: getattr(self, field.name, None) for field in fields(RunSettings)}
        values |= {"steps": steps, "timestep": timestep, "integrator": self._integrator()}
        values["heat_steps"] = 0 if self.heat_from is None else steps
        if self.temperatures:
            ladder = self._ladder()
            values |= {"temperatures": ladder, "replicas": len(ladder)}
            defaults["exchange_every"] = _interval(steps, 20, _EXCHANGE_EVERY)
        given: dict[str, Any] = defaults | {k: v for k, v in values.items() if v is not None}
        settings = RunSettings(**given)
        if settings.make_integrator().temperature is None:
            for name in ("friction", "heat_from", "pressure", "temperatures"):
                if self._given(name):
                    raise ValueError(f"{_flag_of(name)} needs an --integrator with a thermostat")
        if settings.replicas and not steps:
            raise ValueError("replicas need a length: give --steps or --time-ns")
        return settings

    def _ladder(self) -> list[float]:
        for name in ("temperature", "heat_from"):
            if self._given(name):
                raise ValueError(f"give --temperatures or {_flag_of(name)}, not both")
        if self.friction == 0:
            raise ValueError("--temperatures needs a --friction above 0")
        words = " ".join(self.temperatures or ()).replace(",", " ").split()
        try:
            ladder = [float(word) for word in words]
        except ValueError:
            raise ValueError(f"--temperatures takes numbers, not {' '.join(words)}") from None
        rising = all(a < b for a, b in itertools.pairwise([0, *ladder, 10**6]))
        if not (rising and 2 <= len(ladder) <= _MOST_REPLICAS):
            raise ValueError(
                f"--temperatures takes 2 to {_MOST_REPLICAS} values, each above the last and "
                f"between 0 and 1e+06, not {' '.join(words)}"
            )
        if self.replicas in (None, len(ladder)):
            return ladder
        if len(ladder) > 2 or self.replicas == 1:
            raise ValueError(f"{len(ladder)} --temperatures do not suit --replicas {self.replicas}")
        return [float(t) for t in np.geomspace(ladder[0], ladder[1], self.replicas or 0)]

    def _given(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def _integrator(self) -> str:
        if self.integrator.lower() in ("langevin", "verlet", "rescale"):
            return self.integrator.lower()
        letters = "".join(self.integrator.upper().split())
        if not set("VR") <= set(letters) <= set("VRO"):
            raise ValueError(
                "--integrator takes langevin, verlet, rescale, or a splitting of V, R and O such "
                f"as 'V R O R V' (which is BAOAB), not {self.integrator!r}"
            )
        return " ".join(letters)

    def _check(self) -> None:
        for name, needed in _NEEDS.items():
            if self._given(name) and not self._given(needed):
                raise ValueError(f"{_flag_of(name)} needs {_flag_of(needed)}")
        ranges = {
            "timestep_fs": (_SHORTEST_TIMESTEP_FS, 1000 * LONGEST_TIMESTEP),
            "temperature": (0, 10**6),
            "heat_from": (0, 10**6),
            "friction": (0, 10**6),
            "pressure": (-(10**7), 10**7),
            "restraint_k": (0, 10**9),
            "seed": (0, 2**63 - 1),
            "first_step": (0, _MOST_STEPS),
            "report_every": (1, _MOST_STEPS),
            "checkpoint_every": (1, _MOST_STEPS),
            "barostat_every": (1, _MOST_STEPS),
            "frame_every": (0, 2**31 - 1),
            "replicas": (1, _MOST_REPLICAS),
            "exchange_every": (1, _MOST_STEPS),
        }
        for name, (least, most) in ranges.items():
            if self._given(name) and not least <= (value := getattr(self, name)) <= most:
                raise ValueError(
                    f"{_flag_of(name)} must be from {least:g} to {most:g}, not {value}"
                )
        if self.friction == 0 and self._integrator() == "rescale":
            raise ValueError("--friction must be above 0 for --integrator rescale")
        for name in ("restrain", "save"):
            if getattr(self, name) == "":
                raise ValueError(f"{_flag_of(name)} needs a selection, such as 'protein'")


def _flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _interval(steps: int, records: int, longest: int) -> int:
    """The longest of 1, 2, 5, 10, 20 ... `longest` steps that gives a run so many records."""
    most = min(max(steps // records, 1), longest) if steps else longest
    unit: int = 10 ** int(math.log10(most))
    return max(n * unit for n in (1, 2, 5) if n * unit <= most)
