"""Which replica is in which state, and how they are exchanged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..model.arrays import Floats
from ..model.units import BAR, thermal_energy
from ..simulation import Simulation


class Sample(NamedTuple):
    """All that a configuration's weight depends on. Each field is a number, or an array of them."""

    potential: Any  # kJ/mol
    volume: Any  # nm^3
    area: Any = 0.0  # nm^2, of the box in the xy plane

    @classmethod
    def of(cls, simulation: Simulation) -> Self:
        """Without a box, the volume and the area are zero."""
        if (box := simulation.box) is None:
            return cls(simulation.potential_energy(), 0.0)
        area = abs(float(np.linalg.det(box[:2, :2])))
        return cls(simulation.potential_energy(), simulation.volume(), area)


def enthalpy(sample: Sample, pressure: float | None, surface_tension: float = 0.0) -> Any:
    """U + PV - tension x area, in kJ/mol. Divided by kT, it is the reduced potential.

    Args:
        sample: Of one configuration, or of many.
        pressure: In bar, or None at constant volume.
        surface_tension: In bar nm, summed over the interfaces.
    """
    volume_work = BAR * (pressure or 0.0) * sample.volume
    return sample.potential + volume_work - BAR * surface_tension * sample.area


@dataclass
class Ladder:
    """A state is the index of a temperature or a window. Pair k is the states k and k + 1."""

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
        """Of each replica, from the first state to the last and back."""
        return [max(arrivals - 1, 0) // 2 for arrivals in self.arrivals]

    def exchange(
        self,
        temperatures: Sequence[float],
        enthalpies: Sequence[float],
        attempt: int,
        random: np.random.Generator,
    ) -> dict[int, int]:
        """Let neighbors on the ladder try to swap their temperatures.

        Replicas a and b swap with the probability min(1, exp((1/kT_a - 1/kT_b) (H_a - H_b))):
        Sugita and Okamoto, Chem. Phys. Lett. 314, 141 (1999), and for the PV in H, Okabe et al.,
        Chem. Phys. Lett. 335, 435 (2001).

        Args:
            temperatures: Of each state, ascending, in K.
            enthalpies: Of each replica, in kJ/mol.
            attempt: Its number. An even one tries the even pairs, and an odd one the odd pairs.
            random: Decides the swaps.

        Returns:
            The partner of each replica that had one.
        """
        betas = [1 / thermal_energy(temperature) for temperature in temperatures]
        return self.swap(np.outer(enthalpies, betas), attempt, random)

    def swap(self, reduced: Floats, attempt: int, random: np.random.Generator) -> dict[int, int]:
        """As `exchange`, for (replicas, states) energies over kT: of each replica in each state."""
        holders, top = np.argsort(self.states).tolist(), len(self.states) - 1
        uniforms = random.random(top)
        first = attempt % 2 if top > 1 else 0
        partners: dict[int, int] = {}
        for pair in range(first, top, 2):
            a, b = holders[pair : pair + 2]
            partners |= {a: b, b: a}
            self.attempts[pair] += 1
            gain = reduced[a, pair] - reduced[a, pair + 1] + reduced[b, pair + 1] - reduced[b, pair]
            if math.log1p(-uniforms[pair]) <= gain:
                self.accepted[pair] += 1
                self.states[a], self.states[b] = pair + 1, pair
        for replica, state in enumerate(self.states):
            bound_for = top if self.arrivals[replica] % 2 else 0
            if state == bound_for:
                self.arrivals[replica] += 1
        return partners
