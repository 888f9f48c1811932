"""The parts that integrators are made of. Each takes a state and returns a new one."""

from typing import Any

import mlx.core as mx
from numpy.typing import ArrayLike

from .program import Part
from .state import State, require_temperature


def kick(state: State, fraction: float = 1.0, *groups: str) -> State:
    """v += f dt / m.

    Args:
        state: Before the kick.
        fraction: Its share of the time step: a plain number, fixed for the integrator's life.
        *groups: Whose forces act, or by default all. The groups are "direct" (Lennard-Jones and
            short-range Coulomb), "mesh", "bonded" (with 1-4 pairs and the Ewald correction of
            excluded pairs), "restraints", "dihedral_restraints", "distance_restraints", and the
            name of each further force.
    """
    return State(state.lazy.kicked(_number(fraction), groups))


def drift(state: State, fraction: float = 1.0) -> State:
    """x += v dt, for `fraction` of the time step. Constraints are met before anything is read."""
    return State(state.lazy.then(Part("drift", _number(fraction))))


def thermalize(state: State, fraction: float = 1.0) -> State:
    """The exact Ornstein-Uhlenbeck step, for `fraction` of the time step.

    v = a v + sqrt((1 - a^2) kT / m) noise, with a = exp(-friction dt).
    """
    require_temperature(state)
    purpose = state.lazy.record.new_purpose()
    return State(state.lazy.then(Part("thermalize", _number(fraction), purpose)))


def constrain_positions(state: State) -> State:
    """Correct the drifts so far along the old bonds, and the velocities to match (SHAKE)."""
    return State(state.lazy.constrained())


def constrain_velocities(state: State) -> State:
    """Remove the velocity along every constraint (RATTLE)."""
    return State(state.lazy.then(Part("constrain_velocities")))


def rescale_velocities(state: State, fraction: float = 1.0) -> State:
    """Stochastic velocity rescaling for `fraction` of the time step. It relaxes in 1 / friction.

    If the integrator has a variable "heat", the kinetic energy that the bath takes is added to it.
    Bussi, Donadio and Parrinello, J. Chem. Phys. 126, 014101 (2007), equation A7.
    """
    kinetic = mx.maximum(state.kinetic_energy(), 1e-30)
    noise = state.noise().reshape(-1)[: state.degrees_of_freedom]
    lost = -mx.expm1(-state.friction * fraction * state.timestep)
    share = lost * state.thermal_energy / (2 * kinetic)
    along = mx.sqrt(1 - lost) + noise[0, ...] * mx.sqrt(share)
    ratio = along * along + share * (noise[1:] * noise[1:]).sum()
    if "heat" in state.variables:
        state = state.with_variables(heat=state.variables["heat"] + kinetic * (1 - ratio))
    return state.with_velocities(state.velocities * mx.sign(along) * mx.sqrt(ratio))


def scale_box(state: State, factors: mx.array | ArrayLike) -> State:
    """Change the box, and move each molecule rigidly with its centre of mass.

    Velocities stay as they are, and so do molecules with a frozen atom.

    Args:
        state: Before the change.
        factors: One for all axes, three for x, y and z, or a (3, 3) matrix F for the box `box @ F`.
    """
    matrix = _joined(factors)
    if matrix.shape not in ((), (3,), (3, 3)):
        raise ValueError(f"the box is scaled by 1, 3 or (3, 3) factors, not by {matrix.shape}")
    strain = matrix - mx.eye(3) if matrix.ndim == 2 else (matrix - 1) * mx.eye(3)
    return State(state.lazy.deformed(strain, by_barostat=False))


def choose(condition: mx.array | bool, accepted: State, rejected: State) -> State:
    """One state or the other, chosen on the device. The step count and the noise go on either way.

    Args:
        condition: A scalar. Write it so that it is false for NaN, as `uniform < exp(-x)` is: a
            trial that has blown up is then rejected.
        accepted: The result if it holds, with its positions, box, velocities, variables and
            parameters.
        rejected: The result otherwise.
    """
    holds = condition if isinstance(condition, mx.array) else mx.array(condition)
    if holds.size != 1:
        raise ValueError(f"the condition must be one value, not of shape {holds.shape}")
    if accepted.lazy.record is not rejected.lazy.record:
        raise ValueError("both states must be of the same step: keep anything older in a variable")
    return State(accepted.lazy.chosen(holds.reshape(()), rejected.lazy))


def _number(fraction: float) -> float:
    if isinstance(fraction, mx.array):
        raise ValueError(
            "a part's fraction is fixed in its kernel, so it must be a Python number: for a step "
            "of varying length, scale the velocities"
        )
    return float(fraction)


def _joined(values: Any) -> mx.array:
    """One float32 array, without axes of length 1, from an array or lists of numbers and arrays."""
    if isinstance(values, list | tuple):
        return mx.stack([_joined(value) for value in values]).squeeze()
    return (
        (values if isinstance(values, mx.array) else mx.array(values)).astype(mx.float32).squeeze()
    )
