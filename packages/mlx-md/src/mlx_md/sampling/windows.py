"""The replicas of a free-energy run on one device: their samples, and the exchange of states."""

import functools
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from .. import _simt
from ..engine.transform import Transform
from ..errors import SimulationError
from ..forces.libraries import Libraries
from ..forces.parameters import Values
from ..model.arrays import Floats
from ..model.units import thermal_energy
from ..simulation import Simulation
from .exchange import Ladder
from .method import RECENT, Recorder
from .samples import Samples

# Of swaps at each exchange, of the even and the odd pairs in turn. All use the same energies.
ROUNDS = 8


class Windows:
    """`simulations` are the `replicas` that this process has, and each has the `recorder`."""

    def __init__(
        self,
        recorder: Recorder,
        simulations: Sequence[Simulation],
        replicas: Sequence[int],
        ladder: Ladder,
        first_step: int,
    ) -> None:
        self._recorder, self._method, self._ladder = recorder, recorder.method, ladder
        self._simulations, self._replicas, self._first_step = simulations, replicas, first_step
        self.temperature = simulations[0].target_temperature
        # Each state's parameters are made once, and go from replica to replica.
        self._parameters = [self._parameters_of(state) for state in range(self._method.states)]
        mx.eval(self._parameters)
        self._enter_states()

    def measure(self, stacked: bool | None = None) -> Floats:
        """(replicas, samples + 1, rows, 4): what each has recorded, and then where it is now."""
        engines, method = [each.engine for each in self._simulations], self._method
        first, snapshots = engines[0], [engine.snapshot for engine in engines]
        if stacked is None:
            traced = first.loop.stepper.transform.lazy and first.libraries == Libraries()
            stacked = traced and _simt.backend() != "host"
        if stacked:
            constants = {name: first.snapshot.variables[name] for name in method.constants()}
            of_one = functools.partial(method.measure, first.field, constants=constants)
            measure = Transform(replicas=len(engines)).each(of_one)
            arrays = zip(*((at.near_box, at.box) for at in snapshots), strict=True)
            now = measure(*(mx.stack(list(each)) for each in arrays))
        else:
            pairs = zip(engines, snapshots, strict=True)
            now = mx.stack(
                [method.measure(e.field, s.near_box, s.box, s.variables) for e, s in pairs]
            )
        recent = mx.stack([at.variables[RECENT] for at in snapshots])
        measured = _simt.to_host(mx.concatenate([recent, now[:, None]], axis=1))
        if len(wild := np.flatnonzero(~np.isfinite(measured).all(axis=(1, 2, 3)))):
            cause = f"replica {self._replicas[wild[0]]} has a sample that is not finite"
            raise SimulationError(f"{cause}, by step {first.step}", first.step)
        return measured.astype(np.float64)

    def exchange(self, measured: Floats, random: np.random.Generator) -> Samples:
        """From what `measure` gave for all replicas. Returns the new samples."""
        method, ladder, simulation = self._method, self._ladder, self._simulations[0]
        replicas, count = measured.shape[:2]
        states = np.tile(np.array(ladder.states) * bool(method.states), (count, 1))
        recorded = measured.swapaxes(0, 1).reshape(count * replicas, -1, 4)
        values = method.values(recorded, states.ravel(), thermal_energy(self.temperature))
        values = values.reshape(count, replicas, -1)
        if method.states:
            for attempt in range(ROUNDS):
                ladder.swap(values[-1, :, : method.states], attempt, random)
            self._enter_states()
        ago = self._recorder.every * np.arange(count)[::-1]
        steps, times = simulation.step - ago, simulation.time - ago * simulation.timestep
        samples = Samples(method, self.temperature, steps, times, states, values)[:-1]
        return samples[samples.steps >= self._first_step]

    def _parameters_of(self, state: int) -> Values:
        engine = self._simulations[0].engine
        table, values = engine.field.parameters, engine.snapshot.parameters
        for name, value in self._method.parameters(state).items():
            keys = table.keys(name)
            for key in keys:
                values = table.assigned(values, key, value)
            # Forces that hold the very same array are known to agree, with no wait for the device.
            values = values | dict.fromkeys(keys, values[keys[0]])
        before: Any = engine.snapshot.parameters
        return {key: arrays for key, arrays in values.items() if arrays is not before[key]}

    def _enter_states(self) -> None:
        if not self._parameters:
            return
        for replica, simulation in zip(self._replicas, self._simulations, strict=True):
            at, own = simulation.engine.snapshot, self._parameters[self._ladder.states[replica]]
            if any(at.parameters[key] is not arrays for key, arrays in own.items()):
                simulation.engine.set_snapshot(
                    at.forgetting()._replace(parameters=at.parameters | own)
                )
