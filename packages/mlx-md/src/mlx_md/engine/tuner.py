"""Chooses the skins, and how long each list is used, from how far atoms have been seen to move.

A wrong choice costs time and never a pair: every force evaluation checks its lists. The choice
follows from the run and the device's `Costs` alone, so a run on the CPU repeats bit for bit.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..model.arrays import Floats
from .costs import Costs

LONGEST_LIFE = 100  # steps
# Outer skins, in cutoffs. A new one needs a new search plan, so they are few. Wider ones gain
# little time for much memory.
SKINS = np.array([0.04, 0.08, 0.14, 0.2, 0.27, 0.34, 0.42, 0.5, 0.58, 0.65])
FIRST_SKIN = 0.34
# While lists are replaced, two are held, or with an inner one three. This keeps their memory level.
WIDEST_PRUNED = 0.42
# A list is planned to last while the mean displacement of the fastest atom, plus so many standard
# deviations, fits in half its skin. For a Gumbel law, 1 outer list in 200 then expires, and 1 inner
# in 1,000.
OUTER_DEVIATIONS, INNER_DEVIATIONS = 3.7, 5.0
# Right atoms reach this much further than a pair does, in cutoffs, as a block is no point.
BLOCK_RADIUS = 0.2
# What a potential in MLX operations and its gradient spend on a pair, as in `Costs`. An estimate.
PADDED_PAIR = 100.0


class Plan(NamedTuple):
    outer_skin: float
    outer_life: int
    inner_skin: float = 0.0
    inner_life: int = 0  # zero: forces use the outer list

    def is_close_to(self, other: "Plan") -> bool:
        """Whether it differs only in the life of its outer list, by no more than chance does."""
        apart = abs(self.outer_life - other.outer_life)
        return (
            self._replace(outer_life=other.outer_life) == other
            and apart <= 1 + self.outer_life // 10
        )


class Limits(NamedTuple):
    """What a plan has to keep to, beside the widest skin."""

    life: int = LONGEST_LIFE  # the most steps that a list may serve
    interval: int = 0  # lists are renewed at each multiple of it, so they share its steps evenly
    least_gain: float = 0.0  # as in `Costs`, for which another skin is worth taking


NO_LIMITS = Limits()


class Tuner:
    def __init__(self, atoms: int, cutoff: float) -> None:
        self._atoms, self._cutoff = atoms, cutoff
        # By age, of the fastest atom's displacement: the count, the sum and the sum of squares.
        self.moments = [[0.0] * 3 for _ in range(LONGEST_LIFE)]
        self.least_skin = 0.0  # raised when a single step has outrun a fresh list

    def observe(
        self,
        plan: Plan,
        uses: Iterable[tuple[int, int, int, str]],
        skin_used: Iterable[list[float]],
    ) -> None:
        """For each force evaluation: its step and the ages of both lists, and their skin used."""
        furthest: dict[int, tuple[int, int, list[float]]] = {}  # of each step's evaluations
        for (step, outer_age, inner_age, _), both in zip(uses, skin_used, strict=True):
            if step not in furthest or both > furthest[step][2]:
                furthest[step] = outer_age, inner_age, both
        for outer_age, inner_age, (outer, inner) in furthest.values():
            self._add(outer_age, outer * plan.outer_skin / 2)
            if plan.inner_life:
                self._add(inner_age, inner * plan.inner_skin / 2)

    def _add(self, age: int, displacement: float) -> None:
        if age < LONGEST_LIFE and displacement < self._cutoff / 2:  # and not a jump
            moments = self.moments[age]
            moments[0] += 1
            moments[1] += displacement
            moments[2] += displacement**2

    def forget(self) -> None:
        """Let newer observations count for more, as the temperature may be changing."""
        self.moments = [[x * 16 / max(row[0], 16) for x in row] for row in self.moments]

    def first_plan(self, widest: float) -> Plan:
        return Plan(min(FIRST_SKIN * self._cutoff, widest), 4)

    def plan(
        self,
        current: Plan,
        entries: int,
        padded_pairs: int,
        widest: float,
        costs: Costs,
        limits: Limits = NO_LIMITS,
    ) -> Plan:
        """`entries` and `padded_pairs` are of the `current` lists. No skin is over `widest`."""
        if not any(row[0] for row in self.moments):
            skin = min(max(current.outer_skin, self.least_skin), widest)
            return current._replace(outer_skin=skin, outer_life=max(current.outer_life, 4))
        unit = max(entries, 1) / self._size(np.array(current.outer_skin))
        skins = np.unique(np.clip(SKINS * self._cutoff, min(self.least_skin, widest), widest))
        outer_life = np.searchsorted(2 * self._reach(OUTER_DEVIATIONS), skins, "right")
        if outer_life.any():  # a step of many drifts can outrun a narrow skin all by itself
            skins, outer_life = skins[outer_life > 0], outer_life[outer_life > 0]
        outer_life = np.clip(outer_life, 1, limits.life)
        if interval := limits.interval:
            outer_life = np.ceil(interval / np.ceil(interval / outer_life))
        outer = unit * self._size(skins)
        building = (
            costs.build * outer + costs.sort * self._atoms + costs.build_launch
        ) / outer_life

        # One row for each life of the inner list, and one column for each outer skin.
        lives = np.arange(1, LONGEST_LIFE // 4)[:, None]
        step = self._cutoff / 50
        inner_skins = np.ceil(2 * self._reach(INNER_DEVIATIONS)[lives - 1] / step + 0.1) * step
        prunes = np.ceil(outer_life / lives) / outer_life
        pruning = prunes * (costs.prune * outer + costs.prune_launch)
        allowed = (inner_skins >= self.least_skin) & (skins <= WIDEST_PRUNED * self._cutoff)
        pruned = np.where(allowed, unit * self._size(inner_skins) + pruning, np.inf)
        padded = (
            PADDED_PAIR
            * padded_pairs
            * self._size(skins)
            / self._size(np.array(current.outer_skin))
        )
        total = np.vstack([outer, pruned]) + building + padded
        staying = skins == current.outer_skin
        total[:, staying] = 0.95 * total[:, staying] - limits.least_gain
        life, k = np.unravel_index(total.argmin(), total.shape)
        inner_skin = float(inner_skins[life - 1, 0]) if life else 0.0
        return Plan(float(skins[k]), int(outer_life[k]), inner_skin, int(life))

    def growth(self, before: Plan, after: Plan) -> float:
        """How much longer an outer list is expected to be."""
        old, new = self._size(np.array([before.outer_skin, after.outer_skin]))
        return float(new / old)

    def _size(self, skins: Floats) -> Floats:
        return (1 + BLOCK_RADIUS + skins / self._cutoff) ** 3

    def _reach(self, deviations: float) -> Floats:
        """By age, a displacement that is rarely exceeded."""
        weight, total, squares = np.transpose(self.moments)
        seen = np.flatnonzero(weight)
        mean = total[seen] / weight[seen]
        variance = np.maximum(squares[seen] - mean * total[seen], 0)
        # Few observations say little of the spread, which for a liquid is about 6% of the mean.
        spread = np.sqrt((variance + 8 * (0.06 * mean) ** 2) / (weight[seen] + 8))
        known = np.maximum.accumulate(mean + deviations * spread)
        ages, last = np.arange(LONGEST_LIFE), max(seen[-1], 1)
        # The fastest atom flies freely for only a few steps, and then it diffuses.
        growth = (ages / last) ** (0.8 if last < 4 else 0.5)
        beyond = np.where(ages > 2 * last + 1, np.inf, known[-1] * growth)
        reach: Floats = np.where(ages <= seen[-1], np.interp(ages, seen, known), beyond)
        return reach
