"""Runs a CustomIntegrator, in stretches of steps that go the same way through its program.

Counters, schedules and constants do not depend on the atoms. So the host works them out ahead, in
float64, and gives the device a table with a row for each step.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ....engine.stepper import Progress
from ....errors import SimulationError
from ....expressions import Node, evaluate_float64, variables_of
from ....files.from_openmm import UnsupportedError
from ....forces.transfer import as_array, as_numpy
from ....model.arrays import Floats
from ....model.units import BOLTZMANN
from ....simulation import Simulation
from ..scheme import Host, Scheme, Stretch
from ..standard import Groups, forces_of
from . import variables
from .plan import MOST_ROWS, TABLE, TABLE_SIZE, Plan, planned
from .program import AXES, FORCES, Assignment, Program, mask_for, masks_of, refusal
from .translation import UNFINISHED, Choices

FIRST_ROUNDS, MOST_ROUNDS = 2, 256  # of a while block whose condition only the device knows
FORGETFUL = 100.0  # friction times the step, at which float32 keeps nothing of a velocity

Values = dict[str, Any]  # what the host knows at the start of a step


class _Ahead(NamedTuple):
    """The stretch that is being run."""

    plan: Plan
    results: list[Values]  # after each step. The last also holds for any further steps.
    stretch: Stretch


class Custom(Scheme):
    methods = variables.METHODS

    def __init__(self, integrator: Any, host: Host, prefix: str) -> None:
        super().__init__(integrator, host, prefix)
        self._program = program = Program(integrator, host.parameters)
        self.updates_context, self.moves_atoms = program.updates_context, program.moves_atoms
        kinetic = integrator.getKineticEnergyExpression().replace(" ", "")
        self.has_plain_kinetic_energy = kinetic in ("m*v*v/2", "0.5*m*v*v")
        self._masses = host.system.masses[:, None]
        self._tables = {name: table.coefficients for name, table in program.tables.items()}
        self._device_tables = {name: as_array(table) for name, table in self._tables.items()}
        self._unfused: set[Assignment] = set()
        self._rounds = FIRST_ROUNDS
        self._plans: dict[tuple[Groups, ...], list[Plan]] = {}  # by `_all_groups`
        self._start: tuple[Progress, Floats]  # of a stretch that may have to be repeated
        self._masks = sorted(masks_of(integrator))
        self._steady: tuple[object, _Ahead] | None = None  # and the values that it is for
        self._last_bath: tuple[object, tuple[float, float] | None] = None, None  # likewise
        causes = [str(refusal(program.causes))] if program.causes else []
        if program.is_legible:
            try:
                # Once through every block. Our groups' names are not known yet.
                self._new_plan(lambda _, rounds: not rounds, lambda group: (group,))
            except UnsupportedError as error:
                causes.append(str(error))
        if causes:
            raise UnsupportedError("\n".join(causes))
        self._variables = variables.Variables(self, program)
        self.arrays[prefix + TABLE] = as_array(np.zeros(TABLE_SIZE))
        self.arrays[prefix + UNFINISHED] = as_array(0.0)

    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        scalars = self._variables.scalars(simulation)
        known = {n: value for n, value in scalars.items() if n not in self._program.on_device}
        known["dt"] = self.timestep
        key = known, self._variables.version, self._all_groups, self._rounds
        if self._steady and self._steady[0] == key:
            self._ahead = self._steady[1]
        else:
            values = known | self._variables.on_host | {"m": self._masses}
            self._ahead = self._look_ahead(values, simulation.step, most)
            self._steady = None if self._ahead.stretch.steps else (key, self._ahead)
        steps = self._ahead.stretch.steps or most
        if UNFINISHED in self._ahead.plan.kept:
            steps = min(steps, MOST_ROWS)
            self._start = simulation.engine.loop.progress, simulation.engine.loop.box
        return self._ahead.stretch._replace(steps=steps)

    def settings(self, simulation: Simulation) -> object:
        """A script reads the globals from its own object, so steps that change one cannot wait."""
        program, plan = self._program, self._ahead.plan
        if self._steady is None or program.written or not set(plan.kept) <= set(program.per_dof):
            return None
        globals_ = map(self.integrator.getGlobalVariable, range(len(program.globals)))
        parameters = (self.host.parameters[n] for n in program.scalars[len(program.globals) :])
        return *globals_, *parameters

    def finish(self, simulation: Simulation, done: int) -> None:
        (plan, results, _), engine = self._ahead, simulation.engine
        unfinished = engine.snapshot.variables[self.prefix + UNFINISHED]
        if UNFINISHED in plan.kept and as_numpy(unfinished):
            engine.take_over(*self._start)
            if self._rounds >= MOST_ROUNDS:
                message = (
                    f"a while block that tests the atoms has not ended in {MOST_ROUNDS} rounds"
                )
                raise SimulationError(message, simulation.step)
            self._rounds, self._plans = 2 * self._rounds, {}
        elif done:
            self.keep_arrays(simulation)
            self._variables.fetch(plan.kept)
            self._variables.dropped.difference_update(plan.kept)
            self._variables.dropped.update(plan.dropped)
            for name, value in results[min(done, len(results)) - 1].items():
                if name in self._program.per_dof:
                    self._variables.set_per_dof(name, value)
                else:
                    self._variables.set_scalar(name, float(value))

    def kinetic_energy(self, simulation: Simulation) -> float:
        kinetic = self._program.kinetic
        values: Values = self._variables.scalars(simulation)
        values |= {"m": self._masses, "dt": self.timestep}
        values |= zip(AXES, np.eye(3), strict=True)
        for name in set(kinetic.reads) - values.keys() - kinetic.turned.keys():
            values[name] = self._measured(simulation, name)
        for name, vector in kinetic.turned.items():
            values[name] = np.roll(self._for_each(self._computed([vector], values)[0]), -1, axis=1)
        each = self._for_each(self._computed([kinetic.value], values)[0])
        return float(each[self._masses[:, 0] > 0].sum())

    def answer(self, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
        return self._variables.answer(method)

    def write(self, element: Element) -> None:
        self._variables.write(element)

    def read(self, element: Element) -> None:
        self._variables.read(element)

    def release(self) -> None:
        self._variables.release()

    # Internals

    def _look_ahead(self, values: Values, step: int, most: int) -> _Ahead:
        """Its stretch has no steps if it may go on for ever. It also fills the table."""
        plan = self._plan_for(values)
        bath_names = [n for n in variables_of(plan.bath or ()) if np.ndim(values[n]) == 0]
        key = plan, values["dt"], [values[n] for n in bath_names], self._variables.version
        if self._last_bath[0] != key:
            self._last_bath = key, self._bath(plan, values)
        if (bath := self._last_bath[1]) is None:
            return self._without_bath(plan, values, step, most)
        roots = [*plan.guards, *plan.inputs, *plan.results.values()]
        guards, width = len(plan.guards), len(plan.inputs)
        table, rows = np.zeros(TABLE_SIZE), list[Floats]()
        results, now = list[Values](), values
        while len(results) < min(most, plan.rows):
            numbers = self._computed(roots, now)
            if [*map(bool, numbers[:guards])] != [*plan.guards.values()]:
                break
            if any(now[name] != values[name] for name in bath_names):
                return self._without_bath(plan, values, step, most)
            new = dict(zip(plan.results, numbers[guards + width :], strict=True))
            for name in new.keys() & self._program.per_dof:
                new[name] = np.where(self._masses > 0, new[name], now[name])
            changed = {name for name in new if not np.array_equal(new[name], now[name])}
            if results and not changed:
                break
            rows.append(np.array(numbers[guards : guards + width]))
            results.append(
                {n: v for n, v in new.items() if n in changed or n not in self._program.per_dof}
            )
            now = now | new
            if not changed or not changed.isdisjoint(self._program.per_dof):
                break
        steady = len(results) == 1 and all(np.array_equal(now[n], values[n]) for n in plan.results)
        by_step = table[: plan.rows * width].reshape(plan.rows, width)
        by_step[slice(None) if steady else (step + np.arange(len(rows))) % plan.rows] = rows
        if width:
            self.arrays[self.prefix + TABLE] = as_array(table)
        stretch = Stretch(plan, 0 if steady else len(rows), *bath, plan.updates_context)
        return _Ahead(plan, results, stretch)

    def _without_bath(self, plan: Plan, values: Values, step: int, most: int) -> _Ahead:
        self._unfused.update(plan.thermalizing)
        self._plans = {}
        return self._look_ahead(values, step, most)

    def _bath(self, plan: Plan, values: Values) -> tuple[float, float] | None:
        """The temperature and friction, if any, at which `thermalize` does the plan's step."""
        if plan.bath is None:
            return 0.0, 0.0
        kept, spread = self._computed(plan.bath, values)
        moving = self._masses[:, 0] > 0
        energies = self._masses[moving] * np.square(self._for_each(spread)[moving])
        if not (energies.size and values["dt"] > 0 and np.ptp(energies) <= 1e-6 * energies.max()):
            return None
        if kept == 1 and not energies.any():
            return 0.0, 0.0
        if not 0 <= kept < 1:
            return None
        decay = min(-math.log(kept), FORGETFUL) if kept else FORGETFUL
        return float(energies.mean() / (1 - kept**2) / BOLTZMANN), decay / values["dt"]

    def _plan_for(self, values: Values) -> Plan:
        plans = self._plans.setdefault(self._all_groups, [])
        for plan in plans:
            if [*map(bool, self._computed(plan.guards, values))] == [*plan.guards.values()]:
                return plan
        plans.append(
            self._new_plan(
                lambda node, _: bool(self._computed([node], values)[0]), self._groups_for
            )
        )
        return plans[-1]

    def _new_plan(
        self, holds: Callable[[Node, int], bool], groups: Callable[[str], Groups]
    ) -> Plan:
        constrained = bool(len(self.host.system.constraint_pairs))
        choices = Choices(
            groups, self.host.differentiated, constrained, self._unfused, self._rounds
        )
        return planned(self._program, choices, holds, self.prefix, self._device_tables)

    @property
    def _all_groups(self) -> tuple[Groups, ...]:
        return self.groups, *map(self.host.names, self._masks)

    def _groups_for(self, group: str) -> Groups:
        return self.host.names(mask_for(group, self.integrator))

    def _computed(self, roots: Iterable[Node], values: Values) -> list[Floats]:
        return evaluate_float64(roots, values, self._tables)

    def _for_each(self, values: Floats) -> Floats:
        return np.broadcast_to(values, (len(self._masses), 3))

    def _measured(self, simulation: Simulation, name: str) -> Any:
        """For the kinetic energy."""
        if name in self._program.per_dof:
            return self._variables.per_dof(name)
        if name in FORCES:
            groups = self._groups_for(FORCES[name])
            return as_numpy(forces_of(simulation.engine.measured().state, groups))
        return simulation.positions if name == "x" else simulation.velocities
