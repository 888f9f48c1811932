"""Replicas of one system that share each launch on a GPU."""

import contextlib
import operator
from collections.abc import Sequence

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from . import _simt
from .engine.forces import Inputs, Lists
from .engine.loop import Loop
from .engine.stepper import Cursor, Stepper
from .errors import SimulationError
from .files.limits import check_memory
from .protocols import Libraries
from .simulation import Simulation

# With more atoms, one replica keeps a GPU busy.
MOST_ATOMS = 60_000
MOST_ATOMS_IN_ALL = 500_000


class Ensemble:
    """Runs `simulations` in step. Between runs, each can be read, changed and saved as ever.

    A small system's step is bound by the cost of launching kernels. So on a GPU, replicas are
    stacked and stepped through `mx.vmap`, if they have the same System object, step function, step
    count, time step, barostat, restraints and mesh, and no custom force or reporter. Temperatures,
    seeds and boxes may differ. Otherwise they take turns, as on the CPU unless `stacked` is true.
    """

    def __init__(self, simulations: Sequence[Simulation], stacked: bool | None = None) -> None:
        self._simulations = tuple(simulations)
        if len(set(self._simulations)) < len(self._simulations):
            raise ValueError("an ensemble cannot hold the same simulation twice")
        stacked = _simt.backend() != "host" if stacked is None else stacked
        self._stacks: list[_Stack] = []
        if stacked and self._simulations:
            atoms = self._simulations[0].system.atoms
            stacks = -(-len(self._simulations) * atoms // MOST_ATOMS_IN_ALL)
            groups = [self._simulations[k::stacks] for k in range(stacks)]
            self._stacks = [
                _Stack(group) for group in groups if len(group) > 1 and atoms <= MOST_ATOMS
            ]

    @property
    def simulations(self) -> tuple[Simulation, ...]:
        return self._simulations

    @property
    def stacked(self) -> bool:
        """Whether the next run will share launches."""
        return any(stack.in_step() for stack in self._stacks)

    def run(self, steps: int) -> None:
        targets = [simulation.step + steps for simulation in self.simulations]
        for stack in self._stacks:
            if steps > 0 and stack.in_step():
                # After a failure they go on one by one, so that the one at fault says what it is.
                with contextlib.suppress(SimulationError):
                    stack.run(steps)
        for simulation, target in zip(self.simulations, targets, strict=True):
            simulation.run(target - simulation.step)


class _Stack:
    def __init__(self, simulations: Sequence[Simulation]) -> None:
        self._simulations = simulations
        self._loop: Loop | None = None
        self._compiled_with: tuple[object, ...] = ()
        self._settings = mx.array([])

    def in_step(self) -> bool:
        first = self._simulations[0]
        if first.barostat and first.barostat.semi_isotropic:
            return False  # then no box is the smallest, for which to plan the search
        shared = {
            (s.step, s.timestep, s.barostat, getattr(s.long_range, "grid", None), bool(s.reporters))
            for s in self._simulations
        }
        return len(shared) == 1 and not first.reporters and _same_forces(self._simulations)

    def run(self, steps: int) -> None:
        members, first = self._simulations, self._simulations[0]
        for simulation in members:
            simulation._constrain_start()
        each = [
            (c.frame._replace(rows=c.frame.positions, forces={}), c.tally)
            for c in (s._loop.cursor for s in members)
        ]
        cursor = Cursor(first.step, *tree_map(lambda *arrays: mx.stack([*arrays]), *each))
        box = min((s.box for s in members), key=lambda box: abs(np.linalg.det(box)))
        self._settings = mx.stack([s._settings_on_device for s in members])

        compiled_with = first._stepper, first.long_range, first._field.restraints
        if self._loop is None or any(map(operator.is_not, compiled_with, self._compiled_with)):
            grid = getattr(first.long_range, "grid", (0, 0, 0))
            check_memory(first.system.atoms, grid, len(members))
            alone = first._stepper
            maker = alone.maker.for_replicas(len(members))
            stepper = Stepper(
                alone.machinery,
                alone.molecules,
                maker,
                alone.step,
                self._inputs,
                [],
                alone.recenter,
            )
            self._loop, self._compiled_with = Loop(stepper, cursor, box), compiled_with
        loop = self._loop
        loop.stepper.barostat = first.barostat
        loop.stepper.proposals.reseed([s.seed for s in members])
        loop.take_over(cursor, box)
        loop.advance(steps, first.timestep)

        end = loop.cursor
        boxes = _simt.to_host(end.frame.box).astype(np.float64)
        for k, simulation in enumerate(members):
            arrays = end.frame._replace(forces={}), end.tally
            own = tree_map(lambda array, k=k: array[k, ...], arrays)
            simulation._loop.take_over(Cursor(end.step, *own), boxes[k])
            simulation._measurement = None

    def _inputs(self, lists: Lists) -> Inputs:
        return Inputs(lists, self._settings, {})


def _same_forces(simulations: Sequence[Simulation]) -> bool:
    first = simulations[0]

    def restraints(simulation: Simulation) -> str | None:
        force = simulation._field.restraints
        return force.fingerprint if force else None

    return all(
        s.system is first.system
        and s._stepper.step is first._stepper.step
        and s._thermostatted == first._thermostatted
        and s.route == "kernels"
        and s._field.libraries == Libraries()
        and not s._field.custom
        and restraints(s) == restraints(first)
        for s in simulations
    )
