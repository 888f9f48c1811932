"""The state that an integrator passes through its parts.

A part does no arithmetic: it returns a state that has one more thing to do. That is done when
forces, positions or velocities are needed, and all that has gathered by then becomes one kernel.
"""

import copy
from typing import NamedTuple

import mlx.core as mx

from .engine.forces import BY_SLOT, ForceField, Inputs
from .engine.frame import Frame, unwrapped
from .engine.noise import gaussian
from .engine.program import Part, thermal_energy
from .engine.update import MOST_ARRAYS, Updater


class Machinery(NamedTuple):
    forces: ForceField
    updater: Updater
    masses: mx.array
    degrees_of_freedom: int
    kernels: bool
    has_temperature: bool = True

    @property
    def route(self) -> str:
        solvers = self.forces.long_range, self.updater.constraints
        plain = any(getattr(solver, "route", None) == "plain" for solver in solvers)
        return "kernels" if self.kernels and not plain else "plain"


class State:
    """An immutable point in a step. Its arrays are float32, in the system's atom order."""

    def __init__(self, machinery: Machinery, frame: Frame, inputs: Inputs) -> None:
        self._machinery, self._frame, self._inputs = machinery, frame, inputs
        self._pending: tuple[Part, ...] = ()
        self._drifted: float | None = None  # steps since the positions were last constrained
        # These two are shared by all states of a step.
        self._purposes: list[int] = []
        self._wears: list[mx.array] = []

    @property
    def positions(self) -> mx.array:
        """(atoms, 3) in nm, unwrapped, as `Simulation.positions` are."""
        return unwrapped(self._settled())

    @property
    def velocities(self) -> mx.array:
        return self._settled().velocities[:, :3]

    @property
    def box(self) -> mx.array:
        return self._frame.box

    @property
    def masses(self) -> mx.array:
        """(atoms, 1), zero for frozen atoms and virtual sites."""
        return self._machinery.masses

    @property
    def degrees_of_freedom(self) -> int:
        return self._machinery.degrees_of_freedom

    @property
    def timestep(self) -> mx.array:
        return self._inputs.settings[0, ...]

    @property
    def friction(self) -> mx.array:
        return self._inputs.settings[1, ...]

    @property
    def thermal_energy(self) -> mx.array:
        """kT of the thermostat, in kJ/mol."""
        self._need_temperature()
        return thermal_energy(self._inputs.settings, self._frame.clock)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names of all force groups. One that no kick names exerts no force."""
        return self._machinery.forces.groups

    def forces(self, *groups: str) -> mx.array:
        """(atoms, 3): the sum of these groups, or of all. Each is computed once for a position."""
        field = self._machinery.forces
        return field.total(self._forces(groups), self._frame, self._inputs.lists)[:, :3]

    def noise(self) -> mx.array:
        """(atoms, 3) standard normal deviates, new at each call and each step."""
        atoms, kernels = len(self.masses), self._machinery.kernels
        return gaussian(self._frame.clock, self._new_purpose(), atoms, kernels)[:, :3]

    def with_velocities(self, velocities: mx.array) -> "State":
        """With these (atoms, 3) velocities. Atoms without mass stay at rest."""
        frame = self._settled()
        moving = mx.where(self.masses > 0, velocities, 0)
        state = copy.copy(self)
        state._frame = frame._replace(
            velocities=mx.concatenate([moving, frame.velocities[:, 3:]], 1)
        )
        return state

    def _then(self, part: Part) -> "State":
        state = copy.copy(self)
        if part.kind == "constrain_velocities":
            state._constrain_positions()
        elif part.kind == "drift":
            state._drifted = (self._drifted or 0.0) + part.fraction
        state._pending += (part,)
        return state

    def _constrained(self) -> "State":
        state = copy.copy(self)
        state._constrain_positions()
        return state

    def _kick(self, fraction: float, groups: tuple[str, ...]) -> Part:
        field, forces = self._machinery.forces, self._forces(groups)
        if field.sites or not self._machinery.kernels or len(forces) > MOST_ARRAYS:
            total = field.total(forces, self._frame, self._inputs.lists)
            part = Part("kick", fraction, by_atom=(total,))
        else:
            by_atom = tuple(f for group, f in forces.items() if group not in BY_SLOT)
            by_slot = tuple(f for group, f in forces.items() if group in BY_SLOT)
            part = Part("kick", fraction, by_atom=by_atom, by_slot=by_slot)
        read = {id(f) for each in (*self._pending, part) for f in each.by_atom + each.by_slot}
        if len(read) > MOST_ARRAYS:
            self._settled()  # no drift is pending, as the forces are known
        return part

    def _need_temperature(self) -> None:
        if not self._machinery.has_temperature:
            raise ValueError("this integrator has a thermostat, so give it a temperature")

    def _new_purpose(self) -> int:
        self._purposes.append(len(self._purposes))
        return self._purposes[-1]

    def _constrain_positions(self) -> None:
        if self._drifted is not None:
            self._pending += (Part("constrain_positions", self._drifted and 1 / self._drifted),)
            self._drifted = None

    def _forces(self, groups: tuple[str, ...]) -> dict[str, mx.array]:
        field = self._machinery.forces
        groups = groups or field.groups
        if any(part.kind == "drift" for part in self._pending):
            self._settled()
        known = dict(self._frame.forces)
        # Only the pair kernel checks that lists still hold, also those of custom forces.
        listed = any(group in self._inputs.lists.custom for group in groups)
        for group in (*groups, *["direct"] * listed):
            if group not in known:
                evaluation = field.evaluate(group, self._frame, self._inputs, energy=False)
                known[group] = evaluation.forces
                if evaluation.wear is not None:
                    self._wears.append(evaluation.wear)
        self._frame = self._frame._replace(forces=known)
        return {group: known[group] for group in groups}

    def _settled(self, tick: bool = False) -> Frame:
        """Do what is pending. That changes how this state is held, and not what it means."""
        self._constrain_positions()
        if self._pending or tick:
            field, lists = self._machinery.forces, self._inputs.lists
            moves = any(part.kind == "drift" for part in self._pending)
            pack = moves and self._machinery.kernels and not field.sites
            frame = self._machinery.updater.apply(
                self._pending,
                self._frame,
                self._inputs.settings,
                field.pairs.places(lists.pairs),
                pack=pack,
                tick=tick,
            )
            self._frame = field.packed(frame, lists) if moves and not pack else frame
            self._pending = ()
        return self._frame
