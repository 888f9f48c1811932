"""The state that an integrator or a move passes through its parts."""

import copy
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map
from numpy.typing import ArrayLike

from ..forces.energy import total_energy
from ..forces.geometry import volume
from ..forces.interface import Wanted, unwrapped
from ..forces.parameters import ParameterView, like
from . import noise, pressure, settings
from .kinetic import kinetic_energy
from .lazy_state import LazyState
from .program import Part


class State:
    """An immutable point in a step. Its arrays are float32 MLX arrays on the device, in the
    system's atom order, in nm, ps, amu and kJ/mol. A scalar is an array with no axes."""

    __slots__ = ("lazy",)

    def __init__(self, lazy: LazyState) -> None:
        self.lazy = lazy  # for the parts of this package

    # Where it stands

    @property
    def positions(self) -> mx.array:
        """(atoms, 3), unwrapped as `Simulation.positions` are."""
        snapshot = self.lazy.settled()
        return unwrapped(snapshot.near_box, snapshot.images, snapshot.box)

    @property
    def velocities(self) -> mx.array:
        """(atoms, 3)."""
        return self.lazy.settled().velocities[:, :3]

    @property
    def box(self) -> mx.array:
        """(3, 3) row vectors. It raises ValueError if the system has no box."""
        self.lazy.require_box("reading the box or its volume")
        return _unshared(self.lazy.snapshot.box)

    @property
    def volume(self) -> mx.array:
        """Of the box, in nm^3."""
        return volume(self.box)

    @property
    def step(self) -> mx.array:
        """The number of steps done before this one, as an int64 scalar."""
        return settings.step_number(self.lazy.snapshot.clock)

    @property
    def variables(self) -> Mapping[str, mx.array]:
        """Those of the integrator and the moves, by name."""
        return MappingProxyType(tree_map(_unshared, self.lazy.snapshot.variables))

    @property
    def parameters(self) -> Mapping[str, Any]:
        """Those of the forces, by name."""
        values = tree_map(_unshared, self.lazy.snapshot.parameters)
        return ParameterView(self.lazy.dynamics.forces.parameters, values)

    # What is the same throughout a step

    @property
    def masses(self) -> mx.array:
        """(atoms, 1), zero for frozen atoms and virtual sites."""
        return _unshared(self.lazy.dynamics.masses)

    @property
    def degrees_of_freedom(self) -> int:
        """As `Simulation.degrees_of_freedom`."""
        return self.lazy.dynamics.degrees_of_freedom

    @property
    def molecule_count(self) -> int:
        """How many molecules move with the box: all but those with a frozen atom."""
        return self.lazy.dynamics.molecules.movable

    @property
    def timestep(self) -> mx.array:
        """In ps."""
        return self.lazy.record.settings[settings.TIMESTEP, ...]

    @property
    def friction(self) -> mx.array:
        """In 1/ps."""
        return self.lazy.record.settings[settings.FRICTION, ...]

    @property
    def thermal_energy(self) -> mx.array:
        """kT of the thermostat at this step, in kJ/mol."""
        require_temperature(self)
        return settings.present_kt(self.lazy.record.settings, self.lazy.snapshot.clock)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names of all force groups. One that no kick names exerts no force."""
        return self.lazy.dynamics.forces.groups

    # What it measures

    def forces(self, *groups: str) -> mx.array:
        """(atoms, 3): the sum of these groups, or of all. Each is computed once for a position."""
        forces = self.lazy.forces(groups)
        return self.lazy.dynamics.forces.total_force(forces, self.lazy.configuration())[:, :3]

    def kinetic_energy(self) -> mx.array:
        """The sum of m v^2 / 2, with that of the centre of mass."""
        dynamics = self.lazy.dynamics
        return kinetic_energy(self.lazy.settled().velocities, dynamics.masses, dynamics.kernels)

    def potential_energy(self, *groups: str) -> mx.array:
        """Of these groups, or of all. It brings their forces, so ask for it before you kick."""
        dynamics = self.lazy.dynamics
        return total_energy(dynamics.forces, self.lazy.energies(groups), None, dynamics.kernels)

    def potential_energy_change(self, before: "State", *groups: str) -> mx.array:
        """This state's potential energy less that of `before`, a state of the same step.

        It keeps the digits that a difference of two float32 totals would lose.
        """
        dynamics, old = self.lazy.dynamics, before.lazy.energies(groups)
        return total_energy(dynamics.forces, self.lazy.energies(groups), old, dynamics.kernels)

    def virial(self) -> mx.array:
        """(3, 3) in kJ/mol: minus the derivative of the energy by the strain of `scale_box`.

        For atoms in pairs it is the sum of outer(d, force), with the impulse of pairs that cross
        the cutoff and the tail correction's term. It costs about one more evaluation of the forces.
        """
        return pressure.virial(self.lazy)

    def pressure_tensor(self) -> mx.array:
        """(3, 3) in bar: the virial and the kinetic energy of the molecules, over the volume."""
        return pressure.pressure_tensor(self.lazy)

    def energy_derivative(self, parameter: str) -> Any:
        """Of the potential energy by a parameter, with that one's shape."""
        table, total = self.lazy.dynamics.forces.parameters, None
        for key in table.keys(parameter):
            group, word = table.force_of(key).name, table.word_of(key)
            wanted = Wanted(derivatives=(word,))
            found = self.lazy.contributions((group,), wanted)[group].derivatives
            if word not in found:
                raise ValueError(f"the force '{group}' gave no derivative by '{word}'")
            total = found[word] if total is None else tree_map(mx.add, total, found[word])
        return total

    def collective_variables(self, force: str) -> dict[str, mx.array]:
        """The variables of the `CustomCVForce` of that name, as scalars. They are computed anew."""
        field = self.lazy.dynamics.forces
        return dict(field.collective_variables(force, self.lazy.configuration()))

    # Random numbers, which depend only on the seed, the step and the order of the calls

    def noise(self) -> mx.array:
        """(atoms, 3) standard normal deviates, new at each call and each step."""
        lazy = self.lazy
        purpose, kernels = lazy.record.new_purpose(), lazy.dynamics.kernels
        return noise.gaussian(lazy.snapshot.clock, purpose, len(self.masses), kernels)[:, :3]

    def uniform(self, shape: int | tuple[int, ...] = ()) -> mx.array:
        """A number from between 0 and 1, or an array of them, new at each call and each step."""
        shape = (shape,) if isinstance(shape, int) else shape
        lazy, size = self.lazy, math.prod(shape)
        purpose, kernels = lazy.record.new_purpose(), lazy.dynamics.kernels
        rows = noise.uniform(lazy.snapshot.clock, purpose, max(-(-size // 4), 2), kernels)
        return rows.reshape(-1)[:size].reshape(shape)

    @property
    def drawn(self) -> mx.array:
        """In a move, the numbers that its `draw` gave, padded with zeros to 16."""
        if self.lazy.record.drawn is None:
            raise ValueError("only a move that has a `draw` of its own has drawn numbers")
        return _unshared(self.lazy.record.drawn)

    # Other states

    def with_velocities(self, velocities: mx.array | ArrayLike) -> "State":
        """With these (atoms, 3) velocities. Atoms without mass stay at rest."""
        self.lazy.settled()
        vectors = self._vectors("velocities", velocities)
        return State(self.lazy.then(Part("set_velocities", vectors=(vectors,))))

    def with_positions(self, positions: mx.array | ArrayLike) -> "State":
        """With these (atoms, 3) unwrapped positions, however far off, and the same velocities.

        Molecules must be whole. Constraints are then met along the new bonds, frozen atoms stay,
        and virtual sites are placed.
        """
        displacement = self._vectors("positions", positions) - self.positions
        return State(self.lazy.displaced(displacement))

    def with_variables(self, **values: Any) -> "State":
        """With new values of these variables, which keep their shapes and types."""
        snapshot = self.lazy.snapshot
        variables = dict(snapshot.variables)
        for name, value in values.items():
            if name not in variables:
                raise ValueError(
                    f"there is no variable '{name}': declare it in the integrator or move"
                )
            variables[name] = like(f"the variable '{name}'", value, variables[name])
        return State(self.lazy.with_snapshot(snapshot._replace(variables=variables)))

    def with_parameters(self, **values: Any) -> "State":
        """With new values of these parameters. The forces that read them are computed again."""
        table, snapshot = self.lazy.dynamics.forces.parameters, self.lazy.snapshot
        for name, value in values.items():
            for key in table.keys(name):
                changed = table.replaced(snapshot.parameters, key, value)
                snapshot = snapshot.forgetting(table.force_of(key).name)._replace(
                    parameters=changed
                )
        return State(self.lazy.with_snapshot(snapshot))

    def _vectors(self, name: str, given: Any) -> mx.array:
        array, shape = mx.array(given).astype(mx.float32), (len(self.masses), 3)
        try:
            return mx.broadcast_to(array, shape)
        except ValueError:
            raise ValueError(f"{name} must have the shape {shape}, not {array.shape}") from None


def _unshared(array: mx.array) -> mx.array:
    """The same values at no cost, so that a user's `+=` cannot change any state."""
    return copy.copy(array)


def require_temperature(state: State) -> None:
    if not state.lazy.dynamics.has_temperature:
        raise ValueError("this integrator has a thermostat, so give it a temperature")
