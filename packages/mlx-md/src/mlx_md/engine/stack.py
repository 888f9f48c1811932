"""Replicas whose arrays are stacked, so that one loop steps them all with the same launches."""

import operator
from collections.abc import Sequence

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from .. import _simt
from ..files.limits import check_memory
from ..forces.libraries import Libraries
from ..model.box import volume_of
from .engine import Engine
from .loop import Loop
from .stepper import Progress, Stepper


class Stack:
    """The first replica lends its forces. Each has its own parameters, variables and thermostat."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines
        self.loop: Loop | None = None
        self._made_from: tuple[object, ...] = ()

    def in_step(self) -> bool:
        """Whether the replicas differ in nothing that a launch holds fixed."""
        first = self._engines[0]
        if not first.loop.stepper.transform.lazy or first.libraries != Libraries():
            return False
        for engine in self._engines:
            engine.follow_parameters()
        shared = _shared(first)
        return all(e.system is first.system and _shared(e) == shared for e in self._engines[1:])

    def run(self, steps: int) -> None:
        """After a SimulationError too, each replica has the last step that all could keep."""
        engines, first = self._engines, self._engines[0]
        for engine in engines:
            engine.get_ready()
        each = [e.snapshot.forgetting()._replace(by_slot=e.snapshot.near_box) for e in engines]
        start = Progress(first.step, tree_map(lambda *arrays: mx.stack([*arrays]), *each))
        box = min((engine.loop.box for engine in engines), key=volume_of)

        alone = first.loop.stepper
        made_from = alone, alone.compilation, alone.moves
        if self.loop is None or any(map(operator.is_not, made_from, self._made_from)):
            grids = [getattr(force, "grid", (0, 0, 0)) for force in first.field.forces.values()]
            check_memory(first.system.atoms, max(grids), len(engines))
            maker = alone.maker.another(alone.transform._replace(replicas=len(engines)))
            self.loop = Loop(Stepper(alone.dynamics, maker, alone.step, alone.moves), start, box)
            self._made_from = made_from
        loop = self.loop
        loop.stepper.settings = mx.stack([engine.loop.stepper.settings for engine in engines])
        loop.stepper.reseed([engine.seed for engine in engines])
        loop.take_over(start, box)
        try:
            loop.advance(steps, first.settings.timestep)
        finally:
            self._hand_back(loop.progress)

    def _hand_back(self, end: Progress) -> None:
        first = self._engines[0]
        if end.step == first.step:
            return
        boxes = _simt.to_host(end.snapshot.box).astype(np.float64)
        for k, engine in enumerate(self._engines):
            own = tree_map(lambda array, k=k: array[k, ...], end.snapshot.forgetting())
            for key in first.field.parameters.written:
                engine.field.parameters.mark_own(key)
            engine.take_over(Progress(end.step, own), boxes[k])


def _shared(engine: Engine) -> object:
    """What must be equal in all replicas of a stack."""
    described = {force.name: description for description, force in engine.further}
    forces = {
        name: described.get(name) if force.identity is None else force.identity
        for name, force in engine.field.forces.items()
    }
    snapshot, stepper = engine.snapshot, engine.loop.stepper
    return (
        engine.step,
        engine.settings.timestep,
        engine.libraries,
        stepper.transform,
        stepper.step,
        stepper.moves,
        engine.dynamics.has_temperature,
        [(name, _Equal(identity)) for name, identity in forces.items()],
        engine.field.parameters.shapes(snapshot.parameters),
        {name: (array.shape, array.dtype) for name, array in snapshot.variables.items()},
    )


class _Equal:
    """Compares descriptions whose own comparison may fail, as that of NumPy arrays does."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        assert isinstance(other, _Equal)
        try:
            return self.value is other.value or bool(self.value == other.value)
        except ValueError:
            return False
