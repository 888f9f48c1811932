"""Energy minimization on the surface where the constraints hold."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from ..protocols import ConstraintSolver
from .frame import Frame, moved, rows_of, summed

# No atom moves further in an iteration, in nm, so that none passes through another.
LONGEST_MOVE = 0.02
# Above this force, in kJ/mol/nm, atoms overlap, and the energy says little of where to go.
CLASH = 1e5
CLASH_ITERATIONS = 300
HISTORY = 8
XYZ = np.array([True, True, True, False])


class Point(NamedTuple):
    frame: Frame
    energy: float
    forces: mx.array  # (atoms, 4), along the surface


class Minimizer:
    """`evaluate` gives a frame with its sites placed, its energy and its (atoms, 4) forces."""

    def __init__(
        self,
        evaluate: Callable[[Frame], tuple[Frame, float, mx.array]],
        constraints: ConstraintSolver,
        masses: mx.array,
    ) -> None:
        self._evaluate, self._constraints = evaluate, constraints
        self._free = (masses > 0) & mx.array(XYZ)
        self._count = max(int(self._free.sum()), 1)

    def minimize(self, frame: Frame, tolerance: float, iterations: int) -> Point:
        return self._descend(self._separate(self._at(frame)), tolerance, iterations)

    def _separate(self, point: Point) -> Point:
        """Push overlapping atoms apart, each along its own force, whatever the energy does."""
        random = np.random.default_rng(0)
        for _ in range(CLASH_ITERATIONS):
            largest = mx.abs(point.forces).max(axis=1, keepdims=True)
            if np.isfinite(point.energy) and float(largest.max()) < CLASH:
                break
            push = point.forces / mx.maximum(largest, CLASH / 10)
            # Atoms at the same place have no direction to part in.
            jitter = rows_of(random.uniform(-1, 1, (len(push), 3))) * self._free
            push = mx.where(mx.isfinite(largest) & ~mx.isnan(push), push, jitter)
            for length in LONGEST_MOVE / 2, LONGEST_MOVE / 8:
                if trial := self._step(point, push * length):
                    point = trial
                    break
        return point

    def _descend(self, point: Point, tolerance: float, iterations: int) -> Point:
        """L-BFGS (Nocedal, Math. Comput. 35, 773, 1980), with a backtracking line search."""
        history: deque[tuple[mx.array, mx.array, mx.array]] = deque(maxlen=HISTORY)
        for _ in range(iterations):
            if not _dot(point.forces, point.forces) > tolerance**2 * self._count:
                break
            direction = _direction(point.forces, history)
            longest = float(mx.linalg.norm(direction, axis=1).max())
            direction *= min(LONGEST_MOVE / longest, 1)
            for _ in range(8):
                trial = self._step(point, direction)
                if trial and trial.energy < point.energy - 1e-4 * abs(
                    _dot(direction, point.forces)
                ):
                    break
                direction, trial = direction * 0.3, None
            if trial is None:
                if not history:
                    break  # rounding now hides any gain
                history.clear()
                continue
            change = point.forces - trial.forces
            if (curvature := _dot(direction, change)) > 0:
                history.append((direction, change, mx.array(1 / curvature)))
            point = trial
        return point

    def _step(self, point: Point, displacement: mx.array) -> Point | None:
        frame = point.frame
        solved, status = self._constraints.solve(
            frame.positions, frame.corrections, displacement, None
        )
        return None if status.max().item() else self._at(moved(frame, solved))

    def _at(self, frame: Frame) -> Point:
        frame, energy, forces = self._evaluate(frame)
        forces = mx.where(self._free, forces, 0)
        # This can only fail where the positions' constraints would, or for the NaN of a clash.
        along, _ = self._constraints.solve_velocities(
            frame.positions, frame.corrections, forces, None
        )
        return Point(frame, energy, along)


def _direction(forces: mx.array, history: deque[tuple[mx.array, mx.array, mx.array]]) -> mx.array:
    if not history:
        return forces * 1e-5  # about the inverse stiffness of an angle or a bond
    direction, weights = forces, []
    for move, change, inverse_curvature in reversed(history):
        weights.append(inverse_curvature * (move * direction).sum())
        direction = direction - weights[-1] * change
    _, change, inverse_curvature = history[-1]
    direction = direction / (inverse_curvature * (change * change).sum())
    for (move, change, inverse_curvature), weight in zip(history, reversed(weights), strict=True):
        direction = direction + move * (weight - inverse_curvature * (change * direction).sum())
    return direction


def _dot(a: mx.array, b: mx.array) -> float:
    return float(summed(a * b)[0].sum())
