"""Steps that a script has asked for, and has not yet looked at.

Steered MD changes a parameter every few steps. Were each call to wait for its steps, a GPU would
stand idle for half of the time. So such calls are gathered, and become one run in which the
parameters follow their history.
"""

import bisect
import contextlib
import functools
from collections.abc import Iterator, Mapping

import mlx.core as mx

from .. import _simt
from ..engine.engine import Engine
from ..forces.parameters import Values

# A backlog is run when it is so many times as long as the host may get ahead of the device, which
# on the CPU is not at all. One wait for the device then costs a few per cent.
LENGTH = 25


def lazy_scalar(value: float) -> mx.array:
    """It goes to the device with the next steps, so that the host does not wait."""
    return _simt.to_device(value, wait=False).reshape(())


class Backlog:
    """Of one engine. `steps` is how many are waiting."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.steps = engine, 0
        self._starts: list[int] = []  # the engine's steps at which a value changes
        self._values: list[Mapping[str, float]] = []  # from each of those on
        self._varied: set[str] = set()  # it only grows, so that steps are soon all compiled

    @property
    def room(self) -> int:
        """The steps that it can still take."""
        return LENGTH * self._engine.loop.pace.ahead - self.steps

    def add(self, steps: int, parameters: Mapping[str, float], before: Mapping[str, float]) -> None:
        """With these values of the forces' parameters. The engine has those `before`."""
        if not self._values or parameters != self._values[-1]:
            self._varied.update(name for name in before if parameters[name] != before[name])
            self._starts.append(self._engine.step + self.steps)
            self._values.append(parameters)
        self.steps += steps

    @contextlib.contextmanager
    def followed(self) -> Iterator[set[str]]:
        """Empty it. The engine's next steps have its parameters, of which these names vary."""
        engine, starts, history = self._engine, self._starts, self._values
        table, first = engine.field.parameters, engine.snapshot.parameters
        self.steps, self._starts, self._values = 0, [], []

        @functools.lru_cache(1)
        def arrays(number: int) -> Values:
            values = first
            for name in sorted(self._varied):
                value = lazy_scalar(history[number][name])
                for key in table.keys(name):
                    values = table.assigned(values, key, value)
            return {key: each for key, each in values.items() if each is not first[key]}

        stepper = engine.loop.stepper
        if self._varied:
            stepper.parameters_at = lambda step: arrays(bisect.bisect(starts, step) - 1)
        try:
            yield self._varied
        finally:
            stepper.parameters_at = None
