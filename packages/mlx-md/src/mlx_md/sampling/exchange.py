"""Which replica has which temperature, and how they are exchanged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..jobs import RunSettings
from ..model.arrays import Floats
from ..model.units import BAR
from ..system import BOLTZMANN


def enthalpy(potential: ArrayLike, volume: ArrayLike, pressure: float | None) -> Floats:
    """U + PV in kJ/mol, or U at constant volume. Divided by kT, it is the reduced potential."""
    return np.asarray(np.add(potential, BAR * (pressure or 0.0) * np.asarray(volume)), np.float64)


@dataclass
class Ladder:
    """A state is the index of a temperature. Pair k is that of the states k and k + 1."""

    states: list[int]  # of each replica
    attempts: list[int]  # of each pair
    accepted: list[int]
    # For each replica, how often it has reached the end that it was bound for: first the bottom.
    arrivals: list[int]

    @classmethod
    def start(cls, replicas: int) -> Self:
        pairs = replicas - 1
        return cls(list(range(replicas)), [0] * pairs, [0] * pairs, [1] + [0] * pairs)

    @property
    def acceptance(self) -> list[float | None]:
        return [n / of if of else None for n, of in zip(self.accepted, self.attempts, strict=True)]

    @property
    def round_trips(self) -> list[int]:
        """Of each replica, from the lowest temperature to the highest and back."""
        return [max(arrivals - 1, 0) // 2 for arrivals in self.arrivals]

    def exchange(
        self, settings: RunSettings, step: int, enthalpies: Sequence[float] | Floats
    ) -> dict[int, int]:
        """Try the even pairs, or the next time the odd ones. Returns each replica's partner.

        Replicas a and b swap with the probability min(1, exp((1/kT_a - 1/kT_b) (H_a - H_b))):
        Sugita and Okamoto, Chem. Phys. Lett. 314, 141 (1999), and for the PV in H, Okabe et al.,
        Chem. Phys. Lett. 335, 435 (2001).
        """
        assert settings.temperatures
        betas = [1 / (BOLTZMANN * temperature) for temperature in settings.temperatures]
        holders, top = np.argsort(self.states).tolist(), len(self.states) - 1
        uniforms = settings.random(0, 1, step).random(top)
        first = step // settings.exchange_every % 2 if top > 1 else 0
        partners: dict[int, int] = {}
        for pair in range(first, top, 2):
            a, b = holders[pair : pair + 2]
            partners |= {a: b, b: a}
            self.attempts[pair] += 1
            gain = (betas[pair] - betas[pair + 1]) * (enthalpies[a] - enthalpies[b])
            if math.log1p(-uniforms[pair]) <= gain:
                self.accepted[pair] += 1
                self.states[a], self.states[b] = pair + 1, pair
        for replica, state in enumerate(self.states):
            self.arrivals[replica] += state == (top if self.arrivals[replica] % 2 else 0)
        return partners
