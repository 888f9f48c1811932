"""What a run is asked to do. With the prepared system, that decides all of it."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from types import UnionType
from typing import Any, Self, get_args, get_origin

import numpy as np

from ..dynamics.annealing import TemperatureSchedule
from ..dynamics.integrators import (
    LONGEST_TIMESTEP,
    Integrator,
    Langevin,
    VelocityRescale,
    Verlet,
    leapfrog,
)
from ..dynamics.moves.barostat import MonteCarloBarostat
from ..dynamics.moves.interface import Move
from ..dynamics.moves.rescaling import RescaleVelocities
from ..sampling.method import Method, recorder_for
from ..sampling.stored import from_stored

FORMAT, VERSION = "mlx-md run", 1

MOST_STEPS = 2**62
MOST_REPLICAS = 1000
MOST_ITERATIONS = 10**9
# The least and greatest value of each number, or of each in a list.
RANGES: dict[str, tuple[float, float]] = {
    "steps": (0, MOST_STEPS),
    "seed": (0, 2**63 - 1),
    "stage": (1, MOST_STEPS),
    "first_step": (0, MOST_STEPS),
    "timestep": (1e-6, LONGEST_TIMESTEP),
    "temperature": (0, 10**6),
    "friction": (0, 10**6),
    "heat_from": (0, 10**6),
    "heat_steps": (0, MOST_STEPS),
    "pressure": (-(10**7), 10**7),
    "surface_tension": (-(10**7), 10**7),
    "thermostat_every": (1, 10**6),
    "barostat_every": (1, MOST_STEPS),
    "restraint_k": (0, 10**9),
    "minimize_tolerance": (0, 10**9),
    "minimize_iterations": (0, MOST_ITERATIONS),
    "report_every": (1, MOST_STEPS),
    "frame_every": (0, 2**31 - 1),
    "checkpoint_every": (1, MOST_STEPS),
    "replicas": (0, MOST_REPLICAS),
    "temperatures": (1e-300, 10**6),
    "exchange_every": (0, MOST_STEPS),
    "sample_every": (0, MOST_STEPS),
    "replica": (0, MOST_REPLICAS - 1),
    "hydrogen_mass": (1e-300, 10**6),
    "time_origin": (-1e15, 1e15),
    "velocity_temperature": (0, 10**6),
    "annealing_times": (-1e15, 1e15),
    "annealing_temperatures": (0, 10**6),
}
# The fields that choose how a barostat changes the box. With none of them, it is isotropic.
BAROSTAT_MODES = ("semi_isotropic", "anisotropic", "flexible_cell")
OF_A_BAROSTAT = ("pressure", *BAROSTAT_MODES, "surface_tension", "barostat_every", "fixed_axes")
_WORDS = {"integrator": "langevin|verlet|rescale|[VRO ]+", "trajectory_format": "xtc|dcd|trr"}


@dataclass(frozen=True)
class RunSettings:
    """The fields are the format of run.json: a new one needs a default that older runs meant."""

    steps: int
    seed: int
    stage: int = 1  # one more than that of the run that this one starts from
    first_step: int = 0
    integrator: str = "langevin"  # or "verlet", "rescale", or a splitting
    timestep: float = 0.002  # ps
    temperature: float = 300.0  # K; without a thermostat, only that of new velocities
    friction: float = 1.0  # 1/ps
    heat_from: float | None = None  # K
    heat_steps: int = 0
    annealing_times: list[float] = field(default_factory=list)  # ps
    annealing_temperatures: list[float] = field(default_factory=list)  # K, at those times
    pressure: float | None = None  # bar
    barostat_every: int = 25
    semi_isotropic: bool = False  # at most one of these three is set
    anisotropic: bool = False
    flexible_cell: bool = False
    surface_tension: float = 0.0  # bar nm, summed over the interfaces; needs `semi_isotropic`
    restrain: str | None = None
    restraint_k: float = 1000.0  # kJ/mol/nm^2
    minimize: bool = False
    minimize_tolerance: float = 10.0  # kJ/mol/nm
    minimize_iterations: int = 1000
    report_every: int = 1000
    log_pressure: bool = False
    log_pressure_tensor: bool = False
    log_conserved: bool = False
    log_energy_terms: bool = False
    log_box: bool = False  # as the logs of older runs have no such columns
    frame_every: int = 5000  # zero for no trajectory
    trajectory_format: str = "xtc"
    save: str | None = None
    save_velocities: bool = False
    save_forces: bool = False
    checkpoint_every: int | None = None  # None goes by the clock
    replicas: int = 0  # zero for a plain run
    temperatures: list[float] | None = None  # ascending, one for each replica that exchanges them
    exchange_every: int = 0
    method: dict[str, Any] | None = None  # of a free-energy run, as `sampling.stored` has it
    sample_every: int = 0
    replica: int | None = None  # which one this is; None in the folder that holds them all
    hydrogen_mass: float | None = None  # amu, for the next stage to keep; the system has it already
    kept: list[str] = field(default_factory=list)  # the fields that come from the last stage
    mdp: str | None = None  # the name of the file that states the settings
    mdp_notes: list[str] = field(default_factory=list)  # on what is done in another way
    # Only an mdp file sets the rest.
    time_origin: float = 0.0  # ps, at step zero
    velocity_temperature: float | None = None  # K, of new velocities, if not the thermostat's
    thermostat_every: int = 1  # steps between rescalings; one for any other integrator
    annealing_repeats: bool = False
    fixed_axes: str = ""  # those of x, y and z that the barostat leaves alone
    minimize_each_atom: bool = False  # whether the tolerance is for the largest force, not the RMS

    @property
    def last_step(self) -> int:
        return self.first_step + self.steps

    @property
    def start_temperature(self) -> float:
        if schedule := self.make_schedule():
            return schedule.temperature_at(self.time_at(self.first_step), self.timestep)
        return self.temperature if self.heat_from is None else self.heat_from

    @property
    def drawing_temperature(self) -> float:
        own = self.velocity_temperature
        return self.start_temperature if own is None else own

    @property
    def has_thermostat(self) -> bool:
        return has_thermostat(self.integrator)

    @property
    def noise_seed(self) -> int:
        """Each stage counts its steps anew, so with one seed each would repeat the same noise."""
        if self.replica is not None:
            return int(self.random(1 + self.replica).integers(2**63))
        if self.stage == 1:
            return self.seed
        return int(self.random().integers(2**63))

    def random(self, *key: int) -> np.random.Generator:
        """Unrelated for each seed, stage and key, where zeros at a key's end count for nothing."""
        return np.random.default_rng([self.seed, self.stage, *key])

    def time_at(self, step: int) -> float:
        """In ps."""
        return self.time_origin + step * self.timestep

    def exchanges_at(self, step: int) -> bool:
        return bool(self.exchange_every) and step % self.exchange_every == 0

    def of_replica(self, replica: int) -> Self:
        temperature = self.temperatures[replica] if self.temperatures else self.temperature
        return replace(self, replica=replica, temperature=temperature)

    def make_integrator(self) -> Integrator:
        temperature = self.start_temperature
        match self.integrator:
            case "langevin":
                return Langevin(self.timestep, temperature, self.friction)
            case "verlet":
                return Verlet(self.timestep)
            case "rescale" if self.thermostat_every > 1:  # `make_moves` has its thermostat
                return Integrator(leapfrog, self.timestep, temperature, self.friction)
            case "rescale":
                return VelocityRescale(self.timestep, temperature, 1 / self.friction)
            case splitting if "O" in splitting:
                return Integrator(splitting, self.timestep, temperature, self.friction)
        return Integrator(self.integrator, self.timestep)

    def make_method(self) -> Method | None:
        return from_stored(self.method) if self.method else None

    def make_moves(self) -> list[Move]:
        moves: list[Move] = [RescaleVelocities(self.thermostat_every)] * (self.thermostat_every > 1)
        if method := self.make_method():
            moves.append(recorder_for(method, self.sample_every, self.exchange_every))
        return moves

    def make_barostat(self) -> MonteCarloBarostat | None:
        if self.pressure is None:
            return None
        return MonteCarloBarostat(
            self.pressure,
            self.barostat_every,
            semi_isotropic=self.semi_isotropic,
            anisotropic=self.anisotropic,
            flexible=self.flexible_cell,
            surface_tension=self.surface_tension,
            fixed_axes=self.fixed_axes,
        )

    def make_schedule(self) -> TemperatureSchedule | None:
        if not self.annealing_times:
            return None
        points = zip(self.annealing_times, self.annealing_temperatures, strict=True)
        return TemperatureSchedule(points, self.annealing_repeats)

    def to_json(self) -> str:
        document = {"format": FORMAT, "version": VERSION, "settings": asdict(self)}
        return json.dumps(document, indent=1, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        document = json.loads(text)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is not '{FORMAT}'")
        if document["version"] > VERSION:
            raise ValueError(
                f"it has format version {document['version']}, and this mlx-md reads up to "
                f"version {VERSION}; upgrade mlx-md"
            )
        return cls.from_fields(document["settings"])

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Self:
        """From a file, so each value is checked."""
        settings = cls(**values)
        for each in fields(cls):
            if not _is_valid(each.name, value := getattr(settings, each.name), each.type):
                raise ValueError(f"{each.name} cannot be {value!r}")
        ladder = settings.temperatures
        if ladder is not None and not (
            len(ladder) == settings.replicas and settings.exchange_every
        ):
            raise ValueError("temperatures need as many replicas, and an interval of exchange")
        if settings.integrator == "rescale" and not settings.friction:
            raise ValueError("friction cannot be 0")
        if len(settings.annealing_times) != len(settings.annealing_temperatures):
            raise ValueError("annealing needs as many temperatures as times")
        if (method := settings.make_method()) and method.states not in (0, settings.replicas):
            raise ValueError(f"{method.states} states need as many replicas")
        if settings.exchange_every and not (ladder or method):
            raise ValueError("an interval of exchange needs temperatures, or a method")
        settings.make_barostat()  # which refuses modes that do not go together
        return settings


def has_thermostat(integrator: str) -> bool:
    return integrator in ("langevin", "rescale") or "O" in integrator


def next_multiple(step: int, intervals: Iterable[int | None], last: int) -> int:
    """The first step after `step` that is `last`, or a multiple of an interval that is set."""
    return min([last, *(step + every - step % every for every in intervals if every)])


def _is_valid(name: str, value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_valid(name, value, member) for member in get_args(kind))
    if get_origin(kind) is list:
        return type(value) is list and all(_is_valid(name, v, *get_args(kind)) for v in value)
    if kind in (int, float):
        return type(value) in (int, kind) and RANGES[name][0] <= value <= RANGES[name][1]
    if get_origin(kind) is dict:
        return type(value) is dict
    return type(value) is kind and (name not in _WORDS or bool(re.fullmatch(_WORDS[name], value)))
