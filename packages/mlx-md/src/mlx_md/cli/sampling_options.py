"""The options of a free-energy run, and the method that they describe."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

import numpy as np
import typer

from ..files import Input
from ..sampling.biases import Metadynamics, Umbrella
from ..sampling.boresch import Boresch
from ..sampling.decoupling import Decoupling
from ..sampling.method import MOST_STATES
from .arguments import option

_ALCHEMY, _PROFILES = "Decoupling", "Umbrella sampling and metadynamics"
METHODS = "decouple", "umbrella", "metadynamics"
_COORDINATES = "distance", "angle", "dihedral"
_LAMBDAS = "lambda_coulomb", "lambda_lennard_jones", "lambda_restraints"
# The options that each method takes.
_TAKES = {
    "decouple": (*_LAMBDAS, "receptor", "boresch", "boresch_centers", "boresch_k"),
    "umbrella": (*_COORDINATES, "range", "windows", "umbrella_k"),
    "metadynamics": (*_COORDINATES, "range", "hill_height", "hill_width", "bias_factor"),
}
# The most by which the default windows are apart, in nm or degrees.
_SPACING = {"distance": 0.05, "angle": 5.0, "dihedral": 10.0}


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=_PROFILES)


@dataclass(frozen=True)
class SamplingOptions:
    """None or False stands for an option that was not given."""

    decouple: Annotated[
        str | None, option(_ALCHEMY, "SELECTION", "Switch these molecules off from all others.")
    ] = None
    lambda_coulomb: Annotated[
        list[float] | None, option(_ALCHEMY, "L...", "From 1 down to 0.", "6 values or more")
    ] = None
    lambda_lennard_jones: Annotated[
        list[float] | None, option(_ALCHEMY, "L...", "From 1 down to 0.", "13 values or more")
    ] = None
    lambda_restraints: Annotated[
        list[float] | None, option(_ALCHEMY, "L...", "Up to 1.", "6 values, from 0")
    ] = None
    receptor: Annotated[
        str | None,
        option(
            _ALCHEMY,
            "SELECTION",
            "What a ligand is restrained to, or none.",
            "a protein, nucleic acid or host that it touches",
        ),
    ] = None
    boresch: Annotated[
        list[int] | None,
        option(
            _ALCHEMY,
            "INDEX...",
            "Three atoms of the receptor and three of the ligand, or one of each, counted from 0.",
            "chosen from a short run",
        ),
    ] = None
    boresch_centers: Annotated[
        list[float] | None,
        option(
            _ALCHEMY,
            "X...",
            "Their distance in nm, and two angles and three dihedrals in degrees.",
            "the means of a short run",
        ),
    ] = None
    boresch_k: Annotated[
        tuple[float, float] | None,
        option(_ALCHEMY, "K K", "In kJ/mol/nm^2 and kJ/mol/rad^2.", "4000 80"),
    ] = None
    umbrella: Annotated[bool, _flag("--umbrella", "Run windows along a coordinate.")] = False
    metadynamics: Annotated[
        bool, _flag("--metadynamics", "Run well-tempered metadynamics along a coordinate.")
    ] = False
    distance: Annotated[
        tuple[str, str] | None, option(_PROFILES, "A B", "Between the centres of two selections.")
    ] = None
    angle: Annotated[tuple[str, str, str] | None, option(_PROFILES, "A B C", "Of three.")] = None
    dihedral: Annotated[
        tuple[str, str, str, str] | None, option(_PROFILES, "A B C D", "Of four.")
    ] = None
    range: Annotated[
        tuple[float, float] | None,
        option(_PROFILES, "LOW HIGH", "In nm or degrees.", "all of an angle or dihedral"),
    ] = None
    windows: Annotated[
        int | None, option(_PROFILES, "N", "How many.", "one each 0.05 nm, or 5 or 10 degrees")
    ] = None
    umbrella_k: Annotated[
        float | None,
        option(_PROFILES, "K", "k of k x^2 / 2, in kJ/mol/nm^2 or /rad^2.", "to suit the spacing"),
    ] = None
    hill_height: Annotated[float | None, option(_PROFILES, "H", "In kJ/mol.", "1")] = None
    hill_width: Annotated[
        float | None, option(_PROFILES, "W", "In nm or degrees.", "a thirtieth of the range")
    ] = None
    bias_factor: Annotated[float | None, option(_PROFILES, "G", "Above 1.", "10")] = None
    sample_every: Annotated[
        int | None,
        option("Output", "N", "Steps between free-energy samples, or hills.", "up to 100"),
    ] = None

    @property
    def method(self) -> str | None:
        """The option that names it."""
        return next(filter(self.given, METHODS), None)

    def given(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def check(self) -> None:
        """All that does not depend on the input."""
        method = self.method
        for name in filter(self.given, (each.name for each in fields(self))):
            if name in METHODS and name != method:
                raise ValueError(f"give --{method} or --{name}, not both")
            takers = [m for m in METHODS if name in (m, "sample_every", *_TAKES[m])]
            if method not in takers:
                needed = " or ".join(f"--{each}" for each in takers)
                raise ValueError(f"--{name.replace('_', '-')} needs {needed}")
        if method in METHODS[1:] and sum(map(self.given, _COORDINATES)) != 1:
            raise ValueError(f"--{method} needs one of --distance, --angle and --dihedral")
        if self.distance and not self.range:
            raise ValueError("--distance needs a --range")
        if self.range and not -1e6 < self.range[0] < self.range[1] < 1e6:
            raise ValueError(f"--range takes a lower value and a higher, not {self.range}")
        if self.windows is not None and not 2 <= self.windows <= MOST_STATES:
            raise ValueError(f"--windows must be from 2 to {MOST_STATES}, not {self.windows}")
        if self.boresch and self.receptor is not None:
            raise ValueError("give --boresch or --receptor, not both")
        if self.boresch_centers and not self.boresch:
            raise ValueError("--boresch-centers needs --boresch")

    def decoupling(self, start: Input, boresch: Boresch | None) -> Decoupling:
        solute = start.select(self.decouple or "").tolist()
        given = {n.removeprefix("lambda_"): getattr(self, n) for n in filter(self.given, _LAMBDAS)}
        return Decoupling.for_solute(
            start.system, start.positions, solute, boresch=boresch, **given
        )

    def along_coordinate(self, start: Input, temperature: float) -> Umbrella | Metadynamics:
        name = next(filter(self.given, _COORDINATES))
        groups = [start.select(text).tolist() for text in getattr(self, name)]
        unit = 1 if self.distance else np.pi / 180
        low, high = self.range or ((0, 180) if self.angle else (-180, 180))
        least, most = {"distance": (0, np.inf), "angle": (0, 180), "dihedral": (-360, 360)}[name]
        if not (least <= low and high <= most and high - low <= most):
            raise ValueError(f"--range {low:g} {high:g} is beyond what the {name} can be")
        if self.metadynamics:
            given = {"height": self.hill_height, "bias_factor": self.bias_factor}
            given["width"] = self.hill_width and unit * self.hill_width
            bounds = self.range and (unit * low, unit * high)
            chosen: Any = {key: value for key, value in given.items() if value is not None}
            return Metadynamics(groups, temperature, bounds, **chosen)
        closed = name == "dihedral" and high - low == 360
        count = self.windows or int(np.ceil((high - low) / _SPACING[name] - 1e-9)) + (not closed)
        if count > MOST_STATES:
            raise ValueError(f"that --range takes {count:,} windows; give --windows")
        centers = unit * np.linspace(low, high, count, endpoint=not closed)
        return Umbrella(groups, centers.tolist(), self.umbrella_k)
