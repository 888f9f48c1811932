"""Integrators: a time step, a thermostat's settings, and a function made of public parts."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Self

import mlx.core as mx
import numpy as np

from ..model.units import has_unit, in_units
from .parts import (
    constrain_positions,
    constrain_velocities,
    drift,
    kick,
    rescale_velocities,
    thermalize,
)
from .state import State

Step = Callable[[State], State]

# Ten times the longest stable step of an all-atom model: anything longer was meant in fs.
LONGEST_TIMESTEP = 0.1


class Integrator:
    """A scheme with its settings. It cannot be changed: a simulation has the setters.

    Args:
        step: A pure function from state to state, or a splitting such as "V R O R V".
        timestep: In ps.
        temperature: In K. Only a thermostat or a barostat needs one.
        friction: In 1/ps, for the parts that thermostat.
        variables: What the step keeps from one step to the next, with the first values: numbers or
            arrays, by name.
        bath_energy: A function of the state that gives the energy in kJ/mol which the thermostat
            holds or has taken. With it, `Simulation.conserved_energy` works.
    """

    step: Step
    timestep: float
    temperature: float | None
    friction: float
    variables: Mapping[str, Any]
    bath_energy: Callable[[State], mx.array] | None
    has_friction: bool  # false if the step is known to make no use of it

    def __init__(
        self,
        step: Step | str,
        timestep: float,
        temperature: float | None = None,
        friction: float = 1.0,
        variables: Mapping[str, Any] = MappingProxyType({}),
        bath_energy: Callable[[State], mx.array] | None = None,
    ) -> None:
        if not (isinstance(step, str) or callable(step)):
            raise ValueError(f"an integrator's step is a function or a splitting, not {step!r}")
        vars(self).update(
            step=splitting(step) if isinstance(step, str) else step,
            timestep=checked_timestep(timestep),
            temperature=None if temperature is None else checked_temperature(temperature),
            friction=not_negative("friction", friction, "1/ps"),
            variables=MappingProxyType({k: _first_value(k, v) for k, v in variables.items()}),
            bath_energy=bath_energy,
            has_friction="O" in step if isinstance(step, str) else step is not velocity_verlet,
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name in Integrator.__annotations__ or type(self).__module__ == __name__:
            raise AttributeError(
                f"an integrator's {name} cannot be changed: make a new integrator, or assign to "
                "the simulation's timestep, friction, target_temperature or integrator"
            )
        super().__setattr__(name, value)  # an attribute of a user's subclass

    def with_settings(self, timestep: float, temperature: float | None, friction: float) -> Self:
        """The same scheme with these settings, in ps, K and 1/ps."""
        checked, other = Integrator(self.step, timestep, temperature, friction), copy.copy(self)
        vars(other).update({n: vars(checked)[n] for n in ("timestep", "temperature", "friction")})
        return other


class Langevin(Integrator):
    """The middle scheme of Zhang et al., J. Phys. Chem. A 123, 6056 (2019), as in OpenMM.

    Its velocities lag the positions by half a step, where they have the right temperature.

    Args:
        timestep: In ps.
        temperature: In K.
        friction: In 1/ps.
    """

    def __init__(self, timestep: float, temperature: float, friction: float = 1.0) -> None:
        super().__init__(langevin_middle, timestep, temperature, friction)


class Verlet(Integrator):
    """Velocity Verlet, at constant energy, with a `timestep` in ps."""

    def __init__(self, timestep: float) -> None:
        super().__init__(velocity_verlet, timestep)


class VelocityRescale(Integrator):
    """Leapfrog with stochastic velocity rescaling. Its variable "heat" is what the bath has taken.

    Args:
        timestep: In ps.
        temperature: In K.
        coupling_time: In which the temperature relaxes, in ps.
    """

    def __init__(self, timestep: float, temperature: float, coupling_time: float = 1.0) -> None:
        coupling_time = in_units(coupling_time, "ps")
        if not coupling_time > 0:
            raise ValueError(f"the coupling time must be positive, not {coupling_time}")
        friction = 1 / coupling_time
        super().__init__(rescaled_leapfrog, timestep, temperature, friction, {"heat": 0.0}, _heat)


def _heat(state: State) -> mx.array:
    """With the kinetic energy that leapfrog's velocities, half a step behind, have yet to gain."""
    on_step = constrain_velocities(kick(state, 0.5))
    return state.variables["heat"] + (on_step.kinetic_energy() - state.kinetic_energy())


def _first_value(name: str, value: Any) -> Any:
    """A copy. A plain whole number is taken for a real one, so that 0 can grow to 0.5."""
    if isinstance(value, mx.array):
        return mx.array(value)
    if has_unit(value) or np.asarray(value).dtype.kind not in "biuf":
        raise ValueError(f"the variable '{name}' must be a plain number or array, not {value!r}")
    return np.array(value, None if isinstance(value, np.ndarray | np.generic | bool) else float)


def langevin_middle(state: State) -> State:
    state = constrain_velocities(kick(state))
    state = drift(state, 0.5)
    state = thermalize(state)
    state = drift(state, 0.5)
    return constrain_positions(state)


def velocity_verlet(state: State) -> State:
    state = constrain_positions(drift(kick(state, 0.5)))
    return constrain_velocities(kick(state, 0.5))


def leapfrog(state: State) -> State:
    return constrain_positions(drift(constrain_velocities(kick(state))))


def rescaled_leapfrog(state: State) -> State:
    state = drift(constrain_velocities(kick(state)), 0.5)
    state = rescale_velocities(constrain_velocities(state))
    return constrain_positions(drift(state, 0.5))


@functools.cache  # so that replicas can be seen to have the same step
def splitting(text: str) -> Step:
    """V kicks, R drifts and O thermalizes; the letters of a kind share the time step equally.

    Constraints follow every letter (Leimkuhler and Matthews, Proc. R. Soc. A 472, 20160138, 2016).
    """
    parts: dict[str, Callable[[State, float], State]] = {"V": kick, "R": drift, "O": thermalize}
    letters = "".join(text.split())
    counts = Counter(letters)
    if not {"V", "R"} <= counts.keys() <= parts.keys():
        raise ValueError(f"a splitting has V and R, perhaps O, and nothing else: not '{text}'")

    def step(state: State) -> State:
        for letter in letters:
            state = constrain_velocities(parts[letter](state, 1 / counts[letter]))
        return state

    return step


def checked_timestep(timestep: float) -> float:
    timestep = in_units(timestep, "ps")
    if not 0 < timestep <= LONGEST_TIMESTEP:
        raise ValueError(
            f"the time step is in ps, above 0 and at most {LONGEST_TIMESTEP}, not {timestep}: "
            "2 fs is 0.002"
        )
    return float(timestep)


def checked_temperature(temperature: float) -> float:
    return not_negative("temperature", temperature, "K")


def not_negative(name: str, value: float, unit: str) -> float:
    value = in_units(value, unit)
    if not 0 <= value < math.inf:
        raise ValueError(f"the {name} must be finite and not negative, not {value}")
    return float(value)
