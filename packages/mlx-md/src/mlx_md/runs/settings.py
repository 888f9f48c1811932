"""What a run is asked to do. With the prepared system, that decides all of it."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from ..barostat import MonteCarloBarostat
from ..integrators import Integrator, Langevin, VelocityRescale, Verlet

FORMAT, VERSION = "mlx-md run", 1


@dataclass(frozen=True)
class RunSettings:
    """The fields are the format of run.json: a new one needs a default that older runs meant."""

    steps: int
    seed: int
    stage: int = 1  # one more than that of the run that this one starts from
    first_step: int = 0
    integrator: str = "langevin"  # or "verlet", "rescale", or a splitting
    timestep: float = 0.002  # ps
    temperature: float = 300.0  # without a thermostat, only that of new velocities
    friction: float = 1.0
    heat_from: float | None = None
    heat_steps: int = 0
    pressure: float | None = None
    barostat_every: int = 25
    semi_isotropic: bool = False
    restrain: str | None = None
    restraint_k: float = 1000.0
    minimize: bool = False
    report_every: int = 1000
    log_pressure: bool = False
    frame_every: int = 5000  # zero for no trajectory
    trajectory_format: str = "xtc"
    save: str | None = None
    checkpoint_every: int | None = None  # None goes by the clock
    replicas: int = 0  # zero for a plain run
    temperatures: list[float] | None = None  # ascending, one for each replica that exchanges them
    exchange_every: int = 0
    replica: int | None = None  # which one this is; None in the folder that holds them all

    @property
    def last_step(self) -> int:
        return self.first_step + self.steps

    @property
    def start_temperature(self) -> float:
        return self.temperature if self.heat_from is None else self.heat_from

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
            case "rescale":
                return VelocityRescale(self.timestep, temperature, 1 / self.friction)
            case splitting if "O" in splitting:
                return Integrator(splitting, self.timestep, temperature, self.friction)
        return Integrator(self.integrator, self.timestep)

    def make_barostat(self) -> MonteCarloBarostat | None:
        if self.pressure is None:
            return None
        return MonteCarloBarostat(self.pressure, self.barostat_every, self.semi_isotropic)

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
        settings = cls(**document["settings"])
        if not isinstance(settings.steps, int) or settings.steps < 0:
            raise ValueError(f"{settings.steps!r} is not a number of steps")
        return settings
