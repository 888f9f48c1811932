"""Replicas whose arrays are stacked, so that one loop steps them all with the same launches."""

import operator
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from .. import _simt
from ..errors import SimulationError
from ..files.limits import check_memory
from ..forces.interface import Force
from ..forces.libraries import Libraries
from ..model.box import volume_of
from .engine import Engine
from .equivalence import equivalent
from .loop import Loop
from .stepper import Progress, Stepper


class Stack:
    """The first replica lends its forces. Each has its own parameters, variables and thermostat."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines
        self.loop: Loop | None = None
        self._made_from: tuple[object, ...] = ()
        self._refused: tuple[object, ...] = ()  # what `mx.vmap` could not run
        # By the id of the first replica's: each one's array, and the stack that they are views of.
        self._stacks: dict[int, tuple[Sequence[mx.array], mx.array]] = {}

    def in_step(self) -> bool:
        """Whether the replicas differ in nothing that a launch holds fixed."""
        first = self._engines[0]
        if not first.loop.stepper.transform.lazy or first.libraries != Libraries():
            return False
        for engine in self._engines:
            engine.follow_parameters()
        if self._refused and all(map(operator.is_, self._sources(), self._refused)):
            return False
        shared, others = _shared(first), self._engines[1:]
        return all(e.system is first.system and equivalent(_shared(e), shared) for e in others)

    def run(self, steps: int) -> None:
        """As many of these steps as all replicas can take together.

        The rest is left to each alone, where the one at fault can name the cause.
        """
        try:
            self._advance(steps)
        except SimulationError:
            pass
        except ValueError:  # as for an operation that has no rule under `mx.vmap`
            self._refused, self.loop = self._sources(), None

    def _sources(self) -> tuple[object, ...]:
        """Objects that are replaced when the step, a force or a move is."""
        alone = self._engines[0].loop.stepper
        return alone, alone.compilation, alone.moves

    def _advance(self, steps: int) -> None:
        engines, first = self._engines, self._engines[0]
        for engine in engines:
            engine.get_ready()
        # The first one's table answers for all, when a step reads a name that forces share.
        table = first.field.parameters
        table.differing = set().union(*(engine.field.parameters.differing for engine in engines))
        if table.differing & table.read:
            return
        each = [engine.snapshot.unlisted() for engine in engines]
        start = Progress(first.step, tree_map(self._stacked, *each))
        box = min((engine.loop.box for engine in engines), key=volume_of)

        alone, made_from = first.loop.stepper, self._sources()
        if self.loop is None or any(map(operator.is_not, made_from, self._made_from)):
            grids = [getattr(force, "grid", (0, 0, 0)) for force in first.field.forces.values()]
            check_memory(first.system.atoms, max(grids), len(engines))
            maker = alone.maker.another(alone.transform._replace(replicas=len(engines)))
            self.loop = Loop(Stepper(alone.dynamics, maker, alone.step, alone.moves), start, box)
            self._made_from = made_from
        loop = self.loop
        settings = [engine.loop.stepper.settings for engine in engines]
        loop.stepper.settings = self._stacked(*settings)
        self._stacks = {id(settings[0]): (settings, loop.stepper.settings)}
        for key, stacks in start.snapshot.parameters.items():
            for n, stack in enumerate(stacks):
                arrays = [snapshot.parameters[key][n] for snapshot in each]
                self._stacks[id(arrays[0])] = arrays, stack
        loop.stepper.reseed([engine.seed for engine in engines])
        loop.take_over(start, box)
        try:
            loop.advance(steps, first.settings.timestep)
        finally:
            self._hand_back(loop.progress)

    def _stacked(self, *arrays: mx.array) -> mx.array:
        """A GPU copies each with a launch, so that is spared for what no replica has replaced."""
        known = self._stacks.get(id(arrays[0]))
        if known and all(map(operator.is_, arrays, known[0])):
            return known[1]
        return mx.stack(list(arrays))

    def _unstacked(self, stack: mx.array) -> list[mx.array]:
        views = [stack[k, ...] for k in range(len(stack))]
        self._stacks[id(views[0])] = views, stack
        return views

    def _hand_back(self, end: Progress) -> None:
        first = self._engines[0]
        if end.step == first.step:
            return
        boxes = _simt.to_host(end.snapshot.box).astype(np.float64)
        whole = end.snapshot.unlisted()
        # Parameters that no step writes stay each replica's own arrays, and need no comparing.
        written = first.field.parameters.written
        whole = whole if written else whole._replace(parameters={})
        views = tree_map(self._unstacked, whole)
        for k, engine in enumerate(self._engines):
            own = tree_map(lambda _, each, k=k: each[k], whole, views)
            own = own if written else own._replace(parameters=engine.snapshot.parameters)
            for key in written:
                engine.field.parameters.mark_own(key)
            engine.take_over(Progress(end.step, own), boxes[k])


def _shared(engine: Engine) -> object:
    """What must be equivalent in all replicas of a stack."""
    snapshot, stepper = engine.snapshot, engine.loop.stepper
    return (
        engine.step,
        engine.settings.timestep,
        engine.libraries,
        stepper.transform,
        stepper.step,
        stepper.moves,
        engine.dynamics.has_temperature,
        [_fixed_part(force) for force in engine.field.forces.values()],
        engine.field.parameters.shapes(snapshot.parameters),
        sorted((name, array.shape, array.dtype) for name, array in snapshot.variables.items()),
    )


def _fixed_part(force: Force) -> object:
    """All but its parameters. Equal descriptions would not do: `build` may read the positions."""
    if force.identity is not None:
        return force.name, type(force).__qualname__, force.cutoff, force.identity
    state: Any = object.__getstate__(force)  # its attributes, then any in slots
    held = [part or {} for part in (state if isinstance(state, tuple) else [state])]
    return type(force), [{k: v for k, v in part.items() if k != "parameters"} for part in held]
