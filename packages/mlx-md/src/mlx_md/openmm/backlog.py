"""Steps that a script has asked for, and has not yet looked at.

Steered MD changes a parameter every few steps. Were each call to wait for its steps, a GPU would
stand idle for half of the time. So such calls are gathered, and become one run in which the
parameters follow their history.
"""

import bisect
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..engine.engine import Engine
from ..forces.parameters import Values
from ..forces.transfer import as_array

# A backlog is run when it is so many times as long as the host may get ahead of the device, which
# on the CPU is not at all. One wait for the device then costs a few per cent.
LENGTH = 25
MOST_NUMBERS = 2**20  # in the history, at which it is also run


class Backlog:
    """Of one engine. `steps` is how many are waiting."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._keys: set[str] = set()  # that have ever varied, so that steps are soon all compiled
        self._empty()

    @property
    def length(self) -> int:
        """The most steps that it takes."""
        return LENGTH * self._engine.loop.pace.ahead

    def has_room(self, steps: int) -> bool:
        return self.steps + steps <= self.length and self._numbers < MOST_NUMBERS

    def add(self, steps: int, changes: Mapping[str, Any]) -> None:
        """Before these steps, some of the simulation's parameters get new values."""
        if changes:
            for name, value in changes.items():
                self._history.setdefault(name, []).append(value)
                self._numbers += np.size(value)
            self._starts.append(self._engine.step + self.steps)
            self._latest.append({name: len(each) - 1 for name, each in self._history.items()})
        self.steps += steps

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """Empty it. Within this, the engine's next steps have its parameters."""
        stepper = self._engine.loop.stepper
        stepper.parameters_at = self._parameters_by_step() if self._history else None
        self._empty()
        try:
            yield
        finally:
            stepper.parameters_at = None

    def _empty(self) -> None:
        self.steps = self._numbers = 0
        self._history: dict[str, list[Any]] = {}
        # The engine's steps at which something changes, and each name's latest entry from then on.
        self._starts: list[int] = [0]
        self._latest: list[dict[str, int]] = [{}]

    def _parameters_by_step(self) -> Callable[[int], Values]:
        table, first = self._engine.field.parameters, self._engine.snapshot.parameters
        starts, latest = self._starts, self._latest
        uploaded = {name: as_array(np.array(each)) for name, each in self._history.items()}

        def assigned(number: int) -> Values:
            values = first
            for name, entry in latest[number].items():
                for key in table.keys(name):
                    values = table.assigned(values, key, uploaded[name][entry, ...])
            return values

        @functools.lru_cache(1)
        def varying(number: int) -> Values:
            return {key: each for key, each in assigned(number).items() if key in self._keys}

        self._keys.update(key for key, each in assigned(-1).items() if each is not first[key])
        return lambda step: varying(bisect.bisect(starts, step) - 1)
