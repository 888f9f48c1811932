"""A model on the device, kept in step with a context's parameters."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import openmm

from mlx_constraints import Constraints

from .. import _simt
from ..dynamics.integrators import Integrator, Verlet
from ..engine.equivalence import equivalent
from ..files.from_openmm.further import read_force
from ..files.from_openmm.reading import tabulated_functions, with_variables
from ..forces.force_field import built
from ..forces.interface import Setup
from ..forces.libraries import ConstraintSolver, Libraries
from ..forces.transfer import as_array, as_numpy
from ..model.arrays import Floats
from ..simulation import Simulation
from ..system import System
from .backlog import Backlog
from .model import Model, asked_derivatives
from .readings import Readings

_AT_REST = Verlet(0.001)  # for a simulation that only measures or minimizes


class Loaded:
    """It starts at rest. `tolerance` is that of the constraints."""

    def __init__(
        self,
        model: Model,
        positions: Floats,
        box: Floats | None,
        tolerance: float,
        integrator: Integrator = _AT_REST,
        seed: int | None = None,
        step: int = 0,
    ) -> None:
        self.model, self.tolerance = model, tolerance
        self.simulation = Simulation(
            model.system,
            integrator,
            positions,
            np.zeros_like(positions),
            box,
            seed=seed,
            step=step,
            libraries=_libraries(tolerance),
        )
        engine = self.simulation.engine
        engine.molecules.unpin()
        self.backlog, self.readings = Backlog(engine), Readings(engine)
        # The context's parameters that some force reads, with the values that the device has.
        defaults, on_device = model.contents.parameters, self.simulation.parameters
        self._values = {name: value for name, value in defaults.items() if name in on_device}
        # Values of terms by their parameters' names: the newest, and those that the device lacks.
        self._columns: dict[str, Floats] = {}
        self._unsent: dict[str, Floats] = {}

    def names(self, mask: int) -> tuple[str, ...]:
        return self.model.groups(mask, self.simulation.engine.field.groups)

    def follow(self, parameters: Mapping[str, float]) -> None:
        if changes := self._changes(parameters):
            # These go to the device with the next steps, so that the host does not wait.
            self._assign(
                {k: _simt.to_device(v, wait=False).reshape(np.shape(v)) for k, v in changes.items()}
            )
            self._mark_sent(parameters)

    def put_off(self, steps: int, parameters: Mapping[str, float]) -> None:
        self.backlog.add(steps, self._changes(parameters))
        self._mark_sent(parameters)

    def catch_up(self, run: Callable[[Simulation, int], None]) -> None:
        """With the steps that were put off."""
        steps = self.backlog.steps
        try:
            with self.backlog.followed():
                run(self.simulation, steps)
        except BaseException:  # the device has the values of some step among them
            self._values, self._unsent = dict.fromkeys(self._values, math.nan), dict(self._columns)
            raise

    def written(self) -> dict[str, float]:
        """The parameters to which steps have given other values."""
        engine = self.simulation.engine
        table, changed = engine.field.parameters, {}
        for key in table.written:
            name, value = table.word_of(key), as_numpy(engine.snapshot.parameters[key][0])
            if name in self._values and value != np.float32(self._values[name]):
                changed[name] = float(value)
        self._values |= changed
        return changed

    def forget_python_forces(self) -> None:
        """Their functions may read what the script has changed since they were last called."""
        engine = self.simulation.engine
        if groups := [name for name, force in engine.field.forces.items() if force.on_host]:
            engine.set_snapshot(engine.snapshot.forgetting(*groups))

    def energy(self, mask: int) -> float:
        return self.readings.energy(names) if (names := self.names(mask)) else 0.0

    def forces(self, mask: int) -> Floats:
        if not (names := self.names(mask)):
            return np.zeros((self.model.system.atoms, 3))
        return as_numpy(self.simulation.engine.measured().state.forces(*names))

    def derivatives(self, mask: int) -> dict[str, float]:
        """Of the energy of those forces that have asked for each."""
        totals: dict[str, float] = {}
        for index, force in enumerate(self.model.contents.forces):
            name, counts = self.model.names.get(index), mask >> force.getForceGroup() & 1
            for word in asked_derivatives(force):
                totals.setdefault(word, 0.0)
                if counts and (key := f"{name}.{word}") in self.simulation.parameters:
                    totals[word] += float(self.simulation.energy_derivative(key))
        return dict(sorted(totals.items()))

    def take_tables(self, index: int) -> bool:
        """Those that the force of this index now has in the contents, if they have their shapes."""
        name, tables = (
            self.model.names[index],
            tabulated_functions(self.model.contents.forces[index]),
        )
        (old,) = (each.functions for each in self.model.system.forces if each.name == name)
        if any(table.values.shape != old[word].values.shape for word, table in tables.items()):
            return False
        self._assign({f"{name}.{word}()": table.coefficients for word, table in tables.items()})
        return True

    def term_parameters(self, index: int) -> list[str]:
        """The names of those with a value for each term of a force that is a group of its own."""
        name = self.model.names.get(index)
        own = self.simulation.engine.field.forces[name].parameters if name else ()
        return [word for word in own if word.endswith("[]")]

    def take_columns(self, index: int, columns: Mapping[str, Floats]) -> bool:
        """New values for some `term_parameters`, if it has them. It touches no step that waits."""
        if not columns.keys() <= set(self.term_parameters(index)):
            return False
        named = {f"{self.model.names[index]}.{word}": each for word, each in columns.items()}
        self._columns |= named
        self._unsent |= named
        return True

    def take_values(self, index: int) -> bool:
        """Those of its terms, atoms and tables, if the force on the device can take them."""
        force, name = self.model.contents.forces[index], self.model.names.get(index)
        fixed = openmm.NonbondedForce | openmm.PythonForce
        if not name or any(isinstance(each, fixed) for each in with_variables(force)):
            return False
        simulation, engine = self.simulation, self.simulation.engine
        setup = Setup(simulation.system, simulation.positions, simulation.box, engine.kernels)
        new, old = built(read_force(force, name), setup), engine.field.forces[name]
        values: dict[str, Any] = {k: v for k, v in new.parameters.items() if k[-2:] in ("[]", "()")}
        if not equivalent(new.identity, old.identity) or any(
            np.shape(value) != np.shape(old.parameters[word]) for word, value in values.items()
        ):
            return False
        named = {f"{name}.{word}": value for word, value in values.items()}
        self._assign(named)
        for stale in self._columns, self._unsent:
            for key in named.keys() & stale:
                del stale[key]
        return True

    def _changes(self, parameters: Mapping[str, float]) -> dict[str, Any]:
        """What the device lacks."""
        changed = {k: parameters[k] for k, v in self._values.items() if parameters[k] != v}
        return changed | self._unsent

    def _mark_sent(self, parameters: Mapping[str, float]) -> None:
        self._values, self._unsent = {name: parameters[name] for name in self._values}, {}

    def _assign(self, values: Mapping[str, Any]) -> None:
        """Each is uploaded once, however many forces share it."""
        self.simulation.parameters.update({name: as_array(v) for name, v in values.items()})


@functools.cache
def _libraries(tolerance: float) -> Libraries:
    def solver(system: System) -> ConstraintSolver:
        pairs, lengths = system.constraint_pairs, system.constraint_lengths
        return Constraints(pairs, lengths, system.masses, tolerance)

    return Libraries(constraints=solver)
