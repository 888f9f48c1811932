"""A free-energy calculation in one process."""

import secrets
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..dynamics.integrators import Integrator
from ..ensemble import Ensemble
from ..simulation import Simulation, checked_count
from ..system import System
from .exchange import Ladder
from .method import Method, recorder_for
from .samples import Samples
from .windows import Windows

SAMPLE_EVERY, EXCHANGE_EVERY, INDEPENDENT_REPLICAS = 100, 2000, 4


class Sampler:
    """Runs the replicas of a `Decoupling`, an `Umbrella` or `Metadynamics` as an `Ensemble`.

    Args:
        method: What is sampled. There is a replica for each of its states.
        system: The system as it was read.
        integrator: With a thermostat. A decoupled molecule needs one that acts on each atom, as
            `Langevin` does.
        positions: (atoms, 3) in nm, where all replicas start. Minimize them first.
        seed: Of all random numbers. By default one is drawn.
        replicas: How many run metadynamics. By default four.
        sample_every: Steps between samples, and between the hills of metadynamics.
        exchange_every: Steps between exchanges, at which `samples` grows. A multiple of the former.
        **options: For each `Simulation`, such as `barostat` and `restraints`.
    """

    def __init__(
        self,
        method: Method,
        system: System,
        integrator: Integrator,
        positions: ArrayLike,
        *,
        seed: int | None = None,
        replicas: int | None = None,
        sample_every: int = SAMPLE_EVERY,
        exchange_every: int = EXCHANGE_EVERY,
        **options: Any,
    ) -> None:
        if not isinstance(method, Method):
            kinds = "an mlx_md.Decoupling, Umbrella or Metadynamics"
            raise ValueError(f"the method must be {kinds}, not {type(method).__name__}")
        if not (temperature := getattr(integrator, "temperature", None)):
            raise ValueError("a free energy needs an integrator with a temperature")
        if getattr(method, "temperature", temperature) != temperature:
            raise ValueError(
                f"the method's temperature must be the integrator's, {temperature:g} K"
            )
        count = (method.states or INDEPENDENT_REPLICAS) if replicas is None else replicas
        if method.states not in (0, checked_count("number of replicas", count, least=1)):
            raise ValueError(f"{method.states} states need as many replicas, not {count}")
        recorder = recorder_for(method, sample_every, exchange_every)
        self._every = exchange_every
        self._random = np.random.default_rng(secrets.randbits(63) if seed is None else seed)
        options["custom_forces"] = *options.get("custom_forces", ()), *method.forces
        options["moves"] = *options.get("moves", ()), recorder
        system, seeds = method.prepared(system), self._random.integers(2**63, size=count).tolist()
        simulations = [Simulation(system, integrator, positions, seed=s, **options) for s in seeds]
        method.check(simulations[0])
        self._ensemble, self._ladder = Ensemble(simulations), Ladder.start(count)
        first_step = simulations[0].step
        self._windows = Windows(recorder, simulations, range(count), self._ladder, first_step)
        steps, values = np.empty(0, np.int64), np.empty((0, count, len(method.columns)))
        states = np.empty((0, count), np.int64)
        self._samples = [Samples(method, temperature, steps, np.empty(0), states, values)]

    @property
    def simulations(self) -> tuple[Simulation, ...]:
        """The replicas. Each keeps its coordinates, and they swap their parameters."""
        return self._ensemble.simulations

    @property
    def states(self) -> list[int]:
        """The state that each replica is in."""
        return list(self._ladder.states)

    @property
    def acceptance(self) -> list[float | None]:
        """The share of accepted swaps between each state and the next, if any was tried."""
        return self._ladder.acceptance

    @property
    def samples(self) -> Samples:
        """All up to the last exchange, for `mlx_md.free_energy.estimate`."""
        self._samples = [self._samples[0].followed_by(self._samples[1:])]
        return self._samples[0]

    def run(self, steps: int) -> None:
        """Advance each replica by `steps`."""
        first, windows = self.simulations[0], self._windows
        target = first.step + checked_count("number of steps", steps)
        for each in self.simulations:
            if (each.step, each.target_temperature) != (first.step, windows.temperature):
                raise ValueError("the replicas must stay at one step, and keep their temperature")
        while first.step < target:
            self._ensemble.run(min(target - first.step, self._every - first.step % self._every))
            if first.step % self._every == 0:
                self._samples.append(windows.exchange(windows.measure(), self._random))
