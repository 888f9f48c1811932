"""What a way of sampling a free energy is to the code that runs it, and its move."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ..dynamics.moves.interface import Move
from ..dynamics.state import State
from ..forces.bias.force import stretch_of
from ..forces.force_field import ForceField
from ..forces.interface import Description
from ..model.arrays import Floats
from ..model.box import least_width
from ..simulation import Simulation
from ..system import System

# The recorder's variable: (samples, rows, 4), with the latest last.
RECENT = "_recent_samples"
REDUCED = "reduced_"  # and a state's number, names the column of that state's energy over kT
MOST_STATES = 200


class Method(ABC):
    """A frozen dataclass whose fields JSON can hold. On the device, a sample is rows of four."""

    @property
    def states(self) -> int:
        """How many states the replicas exchange, one each. Zero if they are independent."""
        return 0

    @property
    @abstractmethod
    def forces(self) -> tuple[Description, ...]:
        """Those that a simulation needs beside the system's."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The names of a sample's `values`."""

    @property
    def rows(self) -> int:
        """Of a sample on the device."""
        return 2

    def prepared(self, system: System) -> System:
        """The system to simulate."""
        return system

    def check(self, simulation: Simulation) -> None:
        """Refuse a simulation, before its first sample, that would give a wrong free energy."""
        if not (simulation.integrator.has_friction and simulation.friction):
            raise ValueError("a free energy needs a thermostat, with a friction above 0")

    def parameters(self, state: int) -> Mapping[str, Any]:
        """Those that put a simulation into this state."""
        return {}

    def constants(self) -> Mapping[str, Any]:
        """Arrays that `measure` needs, by the names of variables."""
        return {}

    @abstractmethod
    def measure(
        self, field: ForceField, near_box: mx.array, box: mx.array, constants: Mapping[str, Any]
    ) -> mx.array:
        """(rows, 4) on the device. It needs no pair list, and is the same in every state."""

    def sample(self, state: State) -> tuple[State, mx.array]:
        """The state to go on from, and what is recorded."""
        at = state.lazy.settled()
        return state, self.measure(state.lazy.dynamics.forces, at.near_box, at.box, at.variables)

    @abstractmethod
    def values(self, recorded: Floats, states: NDArray[np.int64], kt: float) -> Floats:
        """(samples, columns), from (samples, rows, 4) that were taken in these states."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines for the header of a run."""


@dataclass(frozen=True)
class Recorder(Move):
    """Keeps the last `kept` samples on the device, so that the host waits once for them all."""

    method: Method
    every: int
    kept: int

    def variables(self, system: System) -> Mapping[str, Any]:
        return {RECENT: np.zeros((self.kept, self.method.rows, 4)), **self.method.constants()}

    def apply(self, state: State) -> State:
        state, sample = self.method.sample(state)
        recent = mx.concatenate([state.variables[RECENT][1:], sample[None]])
        return state.with_variables(**{RECENT: recent})


def recorder_for(method: Method, sample_every: int, exchange_every: int) -> Recorder:
    if sample_every < 1 or exchange_every < 1 or exchange_every % sample_every:
        raise ValueError(
            f"the steps between exchanges must be a multiple of those between samples, and "
            f"{exchange_every} is none of {sample_every}"
        )
    if exchange_every > 1000 * sample_every:
        raise ValueError("at most 1,000 samples can be taken between two exchanges")
    return Recorder(method, sample_every, exchange_every // sample_every)


def check_distance(distance: float, system: System) -> None:
    """Refuse one, in nm, that cannot be held in the system's box."""
    half = np.inf if system.box is None else least_width(system.box * stretch_of(system)) / 2
    if distance > half:
        raise ValueError(
            f"a distance of {distance:.3g} nm is over half the box's width, {half:.3g} nm, where "
            "another periodic image becomes the nearest"
        )


def reduced_columns(states: int) -> tuple[str, ...]:
    return tuple(f"{REDUCED}{state}" for state in range(states))


def set_numbers(owner: object, name: str, least: float = -np.inf, most: float = np.inf) -> None:
    """Make a field a tuple of finite floats within these bounds."""
    values = np.asarray(getattr(owner, name), np.float64)
    if values.ndim != 1 or not (np.isfinite(values) & (values >= least) & (values <= most)).all():
        within = f" from {least:g} to {most:g}" if np.isfinite([least, most]).any() else ""
        raise ValueError(f"{name} must be a list of numbers{within}, not {values.tolist()}")
    object.__setattr__(owner, name, tuple(values.tolist()))


def set_positive(owner: object, *names: str) -> None:
    """Make these fields floats above zero."""
    for name in names:
        if not 0 < (value := float(getattr(owner, name))) < np.inf:
            raise ValueError(f"the {name.replace('_', ' ')} must be above zero, not {value}")
        object.__setattr__(owner, name, value)


def as_group(atoms: Any) -> str | tuple[int, ...]:
    """A selection, or a tuple of indices."""
    if isinstance(atoms, str):
        return atoms
    if (indices := np.ravel(atoms)).dtype.kind not in "iu" or not indices.size:
        raise ValueError(f"a group of atoms is a selection or whole numbers, not {atoms!r}")
    return tuple(indices.tolist())
